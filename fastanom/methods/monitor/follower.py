"""What Monitor has learned, and the state in which it follows the series of one input."""

from typing import NamedTuple

import numpy as np

from fastanom.io.aligned import aligned_zeros
from fastanom.io.model_file import expect
from fastanom.kernels.monitor import follow as kernels
from fastanom.kernels.monitor.baseline import Baseline
from fastanom.kernels.monitor.follow import Limits, Memory, Readings, Tile, Verdicts
from fastanom.kernels.monitor.forecast import LAG_ROWS, Dynamics
from fastanom.methods.monitor import dynamics, season
from fastanom.methods.monitor.readings import grown, padded
from fastanom.threads import run_all, spans

_TILE_ROWS = 32


class Forecaster(NamedTuple):
    """All that Monitor has learned. Each array has one extra series, which serves for new ones."""

    baseline: Baseline
    dynamics: Dynamics
    limits: Limits

    def check(self, series: int, width: int) -> None:
        (_, scale, spread, _, period), learned, limits = self
        slots, arrays = len(spread), [a for part in self for a in part if isinstance(a, np.ndarray)]
        shapes = [
            *((series, slots, width), (series, width), (slots, width)),
            *((series, 2, width), (series, width), (2, width, width), (2, width, width)),
            *((2,), (2,), (series,), (series,), (series, width)),
        ]
        expect(slots and [array.shape for array in arrays] == shapes, "its series are misshapen")
        positive = (scale, spread, period, learned.noise, limits.step, limits.pause, limits.repeats)
        expect(all(np.all(values > 0) for values in positive), "a scale is not above 0")


class Follower:
    """Scores one chunk after another, and remembers the last rows of each series."""

    def __init__(self, forecaster: Forecaster, jobs: int = 1) -> None:
        baseline, learned, limits = forecaster
        limits = limits._replace(repeats=padded(limits.repeats, np.inf))
        self._model = season.for_kernels(baseline), dynamics.for_kernels(learned), limits
        self._width, size = baseline.scale.shape[1], limits.repeats.shape[1]
        self._jobs = jobs
        self._memory = Memory(
            np.zeros((0, LAG_ROWS, size)),
            np.zeros((0, kernels.COLUMNS, size)),
            np.zeros((0, kernels.TOTALS)),
            np.zeros((0, kernels.WINDOW, size), np.float32),
            np.zeros((0, kernels.WINDOW)),
        )

    def use(self, learned: Dynamics) -> None:
        """Go on with other dynamics."""
        self._model = self._model[0], dynamics.for_kernels(learned), self._model[2]

    def follow(self, rows: Readings, explain: bool = False, statistics: bool = False) -> Verdicts:
        """Score the next rows. Each thread takes a range of the series."""
        series, (count, size) = rows.series, rows.values.shape
        parts, expected = np.empty((2, count * explain, size))
        measures = np.empty((count * statistics, 3))
        out = Verdicts(np.empty(count), np.empty(count, np.int8), parts, expected, measures)
        low, high = (int(series.min()), int(series.max()) + 1) if count else (0, 0)
        self._memory = Memory(*(grown(array, high) for array in self._memory))

        def follow_range(span: tuple[int, int]) -> None:
            tile = Tile(
                np.empty(_TILE_ROWS, np.int64),
                aligned_zeros((_TILE_ROWS, kernels.TILE_COLUMNS, size)),
                aligned_zeros((_TILE_ROWS, kernels.TILE_TOTALS)),
                aligned_zeros((self._width, size)),
            )
            first, last = low + span[0], low + span[1] - 1
            kernels.follow(*self._model, rows, first, last, self._memory, tile, out)

        run_all(follow_range, spans(high - low, -((low - high) // self._jobs) or 1), self._jobs)
        return out
