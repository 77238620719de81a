"""Exact metrics of scores against labels, in memory that does not grow with the rows.

Only the positives' scores are sorted, and the negatives are counted between them. Where the
positives are many, the range of scores is first cut into bands, which are taken one at a time.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastanom import progress
from fastanom.errors import FastanomError
from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.ranking import Band, Ladder, group_by_slot, sweep
from fastanom.stats.confusion import BestThreshold, Confusion, Costs, Curve, check_threshold
from fastanom.stats.ladder import count_by_slot, distinct, ladder_of, slot_count
from fastanom.stats.runs import NEGATIVE, POSITIVE, Borrowed, Buffer, Run, Spool, Spooled
from fastanom.threads import ordered_map, run_all, spans, thread_count

Result = TypeVar("Result")

RUN_ROWS = 2**19
BAND_ROWS = 2**15  # positives whose ladder and counts fit the L2 cache
_CLASSES = (POSITIVE, NEGATIVE)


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
        self._runs: list[Run] = []
        self._spool: Spool | None = None
        self._swept: _Sweep | None = None
        self._bands: _Bands | None = None

    @classmethod
    def of(cls, labels: NDArray[Any], scores: NDArray[Any], n_jobs: int | None = None) -> Self:
        """Rank whole arrays, without a file to close. They must not change meanwhile."""
        _check_lengths(labels, scores)
        ranking = cls(n_jobs)
        count = max(-(-len(scores) * 4 // RUN_ROWS), 1)
        size = max(-(-len(scores) // (count + count % 2)), 2**15)
        parts = (slice(*span) for span in spans(len(scores), size))
        ranking._runs += run_all(lambda p: Borrowed(labels[p], scores[p]), parts, ranking._jobs)
        return ranking

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._spool:
            self._spool.close()

    def add(self, labels: Floats, scores: Floats) -> None:
        _check_lengths(labels, scores)
        self._swept = self._bands = None
        while len(scores):
            buffer = self._runs[-1] if self._runs else None
            if not isinstance(buffer, Buffer):
                self._runs.append(buffer := Buffer(RUN_ROWS))
            room = buffer.room
            buffer.fill(labels[:room], scores[:room])
            labels, scores = labels[room:], scores[room:]
            if not buffer.room:
                self._spool = self._spool or Spool()
                self._runs[-1] = Spooled(buffer, self._spool)

    @property
    def rows(self) -> int:
        return sum(run.sizes.rows for run in self._runs)

    @property
    def positives(self) -> int:
        return sum(run.sizes.positives for run in self._runs)

    @property
    def negatives(self) -> int:
        return sum(run.sizes.negatives for run in self._runs)

    @property
    def unscored(self) -> int:
        return sum(run.sizes.unscored for run in self._runs)

    @property
    def unlabelled(self) -> int:
        """Rows with a score but no label."""
        return self.rows - self.unscored - self.negatives - self.positives

    def require_both_classes(self) -> None:
        if not (self.positives and self.negatives):
            raise FastanomError(
                f"The scored rows have {self.positives:,} labels of 1 and {self.negatives:,} of 0. "
                "Metrics need both classes: 1 for an anomaly and 0 for a normal row."
            )

    def roc_auc(self) -> float:
        """The chance that an anomaly outscores a normal row. A tie counts half."""
        return (self._swept or self._sweep(Costs(1.0, 0.0))).roc_auc

    def average_precision(self) -> float:
        """The mean, over the anomalies, of the precision among rows that score at least as high."""
        return (self._swept or self._sweep(Costs(1.0, 0.0))).average_precision

    def confusion(self, threshold: float) -> Confusion:
        """The outcome of flagging `score > threshold`."""
        check_threshold(threshold)
        caught, false_alarms = (
            sum(self._each(label, lambda scores: int(np.count_nonzero(scores > threshold))))
            for label in _CLASSES
        )
        missed, cleared = self.positives - caught, self.negatives - false_alarms
        return Confusion(caught, false_alarms, missed, cleared, self.unscored + self.unlabelled)

    def best_threshold(self, costs: Costs) -> BestThreshold:
        """The threshold of least cost. Of equally cheap ones, that which flags fewest rows."""
        cheapest = self._sweep(costs).cheapest
        threshold = math.inf if cheapest is None else self._highest_below(cheapest)
        outcome = self.confusion(threshold)
        return BestThreshold(threshold, outcome.cost(costs), outcome)

    def curve(self, points: int | None = None) -> Curve:
        """Exact counts at every distinct score, or at about `points` of each class and more on top."""
        self.require_both_classes()
        if points is None:
            rungs, rows = distinct(run.scores(label) for run in self._runs for label in _CLASSES)
            found, counts = distinct(run.scores(POSITIVE) for run in self._runs)
            positives = np.zeros_like(rows)
            positives[rungs.searchsorted(found)] = counts
            negatives = np.subtract(rows, positives, out=rows)
        else:
            corners = np.concatenate(self._marks(POSITIVE, self.positives // points))
            spread = self._marks(NEGATIVE, self.negatives // points)
            rungs, _ = distinct([corners, np.nextafter(corners, -np.inf), *spread])
            slots = (self._count(label, ladder_of(rungs)) for label in _CLASSES)
            positives, negatives = (counts[:-1:2] + counts[1::2] for counts in slots)
        return Curve(np.append(rungs[::-1], -np.inf), _from_top(positives), _from_top(negatives))

    def _each(self, label: int, task: Callable[[Floats], Result]) -> list[Result]:
        return run_all(lambda run: task(run.scores(label)), self._runs, self._jobs)

    def _marks(self, label: int, step: int) -> list[Floats]:
        return self._each(label, lambda run: _thinned(run, step))

    def _highest_below(self, limit: float) -> float:
        def highest(scores: Floats) -> float:
            return float(np.where(scores < limit, scores, -np.inf).max(initial=-np.inf))

        return max(max(self._each(label, highest)) for label in _CLASSES)

    def _count(self, label: int, ladder: Ladder) -> Integers:
        def count(span: tuple[int, int]) -> Integers:
            return count_by_slot(ladder, (run.scores(label) for run in self._runs[slice(*span)]))

        share = min(-(-len(self._runs) // self._jobs), 8)
        return sum(ordered_map(count, spans(len(self._runs), share), self._jobs), np.array(0))

    def _sweep(self, costs: Costs) -> _Sweep:
        self.require_both_classes()
        if self.positives <= 4 * BAND_ROWS:
            rungs, positives = distinct(run.scores(POSITIVE) for run in self._runs)
            negatives = self._count(NEGATIVE, ladder_of(rungs))
            band = Band(rungs, positives, negatives, self.positives, self.negatives)
            results = [sweep(band, *costs)]
        else:
            bands = self._bands = self._bands or _Bands(self._runs, self._cuts(), self._jobs)
            results = []
            for result in ordered_map(
                lambda place: sweep(bands.band(place), *costs), range(bands.count), self._jobs
            ):
                results.append(result)
                progress.report("Ranking", len(results), bands.count)
        inversions, precisions, lowest, rungs_of_lowest = zip(*results[::-1], strict=True)
        pairs, best = 2 * self.positives * self.negatives, int(np.argmin(lowest))
        self._swept = _Sweep(
            (pairs - sum(inversions)) / pairs,
            math.fsum(precisions) / self.positives,
            rungs_of_lowest[best] if lowest[best] < 0 else None,
        )
        return self._swept

    def _cuts(self) -> Floats:
        """Bands widen with the number of runs, so that each run's share stays worth a read."""
        widening = min(max(len(self._runs) // 16, 1), 32)
        step = BAND_ROWS * widening // 32 - 1  # Odd, so that it keeps no step with periodic rows.
        marks = np.concatenate(self._each(POSITIVE, lambda run: run[step // 2 :: step].copy()))
        return distinct([np.sort(marks)[16::32]])[0]


class _Bands:
    """Runs grouped by cuts. A band ends with the scores that equal its cut, however many."""

    def __init__(self, runs: list[Run], cuts: Floats, jobs: int) -> None:
        ladder = ladder_of(cuts)

        def group(run: Run, label: int) -> Integers:
            scores, starts = run.scores(label), np.empty(slot_count(ladder) + 1, np.int64)
            grouped = np.empty(len(scores))
            group_by_slot(ladder, scores, grouped, starts)
            run.reorder(label, grouped)
            return starts

        self._runs, self._cuts, self.count = runs, cuts, len(cuts) + 1
        starts = run_all(lambda run: [group(run, NEGATIVE), group(run, POSITIVE)], runs, jobs)
        self._starts = np.array(starts).transpose(1, 2, 0)  # class × slot × run
        self._before = self._starts.sum(axis=2)

    def band(self, place: int) -> Band:
        slot = 2 * place
        rungs, positives = distinct(self._in_slot(POSITIVE, slot))
        cut = self._cuts[place : place + 1]
        ties = np.diff(self._before[:, slot + 1 : slot + 3])
        rungs, positives = np.append(rungs, cut), np.append(positives, ties[POSITIVE])
        negatives = count_by_slot(ladder_of(rungs), self._in_slot(NEGATIVE, slot))
        if cut.size:
            negatives[-2] = ties[NEGATIVE, 0]
        negatives_from, positives_from = (self._before[:, -1] - self._before[:, slot]).tolist()
        return Band(rungs, positives, negatives, positives_from, negatives_from)

    def _in_slot(self, label: int, slot: int) -> Iterator[Floats]:
        parts = zip(self._runs, *self._starts[label, slot : slot + 2].tolist(), strict=True)
        return (run.scores(label)[start:stop] for run, start, stop in parts if stop > start)


def _thinned(scores: Floats, step: int) -> Floats:
    """Every `step`-th score, and ever more of the high ones, up to the highest."""
    if step <= 1 or not scores.size:
        return scores.copy()
    marks = scores[::step]
    high = np.sort(marks)[-1 - len(marks) // 32]
    return np.append(marks, _thinned(scores[scores > high], step // 16))


def _from_top(counts: Integers) -> Integers:
    """How many lie above each rung from the highest down, and then how many in all."""
    above = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts[::-1], out=above[1:])
    return above


def _check_lengths(labels: NDArray[Any], scores: NDArray[Any]) -> None:
    if len(labels) != len(scores):
        raise FastanomError(
            f"There are {len(labels):,} labels and {len(scores):,} scores. Give one of each a row."
        )
