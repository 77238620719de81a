"""How far a row lies beyond the range of the rows that an Isolation Forest was grown on.

No cut lies outside the range of its tree's rows. So trees cannot tell a value far beyond that range
from one at its edge, and they never look at a column that was constant. Fences make up for both.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array3D, Floats, Input2D, Matrix
from fastanom.kernels.compile import helper, inline, lean_kernel
from fastanom.kernels.tiles import LARGEST
from fastanom.kernels.words import first_bits, pop_bit, signed, unsigned

_MOST_EXCESS = 2.0**20  # in one column. A change in a constant column has this much.
_FEWEST_TO_TRIM = 32  # rows. With fewer, no extreme value is taken for an outlier.
_LOW, _HIGH = signed(0), signed(1)  # Numba would compile a helper again for each literal.


class RangeFences(NamedTuple):
    """Each column's fences. A row's path is divided by 1 + the units by which it passes them."""

    low: Floats
    high: Floats
    unit: Floats  # 0 for a constant column


class Extremes(NamedTuple):
    """Each column's most extreme values, outermost first. End 0 has the lowest, negated."""

    values: Array3D[np.float64]  # [column, end, place]
    rows: Array3D[np.int64]
    innermost: Matrix  # a copy of the last place, as [end, column]


@inline
def excess(fences: RangeFences, column: int, value: float) -> float:
    return _excess((fences.low[column], fences.high[column], fences.unit[column]), value)


@helper
def measure(fences: RangeFences, tile: Matrix, out: Floats) -> None:
    """Find the divisor of each row's path. It is NaN if the row is not finite."""
    for row in range(out.size):
        out[row] = 1.0
    for column in range(len(tile)):
        low, high = simd.splat(fences.low[column], 8), simd.splat(fences.high[column], 8)
        inside = low <= high
        for first in range(0, out.size, 8):
            values = simd.load(tile, (column, first), 8)
            inside &= (values >= low) & (values <= high)
        if simd.bits(inside) != 0xFF:
            for row in range(out.size):
                value = tile[column, row]
                out[row] += excess(fences, column, value) if np.isfinite(value) else np.nan


@lean_kernel
def find_extremes(values: Input2D[np.float64], start: int, stop: int, out: Extremes) -> None:
    """Fill `out` for the columns from `start` to `stop`. Its values must begin at -inf."""
    rows, width = values.shape
    # The last rows come first. Otherwise every row of a sorted column would be inserted.
    ahead = min(rows, 2 * out.rows.shape[2])
    for turn in range(-ahead, rows - ahead):
        row = turn + rows if turn < 0 else turn
        for first in range(start, stop, 8):
            simd.prefetch(np.int64(values.ctypes.data) + 8 * ((row + 8) * width + first))
            lanes = first_bits(stop - first)
            if first + 8 <= stop:
                some = simd.load(values, (row, first), 8)
                lower = simd.splat(0.0, 8) - some > simd.load(out.innermost, (0, first), 8)
                lanes = signed(simd.bits(lower | (some > simd.load(out.innermost, (1, first), 8))))
            while lanes:
                lane, lanes = pop_bit(lanes)
                column = unsigned(first + lane)
                for end in range(2):
                    _enter(out, column, end, (2 * end - 1) * values[unsigned(row), column], row)


@lean_kernel
def build(extremes: Extremes, out: RangeFences, own: Floats, held_out: Floats) -> None:
    """Set the fences, and add to `own` how far each training row passes them.

    `held_out` gets how far each row passes the fences that would be set without it.
    """
    places = extremes.rows.shape[2]
    share, trims = 0.5 + _FEWEST_TO_TRIM / own.size, own.size >= _FEWEST_TO_TRIM
    for column in range(out.low.size):
        ends = extremes.values[column]
        fence = _fence(ends, (places, places), share, trims)
        out.low[column], out.high[column], out.unit[column] = fence
        least_margin = share * min(ends[0, -1] + ends[1, -1], LARGEST)
        for end in range(2):
            for place in range(places):
                if ends[end, place] - ends[end, -1] <= least_margin:
                    break
                value, row = (2 * end - 1) * ends[end, place], extremes.rows[column, end, place]
                left_out = (places, place) if end else (place, places)
                own[row] += _excess(fence, value)
                held_out[row] += _excess(_fence(ends, left_out, share, trims), value)


@inline
def _enter(best: Extremes, column: int, end: int, value: float, row: int) -> None:
    """Insert a value among one end's extremes, if it is extreme enough."""
    if value > best.innermost[end, column]:
        values, rows = best.values[column, end], best.rows[column, end]
        place = values.size - 1
        while place and value > values[unsigned(place - 1)]:
            at, outer = unsigned(place), unsigned(place - 1)
            values[at], rows[at], place = values[outer], rows[outer], place - 1
        values[place], rows[place] = value, row
        best.innermost[end, column] = values[-1]


@helper
def _fence(
    ends: Matrix, left_out: tuple[int, int], share: float, trims: bool
) -> tuple[float, float, float]:
    """Return (low, high, unit) around a column's range, without values that may be outliers.

    On Gaussian rows the fences stand 6 to 8 standard deviations out, whatever the number of rows.
    `left_out` gives the place of one extreme to ignore at each end.
    """
    low, high = -_edge(ends, _LOW, left_out, share), _edge(ends, _HIGH, left_out, share)
    if low >= high or not trims:
        low, high = -_outer(ends, _LOW, 0, left_out), _outer(ends, _HIGH, 0, left_out)
    span = min(high - low, LARGEST)
    return max(low - span * share, -LARGEST), min(high + span * share, LARGEST), span / 8 or span


@helper
def _edge(ends: Matrix, end: int, left_out: tuple[int, int], share: float) -> float:
    """Find one end of the range, going outwards through the extremes.

    It stops at the last value but one, or before a gap of over `share` times the range so far.
    """
    inner = ends.shape[1] - 2
    edge, opposite = _outer(ends, end, inner, left_out), _outer(ends, 1 - end, inner, left_out)
    for place in range(inner - 1, 0, -1):
        value = _outer(ends, end, place, left_out)
        if value - edge > share * (edge + opposite):
            break
        edge = value
    return edge


@inline
def _outer(ends: Matrix, end: int, place: int, left_out: tuple[int, int]) -> float:
    return ends[end, place + (place >= left_out[end])]


@inline
def _excess(fence: tuple[float, float, float], value: float) -> float:
    low, high, unit = fence
    beyond = max(low - value, value - high)
    return min(beyond / unit, _MOST_EXCESS) if beyond > 0 else 0.0
