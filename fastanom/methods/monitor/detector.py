"""The Monitor detector, and its fit."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from datetime import timedelta
from itertools import takewhile
from typing import Any, NoReturn

import numpy as np

from fastanom.errors import FastanomError
from fastanom.estimator import parameters
from fastanom.features.cells import level_surprises
from fastanom.features.inputs import choose_keys
from fastanom.features.marginal import NOTABLE
from fastanom.io.blocks import matrix_block
from fastanom.io.rows import column_names
from fastanom.io.source import Source
from fastanom.kernels.arrays import Floats
from fastanom.methods.monitor.fitting import fit_series
from fastanom.methods.monitor.model import SeriesModel, SeriesScorer
from fastanom.methods.monitor.periods import parse_period
from fastanom.methods.monitor.timeline import Timeline, utc_offsets
from fastanom.model.calibration import Calibration
from fastanom.model.detector import Detector
from fastanom.model.fitting import Fitted
from fastanom.model.limit import choose_threshold, threshold_notes
from fastanom.model.model import Model
from fastanom.model.profiling import profile_of
from fastanom.model.protocols import Method, Training
from fastanom.model.scan import Mask, Scan
from fastanom.model.training import prepare

MOST_COLUMNS = 512
_ROWS_SCORED = 2**18


@parameters
class Monitor(Detector):
    """For rows that are series in time: finds spikes, shifts, stuck values and gaps.

    It expects each value from its series' trend, the time of day, week or month, and the two rows
    before. It judges the row's errors, their mean and spread over 40 rows, and the row's levels.

    Parameters:
        time: The column of timestamps, dates or numbers that orders the rows.
        period: The length of the cycle. "auto" finds it in the data, and None uses no cycle.
            Otherwise a duration such as "day" or "8h", "month" for days of the month, or a
            number: of steps if `time` holds dates, and else in its units.
        by: The columns that say which series a row belongs to. Series may be interleaved.
        zone: The wall clock that the cycles follow, such as "America/New_York". Times without a
            zone of their own are then taken to be in UTC.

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
    zone: str | None = None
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
        if self.zone is not None:
            _check_zone(self.zone)
        return Method(_refuse_a_sample, most_columns=MOST_COLUMNS, is_for_series=True)

    def learn(
        self, source: Source, left_out: Iterable[str] = (), mask: Mask | None = None
    ) -> Model:
        plan = self.plan()
        by = choose_keys(source, self.by, self.columns)
        timeline = Timeline.of(source, column_names(source, self.time)[0], by, self.zone)
        roles = {timeline.time: "time"} | dict.fromkeys(by, "series key")
        # Each series gets a baseline in time, so the encoder must not centre it.
        settings = plan.settings._replace(by=None)
        if settings.columns is not None:
            named = [name for name in column_names(source, settings.columns) if name not in roles]
            settings = settings._replace(columns=named)
        plan = plan._replace(settings=settings)
        # The encoder reads the time too, to know the columns that repeat its month or its day.
        shown = set() if timeline.reads_numbers else {timeline.time}
        scan = Scan(plan, source, {*left_out, *roles} - shown).read(source, mask)
        encoder, sample, _, skipped, _ = prepared = prepare(scan, None, None)
        encoder, scorer, scores, notes = fit_series(
            source, mask, encoder, timeline, parse_period(self.period), settings
        )
        threshold = choose_threshold(settings, scorer.gap, scores, scores)
        notes += [*threshold_notes(threshold, scores, settings)]
        block = matrix_block(sample.values)
        seen = level_surprises(encoder, block, encoder.encode(block).levels, training=True)
        rarest = max([NOTABLE, *(own.max() for own in seen.values())]) + 1e-9
        floor = np.array([scorer.forecaster.limits.event])
        calibration = replace(Calibration.none(), surprises=np.array([rarest]), floors=floor)
        model = SeriesModel(
            encoder, scorer, calibration, threshold, scan.rows, skipped | roles, notes
        )
        own, limit = _first_scores(model, source, settings.jobs), threshold.limit
        sampled = np.append(own, np.nan).take(sample.positions, mode="clip")
        profile = profile_of(scan, prepared, sampled, limit)
        # The training rows score lower than new ones. Only a given alpha makes up for that.
        if settings.alpha and len(own) == scan.rows:
            threshold = choose_threshold(settings, scorer.gap, scores, own).for_own_rows()
        own_model = model.with_threshold(threshold)
        return self.adopt(Fitted(replace(model, profile=profile), own_model))._own_model

    def _saved_params(self) -> dict[str, Any]:
        period = parse_period(self.period)
        spelt = {"period": f"{period.length:f}s"} if period.has_unit else {}
        return super()._saved_params() | (spelt if not isinstance(self.period, str) else {})


def _first_scores(model: SeriesModel, source: Source, jobs: int) -> Floats:
    """The scores of the training rows, or of as many as show a batch's usual share of flags."""
    chunks = model.scorer.follow(model, source, jobs, (), explain=False)
    first = takewhile(lambda scored: scored.chunk.start < _ROWS_SCORED, chunks)
    return np.concatenate([scored.scores for scored in first])[:_ROWS_SCORED]


def _check_zone(zone: Any) -> None:
    try:
        utc_offsets(np.zeros(1), zone)
    except (FastanomError, TypeError) as error:
        raise FastanomError(
            f"This machine knows no zone {zone!r}. Give a name such as 'America/New_York'."
        ) from error


def _refuse_a_sample(training: Training) -> NoReturn:
    raise FastanomError("Monitor learns from all rows in their order, and not from a sample.")
