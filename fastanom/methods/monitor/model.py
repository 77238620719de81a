"""Monitor's model. Its scores carry state from chunk to chunk, so it has its own pass."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from fastanom.errors import FastanomError
from fastanom.features.codes import CodeTable
from fastanom.features.skew import LogScale
from fastanom.io.model_file import expect
from fastanom.io.source import Source
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.blanks import is_finite
from fastanom.kernels.monitor.follow import SPIKE, Verdicts
from fastanom.methods.monitor.follower import Follower, Forecaster
from fastanom.methods.monitor.incidents import Incidents
from fastanom.methods.monitor.scaling import CLEAR_GAP
from fastanom.methods.monitor.timeline import Timed, Timeline, read_series
from fastanom.model.model import Events, Explain, Model, Result, Scored
from fastanom.model.protocols import Scorer
from fastanom.records import record
from fastanom.threads import ordered_map


@record
class SeriesScorer(Scorer):
    timeline: Timeline
    keys: Floats  # the code of each series that the fit saw
    forecaster: Forecaster

    gap = CLEAR_GAP

    def score(self, *_: Any) -> NoReturn:
        raise FastanomError(
            "Monitor judges a row by those before it, so it cannot score one alone."
        )

    def explain(self, *_: Any) -> NoReturn:
        self.score()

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
class SeriesModel(Model):
    scorer: SeriesScorer

    is_series = True

    def keys_in(self, source: Source) -> Sequence[str]:
        return self.scorer.timeline.by

    def map(
        self, source: Source, jobs: int, work: Callable[[Scored], Result], keep: Sequence[str] = ()
    ) -> Iterator[Result]:
        scored = (self._scored(*found) for found in self._follow(source, jobs, True, keep))
        return ordered_map(work, scored, jobs)

    def scores(self, source: Source, jobs: int) -> Floats:
        return np.concatenate(
            [verdicts.scores for _, verdicts in self._follow(source, jobs, False)]
        )

    def explain(self, source: Source, jobs: int, explain: Explain | None = None) -> Matrix:
        def by_input(scored: Scored) -> Matrix:
            return self.encoder.parts_by_input(scored.parts(np.arange(len(scored.scores))))

        return np.concatenate([*self.map(source, jobs, by_input)])

    def incidents(self, names: Sequence[str]) -> Incidents:
        return Incidents(self.scorer.timeline, self.scorer.forecaster.limits, self.encoder, names)

    def _follow(
        self, source: Source, jobs: int, explain: bool, keep: Sequence[str] = ()
    ) -> Iterator[tuple[Timed, Verdicts]]:
        scorer = self.scorer
        follower, table = Follower(scorer.forecaster, jobs), CodeTable(scorer.keys)
        for timed in read_series(
            source, self.encoder, scorer.timeline, table, jobs, "Scoring", keep
        ):
            verdicts = follower.follow(timed.readings, explain)
            if timed.chances:
                self._flag_new_levels(timed.chances, verdicts)
            yield timed, verdicts

    def _flag_new_levels(self, chances: dict[int, Floats], verdicts: Verdicts) -> None:
        """A text that is rarer than any in training may have no feature that shows it."""
        rows, columns = self.calibration.raise_to_floors(chances, verdicts.scores)
        verdicts.kinds[rows] = SPIKE
        if verdicts.parts.size:
            verdicts.parts[rows] = 0
            verdicts.parts[rows, self.encoder.owners.searchsorted(columns)] = 1

    def _scored(self, timed: Timed, verdicts: Verdicts) -> Scored:
        expected, is_dated = partial(self._expected, verdicts), not self.scorer.timeline.is_number
        events = Events(timed.readings, timed.instants, is_dated, verdicts.kinds, expected)
        complete, parts = is_finite(timed.chunk.block), partial(self._shares, timed, verdicts)
        return Scored(timed.chunk, verdicts.scores, self.threshold, None, complete, parts, events)

    def _shares(self, timed: Timed, verdicts: Verdicts, rows: Integers) -> Matrix:
        """Parts that add up to the score. A blank has none, and an infinite value takes all."""
        width, scores = len(self.encoder.owners), verdicts.scores[rows, None]
        values = timed.readings.values[rows, :width]
        parts = np.where(np.isnan(values), 0, verdicts.parts[rows, :width])
        shares = parts / np.maximum(parts.sum(axis=1, keepdims=True), 1e-300)
        infinite = np.isinf(scores)
        return np.where(np.isinf(values), np.inf, shares * np.where(infinite, 0, scores))

    def _expected(self, verdicts: Verdicts, rows: Integers) -> Matrix:
        firsts = self.encoder.owners.searchsorted(np.arange(len(self.names)))
        expected = verdicts.expected[rows][:, firsts]
        for transform in self.encoder.transforms:
            own = expected[:, transform.column]
            own[:] = transform.decode(own) if isinstance(transform, LogScale) else np.nan
        return expected
