"""Finds the constant and the dependent columns before a robust fit.

Trimming could make others look so, and so could one placeholder row.
"""

from typing import NamedTuple

import numpy as np

from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.methods.hotelling.ellipsoid import Ellipsoid
from fastanom.methods.hotelling.mcd import moments_of
from fastanom.stats.cholesky import Cholesky
from fastanom.stats.moments import Moments
from fastanom.stats.sample import among_lowest


class Screen(NamedTuple):
    centre: Floats  # This and `shape` are a start that no gross error has spoilt.
    shape: Matrix
    cholesky: Cholesky  # of `shape`
    free: Integers  # the columns that are neither constant nor dependent, in order

    @classmethod
    def of(cls, sample: Matrix, overall: Moments, gross: Flags, trim: float, jobs: int) -> "Screen":
        centre, shape = _start(sample, overall, gross, trim, jobs)
        cholesky = Cholesky.of(shape)
        return cls(centre, shape, cholesky, np.sort(cholesky.free))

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
