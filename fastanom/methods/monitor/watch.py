"""One pass of a fitted Monitor over a batch: where each series left off, its rows, its end."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from fastanom.io.source import Source
from fastanom.kernels.arrays import Flags, Floats
from fastanom.kernels.monitor.records import Limits, Readings, Verdicts
from fastanom.kernels.monitor.times import DAY
from fastanom.methods.monitor.follower import Follower, Forecaster
from fastanom.methods.monitor.reader import Reader, Timed, with_rows
from fastanom.methods.monitor.readings import padded, take


class Ending(NamedTuple):
    """How the training rows ended."""

    rows: Readings  # the last few of each series, sorted by series
    labels: list[list[str]]  # the texts of each series' keys; empty for a blank
    running: Flags  # for each series: it had not stopped, so later batches should have it


class Silence(NamedTuple):
    """A series whose next row was due before the batch ended."""

    series: int
    start: float  # the time of its last row, in UTC. If that is not known, the batch's first.
    overdue: float  # the time since, as a multiple of the longest ordinary pause
    is_absent: bool  # from the whole batch


class Watch:
    def __init__(
        self, reader: Reader, forecaster: Forecaster, ending: Ending | None, jobs: int
    ) -> None:
        self.reader, self._ending = reader, ending
        self._follower, self.limits = Follower(forecaster, jobs), forecaster.limits
        self.start, self._rows_before = np.inf, np.empty(0, np.int64)
        self.offset = 0.0  # of the wall clock from UTC, in the latest row

    def follow(
        self, source: Source, history: Source | None, keep: Sequence[str], explain: bool
    ) -> Iterator[tuple[Timed, Verdicts, bool]]:
        """Yield the chunks of the history and then of the batch, with True for the latter."""
        held, rest = self.reader.read(source, "Scoring", keep)
        if history is not None:
            for timed in self.reader.step(self._before(history, held)):
                yield timed, self._judge(timed, explain), False
        self._rows_before = self.reader.counts.copy()
        for timed in self.reader.step(chain(held, rest)):
            self.start = np.fmin.reduce(timed.instants, initial=self.start)
            if len(offsets := np.nan_to_num(timed.readings.clock[-1:] - timed.instants[-1:])):
                self.offset = float(offsets[0])
            yield timed, self._judge(timed, explain), True

    def silences(self) -> list[Silence]:
        """The series that ended early, or are absent. Call this after the last chunk."""
        reader, ending = self.reader, self._ending
        count, running = len(reader.table), ending.running if ending else np.empty(0, np.bool_)
        before = np.pad(self._rows_before, (0, count))[:count]
        present, latest = reader.counts[:count] > before, reader.latest[:count]
        # If most series stopped in training, as sessions or trips do, then ends are ordinary.
        if not np.isfinite(self.start) or 2 * running.sum() < len(running):
            return []
        late, overdue = lateness(reader, self.limits, self.start, present, self.offset)
        late &= present | np.append(running, np.isfinite(latest[len(running) :]))
        starts = np.where(np.isnan(latest), self.start, latest)
        return [
            Silence(at, float(starts[at]), float(overdue[at]), not present[at])
            for at in np.flatnonzero(late).tolist()
        ]

    def keys_of(self, series: int) -> dict[str, str | None]:
        labels = self.reader.labels.get(series, [])
        if self.reader.timeline.by and not labels and self._ending:
            labels = [label or None for label in self._ending.labels[series]]
        return dict(zip(self.reader.timeline.by, labels, strict=False))

    def _before(self, history: Source, batch: Sequence[Timed]) -> Iterator[Timed]:
        """The history may overlap the batch, so each series' is cut where its batch begins."""
        starts = np.full(len(self.reader.table) + 1, np.inf)
        for timed in batch:
            np.fmin.at(starts, timed.readings.series, timed.instants)
        starts[np.isinf(starts)] = max(np.fmax.reduce(t.instants, initial=-np.inf) for t in batch)
        for timed in chain(*self.reader.read(history, "Reading the history")):
            is_before = timed.instants < starts.take(timed.readings.series, mode="clip")
            yield with_rows(timed, np.flatnonzero(is_before))

    def _judge(self, timed: Timed, explain: bool) -> Verdicts:
        rows = timed.readings
        if self._ending and len(firsts := np.flatnonzero(rows.ordinals == 0)):
            # A series that begins after its training rows goes on from them. Its `waited` stays 0,
            # as the rows in between may have been in other batches.
            last, elapsed = self._ending.rows, rows.elapsed.copy()
            ends = np.full(len(self.reader.table), np.nan)
            np.fmax.at(ends, last.series, last.clock)
            firsts = firsts[rows.clock[firsts] > ends[rows.series[firsts]]]
            elapsed[firsts] = rows.clock[firsts] - ends[rows.series[firsts]]
            last = take(last, np.flatnonzero(np.isin(last.series, rows.series[firsts])))
            self._follower.follow(last._replace(values=padded(last.values)))
            rows = rows._replace(elapsed=elapsed)
        return self._follower.follow(rows, explain)


def lateness(
    reader: Reader, limits: Limits, start: float, present: Flags, offset: float
) -> tuple[Flags, Floats]:
    """Which series should have had another row between `start` and the latest of any series.

    Also how long each has been silent, as a multiple of its longest ordinary pause.
    """
    latest, known = reader.latest[: len(present)], np.arange(len(present))
    step, pause = (array.take(known, mode="clip") for array in (limits.step, limits.pause))
    end = np.fmax.reduce(latest)
    # The row before the batch was due one step before it.
    silent = end - np.where(present, latest, np.fmin(latest, start - step[present].min()))
    # Series that are stamped together miss a row after one step. Others may just be next in turn.
    turns = silent / np.minimum(step, DAY * reader.timeline.second or np.inf)
    is_in_step = ~present | (np.abs(turns - np.rint(turns)) < 1e-6)
    if reader.opening:
        silent = reader.opening.open_time(np.full(len(silent), end + offset), silent)
    return silent > np.where(is_in_step, 0.9 * (pause - step / 2), pause), np.fmax(
        silent / pause, 1
    )
