"""Held-out scores for the rows without which a column would be constant.

Most methods score any change in a constant column very high. Leaving a row out of a finished fit
misses that, as the column keeps the scale that the row gave it.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.model.protocols import Method, Training
from fastanom.stats.thresholds import DEFAULT_ALPHA

_FIRST_ROWS = 64  # Most columns already vary in so few rows, and need no further look.
_NEGLIGIBLE = 0.05  # of alpha. Fewer rows cannot move the rate enough to be worth a second fit.


class LoneValues(NamedTuple):
    """The cells that differ from all others in their column."""

    rows: Integers
    columns: Integers
    modes: Floats  # the value of those others


def with_lone_rows(
    method: Method, training: Training, held_out: Floats
) -> tuple[Floats, Integers | None]:
    """Return the held-out scores and the lone rows, which are scored by a fit without them."""
    rows, columns, modes = lone_values(training.unfilled)
    lone = np.unique(rows)
    if len(lone) <= _NEGLIGIBLE * (training.settings.alpha or DEFAULT_ALPHA) * len(held_out):
        return held_out, None
    values = training.values.copy()
    values[:, columns] = modes
    probes = values[lone]
    probes[lone.searchsorted(rows), columns] = training.values[rows, columns]
    # Copies of other rows replace the lone ones, as some scores grow with the number of rows.
    if len(others := np.delete(np.arange(len(values)), lone)):
        values[lone] = values[np.resize(others, len(lone))]
    scorer = method.fit(training._replace(values=values, unfilled=values)).scorer
    held_out = held_out.copy()
    held_out[lone] = np.maximum(held_out[lone], training.score(scorer, probes))
    return held_out, lone


def lone_values(values: Matrix) -> LoneValues:
    first, rows, columns, modes = np.sort(values[:_FIRST_ROWS], axis=0), [], [], []
    for column in np.flatnonzero((first[1:] > first[:-1]).sum(axis=0) < 2).tolist():
        if len(known := np.flatnonzero(~np.isnan(own := values[:, column]))) < 3:
            continue
        mode = np.sort(own[known[:3]])[1]
        if len(others := known[own[known] != mode]) == 1:
            rows.append(others[0])
            columns.append(column)
            modes.append(mode)
    return LoneValues(np.array(rows, np.int64), np.array(columns, np.int64), np.array(modes))
