"""Parquet files, decoded in bounded memory whatever the size of their row groups."""

from collections.abc import Iterator, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.parquet as pq

from fastanom.errors import FastanomError
from fastanom.io.batches import Run, arranged, bundles
from fastanom.io.files import File
from fastanom.io.parts import Part
from fastanom.io.source import Request
from fastanom.threads import run_all

# The results of a run wait in memory for their turn, and its kept columns with them.
_RUN_ROWS = 2**20
_KEPT_BYTES = 2**25
# Pages larger than the buffer bypass it, which saves a copy. A remote read is a round trip.
_LOCAL_BUFFER, _REMOTE_BUFFER = 2**12, 2**21


class ParquetPart(Part):
    def __init__(self, file: File) -> None:
        self.file = file
        with file.open() as handle:
            reader = pq.ParquetFile(handle)
            self.schema, footer = reader.schema_arrow, reader.metadata
        groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
        self._group_rows = [group.num_rows for group in groups]
        self._row_bytes = max((g.total_byte_size // (g.num_rows or 1) for g in groups), default=0)
        # A long footer is slow to parse again. Short ones, of many files, would add up.
        self._footer = footer if len(groups) > 1 else None
        self.rows = sum(self._group_rows)

    def runs(self, request: Request, alone: bool) -> Iterator[Run]:
        size, most = self._limits(request)
        plan = self._plan(request, size)
        for groups in plan:
            rows = sum(self._group_rows[group] for group in groups)
            if rows > most or (alone and len(plan) < request.jobs):
                for batch in self._decode_by_column(groups, request, size):
                    yield Run(batch.num_rows, [arranged(batch, request)])
            else:
                batches = self._decode(groups, request.columns, size)
                yield Run(rows, (arranged(batch, request) for batch in batches))

    def _limits(self, request: Request) -> tuple[int, int]:
        """The most rows in a batch, and in a run."""
        kinds = [self.schema.field(name).type for name in request.keep]
        if all(pa.types.is_primitive(kind) for kind in kinds):
            kept_bytes = sum(kind.bit_width for kind in kinds) // 8
            return request.chunk_rows, min(_RUN_ROWS, _KEPT_BYTES // (kept_bytes or 1))
        # The footer cannot tell how far text will unpack, so a run holds little of it.
        size = min(request.chunk_rows, _KEPT_BYTES // (self._row_bytes or 1) or 1)
        return size, 4 * size

    def _plan(self, request: Request, size: int) -> list[list[int]]:
        """Small row groups are read together, unless each brings a dictionary of its own."""
        filled = [group for group, rows in enumerate(self._group_rows) if rows]
        if any("dictionary<" in str(self.schema.field(name).type) for name in request.keep):
            return [[group] for group in filled]
        return list(bundles(filled, lambda group: self._group_rows[group] / size))

    def _decode(
        self, groups: list[int], columns: Sequence[str], size: int
    ) -> Iterator[pa.RecordBatch]:
        missing = sum(self._group_rows[group] for group in groups)
        buffer = _LOCAL_BUFFER if self.file.is_local else _REMOTE_BUFFER
        with self.file.open() as handle:
            reader = pq.ParquetFile(
                handle,
                metadata=self._footer,
                pre_buffer=False,
                buffer_size=buffer,
                page_checksum_verification=True,
            )
            for batch in reader.iter_batches(size, groups, columns, use_threads=False):
                missing -= batch.num_rows
                if missing < 0:
                    break
                yield batch
            if missing:
                raise FastanomError(
                    f"{self.file.name} is damaged: it does not hold the rows that it declares."
                )

    def _decode_by_column(
        self, groups: list[int], request: Request, size: int
    ) -> Iterator[pa.RecordBatch]:
        """The same batches as `_decode` gives, with a share of the columns for each thread."""
        columns = request.columns
        shares = max(min(request.jobs, len(columns)), 1)
        readers = [self._decode(groups, columns[first::shares], size) for first in range(shares)]
        while batches := [b for b in run_all(_next, readers, request.jobs) if b is not None]:
            if len({batch.num_rows for batch in batches}) > 1:
                raise FastanomError(f"{self.file.name} is damaged: its columns differ in length.")
            yield reduce(_beside, batches)


def _next(reader: Iterator[pa.RecordBatch]) -> pa.RecordBatch | None:
    return next(reader, None)


def _beside(left: pa.RecordBatch, right: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch(left.columns + right.columns, left.schema.names + right.schema.names)
