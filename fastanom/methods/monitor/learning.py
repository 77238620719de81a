"""The fit of a Forecaster: a survey, a second pass, and then held-out blocks of a sample."""

import operator
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.errors import TooFewRowsError
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.monitor.records import LONG_PAUSE, WINDOW, Readings
from fastanom.methods.monitor.dynamics import fit_dynamics
from fastanom.methods.monitor.follower import Forecaster
from fastanom.methods.monitor.months import find_monthly
from fastanom.methods.monitor.readings import (
    by_series,
    grown,
    joined,
    means,
    padded,
    pick,
    quantiles,
    take,
)
from fastanom.methods.monitor.scaling import scale_statistics
from fastanom.methods.monitor.season import FOLDS, Cycle, SlotSums, fit_baselines
from fastanom.methods.monitor.trend import rough_with_trend
from fastanom.methods.monitor.waits import Waits
from fastanom.threads import run_all

Table = NDArray[np.float64]

FEWEST_ROWS = 10  # A series with fewer is judged as a new one.
# The sample aims at the first size, and grows to the second to give each series a run of rows.
_SAMPLED_VALUES, _MOST_VALUES = 2**21, 2**23
_HEAD_ROWS = 2**14
_RUN = 251  # consecutive rows. It is prime, so that runs start at every time of a cycle.
_LAST_ROWS = 4  # Two make a forecast, and two more tell whether those were spikes.
_COMMON = 0.25  # A value that so large a share of a series' rows hold is never stuck.


class Survey(NamedTuple):
    """What a first pass finds."""

    head: Readings  # the first rows
    sample: Readings  # spread evenly over each series, and sorted by series
    counts: Integers  # each series' number of rows

    @classmethod
    def of(cls, chunks: Iterable[Readings], width: int) -> "Survey":
        head: list[Readings] = []
        kept: list[Readings] = []
        counts, seen, series, held, room = np.zeros(0, np.int64), 0, 1, 0, _SAMPLED_VALUES // 8
        for rows in chunks:
            series = max(series, int(rows.series.max(initial=0)) + 1)
            counts = grown(counts, series)
            counts[:series] += np.bincount(rows.series, minlength=series)
            if seen < _HEAD_ROWS:
                later = np.flatnonzero(rows.ordinals > 0)[: _HEAD_ROWS - seen]
                head, seen = [*head, take(rows, later)], seen + len(later)
            shares = _quota(series, width, 2**15) / np.maximum(counts[:series], 1)
            kept.append(pick(rows, shares))
            if (held := held + len(kept[-1].series)) > 2 * room:
                kept = [pick(joined(kept), shares)]
                room = max(room, held := len(kept[0].series))
        if counts.max() < FEWEST_ROWS:
            raise TooFewRowsError(
                f"Monitor needs a series of {FEWEST_ROWS} or more rows, and the longest has "
                f"{counts.max()}. Give more rows, or fewer columns in by."
            )
        return cls(joined(head), by_series(pick(joined(kept), shares)), counts[:series])


