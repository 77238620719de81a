"""Hotelling's T² from the rows that fit best, so that outliers cannot mask themselves."""

from functools import partial
from typing import Any

import numpy as np

from fastanom.errors import check_number
from fastanom.estimator import parameters
from fastanom.kernels.mahalanobis import BROKEN
from fastanom.methods.hotelling import shared
from fastanom.methods.hotelling.ellipsoid import Ellipsoid
from fastanom.methods.hotelling.mcd import fast_mcd
from fastanom.methods.hotelling.screening import Screen
from fastanom.methods.hotelling.shared import TSquared
from fastanom.model.lone import lone_values
from fastanom.model.protocols import Fit, Method, Settings, Training, sample_for_limit
from fastanom.stats.concentration import variance_floors
from fastanom.stats.moments import Moments
from fastanom.stats.order import medians_of
from fastanom.stats.sample import among_lowest

MAX_COLUMNS = 2048
_ROWS_FOR_MEDIANS = 1024


@parameters
class RobustHotelling(TSquared):
    """T² with the mean and covariance of the rows that fit best.

    Parameters:
        trim: The share of the rows to leave out of the fit, up to 0.5. From 0.25 up, this is the
            reweighted FastMCD of Rousseeuw and Van Driessen (1999). Unless it is 0, it
            rises to cover the rows with gross errors.
        threshold: Besides the shared rules, "chi2" or "moment".

    `fastanom.Detector` describes the other parameters.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(1000, 3))
        >>> rows[:30] += 40
        >>> bool((RobustHotelling().fit_predict(rows)[:30] == -1).all())
        True
    """

    trim: float = 0.05

    method = "robust-hotelling"

    def details(self) -> dict[str, Any]:
        return {"trim": self.trim, **super().details()}

    def _method(self) -> Method:
        fit = partial(fit_robust, trim=check_number("trim", self.trim, 0, 0.5, closed=True))
        return Method(fit, _sample_size, Moments.of_block, MAX_COLUMNS, ("chi2", "moment"))


def fit_robust(training: Training, trim: float) -> Fit:
    sample, settings = shared.completed_sample(training), training.settings
    overall = shared.moments_of_all(training, sample, len(training.names) + 1)
    tamed = training.tamed()
    gross = np.zeros(len(sample), np.bool_)
    if trim and tamed is not training.values:  # One gross row in the fit would hide the rest.
        gross = np.any(tamed != training.values, axis=1)
        trim = max(trim, min(float(gross.mean()), 0.5))
    screen = Screen.of(sample, overall, gross, trim, settings.jobs)
    if not len(free := screen.free):
        ellipsoid, zeros = Ellipsoid.full(screen.centre, screen.shape), np.zeros(len(sample))
        return shared.t_squared_fit(training, ellipsoid, zeros, zeros)
    all_free = len(free) == sample.shape[1]
    values = sample if all_free else sample.take(free, axis=1)
    medians = medians_of(tamed[training.subsample(_ROWS_FOR_MEDIANS)])
    floors = variance_floors(tamed, medians)[free] * (trim > 0)
    found = fast_mcd(values, trim, screen.free_start(), floors, settings.seed, settings.jobs)
    support, size = found.support, int(found.support.sum())
    if all_free:
        ellipsoid = Ellipsoid.full(found.factor.mean, found.covariance)
    else:
        mean, covariance = screen.with_bound_columns(found.factor.mean, found.covariance)
        ellipsoid = Ellipsoid.full(mean, covariance, sample)
        if ellipsoid.rank > len(free):  # A column only looked dependent, so trim it too.
            support = among_lowest(training.score(ellipsoid, sample), size)
            ellipsoid = Ellipsoid.full(mean, covariance, sample[support])
    own = training.score(ellipsoid, shared.filled_by(ellipsoid, training))
    held_out, factor = own.copy(), found.consistency  # A trimmed row is held out already.
    held_out[support] = shared.leave_one_out(own[support] * factor, size) / factor
    if overall.count == len(sample):
        held_out[lone_values(training.unfilled).rows] = BROKEN
    return shared.t_squared_fit(training, ellipsoid, held_out, own)


def _sample_size(width: int, rows: int | None, settings: Settings) -> int:
    return max(sample_for_limit(width, rows, settings), min(300_000, 2**23 // width), 10 * width)
