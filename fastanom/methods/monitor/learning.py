"""The fit of a Forecaster: two passes over the readings, then held-out blocks of a sample."""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.errors import TooFewRowsError
from fastanom.kernels.arrays import Flags, Floats, Integers
from fastanom.kernels.monitor.baseline import Baseline
from fastanom.kernels.monitor.follow import LONG_PAUSE, WINDOW, Limits, Readings
from fastanom.kernels.monitor.forecast import Dynamics
from fastanom.methods.monitor.dynamics import fit_dynamics
from fastanom.methods.monitor.follower import Follower, Forecaster
from fastanom.methods.monitor.periods import Period, choose_cycle
from fastanom.methods.monitor.readings import grown, joined, padded, pick, quantiles, take
from fastanom.methods.monitor.scaling import scale_statistics
from fastanom.methods.monitor.season import FOLDS, SlotSums, fit_baselines, rough_trend_and_baseline
from fastanom.methods.monitor.waits import Waits
from fastanom.threads import run_all

Table = NDArray[np.float64]

FEWEST_ROWS = 10  # A series with fewer is judged as a new one.
# The sample aims at the first size, and grows to the second to give each series a run of rows.
_SAMPLED_VALUES, _MOST_VALUES = 2**21, 2**23
_HEAD_ROWS = 2**14
_RUN = 251  # consecutive rows. It is prime, so that runs start at every time of a cycle.


class ForecasterFit(NamedTuple):
    forecaster: Forecaster
    held_out: Floats  # the scores of sampled rows, each by a fit without its block of time
    own: Floats  # the same rows' scores under the fit of all rows
    notes: list[str]


def learn(
    read: Callable[[], Iterable[Readings]], width: int, period: Period, wanted: int, jobs: int = 1
) -> ForecasterFit:
    """`read` starts a pass over the training rows. The limit needs about `wanted` scores."""
    head, sample, counts = _survey(read(), width)
    series = len(counts)
    if counts.max(initial=0) < FEWEST_ROWS:
        raise TooFewRowsError(
            f"Monitor needs a series of {FEWEST_ROWS} or more rows, and the longest has "
            f"{counts.max(initial=0)}. Give more rows, or fewer columns in by."
        )
    step, cycle, notes = choose_cycle(period, head, sample, series, width)
    trend, rough, sparse = rough_trend_and_baseline(sample, cycle, series, width)
    quota = _quota(series, width, 512)
    shares = np.maximum(quota / counts, wanted / counts.sum())
    sums, waits, picked = SlotSums(rough), Waits(series, width, step), []
    for rows in read():
        flat = trend.removed_from(rows)
        tasks = partial(sums.add, flat, _folds(rows, counts)), partial(waits.add, rows)
        run_all(operator.call, tasks, jobs)
        picked.append(pick(rows, shares, min(_RUN, quota)))
    runs, judged = joined(picked), counts >= FEWEST_ROWS
    order = runs.series.argsort(kind="stable")
    runs = take(runs, order[judged[runs.series[order]]])
    if np.count_nonzero(np.isfinite(runs.values[:, :width]).any(axis=1)) < FEWEST_ROWS:
        raise TooFewRowsError(f"Monitor needs {FEWEST_ROWS} or more rows with a time and a value.")
    folds, steps, pauses, repeats = _folds(runs, counts), *waits.limits(counts)
    baseline, z = fit_baselines(sums, rough, sparse, cycle, runs, folds)

    skips, long_pause = np.diff(runs.ordinals, prepend=-2) != 1, 2 * LONG_PAUSE * steps[runs.series]
    seams = skips | (np.diff(folds, prepend=0) != 0)  # The held-out baseline changes here.
    follows = ~seams & (runs.elapsed <= 1.5 * steps[runs.series])
    dynamics = fit_dynamics(z, runs.series, follows, folds, sparse)

    # Scores are low in a series' first rows, while the window fills. A sample has too many of those
    # rows, so they do not count.
    fair = (runs.ordinals >= min(WINDOW, quota // 2)) | (shares[runs.series] >= 1)
    # Of very many series, some are enough to set the limit.
    some = np.flatnonzero(judged.cumsum()[runs.series] % (len(z) // (4 * wanted) + 1) == 0)
    some = some if len(some) >= wanted else np.arange(len(z))
    as_new = runs._replace(values=padded(z), elapsed=np.where(seams, long_pause, runs.elapsed))
    limits, held_out, counted = scale_statistics(
        take(as_new, some), folds[some], fair[some], dynamics, steps, counts[judged].mean()
    )
    as_own = take(runs._replace(elapsed=np.where(skips, long_pause, runs.elapsed)), some)
    own = Follower(Forecaster(baseline, dynamics[-1], limits), jobs).follow(as_own).scores
    limits = limits._replace(pause=pauses, repeats=repeats)
    known = ~np.isnan(quantiles(z, runs.series, series, fewest=FEWEST_ROWS))
    known |= judged[:, None] & ~known.any(axis=0)
    return ForecasterFit(
        _with_pooled(baseline, dynamics[-1], limits, known), held_out, own[counted], notes
    )


def _quota(series: int, width: int, most: int) -> int:
    """The rows to sample of each series."""
    plenty, least = (
        values // (series * max(width, 8)) for values in (_SAMPLED_VALUES, _MOST_VALUES)
    )
    return min(max(plenty, min(least, _RUN), WINDOW), most)


def _folds(rows: Readings, counts: Integers) -> Integers:
    return ((rows.ordinals + 0.5) * (FOLDS / counts)[rows.series]).astype(np.int64)


def _survey(chunks: Iterable[Readings], width: int) -> tuple[Readings, Readings, Integers]:
    """The first rows, an even sample of each series, and each one's number of rows."""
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
        shares = _quota(series, width, 4096) / np.maximum(counts[:series], 1)
        kept.append(pick(rows, shares))
        if (held := held + len(kept[-1].series)) > 2 * room:
            kept = [pick(joined(kept), shares)]
            room = max(room, held := len(kept[0].series))
    return joined(head), pick(joined(kept), shares), counts[:series]


def _with_pooled(baseline: Baseline, dynamics: Dynamics, limits: Limits, own: Flags) -> Forecaster:
    """Add a pooled series, which serves for new ones. It also fills in wherever `own` is false."""

    def extended(
        table: Table, known: Flags, share: float = 0.5, least: Table | float = -np.inf
    ) -> Table:
        flat = np.where(known, table, np.nan).reshape(len(table), -1)
        pooled = quantiles(flat, np.zeros(len(flat), np.int64), 1, share).reshape(table.shape[1:])
        pooled = np.maximum(pooled, least)
        return np.concatenate([np.where(known, table, pooled), pooled[None]])

    # A new series may lie as far from the pooled level as the others do, and stay there.
    level, some = extended(baseline.level, own[:, None]), own.sum(axis=1) > 0
    apart = np.mean(np.abs(level[:-1] - level[-1]).mean(axis=1), axis=0, where=own)
    scale = extended(baseline.scale, own, 0.9, apart * WINDOW**0.5)
    return Forecaster(
        baseline._replace(level=level, scale=scale),
        dynamics._replace(
            own=extended(dynamics.own, own[:, None]), noise=extended(dynamics.noise, own)
        ),
        limits._replace(
            step=extended(limits.step, some),
            pause=extended(limits.pause, some, 1.0),
            repeats=extended(limits.repeats, own, 1.0),
        ),
    )
