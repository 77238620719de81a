"""The output rows that a scored chunk becomes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.io.arrow import arrow_array, stored_values, take
from fastanom.io.writers.names import kept_names
from fastanom.job.repeats import Repeats
from fastanom.kernels.arrays import Floats, Integers
from fastanom.model.model import Model, Scored
from fastanom.model.reasons.columns import reason_columns, reason_names
from fastanom.model.reasons.evidence import Evidence
from fastanom.model.reasons.explainer import Explainer
from fastanom.model.reasons.sentences import spread
from fastanom.records import record


class Draft(NamedTuple):
    """A chunk's output rows, so far without their reasons."""

    batch: pa.RecordBatch
    explained: Integers  # the places in `batch` of the rows that will get reasons
    evidence: Evidence | None


@record
class OutputColumns:
    """Which columns and rows the output has."""

    model: Model  # bound to the input
    keep: Sequence[str]
    reasons: int
    only_anomalies: bool = False
    repeats: Repeats | None = None

    def draft(
        self, scored: Scored, rows: Integers | None = None, evidence: Evidence | None = None
    ) -> Draft:
        """Draft the chunk's output, with evidence for the reasons of its flagged rows.

        With `rows`, only those are drafted, and all of them get reasons. Pass the `evidence` of
        the rows to explain if it is at hand.
        """
        start, scores, limit = scored.chunk.start, scored.scores, scored.threshold.limit
        explained = np.flatnonzero(scores > limit) if rows is None else rows
        is_whole = rows is None and not self.only_anomalies
        numbers = np.arange(start, start + len(scores)) if is_whole else start + explained
        columns = {"row": arrow_array(numbers)}
        results = scored.columns(slice(None) if is_whole else explained)
        if self.repeats:
            earlier = self.repeats.earlier_rows(numbers)
            results["repeats"] = arrow_array(earlier, earlier >= 0)
        taken = [*columns, *results, *reason_names(self.reasons, len(self.model.names))]
        for name, free in kept_names(self.keep, taken).items():
            kept = scored.chunk.kept[name]
            columns[free] = kept if is_whole else take(kept, explained)
        evidence = (
            (evidence or Evidence.of(self.model, scored, explained)) if self.reasons else None
        )
        places = explained if is_whole else np.arange(len(explained))
        return Draft(pa.record_batch(columns | results), places, evidence)

    def finished(self, drafts: Sequence[Draft]) -> Iterator[pa.RecordBatch]:
        """A batch for each draft, with the reasons added."""
        if not self.reasons:
            yield from (draft.batch for draft in drafts)
            return
        evidence = Evidence.joined([draft.evidence for draft in drafts if draft.evidence])
        reasons = reason_columns(self.explainer, evidence, self.reasons)
        if self.repeats:
            numbers = [
                stored_values(draft.batch["row"], np.int64)[draft.explained] for draft in drafts
            ]
            reasons["why"] = self.repeats.sentences(np.concatenate(numbers), reasons["why"])
        *starts, size = np.cumsum([0, *(len(draft.batch) for draft in drafts)]).tolist()
        pairs = [*zip(drafts, starts, strict=True)]
        rows = np.concatenate([draft.explained + start for draft, start in pairs])
        added = pa.record_batch(spread(reasons, rows, size))
        schema = pa.schema([*drafts[0].batch.schema, *added.schema])
        for draft, start in pairs:
            columns = [*draft.batch.columns, *added.slice(start, len(draft.batch)).columns]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.model)


def highest(scores: Floats, count: int, above: float) -> Integers:
    """The places of the `count` highest scores above a bound, in order. The earlier wins a tie."""
    rows = np.flatnonzero(scores > above)
    if len(rows) > count:
        rows = rows[scores[rows] >= np.partition(scores[rows], -count)[-count]]
    return rows[np.argsort(-scores[rows], kind="stable")[:count]]
