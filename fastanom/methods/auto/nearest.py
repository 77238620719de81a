"""The member for clean training rows: the distance to the nearest of them, in a learned metric."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastanom.io.blocks import matrix_block
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.auto import views as kernels
from fastanom.kernels.auto.views import Features, Views
from fastanom.kernels.neighbours.nearest import Neighbours
from fastanom.kernels.neighbours.tree import Tree
from fastanom.kernels.tiles import Block
from fastanom.limits import usable_cores
from fastanom.methods.auto.members import Standard
from fastanom.methods.auto.views import check_views, features_of, learn_views, owners_of
from fastanom.methods.neighbours import holding, indexing, search
from fastanom.methods.neighbours.holding import Found
from fastanom.methods.neighbours.indexing import HeldRows
from fastanom.methods.neighbours.space import Space
from fastanom.model.protocols import Training
from fastanom.records import record
from fastanom.threads import spans

_KNOTS = 13
_NEIGHBOURS = 4
_RUNS = 10  # of consecutive rows, which are held out in turn
_MOST_MIXED = 512  # features. More than that, or more than a tenth of the rows, stay as they are.
_ROWS_FOR_METRIC = 4096
_CUSHION = 0.3  # times the mean sparseness, added to each so that no divisor is near 0


@record
class NearestRows:
    """Scores the mean distance to a row's neighbours, divided by the root of their sparseness.

    A held row's sparseness is its own mean distance, so a gap counts less where rows lie far apart.
    """

    views: Views
    mixing: Matrix  # from the views to the held rows' coordinates; empty if they are the same
    held: HeldRows
    sparseness: Floats  # around each held row
    standard: Standard

    @classmethod
    def fit(cls, training: Training, held: Integers) -> tuple[Self, Floats, Floats]:
        """Hold these of the training rows, which come in a random order.

        Also returns their own scores, for which none is its own neighbour, and the held-out
        scores of all the training rows.
        """
        sample, jobs = training.values, training.settings.jobs
        rows = sample[held]
        views, features = learn_views(rows, sample, _KNOTS)
        mixing = _learn_metric(features[:_ROWS_FOR_METRIC, rows.shape[1] :].astype(float), jobs)
        graph = _Graph.of(_mixed(features_of(views, matrix_block(rows)), views, mixing), jobs)
        sparseness = _means(graph.nearest.distances)
        sparseness += _CUSHION * sparseness[graph.places].mean() + 1e-9
        distances = _distances(graph.nearest, sparseness)[graph.places]
        standard = Standard.of(distances, 0.4 * distances.mean() + 1e-4, 1)
        order = indexing.held_order(graph.tree)
        member = cls(views, mixing, indexing.held_rows(graph.tree), sparseness[order], standard)
        held_out = member._held_out(training, held, order.argsort()[graph.places])
        return member, standard.scores(distances), held_out

    def score(self, block: Block, out: Floats) -> Found:
        found = self.look_up(block)
        search.unreduced(self.tree, found.nearest.distances)
        found.write_scores(self.standard.scores(_distances(found.nearest, self._sparseness)), out)
        return found

    def look_up(self, block: Block, extra: int = 0) -> Found:
        rows = _mixed(features_of(self.views, block), self.views, self.mixing)
        space = Space(np.zeros(rows.shape[1]), np.ones(rows.shape[1]), 1.0)
        k = min(_NEIGHBOURS, int(self.held.copies.sum()) - 1) + extra
        return holding.look_up(space, self.tree, matrix_block(rows), k)

    def parts(self, found: Found, rows: int) -> Matrix:
        """Each column's share of the gaps to the neighbours, or 0 in a row that has none."""
        gaps = np.zeros((rows, found.rows.shape[1]))
        found.write_parts(self.tree, np.ones(len(found.rows)), gaps)
        parts, owners = np.zeros((len(gaps), len(self.views.centre))), owners_of(self.views)
        np.add.at(parts.T, owners, gaps.T)
        return parts

    def task_rows(self, rows: int | None, jobs: int) -> int:
        return holding.task_rows(self.tree, _NEIGHBOURS, rows, jobs)

    def check(self, width: int) -> None:
        check_views(self.views, width)
        features = len(owners_of(self.views))
        square = self.mixing.shape in ((0, 0), (features, features))
        expect(square and np.isfinite(self.mixing).all(), "its metric is not valid")
        counted = len(self.sparseness) == len(self.tree.rows) and self.held.copies.sum() > 1
        expect(counted and (self.sparseness > 0).all(), "its held rows are not valid")
        self.standard.check()

    def _held_out(self, training: Training, held: Integers, places: Integers) -> Floats:
        """Score each run of consecutive rows without its own rows.

        Rows that are close in time are often close in value, and a new row has no such neighbours.
        `places` says where in `self.held` each of the rows `held` is.
        """
        count = len(training.values)
        scores = np.empty(count)
        for start, stop in spans(count, max(count // _RUNS, 1)):
            copies = np.bincount(places[(held < start) | (held >= stop)])
            left = np.flatnonzero(copies)
            rows = HeldRows(self.held.rows[left], copies[left], self.held.metric)
            others: Any = replace(self, held=rows, sparseness=self.sparseness[left])
            scores[start:stop] = training.score(others, training.values[start:stop])
        return scores

    @cached_property
    def tree(self) -> Tree:
        return indexing.tree_of(self.held, len(owners_of(self.views)), usable_cores())

    @cached_property
    def _sparseness(self) -> Floats:
        return self.sparseness[self.tree.rank]


class _Graph(NamedTuple):
    tree: Tree  # of the distinct rows
    places: Integers  # of each row in the tree
    nearest: Neighbours  # of each of the tree's rows, without itself

    @classmethod
    def of(cls, rows: Matrix, jobs: int) -> Self:
        tree, places = indexing.index_rows(rows + 0.0, False, jobs)
        lists = search.own_neighbours(tree, min(_NEIGHBOURS + 1, len(rows)), jobs)
        return cls(tree, places, Neighbours(lists.distances[:, 1:], lists.rows[:, 1:]))


def _learn_metric(rows: Matrix, jobs: int) -> Matrix:
    """Whiten the gaps between neighbours, so that a direction in which they agree counts more.

    The symmetric root keeps each coordinate close to one feature, which the reasons rely on.
    """
    if (width := rows.shape[1]) > min(_MOST_MIXED, len(rows) / 10):
        return np.empty((0, 0))
    tree, _, nearest = _Graph.of(rows, jobs)
    gaps = (tree.rows[nearest.rows] - tree.rows[:, None]) * np.sqrt(tree.copies)[:, None, None]
    gaps = gaps.reshape(-1, width)
    variances, axes = np.linalg.eigh(gaps.T @ gaps / len(gaps))
    ridge = width / len(rows) * variances.mean() + 1e-8
    return (axes / np.sqrt(variances + ridge)) @ axes.T


def _mixed(features: Features, views: Views, mixing: Matrix) -> Matrix:
    features = np.ascontiguousarray(features[:, len(views.centre) :])
    if not mixing.size:
        return features.astype(float)
    kernels.mix(features, mixing, rows := np.empty(features.shape))
    return rows


def _means(values: Matrix) -> Floats:
    return np.add.reduce(values.T.copy()) / values.shape[1]


def _distances(nearest: Neighbours, sparseness: Floats) -> Floats:
    return _means(nearest.distances) / np.sqrt(_means(sparseness[nearest.rows]))
