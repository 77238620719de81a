"""The classifier's trees as a model file holds them."""

from typing import NamedTuple

import numpy as np

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.forests.classifier import VotingForest
from fastanom.stats.trees import PlainTrees, offsets, pack_trees, unpack_trees


class ClassifierState(NamedTuple):
    """A pure leaf has its class's number. Each tree numbers its mixed leaves on from there."""

    trees: PlainTrees
    shares: Matrix  # [mixed leaf, class], one tree after another
    importances: Floats


def forest_state(forest: VotingForest) -> ClassifierState:
    classes = forest.shares.shape[1]
    return ClassifierState(unpack_trees(forest.trees), forest.shares[classes:], forest.importances)


def forest_of(state: ClassifierState, width: int, classes: int) -> VotingForest:
    trees, shares, importances = state
    trees.check(width)
    expect(shares.shape[1] == classes > 0, "its classes do not match")
    expect(((shares >= 0) & (shares <= 1)).all(), "a leaf's share is not valid")
    expect(importances.size == width, "its importances are misshapen")
    mixed = (trees.column < 0) & (trees.child >= classes)
    tree = trees.tree_of_node()[mixed]
    counts = np.bincount(tree, minlength=trees.roots.size - 1)
    numbered = (trees.child[mixed] - classes < counts[tree]).all()
    expect(numbered and len(shares) == tree.size, "a leaf has no shares")
    all_shares = np.concatenate([np.eye(classes), shares])
    return VotingForest(pack_trees(trees, width), all_shares, offsets(counts), importances)
