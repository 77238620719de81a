"""What Monitor has learned, and the state in which it follows the series of one input."""

from typing import Any, NamedTuple

import numpy as np

from fastanom.io.aligned import aligned_zeros
from fastanom.io.model_file import expect
from fastanom.kernels.monitor import follow as kernels
from fastanom.kernels.monitor.baseline import Baseline
from fastanom.kernels.monitor.follow import Memory, Tile
from fastanom.kernels.monitor.forecast import LAG_ROWS, Dynamics
from fastanom.kernels.monitor.records import WINDOW, Limits, Readings, Verdicts
from fastanom.methods.monitor import dynamics, season
from fastanom.methods.monitor.months import MONTH_DAYS, Monthly
from fastanom.methods.monitor.readings import grown, padded
from fastanom.threads import run_all, spans

_TILE_ROWS = 32


class Forecaster(NamedTuple):
    """All that Monitor has learned. Each array has one extra series, which serves for new ones."""

    baseline: Baseline
    dynamics: Dynamics
    limits: Limits
    monthly: Monthly | None = None

    def check(self, series: int, width: int) -> None:
        baseline, learned, limits, monthly = self
        slots, cells = len(baseline.spread), (series, width)
        shapes = [
            *((baseline.level, (series, slots, width)), (baseline.spread, (slots, width))),
            *((learned.own, (series, 2, width)), (limits.step, (series,))),
            *((array, (2, width, width)) for array in (learned.cross, learned.whiten[:2])),
            *((array, cells) for array in (baseline.scale, learned.noise, limits.repeats)),
            (limits.pause, (series,)),
        ]
        if baseline.middle.size:
            shapes += [
                (baseline.middle, (series,)),
                (baseline.slope, cells),
                (baseline.blur, cells),
            ]
        shapes += [(baseline.growth, (series, 2, width))] if baseline.growth.size else []
        shapes += [(limits.common, cells)] if limits.common.size else []
        shapes += [(monthly.effects, (series, MONTH_DAYS, width))] if monthly else []
        is_valid = slots and len(limits.offsets) == len(limits.gains) > 0
        expect(
            is_valid and all(a.shape == shape for a, shape in shapes), "its series are misshapen"
        )
        positive: list[Any] = [baseline.scale, baseline.spread, baseline.period, learned.noise]
        positive += [limits.step, limits.pause, limits.repeats]
        expect(all(np.all(values > 0) for values in positive), "a scale is not above 0")


class Follower:
    """Scores one chunk after another, and remembers the last rows of each series."""

    def __init__(self, forecaster: Forecaster, jobs: int = 1) -> None:
        baseline, learned, limits, self._monthly = forecaster
        common = limits.common if limits.common.size else limits.repeats * np.nan
        limits = limits._replace(
            offsets=padded(limits.offsets),
            gains=padded(limits.gains),
            repeats=padded(limits.repeats, np.inf),
            common=padded(common),
        )
        self._model = season.for_kernels(baseline), dynamics.for_kernels(learned), limits
        self._width, size = baseline.scale.shape[1], limits.repeats.shape[1]
        self._jobs = jobs
        self._memory = Memory(
            np.zeros((0, LAG_ROWS, size)),
            np.zeros((0, kernels.COLUMNS, size)),
            np.zeros((0, kernels.TOTALS)),
            np.zeros((0, WINDOW, size), np.float32),
            np.zeros((0, WINDOW, 2)),
        )

    def use(self, learned: Dynamics) -> None:
        """Go on with other dynamics."""
        self._model = self._model[0], dynamics.for_kernels(learned), self._model[2]

    def follow(self, rows: Readings, explain: bool = False, statistics: bool = False) -> Verdicts:
        """Score the next rows. Each thread takes a range of the series."""
        if self._monthly:
            rows = rows._replace(values=rows.values - (monthly := self._monthly.of(rows)))
        series, (count, size) = rows.series, rows.values.shape
        parts, expected = np.empty((2, count * explain, size))
        measures = np.empty((count * statistics, 4))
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
        if self._monthly and explain:
            expected += monthly
        return out
