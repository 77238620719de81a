"""The one exact distance, and the two filters that rule rows out before it is taken.

Distances here are reduced: squared if Euclidean. A filter compares one row or box with a tile of
LEAF rows and gives a bit for each that may be within its limit. The fine filter works in float64,
and the coarse one on 16-bit sketches, four times as fast.
"""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels import simd_neighbours as more
from fastanom.kernels.arrays import Array1D, Array2D, Array3D, Floats, Matrix
from fastanom.kernels.compile import inline
from fastanom.kernels.neighbours.tree import LEAF, Nodes, Sketches
from fastanom.kernels.simd import LANES, Vector

_PAIRS = 2 * LANES  # int32 values in a register
_PAIRS_PER_LOOK = 16  # between two looks at whether any row is still within reach


@inline
def distance(queries: Matrix, query: int, rows: Matrix, row: int, manhattan: bool) -> float:
    """The source of every result. It adds in one order and never fuses, on any processor."""
    width = rows.shape[1]
    whole, result = width & -8, 0.0
    if whole:
        sums = simd.splat(0.0, 8)
        for first in range(0, whole, 8):
            gaps = simd.load(queries, (query, first), 8) - simd.load(rows, (row, first), 8)
            sums += simd.absolute(gaps) if manhattan else gaps * gaps
        result = simd.total(sums)
    column = np.uint64(whole)
    while column < np.uint64(width):
        gap = queries[np.uint64(query), column] - rows[np.uint64(row), column]
        result += abs(gap) if manhattan else gap * gap
        column += np.uint64(1)
    return result


@inline
def fine_box(
    nodes: Nodes, node: int, tile: Matrix, limits: Floats, lanes: int, manhattan: bool
) -> int:
    """Which of the `lanes` in a tile of queries reach the node's box."""
    reached = 0
    for first in range(0, LEAF, 2 * LANES):
        if lanes >> first & (1 << 2 * LANES) - 1:
            sums = simd.splat(0.0, _PAIRS)
            for column in range(tile.shape[0]):
                values = simd.load(tile, (column, first), _PAIRS)
                low = simd.splat(nodes.low[np.uint64(node), column], _PAIRS)
                high = simd.splat(nodes.high[np.uint64(node), column], _PAIRS)
                sums = _add_fine(sums, values - _clamp(values, low, high), manhattan)
            reached |= np.int64(simd.bits(sums <= simd.load(limits, first, _PAIRS))) << first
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
    for first in range(0, LEAF, _TWO_PAIRS):
        if lanes >> first & (1 << _TWO_PAIRS) - 1:
            sums = simd.splat(np.int32(0), _TWO_PAIRS)
            for pair in range(tile.shape[0]):
                values = _halves(simd.load(tile, (pair, first), _TWO_PAIRS))
                low = _halves(simd.splat(sketches.low[np.uint64(node), pair], _TWO_PAIRS))
                high = _halves(simd.splat(sketches.high[np.uint64(node), pair], _TWO_PAIRS))
                sums = _add_coarse(sums, values - _clamp(values, low, high), manhattan)
            reached |= np.int64(simd.bits(sums <= simd.load(limits, first, _TWO_PAIRS))) << first
    return reached & lanes


_TWO_PAIRS = 2 * _PAIRS
_FINE_SPAN = 4 * LANES
_COARSE_SPAN = 4 * _PAIRS


@inline
def fine_rows(leaf: Matrix, tile: Matrix, lane: int, limit: float, manhattan: bool) -> int:
    """Which rows of a leaf are within the limit of one query in a tile."""
    near = 0
    for first in range(0, LEAF, _FINE_SPAN):
        sums = simd.splat(0.0, _FINE_SPAN)
        for column in range(tile.shape[0]):
            query = simd.splat(tile[column, np.uint64(lane)], _FINE_SPAN)
            sums = _add_fine(sums, simd.load(leaf, (column, first), _FINE_SPAN) - query, manhattan)
        near |= np.int64(simd.bits(sums <= simd.splat(limit, _FINE_SPAN))) << first
    return near


@inline
def coarse_rows(
    leaves: Array3D[np.int32],
    leaf: int,
    tile: Array2D[np.int32],
    limits: Array1D[np.int32],
    lanes: tuple[int, int],
    manhattan: bool,
) -> tuple[int, int]:
    """The same for two queries at once, which halves the loads."""
    one, two = np.uint64(lanes[0]), np.uint64(lanes[1])
    limit_one = simd.splat(limits[one], _COARSE_SPAN)
    limit_two = simd.splat(limits[two], _COARSE_SPAN)
    near_one = near_two = 0
    for first in range(0, LEAF, _COARSE_SPAN):
        sums_one = sums_two = simd.splat(np.int32(0), _COARSE_SPAN)
        for look in range(0, tile.shape[0], _PAIRS_PER_LOOK):
            for pair in range(np.uint64(look), np.uint64(min(look + _PAIRS_PER_LOOK, tile.shape[0]))):
                values = _halves(simd.load(leaves, (leaf, pair, first), _COARSE_SPAN))
                gaps_one = values - _halves(simd.splat(tile[pair, one], _COARSE_SPAN))
                gaps_two = values - _halves(simd.splat(tile[pair, two], _COARSE_SPAN))
                sums_one = _add_coarse(sums_one, gaps_one, manhattan)
                sums_two = _add_coarse(sums_two, gaps_two, manhattan)
            if not simd.bits((sums_one <= limit_one) | (sums_two <= limit_two)):
                break
        else:
            near_one |= np.int64(simd.bits(sums_one <= limit_one)) << first
            near_two |= np.int64(simd.bits(sums_two <= limit_two)) << first
    return near_one, near_two


@inline
def _halves(pairs: Vector) -> Vector:
    return more.reinterpret(pairs, np.int16)


@inline
def _clamp(values: Vector, low: Vector, high: Vector) -> Vector:
    raised = simd.select(values > low, values, low)
    return simd.select(raised < high, raised, high)


@inline
def _add_fine(sums: Vector, gaps: Vector, manhattan: bool) -> Vector:
    return sums + simd.absolute(gaps) if manhattan else simd.fma(gaps, gaps, sums)


@inline
def _add_coarse(sums: Vector, gaps: Vector, manhattan: bool) -> Vector:
    if manhattan:
        return sums + more.sum_pairs(more.magnitude(gaps))
    return sums + more.dot_pairs(gaps, gaps)
