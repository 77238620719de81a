"""Grow an Isolation Forest, and score and explain rows with it."""

import math
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastanom import progress
from fastanom.io.aligned import aligned_zeros
from fastanom.io.blocks import slice_block
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.forests import coding, isolation, isolation_credits, isolation_growth, sweep
from fastanom.kernels.forests.coding import Codebook
from fastanom.kernels.forests.fences import RangeFences
from fastanom.kernels.forests.isolation import Isolation
from fastanom.kernels.forests.isolation_growth import Grown, GrowthScratch, Recipe
from fastanom.kernels.forests.sweep import Sweep
from fastanom.kernels.forests.trees import Trees, field_bits
from fastanom.kernels.tiles import Block
from fastanom.stats.trees import PlainTrees, offsets, pack_trees, unpack_trees
from fastanom.threads import ordered_map, spans

_ROWS_PER_CALL = 2**14
# A walk is quicker for fewer rows or for larger trees. Both ways give the same bits.
_FEWEST_ROWS_TO_SWEEP = 40
_MOST_NODES_TO_SWEEP = 3 * sweep.ROWS
_MOST_COLUMNS_TO_TABULATE, _MOST_TABULATED = 128, 2**23
_CREDITS_AT_ONCE = 2**17
_TILE_VALUES, _FEWEST_TILE_ROWS = 2**14, 32


class IsolationState(NamedTuple):
    """What a model file holds of an Isolation Forest."""

    trees: PlainTrees  # a leaf's number is its own place in its tree
    lengths: Floats  # of the path to each node, plus c(the training rows in it)
    fences: RangeFences


