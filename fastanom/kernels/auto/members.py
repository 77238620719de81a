"""Each row's distance under each member of `Auto`, in one pass, and its score from them."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd, tiles
from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.auto.views import (
    ROWS,
    Features,
    Singles,
    Views,
    broadcast,
    fill_features,
    new_features,
)
from fastanom.kernels.compile import inline, kernel
from fastanom.kernels.simd import Vector
from fastanom.kernels.tiles import Block

PANEL = 4  # Layers are padded with zeros to a multiple of so many outputs.


class Layer(NamedTuple):
    """An affine map: output i is `bias[i] + weights[i] @ features`."""

    weights: Features
    bias: Singles


class Members(NamedTuple):
    """The fine ellipsoids, as many coarse ones, and the density, in the form for `score`."""

    whitening: Layer  # lower triangular for each ellipsoid, one below the other
    columns: Integers  # each ellipsoid's first column, and the one after its last, in turn
    centres: Layer  # gives the squared distance plus the bandwidth, but for the row's own length
    shares: Singles  # of the training rows at each centre
    standards: Features  # [member]: its median distance, 1 over its deviation, and its weight


@kernel
def score(block: Block, views: Views, members: Members, out: Floats, winners: Integers) -> None:
    """The highest fine ellipsoid's score, or the highest coarse one's plus the density's.

    `winners`, unless it is empty, gets the member with the highest score.
    """
    width, ellipsoids = views.centre.size, members.columns.size // 2
    tile, places = tiles.new_tile(width, ROWS), np.empty(width, np.int64)
    features = new_features(width + members.centres.weights.shape[1])
    squares, results = new_features(members.shares.size), new_features(2)
    for start in range(0, block.rows, ROWS):
        count = tiles.locate(block, start, tile, places)
        probe = fill_features(block, start, places, views, features)
        square = _soft_nearest(members.centres, members.shares, features, width, squares)
        density = best = highest = _member_score(square, members.standards, ellipsoids)
        winner, output = broadcast(ellipsoids), 0
        for member in range(ellipsoids):
            first, last = members.columns[2 * member], members.columns[2 * member + 1]
            square = _t_squared(members.whitening, output, features, first, last - first)
            output += -(-(last - first) // PANEL) * PANEL
            own = _member_score(square, members.standards, member)
            winner = simd.select(own > highest, broadcast(member), winner)
            highest = simd.larger(own, highest)
            best = simd.larger(own if 2 * member < ellipsoids else own + density, best)
        simd.store(results, (0, 0), best + probe)
        simd.store(results, (1, 0), winner)
        for row in range(count):
            out[np.uint64(start + row)] = results[0, row]
        for row in range(count if winners.size else 0):
            winners[np.uint64(start + row)] = results[1, row]


@inline
def _member_score(square: Vector, standards: Features, member: int) -> Vector:
    """As `Standard.scores` has it, from a squared distance."""
    usual, gain, weight = standards[member, 0], standards[member, 1], standards[member, 2]
    beyond = (simd.sqrt(square) - broadcast(usual)) * broadcast(gain)
    size = simd.absolute(beyond) + broadcast(1)
    return broadcast(weight) * simd.select(beyond < broadcast(0), broadcast(1) / size, size)


@inline
def _t_squared(layer: Layer, output: int, features: Features, first: int, width: int) -> Vector:
    total = broadcast(0)
    for done in range(0, width, PANEL):
        a, b, c, d = _panel(layer, output + done, features, first, min(done + PANEL, width))
        total = simd.fma(d, d, simd.fma(c, c, simd.fma(b, b, simd.fma(a, a, total))))
    return total


@inline
def _soft_nearest(
    centres: Layer, shares: Singles, features: Features, first: int, squares: Features
) -> Vector:
    """The power mean, of order -4, of the squared distances to the centres."""
    count, length = centres.weights.shape[1], broadcast(0)
    for feature in range(first, first + count):
        values = simd.load(features, (np.uint64(feature), 0), ROWS)
        length = simd.fma(values, values, length)
    least = broadcast(np.inf)
    for centre in range(0, shares.size, PANEL):
        products = _panel(centres, centre, features, first, count)
        for step in range(PANEL):
            square = simd.larger(products[step] + length, broadcast(1e-20))
            simd.store(squares, (centre + step, 0), square)
            least = simd.smaller(square, least)
    total = broadcast(0)
    for centre in range(shares.size):
        ratio = least / simd.load(squares, (centre, 0), ROWS)  # Its powers cannot all underflow.
        ratio *= ratio
        total = simd.fma(broadcast(shares[centre]), ratio * ratio, total)
    return least / simd.sqrt(simd.sqrt(total))


@inline
def _panel(
    layer: Layer, output: int, features: Features, first: int, count: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """`PANEL` outputs of a layer, from `count` features on from `first`."""
    weights, bias = layer.weights[output : output + PANEL], layer.bias[output : output + PANEL]
    a, b, c, d = broadcast(bias[0]), broadcast(bias[1]), broadcast(bias[2]), broadcast(bias[3])
    for k in range(np.uint64(count)):
        values = simd.load(features, (np.uint64(first) + k, 0), ROWS)
        a = simd.fma(broadcast(weights[0, k]), values, a)
        b = simd.fma(broadcast(weights[1, k]), values, b)
        c = simd.fma(broadcast(weights[2, k]), values, c)
        d = simd.fma(broadcast(weights[3, k]), values, d)
    return a, b, c, d
