"""The factor of a covariance, and the columns that add nothing to it."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.cholesky import factorise
from fastanom.stats.rounding import rounding_steps

_STEPS_PER_CALL = 128  # so that Ctrl-C works soon, even with thousands of columns
_REFINING_VALUES = 2**22
_FACTOR_ERROR = 1e-9  # of the columns' spread


class Cholesky(NamedTuple):
    """covariance = lower @ lower.T, where lower[free] is triangular."""

    lower: Matrix
    free: Integers
    bound: Integers  # constant, or dependent on the free columns

    @classmethod
    def of(cls, covariance: Matrix) -> "Cholesky":
        width = len(covariance)
        order, left = np.empty(width, np.int64), np.empty(width)
        lower = np.empty((width, -(-width // 8) * 8))
        rank = 0
        for asked in range(_STEPS_PER_CALL, width + _STEPS_PER_CALL, _STEPS_PER_CALL):
            rank = factorise(covariance, order, lower, left, rank, _STEPS_PER_CALL)
            if rank < asked:
                break
        return cls(lower[:, :rank], order[:rank], order[rank:])

    def relations(self) -> Matrix:
        """Each column as a weighted sum of the free ones."""
        return np.linalg.solve(self.lower[self.free].T, self.lower.T).T.astype(np.float64)

    def residuals(self, mean: Floats, rows: Matrix) -> Matrix:
        """How far each row's bound columns lie from what its free ones imply."""
        return (rows - mean) @ self._residual_weights()

    def _residual_weights(self) -> Matrix:
        weights = np.zeros((len(self.lower), len(self.bound)))
        weights[self.free] = -self.relations()[self.bound].T
        weights[self.bound, np.arange(len(self.bound))] = 1
        return weights

    def refined(self, mean: Floats, rows: Matrix) -> "Cholesky":
        """Free the bound columns that stray from their relation by more than the rows' rounding.

        A covariance holds squares, which lose half the digits. So the start and end times of short
        events over a year look like one column there, though the rows still show the difference.
        """
        lower, free, bound = self
        if not lower[bound].any():
            return self
        rows = rows[:: rows.size // _REFINING_VALUES + 1]
        rests, weights = self.residuals(mean, rows), self._residual_weights()
        noise = rounding_steps(rows) + _FACTOR_ERROR * np.abs(rows - mean).mean(axis=0)
        rests[:, rests.std(axis=0) <= noise @ np.abs(weights)] = 0
        more = Cholesky.of(rests.T @ rests / max(len(rows) - 1, 1))
        added = np.zeros((len(lower), more.free.size))
        added[bound] = more.lower
        return Cholesky(
            np.hstack([lower, added]), np.append(free, bound[more.free]), bound[more.bound]
        )
