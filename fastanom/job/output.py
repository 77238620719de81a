"""A job's output file: all rows in input order, or the highest first."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import numbers_of, stored_values, take
from fastanom.io.atomic import PathLike, replacing
from fastanom.io.source import Source
from fastanom.io.writers.output import check_output, is_workbook, open_writer
from fastanom.job.findings.flagged import Flagged, ranks_within
from fastanom.job.results import Draft, OutputColumns, highest
from fastanom.model.model import Scored

_MOST_WAITING_BYTES = 2**23  # Drafts are collected up to this size, and worded together.


class Output:
    """Call `open`, then `draft` on any thread, `add` in input order, and at last `finish`."""

    def __init__(
        self,
        path: PathLike,
        source: Source,
        top: int | None,
        per_finding: int | None,
        only_anomalies: bool,
    ) -> None:
        """Refuses what cannot be written, before any work."""
        self._path, self._source, self._top = path, source, top
        self._per_finding, self._causes = per_finding, [np.empty(0)]  # those of the held rows
        check_output(path, source, sheet=True)
        self.is_sheet = is_workbook(path)
        self._drafts: list[Draft] = []
        self._waiting = 0
        self._held: list[pa.RecordBatch] = []
        self._rows, self._least = 0, -math.inf  # A later row must beat this to be among the top.
        self._require_room(0 if only_anomalies else source.rows or 0)

    def open(self, stack: ExitStack, layout: OutputColumns, jobs: int) -> None:
        """The file appears when the stack closes without an error."""
        self._layout = layout
        if self.is_sheet:
            self._workbook = stack.enter_context(replacing(self._path))
        else:
            self._write = stack.enter_context(open_writer(self._path, jobs))

    def draft(self, scored: Scored, flagged: Flagged | None) -> Draft | None:
        if self._top is None:
            return self._layout.draft(scored, None, flagged and flagged.evidence)
        only_flagged = self._layout.only_anomalies or self._per_finding
        least = max(self._least, scored.threshold.limit if only_flagged else -math.inf)
        # Which rows a finding has room for is known only once their causes are, in `add`.
        rows = highest(scored.scores, len(scored.scores) if self._per_finding else self._top, least)
        return self._layout.draft(scored, rows) if len(rows) or not self._held else None

    def add(self, draft: Draft, flagged: Flagged | None) -> None:
        self._drafts.append(draft)
        if self._per_finding and flagged:
            rows = stored_values(draft.batch["row"], np.int64)
            self._causes.append(flagged.causes[flagged.rows.searchsorted(rows)])
        if draft.evidence and not self._top:
            self._waiting += draft.batch.nbytes + 8 * draft.evidence.values.nbytes
        if not 0 < self._waiting < _MOST_WAITING_BYTES:
            self._flush()

    def finish(self, summary: Mapping[str, Any]) -> None:
        self._flush()
        if self.is_sheet:
            from fastanom.job.sheet import write_review_list  # It needs the `excel` extra.

            rows, most = self._sort(), self._per_finding
            write_review_list(self._workbook, rows, most, self._layout, self._source, summary)
        elif self._held:
            self._write(self._sort())

    def _flush(self) -> None:
        drafts, self._drafts, self._waiting = self._drafts, [], 0
        for batch in self._layout.finished(drafts) if drafts else ():
            self._take(batch)

    def _take(self, batch: pa.RecordBatch) -> None:
        if self._top is None and not self.is_sheet:
            self._write(batch)
        elif len(batch) or not self._held:
            self._rows += len(batch)
            self._held.append(_joinable(batch))
            self._require_room(self._rows)
            if self._top and self._rows >= self._top * (1 + (self._least > -math.inf)):
                self._sort()
                if self._rows == self._top:
                    self._least = self._held[0]["score"][-1].as_py()

    def _sort(self) -> pa.RecordBatch:
        """Reduce the held rows to those to write. Rows without a score come last."""
        batch = pa.concat_batches(self._held)
        negated = -numbers_of(batch["score"])
        order = np.argsort(negated, kind="stable")
        if self._per_finding:
            causes = np.concatenate(self._causes)
            order = order[ranks_within(causes, negated)[order] < self._per_finding]
            self._causes = [causes[order[: self._top]]]
        self._held = [best := take(batch, order[: self._top])]
        self._rows = len(best)
        return best

    def _require_room(self, rows: int) -> None:
        if self.is_sheet:
            from fastanom.io.writers.excel import MOST_ROWS

            if min(rows, self._top or rows) > MOST_ROWS:
                raise FastanomError(
                    f"A sheet holds {MOST_ROWS:,} rows, and {self._path} would have more. Ask for "
                    "the highest ones, as with --top 1000 or top=1000, or write .parquet or .csv."
                )


def _joinable(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Each chunk may have its own dictionary, and together they can outgrow a narrow index."""
    for place, field in enumerate(batch.schema):
        if pa.types.is_dictionary(kind := field.type) and kind.index_type.bit_width < 32:
            wide = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
            batch = batch.set_column(place, field.name, batch.column(place).cast(wide))
    return batch
