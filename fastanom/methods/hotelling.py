"""Hotelling's T²: the squared Mahalanobis distance from the mean (Hotelling, 1931)."""

from typing import Literal

import numpy as np

from fastanom.errors import FastanomError, check_choice
from fastanom.estimator import parameters
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Floats
from fastanom.kernels.mahalanobis import BROKEN
from fastanom.kernels.tiles import Block
from fastanom.methods.ellipsoid import Ellipsoid
from fastanom.methods.incremental import IncrementalDetector
from fastanom.methods.records import Fit
from fastanom.methods.t_squared import TSquared, checked_covariance, leave_one_out
from fastanom.methods.training import Training
from fastanom.stats import thresholds
from fastanom.stats.thresholds import DEFAULT_ALPHA, Threshold


@parameters
class Hotelling(TSquared, IncrementalDetector[Ellipsoid]):
    """The textbook T², with the divisor n - 1.

    `covariance="diagonal"` ignores correlations. The rules for `threshold` are "empirical",
    "exact", "chi2" and "moment". `Settings` describes the shared parameters.
    """

    covariance: Literal["full", "diagonal"] = "full"

    method = "hotelling"
    _rules = ("empirical", "exact", "chi2", "moment")

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("covariance", self.covariance, ("full", "diagonal"))
        if self.covariance == "diagonal" and self.threshold == "exact":
            raise FastanomError("The exact rule holds for the full covariance only. Use another.")

    def _sample_size(self, width: int, rows: int | None) -> int:
        if self.threshold in ("exact", "chi2"):
            return thresholds.SMALLEST_SAMPLE
        return super()._sample_size(width, rows)

    def _learn(self, training: Training, rows: Rows) -> Fit[Ellipsoid]:
        count, sample = training.summary.count, training.sample.values
        if self.covariance == "full":
            covariance = checked_covariance(training, len(training.names) + 1)
            model = Ellipsoid.full(training.summary.mean, covariance, sample)
            own = self._score_values(model, sample)
            held_out = leave_one_out(own, count)
        else:
            variances = checked_covariance(training, 3).diagonal()
            model = Ellipsoid.diagonal(training.summary.mean, variances)
            own = self._score_values(model, sample)

            def leave_out_by_column(block: Block, out: Floats) -> None:
                parts = np.empty((len(out), len(variances)))
                model.explain(block, parts)
                out[:] = leave_one_out(parts, count).sum(axis=1).clip(max=BROKEN)

            held_out = self._rows_of(sample).fill(leave_out_by_column, "Setting the limit")
        notes = model.notes(training.names)
        if self._too_small_for_default(model, count):
            notes.append(
                f"{count} rows are too few for an empirical limit at alpha {DEFAULT_ALPHA}, so the "
                "limit is the exact one for Gaussian rows."
            )
        return Fit(model, held_out, own, notes)

    def _threshold(self, fit: Fit[Ellipsoid], training: Training) -> Threshold:
        count, rank = training.summary.count, fit.model.rank
        if (self.threshold == "exact" and rank) or self._too_small_for_default(fit.model, count):
            return thresholds.exact(count, rank, self.alpha)
        return super()._threshold(fit, training)

    def _too_small_for_default(self, model: Ellipsoid, count: int) -> bool:
        defaults = self.alpha is None and self.threshold in (None, "empirical")
        has_exact = self.covariance == "full" and model.rank > 0
        return defaults and has_exact and not thresholds.can_resolve(DEFAULT_ALPHA, count)
