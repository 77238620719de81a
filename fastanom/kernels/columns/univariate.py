"""How far each value lies outside its column's middle, in units of that column's scale."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array2D, Floats, Integers, Matrix
from fastanom.kernels.columns.bands import TILE_ROWS, band_of, tile_for
from fastanom.kernels.compile import inline, kernel
from fastanom.kernels.simd import Vector
from fastanom.kernels.tiles import LARGEST, Block, gather, new_tile, prefetch
from fastanom.kernels.words import unsigned

CHANGED = 1e12  # the score of any change in a constant column
_ROWS = 4 * simd.LANES
_INFINITY_BITS = 0x7FF << 52
_ROUNDING = 1e-12  # Less than this share of a scale is what rounding leaves of nothing.


class Ruler(NamedTuple):
    """Each column's middle, from `low` to `high`, and its scale, which is 0 if it is constant."""

    low: Floats
    high: Floats
    scale: Floats


class Side(NamedTuple):
    """What a fit would have found without one of the values on one side of each column's middle.

    Some scales are sums of deviations, or of their squares. Leaving out a value with the deviation
    d then shrinks the scale by the factor 1 - d / whole, or by sqrt(1 - (d / whole)²). For other
    scales, `whole` is infinite.
    """

    edge: Floats
    scale: Floats
    whole: Floats


@kernel
def score(block: Block, ruler: Ruler, out: Floats) -> None:
    width = ruler.scale.size
    tile, ahead, zero = _rows_tile(width), _ahead(width), _all(0.0)
    for start in range(0, block.rows, tile.shape[1]):
        count = gather(block, start, tile)
        for row in range(0, count, _ROWS):
            worst = poison = zero
            for column in range(width):
                prefetch(block, start + ahead + row, _ROWS, column)
                values = simd.load(tile, (column, row), _ROWS)
                poison = simd.fma(values, zero, poison)  # NaN if a value is not finite, else 0
                worst = simd.larger(simd.absolute(_signed_scores(values, ruler, column)), worst)
            _store_some(out, start + row, simd.smaller(worst, _all(LARGEST)) + poison)


@kernel
def explain(block: Block, ruler: Ruler, out: Matrix) -> None:
    width = ruler.scale.size
    tile, parts, ahead = _rows_tile(width), _rows_tile(width), _ahead(width)
    least, most = _all(-LARGEST), _all(LARGEST)
    for start in range(0, block.rows, tile.shape[1]):
        count = gather(block, start, tile)
        for column in range(width):
            prefetch(block, start + ahead, tile.shape[1], column)
            for row in range(0, count, _ROWS):
                values = simd.load(tile, (column, row), _ROWS)
                signed = _signed_scores(values, ruler, column)
                simd.store(parts, (column, row), simd.smaller(simd.larger(signed, least), most))
        rows = out[start : start + count]
        for first in range(0, width, 16):  # So few columns of `parts` stay in the L1 cache.
            for row in range(count):
                for column in range(unsigned(first), unsigned(min(first + 16, width))):
                    rows[row, column] = parts[column, row]


@kernel
def tally(block: Block, ruler: Ruler, limit: float, flagged: Integers, totals: Floats) -> None:
    """For each column, count the scores above `limit`, and add up the finite values' scores."""
    tile = tile_for(block)
    zero, infinite = _all(0.0), _all(np.inf)
    for first in range(0, flagged.size, len(tile)):
        band = band_of(block, first, tile)
        for start in range(0, block.rows, TILE_ROWS):
            count = gather(band, start, tile)
            for place in range(band.address.size):
                tile[place, count : count + _ROWS] = np.nan
                above, sums = 0, zero
                for row in range(0, count, _ROWS):
                    prefetch(band, start + TILE_ROWS + row, _ROWS, place)
                    values = simd.load(tile, (place, row), _ROWS)
                    scores = simd.absolute(_signed_scores(values, ruler, first + place))
                    above += simd.count(scores > _all(limit))
                    sums += simd.select(simd.absolute(values) < infinite, scores, zero)
                flagged[first + place] += above
                totals[first + place] += simd.total(sums)


