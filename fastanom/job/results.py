"""The output rows that a scored chunk becomes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from fastanom.io.arrow import arrow_array, take
from fastanom.io.templates import spread
from fastanom.io.writers.names import kept_names
from fastanom.job.reasons.explainer import Explainer
from fastanom.kernels.arrays import Floats, Integers
from fastanom.model.detector import verdicts
from fastanom.model.model import Model, Scored
from fastanom.records import record

MOST_REASONS = 100_000
_REASON_COLUMNS = ("reason", "value", "expected", "contribution")


@record
class OutputColumns:
    """Which columns and rows the output has."""

    model: Model  # bound to the input
    keep: Sequence[str]
    reasons: int
    only_anomalies: bool = False
    numbered: bool = True

    def batch(self, scored: Scored, rows: Integers | None = None) -> pa.RecordBatch:
        """The chunk's rows, with reasons if flagged. Or only these `rows`, all with reasons."""
        start, scores, limit = scored.chunk.start, scored.scores, scored.threshold.limit
        explained = np.flatnonzero(scores > limit) if rows is None else rows
        is_whole = rows is None and not self.only_anomalies
        chosen = slice(None) if is_whole else explained
        numbers = np.arange(start, start + len(scores)) if is_whole else start + explained
        columns = {"row": arrow_array(numbers)} if self.numbered else {}
        results = verdicts(scores[chosen], limit)
        if scored.clusters is not None:
            results["cluster"] = arrow_array(scored.clusters[chosen], ~np.isnan(scores[chosen]))
        if self.reasons:
            reasons = self._reason_columns(scored, explained)
            results |= spread(reasons, explained, len(scores)) if is_whole else reasons
        for name, free in kept_names(self.keep, [*columns, *results]).items():
            kept = scored.chunk.kept[name]
            columns[free] = kept if is_whole else take(kept, explained)
        columns |= results
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def _reason_columns(self, scored: Scored, rows: Integers) -> dict[str, pa.Array]:
        columns = {}
        for place, reason in enumerate(self.explainer.reasons(scored, rows, self.reasons), 1):
            columns |= {"why": reason.why} if place == 1 else {}
            for name, array in zip(_REASON_COLUMNS, reason, strict=False):
                columns[f"{name}_{place}"] = array
        return columns

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.model)


def highest(scores: Floats, count: int, above: float) -> Integers:
    """The places of the `count` highest scores above a bound, in order. The earlier wins a tie."""
    rows = np.flatnonzero(scores > above)
    if len(rows) > count:
        rows = rows[scores[rows] >= np.partition(scores[rows], -count)[-count]]
    return rows[np.argsort(-scores[rows], kind="stable")[:count]]
