"""Binary trees as plain arrays, and their packing into the words that the kernels walk."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Array1D, Floats, Integers
from fastanom.kernels.forests.trees import Trees, field_bits

MAX_TREES = 100_000


class PlainTrees(NamedTuple):
    """The nodes of all trees, one tree after another. A child always comes after its parent."""

    roots: Integers  # where each tree's nodes begin, and then where the last tree's end
    column: Array1D[np.int32]  # that a branch cuts; -1 in a leaf
    cut: Floats  # values up to and including it go left; 0 in a leaf
    # A branch's left child, counted from the root; the right child is the node after it.
    # A leaf holds a number here whose meaning is up to the forest.
    child: Array1D[np.int32]

    def tree_of_node(self) -> Integers:
        return np.arange(self.roots.size - 1).repeat(np.diff(self.roots))

    def place_in_tree(self) -> Integers:
        return np.arange(self.column.size) - self.roots[:-1].repeat(np.diff(self.roots))

    def check(self, width: int) -> None:
        """Make sure that every walk stays in its tree and ends in a leaf."""
        roots, column, cut, child = self
        expect(2 <= roots.size <= MAX_TREES + 1, "its trees are too few or too many")
        sized = roots[0] == 0 and roots[-1] == column.size == cut.size == child.size
        expect(sized and (roots[:-1] < roots[1:]).all(), "its trees do not hold its nodes")
        expect(column.min() >= -1 and column.max() < width, "a cut is in no column")
        expect(np.isfinite(cut).all() and child.min() >= 0, "a node is not valid")
        branches = np.flatnonzero(column >= 0)
        tree = self.tree_of_node()[branches]
        left = roots[tree] + child[branches]
        expect(((branches < left) & (left + 1 < roots[tree + 1])).all(), "a link leaves its tree")
        entries = np.bincount(np.concatenate([roots[:-1], left, left + 1]), minlength=column.size)
        expect((entries == 1).all(), "a tree is tangled")


def pack_trees(plain: PlainTrees, width: int) -> Trees:
    """Replace each cut by its rank among its column's cuts, and each node by one word."""
    bits, order = field_bits(width), np.flatnonzero(plain.column >= 0)
    order = order[plain.cut[order].argsort()]
    # NumPy sorts 16-bit integers in linear time.
    order = order[plain.column[order].astype(np.min_scalar_type(width)).argsort(kind="stable")]
    columns, cuts = plain.column[order].astype(np.int64), plain.cut[order]
    distinct = np.ones(order.size, np.bool_)
    distinct[1:] = (columns[1:] != columns[:-1]) | (cuts[1:] != cuts[:-1])
    first_cut = columns[distinct].searchsorted(np.arange(width + 1))
    most = max(np.diff(first_cut).max(), np.diff(plain.roots).max() - 1, plain.child.max())
    expect(most < 2 ** min(bits, 31), "its trees are too large")
    ranks = distinct.cumsum() - 1 - first_cut[columns]
    nodes = (plain.place_in_tree() | width << bits) << bits | plain.child
    nodes[order] = (columns << bits | plain.child[order]) << bits | 2**bits - 1 - ranks
    return Trees(plain.roots, nodes.view(np.uint64), cuts[distinct], first_cut)


def unpack_trees(trees: Trees) -> PlainTrees:
    width = trees.first_cut.size - 1
    bits = field_bits(width)
    column, left, low = (
        field.view(np.int64)
        for field in (
            trees.nodes >> 2 * bits,
            trees.nodes >> bits & 2**bits - 1,
            trees.nodes & 2**bits - 1,
        )
    )
    branch, cut = column != width, np.zeros(column.size)
    cut[branch] = trees.cuts[trees.first_cut[column[branch]] + 2**bits - 1 - low[branch]]
    column, child = np.where(branch, column, -1), np.where(branch, left, low)
    return PlainTrees(trees.roots, column.astype(np.int32), cut, child.astype(np.int32))


def offsets(sizes: ArrayLike) -> Integers:
    """Return where consecutive runs of these sizes begin, and then where the last one ends."""
    return np.append(0, np.cumsum(sizes, dtype=np.int64))
