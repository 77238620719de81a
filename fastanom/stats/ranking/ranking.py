"""Exact metrics of scores against labels, in memory that does not grow with the rows.

Only the positives' scores are sorted, and the negatives are counted between them. Where the
positives are many, the range of scores is first cut into bands, which are taken one at a time.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastanom import progress
from fastanom.io.spool import Spool
from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.ranking import Band, ScoreIndex, sweep
from fastanom.stats.confusion import (
    BestThreshold,
    Confusion,
    Costs,
    Curve,
    check_classes,
    check_lengths,
    check_threshold,
)
from fastanom.stats.ranking.bands import Bands
from fastanom.stats.ranking.index import count_by_slot, distinct, index_of
from fastanom.stats.ranking.runs import NEGATIVE, POSITIVE, Borrowed, Buffer, ScoreRun, Spooled
from fastanom.threads import ordered_map, run_all, spans, thread_count

Result = TypeVar("Result")

RUN_ROWS = 2**19
MOST_LEVELS = 2**17  # Up to this many positives, one band is enough.
_CLASSES = (POSITIVE, NEGATIVE)


class _Measures(NamedTuple):
    roc_auc: float
    average_precision: float
    cheapest: float | None  # the lowest score that it pays to flag


class Ranking:
    """Exact metrics of scores that are added chunk by chunk, inside a `with` block.

    A label is 1 for an anomaly and 0 for a normal row. A row whose label or score is NaN is left
    out, and counted.
    """

    def __init__(self, n_jobs: int | None = None) -> None:
        self._jobs = thread_count(n_jobs)
        self._runs: list[ScoreRun] = []
        self._spool: Spool | None = None
        self._swept: _Measures | None = None
        self._bands: list[Band] | Bands | None = None

    @classmethod
    def of(cls, labels: NDArray[Any], scores: NDArray[Any], n_jobs: int | None = None) -> Self:
        """Rank whole arrays, which must not change meanwhile. This needs no `with` block."""
        check_lengths(labels, scores)
        ranking = cls(n_jobs)
        size = min(max(math.ceil(len(scores) / 4), 2**15), 2**17)  # to stay in the L2 cache
        parts = (slice(*span) for span in spans(len(scores), size))
        ranking._runs += run_all(lambda p: Borrowed(labels[p], scores[p]), parts, ranking._jobs)
        return ranking

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._spool:
            self._spool.close()

    def add(self, labels: Floats, scores: Floats) -> None:
        check_lengths(labels, scores)
        self._swept = self._bands = None
        while len(scores):
            buffer = self._runs[-1] if self._runs else None
            if not isinstance(buffer, Buffer):
                self._runs.append(buffer := Buffer(RUN_ROWS))
            room = buffer.room
            buffer.fill(labels[:room], scores[:room])
            labels, scores = labels[room:], scores[room:]
            if not buffer.room:
                self._spool = self._spool or Spool("the scores")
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

    def notes(self) -> list[str]:
        """What the figures cover, if that is not every scored row."""
        if not self.unlabelled:
            return []
        return [
            f"The figures cover only the {self.positives + self.negatives:,} of {self.rows:,} rows "
            "that have a label. Anomalies among the others do not count as missed."
        ]

    def lowest_score(self) -> float:
        """Among the rows that have a label."""
        return min(min(self._each(label, lambda s: s.min(initial=np.inf))) for label in _CLASSES)

    def require_both_classes(self) -> None:
        check_classes(self.positives, self.negatives)

    def roc_auc(self) -> float:
        """The chance that an anomaly outscores a normal row. A tie counts half."""
        return self._any_sweep().roc_auc

    def average_precision(self) -> float:
        """The mean, over the anomalies, of the precision among rows that score at least as high."""
        return self._any_sweep().average_precision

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
        """Find the threshold of least cost. A tie goes to the one that flags the fewest rows."""
        cheapest = self._sweep(costs).cheapest
        threshold = math.inf if cheapest is None else self._highest_below(cheapest)
        outcome = self.confusion(threshold)
        return BestThreshold(threshold, outcome.cost(costs), outcome)

    def curve(self, points: int | None = None) -> Curve:
        """Count the flags exactly, at every distinct score or at about `points` of each class's."""
        self.require_both_classes()
        if points is None:
            levels, rows = distinct(run.scores(label) for run in self._runs for label in _CLASSES)
            found, counts = distinct(run.scores(POSITIVE) for run in self._runs)
            positives = np.zeros_like(rows)
            positives[levels.searchsorted(found)] = counts
            negatives = np.subtract(rows, positives, out=rows)
        else:
            corners = np.concatenate(self._marks(POSITIVE, self.positives // points))
            spread = self._marks(NEGATIVE, self.negatives // points)
            levels, _ = distinct([corners, np.nextafter(corners, -np.inf), *spread])
            slots = (self._count(label, index_of(levels)) for label in _CLASSES)
            positives, negatives = (counts[:-1:2] + counts[1::2] for counts in slots)
        return Curve(np.append(levels[::-1], -np.inf), _from_top(positives), _from_top(negatives))

    def _each(self, label: int, task: Callable[[Floats], Result]) -> list[Result]:
        return run_all(lambda run: task(run.scores(label)), self._runs, self._jobs)

    def _marks(self, label: int, step: int) -> list[Floats]:
        return self._each(label, lambda run: _thinned(run, step))

    def _highest_below(self, limit: float) -> float:
        def highest(scores: Floats) -> float:
            return float(np.where(scores < limit, scores, -np.inf).max(initial=-np.inf))

        return max(max(self._each(label, highest)) for label in _CLASSES)

    def _count(self, label: int, index: ScoreIndex) -> Integers:
        def count(span: tuple[int, int]) -> Integers:
            return count_by_slot(index, (run.scores(label) for run in self._runs[slice(*span)]))

        share = min(math.ceil(len(self._runs) / self._jobs), 8)
        return sum(ordered_map(count, spans(len(self._runs), share), self._jobs), np.array(0))

    def _any_sweep(self) -> _Measures:
        """The areas do not depend on the costs, so the last sweep will do."""
        return self._swept or self._sweep(Costs(review=1.0, miss=0.0))

    def _sweep(self, costs: Costs) -> _Measures:
        self.require_both_classes()
        bands = self._bands = self._bands or self._one_band() or Bands(self._runs, self._jobs)
        results = []
        for result in ordered_map(lambda b: sweep(bands[b], *costs), range(len(bands)), self._jobs):
            results.append(result)
            progress.report("Ranking", len(results), len(bands))
        inversions, precisions, lowest, levels_of_lowest = zip(*results[::-1], strict=True)
        pairs, best = 2 * self.positives * self.negatives, int(np.argmin(lowest))
        self._swept = _Measures(
            (pairs - sum(inversions)) / pairs,
            math.fsum(precisions) / self.positives,
            levels_of_lowest[best] if lowest[best] < 0 else None,
        )
        return self._swept

    def _one_band(self) -> list[Band]:
        """Return all rows as one band, or none if the positives are too many to sort at once."""
        if self.positives > MOST_LEVELS:
            return []
        levels, positives = distinct(run.scores(POSITIVE) for run in self._runs)
        negatives = self._count(NEGATIVE, index_of(levels))
        return [Band(levels, positives, negatives, self.positives, self.negatives)]


def _thinned(scores: Floats, step: int) -> Floats:
    """Take every `step`-th score. Take the high scores more densely, up to the very highest."""
    if step <= 1 or not scores.size:
        return scores.copy()
    marks = scores[::step]
    high = np.sort(marks)[-1 - len(marks) // 32]
    return np.append(marks, _thinned(scores[scores > high], step // 16))


def _from_top(counts: Integers) -> Integers:
    """Count the rows above each level, from the highest level down, and then all the rows."""
    above = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts[::-1], out=above[1:])
    return above
