"""Each series' trend, and the scale on which each column's errors are the most even."""

import numpy as np

from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.monitor.baseline import Baseline
from fastanom.kernels.monitor.records import Readings
from fastanom.methods.monitor.readings import likeness, means, padded, take
from fastanom.methods.monitor.season import CLIP, Cycle, rough_baseline, z_scores

_ROUNDS = 2
_LEAST_RISE = 1.0  # standard deviations, by which a trend must move the level in training
_CLEAR = 1.5  # standard errors, by which a slope must differ from 0
_ROWS_FOR_SCALES = 2048
_UNITS = (
    1,
    1 / 4,
    1 / 1000,
)  # of the median. The first acts like a square root, the last as a log.
_LEAST_GAIN, _LEAST_GAIN_PER_ROW = 2.0, 0.02  # in log-likelihood
_FEWEST_VALUES = 15
_GROSS = 4.0  # standard deviations


def rough_with_trend(
    sample: Readings, cycle: Cycle, series: int, width: int
) -> tuple[Baseline, Flags]:
    """`rough_baseline` with each clear slope. The sample is sorted by series and time.

    A trend rises within every cycle too, so slope and cycle are refined in turn.
    """
    groups, slope = sample.series, np.zeros((series, width))
    middle = np.nan_to_num(means(sample.clock[:, None], groups, series))
    since = np.nan_to_num(sample.clock[:, None] - middle[groups])
    spans = 4 * means(np.abs(since), groups, series)
    rough, sparse = rough_baseline(sample, cycle, series, width)
    for _ in range(_ROUNDS):
        left, error = _slopes(z_scores(rough, sample).clip(-CLIP, CLIP), since, groups, series)
        slope, error = slope + left * rough.scale, error * rough.scale
        clear = (np.abs(slope) > _CLEAR * error) & (
            np.abs(slope) * spans > _LEAST_RISE * rough.scale
        )
        if not clear.any() and not rough.slope.any():
            break
        slope = np.where(clear, slope, 0)
        flat = sample._replace(values=sample.values - padded(since * slope[groups]))
        rough, sparse = rough_baseline(flat, cycle, series, width)
        blur = np.where(clear, error / rough.scale, 0)
        rough = rough._replace(middle=middle[:, 0].copy(), slope=slope, blur=blur)
    return rough, sparse


def _slopes(z: Matrix, since: Matrix, groups: Integers, count: int) -> tuple[Matrix, Matrix]:
    """The slopes of least squares, and standard errors that allow for alike neighbours."""
    z = z - means(z, groups, count)[groups]
    variance = means(since**2 + 0 * z, groups, count)
    rows = np.bincount(groups, minlength=count)[:, None] * means(1.0 * (z == z), groups, count)
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = means(z * since, groups, count) / variance
        rest = z - slope[groups] * since
        squares = means(rest**2, groups, count)
        alike = likeness(rest, groups, count)
        independent = np.fmax(rows * (1 - alike) / (1 + alike), 1)
        # Few rows understate the likeness, and a slow wave looks like a trend.
        return slope, np.sqrt(squares / variance / independent) * (1 + 5 * alike)


def log_units(sample: Readings, cycle: Cycle, features: Integers) -> Floats:
    """For each of these features the `unit` of log(1 + x / unit), or 0 to leave it as it is.

    Counts and amounts vary more where they are high, and cannot fall below 0. The scale is chosen
    by the likelihood of the errors around the baseline (Box and Cox, 1964).
    """
    series = int(sample.series[min(_ROWS_FOR_SCALES, len(sample.series)) - 1]) + 1
    sample = take(sample, np.flatnonzero(sample.series < series))
    values = np.where(np.isinf(sample.values), np.nan, sample.values)[:, features]
    # On a log scale, many zeros would pass for a narrow peak, as would a few small numbers.
    is_positive = np.mean(values > 0, axis=0) > 0.95 * np.mean(values == values, axis=0)
    distinct = np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0) > 0, axis=0)
    places = np.flatnonzero(is_positive & (distinct >= _FEWEST_VALUES))
    units = np.zeros(len(features))
    if not len(places):
        return units
    values = np.maximum(values[:, places], 0)
    medians = np.nanmedian(values, axis=0)
    floored = np.maximum(values, medians / 10)  # A few zeros must not be what favours the log.

    def errors(scaled: Matrix) -> tuple[Matrix, Matrix]:
        rows = sample._replace(values=padded(scaled))
        rough = rough_with_trend(rows, cycle, series, len(places))[0]
        return z_scores(rough, rows).clip(-_GROSS, _GROSS), rough.scale[sample.series]

    def likelihood(z: Matrix, scale: Matrix, used: Flags) -> Matrix:
        squares = means(np.where(used, z**2, np.nan), sample.series, series)
        return -np.log(scale) - np.log(np.fmax(squares, 1e-12))[sample.series] / 2

    plain, best = errors(values), _LEAST_GAIN + _LEAST_GAIN_PER_ROW * len(values)
    for unit in np.outer(_UNITS, medians):
        logs = errors(np.log(values + unit))
        used = np.fmin(np.abs(plain[0]), np.abs(logs[0])) < _GROSS
        gains = likelihood(*logs, used) - np.log(floored + unit) - likelihood(*plain, used)
        # Neighbours that are alike are less evidence.
        gains *= 1 - likeness(logs[0], sample.series, series)[sample.series]
        gain = np.sum(gains, axis=0, where=used)
        units[places], best = np.where(gain > best, unit, units[places]), np.maximum(gain, best)
    return units
