"""When rows are due, and the limits for a gap in time and for a stuck value."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.monitor.records import Readings
from fastanom.kernels.monitor.times import DAY, HOUR, OCTAVES, count_waits
from fastanom.methods.monitor.readings import padded

_RARE = 0.1  # An hour or day with less than this share of the usual rows is closed.
_RECURRING, _ORDINARY_SHARE = 5, 0.04  # So many pauses, that fill so much of the time, are no gaps.


class Opening(NamedTuple):
    """The hours or days of the week in which no row is due, such as the weekend."""

    closed: Flags
    week: float  # in the units of the time

    @classmethod
    def of(cls, clock: Floats, step: float, second: float) -> "Opening | None":
        clock, week = clock[np.isfinite(clock)], 7 * DAY * second
        if not second or step > 1.5 * DAY * second or np.ptp(clock) + week / 2 < 2 * week:
            return None
        slots = 7 * 24 if step < 1.1 * HOUR * second else 7
        rows = np.histogram(clock % week, slots, (0, week))[0]
        closed = rows < _RARE * np.median(rows[rows > 0])
        return cls(closed, week) if closed.any() else None

    def open_time(self, end: Floats, length: Floats) -> Floats:
        """How much of each stretch of time was not closed."""
        edges = np.linspace(0, self.week, len(self.closed) + 1)
        totals = np.append(0, self.closed.cumsum()) * edges[1]
        weeks, rest = np.divmod([end, end - length], self.week)
        until_end, until_start = weeks * totals[-1] + np.interp(rest, edges, totals)
        return np.maximum(length - (until_end - until_start), 0)


class Waits:
    """How long each series usually pauses, and how long each of its values usually stays."""

    def __init__(self, series: int, width: int, step: float) -> None:
        self._step, (self._last, self._repeats) = step, padded(np.zeros((2, series, width)))
        self._runs = np.zeros((series, width, OCTAVES), np.float32)
        self._pauses = np.zeros((series, 2, OCTAVES))

    def add(self, rows: Readings) -> None:
        state = self._last, self._repeats, self._runs, self._pauses
        count_waits(rows.values, rows.series, rows.waited / self._step, *state)

    def pauses(self) -> tuple[Floats, Floats]:
        """Each series' usual step, and its longest pause that is no gap.

        If steps of only one length recur, the series is regular, and one absent row is a gap.
        """
        counts, times = self._pauses[:, 0], self._pauses[:, 1]
        lengths = np.where(counts > 0, times / np.maximum(counts, 1), 1) * self._step
        middle = (2 * counts.cumsum(axis=1) >= counts.sum(axis=1, keepdims=True)).argmax(axis=1)
        each = np.arange(len(counts))
        steps, total = lengths[each, middle], times.sum(axis=1, keepdims=True)
        ordinary = (counts >= _RECURRING) & (times > _ORDINARY_SHARE * total)
        longest = np.maximum((lengths * ordinary).max(axis=1), steps)
        is_regular = (longest == steps) & (counts[each, middle] > 0.8 * counts.sum(axis=1))
        return steps, np.where(is_regular, 1.5, 3) * longest

    def repeats(self, rows: Integers) -> Matrix:
        """The longest run of one value that is not stuck: four times the longest that recurs."""
        sizes, total = 2 ** np.arange(1, OCTAVES + 1, dtype=np.float32), rows[:, None, None]
        filled = self._runs * sizes / total.astype(np.float32)
        usual = (sizes * ((filled > 0.01) & (self._runs >= 3))).max(axis=2).astype(np.float64)
        return np.maximum(4 * usual, 6)
