"""Parquet files, decoded in bounded memory whatever the size of their row groups."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import cycle, islice, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastanom.errors import FastanomError
from fastanom.io.source import Request
from fastanom.io.sources.batches import Batches, LazyBatches, arranged, bundles
from fastanom.io.sources.dataset import FileReader
from fastanom.io.sources.files import File
from fastanom.threads import ordered_map

# The results of a run wait in memory for their turn, and its kept columns with them.
_RUN_ROWS, _KEPT_BYTES = 2**20, 2**25
# For each column, a reader holds up to three pages: as stored, unpacked, and the dictionary.
_PAGE_BYTES, _READER_BYTES = 2**20, 2**26
# A page leaves the cache while the other columns are decoded, so a batch takes much of it at once.
_PAGE_ROWS, _FEWEST_CHUNKS, _MOST_CHUNKS = 20_000, 2, 8
_SMALL_FILE_BYTES = 2**19  # One read of all of it beats a read for each column.
_SHARE_COLUMNS = 4  # With fewer, a thread spends its time in Python.
# Pages larger than the buffer bypass it, which saves a copy. A remote read is a round trip.
_LOCAL_BUFFER, _REMOTE_BUFFER = 2**12, 2**21


class ParquetReader(FileReader):
    def __init__(self, file: File) -> None:
        self.file = file
        with file.open() as handle:
            reader = _open(handle)
            self.schema, footer = reader.schema_arrow, reader.metadata
        groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
        self._group_rows = [group.num_rows for group in groups]
        if min(self._group_rows, default=0) < 0:
            raise self._damaged()
        self._row_bytes = max((g.total_byte_size // (g.num_rows or 1) for g in groups), default=0)
        # A long footer is slow to parse again. Short ones, of many files, would add up.
        self._footer = footer if len(groups) > 1 else None
        self.rows = sum(self._group_rows)

    def batches(self, request: Request, alone: bool) -> Iterator[Batches]:
        """A thread takes whole row groups. Too few or too large ones are shared by column."""
        size, most = self._limits(request)
        plan, width = self._plan(request, min(size, request.chunk_rows)), len(request.columns)
        few = alone and len(plan) < request.jobs
        wide = width >= _SHARE_COLUMNS * request.jobs > _SHARE_COLUMNS
        for groups in plan:
            rows = sum(self._group_rows[group] for group in groups)
            heavy = 3 * width * min(8 * rows, _PAGE_BYTES) > _READER_BYTES
            if rows > most or (few and rows > request.chunk_rows // 8) or (wide and heavy):
                for batch in self._decode_by_column(groups, request, size):
                    yield arranged(batch, request)
            else:
                batches = self._decode(groups, request.columns, request.keep, size)
                yield LazyBatches(rows, (arranged(batch, request) for batch in batches))

    def _limits(self, request: Request) -> tuple[int, int]:
        """The most rows in a batch, and in a run."""
        chunk = request.chunk_rows
        rows = min(max(_PAGE_ROWS, _FEWEST_CHUNKS * chunk), _MOST_CHUNKS * chunk)
        size = 1 << (rows.bit_length() - 1)  # Arrow rounds its buffers up to a power of two.
        kinds = [self.schema.field(name).type for name in request.keep]
        if all(pa.types.is_primitive(kind) and kind != pa.null() for kind in kinds):
            kept_bytes = sum(kind.bit_width for kind in kinds) // 8
            return size, min(_RUN_ROWS, _KEPT_BYTES // (kept_bytes or 1))
        # The footer cannot tell how far text will unpack, so a run holds little of it.
        size = min(size // 2, _KEPT_BYTES // max(self._row_bytes, 1)) or 1
        return size, 4 * size

    def _plan(self, request: Request, size: int) -> list[list[int]]:
        """Small row groups are read together, unless each brings a dictionary of its own."""
        filled = [group for group, rows in enumerate(self._group_rows) if rows]
        if any("dictionary<" in str(self.schema.field(name).type) for name in request.keep):
            return [[group] for group in filled]
        return list(bundles(filled, lambda group: self._group_rows[group] / size))

    def _decode(
        self, groups: list[int], columns: Sequence[str], keep: Sequence[str], size: int
    ) -> Iterator[pa.RecordBatch]:
        missing = sum(self._group_rows[group] for group in groups)
        texts = [
            name for name in columns if name in keep and _has_text(self.schema.field(name).type)
        ]
        small = self.file.info.size <= _SMALL_FILE_BYTES
        buffer = _LOCAL_BUFFER if self.file.is_local else _REMOTE_BUFFER
        with self.file.open() as handle:
            source = handle.read_buffer() if small else handle
            reader = _open(source, self._footer, 0 if small else buffer)
            leaves = _leaves(reader, self.schema.names, set(columns))
            for batch in reader.iter_batches(min(size, missing), groups, leaves, use_threads=False):
                missing -= batch.num_rows
                if missing < 0:
                    break
                for name in texts:
                    self._require_utf8(batch.column(name), name)
                yield batch
            if missing:
                raise self._damaged()

    def _decode_by_column(
        self, groups: list[int], request: Request, size: int
    ) -> Iterator[pa.RecordBatch]:
        """The same batches as `_decode` gives, with all threads at work on each."""
        columns = request.columns
        count = min(2 * request.jobs, max(len(columns) // _SHARE_COLUMNS, 2), len(columns) or 1)
        cuts = pairwise(len(columns) * share // count for share in range(count + 1))
        shares = [
            _Share(self._decode(groups, columns[first:last], request.keep, size))
            for first, last in cuts
        ]
        with closing(ordered_map(_Share.advance, cycle(shares), request.jobs)) as advanced:
            while batches := [batch for share in islice(advanced, count) for batch in share.pop()]:
                if len(batches) < count or len({batch.num_rows for batch in batches}) > 1:
                    raise self._damaged()
                yield _side_by_side(batches) if count > 1 else batches[0]

    def _require_utf8(self, column: pa.Array, name: str) -> None:
        """Arrow's reader does not check its text, but everything after it expects UTF-8."""
        try:
            column.validate(full=True)
        except pa.ArrowInvalid as error:
            raise FastanomError(
                f"Column {name!r} of {self.file.name} holds text that is not valid UTF-8. "
                "Leave it out, or write the file again with text in UTF-8."
            ) from error

    def _damaged(self) -> FastanomError:
        self.file.require_unchanged()
        return FastanomError(f"{self.file.name} is damaged: it lacks the rows that it declares.")


