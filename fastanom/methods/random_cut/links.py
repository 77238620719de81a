"""Convert between plain trees and the linked nodes that the random cut kernels change in place."""

import numpy as np

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Array2D, Matrix
from fastanom.kernels.random_cut.learn import fit_boxes
from fastanom.kernels.random_cut.tree import CutForest
from fastanom.stats.trees import PlainTrees, offsets


def unlink(forest: CutForest, held: int) -> tuple[PlainTrees, Matrix, Array2D[np.int64]]:
    """Return the trees, the padded row of each leaf, and the leaf of each of the `held` rows."""
    count, size = len(forest.seeds), 2 * forest.leaves.shape[1]
    forks = 2 * np.flatnonzero(forest.mass[::2])  # The top of a tree counts as a fork here.
    # Mass falls from parent to child, so this puts each tree's parents before their children.
    forks = forks[np.lexsort((-forest.mass[forks], forks // size))]
    nodes = forest.children[forks].ravel().astype(np.int64)
    nodes = nodes[nodes % size > 0]  # A top has the root on its left, and itself on its right.
    roots, is_leaf = offsets(np.bincount(nodes // size, minlength=count)), nodes % 2 == 1
    place, number = np.zeros((2, forest.mass.size), np.int64)
    place[nodes] = np.arange(nodes.size) - roots[nodes // size]
    number[nodes[is_leaf]] = np.arange(is_leaf.sum())
    trees = PlainTrees(
        roots,
        np.where(is_leaf, -1, forest.column[nodes].astype(np.int32)),
        np.where(is_leaf, 0, forest.cut[nodes]),
        np.where(is_leaf, number[nodes], place[forest.children[nodes, 0]]).astype(np.int32),
    )
    return trees, forest.corners[nodes[is_leaf] // 2, -1], number[forest.leaves[:, :held]]


def link(trees: PlainTrees, rows: Matrix, sample: Array2D[np.int64], out: CutForest) -> None:
    """Fill an empty forest with what `unlink` returned, less the padding."""
    trees.check(rows.shape[1])
    (count, held), size = sample.shape, 2 * out.leaves.shape[1]
    tree, is_leaf = trees.tree_of_node(), trees.column < 0
    numbered = np.array_equal(trees.child[is_leaf], np.arange(len(rows)))
    expect(numbered and trees.roots.size == count + 1, "its leaves are not its rows")
    expect(sample.min() >= 0 and sample.max() < len(rows), "a sampled row is in no leaf")
    masses = np.bincount(sample.ravel(), minlength=len(rows))
    in_own_tree = (tree[is_leaf][sample] == np.arange(count)[:, None]).all()
    expect(in_own_tree and masses.all(), "a tree's leaves are not its sample")
    # The k-th leaf of a tree takes its node 2k + 1, and the k-th fork its node 2k + 2.
    leaves_before, tops = offsets(is_leaf), np.arange(count) * size
    kth_leaf = leaves_before[:-1] - leaves_before[trees.roots[tree]]
    kth_fork = trees.place_in_tree() - kth_leaf
    nodes = tops[tree] + np.where(is_leaf, 2 * kth_leaf + 1, 2 * kth_fork + 2)
    leaves, forks, roots = nodes[is_leaf], nodes[~is_leaf], nodes[trees.roots[:-1]]
    children = nodes[(trees.roots[tree] + trees.child)[~is_leaf, None] + [0, 1]]
    out.children[forks], out.parent[children] = children, forks[:, None]
    out.column[forks], out.cut[forks] = trees.column[~is_leaf], trees.cut[~is_leaf]
    out.children[tops, 0], out.mass[tops], out.mass[leaves] = roots, held, masses
    out.corners[leaves // 2, -1, : rows.shape[1]], out.leaves[:, :held] = rows, leaves[sample]
    fit_boxes(out, forks[::-1].copy())
