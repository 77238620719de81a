"""The Local Outlier Factor (Breunig, Kriegel, Ng and Sander, 2000)."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fastanom.errors import TooFewRowsError, check_integer
from fastanom.estimator import parameters
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.neighbours import outlier_factor
from fastanom.kernels.neighbours.nearest import Neighbours
from fastanom.kernels.neighbours.outlier_factor import Reach
from fastanom.kernels.neighbours.tree import Tree
from fastanom.kernels.tiles import LARGEST
from fastanom.limits import usable_cores
from fastanom.methods.neighbours import holding, indexing, search
from fastanom.methods.neighbours.holding import Holding, NeighbourDetector, NeighbourScorer
from fastanom.methods.neighbours.indexing import HeldRows
from fastanom.methods.neighbours.space import Space
from fastanom.model.protocols import Fit, Method, Training
from fastanom.records import record
from fastanom.stats import thresholds
from fastanom.threads import run_all, spans

_SKLEARN_CUSHION = 1e-10
_EXACT_HEAD = 200  # At least so many of the highest rows get exact leave-one-out factors.
_BODY_SHARE = 0.5  # Of the rows below them, half as many again are worked out.


class FactorState(NamedTuple):
    space: Space
    held: HeldRows
    reach: Reach  # This and `density` are in the order of the held rows.
    density: Floats


@record
class FactorScorer(NeighbourScorer):
    reach: Reach
    density: Floats  # of each of the tree's rows

    state_type = FactorState

    def scores_of(self, nearest: Neighbours) -> Floats:
        search.unreduced(self.tree, nearest.distances)
        own, theirs = np.empty((2, len(nearest.rows)))
        outlier_factor.densities(nearest, 0, self.reach, own)
        outlier_factor.neighbours_densities(nearest, 0, self.k, self.density, theirs)
        return _ratio(theirs, own)

    def state(self) -> FactorState:
        order = indexing.held_order(self.tree)
        reach = self.reach._replace(k_distance=self.reach.k_distance[order])
        return FactorState(self.space, indexing.held_rows(self.tree), reach, self.density[order])

    @classmethod
    def from_state(cls, state: FactorState, width: int) -> Self:
        space, held, reach, density = state
        space.check(width)
        expect(len(held.rows) == len(density) == len(reach.k_distance) > 0, "it lacks densities")
        expect(1 <= reach.k <= holding.MAX_NEIGHBOURS, "its number of neighbours is out of range")
        tree = indexing.tree_of(held, width, usable_cores())
        reach = reach._replace(k_distance=reach.k_distance[tree.rank])
        return cls(space, tree, reach.k, reach, density[tree.rank])

    def details(self, names: Sequence[str], limit: float) -> dict[str, Any]:
        return {
            "n_neighbors": self.k,
            "held_rows": int(self.tree.copies.sum()),
            "distinct_rows": len(self.tree.rows),
        }


@parameters
class LocalOutlierFactor(NeighbourDetector):
    """Scores a row by how much sparser its surroundings are than those of its nearest rows.

    A row like its neighbours scores about 1. The search is exact.

    Parameters:
        n_neighbors: How many nearest rows make a neighbourhood.
        metric: "euclidean" or "manhattan".
        standardize: Scale each column to variance 1 first, as is the default.
        max_samples: Fit on a uniform sample of at most this many rows. By default, on all.

    `fastanom.Detector` describes the other parameters.

    Example:
        >>> lof = LocalOutlierFactor(2, metric="manhattan", standardize=False)
        >>> lof.fit_score([[0, 0], [0, 1], [1, 1], [3, 0]]).round(3).tolist()
        [0.875, 1.333, 0.875, 2.0]
    """

    n_neighbors: int = 20

    method = "lof"
    scorer_type = FactorScorer

    def _method(self) -> Method:
        k = check_integer("n_neighbors", self.n_neighbors, 1, holding.MAX_NEIGHBOURS)
        how = self._holding(k + 2)
        return how.method(partial(_fit, how, k))


def _fit(how: Holding, wanted: int, training: Training) -> Fit:
    (count, width), alpha = training.values.shape, training.settings.alpha
    if count < 3:
        raise TooFewRowsError(f"LOF needs at least 3 usable rows, and there are {count}.")
    k, notes = _neighbours_among(count, wanted)
    space, tree, places = held = how.hold(training)
    graph = _Neighbourhoods(tree, k, training.settings.jobs)
    reach = graph.reach(k, space.unit)
    density, factors = graph.factors(reach)
    scorer, own = FactorScorer(space, tree, k, reach, density), factors[places]
    if k == count - 1:  # Without a row, the others have one neighbour fewer.
        reach = graph.reach(k - 1, space.unit)
        density = graph.factors(reach)[0]
    rows, held_out = training.subsample(thresholds.sample_size(alpha, width)), own * np.nan
    rows = rows[np.argsort(-own[rows], kind="stable")]
    held_out[rows] = graph.left_out(reach, density, places[rows], alpha)
    notes += holding.far_cluster_notes(training, held, own)
    return Fit(scorer, held_out, own, notes, explain_own=scorer.explain_own)


class _Neighbourhoods:
    """Each training row with its k + 1 nearest others, which is enough to leave any one out."""

    def __init__(self, tree: Tree, k: int, jobs: int) -> None:
        self._tree, self._jobs = tree, jobs
        self._lists = search.own_neighbours(tree, k + 2, jobs)
        # A row with more than k copies would have a k-distance of 0. It takes the paper's
        # k-distinct-distance instead, shortened a little as the copies grow many.
        self._repeated = repeated = np.flatnonzero(tree.copies >= k)
        distinct = search.unreduced(tree, search.distinct_distances(tree, repeated, k, jobs))
        self._distinct_distances = distinct / (1 + np.log(tree.copies[repeated] / k))

    def reach(self, k: int, unit: float) -> Reach:
        """The cushion is scikit-learn's, unless the data's units are so small that it shows."""
        k_distance = self._k_distances(k)
        typical = float(np.median(k_distance[:: len(k_distance) // 256 + 1]))
        return Reach(k, k_distance, max(min(_SKLEARN_CUSHION * unit, 1e-6 * typical), 1e-160))

    def factors(self, reach: Reach) -> tuple[Floats, Floats]:
        """The density and the outlier factor of each row."""
        density, theirs = np.empty(len(self._tree.rows)), np.empty(len(self._tree.rows))
        parts = [slice(*span) for span in spans(len(density), 2**19 // reach.k + 1)]

        def first_pass(part: slice) -> None:
            outlier_factor.densities(self._part(part), 1, reach, density[part])

        def second_pass(part: slice) -> None:
            outlier_factor.neighbours_densities(self._part(part), 1, reach.k, density, theirs[part])

        run_all(first_pass, parts, self._jobs)
        run_all(second_pass, parts, self._jobs)
        return density, _ratio(theirs, density)

    def left_out(
        self, reach: Reach, density: Floats, probes: Integers, alpha: float | None
    ) -> Floats:
        """Leave-one-out factors for the probes, which come in falling order of their own factors.

        Each takes hundreds of distances. So only the head, where the limit falls, is done in full.
        Below it, one probe stands for several.
        """
        head = max(_EXACT_HEAD, int(4 * (alpha or thresholds.DEFAULT_ALPHA) * len(probes)))
        head_rows, body_rows = np.split(probes, [head])
        step = int(len(body_rows) / (_BODY_SHARE * head)) + 1
        rows = np.append(head_rows, body_rows[::step])
        fitted = outlier_factor.Neighbourhoods(
            self._lists, reach, self._k_distances(reach.k + 1), density
        )
        out = np.empty(len(rows))
        cost = outlier_factor.REWORKED * reach.k * self._tree.rows.shape[1]

        def work(span: tuple[int, int]) -> None:
            part = slice(*span)
            outlier_factor.left_out_factors(self._tree, fitted, rows[part], out[part])

        run_all(work, spans(len(rows), min(2**25 // cost + 1, 160)), self._jobs)
        return np.fmin(np.append(out[:head], out[head:].repeat(step)), LARGEST)[: len(probes)]

    def _part(self, part: slice) -> Neighbours:
        return Neighbours(self._lists.distances[part], self._lists.rows[part])

    def _k_distances(self, k: int) -> Floats:
        distances, repeated = self._lists.distances[:, k].copy(), self._repeated
        distances[repeated] = np.where(
            distances[repeated] > 0, distances[repeated], self._distinct_distances
        )
        return distances


def _neighbours_among(rows: int, wanted: int) -> tuple[int, list[str]]:
    """If all rows share one neighbourhood, the most remote has the lowest factor."""
    if wanted >= rows:
        return rows // 2, [f"There are only {rows:,} rows, so each has {rows // 2:,} neighbours."]
    if wanted == rows - 1:
        return wanted, [
            "Every row is a neighbour of all others, which hides outliers. Lower n_neighbors."
        ]
    return wanted, []


def _ratio(theirs: Floats, own: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.fmin(theirs / own, LARGEST)
