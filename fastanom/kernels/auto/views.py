"""The views in which `Auto` sees each column, in float32.

A row's features are, in this order: each column standardised, each column's value, each column's
normal score, and the rarity of the value in each column that has common values.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd, tiles
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Integers, Matrix
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.simd import Vector
from fastanom.kernels.tiles import Block

ROWS = 64 if simd.REGISTER_BYTES == 64 else 16  # Four vectors of so many rows stay in registers.
EDGE = 1e12  # Standardised values end here, so that no sum of squares overflows float32.

Singles = Array1D[np.float32]
Features = Array2D[np.float32]


class Views(NamedTuple):
    """A column's knots are `knots[first_knot[column] : first_knot[column + 1]]`.

    Its common values are found likewise. Both are standardised: (x - centre) * scale.
    """

    centre: Floats
    scale: Floats
    slope: Singles  # from the standardised value to the value view
    first_knot: Integers
    knots: Singles  # rising quantiles
    normal_scores: Singles  # at each knot; linear between knots, and flat beyond them
    first_common: Integers
    common: Singles
    rarities: Singles  # of each common value. Any other value has 0, which is the highest.


@kernel
def place(block: Block, views: Views, out: Features) -> None:
    """Fill in `out[row, feature]`."""
    width = views.centre.size
    tile, places = tiles.new_tile(width, ROWS), np.empty(width, np.int64)
    features = new_features(out.shape[1])
    for start in range(0, block.rows, ROWS):
        count = tiles.locate(block, start, tile, places)
        fill_features(block, start, places, views, features)
        for row in range(count):
            for feature in range(out.shape[1]):
                out[np.uint64(start + row), feature] = features[feature, row]


@kernel
def mix(features: Features, matrix: Matrix, out: Matrix) -> None:
    """`features @ matrix`. Unlike in BLAS, a row's bits do not depend on the rows beside it."""
    for row in range(len(out)):
        out[row] = 0.0
        for k in range(len(matrix)):
            value = features[row, k]
            for j in range(out.shape[1]):
                out[row, j] += value * matrix[k, j]


@helper
def new_features(count: int) -> Features:
    """Zeros for `ROWS` rows of so many features, as [feature, row], aligned to a cache line."""
    memory = np.zeros(count * ROWS + 16, np.float32)
    skip = -np.int64(memory.ctypes.data) % tiles.CACHE_LINE // 4
    return memory[skip : skip + count * ROWS].reshape(count, ROWS)


@inline
def fill_features(
    block: Block, start: int, places: Integers, views: Views, features: Features
) -> Vector:
    """Fill in the features of `ROWS` rows, whose columns lie at the addresses in `places`.

    The result has a lane for each row: 0 if all its values are finite, and else NaN.
    """
    width = views.centre.size
    probe, rarity_row = broadcast(0), 3 * width
    for column in range(width):
        tiles.prefetch(block, start + 2 * ROWS, ROWS, column)
        values = simd.read(places[column], np.float64, ROWS)
        probe += simd.convert(values - values, np.float32)
        centred = values - simd.splat(views.centre[column], ROWS)
        z = simd.convert(centred * simd.splat(views.scale[column], ROWS), np.float32)
        z = _between(z, -EDGE, EDGE)
        simd.store(features, (column, 0), z)
        simd.store(features, (width + column, 0), z * broadcast(views.slope[column]))
        simd.store(features, (2 * width + column, 0), _normal_scores(views, column, z))
        if views.first_common[column] < views.first_common[column + 1]:
            simd.store(features, (rarity_row, 0), _rarities(views, column, z))
            rarity_row += 1
    return probe


@inline
def broadcast(value: float) -> Vector:
    return simd.splat(np.float32(value), ROWS)


@inline
def _between(values: Vector, low: float, high: float) -> Vector:
    return simd.smaller(simd.larger(values, broadcast(low)), broadcast(high))


@inline
def _normal_scores(views: Views, column: int, z: Vector) -> Vector:
    """Add up one ramp for each pair of knots, which takes no look-up and no branch."""
    first, one = np.uint64(views.first_knot[column]), np.uint64(1)
    scores = broadcast(views.normal_scores[first])
    for knot in range(first + one, np.uint64(views.first_knot[column + 1])):
        low, high = views.knots[knot - one], views.knots[knot]
        rise = views.normal_scores[knot] - views.normal_scores[knot - one]
        ramp = _between(z, low, high) - broadcast(low)
        scores = simd.fma(broadcast(rise / (high - low)), ramp, scores)
    return scores


@inline
def _rarities(views: Views, column: int, z: Vector) -> Vector:
    rarities = broadcast(0)
    for at in range(views.first_common[column], views.first_common[column + 1]):
        is_it = z == broadcast(views.common[at])
        rarities = simd.select(is_it, broadcast(views.rarities[at]), rarities)
    return rarities
