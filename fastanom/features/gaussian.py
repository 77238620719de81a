"""The Gaussian that says what to expect in a cell, given the rest of its row."""

from functools import cached_property

import numpy as np

from fastanom.io.blocks import matrix_block
from fastanom.io.model_file import expect
from fastanom.kernels import blanks
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.tiles import LARGEST
from fastanom.records import record
from fastanom.stats.moments import Moments
from fastanom.stats.order import sorted_columns

_MOST_CORRELATED = 512  # Beyond so many columns, each is taken alone.
# How much of the sample to use. Without blanks the Gaussian is rarely needed, so it gets less.
_FEW_VALUES, _MANY_VALUES, _FEWEST_ROWS = 2**15, 2**20, 256
_LONG_TAIL = 11  # half-ranges of the middle 90% from the median
_RIDGE = 1e-9  # the least eigenvalue, so that dependent columns can be inverted
_EM_STEPS = 6
_NONE = np.empty((0, 0))


@record
class Gaussian:
    mean: Floats
    std: Floats  # 0 for a constant column
    correlation: Matrix  # empty where each column is taken alone

    @classmethod
    def independent(cls, mean: Floats, std: Floats) -> "Gaussian":
        return cls(mean, std, _NONE)

    @classmethod
    def of_covariance(cls, mean: Floats, covariance: Matrix) -> "Gaussian":
        std = np.sqrt(np.maximum(covariance.diagonal(), 0))
        unit = np.where(std > 0, std, np.inf)
        correlation = covariance / unit / unit[:, None]
        np.fill_diagonal(correlation, 1)
        return cls(mean, std, correlation)

    @classmethod
    def estimate(cls, values: Matrix, has_blanks: bool, seed: int) -> "Gaussian":
        """Estimate it from some rows without gross cells. Each column must have a value."""
        width = values.shape[1]
        wanted = max((_MANY_VALUES if has_blanks else _FEW_VALUES) // width, _FEWEST_ROWS)
        rows = np.ascontiguousarray(values[:: -(-len(values) // wanted)])
        centre, unit = _centre_and_unit(rows, values)
        with np.errstate(over="ignore"):
            scaled = ((rows - centre) / np.where(unit > 0, unit, 1)).clip(-1e6, 1e6)
        # The end of a long tail is not gross, and yet it would set the mean that fills a blank.
        usual = ~(np.abs(scaled) > _LONG_TAIL).any(axis=1)
        if len(rows) <= 2 * usual.sum() < 2 * len(rows):
            scaled = scaled[usual]
        if width > _MOST_CORRELATED or len(scaled) < 2 * width:
            found = _by_column(scaled)
        else:
            found = (
                _by_stochastic_em(scaled, seed) if np.isnan(scaled).any() else _of_complete(scaled)
            )
            # Few rows overstate the correlations, so shrink them. Many rows shrink almost nothing.
            shrinkage = (width / len(scaled)) ** 2
            found.correlation[~np.eye(width, dtype=np.bool_)] *= 1 - shrinkage
        with np.errstate(over="ignore"):
            mean, std = centre + unit * found.mean, unit * found.std
        return cls(mean.clip(-LARGEST, LARGEST), std.clip(max=LARGEST), found.correlation)

    def fill(self, rows: Matrix, most_blanks: int) -> Integers:
        """Give the blanks their expected values, in place. Returns each row's count of blanks.

        The count is `blanks.UNSCORED` above `most_blanks`, and `blanks.INFINITE` for a row with an
        infinite value. Blanks in constant columns do not count, as they hide nothing.
        """
        counts = np.empty(len(rows), np.int64)
        blanks.fill(self.conditional, most_blanks, np.empty(0), rows, counts)
        return counts

    # The annotation is quoted, so that only a fit with blanks imports numpy.random.
    def completed(self, rows: Matrix, rng: "np.random.Generator") -> Matrix:
        """A copy with each blank drawn at random. Expected values would understate the variance."""
        drawn, counts = rows.copy(), np.empty(len(rows), np.int64)
        noise = rng.standard_normal(np.count_nonzero(np.isnan(rows)))
        blanks.fill(self.conditional, rows.shape[1], noise, drawn, counts)
        return drawn

    def check(self, width: int) -> None:
        shaped = self.mean.size == self.std.size == width
        expect(shaped and self.correlation.shape in ((0, 0), (width, width)), "it is misshapen")
        finite = np.isfinite([self.mean, self.std]).all() and (np.abs(self.correlation) < 2).all()
        expect(finite and (self.std >= 0).all(), "its expected values are not valid")

    @cached_property
    def conditional(self) -> blanks.Conditional:
        if not (width := len(self.correlation)):
            return blanks.Conditional(self.mean, self.std, _NONE)
        # Rounding can leave an eigenvalue just below 0, so a plain inverse could be wrong.
        sizes, axes = np.linalg.eigh(self.correlation)
        precision = (axes / np.maximum(sizes, _RIDGE)) @ axes.T
        return blanks.Conditional(self.mean, self.std, np.pad(precision, ((0, 0), (0, -width % 8))))


def _centre_and_unit(rows: Matrix, values: Matrix) -> tuple[Floats, Floats]:
    """Each column's median, and half the range of its middle 90%, or of all where that is 0."""
    ordered, last = sorted_columns(rows)
    places = np.rint(last * np.array([[0], [0.05], [0.5], [0.95], [1]])).astype(np.int64)
    least, low, centre, high, most = ordered[np.arange(len(ordered)), places]
    for column in np.flatnonzero(last < 0):  # It is so sparse that these rows missed it.
        centre[column] = np.nanmedian(values[:, column])
    return centre, np.nan_to_num(np.where(high > low, high / 2 - low / 2, most / 2 - least / 2))


def _of_complete(rows: Matrix) -> Gaussian:
    moments = Moments.of_block(matrix_block(rows))
    return Gaussian.of_covariance(moments.mean, moments.covariance)


def _by_column(rows: Matrix) -> Gaussian:
    present = ~np.isnan(rows)
    counts = np.maximum(present.sum(axis=0), 1)
    mean = rows.sum(axis=0, where=present) / counts
    variance = np.square(rows - mean).sum(axis=0, where=present) / counts
    return Gaussian.independent(mean, np.sqrt(variance))


def _by_stochastic_em(rows: Matrix, seed: int) -> Gaussian:
    """Draw the blanks and refit, in turn (Celeux and Diebolt, 1985)."""
    present, width = ~np.isnan(rows), rows.shape[1]
    steps = _EM_STEPS
    if (complete := present.all(axis=1)).sum() >= max(10 * width, 50):
        found = _of_complete(rows[complete])
        steps = (
            0 if complete.mean() > 0.98 else 2 if complete.mean() > 0.9 else steps
        )  # It starts near the answer.
    else:  # Start from the correlation of each pair, over the rows that have both.
        alone = _by_column(rows)
        z = np.where(present, rows - alone.mean, 0) / np.where(alone.std > 0, alone.std, 1)
        squares = np.square(z).T @ present
        correlation = z.T @ z / np.maximum(np.sqrt(squares * squares.T), 1e-300)
        # Pairs can contradict one another. The most negative eigenvalue shows by how much.
        sizes, axes = np.linalg.eigh(correlation)
        mended = (axes * np.maximum(sizes, max(-sizes[0], 1e-3))) @ axes.T
        found = Gaussian.of_covariance(alone.mean, mended * np.outer(alone.std, alone.std))
    if not steps:  # numpy.random is slow to import.
        return found
    rng = np.random.default_rng(seed)
    for _ in range(steps):
        found = _of_complete(found.completed(rows, rng))
    return found
