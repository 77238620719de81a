"""Hotelling's T²: the squared Mahalanobis distance from the mean (Hotelling, 1931)."""

from functools import partial
from typing import Literal

import numpy as np

from fastanom.errors import FastanomError, check_choice
from fastanom.estimator import parameters
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Floats
from fastanom.kernels.mahalanobis import BROKEN
from fastanom.kernels.tiles import Block
from fastanom.methods.hotelling import shared
from fastanom.methods.hotelling.ellipsoid import Ellipsoid
from fastanom.methods.hotelling.shared import TSquared, leave_one_out
from fastanom.model.incremental import Incremental
from fastanom.model.protocols import Fit, Method, Settings, Training, sample_for_limit
from fastanom.stats import thresholds
from fastanom.stats.moments import MAX_COLUMNS, Moments
from fastanom.stats.thresholds import DEFAULT_ALPHA


@parameters
class Hotelling(TSquared, Incremental):
    """The textbook T², with the divisor n - 1. It suits rows that form one cloud.

    Parameters:
        covariance: "full", or "diagonal" to ignore the correlations.
        threshold: Besides the shared rules, "exact", "chi2" or "moment".

    `fastanom.Detector` describes the other parameters.

    Example:
        >>> rows = [[101, 95], [102, 105], [99, 103], [98, 101]]
        >>> Hotelling().fit_score(rows).round(2).tolist()
        [2.23, 2.06, 0.51, 1.2]
    """

    covariance: Literal["full", "diagonal"] = "full"

    method = "hotelling"

    def _method(self) -> Method:
        is_full = check_choice("covariance", self.covariance, ("full", "diagonal")) == "full"
        if not is_full and self.threshold == "exact":
            raise FastanomError("The exact rule holds for the full covariance only. Use another.")
        fit, rules = fit_full if is_full else fit_diagonal, ("exact", "chi2", "moment")
        return Method(fit, _sample_size, Moments.of_block, MAX_COLUMNS, rules)


def fit_full(training: Training) -> Fit:
    sample, settings = shared.completed_sample(training), training.settings
    moments = shared.moments_of_all(training, sample, len(training.names) + 1)
    ellipsoid, count = Ellipsoid.full(moments.mean, moments.covariance, sample), moments.count
    own = training.score(ellipsoid, shared.filled_by(ellipsoid, training))
    fit = shared.t_squared_fit(training, ellipsoid, leave_one_out(own, count), own)
    is_default = (settings.alpha, settings.fixed_limit) == (None, None) and settings.rule != "apart"
    too_few = is_default and not fit.rule and not thresholds.can_resolve(DEFAULT_ALPHA, count)
    if not ellipsoid.rank or not (too_few or settings.rule == "exact"):
        return fit
    note = (
        f"{count} rows are too few for an empirical limit at alpha {DEFAULT_ALPHA}, so the "
        "limit is the exact one for Gaussian rows."
    )
    exact = thresholds.exact(count, ellipsoid.rank, settings.alpha)
    return fit._replace(notes=[*fit.notes, *[note] * too_few], rule=lambda *_: exact)


def fit_diagonal(training: Training) -> Fit:
    moments = shared.moments_of_all(training, shared.completed_sample(training), 3)
    ellipsoid = Ellipsoid.diagonal(moments.mean, moments.covariance.diagonal())
    values = shared.filled_by(ellipsoid, training)
    by_column = partial(_leave_out_by_column, ellipsoid, moments.count)
    held_out = Rows.of(values, training.settings.jobs).fill(by_column, "Setting the limit")
    return shared.t_squared_fit(training, ellipsoid, held_out, training.score(ellipsoid, values))


def _leave_out_by_column(ellipsoid: Ellipsoid, count: int, block: Block, out: Floats) -> None:
    ellipsoid.shapley(block, parts := np.empty((len(out), len(ellipsoid.mean))))
    out[:] = leave_one_out(parts, count).sum(axis=1).clip(max=BROKEN)


def _sample_size(width: int, rows: int | None, settings: Settings) -> int:
    if settings.rule in ("exact", "chi2"):
        return thresholds.SMALLEST_SAMPLE
    return sample_for_limit(width, rows, settings)
