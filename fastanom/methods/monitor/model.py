"""Monitor's model. Its scores carry state from chunk to chunk, so it has its own pass."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from fastanom.features.codes import CodeTable
from fastanom.io.model_file import expect
from fastanom.io.source import Source
from fastanom.kernels.arrays import Floats
from fastanom.kernels.blanks import is_finite
from fastanom.kernels.monitor.follow import SPIKE, Verdicts
from fastanom.methods.monitor.events import SENTENCES, Events
from fastanom.methods.monitor.follower import Follower, Forecaster
from fastanom.methods.monitor.incidents import Incidents
from fastanom.methods.monitor.scaling import CLEAR_GAP
from fastanom.methods.monitor.timeline import Timeline, read_series
from fastanom.model.model import Model, Scored
from fastanom.model.ordered import OrderedModel, OrderedScorer
from fastanom.records import record


@record
class SeriesScorer(OrderedScorer):
    timeline: Timeline
    keys: Floats  # the code of each series that the fit saw
    forecaster: Forecaster

    gap = CLEAR_GAP

    sentences = SENTENCES

    def follow(
        self, model: Model, source: Source, jobs: int, keep: Sequence[str], explain: bool
    ) -> Iterator[Scored]:
        follower, table = Follower(self.forecaster, jobs), CodeTable(self.keys)
        for timed in read_series(
            source, model.encoder, self.timeline, table, jobs, "Scoring", keep
        ):
            verdicts = follower.follow(timed.readings, explain)
            if timed.chances:
                _flag_new_levels(model, timed.chances, verdicts)
            events = Events(model.encoder, timed, verdicts, not self.timeline.is_number)
            chunk, complete = timed.chunk, not explain or is_finite(timed.chunk.block)
            yield Scored(
                chunk, verdicts.scores, model.threshold, None, complete, events.parts, events
            )

    @classmethod
    def from_state(cls, state: Any, width: int) -> Self:
        state.forecaster.check(len(state.keys) + 1, width)
        codes = (state.keys >= 0) & (state.keys < 2**52)
        expect(codes.all() and len(CodeTable(state.keys)) == len(codes), "its series are not valid")
        return state

    def details(self, names: Sequence[str], limit: float) -> dict[str, Any]:
        baseline, _, limits = self.forecaster
        period = baseline.period if len(baseline.spread) > 1 else None
        return {"series": len(self.keys), "step": float(limits.step[-1]), "period": period}


@record
class SeriesModel(OrderedModel):
    scorer: SeriesScorer

    def keys_in(self, source: Source) -> Sequence[str]:
        return self.scorer.timeline.by

    def incidents(self, names: Sequence[str]) -> Incidents:
        return Incidents(self.scorer.timeline, self.scorer.forecaster.limits, self.encoder, names)


def _flag_new_levels(model: Model, chances: dict[int, Floats], verdicts: Verdicts) -> None:
    """A text that is rarer than any in training may have no feature that shows it."""
    rows, columns = model.calibration.raise_to_floors(chances, verdicts.scores)
    verdicts.kinds[rows] = SPIKE
    if verdicts.parts.size:
        verdicts.parts[rows] = 0
        verdicts.parts[rows, model.encoder.owners.searchsorted(columns)] = 1
