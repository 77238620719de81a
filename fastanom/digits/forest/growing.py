"""Rank the classifier's training rows, and grow its trees on all threads."""

import threading
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from fastanom import progress
from fastanom.io.blocks import matrix_block
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Integers, Matrix
from fastanom.kernels.forests import classifier
from fastanom.kernels.forests.classifier import (
    MIXED,
    NODES,
    PENDING,
    GrowingTree,
    RankedRows,
    TreeRules,
    VotingForest,
)
from fastanom.kernels.forests.gini import DIGITS, TALLY_SIZE, SplitScratch
from fastanom.kernels.forests.trees import Trees, Words
from fastanom.stats.trees import offsets
from fastanom.threads import ordered_map, run_all, spans

_VALUES_PER_TASK = 2**16
_FEW_VALUES = 1000  # If a root tries no more, threads would only wait for the GIL.
_ROWS_PER_TASK = 2**11  # summed over the task's trees


class _GrownTree(NamedTuple):
    nodes: Words
    mixed_weights: Matrix
    gains: Floats


def rank_examples(values: Matrix, labels: Array1D[np.int32], jobs: int) -> RankedRows:
    """Replace each value by its rank among its column's distinct values, packed into words."""
    rows, width = values.shape

    def find_levels(span: tuple[int, int]) -> tuple[Floats, Integers]:
        columns = np.array(values.T[slice(*span)], order="C")
        columns.sort()
        fresh = np.ones(columns.shape, np.bool_)
        fresh[:, 1:] = columns[:, 1:] != columns[:, :-1]
        return columns[fresh], fresh.sum(axis=1)

    found, step = [], max(_VALUES_PER_TASK // rows, 1)
    for part in ordered_map(find_levels, spans(width, step), jobs):
        found.append(part)
        progress.report("Ranking columns", min(len(found) * step, width), width)
    levels, counts = map(np.concatenate, zip(*found, strict=True))
    fields, first_level = _fields(counts), offsets(counts)
    as_cuts = Trees(np.zeros(1, np.int64), np.empty(0, np.uint64), levels, first_level)
    first_in_word = np.flatnonzero(fields[:, 1] == 0)
    words = np.empty((len(first_in_word), rows), np.uint64)

    def pack(span: tuple[int, int]) -> None:
        ranks = np.empty((span[1] - span[0], width + 1), np.uint32)
        classifier.rank_block(as_cuts, matrix_block(values[slice(*span)]), ranks)
        words[:, slice(*span)] = np.add.reduceat(ranks[:, :-1] << fields[:, 1], first_in_word, 1).T

    run_all(pack, spans(rows, max(_VALUES_PER_TASK // width, 64)), jobs)
    return RankedRows(words, fields, levels, first_level, labels)


def _fields(levels: Integers) -> Array2D[np.uint64]:
    """Give each column's ranks a (word, shift, mask), from its count of distinct values."""
    fields, word, shift = [], 0, 0
    for count in levels.tolist():
        bits = max(count - 1, 1).bit_length()
        if shift + bits > 64:
            word, shift = word + 1, 0
        fields.append((word, shift, 2**bits - 1))
        shift += bits
    return np.array(fields, np.uint64)


def grow_forest(
    examples: RankedRows, classes: int, rules: TreeRules, trees: int, jobs: int
) -> VotingForest:
    running, rows, width = threading.Lock(), len(examples.labels), len(examples.fields)

    def grow(tree: int, growing: GrowingTree, scratch: SplitScratch) -> _GrownTree:
        drawn = classifier.bootstrap(examples.labels, rules.seed, tree, growing.draws)
        growing.pending[0], growing.counts[:], growing.gains[:] = (0, 0, drawn, 0), (1, 0, 1), 0
        growing.columns[:] = np.arange(width)
        while growing.counts[PENDING] and running.locked():
            classifier.grow(examples, rules, tree, growing, scratch)
        weights = np.zeros((growing.counts[MIXED], classes))
        if len(weights):
            classifier.weigh_leaves(growing.draws, growing.mixed[: len(weights)], weights)
        return _GrownTree(
            growing.nodes[: growing.counts[NODES]].copy(), weights, growing.gains.copy()
        )

    def grow_several(span: tuple[int, int]) -> list[_GrownTree]:
        room = _scratch_for(rows, width, classes)
        return [grow(tree, *room) for tree in range(*span)]

    grown: list[_GrownTree] = []
    tasks = spans(trees, max(_ROWS_PER_TASK // rows, 1))
    jobs = jobs if rows * rules.max_features > _FEW_VALUES else 1
    with running, closing(ordered_map(grow_several, tasks, jobs)) as finished:
        for several in finished:
            grown += several
            progress.report("Growing trees", len(grown), trees)
    nodes, mixed, gains = zip(*grown, strict=True)
    return VotingForest(
        _with_cuts(nodes, examples),
        _as_shares(np.concatenate([np.eye(classes), *mixed])),
        offsets([*map(len, mixed)]),
        _as_shares(_as_shares(np.array(gains)).sum(axis=0)),
    )


def _with_cuts(trees: Sequence[Words], examples: RankedRows) -> Trees:
    """Join the trees. Of the cuts between neighbouring levels, keep those that a node makes."""
    nodes, used = np.concatenate(trees), np.zeros(examples.levels.size + 1, np.bool_)
    classifier.mark_cuts(nodes, examples.first_level, used)
    classifier.rerank(nodes, examples.first_level, offsets(~used))
    below = np.flatnonzero(used[:-1])
    low, high = examples.levels[below], examples.levels[below + 1]
    middle = low / 2 + high / 2
    cuts = np.where((low <= middle) & (middle < high), middle, low)
    return Trees(offsets([*map(len, trees)]), nodes, cuts, below.searchsorted(examples.first_level))


def _scratch_for(rows: int, width: int, classes: int) -> tuple[GrowingTree, SplitScratch]:
    draws, keys, spare, nodes = (np.empty(size * rows, np.uint64) for size in (1, 1, 1, 2))
    pending, mixed, gaps = (np.empty((rows, size), np.int64) for size in (4, 2, 3))
    counts, columns, totals, passed, tally, digits = (
        np.zeros(size, np.int64) for size in (3, width, classes, classes, TALLY_SIZE, DIGITS)
    )
    return (
        GrowingTree(
            draws, nodes, pending, mixed, gaps, np.empty(rows), counts, columns, np.empty(width)
        ),
        SplitScratch(totals, passed, tally, np.empty(TALLY_SIZE), digits, keys, spare),
    )


def _as_shares(weights: Matrix) -> Matrix:
    totals = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)
