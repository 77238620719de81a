"""How coarsely each column was rounded, also where it has been printed, scaled or shifted since."""

import numpy as np

from fastanom.kernels.arrays import Floats, Matrix

_FLOAT64 = 2.0**-50  # relative rounding, with room to spare
_ROWS, _TAIL, _ROUNDS = 1024, 64, 8
_PRINTED = 4  # Printed digits lie on a finer grid than the float that they stand for.
_COARSEST = 1e-6  # of the spread. A coarser grid is the column's own, such as that of a rating.


def rounding_steps(rows: Matrix) -> Floats:
    """For each column, the most that rounding is likely to have moved a value."""
    size = np.hypot(rows.mean(axis=0), spread := rows.std(axis=0))
    ordered = np.sort(rows[:: len(rows) // _ROWS + 1], axis=0)
    # Floats are coarsest far from zero, which after a shift may be either end.
    tail = min(len(ordered) // 5 + 2, _TAIL)
    grid = np.maximum(_grid_step(ordered[:tail]), _grid_step(ordered[-tail:]))
    grid[(rows == rows.round()).all(axis=0)] = 0  # Whole numbers are exact.
    return np.maximum(_FLOAT64 * size, np.minimum(_PRINTED * grid, _COARSEST * spread))


def _grid_step(ordered: Matrix) -> Floats:
    """The common divisor of each column's gaps, by Euclid's subtraction. About 0 if it has none."""
    gaps, error = np.diff(ordered, axis=0), _FLOAT64 * np.abs(ordered).max(axis=0)
    for _ in range(_ROUNDS):
        gaps, error = np.diff(np.sort(gaps, axis=0), axis=0, prepend=0), 2 * error
        gaps[gaps <= error] = 0
    return np.where(gaps > 0, gaps, gaps.max(axis=0, initial=0)).min(axis=0)
