"""Making, joining and checking the trees that both forests store."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fastanom.io.model_file import expect
from fastanom.kernels.forests.trees import Trees

MAX_TREES = 100_000


def empty_trees(trees: int, nodes: int) -> Trees:
    """Room for a kernel to grow them in."""
    column, left = np.empty(nodes, np.int32), np.empty(nodes, np.int32)
    return Trees(np.zeros(trees + 1, np.int64), column, np.empty(nodes), left)


def trim_trees(trees: Trees) -> Trees:
    """A copy without the room that was left over."""
    return Trees(trees.roots, *(field[: trees.roots[-1]].copy() for field in trees[1:]))


def join_trees(groups: Sequence[Trees]) -> Trees:
    sizes = np.concatenate([[0], *(np.diff(group.roots) for group in groups)])
    _, *fields = zip(*groups, strict=True)
    return Trees(np.cumsum(sizes), *map(np.concatenate, fields))


def check_trees(trees: Trees, width: int, leaf_numbers: int) -> None:
    """Every walk stays in its tree and ends in a leaf, and every node has one parent."""
    roots, column, cut, left = trees
    expect(column.size == cut.size == left.size, "its nodes are misshapen")
    expect(2 <= roots.size <= MAX_TREES + 1, "its trees are too few or too many")
    expect(roots[0] == 0 and roots[-1] == cut.size, "its trees do not hold its nodes")
    expect((roots[:-1] < roots[1:]).all(), "its trees overlap")
    expect(((column >= 0) & (column < width)).all(), "a node cuts a column that is not there")
    expect(np.where(left < 0, cut == np.inf, np.isfinite(cut)).all(), "a cut is not valid")
    expect(~left.min() < leaf_numbers, "a leaf's number is out of range")
    for root, end in pairwise(roots):
        parents = np.flatnonzero(left[root:end] >= 0)
        children = left[root:end][parents]
        paired = np.array_equal(np.sort(children), np.arange(1, end - root, 2))
        expect(paired and (end - root) % 2 and (children > parents).all(), "a tree is tangled")
