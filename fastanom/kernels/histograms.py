"""Coarse histograms of columns, over a share of the rows that their positions alone decide."""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array3D, Floats, Integers, Matrix
from fastanom.kernels.chance import random_bits
from fastanom.kernels.compile import inline, kernel, lean_kernel
from fastanom.kernels.tiles import new_tile
from fastanom.kernels.words import signed, unsigned

NEAR_ZERO = 1e-300
_LARGEST = float(np.finfo(np.float64).max)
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
    values: Matrix, weights: Floats, stops: Integers, cuts: Matrix, counts: Array3D[np.float64]
) -> None:
    """Add each row's weight to its bin of each column, in the part that ends at the next stop.

    A value's bin is the number of cuts below it, and the last bin is for blanks.
    """
    tile = new_tile(2, _TILE_ROWS)  # values, and their weights
    for part in range(stops.size):
        for first in range(stops[part - 1] if part else 0, stops[part], _TILE_ROWS):
            size = min(stops[part] - first, _TILE_ROWS)
            for i in range(_TILE_ROWS):
                tile[0, i], tile[1, i] = np.nan, weights[first + i] if i < size else 0.0
            total = tile[1].sum()
            for column in range(len(cuts)):
                for i in range(size):  # -inf would lie above no cut, like a blank.
                    value = values[unsigned(first + i), column]
                    tile[0, unsigned(i)] = -_LARGEST if value < -_LARGEST else value
                left = _weight_above(tile, size, -np.inf)
                counts[part, column, -1] += total - left
                place = 0
                while place < cuts.shape[1] and cuts[column, place] < np.inf:
                    above = _weight_above(tile, size, cuts[column, place])
                    counts[part, column, place] += left - above
                    left, place = above, place + 1
                counts[part, column, place] += left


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
