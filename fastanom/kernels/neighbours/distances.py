"""The exact distance, and two filters that rule rows out before it is taken.

Distances here are reduced, which means that Euclidean ones are left squared. A filter compares one
row or box with a tile of LEAF rows, and sets a bit for each that may be within its limit. The fine
filter works in float64, and the coarse one on 16-bit sketches, four times as fast.
"""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Matrix
from fastanom.kernels.compile import inline
from fastanom.kernels.neighbours.tree import LEAF, Nodes, Sketches
from fastanom.kernels.simd import LANES, Vector
from fastanom.kernels.words import signed, unsigned

# Rows that each loop takes at once: enough registers to hide the latency of a sum.
_FINE_BOX = 2 * LANES
_COARSE_BOX = 4 * LANES
_COARSE_ROWS = LEAF if LANES == 8 else 4 * LANES  # for each of four queries


@inline
def distance(queries: Matrix, query: int, rows: Matrix, row: int, manhattan: bool) -> float:
    """Return the exact reduced distance. Every processor adds in this order, for the same bits."""
    width = rows.shape[1]
    whole, result = width & -8, 0.0
    if whole:
        sums = simd.splat(0.0, 8)
        for first in range(0, whole, 8):
            gaps = simd.load(queries, (query, first), 8) - simd.load(rows, (row, first), 8)
            sums += simd.absolute(gaps) if manhattan else gaps * gaps
        result = simd.total(sums)
    column = unsigned(whole)
    while column < unsigned(width):
        gap = queries[unsigned(query), column] - rows[unsigned(row), column]
        result += abs(gap) if manhattan else gap * gap
        column += unsigned(1)
    return result


@inline
def fine_box(
    nodes: Nodes, node: int, tile: Matrix, limits: Floats, lanes: int, manhattan: bool
) -> int:
    """Return those of the `lanes` whose queries have the node's box within their limit."""
    reached = 0
    for first in range(0, LEAF, _FINE_BOX):
        if lanes >> first & (1 << _FINE_BOX) - 1:
            sums = simd.splat(0.0, _FINE_BOX)
            for column in range(tile.shape[0]):
                values = simd.load(tile, (column, first), _FINE_BOX)
                low = simd.splat(nodes.low[unsigned(node), column], _FINE_BOX)
                high = simd.splat(nodes.high[unsigned(node), column], _FINE_BOX)
                sums = _add_fine(sums, values - _clamp(values, low, high), manhattan)
            reached |= within(sums, simd.load(limits, first, _FINE_BOX)) << first
    return reached & lanes


@inline
def coarse_box(
    sketches: Sketches,
    node: int,
    tile: Array2D[np.int32],
    limits: Array1D[np.int32],
    lanes: int,
    manhattan: bool,
) -> int:
    reached = 0
    for first in range(0, LEAF, _COARSE_BOX):
        if lanes >> first & (1 << _COARSE_BOX) - 1:
            sums = simd.splat(np.int32(0), _COARSE_BOX)
            for pair in range(sketches.low.shape[1]):
                values = _halves(simd.load(tile, (pair, first), _COARSE_BOX))
                low = _halves(simd.splat(sketches.low[unsigned(node), pair], _COARSE_BOX))
                high = _halves(simd.splat(sketches.high[unsigned(node), pair], _COARSE_BOX))
                sums = _add_coarse(sums, values - _clamp(values, low, high), manhattan)
            reached |= within(sums, simd.load(limits, first, _COARSE_BOX)) << first
    return reached & lanes


@inline
def fine_rows(leaf: Matrix, tile: Matrix, lane: int, manhattan: bool) -> Vector:
    """Return the distances from one query to the rows of a leaf, exact up to rounding."""
    sums = simd.splat(0.0, LEAF)
    for column in range(tile.shape[0]):
        query = simd.splat(tile[column, unsigned(lane)], LEAF)
        sums = _add_fine(sums, simd.load(leaf, (column, 0), LEAF) - query, manhattan)
    return sums


@inline
def coarse_rows(
    leaf: Array2D[np.int32],
    tile: Array2D[np.int32],
    limits: Array1D[np.int32],
    lanes: tuple[int, int, int, int],
    manhattan: bool,
) -> tuple[int, int, int, int]:
    """Which rows of a leaf are within the limits of four queries, which share each load.

    Integers do not cancel, so a squared distance can be taken from the norms and a dot product.
    """
    (a, b, c, d), pairs = lanes, tile.shape[0] - 1
    near_a = near_b = near_c = near_d = 0
    for first in range(0, LEAF, _COARSE_ROWS):
        sums_a = sums_b = sums_c = sums_d = simd.splat(np.int32(0), _COARSE_ROWS)
        for pair in range(pairs):
            values = _halves(simd.load(leaf, (pair, first), _COARSE_ROWS))
            sums_a = _add_pair(sums_a, values, tile[pair, unsigned(a)], manhattan)
            sums_b = _add_pair(sums_b, values, tile[pair, unsigned(b)], manhattan)
            sums_c = _add_pair(sums_c, values, tile[pair, unsigned(c)], manhattan)
            sums_d = _add_pair(sums_d, values, tile[pair, unsigned(d)], manhattan)
        norms = simd.load(leaf, (pairs, first), _COARSE_ROWS)
        near_a |= _near(sums_a, norms, tile[pairs], limits, a, manhattan) << first
        near_b |= _near(sums_b, norms, tile[pairs], limits, b, manhattan) << first
        near_c |= _near(sums_c, norms, tile[pairs], limits, c, manhattan) << first
        near_d |= _near(sums_d, norms, tile[pairs], limits, d, manhattan) << first
    return near_a, near_b, near_c, near_d


@inline
def _add_pair(sums: Vector, values: Vector, pair: np.int32, manhattan: bool) -> Vector:
    query = _halves(simd.splat(pair, _COARSE_ROWS))
    if manhattan:
        return _add_coarse(sums, values - query, manhattan)
    return sums + simd.dot_pairs(values, query)


@inline
def _near(
    sums: Vector,
    norms: Vector,
    query_norms: Array1D[np.int32],
    limits: Array1D[np.int32],
    lane: int,
    manhattan: bool,
) -> int:
    limit = limits[unsigned(lane)]
    if not manhattan:
        sums, limit = norms - sums, (limit >> 1) - query_norms[unsigned(lane)]
    return within(sums, simd.splat(np.int32(limit), _COARSE_ROWS))


@inline
def within(sums: Vector, limits: Vector) -> int:
    return signed(simd.bits(sums <= limits))


@inline
def _halves(pairs: Vector) -> Vector:
    return simd.reinterpret(pairs, np.int16)


@inline
def _clamp(values: Vector, low: Vector, high: Vector) -> Vector:
    return simd.smaller(simd.larger(values, low), high)


@inline
def _add_fine(sums: Vector, gaps: Vector, manhattan: bool) -> Vector:
    return sums + simd.absolute(gaps) if manhattan else simd.fma(gaps, gaps, sums)


@inline
def _add_coarse(sums: Vector, gaps: Vector, manhattan: bool) -> Vector:
    if manhattan:
        ones = simd.convert(gaps == gaps, np.int16)
        return sums + simd.dot_pairs(simd.magnitude(gaps), ones)
    return sums + simd.dot_pairs(gaps, gaps)
