"""Score and explain rows by walking isolation trees (Liu, Ting and Zhou, 2008)."""

import math
from typing import NamedTuple

import numpy as np

from fastanom.kernels import tiles
from fastanom.kernels.arrays import Array2D, Floats, Matrix
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.forests import fences, trees
from fastanom.kernels.forests.fences import Fences
from fastanom.kernels.forests.trees import WALK_ROWS, Ranks, Trees, Words
from fastanom.kernels.tiles import Block

_RANKS_AT_ONCE = 2**16  # Each tree meets this many before the next one does.


class Isolation(NamedTuple):
    trees: Trees  # a leaf's number is its place in its tree
    lengths: Floats  # of the path to each node, plus c(the training rows in it)
    fences: Fences


@kernel
def score_by_walking(model: Isolation, block: Block, out: Floats) -> None:
    roots, width = model.trees.roots, block.address.size
    batch = max(min(_RANKS_AT_ONCE // width, block.rows), 1)
    tile, ranks = trees.tile_for(block), np.empty((batch, width + 1), np.uint32)
    room, leaves = np.empty((2, WALK_ROWS), np.uint64), np.empty(batch, np.uint64)
    totals = np.empty(batch)
    for start in range(0, block.rows, batch):
        scores = out[start : start + batch]
        for at in range(0, scores.size, WALK_ROWS):
            count = min(tiles.gather(block, start + at, tile), scores.size - at)
            fences.measure(model.fences, tile, scores[at : at + count])
            trees.rank_rows(model.trees, tile, ranks[at : at + count])
        for row in range(scores.size):
            totals[row] = 0.0
        for tree in range(roots.size - 1):
            trees.find_leaves(model.trees, tree, ranks[: scores.size], room, leaves)
            for row in range(scores.size):
                totals[row] += model.lengths[np.uint64(roots[tree]) + leaves[row]]
        finish_scores(model, totals, scores)


@helper
def finish_scores(model: Isolation, totals: Floats, out: Floats) -> None:
    """From each row's summed path lengths, and in `out` the divisor that the fences set."""
    usual = (model.trees.roots.size - 1) * model.lengths[0]
    for row in range(out.size):
        out[row] = np.inf if out[row] == np.inf else np.exp2(-totals[row] / (usual * out[row]))


@kernel
def explain(model: Isolation, block: Block, out: Matrix) -> None:
    """Credit each cut's column with what the cut took off the expected length of the path.

    The credits along a path add up to c(n) less its length.
    """
    roots, width, tile = model.trees.roots, block.address.size, trees.tile_for(block)
    rows = tile.shape[1]
    ranks, credits = np.empty((rows, width + 1), np.uint32), np.zeros((rows, width + 1))
    room, divisors = np.empty((3, rows), np.uint64), np.empty(rows)
    for start in range(0, block.rows, rows):
        count = tiles.gather(block, start, tile)
        fences.measure(model.fences, tile, divisors[:count])
        trees.rank_rows(model.trees, tile, ranks[:count])
        for tree in range(roots.size - 1):
            nodes, lengths = model.trees.nodes[roots[tree] :], model.lengths[roots[tree] :]
            _credit_cuts(nodes, lengths, ranks[:count], room, credits)
        _share_out(model, tile, divisors, credits, out[start : start + count])
        tiles.settle_parts(tile, out[start : start + count])


@inline
def _credit_cuts(
    nodes: Words, lengths: Floats, ranks: Ranks, room: Array2D[np.uint64], credits: Matrix
) -> None:
    """Step, then credit: a load in the same loop would wait for the address of each credit."""
    layout, places, children = trees.layout_for(ranks.shape[1] - 1), room[0], room[1]
    for row in range(len(ranks)):
        places[row] = 0
    while True:
        moving = False
        for row in range(len(ranks)):
            node = nodes[places[row]]
            children[row] = trees.child_of(layout, node, ranks, row)
            room[2, row] = trees.column_of(layout, node)
            moving |= not trees.is_leaf(layout, node)
        if not moving:
            return
        for row in range(len(ranks)):
            credits[row, room[2, row]] += lengths[places[row]] - lengths[children[row]]
        places, children = children, places


@inline
def _share_out(
    model: Isolation, tile: Matrix, divisors: Floats, credits: Matrix, out: Matrix
) -> None:
    """Add what the fences took off, scale each row's credits to its score less 0.5, and clear."""
    usual = (model.trees.roots.size - 1) * model.lengths[0]
    rows, width = out.shape
    for row in range(rows):
        length = usual
        for column in range(width):
            length -= credits[row, column]
        length /= divisors[row]
        for column in range(width if divisors[row] > 1 else 0):
            credits[row, column] += length * fences.excess(model.fences, column, tile[column, row])
        exponent = (1 - length / usual) * math.log(2)
        scale = math.log(2) / (2 * usual) * (math.expm1(exponent) / exponent if exponent else 1.0)
        for column in range(width):
            out[row, column], credits[row, column] = credits[row, column] * scale, 0.0
