"""From rows and their classes to the classifier's trees, on all threads."""

import threading
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from fastanom import progress
from fastanom.kernels.arrays import Array1D, Floats, Matrix
from fastanom.kernels.forests import classifier
from fastanom.kernels.forests.classifier import Examples, Forest, Rules, Sapling
from fastanom.kernels.forests.gini import TALLY_SIZE, Scratch
from fastanom.kernels.forests.trees import Trees, Words
from fastanom.stats.trees import offsets
from fastanom.threads import ordered_map


class _Tree(NamedTuple):
    nodes: Words
    mixed_shares: Matrix
    importances: Floats


def rank_examples(values: Matrix, labels: Array1D[np.int32], jobs: int) -> Examples:
    """Replace each value by its place among its column's levels, in as few bits as that takes."""
    levels, fields, words, shift = [], [], [], 64
    for distinct, ranks in ordered_map(partial(np.unique, return_inverse=True), values.T, jobs):
        bits = max(len(distinct) - 1, 1).bit_length()
        if shift + bits > 64:
            words.append(np.zeros(len(values), np.uint64))
            shift = 0
        words[-1] |= ranks.astype(np.uint64) << shift
        fields.append((len(words) - 1, shift, 2**bits - 1))
        levels.append(distinct)
        shift += bits
        progress.report("Ranking columns", len(levels), values.shape[1])
    packed = np.column_stack(words), np.array(fields, np.uint64)
    return Examples(*packed, np.concatenate(levels), offsets([*map(len, levels)]), labels)


def grow_forest(examples: Examples, classes: int, rules: Rules, trees: int, jobs: int) -> Forest:
    running = threading.Lock()

    def grow(tree: int) -> _Tree:
        sapling, scratch = _plant(examples, classes, rules, tree)
        while sapling.counts[0] and running.locked():
            classifier.grow(examples, rules, sapling, scratch)
        weights = np.zeros((sapling.counts[1], classes))
        classifier.weigh_leaves(sapling.draws, sapling.mixed[: len(weights)], weights)
        nodes = sapling.nodes[: sapling.counts[2]].copy()
        return _Tree(nodes, _as_shares(weights), _as_shares(sapling.gains))

    grown = []
    with running, closing(ordered_map(grow, range(trees), jobs)) as finished:
        for tree in finished:
            grown.append(tree)
            progress.report("Growing trees", len(grown), trees)
    nodes, mixed, importances = zip(*grown, strict=True)
    return Forest(
        _with_cuts(nodes, examples),
        np.concatenate([np.eye(classes), *mixed]),
        offsets([*map(len, mixed)]),
        _as_shares(np.sum(importances, axis=0)),
    )


def _with_cuts(trees: Sequence[Words], examples: Examples) -> Trees:
    """Of the cuts between neighbouring levels, keep those that some node makes."""
    nodes, used = np.concatenate(trees), np.zeros(examples.levels.size + 1, np.bool_)
    classifier.mark_cuts(nodes, examples.first_level, used)
    classifier.rerank(nodes, examples.first_level, offsets(~used))
    below = np.flatnonzero(used[:-1])
    low, high = examples.levels[below], examples.levels[below + 1]
    middle = low / 2 + high / 2
    cuts = np.where((low <= middle) & (middle < high), middle, low)
    return Trees(offsets([*map(len, trees)]), nodes, cuts, below.searchsorted(examples.first_level))


def _plant(examples: Examples, classes: int, rules: Rules, tree: int) -> tuple[Sapling, Scratch]:
    """A tree of one pending node, which holds a bootstrap sample."""
    draws = np.empty(len(examples.labels), np.uint64)
    rows = classifier.bootstrap(examples.labels, rules.seed, tree, draws)
    nodes, pending = np.empty(2 * rows, np.uint64), np.empty((rows, 4), np.int64)
    pending[0] = (0, 0, rows, 0)
    mixed, width = np.empty((rows, 2), np.int64), len(examples.fields)
    counts, columns, gains = np.array([1, 0, 1]), np.arange(width), np.zeros(width)
    totals, passed, tally = (np.zeros(size, np.int64) for size in (classes, classes, TALLY_SIZE))
    return (
        Sapling(tree, draws, nodes, pending, mixed, counts, columns, gains),
        Scratch(totals, passed, tally, *np.empty((2, rows), np.uint64)),
    )


def _as_shares(weights: Matrix) -> Matrix:
    totals = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)
