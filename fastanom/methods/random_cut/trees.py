"""The trees of a random cut forest: growing, scoring, streaming and saving them."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import NamedTuple, Self

import numpy as np

from fastanom import progress
from fastanom.io.aligned import aligned_zeros
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Array1D, Array2D, Flags, Floats, Integers, Matrix
from fastanom.kernels.random_cut import held_out, learn, score
from fastanom.kernels.random_cut.rows import FARTHEST, pack_rows
from fastanom.kernels.random_cut.tree import PAD, CutForest
from fastanom.kernels.tiles import Block
from fastanom.methods.random_cut.links import link, unlink
from fastanom.stats.trees import PlainTrees
from fastanom.threads import ordered_map, run_all, spans

MAX_CAPACITY = 65_536

# A stream sums its trees in so many groups, whatever the threads, so that the bits are the same.
_GROUPS = 32
_VALUES_PER_TASK = 2**17


class CutState(NamedTuple):
    """What a model file holds of a random cut forest. Rows that the trees forgot are not in it."""

    trees: PlainTrees  # a leaf's number is its place in `rows`
    rows: Matrix  # one shingle for each leaf; equal rows in a tree share a leaf
    sample: Array2D[np.int64]  # [tree, sampled row]: the number of that row's leaf
    priorities: Matrix  # likewise, as a max-heap; the row with the highest is forgotten first
    capacity: int  # the most rows that a tree samples
    seen: int  # the stream's clock: the rows that the trees have been offered
    seeds: Array1D[np.uint64]  # one for each tree
    decay: float
    before: Matrix  # this and the next are as in `CutTrees`
    record: Floats


class CutTrees(NamedTuple):
    forest: CutForest
    decay: float
    before: Matrix  # the stream's latest rows, which begin its next shingle
    record: Floats  # the latest scores of new rows, which set the limit

    @classmethod
    def empty(cls, seeds: Array1D[np.uint64], capacity: int, before: Matrix, decay: float) -> Self:
        trees, nodes = len(seeds), 2 * capacity
        tops = np.arange(0, trees * nodes, nodes, dtype=np.uint32).repeat(nodes)
        forest = CutForest(
            parent=tops,
            children=np.column_stack([tops, tops]),
            column=np.zeros(tops.size, np.uint32),
            cut=np.zeros(tops.size),
            mass=np.zeros(tops.size, np.int32),
            span=np.zeros(tops.size),
            corners=aligned_zeros((trees * capacity, 3, _padded(before.size + before.shape[1]))),
            priorities=np.zeros((trees, capacity)),
            leaves=np.zeros((trees, capacity), np.uint32),
            seen=np.zeros(trees, np.int64),
            seeds=seeds,
        )
        return cls(forest, decay, before, np.empty(0))

    @property
    def trees(self) -> int:
        return self.forest.priorities.shape[0]

    @property
    def capacity(self) -> int:
        return self.forest.priorities.shape[1]

    @property
    def shingle_size(self) -> int:
        return len(self.before) + 1

    @property
    def width(self) -> int:
        return self.shingle_size * self.before.shape[1]

    @property
    def seen(self) -> int:
        return int(self.forest.seen[0])

    @property
    def task_rows(self) -> int:
        """The rows in a task: enough to fill the vector lanes, and few enough to stay in cache."""
        return min(max(2**27 // (self.trees * (self.width + 32)), 16), 8192)

    @property
    def few_rows(self) -> int:
        """The number of rows that take about as long to learn as the trees take to copy."""
        return max(self.task_rows // 32, 1)

    def rows_per_task(self, rows: int | None, jobs: int) -> int:
        """Return `task_rows`, or fewer where that is needed to give every thread a share."""
        return min(max(-(-rows // jobs), 32), self.task_rows) if rows else self.task_rows

    def score(self, rows: Matrix) -> Floats:
        """Score rows that `pack` has made."""
        (size, padded), nodes, scores = rows.shape, 2 * self.capacity, np.zeros(len(rows))
        order, spare = np.empty(size, np.uint32), np.empty(size, np.uint32)
        sort = score.Sorted(order, spare, np.empty((nodes, 3), np.int64), np.empty(nodes))
        # The 8 extra rows keep the columns out of each other's cache sets.
        columns = np.empty((self.width, size + 8))
        lanes, bounds = aligned_zeros((padded, score.GROUP)), aligned_zeros((2, padded))
        score.add_scores(
            self.forest, rows, score.ScoreScratch(sort, columns, lanes, bounds), scores
        )
        return scores / self.trees

    def explain(self, rows: Matrix) -> Matrix:
        parts = np.zeros(rows.shape)
        for start, stop in spans(len(rows), 8 * self.few_rows):  # This is slower than scoring.
            score.add_parts(self.forest, rows[start:stop], parts[start:stop])
        return parts[:, : self.width] / self.trees

    def held_rows(self, trees: int) -> Matrix:
        """The packed rows that the first few trees hold, one tree after another."""
        leaves = self.forest.leaves[:trees, : self.seen].ravel()
        return self.forest.corners[leaves // 2, -1]

    def grow(
        self, rows: Matrix, usual: Integers, population: int, jobs: int
    ) -> tuple[Floats, Floats]:
        """Fill the trees from the `usual` rows of a sample of `population`, and score it all."""
        forest, held = self.forest, min(self.capacity, len(usual))
        chance = np.random.default_rng(forest.seeds)
        members = np.array([chance.choice(usual, held, replace=False) for _ in forest.seeds])
        for done in self._each_tree(lambda t: learn.grow(forest, t, rows, members[t]), jobs):
            progress.report("Growing trees", done, self.trees)
        # A stream can go on from here, so give the rows the priorities that it would have left.
        fading = self.decay * population
        weight = -math.expm1(-fading) / fading if fading else 1.0
        ranks = np.arange(held, 0, -1) / (population + 1)
        forest.priorities[:, :held] = np.log(-np.log1p(-ranks) / weight) - fading
        forest.seen[:] = population
        return self.score_sample(rows, members, jobs)

    def score_sample(
        self, rows: Matrix, members: Array2D[np.int64], jobs: int
    ) -> tuple[Floats, Floats]:
        """Score the rows both left out and as they are. Tree t holds `rows[members[t]]`."""
        scored = [np.empty(0)]
        tasks = spans(len(rows), self.rows_per_task(len(rows), 2 * jobs))
        for scores in ordered_map(lambda span: self.score(rows[slice(*span)]), tasks, jobs):
            scored.append(scores)
            progress.report("Setting the limit", sum(map(len, scored)), len(rows))
        rises = np.empty(members.shape)

        def leave_out(tree: int) -> None:
            scratch = np.empty(2 * self.capacity), np.empty((2, rows.shape[1]))
            held_out.leave_out(self.forest, tree, rows, members[tree], *scratch, rises[tree])

        list(self._each_tree(leave_out, jobs))
        own = np.concatenate(scored)
        return own + np.bincount(members.ravel(), rises.ravel(), len(rows)) / self.trees, own

    def score_all_seen(self, jobs: int) -> Floats:
        """Score a stream's rows left out. Every tree must still hold all of them."""
        rows = self.held_rows(1)
        return self.score_sample(rows, np.tile(np.arange(len(rows)), (self.trees, 1)), jobs)[0]

    def advance(self, rows: Matrix, explain: bool, jobs: int) -> tuple[Floats, Matrix]:
        """Score each packed row and then learn it, which changes the trees in place."""
        groups = min(self.trees, _GROUPS)
        scores = np.zeros((groups, len(rows)))
        parts = np.zeros((groups, len(rows), rows.shape[1] if explain else 0))
        run_all(
            lambda span: learn.stream(self.forest, self.decay, rows, *span, scores, parts),
            spans(groups, groups if jobs == 1 and len(rows) <= self.few_rows else 1),
            jobs,
        )
        totals = parts.cumsum(axis=0)[-1, :, : self.width]
        return scores.cumsum(axis=0)[-1] / self.trees, totals / self.trees

    def copy(self) -> Self:
        corners = aligned_zeros(self.forest.corners.shape)
        corners[:] = self.forest.corners
        rest = deepcopy(self.forest._replace(corners=corners[:0]))
        return self._replace(forest=rest._replace(corners=corners))

    def state(self) -> CutState:
        forest, held = self.forest, min(self.seen, self.capacity)
        trees, rows, sample = unlink(forest, held)
        return CutState(
            trees,
            rows[:, : self.width].copy(),
            sample,
            forest.priorities[:, :held].copy(),
            self.capacity,
            self.seen,
            forest.seeds,
            self.decay,
            self.before,
            self.record,
        )

    @classmethod
    def from_state(cls, state: CutState, width: int) -> Self:
        """`width` counts the input's columns, not a shingle's."""
        trees, capacity, held = len(state.seeds), state.capacity, min(state.seen, state.capacity)
        expect(0 <= state.decay < math.inf and state.seen >= 0, "its clock is wrong")
        expect(
            0 < capacity <= MAX_CAPACITY
            and 0 < trees * capacity < 2**31
            and state.before.shape[1] == width
            and state.rows.shape[1] == state.before.size + width
            and state.sample.shape == state.priorities.shape == (trees, held),
            "its forest is misshapen",
        )
        expect((np.abs(state.rows) <= FARTHEST).all(), "a tree holds a row that is not finite")
        model = cls.empty(state.seeds, capacity, state.before, state.decay)
        forest = model.forest
        forest.priorities[:, :held] = state.priorities
        forest.seen[:] = state.seen
        if held:
            link(state.trees, state.rows, state.sample, forest)
        return model._replace(record=state.record)

    def _each_tree(self, task: Callable[[int], None], jobs: int) -> Iterator[int]:
        """Run the task for each tree on all threads, and yield the count of trees done."""

        def work(span: tuple[int, int]) -> int:
            for tree in range(*span):
                task(tree)
            return span[1]

        step = max(_VALUES_PER_TASK // (self.capacity * (self.width + 32)), 1)
        return ordered_map(work, spans(self.trees, step), jobs)


def pack(block: Block, scale: Floats) -> tuple[Matrix, Flags]:
    """The block's finite rows, scaled and padded for the kernels, and which rows those are."""
    rows, finite = aligned_zeros((block.rows, _padded(len(scale)))), np.empty(block.rows, np.bool_)
    return rows[: pack_rows(block, scale, rows, finite)], finite


def forest_bytes(trees: int, capacity: int, width: int) -> int:
    return trees * capacity * (24 * _padded(width) + 84)


def _padded(width: int) -> int:
    return -(-width // PAD) * PAD
