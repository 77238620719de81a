"""Labelled scores as sorted runs, which a temporary file holds when they come in chunks."""

import mmap
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.errors import FastanomError
from fastanom.kernels.arrays import Floats
from fastanom.kernels.ranking import split_classes
from fastanom.threads import ordered_map, spans

RUN_ROWS = 2**19
NEGATIVE, POSITIVE = 0, 1


class _Run:
    """Negatives' scores fill it from the front, and positives' from the back."""

    def __init__(self, room: int) -> None:
        self.values = np.empty(room)
        self.sizes = [0, 0]
        self.rows = self.unscored = 0

    @property
    def room(self) -> int:
        return len(self.values) - sum(self.sizes)

    def fill(self, labels: NDArray[Any], scores: NDArray[Any]) -> None:
        for start, stop in spans(len(scores), 2**15):  # Conversions then stay in the cache.
            labels_now, scores_now = (
                np.ascontiguousarray(column[start:stop], np.float64) for column in (labels, scores)
            )
            free = self.values[self.sizes[NEGATIVE] :][: self.room]
            negatives, positives, unscored = split_classes(labels_now, scores_now, free)
            if negatives + positives < stop - start:
                _check_labels(labels_now)
            self.sizes = [self.sizes[NEGATIVE] + negatives, self.sizes[POSITIVE] + positives]
            self.rows += stop - start
            self.unscored += unscored

    def scores(self, label: int) -> Floats:
        start = len(self.values) - self.sizes[POSITIVE] if label == POSITIVE else 0
        return self.values[start : start + self.sizes[label]]

    def sort(self) -> "_Run":
        self.scores(NEGATIVE).sort()
        self.scores(POSITIVE).sort()
        return self


class _Spooled(NamedTuple):
    """A full run in the file. It is mapped only while in use, so that memory stays bounded."""

    file: IO[bytes]
    offset: int
    sizes: list[int]
    rows: int
    unscored: int

    def scores(self, label: int) -> Floats:
        size = 8 * sum(self.sizes)
        mapped = mmap.mmap(self.file.fileno(), size, access=mmap.ACCESS_READ, offset=self.offset)
        return np.split(np.frombuffer(mapped), [self.sizes[NEGATIVE]])[label]


class Runs:
    def __init__(self) -> None:
        self._runs: list[_Run | _Spooled] = []
        self._open: _Run | None = None  # the last of the runs, while it has room
        self._unsorted = False
        self._file: IO[bytes] | None = None

    def hold(self, labels: NDArray[Any], scores: NDArray[Any], jobs: int) -> None:
        """Take rows that are in memory anyway."""

        def sort(span: tuple[int, int]) -> _Run:
            run = _Run(span[1] - span[0])
            run.fill(labels[slice(*span)], scores[slice(*span)])
            return run.sort()

        size = min(RUN_ROWS, max(-(-len(scores) // jobs), 2**15))
        self._runs[:0] = ordered_map(sort, spans(len(scores), size), jobs)

    def add(self, labels: NDArray[Any], scores: NDArray[Any]) -> None:
        while len(scores):
            if self._open is None:
                self._open = _Run(RUN_ROWS)
                self._runs.append(self._open)
            room, self._unsorted = self._open.room, True
            self._open.fill(labels[:room], scores[:room])
            labels, scores = labels[room:], scores[room:]
            if not self._open.room:
                self._runs[-1], self._open = self._spool(self._open.sort()), None

    def of(self, label: int) -> Iterator[Floats]:
        """One class's scores in each run, rising."""
        if self._open and self._unsorted:
            self._open.sort()
            self._unsorted = False
        return (run.scores(label) for run in self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    def size(self, label: int) -> int:
        return sum(run.sizes[label] for run in self._runs)

    @property
    def rows(self) -> int:
        return sum(run.rows for run in self._runs)

    @property
    def unscored(self) -> int:
        return sum(run.unscored for run in self._runs)

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # Only a write that has already failed can be pending.
                self._file.close()

    def _spool(self, run: _Run) -> _Spooled:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            offset = self._file.tell()
            self._file.write(run.values.data)
            self._file.flush()
        except OSError as error:
            raise FastanomError(
                f"Cannot keep the scores in a temporary file: {error.strerror or error}. "
                "Set TMPDIR to a folder with room for 8 bytes a row."
            ) from error
        return _Spooled(self._file, offset, run.sizes, run.rows, run.unscored)


def _check_labels(labels: Floats) -> None:
    if (others := labels[(labels != 0) & (labels != 1) & ~np.isnan(labels)]).size:
        raise FastanomError(
            f"The labels hold the value {others[0]:.15g}. "
            "Give 1 or true for an anomaly, 0 or false for a normal row, and nothing if unknown."
        )
