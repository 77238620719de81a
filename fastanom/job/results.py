"""One chunk's scores, and the output rows that they become."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.io.arrow import arrow_array, take, text_array
from fastanom.io.source import Chunk
from fastanom.io.writers.names import kept_names
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.methods.contract import Detector, verdicts


class Scored(NamedTuple):
    chunk: Chunk
    scores: Floats
    limit: float
    further: dict[str, pa.Array]  # the detector's own output columns
    parts: Callable[[Integers], Matrix]  # explains the given rows

    @classmethod
    def by(cls, detector: Detector[Any], chunk: Chunk, own: bool) -> "Scored":
        parts = partial(detector.explain_rows, chunk, own=own)
        scores, threshold = np.empty(chunk.block.rows), detector.fitted_.threshold
        further = detector.score_chunk(chunk, scores, own)
        return cls(chunk, scores, threshold.own_limit if own else threshold.limit, further, parts)


def top_reasons(parts: Matrix, count: int, signed: bool) -> tuple[Integers, Matrix]:
    """For each row, the columns most to blame, and their parts."""
    columns = np.argsort(-(np.abs(parts) if signed else parts), axis=1, kind="stable")[:, :count]
    return columns, np.take_along_axis(parts, columns, axis=1)


class OutputColumns(NamedTuple):
    """Which columns and rows the output has."""

    names: Sequence[str]  # of the scored columns
    reasons: int
    signed: bool
    only_anomalies: bool = False
    numbered: bool = True

    def batch(self, scored: Scored) -> pa.RecordBatch:
        start, rows = scored.chunk.start, len(scored.scores)
        flagged = np.flatnonzero(scored.scores > scored.limit)
        columns = {"row": arrow_array(np.arange(start, start + rows))} if self.numbered else {}
        results = verdicts(scored.scores, scored.limit) | scored.further
        results |= dict(self._reason_columns(scored, flagged))
        kept = kept_names(list(scored.chunk.kept), [*columns, *results])
        columns |= {kept[name]: array for name, array in scored.chunk.kept.items()} | results
        if self.only_anomalies:
            columns = {name: take(array, flagged) for name, array in columns.items()}
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def _reason_columns(self, scored: Scored, flagged: Integers) -> Iterator[tuple[str, pa.Array]]:
        if not self.reasons:
            return
        columns, parts = top_reasons(scored.parts(flagged), self.reasons, self.signed)
        names, explained = text_array(self.names), scored.scores > scored.limit
        for place in range(columns.shape[1]):
            column, part = np.zeros(len(explained), np.int32), np.zeros(len(explained))
            column[flagged], part[flagged] = columns[:, place], parts[:, place]
            yield f"reason_{place + 1}", names.take(arrow_array(column, explained))
            yield f"contribution_{place + 1}", arrow_array(part, explained)
