"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), as a clustering and as a detector."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from fastanom.errors import NotFittedError, check_integer, check_number
from fastanom.estimator import parameters
from fastanom.io.arrow import arrow_array
from fastanom.io.model_file import expect
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.tiles import Block
from fastanom.methods.neighbours import clusters, indexing, search
from fastanom.methods.neighbours.clusters import NOISE, Cores
from fastanom.methods.neighbours.holding import (
    MAX_NEIGHBOURS,
    NeighbourDetector,
    Own,
    look_up,
    probe_rows,
)
from fastanom.methods.neighbours.space import Space
from fastanom.methods.records import Fit
from fastanom.methods.training import Training
from fastanom.stats import thresholds
from fastanom.stats.thresholds import Threshold
from fastanom.threads import thread_count

_TAIL_ROWS = 4096  # enough for p-values, where no limit depends on them


class ClusterModel(NamedTuple):
    space: Space
    cores: Cores

    def score(self, block: Block, out: Floats) -> None:
        self.assign(block, out)

    def assign(self, block: Block, out: Floats) -> Integers:
        """Fill in the scores. Return the cluster of each row's nearest core row, if in reach."""
        found = look_up(self.space, self.cores.tree, block, 1)
        scores = self.cores.scores(found.nearest.distances[:, 0])
        found.write_scores(scores, out)
        labels, within = np.full(block.rows, NOISE), scores <= 1
        labels[found.places[within]] = self.cores.labels[found.nearest.rows[within, 0]]
        return labels

    def explain(self, block: Block, out: Matrix) -> None:
        found = look_up(self.space, self.cores.tree, block, 1)
        found.write_parts(self.cores.tree, self.cores.scores(found.nearest.distances[:, 0]), out)

    def check(self, width: int) -> None:
        self.space.check(width)
        tree, labels, radius = self.cores
        indexing.check_tree(tree, width)
        expect(len(labels) == len(tree.rows) and (labels >= 0).all(), "it lacks cluster labels")
        expect(clusters.SHORTEST <= radius <= clusters.LONGEST, "its eps is out of range")


