"""Labelled scores, split by class and held in runs that are small enough to work on at once."""

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.io.spool import Spool
from fastanom.kernels.arrays import Floats
from fastanom.kernels.ranking import split_classes
from fastanom.stats.confusion import check_labels
from fastanom.threads import spans

NEGATIVE, POSITIVE = 0, 1


class Sizes(NamedTuple):
    negatives: int = 0
    positives: int = 0
    unscored: int = 0
    rows: int = 0


class Buffer:
    """A run in memory. Negatives fill it from the front, and positives from the back."""

    def __init__(self, room: int) -> None:
        self.values = np.empty(room)
        self.sizes = Sizes()

    @property
    def room(self) -> int:
        return len(self.values) - self.sizes.negatives - self.sizes.positives

    def fill(self, labels: NDArray[Any], scores: NDArray[Any]) -> "Buffer":
        for start, stop in spans(len(scores), 2**16):  # Conversions then stay in the cache.
            labels_now, scores_now = (
                np.ascontiguousarray(column[start:stop], np.float64) for column in (labels, scores)
            )
            free = self.values[self.sizes.negatives :][: self.room]
            added = Sizes(*split_classes(labels_now, scores_now, free), stop - start)
            if added.negatives + added.positives < added.rows:
                check_labels(labels_now)
            self.sizes = Sizes(*map(operator.add, self.sizes, added))
        return self

    def scores(self, label: int) -> Floats:
        start = len(self.values) - self.sizes.positives if label == POSITIVE else 0
        return self.values[start : start + self.sizes[label]]

    def reorder(self, label: int, scores: Floats) -> None:
        """Replace one class's scores with the same scores in another order."""
        self.scores(label)[:] = scores


class Borrowed:
    """A run of the caller's arrays. Splitting them again is quicker than keeping a copy."""

    def __init__(self, labels: NDArray[Any], scores: NDArray[Any]) -> None:
        self._rows = labels, scores
        split = self._split()
        self.sizes = split.sizes
        self._kept = {POSITIVE: split.scores(POSITIVE).copy()}

    def scores(self, label: int) -> Floats:
        return self._kept[label] if label in self._kept else self._split().scores(label)

    def reorder(self, label: int, scores: Floats) -> None:
        self._kept[label] = scores

    def _split(self) -> Buffer:
        return Buffer(len(self._rows[0])).fill(*self._rows)


class Spooled:
    """A full buffer that was moved to a temporary file."""

    def __init__(self, full: Buffer, spool: Spool) -> None:
        self.sizes, self._spool = full.sizes, spool
        start = spool.write(full.values.data)
        self._offsets = start, start + 8 * full.sizes.negatives

    def scores(self, label: int) -> Floats:
        return np.frombuffer(self._spool.view(self._offsets[label], 8 * self.sizes[label]))

    def reorder(self, label: int, scores: Floats) -> None:
        self._spool.write(scores.data, self._offsets[label])


ScoreRun = Buffer | Borrowed | Spooled
