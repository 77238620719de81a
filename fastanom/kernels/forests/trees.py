"""How trees are stored, and the walk from root to leaf."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Array1D, Floats, Integers, Matrix
from fastanom.kernels.compile import helper, inline

Indices = Array1D[np.int32]


class Trees(NamedTuple):
    """Nodes, tree after tree. A row goes right where its value in `column` is above `cut`."""

    roots: Integers  # where each tree begins, and then where the last one ends
    column: Indices
    cut: Floats  # infinite in a leaf
    left: Indices  # counted from the root, with the right child next; in a leaf, ~(its number)


@inline
def set_branch(trees: Trees, node: int, column: int, cut: float, left: int) -> None:
    trees.column[node], trees.cut[node], trees.left[node] = column, cut, left


@inline
def set_leaf(trees: Trees, node: int, number: int) -> None:
    set_branch(trees, node, 0, np.inf, ~number)


@helper
def find_leaves(
    trees: Trees, tree: int, tile: Matrix, rows: int, walking: Indices, leaves: Indices
) -> None:
    """The number of the leaf that each of a tile's first `rows` rows reaches.

    All rows take one step before any takes the next, so no load waits for another and no branch
    depends on the data. `walking` is room for the list of rows that are not yet in a leaf.
    """
    root = trees.roots[tree]
    column, cut, left = trees.column[root:], trees.cut[root:], trees.left[root:]
    for row in range(rows):
        walking[row], leaves[row] = row, 0
    while rows:
        still = np.uint64(0)
        for i in range(rows):
            walker = np.uint32(walking[i])
            node = np.uint32(leaves[walker])
            child = left[node] + (tile[np.uint32(column[node]), walker] > cut[node])
            leaves[walker], walking[still] = child, walker
            still += np.uint64(child >= 0)
        rows = np.int64(still)
    for row in range(leaves.size):
        leaves[row] = ~leaves[row]
