"""Rank labelled rows, and grow classification trees on them on all threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from itertools import chain
from typing import TypeVar

import numpy as np

from fastanom import progress
from fastanom.io.blocks import matrix_block
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Integers, Matrix
from fastanom.kernels.forests import classifier
from fastanom.kernels.forests.classifier import (
    NODES,
    PENDING,
    GrowingTree,
    RankedRows,
    TreeRules,
)
from fastanom.kernels.forests.gini import DIGITS, TALLY_SIZE, Draws, SplitScratch
from fastanom.kernels.forests.trees import Trees, Words
from fastanom.stats.trees import offsets
from fastanom.threads import ordered_map, run_all, spans

Result = TypeVar("Result")

_VALUES_PER_TASK = 2**16
_ROWS_PER_TASK = 2**11  # summed over the task's trees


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


def grow_trees(
    examples: RankedRows,
    classes: int,
    rules: TreeRules,
    count: int,
    jobs: int,
    draw: Callable[[int, Draws], int],
    read: Callable[[GrowingTree], Result],
) -> Iterator[tuple[Words, Result]]:
    """Grow `count` trees. Yield each one's nodes, for `join_trees`, and what `read` finds in it.

    `draw(tree, out)` lists the rows of the tree with that number, and returns their count.
    """
    running, rows, width = threading.Lock(), len(examples.labels), len(examples.fields)

    def grow(tree: int, growing: GrowingTree, scratch: SplitScratch) -> tuple[Words, Result]:
        growing.pending[0] = 0, 0, draw(tree, growing.draws), 0
        growing.counts[:], growing.gains[:], growing.columns[:] = (1, 0, 1), 0, np.arange(width)
        while growing.counts[PENDING]:
            if not running.locked():  # The caller was interrupted.
                raise CancelledError
            classifier.grow(examples, rules, tree, growing, scratch)
        return growing.nodes[: growing.counts[NODES]].copy(), read(growing)

    def grow_several(span: tuple[int, int]) -> list[tuple[Words, Result]]:
        room = _scratch_for(rows, width, classes)
        return [grow(tree, *room) for tree in range(*span)]

    tasks = spans(count, max(_ROWS_PER_TASK // rows, 1))
    with closing(ordered_map(grow_several, tasks, jobs)) as finished, running:
        for done, grown in enumerate(chain.from_iterable(finished), 1):
            progress.report("Growing trees", done, count)
            yield grown


def join_trees(trees: Sequence[Words], examples: RankedRows) -> Trees:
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
    shapes = (rows, 4), (2 * rows, 2), rows, (rows, 3)
    pending, runs, mixed, gaps = (np.empty(shape, np.int64) for shape in shapes)
    counts, columns, totals, passed, tally, digits = (
        np.zeros(size, np.int64) for size in (3, width, classes, classes, TALLY_SIZE, DIGITS)
    )
    middles, gains = np.empty(rows), np.empty(width)
    return (
        GrowingTree(draws, nodes, pending, runs, mixed, gaps, middles, counts, columns, gains),
        SplitScratch(totals, passed, tally, np.empty(TALLY_SIZE), digits, keys, spare),
    )
