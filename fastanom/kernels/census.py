"""The two scans behind exact quantiles: count values into bins, then pick out a few bins' values.

A column's bins are one `step` wide near its `origin`, and double in width with each octave
beyond, as in an HDR histogram. The step is a power of two, so every edge is exact.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array2D, Floats, Integers, Matrix
from fastanom.kernels.column_moments import (
    BAND,
    HIGH,
    LOW,
    MINUS_INFINITE,
    PLUS_INFINITE,
    TILE_ROWS,
    add_values,
    band_of,
)
from fastanom.kernels.compile import inline, kernel
from fastanom.kernels.ranks import Cells
from fastanom.kernels.tiles import Block, gather, new_tile, prefetch, value_at

OCTAVE_BITS = 7
_OCTAVE = 2**OCTAVE_BITS  # bins
_HALF = 16 * _OCTAVE
BINS = 2 * _HALF
WORD = 64  # rows to one word of marks

_SHIFT = 52 - OCTAVE_BITS  # leaves a float's exponent and the top of its mantissa
_FIRST = int(np.float64(_OCTAVE).view(np.int64)) >> _SHIFT
_STARTS = ((_FIRST + np.arange(_HALF)) << _SHIFT).view(np.float64) - _OCTAVE
_EDGES = np.concatenate([[-np.inf], -_STARTS[:0:-1], _STARTS, [np.inf]])  # in steps from the origin
_FARTHEST = float(_STARTS[-1])
_MARK_ROWS = 9 * WORD


class Grid(NamedTuple):
    step: Floats
    origin: Floats  # in steps: a whole number below 2**51


class Windows(NamedTuple):
    """Closed ranges of values. Those of column c are first[c] up to first[c + 1]."""

    low: Floats
    high: Floats
    first: Integers


@kernel
def count_bins(block: Block, grid: Grid, totals: Matrix, counts: Array2D[np.int64]) -> None:
    """Add the finite values to `counts[column, bin]`, and all to the columns' moments."""
    tile, bins = new_tile(min(len(totals), BAND), TILE_ROWS), np.empty(TILE_ROWS, np.uint32)
    for first in range(0, len(totals), BAND):
        band = band_of(block, first)
        for start in range(0, block.rows, TILE_ROWS):
            count = gather(band, start, tile)
            for place in range(band.address.size):
                prefetch(band, start + TILE_ROWS, TILE_ROWS, place)
                column, values = first + place, tile[place]
                finite = add_values(values, count, totals[column])
                step, origin, tally = grid.step[column], grid.origin[column], counts[column]
                for row in range(finite):
                    bins[row] = _bin(values[row], step, origin)
                for row in range(finite):
                    tally[bins[row]] += 1


@kernel
def bins_as_cells(counts: Integers, step: float, origin: float, totals: Floats, out: Cells) -> int:
    """List one column's infinities and the bins that hold values. Return how many those are."""
    out.low[0] = out.high[0] = -np.inf
    out.count[0] = totals[MINUS_INFINITE]
    size = np.int64(out.count[0] > 0)
    for place in range(BINS):
        if counts[place]:
            out.low[size] = max((origin + _EDGES[place]) * step, totals[LOW])
            out.high[size] = min(_just_below((origin + _EDGES[place + 1]) * step), totals[HIGH])
            out.count[size] = counts[place]
            size += 1
    out.low[size] = out.high[size] = np.inf
    out.count[size] = totals[PLUS_INFINITE]
    return size + (out.count[size] > 0)


@kernel
def mark(
    block: Block, windows: Windows, tie: Floats, tied: Integers, marks: Array2D[np.uint64]
) -> int:
    """Set a bit of `marks[column]` for each value in a window, and count the bits.

    Where a window is crowded, one of its values becomes its `tie`. Copies of that one are only
    counted, in `tied`, so that ties cost neither time nor memory.
    """
    tile = new_tile(min(len(marks), BAND), _MARK_ROWS)
    marked = 0
    for first in range(0, len(marks), BAND):
        band = band_of(block, first)
        for start in range(0, block.rows, _MARK_ROWS):
            count = gather(band, start, tile)
            for place in range(band.address.size):
                prefetch(band, start + _MARK_ROWS, _MARK_ROWS, place)
                column, values = first + place, tile[place]
                values[count:] = np.nan
                for row in range(0, count, WORD):
                    word = _mark_word(values, row, windows, column, tie, tied)
                    marks[column, (start + row) // WORD] = word
                    marked += _bit_count(word)
    return marked


@kernel
def take_marked(block: Block, marks: Array2D[np.uint64], first: Integers, out: Floats) -> None:
    """Copy the marked values. Those of column c go to `out[first[c] : first[c + 1]]`."""
    size = first[0] = 0
    for column in range(len(marks)):
        for place in range(marks.shape[1]):
            word = marks[column, place]
            while word:
                out[size] = value_at(block, place * WORD + np.int64(trailing_zeros(word)), column)
                word &= word - np.uint64(1)
                size += 1
        first[column + 1] = size


@inline
def _mark_word(
    values: Floats, row: int, windows: Windows, column: int, tie: Floats, tied: Integers
) -> np.uint64:
    some, word = simd.load(values, row, WORD), np.uint64(0)
    for window in range(windows.first[column], windows.first[column + 1]):
        low, high = simd.splat(windows.low[window], WORD), simd.splat(windows.high[window], WORD)
        inside = simd.bits((some >= low) & (some <= high))
        if _bit_count(inside) > 2:
            if not tied[window]:
                tie[window] = values[row + np.int64(trailing_zeros(inside))]
            copies = simd.bits(some == simd.splat(tie[window], WORD))
            tied[window] += _bit_count(copies)
            inside ^= copies
        word |= inside
    return word


@inline
def _bin(value: float, step: float, origin: float) -> int:
    steps = np.floor(value * (1 / step))
    steps -= origin + (steps * step > value)  # A tiny negative value can vanish in the product.
    distance = min(max(steps, -1 - steps), _FARTHEST)
    outward = (np.float64(distance + _OCTAVE).view(np.int64) >> _SHIFT) - _FIRST
    return _HALF + outward if steps >= 0 else _HALF - 1 - outward


@inline
def _just_below(value: float) -> float:
    bits = np.float64(value if value else -0.0).view(np.int64)
    return np.int64(bits - 1 if value > 0 else bits + 1).view(np.float64)


@inline
def _bit_count(word: np.uint64) -> int:
    """LLVM turns this loop into one instruction."""
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count
