"""The median, MAD and quantiles of a column of which only ranges and their counts are known."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array2D, Flags, Floats, Integers, Matrix
from fastanom.kernels.compile import helper, inline, kernel

MEDIAN, MAD, QUANTILES = range(3)  # the places of the answers; the quantiles take the rest


class Cells(NamedTuple):
    """Ranges of values in rising order, with `mass` values each. One is exact if low == high."""

    low: Floats
    high: Floats
    mass: Integers


class Question(NamedTuple):
    """Which order statistics to find."""

    levels: Floats  # of the quantiles
    weibull: bool  # NumPy's rule of that name, rather than its default
    mad: bool
    # Each row asks for one set of answers, and says which values that set leaves out:
    # (1 to leave out the infinities, then so many of the lowest, then so many of the highest).
    trims: Array2D[np.int64] = np.zeros((1, 3), np.int64)


@kernel
def answer(cells: Cells, question: Question, out: Matrix, wanted: Flags) -> bool:
    """Fill in `out[trim, answer]`, and tell whether the answers are exact.

    If they are not, this marks in `wanted` the cells whose values must be read to make them so.
    """
    ends = np.empty(cells.mass.size, np.int64)
    total = minus = plus = 0
    for cell in range(ends.size):
        total += cells.mass[cell]
        ends[cell] = total
        minus += cells.mass[cell] * (cells.high[cell] == -np.inf)
        plus += cells.mass[cell] * (cells.low[cell] == np.inf)
    for trim, (finite, lowest, highest) in enumerate(question.trims):
        first, stop = finite * minus + lowest, total - finite * plus - highest
        if first < stop:
            _answer_span(cells, ends, first, stop - first, question, out[trim], wanted)
    exact = True
    for cell in range(ends.size):
        wanted[cell] &= cells.low[cell] < cells.high[cell]
        exact &= not wanted[cell]
    return exact


@kernel
def merge(cells: Cells, dropped: Flags, added: Cells, out: Cells) -> None:
    """Write the cells that are not dropped, and the added ones, to `out` in rising order."""
    new = size = 0
    for old in range(cells.mass.size + 1):
        last = old == cells.mass.size
        if not last and dropped[old]:
            continue
        while new < added.mass.size and (last or added.low[new] < cells.low[old]):
            _copy(added, new, out, size)
            new, size = new + 1, size + 1
        if not last:
            _copy(cells, old, out, size)
            size += 1


@inline
def _copy(cells: Cells, cell: int, out: Cells, place: int) -> None:
    source, target = np.uint64(cell), np.uint64(place)
    out.low[target], out.high[target] = cells.low[source], cells.high[source]
    out.mass[target] = cells.mass[source]


@inline
def _answer_span(
    cells: Cells,
    ends: Integers,
    first: int,
    count: int,
    question: Question,
    out: Floats,
    wanted: Flags,
) -> None:
    """Answer for the `count` values from rank `first` on. `ends` has the cells' running counts."""
    for place, level in enumerate(question.levels):
        position = count * level + level - 1 if question.weibull else (count - 1) * level
        position = min(max(position, 0.0), count - 1.0)
        below = _cell_at(ends, first + int(position))
        above = _cell_at(ends, first + int(np.ceil(position)))
        wanted[below] = wanted[above] = True
        out[QUANTILES + place] = _between(cells.low[below], cells.low[above], position % 1)
    middle = ((count - 1) // 2, count // 2)
    below, above = _cell_at(ends, first + middle[0]), _cell_at(ends, first + middle[1])
    wanted[below] = wanted[above] = True
    least = out[MEDIAN] = _halfway(cells.low[below], cells.low[above])
    most = _halfway(cells.high[below], cells.high[above])
    if not question.mad or not np.isfinite(least):
        return
    deviation = 0.0
    for rank in middle:
        lower = _deviation_at(cells.high, least, cells.low, most, ends, first, count, rank)
        upper = _deviation_at(cells.low, most, cells.high, least, ends, first, count, rank)
        out[MAD], deviation = _halfway(deviation, upper), upper
        for cell in range(ends.size if lower < upper else 0):
            nearest = max(least - cells.high[cell], cells.low[cell] - most)
            farthest = max(most - cells.low[cell], cells.high[cell] - least)
            wanted[cell] |= (nearest < farthest) & (nearest <= upper) & (farthest >= lower)


@helper
def _deviation_at(
    left: Floats,
    left_centre: float,
    right: Floats,
    right_centre: float,
    ends: Integers,
    first: int,
    count: int,
    rank: int,
) -> float:
    """Find the absolute deviation of this rank: the least that covers rank + 1 values.

    The covered values are neighbours, so this bisects for the first of them. Given the cells' inner
    ends it returns a lower bound, and given their outer ends an upper bound.
    """
    start, stop, least = first, first + count - rank, np.inf
    while start < stop:
        probe = (start + stop) // 2
        leftward = left_centre - left[_cell_at(ends, probe)]
        rightward = right[_cell_at(ends, probe + rank)] - right_centre
        least = min(least, max(leftward, rightward))
        start, stop = (probe + 1, stop) if leftward > rightward else (start, probe)
    return least + 0.0


@inline
def _cell_at(ends: Integers, rank: int) -> int:
    start, size = 0, ends.size
    while size > 1:
        half = size >> 1
        start = simd.choose(ends[np.uint64(start + half - 1)] <= rank, start + half, start)
        size -= half
    return start


@inline
def _between(a: float, b: float, share: float) -> float:
    """Interpolate as NumPy does, to the bit, but without its NaN beside an infinity."""
    gap = b - a
    if not np.isfinite(gap):
        return a * (1 - share) + b * share if share else a
    return a + gap * share if share < 0.5 else b - gap * (1 - share)


@inline
def _halfway(a: float, b: float) -> float:
    return (a + b) / 2 if np.isfinite(a + b) else a / 2 + b / 2