def _open(source: Any, footer: pq.FileMetaData | None = None, buffer_size: int = 0) -> Any:
    """The reader inside `ParquetFile`, which would go through all the columns in Python."""
    reader = pq.ParquetReader()
    reader.open(
        source,
        metadata=footer,
        buffer_size=buffer_size,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # Nanoseconds would wrap around after the year 2262.
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
    )
    return reader


def _has_text(kind: pa.DataType) -> bool:
    return "string" in str(kind) or isinstance(kind, pa.JsonType)


def _leaves(reader: Any, names: list[str], wanted: set[str]) -> list[int]:
    """The places of the stored columns, of which a nested column may have several."""
    if reader.metadata.num_columns != len(names):
        names = [path[0] for path in reader.column_paths]
    return [place for place, name in enumerate(names) if name in wanted]


def _side_by_side(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """By way of structs, which makes no Python object for each column."""
    structs = pa.table([batch.to_struct_array() for batch in batches], [""] * len(batches))
    names = [name for batch in batches for name in batch.schema.names]
    return structs.flatten().rename_columns(names).to_batches()[0]


class _Share:
    """The batches of some columns. Any thread may decode the next, and they come out in order."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches, self._turn = batches, threading.Lock()
        self._ready: deque[list[pa.RecordBatch] | Exception] = deque()

    def advance(self) -> "_Share":
        with self._turn:
            try:
                self._ready.append(list(islice(self._batches, 1)))
            except Exception as error:  # Threads overtake each other, so it must keep its place.
                self._ready.append(error)
        return self

    def pop(self) -> list[pa.RecordBatch]:
        """The next batch, or none at the end."""
        if isinstance(first := self._ready.popleft(), Exception):
            raise first
        return first
