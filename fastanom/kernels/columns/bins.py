"""The two scans behind exact quantiles: count values into bins, then pick out a few bins' values.

A column's bins are one `step` wide near its `origin`, and double in width with each octave
beyond, as in an HDR histogram. The step is a power of two, so every edge is exact.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Integers, Matrix
from fastanom.kernels.columns.bands import TILE_ROWS, band_of, tile_for
from fastanom.kernels.columns.moments import HIGH, LOW, MINUS_INFINITE, PLUS_INFINITE, add_values
from fastanom.kernels.columns.ranks import Cells
from fastanom.kernels.compile import inline, kernel
from fastanom.kernels.simd import Vector, count_bits, lowest_bit
from fastanom.kernels.tiles import Block, gather, prefetch, value_at
from fastanom.kernels.words import pop_bit, signed

# A bin's number is the upper half of a float32: its exponent and 7 bits of its mantissa.
OCTAVE = 2**7  # bins
_OCTAVES = 16  # on each side of the origin
_SIDE = _OCTAVES * OCTAVE
BINS = 2 * _SIDE
WORD = 64  # rows to one word of marks

_FIRST_BIN = int(np.float32(OCTAVE).view(np.int32)) >> 16
_STEPS = ((_FIRST_BIN + np.arange(_SIDE, dtype=np.int32)) << 16).view(np.float32) - OCTAVE
_FARTHEST = float(_STEPS[-1])
# The bins in rising order of their values, and the first whole number of steps in each.
_RISING = np.concatenate([np.arange(BINS - 1, _SIDE, -1), np.arange(_SIDE)])
_STARTS = np.concatenate([[-np.inf], 1 - _STEPS[:1:-1], _STEPS, [np.inf]])
_ROUNDER = 1.5 * 2**52  # Floats of this size are whole numbers.
_ROWS = 2 * simd.LANES
_MASK_ROWS = WORD if simd.LANES == 8 else 16  # Without AVX-512, longer masks are slow.
_CROWD = 2  # A window is crowded if it holds more than so many of WORD values in a row.


class Grid(NamedTuple):
    """Where each column's bins lie."""

    step: Floats
    origin: Floats  # in steps: a whole number below 2**50


class Windows(NamedTuple):
    """Closed ranges of values. Column c has those from `first[c]` up to `first[c + 1]`."""

    low: Floats
    high: Floats
    first: Integers


@kernel
def count_bins(block: Block, grid: Grid, totals: Matrix, counts: Array2D[np.int64]) -> None:
    """Add the finite values to `counts[column, bin]`, and all to the columns' moments."""
    tile, codes = tile_for(block), np.empty(TILE_ROWS, np.float32)
    halves = codes.view(np.uint16)
    for first in range(0, len(totals), len(tile)):
        band = band_of(block, first, tile)
        for start in range(0, block.rows, TILE_ROWS):
            count = gather(band, start, tile)
            for place in range(band.address.size):
                column = first + place
                finite = add_values(tile[place], count, totals[column])
                per_step, origin = 1 / grid.step[column], grid.origin[column]
                for row in range(0, finite, _ROWS):
                    values = simd.load(tile, (place, row), _ROWS)
                    simd.store(codes, row, _bin_codes(values, per_step, origin))
                tally = counts[column]
                for run in range(0, finite, WORD):
                    prefetch(band, start + TILE_ROWS + run, WORD, place)
                    for row in range(run, min(run + WORD, finite)):
                        tally[np.uint64(halves[np.uint64(2 * row + 1)] - _FIRST_BIN)] += 1


@kernel
def bins_as_cells(counts: Integers, step: float, origin: float, totals: Floats, out: Cells) -> int:
    """List one column's infinities and its bins that hold values, and return how many they are."""
    out.low[0] = out.high[0] = -np.inf
    out.mass[0] = totals[MINUS_INFINITE]
    size = np.int64(out.mass[0] > 0)
    for place, number in enumerate(_RISING):
        if counts[number]:
            start, stop = _STARTS[place], _STARTS[place + 1]
            low, high = (origin + start - 0.5) * step, (origin + stop - 0.5) * step
            # A value halfway between two steps goes to the even one.
            low = _just_above(low) if _is_odd(start) else low
            high = high if _is_odd(stop) else -_just_above(-high)
            out.low[size], out.high[size] = max(low, totals[LOW]), min(high, totals[HIGH])
            out.mass[size] = counts[number]
            size += 1
    out.low[size] = out.high[size] = np.inf
    out.mass[size] = totals[PLUS_INFINITE]
    return size + (out.mass[size] > 0)


