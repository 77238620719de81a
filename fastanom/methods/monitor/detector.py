"""The Monitor detector, and its fit."""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, replace
from datetime import timedelta
from typing import Any, NoReturn

import numpy as np

from fastanom.errors import FastanomError
from fastanom.estimator import parameters
from fastanom.features.codes import CodeTable
from fastanom.features.inputs import choose_keys
from fastanom.io.blocks import matrix_block
from fastanom.io.rows import column_names
from fastanom.io.source import Source
from fastanom.io.timestamps import is_time
from fastanom.kernels.monitor.follow import Readings
from fastanom.methods.monitor.learning import learn
from fastanom.methods.monitor.model import SeriesModel, SeriesScorer
from fastanom.methods.monitor.periods import parse_period
from fastanom.methods.monitor.timeline import Timeline, read_series
from fastanom.model.calibration import Calibration
from fastanom.model.detector import Detector
from fastanom.model.fitting import Fitted
from fastanom.model.limit import choose_threshold, threshold_notes
from fastanom.model.model import Model
from fastanom.model.profiling import profile_of
from fastanom.model.protocols import Method, Training
from fastanom.model.scan import Mask, Scan
from fastanom.model.training import prepare
from fastanom.stats.thresholds import sample_size

MOST_COLUMNS = 512
_CLOCK_PARTS = ("hour", "minute", "second")


@parameters
class Monitor(Detector):
    """For rows that are series in time: finds spikes, shifts, stuck values and gaps.

    It predicts each value from the time of day or week and from the two rows before, takes the T²
    of the errors, and averages them over a window of 40 rows. Each series must be in time order.

    Parameters:
        time: The column of timestamps, dates or numbers that orders the rows.
        period: The length of the cycle. "auto" finds it in the data, and None uses no cycle.
            Otherwise a duration such as "day" or "8h", or a number: of steps if `time` holds
            dates, and else in its units.
        by: The columns that say which series a row belongs to. Series may be interleaved.

    `fastanom.Detector` describes the other parameters. Here `prepare` is true by default.

    Example:
        >>> load = np.random.default_rng(0).normal(size=600)
        >>> load[550] += 30
        >>> monitor = fa.Monitor("step").fit({"step": np.arange(500), "load": load[:500]})
        >>> int(monitor.anomaly_score({"step": np.arange(500, 600), "load": load[500:]}).argmax())
        50
    """

    time: str | int | None = None
    period: str | float | timedelta | None = "auto"
    _: KW_ONLY
    prepare: bool = True

    method = "monitor"
    scorer_type = SeriesScorer
    model_type = SeriesModel

    @property
    def needs_order(self) -> bool:
        return True

    def _method(self) -> Method:
        if self.time is None:
            raise FastanomError("Monitor needs the column of times. Name it in time (--time).")
        parse_period(self.period)
        return Method(_refuse_a_sample, most_columns=MOST_COLUMNS)

    def learn(
        self, source: Source, left_out: Iterable[str] = (), mask: Mask | None = None
    ) -> Model:
        plan = self.plan()
        by = choose_keys(source, self.by, self.columns)
        timeline = Timeline.of(source, column_names(source, self.time)[0], by)
        roles = {timeline.time: "time"} | dict.fromkeys(by, "series key")
        # Each series gets a baseline in time, so the encoder must not centre it.
        settings, jobs = plan.settings._replace(by=None), plan.settings.jobs
        if settings.columns is None:
            roles = dict.fromkeys(_other_clocks(source), "follows from the time") | roles
        else:
            named = [name for name in column_names(source, settings.columns) if name not in roles]
            settings = settings._replace(columns=named)
        plan = plan._replace(settings=settings)
        scan = Scan(plan, source, [*left_out, *roles]).read_whole(source, mask)
        encoder, sample, _, skipped, _ = prepared = prepare(scan, None, None)
        table, width = CodeTable(), len(encoder.owners)

        def read() -> Iterator[Readings]:
            found = read_series(source, encoder, timeline, table, jobs, "Fitting", mask=mask)
            return (timed.readings for timed in found)

        period = parse_period(self.period)._replace(is_dated=not timeline.is_number)
        forecaster, held_out, own, notes = learn(
            read, width, period, sample_size(settings.alpha, width), jobs
        )
        scorer = SeriesScorer(timeline, table.codes.copy(), forecaster)
        threshold = choose_threshold(settings, scorer.gap, held_out, own)
        notes += [*scan.notes(), *threshold_notes(threshold, own, settings)]
        chances = encoder.encode(matrix_block(sample.values), training=True).chances.values()
        rarest = np.array([min((seen.min() for seen in chances), default=1.0)])
        floors = np.array([forecaster.limits.event, 0])
        calibration = replace(Calibration.none(), chances=rarest, floors=floors)
        model = SeriesModel(
            encoder, scorer, calibration, threshold, scan.rows, roles | skipped, notes
        )
        profile = profile_of(scan, prepared, is_series=True)
        own_model = model.with_threshold(threshold.for_own_rows())
        return self.adopt(Fitted(replace(model, profile=profile), own_model))._own_model

    def _saved_params(self) -> dict[str, Any]:
        period = parse_period(self.period)
        spelt = {"period": f"{period.length:f}s"} if period.has_unit else {}
        return super()._saved_params() | (spelt if not isinstance(self.period, str) else {})


def _other_clocks(source: Source) -> Iterator[str]:
    """The columns that tell the time again, and so measure nothing."""
    return (f.name for f in source.schema if is_time(f.type) or f.name.lower() in _CLOCK_PARTS)


def _refuse_a_sample(training: Training) -> NoReturn:
    raise FastanomError("Monitor learns from all rows in their order, and not from a sample.")
