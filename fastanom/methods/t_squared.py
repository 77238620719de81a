"""What the plain and the robust Hotelling share: moments, rules and explanations."""

from functools import partial
from typing import Any, Literal

import numpy as np

from fastanom.errors import FastanomError, TooFewRowsError, check_choice, listing
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.mahalanobis import BROKEN
from fastanom.kernels.tiles import Block
from fastanom.methods.contract import Detector
from fastanom.methods.ellipsoid import Ellipsoid
from fastanom.methods.records import Fit
from fastanom.methods.training import Training
from fastanom.stats import thresholds
from fastanom.stats.moments import MAX_COLUMNS, Moments
from fastanom.stats.thresholds import Threshold

_TINY_VARIANCE = 1e-300


class TSquared(Detector[Ellipsoid]):
    max_columns = MAX_COLUMNS
    _model_type = Ellipsoid

    @property
    def mean_(self) -> Floats:
        return self.model_.factor.mean.copy()

    @property
    def covariance_(self) -> Matrix:
        covariance = self.model_.covariance
        return np.diag(covariance[0]) if len(covariance) == 1 else covariance.copy()

    @property
    def rank_(self) -> int:
        """The degrees of freedom: the columns that are neither constant nor dependent."""
        return self.model_.rank

    def explain(self, data: Data, kind: Literal["shapley", "reconstruction"] = "shapley") -> Matrix:
        """Rows × columns: each column's part in T².

        Shapley parts sum to T², and can be negative. A reconstruction part is how far T² would
        fall if that column alone were corrected (Alcala and Qin, 2009).
        """
        if check_choice("kind of explanation", kind, ("shapley", "reconstruction")) == "shapley":
            return super().explain(data)
        rows = self.bind(open_source(data))
        reconstruct = partial(self.model_.explain, precision=self.model_.precision())
        return rows.fill(reconstruct, "Explaining", self.n_features_in_)

    def details(self) -> dict[str, Any]:
        return {"degrees_of_freedom": self.rank_}

    def _summarise(self, block: Block) -> Moments:
        return Moments.of_block(block)

    def _threshold(self, fit: Fit[Ellipsoid], training: Training) -> Threshold:
        if isinstance(self.threshold, str) and not fit.model.rank:
            return thresholds.fixed(0.0, fit.held_out)
        if self.threshold == "chi2":
            return thresholds.chi2(fit.model.rank, self.alpha)
        if self.threshold == "moment":
            return thresholds.moment(fit.held_out[fit.held_out < BROKEN], fit.own, self.alpha)
        return super()._threshold(fit, training)


def checked_covariance(training: Training, rows_needed: int) -> Matrix:
    moments: Moments = training.summary
    if moments.count < rows_needed:
        raise TooFewRowsError(
            f"There are too few rows: {moments.count:,} complete rows for {len(training.names):,} "
            f"columns, where the covariance needs {rows_needed:,}. Give more rows or fewer columns."
        )
    covariance = moments.covariance
    if not (finite := np.isfinite(covariance.diagonal())).all():
        huge = [training.names[column] for column in np.flatnonzero(~finite)]
        raise FastanomError(
            f"The values of {listing(huge)} are too large to square "
            "(beyond about 1e150). Rescale them, or mark placeholder values as missing."
        )
    sample, flat = training.sample.values, np.flatnonzero(covariance.diagonal() < _TINY_VARIANCE)
    if tiny := [training.names[column] for column in flat if np.ptp(sample[:, column])]:
        raise FastanomError(
            f"The values of {listing(tiny)} vary too little to square (below about 1e-150). "
            "Rescale them."
        )
    return covariance


def leave_one_out(scores: Floats, rows: int) -> Floats:
    """The T² that each of `rows` training rows would get from a fit on the others.

    A row that alone holds up a direction would break a relation of the others.
    """
    n = float(rows)
    room = (n - 1) ** 2 - n * scores
    with np.errstate(divide="ignore", invalid="ignore"):
        alone = n * n * (n - 2) / (n - 1) * scores / room
    return np.where(room > 1e-11 * n * n, alone, BROKEN)
