"""Columns in sorted order, from which a small sample's medians and quantiles are read."""

import numpy as np

from fastanom.kernels.arrays import Integers, Matrix


def sorted_columns(rows: Matrix) -> tuple[Matrix, Integers]:
    """Each column as a sorted row with its blanks at the end, and the place of its last value.

    That place is -1 for a column of only blanks.
    """
    ordered = np.array(rows.T, order="C")
    ordered.sort()
    return ordered, np.count_nonzero(ordered == ordered, axis=1) - 1
