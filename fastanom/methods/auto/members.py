"""The members of `Auto`: robust ellipsoids, and a density around centres of several rows."""

import math
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Flags, Floats, Matrix
from fastanom.kernels.auto.views import Features
from fastanom.kernels.concentration import Regularizer
from fastanom.methods.auto.views import FEWEST_ROWS
from fastanom.stats.concentration import concentrate, variance_floors
from fastanom.stats.sample import among_lowest

_OUTLYING = 12  # deviations beyond the median distance. Such a row need have no gross cell.
_C_STEPS = 2
_CLUSTER_GAP = 1.15  # the least ratio of the distances on the two sides of a clear gap
_CLUSTER_RADIUS = 0.3  # of a cluster's distance from the centre
_CENTRES = 32
_BANDWIDTH = 0.5  # times the usual squared distance between a row and a centre
_SPARSE_SHARE = 0.25  # The rows in the sparsest places give their centres no weight.


class Standard(NamedTuple):
    """From a member's distance to its score, so that the members can be compared."""

    usual: float  # the median distance
    gain: float  # 1 over the distances' deviation
    weight: float

    @classmethod
    def of(cls, distances: Floats, least_deviation: float, weight: float) -> Self:
        """The deviation is measured far out, near a usual limit, but without the outlying rows."""
        median = float(np.quantile(distances, 0.5, method="lower"))

        def deviation(among: Floats, share: float) -> float:
            beyond = float(np.quantile(among, share, method="lower")) - median
            return max(beyond / NormalDist().inv_cdf(share), least_deviation)

        ordinary = distances <= median + _OUTLYING * deviation(distances, 0.75)
        return cls(median, 1 / deviation(distances[ordinary], 0.98), weight)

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


def fit_ellipsoid(
    z: Matrix, first: int, how: Trimming, weight: float
) -> tuple[TrimmedEllipsoid, Floats]:
    """Refit a few times on all but the share `trim` of the rows that fit worst (C-steps).

    The first step goes by the distance from the medians. Also returns the rows' distances.
    """
    count, width = z.shape
    shrinkage = min(width / count, 1) ** 2  # With as many columns as rows, no correlation counts.
    floors = variance_floors(z, np.zeros(width))
    floors[~z.any(axis=0)] = 1 / (2 * math.log(2 * count))  # as if one row had a 1
    regularizer = Regularizer(1.0, floors, np.zeros(width), how.ridge, shrinkage)
    support = among_lowest(np.square(z).sum(axis=1), math.ceil((1 - how.trim) * count))
    mean, covariance, squares = concentrate(z, support, _C_STEPS, regularizer)
    distances = np.sqrt(squares)
    standard = Standard.of(distances, 0.6, weight)  # Gaussian rows have a deviation of about 0.7.
    return TrimmedEllipsoid(first, mean, covariance, standard), distances


def far_cluster(z: Features, ellipsoid: TrimmedEllipsoid, distances: Floats) -> Flags:
    """The rows beyond a clear gap, if they are many and lie close together."""
    ordered, count = np.sort(distances), len(distances)
    # The gap has 5% to 25% of the rows beyond it, and up to 0.5% may stray into it.
    below = np.arange(3 * count // 4 - 1, 19 * count // 20)
    inner = np.fmax(ordered[below], ellipsoid.standard.usual + 1)  # Tied rows can be at 0.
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
    for _ in range(2):  # Otherwise a centre among anomalies would make them look normal.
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
