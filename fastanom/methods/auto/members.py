"""The members of `Auto`: robust ellipsoids, and a density around centres of several rows."""

import math
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Flags, Floats, Matrix
from fastanom.kernels.auto.views import Features
from fastanom.methods.auto.views import FEWEST_ROWS

_GROSS = 12  # deviations beyond the median distance
_C_STEPS = 3
_MOST_RARE_SIZE = 1000
_CLUSTER_GAP, _CLUSTER_RADIUS = 1.15, 0.3  # as ratios to the distance from the other rows
_CENTRES = 32
_BANDWIDTH = 0.5  # times the usual squared distance between a row and a centre
_SPARSE_SHARE = 0.25  # of the rows, which give the centres no weight


class Standard(NamedTuple):
    """From a member's distance to its score, so that the members can be compared."""

    usual: float  # the median distance
    gain: float  # 1 over the distances' deviation
    weight: float

    @classmethod
    def of(cls, distances: Floats, least_deviation: float, weight: float) -> Self:
        """The deviation is taken far out, near a usual limit, but without the gross outliers."""
        ordered = np.sort(distances)

        def deviation(rows: int, share: float) -> float:
            beyond = float(ordered[int(share * (rows - 1))]) - median
            return max(beyond / NormalDist().inv_cdf(share), least_deviation)

        median = float(ordered[(len(ordered) - 1) // 2])
        ordinary = ordered.searchsorted(median + _GROSS * deviation(len(ordered), 0.75), "right")
        return cls(median, 1 / deviation(int(ordinary), 0.98), weight)

    def scores(self, distances: Floats) -> Floats:
        """1 plus the deviations beyond the median. Below that it flattens, to stay above 0."""
        beyond = (distances - self.usual) * self.gain
        size = np.abs(beyond) + 1
        return self.weight * np.where(beyond < 0, 1 / size, size)

    def check(self) -> None:
        expect(all(0 <= figure < math.inf for figure in self), "a member's scale is not valid")


class Trimming(NamedTuple):
    trim: float  # the share of the rows that a fit leaves out
    ridge: float  # the share of each variance that is added to it


class TrimmedEllipsoid(NamedTuple):
    """A mean and covariance of some standardised columns, from column `first` on."""

    first: int
    mean: Floats
    covariance: Matrix
    standard: Standard

    @property
    def columns(self) -> slice:
        return slice(self.first, self.first + len(self.mean))

    def check(self, width: int) -> None:
        count = len(self.mean)
        inside = 0 <= self.first < self.first + count <= width
        expect(inside and self.covariance.shape == (count, count), "an ellipsoid is misshapen")
        finite = np.isfinite(self.mean).all() and np.isfinite(whitening(self.covariance)).all()
        expect(finite, "an ellipsoid is not valid")
        self.standard.check()


class Density(NamedTuple):
    """A mixture with a heavy-tailed bump around each centre."""

    centres: Matrix
    shares: Floats
    bandwidth: float
    standard: Standard

    def check(self, features: int) -> None:
        count = len(self.shares)
        expect(count and self.centres.shape == (count, features), "its centres are misshapen")
        positive = (self.shares > 0).all() and 0 < self.bandwidth < math.inf
        expect(positive and np.isfinite(self.centres).all(), "its density is not valid")
        self.standard.check()


def whitening(covariance: Matrix) -> Matrix:
    """The lower triangular matrix that makes rows with this covariance uncorrelated."""
    return np.tril(np.linalg.inv(np.linalg.cholesky(covariance)))


def _variance_floors(z: Matrix) -> Floats:
    """For a column that is mostly 0: the variance at which another value scores its surprisal.

    Trimming would leave such a column no variance, and every other value would then be an outlier.
    """
    floors, shares = np.zeros(z.shape[1]), np.count_nonzero(z, axis=0) / len(z)
    for column in np.flatnonzero(shares < 0.5):
        # The median of these sizes is 1. They are capped, so that a gross one cannot mask others.
        sizes = np.abs(z[z[:, column] != 0, column]).clip(max=_MOST_RARE_SIZE)
        share = max(shares[column], 1 / len(z))
        floors[column] = (np.mean(sizes**2) if sizes.size else 1) / (-2 * math.log(share / 2))
    return floors


def fit_ellipsoid(
    z: Matrix, first: int, how: Trimming, weight: float
) -> tuple[TrimmedEllipsoid, Floats]:
    """Refit a few times on all but the share `trim` of the rows that fit worst (C-steps).

    The first step goes by the distance from the medians. Also returns the rows' distances.
    """
    (count, width), (trim, ridge), floors = z.shape, how, _variance_floors(z)
    last = math.ceil((1 - trim) * count) - 1
    shrinkage = min(width / count, 1) ** 2  # With as many columns as rows, no correlation counts.
    # A far cluster shows in the sum over the columns, or else in the largest of them.
    gaps = z * z
    starts = np.array([gaps.sum(axis=1), gaps.max(axis=1)])
    squares = (starts / (np.partition(starts, last)[:, [last]] + 1e-9)).max(axis=0)
    for _ in range(_C_STEPS):
        kept = z[squares <= np.partition(squares, last)[last]]
        mean = kept.mean(axis=0)
        kept -= mean
        covariance = kept.T @ kept / len(kept)
        variances = covariance.diagonal().copy()
        covariance *= 1 - shrinkage
        np.fill_diagonal(covariance, np.fmax(variances, floors) + ridge * np.fmax(variances, 1))
        white = (z - mean) @ whitening(covariance).T
        squares = np.einsum("ij,ij->i", white, white)
    distances = np.sqrt(squares)
    standard = Standard.of(distances, 0.6, weight)  # Gaussian rows have about 0.7.
    return TrimmedEllipsoid(first, mean, covariance, standard), distances


def far_cluster(z: Features, ellipsoid: TrimmedEllipsoid, distances: Floats) -> Flags:
    """The rows beyond a clear gap, if they are many and lie close together."""
    ordered, count = np.sort(distances), len(distances)
    below = np.arange(3 * count // 4 - 1, 19 * count // 20)
    inner = np.fmax(ordered[below], ellipsoid.standard.usual + 1)  # Ties leave gaps further in.
    ratios = ordered[below + 1 + count // 200] / inner
    if ratios.max(initial=0) > _CLUSTER_GAP:
        far = distances > inner[ratios.argmax()] * math.sqrt(ratios.max())
        rows = z[far, ellipsoid.columns]
        white = (rows - np.median(rows, axis=0)) @ whitening(ellipsoid.covariance).T
        if np.median(np.linalg.norm(white, axis=1)) < _CLUSTER_RADIUS * np.median(distances[far]):
            return far
    return np.zeros(count, np.bool_)


def fit_density(rows: Features, weight: float) -> Density:
    """Place the centres among the rows, which come in a random order."""
    centres = rows[: max(min(_CENTRES, len(rows) // (FEWEST_ROWS + 1)), 1)]
    for _ in range(2):  # Lloyd's steps
        nearest = _squared_distances(rows, centres).argmin(axis=1)
        sizes = np.bincount(nearest)
        large = np.flatnonzero(sizes >= min(FEWEST_ROWS, sizes.max()))
        centres = ((nearest == large[:, None]) / sizes[large, None]).astype(np.float32) @ rows
    shares = sizes[large] / sizes[large].sum()
    squares = _squared_distances(rows, centres).astype(float)
    bandwidth = _BANDWIDTH * (float(np.median(squares @ shares)) + 1e-3)
    bumps = np.square(np.square(bandwidth / (squares + bandwidth)))
    nearest = bumps.argmax(axis=1)
    for _ in range(2):  # Rows in sparse places give up their share, or anomalies would keep theirs.
        density = bumps @ shares
        dense = density >= np.sort(density)[int(_SPARSE_SHARE * len(bumps))]
        shares = np.bincount(nearest[dense], minlength=len(centres)) / dense.sum()
    distances = math.sqrt(bandwidth) * (bumps @ shares + 1e-300) ** -0.125
    standard = Standard.of(distances, 0.045 * math.sqrt(bandwidth), weight)
    return Density(centres[shares > 0].astype(float), shares[shares > 0], bandwidth, standard)


def _squared_distances(rows: Features, centres: Features) -> Features:
    squares = rows @ (-2 * centres.T)
    squares += np.einsum("ij,ij->i", centres, centres)
    squares += np.einsum("ij,ij->i", rows, rows)[:, None]
    return np.maximum(squares, 0, out=squares)
