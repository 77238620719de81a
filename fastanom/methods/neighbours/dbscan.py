"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), as a clustering and as a detector."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np

from fastanom.errors import NotFittedError, check_integer, check_number
from fastanom.estimator import also_takes_x, parameters
from fastanom.io.model_file import expect
from fastanom.io.source import Source
from fastanom.io.sources.inputs import Data
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.neighbours.nearest import Neighbours
from fastanom.kernels.tiles import Block
from fastanom.limits import usable_cores
from fastanom.methods.neighbours import clusters, holding, indexing
from fastanom.methods.neighbours.clusters import Cores
from fastanom.methods.neighbours.holding import Holding, NeighbourDetector, NeighbourScorer, look_up
from fastanom.methods.neighbours.indexing import HeldRows
from fastanom.methods.neighbours.space import Space
from fastanom.model.model import NO_CLUSTER, KnownScores, Model
from fastanom.model.protocols import Fit, Method, Settings, Training
from fastanom.model.scan import Mask
from fastanom.records import record
from fastanom.stats import thresholds
from fastanom.stats.apart import Gap, apart_limit
from fastanom.stats.thresholds import Threshold

_TAIL_ROWS = 4096  # enough for p-values, where no limit depends on them


class ClusterState(NamedTuple):
    space: Space
    cores: HeldRows
    labels: Integers
    radius: float


@record
class ClusterScorer(NeighbourScorer):
    cores: Cores  # They are the rows in `tree`.

    state_type = ClusterState
    gap = Gap(offset=5.0)  # Core rows score 0 and noise over 1, so that step is not a gap.

    @property
    def eps(self) -> float:
        return self.cores.radius / self.space.unit

    def score(self, block: Block, out: Floats) -> Integers:
        """Also returns the cluster of each row's nearest core row, if that is in reach."""
        found = look_up(self.space, self.tree, block, 1)
        scores = self.scores_of(found.nearest)
        found.write_scores(scores, out)
        labels, within = np.full(block.rows, NO_CLUSTER), scores <= 1
        labels[found.places[within]] = self.cores.labels[found.nearest.rows[within, 0]]
        return labels

    def scores_of(self, nearest: Neighbours) -> Floats:
        return self.cores.scores(nearest.distances[:, 0])

    def explain_own(self, block: Block, scores: Floats) -> Matrix:
        """A training row's score is the same as a new one's."""
        self.explain(block, out := np.empty((block.rows, block.address.size)))
        return out

    def state(self) -> ClusterState:
        tree, labels, radius = self.cores
        labels = labels[indexing.held_order(tree)]
        return ClusterState(self.space, indexing.held_rows(tree), labels, radius)

    @classmethod
    def from_state(cls, state: ClusterState, width: int) -> Self:
        space, cores, labels, radius = state
        space.check(width)
        expect(len(labels) == len(cores.rows) and (labels >= 0).all(), "it lacks cluster labels")
        expect(clusters.SHORTEST <= radius <= clusters.LONGEST, "its eps is out of range")
        tree = indexing.tree_of(cores, width, usable_cores())
        return cls(space, tree, 1, Cores(tree, labels[tree.rank], radius))

    def details(self, names: Sequence[str], limit: float) -> dict[str, Any]:
        count = int(self.cores.labels.max(initial=NO_CLUSTER)) + 1
        return {"eps": self.eps, "clusters": count, "core_rows": int(self.tree.copies.sum())}


