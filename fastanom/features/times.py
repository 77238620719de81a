"""Times as features: the time of day and the day of the week, never the running clock."""

import numpy as np

from fastanom.features.categories import chances_of
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.records import record

HOUR, DAY = 3600, 86_400
_MONDAY = 3  # 1 January 1970 was a Thursday, which is three days after a Monday.


@record
class Clock:
    """A time column. A cycle counts only if the training rows went round it at least twice."""

    column: int
    hours: Integers  # the sampled rows in each hour of the day; empty if that cycle is not used
    weekdays: Integers  # the same for each day of the week, from Monday

    @classmethod
    def of(cls, column: int, seconds: Floats) -> "Clock":
        seconds = seconds[~np.isnan(seconds)]

        def counts(step: int, steps: int) -> Integers:
            found = np.bincount(phase_of(seconds, step, steps), minlength=steps)
            covered = np.ptp(seconds) >= (2 * steps - 1) * step
            return found if covered and np.count_nonzero(found) > 1 else found[:0]

        return cls(column, counts(HOUR, 24), counts(DAY, 7))

    @property
    def width(self) -> int:
        return 2 * len(self._cycles)

    def encode(self, seconds: Floats, training: bool) -> tuple[Matrix, Floats]:
        """Encode each cycle as a point on a circle, so that 23:00 lies beside midnight."""
        features, chance = np.empty((self.width, len(seconds))), np.ones(len(seconds))
        blank = ~np.isfinite(seconds)
        known = np.where(blank, 0, seconds)
        for place, (step, counts) in enumerate(self._cycles):
            phase = phase_of(known, step, len(counts))
            angles = np.arange(len(counts)) * (2 * np.pi / len(counts))
            np.sin(angles).take(phase, out=features[2 * place], mode="clip")
            np.cos(angles).take(phase, out=features[2 * place + 1], mode="clip")
            np.minimum(chance, chances_of(counts, counts.sum(), training).take(phase), out=chance)
        features[:, blank], chance[blank] = np.nan, 1
        return features, chance

    def check(self) -> None:
        shaped = len(self.hours) in (0, 24) and len(self.weekdays) in (0, 7) and self.width
        expect(shaped and all(counts.min() >= 0 for _, counts in self._cycles), "a clock is amiss")

    @property
    def _cycles(self) -> list[tuple[int, Integers]]:
        return [cycle for cycle in ((HOUR, self.hours), (DAY, self.weekdays)) if len(cycle[1])]


def phase_of(seconds: Floats, step: int, steps: int) -> Integers:
    """Which of the `steps` of a cycle each time falls in, counted from a Monday's midnight."""
    return (np.floor(seconds).astype(np.int64) + _MONDAY * DAY) // step % steps
