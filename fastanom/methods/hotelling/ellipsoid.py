"""The scorer of both Hotellings: a mean and a factored covariance."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastanom.features.gaussian import Gaussian
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.model_file import expect
from fastanom.kernels import mahalanobis
from fastanom.kernels.arrays import Array1D, Floats, Integers, Matrix, Scalar
from fastanom.kernels.cholesky import DEPENDENT
from fastanom.kernels.mahalanobis import BROKEN, PANEL, Factor
from fastanom.kernels.tiles import Block
from fastanom.methods.notes import constant_columns, named
from fastanom.model.protocols import Scorer
from fastanom.records import record
from fastanom.stats.apart import Gap
from fastanom.stats.cholesky import Cholesky

_EXACT = 1e-11  # A relation that holds to this share of a column's size is exact, but for rounding.
_CHECKED_ROWS = 4096


@record
class Ellipsoid(Scorer):
    """A mean and a covariance, which may be singular.

    A column is "bound" if it is constant or a weighted sum of other columns, and otherwise "free".
    T² is taken over the free columns. A row whose bound column has another value breaks a relation.
    """

    mean: Floats
    covariance: Matrix  # a single row of variances, if it is diagonal
    free: Integers
    bound: Integers
    lower: Matrix  # covariance = lower @ lower.T, with lower[free] triangular; empty if diagonal
    tolerance: Floats  # how far each bound column may stray; 0 for a constant

    gap = Gap(1.5)  # T² is the square of a distance.

    @classmethod
    def full(cls, mean: Floats, covariance: Matrix, rows: Matrix | None = None) -> Self:
        """Factor a full covariance. Sampled `rows` show which columns are really dependent."""
        cholesky = Cholesky.of(covariance)
        if rows is not None:
            cholesky = cholesky.refined(mean, rows)
        lower, free, bound = cholesky
        # The tolerance is ten times the spread that a dependent column may have.
        std = np.sqrt(np.maximum(covariance.diagonal()[bound], 0))
        tolerance = 10 * np.sqrt(DEPENDENT) * std
        if rows is not None and std.any():
            # One huge row would inflate it, so limit it by how far the rows really stray.
            rows = rows[:: len(rows) // _CHECKED_ROWS + 1]
            strays = cholesky.residuals(mean, rows).std(axis=0)
            inexact = strays > _EXACT * np.hypot(mean[bound], std)
            tolerance = np.where(inexact, np.minimum(tolerance, 10 * strays), tolerance)
        return cls(mean, covariance, free, bound, np.ascontiguousarray(lower), tolerance)

    @classmethod
    def diagonal(cls, mean: Floats, variances: Floats) -> Self:
        free, bound = np.flatnonzero(variances > 0), np.flatnonzero(variances <= 0)
        return cls(
            mean, variances[None].copy(), free, bound, np.empty((0, 0)), np.zeros(len(bound))
        )

    @classmethod
    def from_state(cls, state: Self, width: int) -> Self:
        rank, is_diagonal = state.rank, not len(state.lower)
        shapes = [(1, width), (0, 0)] if is_diagonal else [(width, width), (width, rank)]
        expect([state.covariance.shape, state.lower.shape] == shapes, "its factor is misshapen")
        expect(len(state.mean) == width, "its mean is misshapen")
        expect(len(state.tolerance) == len(state.bound), "its relations are misshapen")
        columns = np.sort(np.append(state.free, state.bound))
        expect(np.array_equal(columns, np.arange(width)), "its order is wrong")
        with np.errstate(all="ignore"):
            numbers = (*state.factor, state.covariance)
        expect(all(np.isfinite(array).all() for array in numbers), "its numbers are not finite")
        return state

    @property
    def rank(self) -> int:
        return len(self.free)

    def score(self, block: Block, out: Floats) -> None:
        mahalanobis.score(block, self.factor, out)

    def explain(self, block: Block, out: Matrix) -> None:
        """How far T² would fall if each column alone were corrected (Alcala and Qin, 2009)."""
        mahalanobis.explain(block, self.factor, self.precision, out)
        if len(dependent := self.bound[self.tolerance > 0]):
            broken = np.flatnonzero((out[:, dependent] >= BROKEN).any(axis=1))
            if len(broken):
                out[np.ix_(broken, self._related)] = self._corrections(take_rows(block, broken))

    def shapley(self, block: Block, out: Matrix) -> None:
        """Parts that sum to T²."""
        mahalanobis.explain(block, self.factor, np.empty(0), out)

    def details(self, names: Sequence[str], limit: float) -> dict[str, Any]:
        return {"degrees_of_freedom": self.rank}

    def notes(self, names: Sequence[str]) -> list[str]:
        notes = constant_columns(names, self.bound[self.tolerance == 0])
        if dependent := named(names, self.bound[self.tolerance > 0]):
            notes.append(
                f"Linearly dependent on the other columns: {dependent}. The degrees of "
                f"freedom fall to {self.rank}, and a row that breaks the relation is flagged."
            )
        return notes

    @cached_property
    def gaussian(self) -> Gaussian:
        """With blanks filled from this, T² is exactly that of the columns that a row has."""
        if len(self.lower):
            return Gaussian.of_covariance(self.mean, self.covariance)
        return Gaussian.independent(self.mean, np.sqrt(self.covariance[0]))

    @cached_property
    def factor(self) -> Factor:
        """The form that the kernels take."""
        free, bound, order = self.free, self.bound, _padded(self.free)
        if not len(self.lower):
            scale, nothing = _padded(1 / np.sqrt(self.covariance[0, free])), np.empty((0, 0))
            unrelated = np.empty((len(bound), 0))
            return Factor(self.mean, order, scale, nothing, bound, unrelated, self.tolerance)
        triangle, weights = self.lower[free], np.zeros((len(order), len(order)))
        roots = triangle.diagonal()
        weights[: len(free), : len(free)] = -triangle / roots[:, None]
        scale = _padded(1 / roots)
        return Factor(self.mean, order, scale, weights, bound, -self.lower[bound], self.tolerance)

    @cached_property
    def precision(self) -> Floats:
        """The diagonal of the inverse covariance, which is the T² of each unit vector."""
        width = len(self.mean)
        centred = self.factor._replace(mean=np.zeros(width), bound=np.empty(0, np.int64))
        mahalanobis.score(matrix_block(np.eye(width)), centred, out := np.empty(width))
        return out

    @cached_property
    def _related(self) -> Integers:
        """The columns that take part in a relation."""
        dependent, std = self.bound[self.tolerance > 0], self.gaussian.std
        weights = Cholesky(self.lower, self.free, self.bound).relations()[dependent]
        shares = np.abs(weights) * std[self.free] / std[dependent, None]
        return np.append(self.free[(shares > 1e-6).any(axis=0)], dependent)

    def _corrections(self, rows: Matrix) -> Matrix:
        """For each related column: how far T² falls if it is replaced by its expected value.

        Changing any of them mends a broken relation, but changing the faulty one lowers T² most.
        """
        scores = np.empty((1 + len(self._related), len(rows)))
        self.score(matrix_block(rows), scores[0])
        for column, out in zip(self._related, scores[1:], strict=True):
            corrected = rows.copy()
            corrected[:, column] = np.nan
            self.gaussian.fill(corrected, 1)
            self.score(matrix_block(corrected), out)
        return np.nan_to_num(scores[0] - scores[1:]).T


def _padded(values: Array1D[Scalar]) -> Array1D[Scalar]:
    return np.concatenate([values, np.zeros(-len(values) % PANEL, values.dtype)])