class IsolationModel(Isolation):
    def score(self, block: Block, out: Floats) -> None:
        if block.rows >= _FEWEST_ROWS_TO_SWEEP and self._plan:
            book, steps = self._plan
            sweep.score(self._plain, book, steps, block, _scratch_for(book), out)
        else:
            isolation.score_by_walking(self._plain, block, out)

    def explain(self, block: Block, out: Matrix) -> None:
        """Explain each row. A walk and a sweep round differently, so the row count has no say."""
        model, width = self._plain, block.address.size
        for start, stop in spans(block.rows, max(_CREDITS_AT_ONCE // width, 1)):
            rows = slice_block(block, start, stop)
            if self._plan and (table := self._leaf_credits) is not None:
                book, steps = self._plan
                credits = aligned_zeros((rows.rows, table.shape[1]))
                sweep.sum_credits(book, steps, table, rows, _scratch_for(book), credits)
            else:
                credits = np.zeros((rows.rows, width + 1))
                isolation_credits.sum_by_walking(model, rows, credits)
            isolation_credits.share_out(model, rows, credits, out[start:stop])

    def state(self) -> IsolationState:
        return IsolationState(unpack_trees(self.trees), self.lengths, self.fences)

    @classmethod
    def from_state(cls, state: IsolationState, width: int) -> Self:
        trees, lengths, fences = state
        trees.check(width)
        leaves = trees.column < 0
        expect((trees.child == trees.place_in_tree())[leaves].all(), "a leaf is misnumbered")
        expect(lengths.size == leaves.size, "its path lengths are misshapen")
        expect(((lengths >= 1) & (lengths < 1e3)).all(), "a path length is not valid")
        expect(all(part.size == width for part in fences), "its fences are misshapen")
        expect(np.isfinite(fences).all() and fences.unit.min() >= 0, "a fence is not valid")
        return cls(pack_trees(trees, width), lengths, fences)

    def check(self, width: int) -> None:
        """Check a model in format 1, which holds the packed nodes and is used as it is."""
        self.from_state(self.state(), width)
        _, nodes, cuts, first_cut = self.trees
        plain, bits, counts = self.state().trees, field_bits(width), np.diff(first_cut)
        expect(counts.size == width and first_cut[0] == 0 <= counts.min(), "its cuts are amiss")
        falls = np.flatnonzero(cuts[1:] < cuts[:-1]) + 1
        in_order = np.isfinite(cuts).all() and np.isin(falls, first_cut).all()
        expect(first_cut[-1] == cuts.size and in_order, "its cuts are out of order")
        expect(((nodes >> bits & 2**bits - 1) == plain.child).all(), "a leaf leads elsewhere")
        found = (~nodes & 2**bits - 1).view(np.int64) < counts[plain.column]
        expect((found | (plain.column < 0)).all(), "a node's cut is not there")

    def __getstate__(self) -> None:
        """A pickle leaves out the tables below, which are quick to make again."""

    @cached_property
    def _plain(self) -> Isolation:
        """The same fields in the base class, because kernels do not accept a subclass."""
        return Isolation(*self)

    @cached_property
    def _plan(self) -> tuple[Codebook, Sweep] | None:
        """The tables for the sweep, or None if the trees are too large for it."""
        roots, nodes, cuts, first_cut = self.trees
        if nodes.size > (roots.size - 1) * _MOST_NODES_TO_SWEEP:
            return None
        counts = np.diff(first_cut)
        padded = np.insert(cuts, np.repeat(first_cut[1:], coding.WINDOW), np.inf)
        planes = -(-counts // coding.CUTS_PER_PLANE)
        below = np.zeros(padded.size * coding.BUCKETS_PER_CUT, np.int32)
        book = Codebook(padded, offsets(counts + coding.WINDOW), offsets(planes), below)
        coding.fill_buckets(book)
        steps = sweep.new_sweep(nodes.size + sweep.SECTIONS_AT_ONCE)
        scratch = np.empty(nodes.size, np.int64), np.empty((sweep.MOST_LEAVES, 3), np.int64)
        sections = sweep.plan(self._plain, book, *scratch, steps)
        return (book, steps._replace(starts=steps.starts[: sections + 1])) if sections else None

    @cached_property
    def _leaf_credits(self) -> Matrix | None:
        """The credits of each of the sweep's leaves, or None where walking is quicker."""
        nodes, width = self.lengths.size, -(-self.fences.low.size // sweep.PAD) * sweep.PAD
        if not self._plan or width > _MOST_COLUMNS_TO_TABULATE or nodes * width > _MOST_TABULATED:
            return None
        steps, credits = self._plan[1], np.zeros((nodes, width))
        isolation_credits.tabulate(self._plain, credits)
        leaves = steps.nodes[: steps.starts[-1]]
        return credits.take(leaves, axis=0, out=aligned_zeros((leaves.size, width)))


def average_lengths(most: int) -> Floats:
    """Return c(0) to c(most), where c(n) = 2H(n) - 2 is the mean path length among n rows."""
    return np.append([0.0, 0.0], np.cumsum(2 / np.arange(2, most + 1)))


class Growth(NamedTuple):
    trees: Trees
    lengths: Floats  # of the path to each node
    detours: Floats  # what leaving each row out adds to its paths, if that was asked for
    totals: Floats  # of each row's path lengths, if every tree also holds every row


def grow_trees(values: Matrix, recipe: Recipe, count: int, jobs: int, leave_out: bool) -> Growth:
    """Grow `count` trees on finite values. The result does not depend on `jobs`."""
    (rows, width), size = values.shape, recipe.average_lengths.size - 1
    step = math.ceil(count / math.ceil(count * size / _ROWS_PER_CALL))
    detours, totals = np.zeros(rows * leave_out), np.zeros(rows * (leave_out and rows == size))

    def grow(span: tuple[int, int]) -> Grown:
        first, trees = span[0], span[1] - span[0]
        taken, pending = np.zeros(rows, np.bool_), np.empty((64, 4), np.int64)
        scratch = GrowthScratch(
            taken, recipe.columns.copy(), np.empty(size, np.int64), np.empty(size), pending
        )
        (column, child), (cut, lengths) = (
            np.empty((2, trees * 2 * size), kind) for kind in (np.int32, np.float64)
        )
        by_row = np.zeros(detours.size), np.empty((trees, totals.size))
        out = Grown(np.empty(trees, np.int64), column, cut, child, lengths, *by_row)
        isolation_growth.grow(values, recipe, first, scratch, out)
        return out

    groups = []
    for group in ordered_map(grow, spans(count, step), jobs):
        groups.append([group.sizes, *(part[: group.sizes.sum()].copy() for part in group[1:5])])
        detours += group.detours
        group.paths[0] += totals  # Adding tree by tree gives the same bits as a walk.
        group.paths.sum(axis=0, out=totals)
        progress.report("Growing trees", min(len(groups) * step, count), count)
    sizes, column, cut, child, lengths = map(np.concatenate, zip(*groups, strict=True))
    trees = pack_trees(PlainTrees(offsets(sizes), column, cut, child), width)
    return Growth(trees, lengths, detours, totals)


def _scratch_for(book: Codebook) -> sweep.SweepScratch:
    width, rows = book.first_cut.size - 1, sweep.ROWS
    while rows > _FEWEST_TILE_ROWS and rows * width > _TILE_VALUES:
        rows //= 2
    codes = aligned_zeros((int(book.first_plane[-1]), sweep.ROWS), np.int8)
    leaves = np.empty((sweep.SECTIONS_AT_ONCE, sweep.ROWS), np.uint8)
    tile = aligned_zeros((width, rows))
    return sweep.SweepScratch(tile, np.empty(rows, np.int32), codes, leaves, np.empty(sweep.ROWS))
