"""Score and explain rows with a grown Isolation Forest."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastanom.io.aligned import aligned_zeros
from fastanom.io.blocks import slice_block
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.forests import coding, isolation, isolation_credits, sweep
from fastanom.kernels.forests.coding import Codebook
from fastanom.kernels.forests.fences import RangeFences
from fastanom.kernels.forests.isolation import Isolation
from fastanom.kernels.forests.sweep import Sweep
from fastanom.kernels.forests.trees import Trees
from fastanom.kernels.tiles import Block
from fastanom.model.protocols import Scorer
from fastanom.records import record
from fastanom.stats.apart import Gap
from fastanom.stats.trees import PlainTrees, offsets, pack_trees, unpack_trees
from fastanom.threads import spans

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


@record
class IsolationScorer(Scorer):
    trees: Trees
    lengths: Floats  # of the path to each node, plus c(the training rows in it)
    fences: RangeFences

    state_type = IsolationState
    gap = Gap(1.05)  # A path that is one cut shorter raises the score by about 7%.

    def score(self, block: Block, out: Floats) -> None:
        if block.rows >= _FEWEST_ROWS_TO_SWEEP and self._plan:
            book, steps = self._plan
            sweep.score(self.for_kernels, book, steps, block, _scratch_for(book), out)
        else:
            isolation.score_by_walking(self.for_kernels, block, out)

    def explain(self, block: Block, out: Matrix) -> None:
        """Explain each row. A walk and a sweep round differently, so the row count has no say."""
        model, width = self.for_kernels, block.address.size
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

    def details(self, names: Sequence[str], limit: float) -> dict[str, Any]:
        return {"trees": self.trees.roots.size - 1, "nodes": self.lengths.size}

    def task_rows(self, rows: int | None, jobs: int) -> int | None:
        trees = self.trees.roots.size - 1
        is_slow = max(self.lengths.size, 256 * trees) > 2**16
        return max(2**22 // trees, 512) if is_slow else None

    @property
    def for_kernels(self) -> Isolation:
        return Isolation(self.trees, self.lengths, self.fences)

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
        sections = sweep.plan(self.for_kernels, book, *scratch, steps)
        return (book, steps._replace(starts=steps.starts[: sections + 1])) if sections else None

    @cached_property
    def _leaf_credits(self) -> Matrix | None:
        """The credits of each of the sweep's leaves, or None where walking is quicker."""
        nodes, width = self.lengths.size, -(-self.fences.low.size // sweep.PAD) * sweep.PAD
        if not self._plan or width > _MOST_COLUMNS_TO_TABULATE or nodes * width > _MOST_TABULATED:
            return None
        steps, credits = self._plan[1], np.zeros((nodes, width))
        isolation_credits.tabulate(self.for_kernels, credits)
        leaves = steps.nodes[: steps.starts[-1]]
        return credits.take(leaves, axis=0, out=aligned_zeros((leaves.size, width)))


def _scratch_for(book: Codebook) -> sweep.SweepScratch:
    width, rows = book.first_cut.size - 1, sweep.ROWS
    while rows > _FEWEST_TILE_ROWS and rows * width > _TILE_VALUES:
        rows //= 2
    codes = aligned_zeros((int(book.first_plane[-1]), sweep.ROWS), np.int8)
    leaves = np.empty((sweep.SECTIONS_AT_ONCE, sweep.ROWS), np.uint8)
    tile = aligned_zeros((width, rows))
    return sweep.SweepScratch(tile, np.empty(rows, np.int32), codes, leaves, np.empty(sweep.ROWS))
