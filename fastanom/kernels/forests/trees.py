"""How trees are packed for the kernels, and the walk from root to leaf.

Trees compare ranks, not values. A value's rank is the number of its column's cuts that lie below
it, so it is above cut number r exactly if its rank is above r.

A node is one word of three fields. The highest is the column. The middle one is the place of the
left child, counted from the root; the right child comes next. The lowest is the cut's rank,
inverted. Adding a value's rank to the word carries into the middle field exactly if the value goes
right. A leaf names an extra column, whose ranks are all 0, so it leads to itself. Its lowest field
holds the leaf's number.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd, tiles
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Integers, Matrix
from fastanom.kernels.chance import random_fraction
from fastanom.kernels.compile import helper, inline
from fastanom.kernels.simd import leading_zeros
from fastanom.kernels.tiles import Block
from fastanom.kernels.words import signed

Words = Array1D[np.uint64]
Ranks = Array2D[np.uint32]  # [row, column]

WALK_ROWS = 64
_ROUNDS = 3  # Rows take so many double steps before those in a leaf are set aside.


class Trees(NamedTuple):
    roots: Integers  # where each tree's nodes begin, and then where the last one's end
    nodes: Words
    cuts: Floats  # each column's, in rising order
    first_cut: Integers  # where each column's begin, and then where the last one's end


class NodeLayout(NamedTuple):
    """The sizes of a node's fields, which are as wide as the number of columns allows."""

    width: np.uint64
    bits: np.uint64  # in each of the lower two fields
    mask: np.uint64


@inline
def layout_for(width: int) -> NodeLayout:
    bits = np.uint64(leading_zeros(np.int64(width)) // 2)
    return NodeLayout(np.uint64(width), bits, (np.uint64(1) << bits) - np.uint64(1))


def field_bits(width: int) -> int:
    """`layout_for(width).bits`, in Python."""
    return (64 - width.bit_length()) // 2


@inline
def branch(layout: NodeLayout, column: int, left: int, rank: int) -> np.uint64:
    upper = (np.uint64(column) << layout.bits | np.uint64(left)) << layout.bits
    return upper | layout.mask - np.uint64(rank)


@inline
def leaf(layout: NodeLayout, place: int, number: int) -> np.uint64:
    return (layout.width << layout.bits | np.uint64(place)) << layout.bits | np.uint64(number)


@inline
def column_of(layout: NodeLayout, node: np.uint64) -> np.uint64:
    return node >> layout.bits + layout.bits


@inline
def left_of(layout: NodeLayout, node: np.uint64) -> np.uint64:
    return node >> layout.bits & layout.mask


@inline
def rank_of(layout: NodeLayout, node: np.uint64) -> int:
    return signed(~node & layout.mask)


@inline
def is_leaf(layout: NodeLayout, node: np.uint64) -> bool:
    return column_of(layout, node) == layout.width


@inline
def child_of(layout: NodeLayout, node: np.uint64, ranks: Ranks, row: int) -> np.uint64:
    return left_of(layout, node + ranks[row, column_of(layout, node)])


@inline
def draw_column(columns: Integers, tried: int, chance: np.uint64) -> int:
    """Draw a column that is not among the first `tried`, and swap it to the place after those."""
    pick = tried + int(random_fraction(chance, tried) * (columns.size - tried))
    columns[pick], columns[tried] = columns[tried], columns[pick]
    return columns[tried]


@inline
def tile_for(block: Block) -> Matrix:
    return tiles.new_tile(block.address.size, min(WALK_ROWS, block.rows // 8 * 8 + 8))


@helper
def rank_rows(trees: Trees, tile: Matrix, out: Ranks) -> None:
    """Rank each value of a tile among its column's cuts.

    All rows bisect in step, so that the comparisons are vectorised.
    """
    rows, width = len(out), len(tile)
    ranks, probes = np.empty(rows, np.uint64), np.empty(rows)
    for column in range(width + 1):
        for row in range(rows):
            ranks[row] = 0
        first = trees.first_cut[column]
        choices = trees.first_cut[column + 1] - first + 1 if column < width else 1
        while choices > 1:
            half = choices >> 1
            for row in range(rows):
                probes[row] = trees.cuts[np.uint64(first + half - 1) + ranks[row]]
            for row in range(rows):
                ranks[row] += np.uint64(half * (probes[row] < tile[column, row]))
            choices -= half
        for row in range(rows):
            out[row, column] = ranks[row]


@inline
def find_leaves(
    trees: Trees, tree: int, ranks: Ranks, scratch: Array2D[np.uint64], out: Words
) -> None:
    """Find the number of the leaf that each row reaches. `scratch` is 2 × WALK_ROWS.

    Rows walk in step, and no branch depends on their values.
    """
    nodes, layout = trees.nodes[trees.roots[tree] :], layout_for(ranks.shape[1] - 1)
    size = trees.roots[tree + 1] - trees.roots[tree]
    if 32 * len(ranks) > size:  # The rows will then touch most of the tree.
        for offset in range(0, 8 * size, 64):
            simd.prefetch(signed(nodes.ctypes.data) + offset)
    for start in range(0, len(ranks), WALK_ROWS):
        walking = min(WALK_ROWS, len(ranks) - start)
        for i in range(walking):
            scratch[0, i], scratch[1, i] = nodes[0], start + i
        while walking:
            for _ in range(_ROUNDS):
                for i in range(walking):
                    node, row = scratch[0, i], scratch[1, i]
                    node = nodes[child_of(layout, node, ranks, row)]
                    scratch[0, i] = nodes[child_of(layout, node, ranks, row)]
            still = np.uint64(0)
            for i in range(walking):
                node, row = scratch[0, i], scratch[1, i]
                out[row], scratch[0, still], scratch[1, still] = node & layout.mask, node, row
                still += np.uint64(not is_leaf(layout, node))
            walking = signed(still)