def learn(
    chunks: Iterable[Readings], survey: Survey, cycle: Cycle, width: int, wanted: int, jobs: int
) -> tuple[Forecaster, Floats, Readings]:
    """Learn from a second pass over the rows. The limit needs about `wanted` scores.

    Returns the forecaster, scores like those of new rows, and each series' last rows.
    """
    _, sample, counts = survey
    series, common = len(counts), _common_values(sample, len(counts), width)
    rough, sparse = rough_with_trend(sample, cycle, series, width)
    if monthly := (find_monthly(sample, rough, cycle.day) if cycle.day else None):
        sample = sample._replace(values=sample.values - monthly.of(sample))
        rough, sparse = rough_with_trend(sample, cycle, series, width)
    quota = _quota(series, width, 512)
    shares = np.maximum(quota / counts, wanted / counts.sum())
    sums, waits, picked, last = SlotSums(rough), Waits(series, width, cycle.step), [], []
    for read in chunks:
        rows = read._replace(values=read.values - monthly.of(read)) if monthly else read
        tasks = partial(sums.add, rows, _folds(rows, counts)), partial(waits.add, read)
        run_all(operator.call, tasks, jobs)
        picked.append(pick(rows, shares, min(_RUN, quota)))
        last.append(take(read, np.flatnonzero(read.ordinals >= (counts - _LAST_ROWS)[read.series])))
    runs, judged = joined(picked), counts >= FEWEST_ROWS
    runs = by_series(take(runs, np.flatnonzero(judged[runs.series])))
    if np.count_nonzero(np.isfinite(runs.values[:, :width]).any(axis=1)) < FEWEST_ROWS:
        raise TooFewRowsError(f"Monitor needs {FEWEST_ROWS} or more rows with a time and a value.")
    folds, (steps, pauses) = _folds(runs, counts), waits.pauses()
    baseline, z = fit_baselines(sums, rough, sparse, cycle, runs, folds)

    skips, long_pause = np.diff(runs.ordinals, prepend=-2) != 1, 2 * LONG_PAUSE * steps[runs.series]
    seams = skips | (np.diff(folds, prepend=0) != 0)  # The held-out baseline changes here.
    follows = ~seams & (runs.elapsed <= 1.5 * steps[runs.series])
    trends = rough.slope != 0 if rough.slope.size else np.zeros_like(sparse)
    dynamics = fit_dynamics(z, runs.series, follows, folds, sparse, trends)

    # Scores are low in a series' first rows, while the window fills. A sample has too many of those
    # rows, so they do not count.
    fair = (runs.ordinals >= min(WINDOW, quota // 2)) | (shares[runs.series] >= 1)
    # Of very many series, some are enough to set the limit.
    some = np.flatnonzero(judged.cumsum()[runs.series] % (len(z) // (4 * wanted) + 1) == 0)
    some = some if len(some) >= wanted else np.arange(len(z))
    as_new = runs._replace(values=padded(z), elapsed=np.where(seams, long_pause, runs.elapsed))
    limits, scores = scale_statistics(
        take(as_new, some), folds[some], fair[some], dynamics, steps, counts[judged].mean()
    )
    limits = limits._replace(pause=pauses, repeats=waits.repeats(counts), common=common)
    known = ~np.isnan(quantiles(z, runs.series, series, fewest=FEWEST_ROWS))
    known |= judged[:, None] & ~known.any(axis=0)
    forecaster = _with_pooled(Forecaster(baseline, dynamics[-1], limits, monthly), known)
    return forecaster, scores, by_series(joined(last))


def _quota(series: int, width: int, most: int) -> int:
    """The rows to sample of each series."""
    plenty, least = (
        values // (series * max(width, 8)) for values in (_SAMPLED_VALUES, _MOST_VALUES)
    )
    return min(max(plenty, min(least, _RUN), WINDOW), most)


def _folds(rows: Readings, counts: Integers) -> Integers:
    return ((rows.ordinals + 0.5) * (FOLDS / counts)[rows.series]).astype(np.int64)


def _common_values(sample: Readings, series: int, width: int) -> Matrix:
    """Each [series, column]'s common value, or NaN. It mostly lies at an end, or in the middle."""
    values, common = sample.values[:, :width], np.full((series, width), np.nan)
    for share in (0.1, 0.9, 0.5):
        found = quantiles(values, sample.series, series, share)
        shares = means(1.0 * (values == found[sample.series]), sample.series, series)
        common = np.where(shares > _COMMON, found, common)
    return common


def _with_pooled(forecaster: Forecaster, own: Flags) -> Forecaster:
    """Add a pooled series, which serves for new ones. It also fills in wherever `own` is false."""
    baseline, dynamics, limits, monthly = forecaster

    def extended(table: Table, share: float = 0.5, least: Table | float = -np.inf) -> Table:
        known = own.any(axis=1) if table.ndim == 1 else own if table.ndim == 2 else own[:, None]
        flat = np.where(known, table, np.nan).reshape(len(table), -1)
        pooled = quantiles(flat, np.zeros(len(flat), np.int64), 1, share).reshape(table.shape[1:])
        pooled = np.maximum(pooled, least)
        return np.concatenate([np.where(known, table, pooled), pooled[None]])

    # A new series may lie as far from the pooled level as the others do, and stay there.
    level = extended(baseline.level)
    apart = np.mean(np.abs(level[:-1] - level[-1]).mean(axis=1), axis=0, where=own)
    baseline = baseline._replace(
        level=level, scale=extended(baseline.scale, 0.9, apart * WINDOW**0.5)
    )
    if baseline.middle.size:
        middle, slope, blur = map(extended, (baseline.middle, baseline.slope, baseline.blur))
        baseline = baseline._replace(middle=middle, slope=slope, blur=blur)
    if baseline.growth.size:
        baseline = baseline._replace(growth=extended(baseline.growth))
    return Forecaster(
        baseline,
        dynamics._replace(own=extended(dynamics.own), noise=extended(dynamics.noise)),
        limits._replace(
            step=extended(limits.step),
            pause=extended(limits.pause, 1.0),
            repeats=extended(limits.repeats, 1.0),
            common=extended(limits.common),
        ),
        monthly and monthly._replace(effects=extended(monthly.effects)),
    )
