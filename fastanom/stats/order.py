"""Columns in sorted order, from which a small sample's medians and quantiles are read."""

import numpy as np

from fastanom.kernels.arrays import Floats, Integers, Matrix


def sorted_columns(rows: Matrix) -> tuple[Matrix, Integers]:
    """Each column as a sorted row with its blanks at the end, and the place of its last value.

    That place is -1 for a column of only blanks.
    """
    ordered = np.array(rows.T, order="C")
    ordered.sort()
    return ordered, np.count_nonzero(ordered == ordered, axis=1) - 1


def medians_of(rows: Matrix) -> Floats:
    """Each column's lower median, or NaN if it has no value."""
    if not len(rows):
        return np.full(rows.shape[1], np.nan)
    ordered, last = sorted_columns(rows)
    return ordered[np.arange(len(ordered)), last // 2]
