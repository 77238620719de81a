"""Days of the month that stand out, as the 1st does in payments."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.kernels.arrays import Array3D, Integers, Matrix
from fastanom.kernels.monitor.baseline import Baseline
from fastanom.kernels.monitor.records import Readings
from fastanom.methods.monitor.readings import means, padded, quantiles
from fastanom.methods.monitor.season import z_scores

MONTH_DAYS = 31
_CLEAR = 5.0  # standard deviations over the root of the months, which is 4 errors of a median


class Monthly(NamedTuple):
    effects: Array3D[np.float64]  # [series, day, column]: what that day adds to the level
    day: float  # the length of a day, in the units of the time

    def of(self, rows: Readings) -> Matrix:
        known = np.minimum(rows.series, len(self.effects) - 1)
        return padded(self.effects[known, _days_of_month(rows, self.day)])


def find_monthly(sample: Readings, rough: Baseline, day: float) -> Monthly | None:
    """The days whose median lies clearly off the baseline, if there are any."""
    series, z = len(rough.scale), z_scores(rough, sample)
    # The rows of one date are alike, so their mean counts as one.
    keys = (sample.series << 26) + _dates(sample, day).view(np.int64)
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    daily = means(z, places, len(firsts))
    cells = (sample.series * MONTH_DAYS + _days_of_month(sample, day))[firsts]
    medians = np.nan_to_num(quantiles(daily, cells, series * MONTH_DAYS, fewest=2))
    months = np.zeros_like(medians)
    np.add.at(months, cells, ~np.isnan(daily))
    clear = np.abs(medians) * np.sqrt(months) > _CLEAR
    effects = (medians * clear).reshape(series, MONTH_DAYS, -1) * rough.scale[:, None]
    return Monthly(effects, day) if clear.any() else None


def _dates(rows: Readings, day: float) -> NDArray[np.datetime64]:
    return np.nan_to_num(rows.clock // day).clip(-(2**24), 2**24).astype(np.int64).view("M8[D]")


def _days_of_month(rows: Readings, day: float) -> Integers:
    """From 0. The last day of any month counts as the 31st."""
    dates = _dates(rows, day)
    month = dates.astype("M8[M]")
    return np.where((dates + 1).astype("M8[M]") > month, MONTH_DAYS - 1, (dates - month).view(int))
