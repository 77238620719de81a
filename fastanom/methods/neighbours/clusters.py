"""The steps of DBSCAN (Ester, Kriegel, Sander and Xu, 1996) over a tree of distinct rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastanom.errors import TooFewRowsError
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.neighbours.nearest import Neighbours
from fastanom.kernels.neighbours.tree import Tree
from fastanom.kernels.neighbours.walk import Queries
from fastanom.kernels.tiles import LARGEST
from fastanom.methods.neighbours import indexing, search
from fastanom.model.model import NO_CLUSTER
from fastanom.model.protocols import Settings
from fastanom.stats import thresholds
from fastanom.stats.apart import Gap, apart_limit

SHORTEST, LONGEST = 2.0**-500, 2.0**500  # radii whose squares fit, and that no distance passes
_ROUNDING = 1e-10  # Scaling the columns makes equal distances differ by up to this share.


class Cores(NamedTuple):
    tree: Tree
    labels: Integers
    radius: float

    @property
    def bound(self) -> float:
        """The radius as a reduced distance."""
        return self.radius if self.tree.manhattan else self.radius * self.radius

    def scores(self, reduced: Floats) -> Floats:
        """Distances over the radius. Rounding never hides that one lies beyond it."""
        with np.errstate(over="ignore"):
            ratios = search.unreduced(self.tree, reduced.copy()) / self.radius
        return np.where(reduced > self.bound, np.clip(ratios, 1 + 2**-52, LARGEST), ratios)


class Clustering:
    """Finds the core rows and their clusters, which are numbered as their first rows come."""

    def __init__(self, tree: Tree, radius: float, min_samples: int, jobs: int) -> None:
        self._tree, self._least, self._jobs = tree, min_samples, jobs
        bound = Cores(tree, np.empty(0, np.int64), radius).bound
        self._counts = search.count_within(tree, bound, min_samples + 1, jobs)
        dense = np.flatnonzero(self._counts >= min_samples)
        cores, self._core_places = indexing.subtree(tree, dense, jobs)
        self.cores = Cores(cores, search.connect_within(cores, bound, jobs), radius)

    def assign(self) -> tuple[Floats, Integers]:
        """Each row's score and label. A row within reach of several clusters joins the first."""
        cores, count = self.cores, len(self._tree.rows)
        scores, labels = np.zeros(count), np.full(count, NO_CLUSTER)
        labels[self._core_places] = cores.labels
        sparse = np.flatnonzero(self._counts < self._least)
        queries, order = search.new_queries(cores.tree, search.take(self._tree.rows, sparse))
        sparse = sparse[order]

        def fill(part: slice, queries: Queries) -> None:
            rows = sparse[part]
            nearest = search.find_nearest(cores.tree, queries, 1)
            scores[rows] = cores.scores(nearest.distances[:, 0])
            border = scores[rows] <= 1
            # A row that is no core row has fewer than min_samples within reach.
            near = search.find_nearest(
                cores.tree, search.some(queries, border), self._least, cores.bound
            )
            choices = np.where(near.distances < math.inf, cores.labels[near.rows], count)
            labels[rows[border]] = choices.min(axis=1)

        search.run(fill, cores.tree, queries, self._least, self._jobs, "Placing other rows")
        return scores, labels

    def left_out(self, rows: Integers) -> Floats:
        """The scores that these rows would get as new rows, from a clustering of all the others."""
        cores = self.cores
        firm = np.append(self._counts[self._core_places] > self._least, False)

        def cost(near: Neighbours) -> Matrix:
            """Without the row, a neighbour that had only just enough is no core row."""
            stays = firm[near.rows] | (near.distances > cores.bound)
            return np.where(stays, near.distances, math.inf)

        is_core = self._counts[rows] >= self._least
        least = np.empty(len(rows))
        for among, skip in ((is_core, 1), (~is_core, 0)):
            values = self._tree.rows.take(rows[among], axis=0)
            least[among] = _least_cost(cores.tree, values, skip, cost, self._least, self._jobs)
        return cores.scores(least)


def choose_radius(tree: Tree, min_samples: int, probes: Integers, settings: Settings) -> float:
    """The radius at which a share `alpha` of the probes, each left out, would be noise."""
    jobs = settings.jobs
    if (rows := tree.copies.sum()) <= min_samples:
        raise TooFewRowsError(
            f"Choosing eps takes more usable rows than min_samples ({min_samples:,}), and there "
            f"are {rows:,}. Give eps, or lower min_samples."
        )
    core_distances = np.empty((2, len(tree.rows)))

    def fill(part: slice, queries: Queries) -> None:
        near = search.find_nearest(tree, queries, min_samples + 1)
        core_distances[:, part] = near.distances[:, -2:].T

    def cost(near: Neighbours) -> Matrix:
        """The bound at which a neighbour is in reach, and is a core row without the probe."""
        with_probe, without = core_distances[:, near.rows]
        return np.where(near.distances > with_probe, near.distances, without)

    search.run(fill, tree, search.own_queries(tree), min_samples, jobs, "Choosing eps")
    bounds = _least_cost(tree, tree.rows.take(probes, axis=0), 1, cost, min_samples, jobs)
    gap = Gap() if tree.manhattan else Gap(Gap().ratio ** 2)
    apart = math.inf if settings.asks_for_rate else apart_limit(bounds, gap)
    bounds = bounds[bounds <= apart]
    threshold = thresholds.empirical(bounds, bounds, settings.alpha)
    bound = threshold.limit
    if not bound:  # Nearly all rows have many copies. Keep the distinct ones apart.
        bound = search.distinct_distances(tree, np.arange(len(tree.rows)), 1, jobs).min() / 4
    radius = bound if tree.manhattan else math.sqrt(bound)
    # A hair less makes noise of the probe at the limit, which in a small table is the strangest
    # row. Where others tie with it, that would exceed alpha.
    reached = np.count_nonzero(bounds >= threshold.limit * (1 - _ROUNDING))
    tied = reached > threshold.alpha * (len(bounds) + 1) + 1e-9
    return max(radius * (1 + _ROUNDING) if tied else math.nextafter(radius, 0), SHORTEST)


def _least_cost(
    tree: Tree, rows: Matrix, skip: int, cost: Callable[[Neighbours], Matrix], reach: int, jobs: int
) -> Floats:
    """For each row, the least cost of any of the tree's rows but its `skip` nearest.

    No cost may be below its distance. So the search widens until it has passed the least cost,
    which should take about `reach` rows.
    """
    queries, order = search.new_queries(tree, rows)
    least = np.empty(len(rows))

    def fill(part: slice, queries: Queries) -> None:
        open_rows, k = order[part], 2 + skip
        while len(open_rows):
            near = search.find_nearest(tree, queries, k)
            costs = np.where(near.distances < math.inf, cost(near), math.inf)
            least[open_rows] = costs[:, skip:].min(axis=1)
            unsure = least[open_rows] > near.distances[:, -1]
            open_rows, queries, k = open_rows[unsure], search.some(queries, unsure), 4 * k

    search.run(fill, tree, queries, 4 * reach, jobs, "Setting the limit")
    return least
