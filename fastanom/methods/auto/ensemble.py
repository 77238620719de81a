"""The ensemble: robust ellipsoids and a density, fitted on one sample and scored in one pass."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastanom.features.encoder import LevelTable
from fastanom.io.aligned import aligned_zeros
from fastanom.io.blocks import matrix_block
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Array2D, Flags, Floats, Integers, Matrix
from fastanom.kernels.auto import members as kernels
from fastanom.kernels.auto import parts
from fastanom.kernels.auto.members import PANEL, STRIP, Layer, Members
from fastanom.kernels.auto.parts import LANES
from fastanom.kernels.auto.views import Features, Views
from fastanom.kernels.codes import BLANK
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
from fastanom.methods.auto.views import (
    check_views,
    features_of,
    learn_views,
    owners_of,
    select_views,
)
from fastanom.model.protocols import ScoreByLevel
from fastanom.records import record
from fastanom.stats.trees import offsets

MOST_COLUMNS_TOGETHER = 128  # A wider table has ellipsoids for each run of so many.

_KNOTS = 13
_FINE = Trimming(0.05, ridge=1e-6)  # finds the rows that break a relation, however exact it is
_COARSE = Trimming(0.25, ridge=0.1)  # cannot be pulled along by a far cluster
_NO_WINNERS, _NO_LEVELS = np.empty(0, np.int64), np.empty((0, 0), np.uint32)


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
        _score(self.views, self._members, block, _NO_LEVELS, out, winners)

    def by_level(self, tables: Sequence[LevelTable]) -> ScoreByLevel:
        """`score`, with each level's part in every distance looked up and not worked out."""
        width, owners = len(self.views.centre), owners_of(self.views)
        is_given = np.ones(width, np.bool_)
        parts = []
        for first, table in tables:
            rows, own = np.zeros((len(table), width)), np.zeros(width, np.bool_)
            own[first : first + table.shape[1]] = True
            rows[:, own], is_given[own] = table, False
            features = features_of(self.views, matrix_block(rows)).astype(float)
            z, seen = features[:, :width] * own, features[:, width:][:, own[owners]]
            whitened = (z[:, e.columns] @ white.T for e, white in self._whitenings)
            lengths = np.square(seen).sum(axis=1, keepdims=True)
            parts.append(
                np.hstack([*whitened, lengths - 2 * seen @ self._centres(PANEL).T[own[owners]]])
            )
            parts[-1][np.isnan(table).any(axis=1)] = np.nan
        firsts = offsets(np.array([*map(len, parts)]))[:-1] - BLANK
        views = select_views(self.views, is_given)
        table = _padded(np.concatenate(parts, dtype=np.float32).T, STRIP).T
        members = self._members_of(is_given, _aligned(table))

        def score(block: Block, levels: Sequence[Integers], out: Floats) -> None:
            places = np.zeros((len(levels), block.rows + 3), np.uint32)
            for own, first, row in zip(levels, firsts, places, strict=True):
                np.add(own, first, row[: block.rows], casting="unsafe")
            _score(views, members, block, places, out)

        return score

    def explain(self, block: Block, out: Matrix, blank: Array2D[np.bool_]) -> Floats:
        """Fill in the parts in the distance of each row's highest member. Returns the scores."""
        scores, winners = np.empty(block.rows), np.empty(block.rows, np.int64)
        self.score(block, scores, winners)
        features, out[:] = features_of(self.views, block), 0
        for member in np.flatnonzero(np.bincount(winners)):
            rows = np.flatnonzero(winners == member)
            if member < len(self.ellipsoids):
                own, precision = self.ellipsoids[member], self._precisions[member]
                parts.ellipsoid_parts(features, rows, own.first, blank, own.mean, precision, out)
            else:
                _, shares, bandwidth, _ = self.density
                centres, shares = _aligned(self._centres(LANES).T), _padded(shares, LANES)
                owners = owners_of(self.views)
                parts.density_parts(features, rows, centres, shares, bandwidth, owners, out)
        return scores

    def check(self, width: int) -> None:
        check_views(self.views, width)
        expect(self.ellipsoids, "it has no ellipsoid")
        for ellipsoid in self.ellipsoids:
            ellipsoid.check(width)
        self.density.check(len(owners_of(self.views)))

    @cached_property
    def _whitenings(self) -> list[tuple[TrimmedEllipsoid, Matrix]]:
        return [(own, _padded(whitening(own.covariance), PANEL)) for own in self.ellipsoids]

    @cached_property
    def _precisions(self) -> list[Matrix]:
        return [_aligned(_padded(white.T @ white, LANES).T) for _, white in self._whitenings]

    def _centres(self, multiple: int) -> Matrix:
        centres = self.density.centres
        return np.pad(centres, ((0, -len(centres) % multiple), (0, 0)), "edge")

    @cached_property
    def _members(self) -> Members:
        return self._members_of(
            np.ones(len(self.views.centre), np.bool_), np.empty((0, 0), np.float32)
        )

    def _members_of(self, is_given: Flags, by_level: Features) -> Members:
        """The kernel's form, for a block that has only the columns `is_given`."""
        widest = max(int(is_given[own.columns].sum()) for own in self.ellipsoids)
        weights, biases, reach, spans = [], [], [], []
        for own, white in self._whitenings:
            given = np.flatnonzero(is_given[own.columns])
            weights.append(np.pad(white[:, given], ((0, 0), (0, widest - len(given)))))
            biases.append(-white @ own.mean)
            reach.append(given.searchsorted(np.arange(0, len(white), PANEL) + PANEL))
            spans.append((np.count_nonzero(is_given[: own.first]), len(white)))
        _, shares, bandwidth, standard = self.density
        centres, seen = self._centres(PANEL), is_given[owners_of(self.views)]
        lengths = np.square(centres).sum(axis=1) + bandwidth
        return Members(
            _layer(np.concatenate(weights), np.concatenate(biases), np.concatenate(reach)),
            np.array(spans, np.int64),
            _layer(-2 * centres[:, seen], lengths, np.full(len(centres) // PANEL, seen.sum())),
            _padded(shares, PANEL).astype(np.float32),
            np.array([*(own.standard for own in self.ellipsoids), standard], np.float32),
            by_level,
        )


def _score(
    views: Views,
    members: Members,
    block: Block,
    levels: Array2D[np.uint32],
    out: Floats,
    winners: Integers = _NO_WINNERS,
) -> None:
    kernels.score(block, levels, views, members, kernels.room_for(views, members), out, winners)


def _fit_ellipsoids(
    features: Features, width: int, how: Trimming, weight: float
) -> list[tuple[TrimmedEllipsoid, Floats]]:
    runs = np.array_split(np.arange(width), -(-width // MOST_COLUMNS_TOGETHER))
    return [
        fit_ellipsoid(features[:, run[0] : run[-1] + 1].astype(float), int(run[0]), how, weight)
        for run in runs
    ]


def _layer(weights: Matrix, bias: Floats, reach: Integers) -> Layer:
    return Layer(weights.astype(np.float32, order="C"), bias.astype(np.float32), reach)


def _padded(rows: NDArray[Any], multiple: int) -> NDArray[Any]:
    return np.concatenate([rows, np.zeros((-len(rows) % multiple, *rows.shape[1:]), rows.dtype)])


def _aligned(matrix: NDArray[Any]) -> NDArray[Any]:
    np.copyto(copy := aligned_zeros(matrix.shape, matrix.dtype), matrix)
    return copy
