"""Cut the range of scores into bands that each hold few enough positives to sort at once."""

from collections.abc import Iterator

import numpy as np

from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.ranking import Band, group_by_slot
from fastanom.stats.ranking.index import count_by_slot, distinct, index_of, slot_count
from fastanom.stats.ranking.runs import NEGATIVE, POSITIVE, ScoreRun
from fastanom.threads import run_all

BAND_ROWS = 2**15  # positives whose index and counts fit the L2 cache
_MARKS_PER_BAND = 32


class Bands:
    """The bands of all runs, made on demand. Each ends with all the scores that equal its cut."""

    def __init__(self, runs: list[ScoreRun], jobs: int) -> None:
        self._runs, self._cuts = runs, _choose_cuts(runs)
        index = index_of(self._cuts)

        def group(run: ScoreRun, label: int) -> Integers:
            scores, starts = run.scores(label), np.empty(slot_count(index) + 1, np.int64)
            grouped = np.empty(len(scores))
            group_by_slot(index, scores, grouped, starts)
            run.reorder(label, grouped)
            return starts

        starts = run_all(lambda run: [group(run, NEGATIVE), group(run, POSITIVE)], runs, jobs)
        self._starts = np.array(starts).transpose(1, 2, 0)  # class × slot × run
        self._before = self._starts.sum(axis=2)

    def __len__(self) -> int:
        return len(self._cuts) + 1

    def __getitem__(self, place: int) -> Band:
        slot, cut = 2 * place, self._cuts[place : place + 1]  # The last band has no cut.
        ties = np.diff(self._before[:, slot + 1 : slot + 3])
        levels, positives = distinct(self._in_slot(POSITIVE, slot))
        levels, positives = np.append(levels, cut), np.append(positives, ties[POSITIVE])
        negatives = count_by_slot(index_of(levels), self._in_slot(NEGATIVE, slot))
        if cut.size:
            negatives[-2] = ties[NEGATIVE, 0]
        negatives_from, positives_from = (self._before[:, -1] - self._before[:, slot]).tolist()
        return Band(levels, positives, negatives, positives_from, negatives_from)

    def _in_slot(self, label: int, slot: int) -> Iterator[Floats]:
        parts = zip(self._runs, *self._starts[label, slot : slot + 2].tolist(), strict=True)
        return (run.scores(label)[start:stop] for run, start, stop in parts if stop > start)


def _choose_cuts(runs: list[ScoreRun]) -> Floats:
    """Choose the cuts from a sample of the positives.

    With more runs the bands are wider, so that each run's part of a band is still worth reading.
    """
    widening = min(max(len(runs) // 16, 1), 32)
    # The step is odd, so that it seldom matches a cycle in the data.
    step = BAND_ROWS * widening // _MARKS_PER_BAND - 1
    marks = np.concatenate([run.scores(POSITIVE)[::step].copy() for run in runs])
    return np.unique(np.sort(marks)[_MARKS_PER_BAND // 2 :: _MARKS_PER_BAND])
