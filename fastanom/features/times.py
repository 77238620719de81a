"""Times: their features are the time of day and the day of the week, never the running clock."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from fastanom.features.categories import chances_of
from fastanom.features.running import Running
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.codes import BLANK
from fastanom.records import record

HOUR, DAY = 3600, 86_400
_WEEK = 168  # hours
_MONDAY = 3  # 1 January 1970 was a Thursday, which is three days after a Monday.


@record
class Clock:
    """A time column. A cycle counts only if the training rows went round it at least twice."""

    column: int
    hours: Integers  # the sampled rows in each hour of the day; empty if that cycle is not used
    weekdays: Integers  # the same for each day of the week, from Monday
    running: Running | None = None

    role: ClassVar[str] = "running"
    is_plain: ClassVar[bool] = False
    levels: ClassVar[int] = _WEEK

    @classmethod
    def of(cls, column: int, ordered: Floats) -> "Clock":
        """Describe rising times, in seconds."""
        running = Running.of(column, ordered, is_time=True)

        def counts(step: int, steps: int) -> Integers:
            found = np.bincount(phase_of(ordered, step, steps), minlength=steps)
            covered = running.high - running.low >= (2 * steps - 1) * step
            return found if covered and np.count_nonzero(found) > 1 else found[:0]

        return cls(column, counts(HOUR, 24), counts(DAY, 7), running)

    @property
    def width(self) -> int:
        return 2 * len(self._cycles)

    def encode(self, seconds: Floats, training: bool = False) -> tuple[Matrix, Integers | None]:
        """The features, and as each row's level its hour of the week."""
        if not self.width:
            return np.empty((0, len(seconds))), None
        return self.features_of(hours := self.numbers(seconds)), hours

    def numbers(self, seconds: Floats) -> Integers:
        blank = ~np.isfinite(seconds)
        hours = phase_of(np.where(blank, 0, seconds), HOUR, _WEEK)
        hours[blank] = BLANK
        return hours

    def features_of(self, hours: Integers) -> Matrix:
        return self._circles.take(hours, axis=1, mode="wrap")

    def surprises(self, seconds: Floats, hours: Integers, training: bool) -> Floats:
        """How rare each row's hour or weekday is."""
        table = np.zeros(_WEEK + 2)
        for counts, phases in self._cycles:
            chances = chances_of(counts, counts.sum(), training)[phases]
            np.maximum(table[:_WEEK], -np.log(chances), out=table[:_WEEK])
        return table.take(hours, mode="wrap")

    def check(self) -> None:
        shaped = len(self.hours) in (0, 24) and len(self.weekdays) in (0, 7)
        expect(shaped and all(counts.min() >= 0 for counts, _ in self._cycles), "a clock is amiss")
        if self.running:
            self.running.check()

    @cached_property
    def _cycles(self) -> list[tuple[Integers, Integers]]:
        """The counts of each cycle that is used, and its phase in each hour of the week."""
        weekday, hour = np.divmod(np.arange(_WEEK), 24)
        return [own for own in ((self.hours, hour), (self.weekdays, weekday)) if len(own[0])]

    @cached_property
    def _circles(self) -> Matrix:
        """Each cycle as a point on a circle, so that 23:00 lies beside midnight. A blank is NaN."""
        angles = [phases * (2 * np.pi / len(counts)) for counts, phases in self._cycles]
        points = np.array([wave(own) for own in angles for wave in (np.sin, np.cos)])
        return np.pad(points, ((0, 0), (0, 2)), constant_values=np.nan)


def spelled_times(seconds: Floats) -> list[str]:
    """As 2024-05-31 08:15:00, or as a date alone at midnight."""
    times = np.floor(seconds.clip(-1e15, 1e15)).astype(np.int64).astype("M8[s]").astype(str)
    return [time.replace("T", " ").removesuffix(" 00:00:00") for time in times.tolist()]


def spelled_durations(seconds: Floats) -> list[str]:
    """As 245:05:00, and under a minute with its fraction."""

    def spelled(own: float) -> str:
        hours, rest = divmod(round(abs(own)), HOUR)
        return f"{'-' * (own < 0)}{hours}:{rest // 60:02}:{rest % 60:02}"

    return [f"{own:.4g} s" if abs(own) < 60 else spelled(own) for own in seconds.tolist()]


def phase_of(seconds: Floats, step: int, steps: int) -> Integers:
    """Which of the `steps` of a cycle each time falls in, counted from a Monday's midnight."""
    passed = (np.floor(seconds).astype(np.int64) + _MONDAY * DAY) // step
    return passed - passed // steps * steps  # NumPy's % is ten times as slow.