@parameters
class DBSCAN(NeighbourDetector):
    """Clusters the dense rows, and scores a row by its distance to the nearest core row over `eps`.

    So noise is what scores above 1. The search is exact, and memory does not depend on `eps`.

    Parameters:
        eps: The radius of a neighbourhood. By default, the one at which a share `alpha` of new
            rows would be noise.
        min_samples: The rows within `eps`, itself included, that make a row a core row.
        metric: "euclidean" or "manhattan".
        standardize: Scale each column to variance 1 first. By default, unless `eps` is given.
        max_samples: Fit on a uniform sample of at most this many rows. By default, on all.

    `fastanom.Detector` describes the other parameters.

    Example:
        >>> DBSCAN(eps=2, min_samples=2).fit([0, 1, 5, 6, 20]).labels_.tolist()
        [0, 0, 1, 1, -1]
    """

    eps: float | None = None
    min_samples: int = 5

    method = "dbscan"
    scorer_type = ClusterScorer

    _unlabelled: Source | None = None  # the training input, if `max_samples` left rows of it out

    @also_takes_x
    def fit(self, data: Data, y: Any = None) -> Self:
        """Cluster the rows. With `max_samples`, a second pass labels those outside the sample."""
        super().fit(data)._training_rows()
        return self

    def learn(
        self, source: Source, left_out: Iterable[str] = (), mask: Mask | None = None
    ) -> Model:
        """The second pass waits until the labels are asked for, so a job's memory stays bounded."""
        model = super().learn(source, left_out, mask)
        is_sampled = mask or (model.known and len(model.known.positions) == self.max_samples)
        self._unlabelled = source if is_sampled else None
        return model

    @property
    def eps_(self) -> float:
        """The radius that was given or chosen. With scaling, it is in standard deviations."""
        return cast(ClusterScorer, self.model_.scorer).eps

    @property
    def labels_(self) -> Integers:
        """The cluster of each input row: -1 for noise, and for an empty or infinite row."""
        known, labels = self._training_rows(), np.full(self.model_.rows, NO_CLUSTER)
        labels[known.positions] = known.clusters
        return labels

    @property
    def core_sample_indices_(self) -> Integers:
        """The core rows' places in the input."""
        known = self._training_rows()
        return known.positions[known.scores == 0]

    def details(self) -> dict[str, Any]:
        return super().details() | {"min_samples": int(self.min_samples)}

    def __getstate__(self) -> dict[str, Any]:
        if self._unlabelled:  # A source cannot be pickled.
            self._training_rows()
        return vars(self)

    def _training_rows(self) -> KnownScores:
        model = self._own_model
        if model.known is None:
            raise NotFittedError(
                "Only a fit from the rows themselves knows their labels, and a model file does "
                "not. Use fastanom.score, whose output has a cluster column."
            )
        if self._unlabelled is None:
            return model.known
        found = model.map(self._unlabelled, self._jobs, lambda each: (each.scores, each.clusters))
        scores, labels = map(np.concatenate, zip(*found, strict=True))
        known = KnownScores(np.arange(len(scores)), scores, labels, False, model.known.explain)
        self._own_model, self._unlabelled = replace(model, known=known), None
        return known

    def _method(self) -> Method:
        least = check_integer("min_samples", self.min_samples, 1, holding.MAX_NEIGHBOURS)
        eps = None if self.eps is None else check_number("eps", self.eps, 0, math.inf)
        how = self._holding(0, has_distance=eps is not None)
        fit, limit = partial(_fit, how, eps, least), None if eps is None else 1.0
        return how.method(fit)._replace(conventional_limit=limit)


def _fit(how: Holding, eps: float | None, least: int, training: Training) -> Fit:
    settings, notes = training.settings, []
    space, tree, places = held = how.hold(training)
    wanted = thresholds.sample_size(settings.alpha, len(training.names))
    rows = training.subsample(wanted if eps is None or settings.asks_for_rate else _TAIL_ROWS)
    if eps is None:
        radius = clusters.choose_radius(tree, least, places[rows], settings)
        units = " standard deviations. To give it, also give standardize=True" * how.standardize
        notes.append(f"eps was chosen as {radius / space.unit:.6g}{units}.")
    else:
        radius = min(max(eps * space.unit, clusters.SHORTEST), clusters.LONGEST)
    found = clusters.Clustering(tree, radius, least, settings.jobs)
    if not len(found.cores.labels):
        notes.append(f"No row has {least:,} rows within eps, so all are noise. Raise eps.")
    scorer = ClusterScorer(space, found.cores.tree, 1, found.cores)
    own, labels = found.assign()
    own, labels = own[places], labels[places]
    held_out = np.full(len(own), np.nan)
    held_out[rows] = found.left_out(places[rows])
    notes += holding.far_cluster_notes(training, held, own)
    # Rows with blanks get their scores adjusted, and then the limit must follow.
    rule = partial(_limit_of_1, settings) if eps is None and not training.has_blanks else None
    return Fit(scorer, held_out, own, notes, scorer.explain_own, labels, rule=rule)


def _above(scores: Floats, limit: float) -> int:
    return int(np.count_nonzero(np.isfinite(scores) & (scores > limit)))


def _limit_of_1(settings: Settings, held_out: Floats, own: Floats) -> Threshold:
    """eps was chosen so that the limit is 1, but for rounding and ties."""
    apart = math.inf if settings.asks_for_rate else apart_limit(held_out, ClusterScorer.gap)
    found = thresholds.empirical(held_out, own, settings.alpha, _above(held_out, apart))
    # eps was chosen before the lone rows got their high scores. If those exceed alpha, they count.
    if (limit := found.limit) > 2 and settings.asks_for_rate:
        return found._replace(own_limit=1.0)
    scores = np.where(held_out >= limit, np.maximum(held_out, 1), np.minimum(held_out, 1))
    scores[held_out == limit] = 1
    found = thresholds.empirical(scores, own, settings.alpha, _above(scores, max(apart, 1)))
    return found._replace(own_limit=1.0)
