"""The mean distance to the nearest rows (Angiulli and Pizzuti, 2002)."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fastanom.errors import TooFewRowsError, check_integer
from fastanom.estimator import parameters
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats
from fastanom.kernels.neighbours.nearest import Neighbours
from fastanom.kernels.neighbours.walk import Queries
from fastanom.kernels.tiles import LARGEST
from fastanom.limits import usable_cores
from fastanom.methods.neighbours import holding, indexing, search
from fastanom.methods.neighbours.holding import Holding, NeighbourDetector, NeighbourScorer
from fastanom.methods.neighbours.indexing import HeldRows
from fastanom.methods.neighbours.space import Space
from fastanom.model.protocols import Fit, Method, Training
from fastanom.stats.apart import Gap


class NearestState(NamedTuple):
    space: Space
    held: HeldRows
    k: int


class NearestScorer(NeighbourScorer):
    state_type = NearestState
    gap = Gap(1.5, offset=0.5)  # A row with k copies scores 0, which is no gap in itself.

    def scores_of(self, nearest: Neighbours) -> Floats:
        with np.errstate(over="ignore"):
            # Python's sum adds in one order, which gives equal bits for any number of rows.
            sums = sum(search.unreduced(self.tree, nearest.distances).T)
            return np.fmin(sums / (self.k * self.space.unit), LARGEST)

    def state(self) -> NearestState:
        return NearestState(self.space, indexing.held_rows(self.tree), self.k)

    @classmethod
    def from_state(cls, state: NearestState, width: int) -> Self:
        state.space.check(width)
        most = min(holding.MAX_NEIGHBOURS, state.held.copies.sum())
        expect(1 <= state.k <= most, "its number of neighbours is out of range")
        return cls(state.space, indexing.tree_of(state.held, width, usable_cores()), state.k)

    def details(self, names: Sequence[str], limit: float) -> dict[str, Any]:
        return {"n_neighbors": self.k, "held_rows": int(self.tree.copies.sum())}


@parameters
class KNN(NeighbourDetector):
    """Scores a row by its mean distance to the nearest training rows. The search is exact.

    Parameters:
        n_neighbors: How many nearest rows count.
        metric: "euclidean" or "manhattan".
        standardize: Scale each column to variance 1 first, as is the default.
        max_samples: Fit on a uniform sample of at most this many rows. By default, on all.

    `fastanom.Detector` describes the other parameters.

    Example:
        >>> KNN(2, standardize=False).fit_score([[0], [1], [2], [10]]).tolist()
        [1.5, 1.0, 1.5, 8.5]
    """

    n_neighbors: int = 5

    method = "knn"
    scorer_type = NearestScorer

    def _method(self) -> Method:
        k = check_integer("n_neighbors", self.n_neighbors, 1, holding.MAX_NEIGHBOURS)
        how = self._holding(0)
        return how.method(partial(_fit, how, k))


def _fit(how: Holding, wanted: int, training: Training) -> Fit:
    if (count := len(training.values)) < 2:
        raise TooFewRowsError("KNN needs at least 2 usable rows, and there is 1.")
    k = min(wanted, count - 1)
    space, tree, places = held = how.hold(training)
    scorer, means = NearestScorer(space, tree, k), np.empty(len(tree.rows))

    def fill(part: slice, queries: Queries) -> None:
        means[part] = scorer.scores_of(search.find_nearest(tree, queries, k + 1))

    search.run(
        fill, tree, search.own_queries(tree), k, training.settings.jobs, "Finding neighbours"
    )
    own = means[places]  # A row is left out of its own neighbours, so it is held out already.
    notes = [f"There are only {count:,} rows, so each has {k:,} neighbours."] * (k < wanted)
    notes += holding.far_cluster_notes(training, held, own)
    return Fit(scorer, own, own, notes, explain_own=scorer.explain_own)
