"""From rows and their classes to the classifier's trees, on all threads."""

import threading
from contextlib import closing
from typing import NamedTuple

import numpy as np

from fastanom import progress
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.forests import classifier
from fastanom.kernels.forests.classifier import Examples, Rules, Sapling
from fastanom.kernels.forests.gini import TALLY_SIZE, Scratch
from fastanom.kernels.forests.trees import Indices, Trees
from fastanom.stats.trees import empty_trees, join_trees, trim_trees
from fastanom.threads import ordered_map, run_all


class Forest(NamedTuple):
    trees: Trees
    shares: Matrix  # [leaf number, class]
    importances: Floats


def rank_examples(values: Matrix, labels: Indices, jobs: int) -> Examples:
    ranks = np.empty(values.shape, np.uint32)

    def rank(column: int) -> Floats:
        levels, ranks[:, column] = np.unique(values[:, column], return_inverse=True)
        return levels

    levels = run_all(rank, range(values.shape[1]), jobs)
    return Examples(ranks, np.concatenate(levels), np.cumsum([0, *map(len, levels)]), labels)


def grow_forest(examples: Examples, classes: int, rules: Rules, trees: int, jobs: int) -> Forest:
    running = threading.Lock()

    def grow(tree: int) -> Forest:
        sapling, scratch = _plant(examples, classes, rules, tree)
        while sapling.counts[0] and running.locked():
            classifier.grow(examples, rules, sapling, scratch)
        weights = np.zeros((sapling.counts[1], classes))
        classifier.weigh_leaves(sapling.draws, sapling.mixed[: len(weights)], weights)
        return Forest(trim_trees(sapling.nodes), _as_shares(weights), _as_shares(sapling.gains))

    grown, mixed_leaves = [], 0
    with running, closing(ordered_map(grow, range(trees), jobs)) as finished:
        for one in finished:
            one.trees.left[:] -= (one.trees.left < -classes) * np.int32(mixed_leaves)
            mixed_leaves += len(one.shares)
            grown.append(one)
            progress.report("Growing trees", len(grown), trees)
    return Forest(
        join_trees([one.trees for one in grown]),
        np.concatenate([np.eye(classes), *(one.shares for one in grown)]),
        _as_shares(np.sum([one.importances for one in grown], axis=0)),
    )


def _plant(examples: Examples, classes: int, rules: Rules, tree: int) -> tuple[Sapling, Scratch]:
    """A tree of one pending node, which holds a bootstrap sample."""
    draws = np.empty(len(examples.labels), np.uint64)
    rows = classifier.bootstrap(examples.labels, rules.seed, tree, draws)
    nodes, pending = empty_trees(1, 2 * rows), np.empty((rows, 4), np.int64)
    nodes.roots[1], pending[0] = 1, (0, 0, rows, 0)
    mixed, width = np.empty((rows, 2), np.int64), examples.ranks.shape[1]
    counts, columns, gains = np.array([1, 0]), np.arange(width), np.zeros(width)
    totals, passed, tally = (np.zeros(size, np.int64) for size in (classes, classes, TALLY_SIZE))
    return (
        Sapling(tree, draws, nodes, pending, mixed, counts, columns, gains),
        Scratch(totals, passed, tally, *np.empty((2, rows), np.uint64)),
    )


def _as_shares(weights: Matrix) -> Matrix:
    totals = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)
