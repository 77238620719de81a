"""Hotelling's T² from the rows that fit best, so that outliers cannot mask themselves."""

import math
from typing import Any

import numpy as np

from fastanom.errors import check_number
from fastanom.estimator import check_seed, parameters
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Flags, Floats, Matrix
from fastanom.kernels.concentration import Guard
from fastanom.methods.ellipsoid import Ellipsoid
from fastanom.methods.records import Fit
from fastanom.methods.t_squared import TSquared, checked_covariance, leave_one_out
from fastanom.methods.training import Training
from fastanom.methods.trimming import Search, moments_of
from fastanom.stats.cholesky import Cholesky
from fastanom.stats.moments import Moments
from fastanom.stats.sample import among_lowest
from fastanom.stats.thresholds import Chi2Tail

_FAST_MCD_FROM = 0.25
_REWEIGHTED_SHARE = 0.975
_FAR_OUT = 100  # times the median


@parameters
class RobustHotelling(TSquared):
    """T² with the mean and covariance of the best-fitting 1 - `trim` of the rows.

    From `trim` 0.25 up this is the reweighted FastMCD of Rousseeuw and Van Driessen (1999).
    The rules for `threshold` are "empirical", "chi2" and "moment". `Settings` describes the
    shared parameters.
    """

    trim: float = 0.05

    method = "robust-hotelling"
    max_columns = 2048
    _rules = ("empirical", "chi2", "moment")

    def details(self) -> dict[str, Any]:
        return {"trim": self.trim, **super().details()}

    def _check_params(self) -> None:
        super()._check_params()
        check_number("trim", self.trim, 0, 0.5, closed=True)

    def _sample_size(self, width: int, rows: int | None) -> int:
        return max(super()._sample_size(width, rows), min(300_000, 2**23 // width), 10 * width)

    def _learn(self, training: Training, rows: Rows) -> Fit[Ellipsoid]:
        overall = checked_covariance(training, len(training.names) + 1)
        sample = training.sample.values
        centre, shape = _first_shape(sample, training.summary.mean, overall, self.trim, rows.jobs)
        cholesky = Cholesky.of(shape)
        free, dependent = np.sort(cholesky.free), cholesky.bound.size > 0
        if not free.size:
            model, zeros = Ellipsoid.full(centre, shape), np.zeros(len(sample))
            return Fit(model, zeros, zeros, model.notes(training.names))
        values = sample.take(free, axis=1) if dependent else sample
        start = Ellipsoid.full(centre[free], shape[np.ix_(free, free)])
        floor = _variance_floor(values, overall.diagonal()[free], self.trim)
        model, kept, inflation = self._trim(values, start, floor, rows.jobs)
        if dependent:  # Each bound column follows the free ones, as it did on all rows.
            follow = cholesky.relations()[:, np.argsort(cholesky.free)]
            mean = centre + follow @ (model.factor.mean - centre[free])
            covariance = follow @ model.covariance @ follow.T
            model = Ellipsoid.full(mean, covariance, sample)
            if model.rank > free.size:  # The trimming has not seen what this added.
                kept = among_lowest(self._score_values(model, sample), int(kept.sum()))
                model = Ellipsoid.full(mean, covariance, sample[kept])
        own = self._score_values(model, sample)
        held_out = own.copy()  # A trimmed row is held out already.
        held_out[kept] = leave_one_out(own[kept] * inflation, int(kept.sum())) / inflation
        return Fit(model, held_out, own, model.notes(training.names))

    def _trim(
        self, values: Matrix, start: Ellipsoid, floor: Floats, jobs: int
    ) -> tuple[Ellipsoid, Flags, float]:
        total, width = values.shape
        count = max(math.ceil((1 - self.trim) * total - 1e-9), math.ceil((total + width + 1) / 2))
        guard = Guard(consistency_factor(count / total, width), floor, 1 / start.precision())
        search = Search(guard, jobs)
        if self.trim >= _FAST_MCD_FROM:
            start = search.best_start(values, count / total, check_seed(self.random_state))
        found = search.concentrate(values, count, start, Moments())
        if self.trim >= _FAST_MCD_FROM:
            cutoff = Chi2Tail(width, 1.0).limit(1 - _REWEIGHTED_SHARE)
            kept = search.distances(values, found.ellipsoid) <= cutoff
            guard = guard._replace(inflation=consistency_factor(_REWEIGHTED_SHARE, width))
            found = Search(guard, jobs).refit(values, kept)
        return found.ellipsoid, found.kept, guard.inflation


def consistency_factor(share: float, width: int) -> float:
    """What makes the covariance of the central `share` of Gaussian rows that of them all."""
    cutoff = Chi2Tail(width, 1.0).limit(1 - share)
    return share / (1 - float(Chi2Tail(width + 2, 1.0).probability(np.array(cutoff))))


def _first_shape(
    sample: Matrix, mean: Floats, overall: Matrix, trim: float, jobs: int
) -> tuple[Floats, Matrix]:
    """A mean and covariance to start from, with the same constants and relations as all the rows.

    The overall covariance would do, but one placeholder row such as 999999999 makes its columns
    look dependent. So it is scaled down to the central rows' covariance, and added to that.
    """
    spread = Ellipsoid.diagonal(mean, overall.diagonal())
    distances = Rows.of(sample, jobs).fill(spread.score, "Trimming")
    count = max(round((1 - trim) * len(sample)), 2)
    central = moments_of(sample, among_lowest(distances, count), jobs)
    variances = central.covariance.diagonal()
    weight = np.min(variances[variances > 0] / overall.diagonal()[variances > 0], initial=1.0)
    return central.mean, central.covariance + weight * overall


def _variance_floor(values: Matrix, variances: Floats, trim: float) -> Floats:
    """A column that is nearly all one value keeps its overall variance, which trimming would erase.

    In a column of two values, the rare one then scores its surprisal, -2 log(share), as T² does
    for Gaussian values. A value seen only once is an outlier and not a category, and one far
    beyond the other rare values is drawn in, or it would mask them.
    """
    rare_below, floor = min(2 * trim, 0.5), np.zeros(len(variances))
    glance = np.sort(values[np.random.default_rng(0).integers(len(values), size=255)], axis=0)
    usual = glance[127]
    for column in np.flatnonzero((glance == usual).mean(axis=0) > 0.25):
        others = values[values[:, column] != usual[column], column]
        share = len(others) / len(values)
        if share <= rare_below:
            gaps = np.sort(np.abs(others - usual[column]))
            floor[column] = variances[column]
            if len(gaps) and gaps[-1] > (usual_gap := gaps[(len(gaps) - 1) // 2]) * _FAR_OUT:
                floor[column] = share * np.mean(np.minimum(gaps, usual_gap * _FAR_OUT) ** 2)
            if len(others) > 1 and (others == others[0]).all():
                surprisal = -2 * math.log(share)
                floor[column] = max(floor[column], (others[0] - usual[column]) ** 2 / surprisal)
    return floor
