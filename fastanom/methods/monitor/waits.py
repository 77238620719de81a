"""Learning the limits for a gap in time and for a stuck value."""

import numpy as np

from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.monitor.follow import Readings
from fastanom.kernels.monitor.times import OCTAVES, count_waits
from fastanom.methods.monitor.readings import padded


class Waits:
    """How long each series usually pauses, and how long each of its values usually stays."""

    def __init__(self, series: int, width: int, step: float) -> None:
        self._step, (self._last, self._repeats) = step, padded(np.zeros((2, series, width)))
        self._runs = np.zeros((series, width, OCTAVES), np.float32)
        self._pauses = np.zeros((series, 2, OCTAVES))

    def add(self, rows: Readings) -> None:
        steps = rows.elapsed / self._step
        state = self._last, self._repeats, self._runs, self._pauses
        count_waits(rows.values, rows.series, steps, *state)

    def limits(self, rows: Integers) -> tuple[Floats, Floats, Matrix]:
        """The usual step, and the limits for a gap and for a stuck value.

        A wait is ordinary if those of its length recur, and fill a fair share of the series.
        """
        counts, times = self._pauses[:, 0], self._pauses[:, 1]
        lengths = np.where(counts > 0, times / np.maximum(counts, 1), 1) * self._step
        middle = (2 * counts.cumsum(axis=1) >= counts.sum(axis=1, keepdims=True)).argmax(axis=1)
        steps, times = lengths[np.arange(len(rows)), middle], times * (counts >= 3)
        longest = (lengths * (times > 0.05 * times.sum(axis=1, keepdims=True))).max(axis=1)

        sizes, total = 2 ** np.arange(1, OCTAVES + 1, dtype=np.float32), rows[:, None, None]
        filled = self._runs * sizes / total.astype(np.float32)
        usual = (sizes * ((filled > 0.01) & (self._runs >= 3))).max(axis=2).astype(np.float64)
        steady = ((filled >= 0.25) & (8 * sizes >= total)).any(axis=2)
        repeats = np.where(steady, np.inf, np.maximum(4 * usual, 6))
        return steps, 3 * np.maximum(longest, steps), repeats
