"""How far a row lies beyond all that a forest has seen.

No cut lies outside the range of its tree's rows. So trees cannot tell a value far beyond that range
from one at its edge, and they never look at a column that was constant.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd, tiles
from fastanom.kernels.arrays import Array2D, Floats, Input2D, Integers, Matrix
from fastanom.kernels.compile import helper, inline, kernel

_MOST_EXCESS = 2.0**20


class Fences(NamedTuple):
    """For each column. A row's path is divided by 1 + the units by which it passes them."""

    low: Floats
    high: Floats
    unit: Floats  # 0 for a constant column


@inline
def excess(fences: Fences, column: int, value: float) -> float:
    beyond = max(fences.low[column] - value, value - fences.high[column])
    return min(beyond / fences.unit[column], _MOST_EXCESS) if beyond > 0 else 0.0


@helper
def measure(fences: Fences, tile: Matrix, out: Floats) -> None:
    """The divisor of each row's path: NaN for a missing value, and inf for an infinite one."""
    width, all_inside = len(tile), True
    for row in range(out.size):
        out[row] = 1.0
    for column in range(width):
        low, high = simd.splat(fences.low[column], 8), simd.splat(fences.high[column], 8)
        inside = low <= high
        for first in range(0, out.size, 8):
            values = simd.load(tile, (column, first), 8)
            inside &= (values >= low) & (values <= high)
        if simd.bits(inside) != 0xFF:
            all_inside = False
            for row in range(out.size):
                out[row] += excess(fences, column, tile[column, row])
    if not all_inside:
        tiles.settle_scores(tile, width, out)


@kernel
def find_extremes(
    values: Input2D[np.float64], rows: Integers, sign: float, out: Array2D[np.int64]
) -> None:
    """`out[place, column]`: those of the rows in which sign × value is highest, highest first."""
    places, width = out.shape
    best = np.full((places, width), -np.inf)
    for row in rows:
        enters = False
        for column in range(width):
            enters |= sign * values[row, column] > best[places - 1, column]
        for column in range(width if enters else 0):
            value, holder = sign * values[row, column], row
            for place in range(places if value > best[places - 1, column] else 0):
                if value > best[place, column]:
                    value, best[place, column] = best[place, column], value
                    holder, out[place, column] = out[place, column], holder
