"""A grown Isolation Forest, and the quickest way to score with it."""

from functools import cached_property

import numpy as np

from fastanom import progress
from fastanom.io.aligned import aligned_zeros
from fastanom.io.blocks import slice_block
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.forests import coding, isolation, isolation_credits, isolation_growth, sweep
from fastanom.kernels.forests.coding import Codebook
from fastanom.kernels.forests.isolation import Isolation
from fastanom.kernels.forests.isolation_growth import Grown, Recipe, Room
from fastanom.kernels.forests.sweep import Sweep
from fastanom.kernels.forests.trees import Trees, field_bits
from fastanom.kernels.tiles import Block
from fastanom.stats.trees import check_trees, offsets
from fastanom.threads import ordered_map, spans

_ROWS_PER_CALL = 2**17
# A walk is quicker for fewer rows or for larger trees. Both ways give the same bits.
_FEWEST_ROWS_TO_SWEEP = 40
_MOST_NODES_TO_SWEEP = 3 * sweep.ROWS
_MOST_COLUMNS_TO_TABULATE, _MOST_TABULATED = 128, 2**23
_CREDITS_AT_ONCE = 2**17


class IsolationModel(Isolation):
    def score(self, block: Block, out: Floats) -> None:
        if block.rows >= _FEWEST_ROWS_TO_SWEEP and self._plan:
            book, steps = self._plan
            room = sweep.new_room(block.address.size, book.first_plane[-1])
            sweep.score(Isolation(*self), book, steps, block, room, out)
        else:
            isolation.score_by_walking(Isolation(*self), block, out)

    def explain(self, block: Block, out: Matrix) -> None:
        """Walk and sweep round differently here, so the model alone chooses between them."""
        model, width = Isolation(*self), block.address.size
        for start, stop in spans(block.rows, max(_CREDITS_AT_ONCE // width, 1)):
            rows = slice_block(block, start, stop)
            if self._plan and (table := self._leaf_credits) is not None:
                book, steps = self._plan
                credits = aligned_zeros((rows.rows, table.shape[1]))
                room = sweep.new_room(width, book.first_plane[-1])
                sweep.sum_credits(book, steps, table, rows, room, credits)
            else:
                credits = np.zeros((rows.rows, width + 1))
                isolation_credits.sum_by_walking(model, rows, credits)
            isolation_credits.share_out(model, rows, credits, out[start:stop])

    def check(self, width: int) -> None:
        highest = check_trees(self.trees, width)
        expect((highest < np.diff(self.trees.roots)).all(), "a leaf's number is out of range")
        expect(self.lengths.size == self.trees.nodes.size, "its path lengths are misshapen")
        expect(((self.lengths >= 1) & (self.lengths < 1e3)).all(), "a path length is not valid")
        expect(all(part.size == width for part in self.fences), "its fences are misshapen")
        expect(np.isfinite(self.fences).all() and self.fences.unit.min() >= 0, "a fence is amiss")

    def __getstate__(self) -> None:
        """A pickle leaves out the tables below, which are quick to make again."""

    @cached_property
    def _plan(self) -> tuple[Codebook, Sweep] | None:
        roots, nodes, cuts, first_cut = self.trees
        if nodes.size > (roots.size - 1) * _MOST_NODES_TO_SWEEP:
            return None
        counts = np.diff(first_cut)
        padded = np.insert(cuts, np.repeat(first_cut[1:], coding.WINDOW), np.inf)
        planes = -(-counts // coding.CUTS_PER_PLANE)
        below = np.empty(padded.size * coding.BUCKETS_PER_CUT, np.int32)
        book = Codebook(padded, offsets(counts + coding.WINDOW), offsets(planes), below)
        coding.fill_buckets(book)
        steps = sweep.new_sweep(nodes.size + sweep.SECTIONS_AT_ONCE)
        sections = sweep.plan(Isolation(*self), book, steps)
        return (book, steps._replace(starts=steps.starts[: sections + 1])) if sections else None

    @cached_property
    def _leaf_credits(self) -> Matrix | None:
        """For each of the sweep's leaves. A wide row takes longer to add than a path to walk."""
        nodes, width = self.lengths.size, -(-self.fences.low.size // sweep.PAD) * sweep.PAD
        if not self._plan or width > _MOST_COLUMNS_TO_TABULATE or nodes * width > _MOST_TABULATED:
            return None
        steps, credits = self._plan[1], np.zeros((nodes, width))
        isolation_credits.tabulate(Isolation(*self), credits)
        leaves = steps.nodes[: steps.starts[-1]]
        return credits.take(leaves, axis=0, out=aligned_zeros((leaves.size, width)))


def average_lengths(most: int) -> Floats:
    """c(0) to c(most), where c(n) = 2H(n - 1) - 2(n - 1)/n = 2H(n) - 2 is n rows' mean path."""
    return np.append([0.0, 0.0], np.cumsum(2 / np.arange(2, most + 1)))


def grow_trees(values: Matrix, recipe: Recipe, count: int, jobs: int) -> tuple[Trees, Floats]:
    """Trees on finite values, and each node's path length."""
    size = recipe.average_lengths.size - 1
    step = max(min(_ROWS_PER_CALL // size, -(-count // jobs)), 1)

    def grow(span: tuple[int, int]) -> Grown:
        first, end = span
        taken, pending = np.zeros(recipe.rows.size, np.bool_), np.empty((64, 4), np.int64)
        rows, spare = np.empty((2, size), np.int64)
        room = Room(taken, recipe.columns.copy(), rows, spare, np.empty(size), pending)
        most = (end - first) * 2 * size
        floats = np.empty((2, most))
        out = Grown(np.empty(end - first, np.int64), np.empty(most, np.uint64), *floats)
        isolation_growth.grow(values, recipe, first, room, out)
        used = out.sizes.sum()
        return Grown(out.sizes, out.nodes[:used].copy(), *np.array(floats[:, :used]))

    groups = []
    for group in ordered_map(grow, spans(count, step), jobs):
        groups.append(group)
        progress.report("Growing trees", min(len(groups) * step, count), count)
    grown = Grown(*map(np.concatenate, zip(*groups, strict=True)))
    return _rank_cuts(grown, values.shape[1]), grown.lengths


def _rank_cuts(grown: Grown, width: int) -> Trees:
    column = (grown.nodes >> 2 * field_bits(width)).astype(np.min_scalar_type(width))
    branches = np.flatnonzero(column < width)
    branches = branches[np.argsort(grown.cuts[branches])]
    branches = branches[np.argsort(column[branches], kind="stable")]
    first_cut = offsets(np.bincount(column[branches], minlength=width))
    ranks = np.arange(branches.size) - first_cut[column[branches]]
    grown.nodes[branches] -= ranks.view(np.uint64)
    return Trees(offsets(grown.sizes), grown.nodes, grown.cuts[branches], first_cut)
