"""The Local Outlier Factor (Breunig, Kriegel, Ng and Sander, 2000)."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.errors import TooFewRowsError, check_integer
from fastanom.estimator import parameters
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.model_file import expect
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.neighbours import outlier_factor
from fastanom.kernels.neighbours.nearest import Neighbours
from fastanom.kernels.neighbours.outlier_factor import Reach
from fastanom.kernels.neighbours.tree import Tree
from fastanom.kernels.neighbours.walk import Queries
from fastanom.kernels.tiles import LARGEST, Block
from fastanom.methods.neighbours import indexing, search
from fastanom.methods.neighbours.holding import (
    MAX_NEIGHBOURS,
    Found,
    NeighbourDetector,
    Own,
    look_up,
    probe_rows,
)
from fastanom.methods.neighbours.space import Space
from fastanom.methods.records import Fit
from fastanom.methods.training import Training
from fastanom.stats import thresholds
from fastanom.threads import run_all, spans, thread_count

_SKLEARN_CUSHION = 1e-10
_EXACT_HEAD = 200  # the fewest rows, from the top, whose left-out factors are all worked out
_BODY_SHARE = 0.5  # so many more, for each of those, stand for all the rows below


class FactorModel(NamedTuple):
    space: Space
    tree: Tree
    reach: Reach
    density: Floats  # of each of the tree's rows

    def score(self, block: Block, out: Floats) -> None:
        found = look_up(self.space, self.tree, block, self.reach.k)
        found.write_scores(self._factors(found), out)

    def explain(self, block: Block, out: Matrix) -> None:
        found = look_up(self.space, self.tree, block, self.reach.k)
        found.write_parts(self.tree, self._factors(found), out)

    def explain_own(self, block: Block, scores: Floats) -> Matrix:
        """Share out training rows' own scores. Each row finds itself too, which adds no gap."""
        found = look_up(self.space, self.tree, block, self.reach.k + 1)
        out = np.empty_like(found.values)
        found.write_parts(self.tree, scores[found.places], out)
        return out

    def check(self, width: int) -> None:
        self.space.check(width)
        indexing.check_tree(self.tree, width)
        rows = len(self.tree.rows)
        expect(rows == len(self.density) == len(self.reach.k_distance) > 0, "it lacks densities")
        expect(1 <= self.reach.k <= MAX_NEIGHBOURS, "its number of neighbours is out of range")

    def _factors(self, found: Found) -> Floats:
        search.unreduced(self.tree, found.nearest.distances)
        own, theirs = np.empty((2, len(found.places)))
        outlier_factor.densities(found.nearest, 0, self.reach, own)
        outlier_factor.neighbours_densities(found.nearest, 0, self.reach.k, self.density, theirs)
        return _ratio(theirs, own)


@parameters
class LocalOutlierFactor(NeighbourDetector[FactorModel]):
    """Scores a row by how much sparser its surroundings are than those of its nearest rows.

    A row like its neighbours scores about 1. The search is exact.

    Parameters:
        n_neighbors: How many nearest rows make a neighbourhood.
        metric: "euclidean" or "manhattan".
        standardize: Scale each column to variance 1 first.
        max_samples: Fit on a uniform sample of at most this many rows. By default, on all.
    """

    n_neighbors: int = 20

    method = "lof"
    _model_type = FactorModel

    def score_chunk(self, chunk: Chunk, out: Floats, own: bool) -> dict[str, pa.Array]:
        if not (own and self._own):
            return super().score_chunk(chunk, out, own)
        part, held, others, block = self._own.split(chunk)
        scores = np.empty(len(others))
        if len(others):
            self.model_.score(block, scores)
        out[held], out[others] = self._own.scores[part], scores
        return {}

    def explain_rows(self, chunk: Chunk, rows: Integers, own: bool) -> Matrix:
        parts = super().explain_rows(chunk, rows, own)
        if own and self._own:
            span, places, _, _ = self._own.split(chunk)
            held = np.isin(rows, places)
            scores = self._own.scores[span][places.searchsorted(rows[held])]
            block = matrix_block(take_rows(chunk.block, rows[held]))
            parts[held] = self.model_.explain_own(block, scores)
        return parts

    def details(self) -> dict[str, Any]:
        tree = self.model_.tree
        return {
            "n_neighbors": self.model_.reach.k,
            "held_rows": int(tree.copies.sum()),
            "distinct_rows": len(tree.rows),
        }

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("n_neighbors", self.n_neighbors, 1, MAX_NEIGHBOURS)

    def _list_length(self) -> int:
        return int(self.n_neighbors) + 2

    def _task_rows(self) -> int:
        return search.task_rows(self.model_.tree, self.model_.reach.k)

    def _learn(self, training: Training, rows: Rows) -> Fit[FactorModel]:
        sample, jobs = training.sample, thread_count(self.n_jobs)
        count, width = sample.values.shape
        if count < 3:
            raise TooFewRowsError(f"LOF needs at least 3 complete rows, and there are {count}.")
        k, notes = _neighbours_among(count, int(self.n_neighbors))
        space, tree, places = self._hold(sample)
        graph = _Graph(tree, k, jobs)
        reach = graph.reach(k, space.unit)
        density, factors = graph.factors(reach)
        scores = factors[places]

        probes = places[probe_rows(sample, thresholds.sample_size(self.alpha, width))]
        own = factors[probes]
        if k < count - 1:
            held_out = graph.left_out(reach, density, probes, own, self.alpha)
        else:  # Without a row, the others have one neighbour fewer.
            fewer = graph.reach(k - 1, space.unit)
            held_out = graph.left_out(fewer, graph.factors(fewer)[0], probes, own, self.alpha)
        if count == self.max_samples and training.rows > 2 * count:
            own = held_out  # Most of the input's rows are new to the model.
        self._own = Own(sample.positions, scores)
        return Fit(FactorModel(space, tree, reach, density), held_out, own, notes)


class _Graph:
    """Each training row with its k + 1 nearest others, which is enough to leave any one out."""

    def __init__(self, tree: Tree, k: int, jobs: int) -> None:
        self._tree, self._jobs = tree, jobs
        self._lists = search.new_neighbours(len(tree.rows), k + 2)

        def fill(part: slice, queries: Queries) -> None:
            found = search.find_nearest(tree, queries, k + 2, out=self._part(part))
            search.unreduced(tree, found.distances)

        search.run(fill, tree, search.own_queries(tree), k, jobs, "Finding neighbours")
        # A row with more than k copies would have a k-distance of 0. It takes the paper's
        # k-distinct-distance instead, shortened a little as the copies grow many.
        self._heaps = heaps = np.flatnonzero(tree.copies >= k)
        distinct = search.unreduced(tree, search.distinct_distances(tree, heaps, k, jobs))
        self._heap_distances = distinct / (1 + np.log(tree.copies[heaps] / k))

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
        self, reach: Reach, density: Floats, probes: Integers, own: Floats, alpha: float | None
    ) -> Floats:
        """Leave-one-out factors that stand for those of the probes, whose own factors are given.

        Each takes hundreds of distances. So only the head, where the limit falls, is done in full.
        """
        head = max(_EXACT_HEAD, int(4 * (alpha or thresholds.DEFAULT_ALPHA) * len(probes)))
        head_rows, body_rows = np.split(probes[np.argsort(-own, kind="stable")], [head])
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
        distances, heaps = self._lists.distances[:, k].copy(), self._heaps
        distances[heaps] = np.where(distances[heaps] > 0, distances[heaps], self._heap_distances)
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
