"""Finds the columns that need special care in a robust fit.

Trimming can erase a column's rare values, and one placeholder row can make columns look dependent.
"""

import math
from typing import NamedTuple

import numpy as np

from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.methods.hotelling.ellipsoid import Ellipsoid
from fastanom.methods.hotelling.mcd import moments_of
from fastanom.stats.cholesky import Cholesky
from fastanom.stats.moments import Moments
from fastanom.stats.sample import among_lowest

_FAR_OUT = 100  # times the median distance of a column's other values from its mode
_ROWS_FOR_THE_MODE = 255


class Screen(NamedTuple):
    centre: Floats  # This and `shape` are a start that no gross error has spoilt.
    shape: Matrix
    cholesky: Cholesky  # of `shape`
    free: Integers  # the columns that are neither constant nor dependent, in order
    floor: Floats  # the least variance that the fit may give each of those
    lone: Flags  # the rows without which a column would be constant

    @classmethod
    def of(cls, sample: Matrix, overall: Moments, gross: Flags, trim: float, jobs: int) -> "Screen":
        centre, shape = _start(sample, overall, gross, trim, jobs)
        cholesky, lone = Cholesky.of(shape), np.zeros(len(sample), np.bool_)
        floor, variances = np.zeros(len(centre)), overall.covariance.diagonal()
        for column, mode in _modes(sample).items():
            others = np.flatnonzero(sample[:, column] != mode)
            if 2 * len(others) <= len(sample):
                gaps = sample[others, column] - mode
                floor[column] = _variance_floor(gaps, len(sample), variances[column])
            lone[others] |= len(others) == 1 and overall.count == len(sample)
        free = np.sort(cholesky.free)
        return cls(centre, shape, cholesky, free, floor[free], lone)

    def free_start(self) -> Ellipsoid:
        return Ellipsoid.full(self.centre[self.free], self.shape[np.ix_(self.free, self.free)])

    def with_bound_columns(self, mean: Floats, covariance: Matrix) -> tuple[Floats, Matrix]:
        """Extend a fit of the free columns. The others follow them as they do on all rows."""
        follow = self.cholesky.relations()[:, np.argsort(self.cholesky.free)]
        shift = follow @ (mean - self.centre[self.free])
        return self.centre + shift, follow @ covariance @ follow.T


def _start(
    sample: Matrix, overall: Moments, gross: Flags, trim: float, jobs: int
) -> tuple[Floats, Matrix]:
    """A mean and a covariance with the same constants and relations as all the rows have.

    The overall covariance would do, but one placeholder row such as 999999999 makes its columns
    look dependent. So it is scaled down to the central rows' covariance, and added to that.
    """
    covariance = overall.covariance
    spread = Ellipsoid.diagonal(overall.mean, covariance.diagonal())
    distances = Rows.of(sample, jobs).fill(spread.score, "Trimming")
    distances[gross] = np.inf
    count = max(round((1 - trim) * len(sample)), 2)
    central = moments_of(sample, among_lowest(distances, count), jobs)
    variances = central.covariance.diagonal()
    weight = np.min(variances[variances > 0] / covariance.diagonal()[variances > 0], initial=1.0)
    return central.mean, central.covariance + weight * covariance


def _modes(sample: Matrix) -> dict[int, float]:
    """The columns that may be one value in half of the rows, and that value."""
    rows = np.random.default_rng(0).integers(len(sample), size=_ROWS_FOR_THE_MODE)
    # In a few sorted rows, such a value lies at the one-third or the two-thirds position.
    ordered, modes = np.sort(sample[rows], axis=0), dict[int, float]()
    for values in ordered[[_ROWS_FOR_THE_MODE // 3, 2 * _ROWS_FOR_THE_MODE // 3]]:
        common = np.flatnonzero((ordered == values).mean(axis=0) > 0.4)
        modes |= {column: values[column] for column in common.tolist()}
    return modes


def _variance_floor(gaps: Floats, rows: int, variance: float) -> float:
    """The least variance of a column that is mostly one value, which trimming would set to 0.

    `gaps` are the distances of its other values from that one. The floor is the overall `variance`,
    with a huge gap capped so that it cannot mask the others. If several gaps are all the same, as
    in a 0/1 column, they score at most -2 log(share), like an equally rare Gaussian value.
    """
    share, sizes = len(gaps) / rows, np.sort(np.abs(gaps))
    if len(sizes) and sizes[-1] > (farthest := sizes[(len(sizes) - 1) // 2] * _FAR_OUT):
        variance = share * np.mean(np.minimum(sizes, farthest) ** 2)
    if len(gaps) > 1 and (gaps == gaps[0]).all() and share < 0.25:
        variance = max(variance, gaps[0] ** 2 / (-2 * math.log(share)))
    return variance
