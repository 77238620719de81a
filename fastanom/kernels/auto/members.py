"""Each row's distance under each member of `Auto`, in one pass, and its score from them."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd, tiles
from fastanom.kernels.arrays import Array2D, Floats, Integers
from fastanom.kernels.auto.views import (
    ROWS,
    Features,
    Singles,
    Views,
    broadcast,
    fill_features,
)
from fastanom.kernels.compile import helper, inline, lean_kernel
from fastanom.kernels.simd import Vector
from fastanom.kernels.tiles import Block

PANEL = 4  # Layers are padded with zeros to a multiple of so many outputs.
STRIP = PANEL * PANEL  # So many outputs are looked up at once.


class Layer(NamedTuple):
    """An affine map: output i is `bias[i] + weights[i] @ features`."""

    weights: Features
    bias: Singles
    reach: Integers  # for each panel: the number of features beyond which its weights are 0


class Members(NamedTuple):
    """The fine ellipsoids, as many coarse ones, and the density, in the form for `score`."""

    whitening: Layer  # lower triangular for each ellipsoid, one below the other
    spans: Array2D[np.int64]  # [ellipsoid]: its first column, and its number of outputs
    centres: Layer  # gives the squared distance plus the bandwidth, but for the row's own length
    shares: Singles  # of the training rows at each centre
    standards: Features  # [member]: its median distance, 1 over its deviation, and its weight
    by_level: Features  # [level]: what it adds to the outputs of `whitening`, then of `centres`


def room_for(views: Views, members: Members) -> Singles:
    """The memory that `score` works in, with a vector to spare for aligning it."""
    outputs = members.shares.size + members.by_level.shape[1]
    return np.zeros((7 * views.centre.size + outputs + 2 * STRIP + 3) * ROWS, np.float32)


@lean_kernel
def score(
    block: Block,
    levels: Array2D[np.uint32],
    views: Views,
    members: Members,
    memory: Singles,
    out: Floats,
    winners: Integers,
) -> None:
    """The highest fine ellipsoid's score, or the highest coarse one's plus the density's.

    `levels[label, row]` are places in `members.by_level`, for the columns that the block lacks.
    They go on to a multiple of 4 rows.
    `winners`, unless it is empty, gets the member with the highest score.
    """
    width, ellipsoids = views.centre.size, len(members.spans)
    whitening, centres, standards = members.whitening, members.centres, members.standards
    memory = memory[-np.int64(memory.ctypes.data) % tiles.CACHE_LINE // 4 :]
    tile = memory[: 2 * width * ROWS].view(np.float64).reshape(width, ROWS)
    places = memory[2 * width * ROWS :][: 2 * width].view(np.int64)
    features, memory = _cut(memory[3 * width * ROWS :], 4 * width)
    squares, memory = _cut(memory, members.shares.size)
    added, memory = _cut(memory, members.by_level.shape[1])
    room, memory = _cut(memory, 2 * STRIP)
    results, of_centres = _cut(memory, 2)[0], added[whitening.bias.size :]
    for start in range(0, block.rows, ROWS):
        count = tiles.locate(block, start, tile, places)
        probe = fill_features(block, start, places, views, features)
        if not (simd.bits(probe == probe) or winners.size):  # Some tables have a blank in each row.
            out[start : start + count] = np.nan
            continue
        if len(levels):
            _look_up(members.by_level, levels, start, count, room, added)
            probe += simd.load(added, (0, 0), ROWS) * broadcast(0)
        square = _soft_nearest(centres, of_centres, members.shares, features, width, squares)
        density = best = highest = _member_score(square, standards, ellipsoids)
        winner, output = broadcast(ellipsoids), 0
        for member in range(ellipsoids):
            first, outputs = members.spans[member, 0], members.spans[member, 1]
            square = _t_squared(whitening, added, output, outputs, features, first)
            output += outputs
            own = _member_score(square, standards, member)
            winner = simd.select(own > highest, broadcast(member), winner)
            highest = simd.larger(own, highest)
            best = simd.larger(own if 2 * member < ellipsoids else own + density, best)
        simd.store(results, (0, 0), best + probe)
        simd.store(results, (1, 0), winner)
        for row in range(count):
            out[np.uint64(start + row)] = results[0, row]
        for row in range(count if winners.size else 0):
            winners[np.uint64(start + row)] = results[1, row]


@helper
def _cut(memory: Singles, vectors: int) -> tuple[Features, Singles]:
    return memory[: vectors * ROWS].reshape(vectors, ROWS), memory[vectors * ROWS :]


@inline
def _look_up(
    table: Features,
    levels: Array2D[np.uint32],
    start: int,
    count: int,
    room: Features,
    out: Features,
) -> None:
    """`out[output, row]` becomes the sum of `table[level, output]` over the row's levels."""
    for strip in range(0, len(out), STRIP):
        for first in range(0, count, 4):
            at = np.uint64(start + first)
            a = b = c = d = simd.splat(np.float32(0), STRIP)
            for label in range(len(levels)):
                a += simd.load(table, (levels[label, at], strip), STRIP)
                b += simd.load(table, (levels[label, at + np.uint64(1)], strip), STRIP)
                c += simd.load(table, (levels[label, at + np.uint64(2)], strip), STRIP)
                d += simd.load(table, (levels[label, at + np.uint64(3)], strip), STRIP)
            for row, sums in enumerate((a, b, c, d)):
                simd.store(room, divmod(np.uint64((first + row) * STRIP), np.uint64(ROWS)), sums)
        _deal(room, 0, room, STRIP)  # Dealing twice turns rows of `STRIP` values into columns.
        _deal(room, STRIP, out, strip)


