"""Coarse histograms of columns, over a share of the rows that their positions alone decide."""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.chance import random_bits
from fastanom.kernels.compile import lean_kernel
from fastanom.kernels.tiles import Block, value_at
from fastanom.kernels.words import signed

NEAR_ZERO = 1e-300
_COUNTED_IN_FULL = 2048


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


@lean_kernel
def count_bins(
    block: Block, rows: Integers, weights: Floats, cuts: Matrix, counts: Matrix, ends: Matrix
) -> None:
    """Add each row's weight to its bin of each column, and widen the columns' `ends`.

    A column has a multiple of 8 cuts. A value's bin is the number of cuts below it, and the last
    bin is for blanks.
    """
    blank = counts.shape[1] - 1
    for first in range(0, rows.size, 64):  # So few rows stay in the cache.
        for column in range(block.address.size):
            low, high = ends[0, column], ends[1, column]
            for i in range(first, min(first + 64, rows.size)):
                value, place = value_at(block, rows[i], column), 0
                for at in range(0, cuts.shape[1], 8):
                    place += simd.count(simd.load(cuts, (column, at), 8) < simd.splat(value, 8))
                counts[column, blank if np.isnan(value) else place] += weights[i]
                low, high = value if value < low else low, value if value > high else high
            ends[0, column], ends[1, column] = low, high


@lean_kernel
def place_cuts(ordered: Matrix, cuts: Matrix) -> None:
    """Cut each sorted row of `ordered`, which ends with its blanks, into bins of like size.

    A cut lies midway between two values, so it reveals neither, and rounding moves no value across
    it. A value that repeats is cut off on both sides. Spare cuts keep what they hold.
    """
    bins = cuts.shape[1] // 2
    for column in range(len(ordered)):
        values, size, made, stop = ordered[column], ordered.shape[1], 0, 0
        while size and np.isnan(values[size - 1]):
            size -= 1
        for step in range(1, bins):
            start = step * size // bins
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
