"""A grown Isolation Forest, and the quickest way to score with it."""

from functools import cached_property

import numpy as np

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.forests import coding, isolation, sweep
from fastanom.kernels.forests.coding import Codebook
from fastanom.kernels.forests.isolation import Isolation
from fastanom.kernels.forests.sweep import Sweep
from fastanom.kernels.tiles import Block
from fastanom.stats.trees import check_trees

# A walk is quicker for fewer rows or for larger trees. Both ways give the same bits.
_FEWEST_ROWS_TO_SWEEP = 16
_MOST_NODES_TO_SWEEP = 4000


class IsolationModel(Isolation):
    def score(self, block: Block, out: Floats) -> None:
        if block.rows >= _FEWEST_ROWS_TO_SWEEP and self._plan:
            sweep.score(Isolation(*self), *self._plan, block, out)
        else:
            isolation.score_by_walking(Isolation(*self), block, out)

    def explain(self, block: Block, out: Matrix) -> None:
        isolation.explain(Isolation(*self), block, out)

    def check(self, width: int) -> None:
        roots, _, _, left = self.trees
        check_trees(self.trees, width, left.size)
        places = np.arange(left.size) - np.repeat(roots[:-1], np.diff(roots))
        expect(((left >= 0) | (~left == places)).all(), "a leaf has another's number")
        expect(self.lengths.size == left.size, "its path lengths are misshapen")
        expect(((self.lengths >= 1) & (self.lengths < 1e3)).all(), "a path length is not valid")
        expect(all(part.size == width for part in self.fences), "its fences are misshapen")
        expect(np.isfinite(self.fences).all() and self.fences.unit.min() >= 0, "a fence is amiss")

    @cached_property
    def _plan(self) -> tuple[Codebook, Sweep] | None:
        trees, nodes = self.trees.roots.size - 1, self.lengths.size
        if nodes > trees * _MOST_NODES_TO_SWEEP:
            return None
        book, ranks = self._rank_cuts()
        room = nodes + 2 * sweep.SECTIONS_AT_ONCE
        kinds = (np.int64, np.int32, np.int8, np.int8, np.float64)
        steps = Sweep(*(np.zeros(room, kind) for kind in kinds))
        sections = sweep.plan(Isolation(*self), book, ranks, steps)
        return None if sections < 0 else (book, steps._replace(starts=steps.starts[: sections + 1]))

    def _rank_cuts(self) -> tuple[Codebook, Integers]:
        """The codebook, and the rank of each node's cut among its column's."""
        _, column, cut, left = self.trees
        nodes = np.flatnonzero(left >= 0)
        nodes = nodes[np.argsort(cut[nodes])]
        nodes = nodes[np.argsort(column[nodes], kind="stable")]
        counts = np.bincount(column[nodes], minlength=self.fences.low.size)
        first_cut = np.append(0, np.cumsum(counts + coding.WINDOW))
        first_plane = np.append(0, np.cumsum(-(-counts // coding.CUTS_PER_PLANE)))
        places = np.arange(nodes.size) + column[nodes] * coding.WINDOW
        cuts, ranks = np.full(first_cut[-1], np.inf), np.zeros(cut.size, np.int64)
        cuts[places], ranks[nodes] = cut[nodes], places - first_cut[column[nodes]]
        below = np.empty(cuts.size * coding.BUCKETS_PER_CUT, np.int32)
        book = Codebook(cuts, first_cut, first_plane, below)
        coding.fill_buckets(book)
        return book, ranks