@kernel
def copy_windows(
    block: Block, windows: Windows, tie: Floats, tied: Integers, starts: Integers, out: Floats
) -> None:
    """Copy the values in the windows. Those of column c go to `out[starts[c] : starts[c + 1]]`.

    Many values in one window are usually copies of one value. So a crowded window takes one of its
    values as its `tie`, and copies of that value are only counted, in `tied`.
    """
    tile = tile_for(block)
    marks = np.empty((len(tile), -(-block.rows // WORD)), np.uint64)
    size = starts[0] = 0
    for first in range(0, block.address.size, len(tile)):
        band = band_of(block, first, tile)
        for start in range(0, block.rows, TILE_ROWS):
            count = gather(band, start, tile)
            for place in range(band.address.size):
                values = tile[place]
                own = range(windows.first[first + place], windows.first[first + place + 1])
                values[count : count + WORD] = np.nan
                for row in range(0, count, WORD):
                    prefetch(band, start + TILE_ROWS + row, WORD, place)
                    word = np.uint64(0)
                    for window in own:
                        at = np.uint64(window)
                        inside = _within(values, row, windows.low[at], windows.high[at])
                        if count_bits(inside) > _CROWD:
                            if not tied[at]:
                                tie[at] = values[row + lowest_bit(inside)]
                            copies = _within(values, row, tie[at], tie[at])
                            tied[at] += count_bits(copies)
                            inside ^= copies
                        word |= inside
                    marks[place, (start + row) // WORD] = word
        for place in range(band.address.size):  # while the band is still in the cache
            size = starts[first + place + 1] = _take_marked(band, place, marks[place], out, size)


@inline
def _take_marked(
    block: Block, column: int, marks: Array1D[np.uint64], out: Floats, size: int
) -> int:
    """Append the values of the marked rows to `out`, which has `size` so far. Return its size."""
    for place in range(marks.size):
        word = signed(marks[place])
        while word:
            bit, word = pop_bit(word)
            out[size] = value_at(block, place * WORD + bit, column)
            size += 1
    return size


@inline
def _bin_codes(values: Vector, per_step: float, origin: float) -> Vector:
    """Return a float32 for each value, whose upper 16 bits number the value's bin.

    It is the distance from the origin in whole steps, plus one octave. For a value below the origin
    it is scaled up, past all the bins of the values above.
    """
    shifted = simd.fma(values, simd.splat(per_step, _ROWS), simd.splat(_ROUNDER - origin, _ROWS))
    steps = simd.convert(shifted - simd.splat(_ROUNDER, _ROWS), np.float32)
    codes = simd.smaller(simd.absolute(steps), _singles(_FARTHEST)) + _singles(OCTAVE)
    return simd.select(steps < _singles(0), codes * _singles(2**_OCTAVES), codes)


@inline
def _singles(value: float) -> Vector:
    return simd.splat(np.float32(value), _ROWS)


@inline
def _is_odd(steps: float) -> bool:
    return steps / 2 != np.floor(steps / 2)


@inline
def _within(values: Floats, row: int, low: float, high: float) -> np.uint64:
    """Return a bit for each of the WORD values from `row` on, set if it lies in the range."""
    word = np.uint64(0)
    for lane in range(0, WORD, _MASK_ROWS):
        some = simd.load(values, np.uint64(row + lane), _MASK_ROWS)
        inside = (some >= simd.splat(low, _MASK_ROWS)) & (some <= simd.splat(high, _MASK_ROWS))
        word |= simd.bits(inside) << np.uint64(lane)
    return word


@inline
def _just_above(value: float) -> float:
    """`np.nextafter` for a value other than 0 and +inf, without the call."""
    return np.int64(np.float64(value).view(np.int64) + (1 if value > 0 else -1)).view(np.float64)
