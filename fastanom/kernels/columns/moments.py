"""Count, mean, standard deviation and range of each column's finite values."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.columns.bands import TILE_ROWS, band_of, tile_for
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.tiles import Block, gather

# The fields of one column's totals. MEAN + REST holds the mean to twice the usual precision.
COUNT, MEAN, REST, STD, LOW, HIGH, MINUS_INFINITE, PLUS_INFINITE = range(8)
_ROWS = 16  # the same on every processor, so that all of them add in one order


class _Partial(NamedTuple):
    size: float
    mean: float
    rest: float
    std: float
    low: float
    high: float


@kernel
def add_block(block: Block, totals: Matrix) -> None:
    tile = tile_for(block)
    for first in range(0, len(totals), len(tile)):
        band = band_of(block, first, tile)
        for start in range(0, block.rows, TILE_ROWS):
            count = gather(band, start, tile)
            for column in range(band.address.size):
                add_values(tile[column], count, totals[first + column])


@kernel
def merge(totals: Matrix, other: Matrix) -> None:
    for column in range(len(totals)):
        count, mean, rest, std, low, high, minus_infinite, plus_infinite = other[column]
        _add_moments(totals[column], _Partial(count, mean, rest, std, low, high))
        totals[column, MINUS_INFINITE] += minus_infinite
        totals[column, PLUS_INFINITE] += plus_infinite


@helper
def add_values(values: Floats, count: int, totals: Floats) -> int:
    """Add the first `count` values of a tile's column to its totals.

    This also moves the finite values to the front, and returns how many they are.
    """
    low, high, finite = _range(values, count)
    if not finite:
        count = _keep_finite(values, count, totals)
        if not count:
            return 0
        low, high, finite = _range(values, count)
    unit = _unit(low, high)
    factor, origin = simd.splat(1 / unit, _ROWS), simd.splat(-values[0] / unit, _ROWS)
    sums = squares = simd.splat(0.0, _ROWS)
    for row in range(0, count, _ROWS):
        deviation = simd.fma(simd.load(values, row, _ROWS), factor, origin)
        sums += deviation
        squares = simd.fma(deviation, deviation, squares)
    shift = simd.total(sums) / count
    std = np.sqrt(max(simd.total(squares) / count - shift * shift, 0.0)) * unit
    mean, rest = _two_sum(values[0] / unit, shift)
    _add_moments(totals, _Partial(float(count), mean * unit, rest * unit, std, low, high))
    return count


@inline
def _range(values: Floats, count: int) -> tuple[float, float, bool]:
    """Return the lowest value, the highest, and whether all are finite.

    This pads the last vector with the first value, which changes neither the range nor the sums.
    """
    for row in range(count, count + -count % _ROWS):
        values[row] = values[0]
    lows = highs = simd.splat(values[0], _ROWS)
    probe = zero = simd.splat(0.0, _ROWS)
    for row in range(0, count, _ROWS):
        some = simd.load(values, row, _ROWS)
        lows, highs = simd.smaller(some, lows), simd.larger(some, highs)
        probe = simd.fma(some, zero, probe)
    low = high = values[0]
    for lane in range(_ROWS):
        low, high = min(low, simd.lane(lows, lane)), max(high, simd.lane(highs, lane))
    return low, high, simd.bits(probe != zero) == 0


@inline
def _keep_finite(values: Floats, count: int, totals: Floats) -> int:
    minus = plus = 0
    for row in range(count):
        minus += values[row] == -np.inf
        plus += values[row] == np.inf
    totals[MINUS_INFINITE] += minus
    totals[PLUS_INFINITE] += plus
    kept = 0
    for row in range(count):
        value = values[row]
        values[np.uint64(kept)] = value
        kept += abs(value) < np.inf
    return kept


@inline
def _add_moments(totals: Floats, part: _Partial) -> None:
    """The pairwise update of Chan, Golub and LeVeque (1979)."""
    if not totals[COUNT]:
        totals[COUNT], totals[MEAN], totals[REST], totals[STD], totals[LOW], totals[HIGH] = part
    elif part.size:
        count = totals[COUNT] + part.size
        old, new = totals[COUNT] / count, part.size / count
        low, high = min(totals[LOW], part.low), max(totals[HIGH], part.high)
        unit = _unit(low, high)
        factor = 1 / unit
        mean, rest = totals[MEAN] * factor, totals[REST] * factor
        gap = (part.mean * factor - mean) + (part.rest * factor - rest)
        within = old * (totals[STD] * factor) ** 2 + new * (part.std * factor) ** 2
        mean, rest = _two_sum(mean, rest + new * gap)
        totals[COUNT], totals[MEAN], totals[REST] = count, mean * unit, rest * unit
        totals[STD] = np.sqrt(within + old * new * gap * gap) * unit
        totals[LOW], totals[HIGH] = low, high


@inline
def _unit(low: float, high: float) -> float:
    """Choose a power of two to divide by, so that squares neither overflow nor vanish."""
    size = max(-low, high)
    return 2.0**600 if size > 1e100 else 2.0**-600 if size < 1e-100 else 1.0


@inline
def _two_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum, and what the rounding lost (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)