@kernel
def count_below(block: Block, edges: Matrix, out: Array2D[np.int64]) -> None:
    """For each column, count the values below each of its `edges[column]`."""
    tile = tile_for(block)
    for first in range(0, len(edges), len(tile)):
        band = band_of(block, first, tile)
        for start in range(0, block.rows, TILE_ROWS):
            count = gather(band, start, tile)
            for place in range(band.address.size):
                tile[place, count : count + _ROWS] = np.nan
                for row in range(0, count, _ROWS):
                    prefetch(band, start + TILE_ROWS + row, _ROWS, place)
                    values = simd.load(tile, (place, row), _ROWS)
                    for edge in range(edges.shape[1]):
                        below = values < _all(edges[unsigned(first + place), edge])
                        out[unsigned(first + place), edge] += simd.count(below)


@kernel
def least_above(ruler: Ruler, limit: float, out: Floats) -> None:
    """For each column, bisect for the least float whose signed score exceeds `limit`."""
    for column in range(out.size):
        low, high = -_INFINITY_BITS, _INFINITY_BITS
        while low + 1 < high:
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            values = _all(_nth_float(middle))
            above = simd.lane(_signed_scores(values, ruler, column), 0) > limit
            low, high = (low, middle) if above else (middle, high)
        out[column] = _nth_float(high)


@kernel
def score_left_out(block: Block, below: Side, above: Side, squared: bool, out: Floats) -> None:
    """Score each training row as a fit without it would, going by its finite values alone.

    Set `squared` if the scale sums squares. Both sides must then have the same scale.
    """
    width = below.edge.size
    tile, ahead = _rows_tile(width), _ahead(width)
    for start in range(0, block.rows, tile.shape[1]):
        count = gather(block, start, tile)
        for row in range(0, count, _ROWS):
            worst = _all(0.0)
            for column in range(width):
                prefetch(block, start + ahead + row, _ROWS, column)
                values = simd.load(tile, (column, row), _ROWS)
                worst = simd.larger(_left_out(values, below, above, column, squared), worst)
            _store_some(out, start + row, simd.smaller(worst, _all(LARGEST)))
    for row in range(out.size if squared else 0):
        out[row] = np.sqrt(out[row])


@inline
def _left_out(values: Vector, below: Side, above: Side, column: int, squared: bool) -> Vector:
    under, over = _all(below.edge[column]) - values, values - _all(above.edge[column])
    gaps, upper, per_scale = simd.larger(under, over), over > under, 1 / below.scale[column]
    scales = simd.select(upper, _all(above.scale[column]), _all(below.scale[column]))
    shares = gaps * simd.select(upper, _all(1 / above.whole[column]), _all(1 / below.whole[column]))
    if squared:
        rest, ratios, changed = _all(1.0) - shares * shares, gaps * _all(per_scale), CHANGED**2
        sizes = ratios * ratios / rest
    else:
        rest, changed = _all(1.0) - shares, CHANGED
        sizes = gaps / (scales * rest)
    sizes = simd.select((rest < _all(_ROUNDING)) | (scales == _all(0.0)), _all(changed), sizes)
    return simd.select((gaps > _all(0.0)) & (gaps < _all(np.inf)), sizes, _all(0.0))


@inline
def _all(value: float) -> Vector:
    return simd.splat(value, _ROWS)


@inline
def _signed_scores(values: Vector, ruler: Ruler, column: int) -> Vector:
    """Divide by the scale, as a reciprocal's rounding could flag a value that lies on a bound."""
    low, high = _all(ruler.low[column]), _all(ruler.high[column])
    gaps, scale = values - simd.smaller(simd.larger(values, low), high), ruler.scale[column]
    if scale:
        return gaps / _all(scale)
    zero, changed = _all(0.0), _all(CHANGED)
    return simd.select(gaps > zero, changed, simd.select(gaps < zero, zero - changed, gaps))


@inline
def _nth_float(place: int) -> float:
    size = np.int64(abs(place)).view(np.float64)
    return -size if place < 0 else size


@inline
def _rows_tile(width: int) -> Matrix:
    return new_tile(width, max(32 // width, 1) * 32)


@inline
def _ahead(width: int) -> int:
    """Return how many rows to prefetch ahead. Narrow rows go by quickly, and need more."""
    return max(4096 // width, 64)


@inline
def _store_some(out: Floats, start: int, values: Vector) -> None:
    """Store as many of the values as `out` has room for."""
    if start + _ROWS <= out.size:
        simd.store(out, start, values)
    else:
        for lane in range(out.size - start):
            out[start + lane] = simd.lane(values, lane)
