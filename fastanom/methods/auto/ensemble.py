"""The ensemble: robust ellipsoids and a density, fitted on one sample and scored in one pass."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Array2D, Floats, Integers, Matrix
from fastanom.kernels.auto import members as kernels
from fastanom.kernels.auto import parts
from fastanom.kernels.auto.members import PANEL, Layer, Members
from fastanom.kernels.auto.views import Features, Views
from fastanom.kernels.tiles import Block
from fastanom.methods.auto.members import (
    Density,
    TrimmedEllipsoid,
    Trimming,
    far_cluster,
    fit_density,
    fit_ellipsoid,
    whitening,
)
from fastanom.methods.auto.views import check_views, features_of, learn_views, owners_of
from fastanom.records import record

MOST_COLUMNS_TOGETHER = 128  # A wider table has ellipsoids for each run of so many.

_KNOTS = 13
_FINE = Trimming(0.05, ridge=1e-6)  # finds the rows that break a relation, however exact it is
_COARSE = Trimming(0.25, ridge=0.1)  # cannot be pulled along by a far cluster
_NO_WINNERS = np.empty(0, np.int64)


class Weights(NamedTuple):
    """What each member's score is multiplied by."""

    fine: float
    coarse: float
    density: float


@record
class Ensemble:
    views: Views
    ellipsoids: list[TrimmedEllipsoid]  # the fine ones, and then as many coarse ones
    density: Density

    @classmethod
    def fit(cls, rows: Matrix, sample: Matrix, weights: Weights) -> Self:
        """Learn from `rows`, which are some or all of `sample`, in a random order."""
        views, features = learn_views(rows, sample, _KNOTS)
        coarse = _fit_ellipsoids(features, rows.shape[1], _COARSE, weights.coarse)
        far = np.logical_or.reduce([far_cluster(features, *fit) for fit in coarse])
        if 0 < far.mean() <= _COARSE.trim:
            views, features = learn_views(rows[~far], sample, _KNOTS)
            coarse = _fit_ellipsoids(features, rows.shape[1], _COARSE, weights.coarse)
        fine = _fit_ellipsoids(features, rows.shape[1], _FINE, weights.fine)
        density = fit_density(features[:, rows.shape[1] :], weights.density)
        return cls(views, [ellipsoid for ellipsoid, _ in fine + coarse], density)

    def score(self, block: Block, out: Floats, winners: Integers = _NO_WINNERS) -> None:
        kernels.score(block, self.views, self._members, out, winners)

    def explain(self, block: Block, out: Matrix, blank: Array2D[np.bool_]) -> Floats:
        """Fill in the parts in the distance of each row's highest member. Returns the scores."""
        scores, winners = np.empty(block.rows), np.empty(block.rows, np.int64)
        self.score(block, scores, winners)
        features, width = features_of(self.views, block), out.shape[1]
        out[:] = 0
        for member in np.flatnonzero(np.bincount(winners)):
            rows = np.flatnonzero(winners == member)
            if member < len(self.ellipsoids):
                own = self.ellipsoids[member]
                columns, found = own.columns, np.empty((len(rows), len(own.mean)))
                z, precision = features[rows, columns], self._precisions[member]
                parts.ellipsoid_parts(z, blank[rows, columns], own.mean, precision, found)
            else:
                centres, shares, bandwidth, _ = self.density
                columns, found = slice(width), np.empty((len(rows), width))
                owners, centres = owners_of(self.views), centres.T.copy()
                parts.density_parts(
                    features[rows, width:], centres, shares, bandwidth, owners, found
                )
            out[rows, columns] = found
        return scores

    def check(self, width: int) -> None:
        check_views(self.views, width)
        expect(self.ellipsoids, "it has no ellipsoid")
        for ellipsoid in self.ellipsoids:
            ellipsoid.check(width)
        self.density.check(len(owners_of(self.views)))

    @cached_property
    def _precisions(self) -> list[Matrix]:
        return [(white := whitening(own.covariance)).T @ white for own in self.ellipsoids]

    @cached_property
    def _members(self) -> Members:
        widest = max(len(own.mean) for own in self.ellipsoids)
        weights, biases = [], []
        for own in self.ellipsoids:
            white, padding = whitening(own.covariance), -len(own.mean) % PANEL
            weights.append(np.pad(white, ((0, padding), (0, widest - len(white)))))
            biases.append(np.pad(-white @ own.mean, (0, padding)))
        centres, shares, bandwidth, standard = self.density
        padding = -len(shares) % PANEL
        centres = np.pad(centres, ((0, padding), (0, 0)), "edge")
        standards = [*(own.standard for own in self.ellipsoids), standard]
        return Members(
            _layer(np.concatenate(weights), np.concatenate(biases)),
            np.ravel([(own.columns.start, own.columns.stop) for own in self.ellipsoids]),
            _layer(-2 * centres, np.square(centres).sum(axis=1) + bandwidth),
            np.pad(shares, (0, padding)).astype(np.float32),
            np.array(standards, np.float32),
        )


def _fit_ellipsoids(
    features: Features, width: int, how: Trimming, weight: float
) -> list[tuple[TrimmedEllipsoid, Floats]]:
    runs = np.array_split(np.arange(width), -(-width // MOST_COLUMNS_TOGETHER))
    return [
        fit_ellipsoid(features[:, run[0] : run[-1] + 1].astype(float), int(run[0]), how, weight)
        for run in runs
    ]


def _layer(weights: Matrix, bias: Floats) -> Layer:
    return Layer(weights.astype(np.float32, order="C"), bias.astype(np.float32))