@inline
def _deal(source: Features, first: int, target: Features, place: int) -> None:
    """Deal the values of `STRIP` vectors into four piles, as cards are dealt."""
    for step in range(4):
        at = first + 4 * step
        a, b = simd.unzip(simd.load(source, (at, 0), ROWS), simd.load(source, (at + 1, 0), ROWS))
        c, d = simd.unzip(
            simd.load(source, (at + 2, 0), ROWS), simd.load(source, (at + 3, 0), ROWS)
        )
        (a, c), (b, d) = simd.unzip(a, c), simd.unzip(b, d)
        for pile, values in enumerate((a, b, c, d)):
            simd.store(target, (place + 4 * pile + step, 0), values)


@inline
def _member_score(square: Vector, standards: Features, member: int) -> Vector:
    """As `Standard.scores` has it, from a squared distance."""
    usual, gain, weight = standards[member, 0], standards[member, 1], standards[member, 2]
    beyond = (simd.sqrt(square) - broadcast(usual)) * broadcast(gain)
    size = simd.absolute(beyond) + broadcast(1)
    return broadcast(weight) * simd.select(beyond < broadcast(0), broadcast(1) / size, size)


@inline
def _t_squared(
    layer: Layer, added: Features, output: int, outputs: int, features: Features, first: int
) -> Vector:
    total = broadcast(0)
    for panel in range(output, output + outputs, PANEL):
        a, b, c, d = _panel(layer, added, panel, features, first)
        total = simd.fma(d, d, simd.fma(c, c, simd.fma(b, b, simd.fma(a, a, total))))
    return total


@inline
def _soft_nearest(
    centres: Layer,
    added: Features,
    shares: Singles,
    features: Features,
    first: int,
    squares: Features,
) -> Vector:
    """The power mean, of order -4, of the squared distances to the centres."""
    count, length = centres.weights.shape[1], broadcast(0)
    for feature in range(first, first + count):
        values = simd.load(features, (np.uint64(feature), 0), ROWS)
        length = simd.fma(values, values, length)
    least = broadcast(np.inf)
    for centre in range(0, shares.size, PANEL):
        products = _panel(centres, added, centre, features, first)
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
    layer: Layer, added: Features, output: int, features: Features, first: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """`PANEL` outputs of a layer, from the features on from `first`, plus any that are `added`."""
    weights, bias = layer.weights[output : output + PANEL], layer.bias[output : output + PANEL]
    count, has_added = layer.reach[np.uint64(output // PANEL)], len(added) > 0
    a, b, c, d = broadcast(bias[0]), broadcast(bias[1]), broadcast(bias[2]), broadcast(bias[3])
    if has_added:
        a += simd.load(added, (np.uint64(output), 0), ROWS)
        b += simd.load(added, (np.uint64(output + 1), 0), ROWS)
        c += simd.load(added, (np.uint64(output + 2), 0), ROWS)
        d += simd.load(added, (np.uint64(output + 3), 0), ROWS)
    for k in range(np.uint64(count)):
        values = simd.load(features, (np.uint64(first) + k, 0), ROWS)
        a = simd.fma(broadcast(weights[0, k]), values, a)
        b = simd.fma(broadcast(weights[1, k]), values, b)
        c = simd.fma(broadcast(weights[2, k]), values, c)
        d = simd.fma(broadcast(weights[3, k]), values, d)
    return a, b, c, d
