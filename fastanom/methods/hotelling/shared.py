"""What the plain and the robust Hotelling share: moments, held-out scores, rules and the facade."""

from functools import partial
from typing import Literal, cast

import numpy as np

from fastanom.errors import FastanomError, TooFewRowsError, check_choice
from fastanom.io.blocks import matrix_block
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.mahalanobis import BROKEN
from fastanom.methods.hotelling.ellipsoid import Ellipsoid
from fastanom.methods.notes import named
from fastanom.model.detector import Detector
from fastanom.model.protocols import Fit, Settings, Training
from fastanom.stats import thresholds
from fastanom.stats.moments import Moments
from fastanom.stats.thresholds import Threshold

_TINY_VARIANCE = 1e-300


class TSquared(Detector):
    """The fitted attributes and the explanations of both Hotellings."""

    scorer_type = Ellipsoid

    @property
    def mean_(self) -> Floats:
        return self._ellipsoid.mean.copy()

    @property
    def covariance_(self) -> Matrix:
        covariance = self._ellipsoid.covariance
        return np.diag(covariance[0]) if len(covariance) == 1 else covariance.copy()

    @property
    def rank_(self) -> int:
        """The degrees of freedom: the columns that are neither constant nor dependent."""
        return self._ellipsoid.rank

    def explain(self, data: Data, kind: Literal["shapley", "reconstruction"] = "shapley") -> Matrix:
        """Return a matrix of rows × columns, with each column's part in T².

        Parameters:
            data: The rows to explain.
            kind: "shapley" parts sum to T², and can be negative. A "reconstruction" part is how far
                T² would fall if that column alone were corrected. A job's reasons use the latter.

        Example:
            >>> detector = fa.Hotelling().fit([[1, 1], [1, -1], [-1, 1], [-1, -1]])
            >>> detector.explain([[4, 2]]).round(2).tolist()
            [[12.0, 3.0]]
        """
        check_choice("kind of explanation", kind, ("shapley", "reconstruction"))
        parts = self._ellipsoid.shapley if kind == "shapley" else None
        return self.model_.explain(open_source(data), self._jobs, parts)

    @property
    def _ellipsoid(self) -> Ellipsoid:
        return cast(Ellipsoid, self.model_.scorer)


def completed_sample(training: Training) -> Matrix:
    """The sample with its blanks drawn at random, which keeps the variances right."""
    if not training.has_blanks:
        return training.values
    rng = np.random.default_rng(training.settings.seed)
    return training.gaussian.completed(training.unfilled, rng)


def moments_of_all(training: Training, sample: Matrix, rows_needed: int) -> Moments:
    """Return the moments of all rows, and refuse data that cannot give a covariance.

    The scan summed only the complete rows. The others are represented by those in `sample`, whose
    blanks were drawn at random, weighted up to their share of the input.
    """
    moments: Moments = training.summary()
    if training.has_blanks:
        incomplete = np.any(np.isnan(training.unfilled), axis=1)
        rest = Moments.of_block(matrix_block(sample), incomplete)
        complete = int((~incomplete).sum())
        count = round(rest.count * max(moments.count, 1) / complete) if complete else rest.count
        moments = rest.repeated(max(count, rest.count)).merge(moments)
    names = training.names
    if moments.count < rows_needed:
        raise TooFewRowsError(
            f"There are too few rows: {moments.count:,} usable rows for {len(names):,} "
            f"columns, where the covariance needs {rows_needed:,}. Give more rows or fewer columns."
        )
    variances = moments.covariance.diagonal()
    if not np.isfinite(variances).all():
        raise FastanomError(
            f"The values of {named(names, np.flatnonzero(~np.isfinite(variances)))} are too large "
            "to square (beyond about 1e150). Rescale them, or mark placeholder values as missing."
        )
    flat = np.flatnonzero(variances < _TINY_VARIANCE).tolist()
    if tiny := [column for column in flat if np.ptp(sample[:, column])]:
        raise FastanomError(
            f"The values of {named(names, tiny)} vary too little to square (below about 1e-150). "
            "Rescale them."
        )
    return moments


def filled_by(ellipsoid: Ellipsoid, training: Training) -> Matrix:
    """The sample with its blanks filled as those of new rows will be."""
    if not training.has_blanks:
        return training.values
    ellipsoid.gaussian.fill(values := training.unfilled.copy(), len(ellipsoid.mean))
    return values


def leave_one_out(scores: Floats, rows: int) -> Floats:
    """The T² that each of `rows` training rows would get from a fit on the others.

    A row without which the covariance would be singular gets the score BROKEN.
    """
    n = float(rows)
    room = (n - 1) ** 2 - n * scores
    with np.errstate(divide="ignore", invalid="ignore"):
        alone = n * n * (n - 2) / (n - 1) * scores / room
    return np.where(room > 1e-11 * n * n, alone, BROKEN)


def t_squared_fit(training: Training, ellipsoid: Ellipsoid, held_out: Floats, own: Floats) -> Fit:
    # A new row that breaks a relation scores BROKEN plus the T² of its other columns. That T² is
    # not known for a held-out row, so it is taken from the quantiles of the other rows.
    if (broken := held_out == BROKEN).any() and not broken.all():
        shares = (np.arange(broken.sum()) + 0.5) / broken.sum()
        held_out[broken] += np.quantile(held_out[~broken], shares, method="lower")
    rule = training.settings.rule in ("chi2", "moment", "exact")
    return Fit(
        ellipsoid,
        held_out,
        own,
        ellipsoid.notes(training.names),
        gaussian=ellipsoid.gaussian,
        degrees=ellipsoid.rank,
        rule=partial(_chi2_rule, ellipsoid.rank, training.settings) if rule else None,
        lone=np.flatnonzero(broken) if broken.any() else None,
    )


def _chi2_rule(rank: int, settings: Settings, held_out: Floats, own: Floats) -> Threshold:
    if not rank:
        return thresholds.fixed(0.0, held_out)
    if settings.rule == "moment":
        return thresholds.moment(held_out[held_out < BROKEN], own, settings.alpha)
    return thresholds.chi2(rank, settings.alpha)
