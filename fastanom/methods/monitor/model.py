"""Monitor's scorer and model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from fastanom.features.codes import CodeTable
from fastanom.io.model_file import expect
from fastanom.io.source import Source
from fastanom.kernels.arrays import Floats
from fastanom.kernels.blanks import is_finite
from fastanom.kernels.monitor.records import SPIKE, Verdicts
from fastanom.kernels.monitor.times import DAY
from fastanom.methods.monitor.events import SENTENCES, Events
from fastanom.methods.monitor.follower import Forecaster
from fastanom.methods.monitor.incidents import Incidents, Stretch, stretches_of
from fastanom.methods.monitor.reader import Reader, with_rows
from fastanom.methods.monitor.scaling import CLEAR_GAP
from fastanom.methods.monitor.timeline import Timeline
from fastanom.methods.monitor.waits import Opening
from fastanom.methods.monitor.watch import Ending, Watch
from fastanom.model.model import Model, Scored
from fastanom.model.ordered import OrderedModel, OrderedScorer
from fastanom.records import record

_MONTH = 365.2425 / 12 * DAY


@record
class SeriesScorer(OrderedScorer):
    timeline: Timeline
    keys: Floats  # the code of each series that the fit saw
    forecaster: Forecaster
    opening: Opening | None = None
    ending: Ending | None = None  # Models of release 0.3.0 have none.

    gap = CLEAR_GAP
    sentences = SENTENCES

    def follow(
        self, model: Model, source: Source, jobs: int, keep: Sequence[str], explain: bool
    ) -> Iterator[Scored]:
        reader = Reader(model.encoder, self.timeline, self.opening, self.keys, jobs)
        watch = Watch(reader, self.forecaster, self.ending, jobs)
        history, threshold = cast(SeriesModel, model).history, model.threshold
        earlier: list[Stretch] = []
        for timed, verdicts, is_of_batch in watch.follow(source, history, keep, explain):
            if timed.surprises:
                _flag_new_levels(model, timed.surprises, verdicts)
            if not is_of_batch:
                earlier += stretches_of(Events(watch, timed, verdicts), threshold.limit)
                continue
            if timed.order is not None:  # The results go back to the order of the input.
                timed = with_rows(timed, back := timed.order.argsort())
                verdicts = Verdicts._make(own[back] if len(own) else own for own in verdicts)
            events, earlier = Events(watch, timed, verdicts, earlier), []
            chunk, complete = timed.chunk, not explain or is_finite(timed.chunk.block)
            yield Scored(chunk, verdicts.scores, threshold, None, complete, events.parts, events)

    @classmethod
    def from_state(cls, state: Any, width: int) -> Self:
        series = len(state.keys)
        state.forecaster.check(series + 1, width)
        codes = (state.keys >= 0) & (state.keys < 2**52)
        expect(codes.all() and len(CodeTable(state.keys)) == series, "its series are not valid")
        if state.opening:
            expect(len(state.opening.closed) and state.opening.week > 0, "its week is not valid")
        if state.ending:
            rows, labels, running = state.ending
            is_valid = len({*map(len, rows)}) == 1 and len(labels) == len(running) == series
            is_valid &= rows.values.shape[1] == width and {*rows.series.tolist()} <= {
                *range(series)
            }
            expect(is_valid, "its last rows are misshapen")
        return state

    def details(self, names: Sequence[str], limit: float) -> dict[str, Any]:
        baseline, _, limits, monthly = self.forecaster
        month = _MONTH * self.timeline.second if monthly else None
        return {
            "series": len(self.keys),
            "step": float(limits.step[-1]),
            "period": baseline.period if len(baseline.spread) > 1 else month,
            "monthly": monthly is not None,
        }


@record
class SeriesModel(OrderedModel):
    scorer: SeriesScorer
    history: Source | None = None  # of one job

    def keys_in(self, source: Source) -> Sequence[str]:
        return self.scorer.timeline.by

    def incidents(self, names: Sequence[str]) -> Incidents:
        return Incidents(names)

    def with_history(self, history: Source) -> Self:
        return replace(self, history=history)


def _flag_new_levels(model: Model, surprises: dict[int, Floats], verdicts: Verdicts) -> None:
    """A text that is rarer than any in training may have no feature that shows it."""
    by_column = np.array([*surprises.values()])
    rows = model.calibration.raise_to_floors(by_column.max(axis=0), verdicts.scores)
    columns = np.array([*surprises])[by_column[:, rows].argmax(axis=0)]
    verdicts.kinds[rows] = SPIKE
    if verdicts.parts.size:
        verdicts.parts[rows] = 0
        verdicts.parts[rows, model.encoder.owners.searchsorted(columns)] = 1
