"""Exact metrics of scores against labels, in memory that does not grow with the rows.

The rows are sorted in runs. The range of scores is then cut into bands that hold few enough
positives, and each band's negatives are counted against them.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastanom.errors import FastanomError
from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.ranking import Band, count_below, sweep
from fastanom.stats.confusion import BestThreshold, Confusion, Costs, Curve
from fastanom.stats.runs import NEGATIVE, POSITIVE, RUN_ROWS, Runs
from fastanom.threads import run_all, thread_count

BAND_ROWS = 2**17


class _Sweep(NamedTuple):
    roc_auc: float
    average_precision: float
    cheapest: float | None  # the lowest score that it pays to flag


class Ranking:
    """`add` labels and scores chunk by chunk inside a `with` block, then ask for metrics.

    A label is 1 for an anomaly and 0 for a normal row. A row whose label or score is NaN is left
    out, and counted.
    """

    def __init__(self, n_jobs: int | None = None) -> None:
        self._jobs = thread_count(n_jobs)
        self._runs = Runs()
        self._swept: _Sweep | None = None

    @classmethod
    def of(cls, labels: NDArray[Any], scores: NDArray[Any], n_jobs: int | None = None) -> Self:
        """Rank whole arrays, on all threads and without a file to close."""
        ranking = cls(n_jobs)
        ranking._runs.hold(*_paired(labels, scores), ranking._jobs)
        return ranking

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runs.close()

    def add(self, labels: Floats, scores: Floats) -> None:
        self._swept = None
        self._runs.add(*_paired(labels, scores))

    @property
    def positives(self) -> int:
        return self._runs.size(POSITIVE)

    @property
    def negatives(self) -> int:
        return self._runs.size(NEGATIVE)

    @property
    def unscored(self) -> int:
        return self._runs.unscored

    @property
    def unlabelled(self) -> int:
        """Rows with a score but no label."""
        return self._runs.rows - self.unscored - self.positives - self.negatives

    def require_both_classes(self) -> None:
        if not (self.positives and self.negatives):
            raise FastanomError(
                f"The scored rows have {self.positives:,} labels of 1 and {self.negatives:,} of 0. "
                "Metrics need both classes: 1 for an anomaly and 0 for a normal row."
            )

    def roc_auc(self) -> float:
        """The chance that an anomaly outscores a normal row. A tie counts half."""
        return (self._swept or self._sweep()).roc_auc

    def average_precision(self) -> float:
        """The mean, over the anomalies, of the precision among rows that score at least as high."""
        return (self._swept or self._sweep()).average_precision

    def confusion(self, threshold: float) -> Confusion:
        """The outcome of flagging `score > threshold`."""
        missed, cleared = (
            sum(int(run.searchsorted(threshold, "right")) for run in self._runs.of(label))
            for label in (POSITIVE, NEGATIVE)
        )
        caught, false_alarms = self.positives - missed, self.negatives - cleared
        return Confusion(caught, false_alarms, missed, cleared, self.unscored + self.unlabelled)

    def best_threshold(self, costs: Costs) -> BestThreshold:
        """The threshold of least cost. Of equally cheap ones, that which flags fewest rows."""
        threshold, cheapest = math.inf, self._sweep(costs).cheapest
        if cheapest is not None:
            lower = (run[: run.searchsorted(cheapest)] for run in self._all_runs())
            threshold = max((float(run[-1]) for run in lower if run.size), default=-math.inf)
        outcome = self.confusion(threshold)
        cost = costs.per_row(outcome.flagged, outcome.false_negatives, outcome.rows)
        return BestThreshold(threshold, cost, outcome)

    def curve(self, points: int | None = None) -> Curve:
        """Exact counts at every distinct score, or at a few times `points` that show the shape."""
        self.require_both_classes()
        if points is None:
            ordered = [self._sorted(label) for label in (POSITIVE, NEGATIVE)]
            levels = np.unique(np.concatenate(ordered))
            caught, false_alarms = (len(run) - _count([run], levels)[1] for run in ordered)
        else:
            corners = self._marks(POSITIVE, self.positives // points)
            spread = self._marks(NEGATIVE, self.negatives // points)
            levels = np.unique(np.concatenate([corners, np.nextafter(corners, -np.inf), spread]))
            caught = self.positives - _count(self._runs.of(POSITIVE), levels)[1]
            false_alarms = self.negatives - _count(self._runs.of(NEGATIVE), levels)[1]
        return Curve(
            np.append(levels[::-1], -np.inf),
            np.append(caught[::-1], self.positives),
            np.append(false_alarms[::-1], self.negatives),
        )

    def _all_runs(self) -> Iterator[Floats]:
        yield from self._runs.of(NEGATIVE)
        yield from self._runs.of(POSITIVE)

    def _sorted(self, label: int) -> Floats:
        return np.sort(np.concatenate(list(self._runs.of(label))))

    def _marks(self, label: int, step: int) -> Floats:
        """Every `step`-th score of each run from its highest down, all in rising order."""
        marks = [run[:: -max(step, 1)].copy() for run in self._runs.of(label)]
        return np.sort(np.concatenate(marks))

    def _sweep(self, costs: Costs = Costs(1.0, 0.0)) -> _Sweep:  # noqa: B008
        self.require_both_classes()
        # Bands widen with the number of runs, so that each run's share stays worth a read.
        marks_per_band = min(max(BAND_ROWS, 4096 * len(self._runs)), 8 * BAND_ROWS) // 256 or 1
        marks = self._marks(POSITIVE, min(256, BAND_ROWS))[marks_per_band::marks_per_band]
        cuts = np.unique(np.append(marks, np.inf))
        positives, negatives = (_Bands(self._runs, label, cuts) for label in (POSITIVE, NEGATIVE))

        def sweep_band(band: int) -> tuple[int, float, float, float]:
            levels = np.concatenate([*map(np.copy, positives.inside(band)), cuts[band : band + 1]])
            levels.sort()
            below, at_most = _count(negatives.inside(band), levels)
            at_most[-1] = negatives.size(band)
            totals = positives.size(band), positives.size_from(band), negatives.size_from(band)
            return sweep(Band(levels, below, at_most, *totals), *costs)

        inversions, precisions, lowest, levels = zip(
            *run_all(sweep_band, range(len(cuts)), self._jobs), strict=True
        )
        pairs = 2 * self.positives * self.negatives
        cost, level = min(zip(lowest[::-1], levels[::-1], strict=True), key=lambda pair: pair[0])
        self._swept = _Sweep(
            (pairs - sum(inversions)) / pairs,
            math.fsum(precisions) / self.positives,
            level if cost < 0 else None,
        )
        return self._swept


class _Bands:
    """One class's runs, cut into bands. Each ends with the scores equal to its cut, however many."""

    def __init__(self, runs: Runs, label: int, cuts: Floats) -> None:
        self._runs, self._label = runs, label
        places = [
            (run.searchsorted(cuts), run.searchsorted(cuts, "right")) for run in runs.of(label)
        ]
        self._ties, ends = np.array(places).transpose(1, 2, 0)  # band × run
        self._starts = np.vstack([np.zeros_like(ends[0]), ends])
        self._before = self._starts.sum(axis=1).tolist()

    def inside(self, band: int) -> Iterator[Floats]:
        """The band's scores below its cut, run by run."""
        parts = zip(self._runs.of(self._label), self._starts[band], self._ties[band], strict=True)
        return (run[start:stop] for run, start, stop in parts)

    def size(self, band: int) -> int:
        return self._before[band + 1] - self._before[band]

    def size_from(self, band: int) -> int:
        return self._before[-1] - self._before[band]


def _count(runs: Iterator[Floats] | list[Floats], levels: Floats) -> tuple[Integers, Integers]:
    """How many values of the runs lie below each level, and how many at or below it."""
    below, at_most = np.zeros((2, len(levels)), np.int64)
    for run in _joined(iter(runs), len(levels)):
        count_below(levels, run, below, at_most)
    return below, at_most


def _joined(runs: Iterator[Floats], least: int) -> Iterator[Floats]:
    """The same values in sorted runs, with the short ones merged: each costs a pass over levels."""
    short: list[Floats] = []
    held = 0
    for run in runs:
        if len(run) >= least:
            yield run
            continue
        short.append(run.copy())
        held += len(run)
        if held >= max(least, RUN_ROWS):
            yield _merged(short)
            short, held = [], 0
    if held:
        yield _merged(short)


def _merged(runs: list[Floats]) -> Floats:
    merged = np.concatenate(runs)
    if len(runs) > 1:
        merged.sort()
    return merged


def _paired(labels: NDArray[Any], scores: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    if len(labels) != len(scores):
        raise FastanomError(
            f"There are {len(labels):,} labels and {len(scores):,} scores. Give one of each a row."
        )
    return labels, scores
