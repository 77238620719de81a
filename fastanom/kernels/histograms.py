"""Coarse histograms of columns, over a share of the rows that their positions alone decide."""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.chance import random_bits
from fastanom.kernels.compile import inline, kernel, lean_kernel
from fastanom.kernels.tiles import Block, new_tile, value_at
from fastanom.kernels.words import signed, unsigned

NEAR_ZERO = 1e-300
_COUNTED_IN_FULL = 1024
_TILE_ROWS = 128
_TAIL = 128  # One value in so many lies beyond each outermost cut.


@lean_kernel
def thin_rows(start: int, length: int, rows: Integers, weights: Floats) -> int:
    """Choose among `length` rows from position `start`. Returns how many were chosen.

    The first rows all count. Later ones come in runs, which double in size as the position
    does, and one row stands for each run. It is drawn, since data often repeats in cycles.
    """
    count, position, size = 0, start, 1
    while position < start + length:
        while position >= size * _COUNTED_IN_FULL:
            size *= 2
        first = position & -size
        row = first + (signed(random_bits(np.uint64(0), first)) & (size - 1)) - start
        if 0 <= row < length:
            rows[count], weights[count] = row, size
            count += 1
        position = first + size
    return count


@kernel
def count_bins(
    block: Block, rows: Integers, weights: Floats, cuts: Matrix, counts: Matrix, ends: Matrix
) -> None:
    """Add each row's weight to its bin of each column, and widen the columns' `ends`.

    A value's bin is the number of cuts below it, and the last bin is for blanks.
    """
    tile = new_tile(2, _TILE_ROWS)  # values, and their weights
    for first in range(0, rows.size, _TILE_ROWS):
        size = min(rows.size - first, _TILE_ROWS)
        for i in range(_TILE_ROWS):
            tile[0, i], tile[1, i] = np.nan, weights[first + i] if i < size else 0.0
        total = tile[1].sum()
        for column in range(block.address.size):
            for i in range(size):  # So tight a loop keeps many reads from memory under way.
                tile[0, unsigned(i)] = value_at(block, rows[unsigned(first + i)], column)
            left = _widen(tile, size, ends, column)
            counts[column, -1] += total - left
            place = 0
            while place < cuts.shape[1] and cuts[column, place] < np.inf:
                above = _weight_above(tile, size, cuts[column, place])
                counts[column, place] += left - above
                left, place = above, place + 1
            counts[column, place] += left


@inline
def _widen(tile: Matrix, size: int, ends: Matrix, column: int) -> float:
    """Take the values into the column's ends. Returns the weight of those that are not blank."""
    low, high = simd.splat(ends[0, column], 8), simd.splat(ends[1, column], 8)
    found = zero = simd.splat(0.0, 8)
    for i in range(0, size, 8):
        values = simd.load(tile, (0, i), 8)
        low, high = simd.smaller(values, low), simd.larger(values, high)
        found += simd.select(values >= low, simd.load(tile, (1, i), 8), zero)
    for lane in range(8):
        ends[0, column] = min(ends[0, column], simd.lane(low, lane))
        ends[1, column] = max(ends[1, column], simd.lane(high, lane))
    return simd.total(found)


@inline
def _weight_above(tile: Matrix, size: int, cut: float) -> float:
    found = zero = simd.splat(0.0, 8)
    for i in range(0, size, 8):
        above = simd.load(tile, (0, i), 8) > simd.splat(cut, 8)
        found += simd.select(above, simd.load(tile, (1, i), 8), zero)
    return simd.total(found)


@lean_kernel
def place_cuts(ordered: Matrix, cuts: Matrix) -> None:
    """Cut each sorted row of `ordered`, which ends with its blanks, into like bins and two tails.

    A cut lies midway between two values, so it reveals neither, and rounding moves no value across
    it. A value that repeats is cut off on both sides. Spare cuts keep what they hold.
    """
    bins = cuts.shape[1] // 2 - 1
    for column in range(len(ordered)):
        values, size, made, stop = ordered[column], ordered.shape[1], 0, 0
        while size and np.isnan(values[size - 1]):
            size -= 1
        for step in range(bins + 1):
            start = min(max(step * size // bins, size // _TAIL), size - 1 - size // _TAIL)
            if not stop <= start < size:
                continue
            value, done, stop = values[start], stop, start + 1
            while start and values[start - 1] == value:
                start -= 1
            while stop < size and values[stop] == value:
                stop += 1
            margin = max(abs(value) * 1e-7, NEAR_ZERO)  # float32 rounds by less
            if stop - start > 1 and (start > done or not made):
                cuts[column, made] = values[start - 1] / 2 + value / 2 if start else value - margin
                made += 1
            if stop - start > 1 or stop < size:
                cuts[column, made] = value / 2 + values[stop] / 2 if stop < size else value + margin
                made += 1
