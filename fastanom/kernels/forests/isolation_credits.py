"""Explain isolation by crediting each cut's column with how much it shortened the expected path.

The credits along a path add up to c(n) minus the path's length.
"""

import math

import numpy as np

from fastanom.kernels import tiles
from fastanom.kernels.arrays import Array2D, Floats, Matrix
from fastanom.kernels.compile import inline, kernel, lean_kernel
from fastanom.kernels.forests import fences, trees
from fastanom.kernels.forests.isolation import Isolation
from fastanom.kernels.forests.trees import Ranks, Words
from fastanom.kernels.tiles import Block
from fastanom.kernels.words import signed


@lean_kernel
def tabulate(model: Isolation, out: Matrix) -> None:
    """Sum the credits on the way to each node into `out[node, column]`, which starts as zeros."""
    roots, layout = model.trees.roots, trees.layout_for(model.fences.low.size)
    for tree in range(roots.size - 1):
        for parent in range(roots[tree], roots[tree + 1]):
            node = model.trees.nodes[parent]
            left = roots[tree] + signed(trees.left_of(layout, node))
            for child in range(left, left if trees.is_leaf(layout, node) else left + 2):
                for column in range(out.shape[1]):
                    out[child, column] = out[parent, column]
                credit = model.lengths[parent] - model.lengths[child]
                out[child, trees.column_of(layout, node)] += credit


@kernel
def sum_by_walking(model: Isolation, block: Block, out: Matrix) -> None:
    """Add each row's credits to `out`. It needs the extra column that leaves name."""
    roots, tile = model.trees.roots, trees.tile_for(block)
    width, rows = tile.shape
    ranks, scratch = np.empty((rows, width + 1), np.uint32), np.empty((3, rows), np.uint64)
    for start in range(0, block.rows, rows):
        count = tiles.gather(block, start, tile)
        trees.rank_rows(model.trees, tile, ranks[:count])
        for tree in range(roots.size - 1):
            nodes, lengths = model.trees.nodes[roots[tree] :], model.lengths[roots[tree] :]
            _credit_cuts(nodes, lengths, ranks[:count], scratch, out[start:])


@kernel
def share_out(model: Isolation, block: Block, credits: Matrix, out: Matrix) -> None:
    """Turn each row's credits into its columns' parts of the score."""
    tile = trees.tile_for(block)
    divisors = np.empty(tile.shape[1])
    for start in range(0, block.rows, divisors.size):
        count = tiles.gather(block, start, tile)
        fences.measure(model.fences, tile, divisors[:count])
        _scale(model, tile, divisors, credits[start:], out[start : start + count])


@inline
def _credit_cuts(
    nodes: Words, lengths: Floats, ranks: Ranks, scratch: Array2D[np.uint64], credits: Matrix
) -> None:
    """Walk all rows down one tree, and credit each cut that they pass.

    Stepping and crediting are separate loops, or each step would wait for the last credit's store.
    """
    layout, places, children = trees.layout_for(ranks.shape[1] - 1), scratch[0], scratch[1]
    for row in range(len(ranks)):
        places[row] = 0
    while True:
        moving = False
        for row in range(len(ranks)):
            node = nodes[places[row]]
            children[row] = trees.child_of(layout, node, ranks, row)
            scratch[2, row] = trees.column_of(layout, node)
            moving |= not trees.is_leaf(layout, node)
        if not moving:
            return
        for row in range(len(ranks)):
            credits[row, scratch[2, row]] += lengths[places[row]] - lengths[children[row]]
        places, children = children, places


@inline
def _scale(model: Isolation, tile: Matrix, divisors: Floats, credits: Matrix, out: Matrix) -> None:
    """Add what the fences took off, and scale each row's credits to its score less 0.5."""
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
            out[row, column] = credits[row, column] * scale