@parameters
class DBSCAN(NeighbourDetector[ClusterModel]):
    """Clusters the dense rows, and scores a row by its distance to the nearest core row over `eps`.

    So noise is what scores above 1. The search is exact, and memory does not depend on `eps`.

    Parameters:
        eps: The radius of a neighbourhood. By default, the one at which a share `alpha` of new
            rows would be noise.
        min_samples: The rows within `eps`, itself included, that make a row a core row.
        metric: "euclidean" or "manhattan".
        standardize: Scale each column to variance 1 first.
        max_samples: Fit on a uniform sample of at most this many rows. By default, on all.
    """

    eps: float | None = None
    min_samples: int = 5

    method = "dbscan"
    _model_type = ClusterModel
    _conventional_limit = 1.0

    def fit(self, data: Data, y: Any = None) -> Self:
        """Cluster the rows. With `max_samples`, a second pass labels those outside the sample."""
        source = open_source(data).replayable()
        if super().fit(source)._left_rows_out():

            def assign(chunk: Chunk) -> tuple[Floats, Integers]:
                scores = np.empty(chunk.block.rows)
                return scores, self._assign(chunk, scores, own=True)

            parts = zip(*self.bind(source).map(assign, "Labelling"), strict=True)
            self._own = Own(np.arange(self.fitted_.rows), *map(np.concatenate, parts))
        return self

    @property
    def eps_(self) -> float:
        """The radius that was given or chosen."""
        return self.model_.cores.radius / self.model_.space.unit

    @property
    def labels_(self) -> Integers:
        """The cluster of each input row: -1 for noise, and for a missing or infinite value."""
        own, rows = self._own_rows(), self.fitted_.rows
        labels = np.full(rows, NOISE)
        labels[own.positions] = own.labels
        return labels

    @property
    def core_sample_indices_(self) -> Integers:
        """The core rows' places in the input."""
        own = self._own_rows()
        return own.positions[own.scores == 0]

    def score_chunk(self, chunk: Chunk, out: Floats, own: bool) -> dict[str, pa.Array]:
        labels = self._assign(chunk, out, own)
        return {"cluster": arrow_array(labels, ~np.isnan(out))}

    def details(self) -> dict[str, Any]:
        tree, labels, _ = self.model_.cores
        return {
            "eps": self.eps_,
            "min_samples": int(self.min_samples),
            "clusters": int(labels.max(initial=NOISE)) + 1,
            "core_rows": int(tree.copies.sum()),
        }

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("min_samples", self.min_samples, 1, MAX_NEIGHBOURS)
        if self.eps is not None:
            check_number("eps", self.eps, 0, math.inf)

    def _list_length(self) -> int:
        return 0

    def _task_rows(self) -> int:
        return search.task_rows(self.model_.cores.tree, 1)

    def _learn(self, training: Training, rows: Rows) -> Fit[ClusterModel]:
        sample, jobs, least = training.sample, thread_count(self.n_jobs), int(self.min_samples)
        space, tree, places = self._hold(sample)
        sets_limit = self.eps is None or self._rate_is_asked
        wanted = (
            thresholds.sample_size(self.alpha, len(training.names)) if sets_limit else _TAIL_ROWS
        )
        probes = places[probe_rows(sample, wanted)]
        notes = []
        if self.eps is None:
            radius = clusters.choose_radius(tree, least, probes, self.alpha, jobs)
            notes.append(f"eps was chosen as {radius / space.unit:.6g}.")
        else:
            radius = min(max(float(self.eps) * space.unit, clusters.SHORTEST), clusters.LONGEST)
        found = clusters.Clustering(tree, radius, least, jobs)
        if not len(found.cores.labels):
            notes.append(f"No row has {least:,} rows within eps, so all are noise. Raise eps.")
        scores, labels = found.assign()
        held_out = found.left_out(probes)
        sampled = len(places) == self.max_samples and training.rows > 2 * len(places)
        self._own = Own(sample.positions, scores.take(places), labels.take(places))
        own = held_out if sampled else scores[probes]
        return Fit(ClusterModel(space, found.cores), held_out, own, notes)

    def _threshold(self, fit: Fit[ClusterModel], training: Training) -> Threshold:
        if self.eps is not None or self._fixed_limit is not None:
            return super()._threshold(fit, training)
        # eps was chosen so that the limit is 1, but for rounding and ties.
        limit = thresholds.empirical(fit.held_out, fit.own, self.alpha).limit
        scores = np.where(fit.held_out >= limit, np.maximum(fit.held_out, 1), fit.held_out)
        scores[fit.held_out == limit] = 1
        return thresholds.empirical(scores, fit.own, self.alpha)._replace(own_limit=1.0)

    def _assign(self, chunk: Chunk, out: Floats, own: bool) -> Integers:
        if not (own and self._own):
            return self.model_.assign(chunk.block, out)
        part, held, others, block = self._own.split(chunk)
        labels, scores = np.empty(len(out), np.int64), np.empty(len(others))
        if len(others):
            labels[others] = self.model_.assign(block, scores)
        out[held], out[others] = self._own.scores[part], scores
        labels[held] = self._own.labels[part]
        return labels

    def _own_rows(self) -> Own:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(self._why_not_fitted())
        if self._own is None:
            raise NotFittedError(
                "A model file does not keep the training rows' labels. Use fastanom.score, whose "
                "output has a cluster column."
            )
        if self._left_rows_out():
            raise NotFittedError(
                "With max_samples, only DBSCAN.fit labels every row. Call it, or use the cluster "
                "column in the output of fastanom.score."
            )
        return self._own

    def _left_rows_out(self) -> bool:
        return bool(self._own and self.max_samples == len(self._own.positions) < self.fitted_.rows)
