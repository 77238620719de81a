"""The model that both Hotellings fit: a mean and a factored covariance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastanom.errors import listing
from fastanom.io.blocks import matrix_block
from fastanom.io.model_file import expect
from fastanom.kernels import mahalanobis
from fastanom.kernels.arrays import Array1D, Floats, Matrix, Scalar
from fastanom.kernels.cholesky import DEPENDENT
from fastanom.kernels.mahalanobis import PANEL, Factor
from fastanom.kernels.tiles import Block
from fastanom.methods.notes import constant_columns
from fastanom.stats.cholesky import Cholesky

_SHAPLEY = np.empty(0)


class Ellipsoid(NamedTuple):
    factor: Factor
    covariance: Matrix  # a single row of variances, if it is diagonal

    @classmethod
    def full(cls, mean: Floats, covariance: Matrix, rows: Matrix | None = None) -> "Ellipsoid":
        """Sampled `rows` tell which of the columns that seem dependent really are."""
        cholesky = Cholesky.of(covariance)
        lower, free, bound = cholesky if rows is None else cholesky.refined(mean, rows)
        triangle = lower[free]
        roots = triangle.diagonal()
        order = _padded(free)
        weights = np.zeros((len(order), len(order)))
        weights[: len(free), : len(free)] = -triangle / roots[:, None]
        # Ten times the spread that a dependent column may have. A constant gets none.
        tolerance = 10 * np.sqrt(DEPENDENT * np.maximum(covariance.diagonal()[bound], 0))
        factor = Factor(mean, order, _padded(1 / roots), weights, bound, -lower[bound], tolerance)
        return cls(factor, covariance)

    @classmethod
    def diagonal(cls, mean: Floats, variances: Floats) -> "Ellipsoid":
        free, bound = np.flatnonzero(variances > 0), np.flatnonzero(variances <= 0)
        scale = _padded(1 / np.sqrt(variances[free]))
        no_relation, exactly = np.empty((len(bound), 0)), np.zeros(len(bound))
        factor = Factor(mean, _padded(free), scale, np.empty((0, 0)), bound, no_relation, exactly)
        return cls(factor, variances[None].copy())

    @classmethod
    def blank(cls, mean: Floats) -> "Ellipsoid":
        """Room for a factor of full rank, which a kernel fills in."""
        size = -(-len(mean) // PANEL) * PANEL
        free, bound = np.zeros(size, np.int64), np.empty(0, np.int64)
        nothing = np.empty((0, 0))
        lower = np.zeros((size, size))
        return cls(Factor(mean, free, np.zeros(size), lower, bound, nothing, np.empty(0)), nothing)

    @property
    def rank(self) -> int:
        return self.factor.mean.size - self.factor.bound.size

    def score(self, block: Block, out: Floats) -> None:
        mahalanobis.score(block, self.factor, out)

    def explain(self, block: Block, out: Matrix, precision: Floats = _SHAPLEY) -> None:
        mahalanobis.explain(block, self.factor, precision, out)

    def precision(self) -> Floats:
        """The diagonal of the inverse covariance, which is the T² of each unit vector."""
        width = self.factor.mean.size
        centred = self.factor._replace(mean=np.zeros(width), bound=np.empty(0, np.int64))
        out = np.empty(width)
        mahalanobis.score(matrix_block(np.eye(width)), centred, out)
        return out

    def notes(self, names: Sequence[str]) -> list[str]:
        bound, tolerance = self.factor.bound, self.factor.tolerance
        notes = constant_columns(names, bound[tolerance == 0])
        if dependent := [names[column] for column in bound[tolerance > 0]]:
            notes.append(
                f"Linearly dependent on the other columns: {listing(dependent)}. The degrees of "
                f"freedom fall to {self.rank}, and a row that breaks the relation is flagged."
            )
        return notes

    def check(self, width: int) -> None:
        mean, free, scale, lower, bound, relation, tolerance = self.factor
        size, rank = free.size, self.rank
        expect(mean.size == width and self.covariance.shape[1] == width, "its mean is misshapen")
        expect(rank >= 0 and size == -(-rank // PANEL) * PANEL == scale.size, "its rank is wrong")
        expect(lower.shape in ((0, 0), (size, size)), "its factor is misshapen")
        expect(len(relation) == bound.size == tolerance.size, "its relations are misshapen")
        expect(relation.shape[1] <= rank, "its relations are too long")
        columns = np.sort(np.append(free[:rank], bound))
        expect((columns == np.arange(width)).all() and not free[rank:].any(), "its order is wrong")
        numbers = (mean, scale, lower, relation, tolerance)
        expect(all(np.isfinite(array).all() for array in numbers), "its numbers are not finite")


def _padded(values: Array1D[Scalar]) -> Array1D[Scalar]:
    return np.concatenate([values, np.zeros(-len(values) % PANEL, values.dtype)])
