"""The output rows that a scored chunk becomes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.io.arrow import arrow_array, take, text_array
from fastanom.io.writers.names import kept_names
from fastanom.kernels.arrays import Integers, Matrix
from fastanom.model.detector import verdicts
from fastanom.model.model import Model, Scored


def top_reasons(
    model: Model, scored: Scored, rows: Integers, count: int
) -> tuple[Integers, Matrix]:
    """For each of these rows, the input columns most to blame, and their parts."""
    parts = model.encoder.parts_by_input(scored.parts(rows))
    blame = np.abs(parts) if model.scorer.signed_parts else parts
    columns = np.argsort(-blame, axis=1, kind="stable")[:, :count]
    return columns, np.take_along_axis(parts, columns, axis=1)


class OutputColumns(NamedTuple):
    """Which columns and rows the output has."""

    model: Model
    names: Sequence[str]  # what the input calls the model's columns
    keep: Sequence[str]
    reasons: int
    only_anomalies: bool = False
    numbered: bool = True

    def batch(self, scored: Scored) -> pa.RecordBatch:
        start, scores = scored.chunk.start, scored.scores
        flagged = np.flatnonzero(scores > scored.threshold.limit)
        numbers = np.arange(start, start + len(scores))
        columns = {"row": arrow_array(numbers)} if self.numbered else {}
        results = verdicts(scores, scored.threshold.limit)
        if scored.clusters is not None:
            results["cluster"] = arrow_array(scored.clusters, ~np.isnan(scores))
        results |= dict(self._reason_columns(scored, flagged))
        kept = kept_names(self.keep, [*columns, *results])
        columns |= {kept[name]: scored.chunk.kept[name] for name in self.keep} | results
        if self.only_anomalies:
            columns = {name: take(array, flagged) for name, array in columns.items()}
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def _reason_columns(self, scored: Scored, flagged: Integers) -> Iterator[tuple[str, pa.Array]]:
        if not self.reasons:
            return
        columns, parts = top_reasons(self.model, scored, flagged, self.reasons)
        names, explained = text_array(self.names), scored.scores > scored.threshold.limit
        for place in range(columns.shape[1]):
            column, part = np.zeros(len(explained), np.int32), np.zeros(len(explained))
            column[flagged], part[flagged] = columns[:, place], parts[:, place]
            yield f"reason_{place + 1}", names.take(arrow_array(column, explained))
            yield f"contribution_{place + 1}", arrow_array(part, explained)
