"""Score rows by walking isolation trees (Liu, Ting and Zhou, 2008)."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import tiles
from fastanom.kernels.arrays import Floats
from fastanom.kernels.compile import helper, kernel
from fastanom.kernels.forests import fences, trees
from fastanom.kernels.forests.fences import RangeFences
from fastanom.kernels.forests.trees import WALK_ROWS, Trees
from fastanom.kernels.tiles import Block

_RANKS_AT_ONCE = 2**16  # A batch of so many ranks goes through one tree after another.


class Isolation(NamedTuple):
    trees: Trees  # a leaf's number is its place in its tree
    lengths: Floats  # of the path to each node, plus c(the training rows in it)
    fences: RangeFences


@kernel
def score_by_walking(model: Isolation, block: Block, out: Floats) -> None:
    roots, width = model.trees.roots, block.address.size
    batch = max(min(_RANKS_AT_ONCE // width, block.rows), 1)
    tile, ranks = trees.tile_for(block), np.empty((batch, width + 1), np.uint32)
    scratch, leaves = np.empty((2, WALK_ROWS), np.uint64), np.empty(batch, np.uint64)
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
            trees.find_leaves(model.trees, tree, ranks[: scores.size], scratch, leaves)
            for row in range(scores.size):
                totals[row] += model.lengths[np.uint64(roots[tree]) + leaves[row]]
        finish_scores(model, totals, scores)


@helper
def finish_scores(model: Isolation, totals: Floats, out: Floats) -> None:
    """Turn summed path lengths into scores. `out` must hold each row's divisor from the fences."""
    usual = (model.trees.roots.size - 1) * model.lengths[0]
    for row in range(out.size):
        out[row] = np.exp2(-totals[row] / (usual * out[row]))
