"""Parquet files, decoded in bounded memory whatever the size of their row groups."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from itertools import cycle, islice, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastanom.errors import FastanomError
from fastanom.io.arrow import is_text
from fastanom.io.source import Request
from fastanom.io.sources.batches import Batches, LazyBatches, arranged, bundles
from fastanom.io.sources.dataset import FileReader
from fastanom.io.sources.files import File
from fastanom.threads import ordered_map

# One thread's results wait in memory for their turn, so its rows and kept bytes are limited.
_TASK_ROWS, _KEPT_BYTES = 2**20, 2**25
# For each column, Arrow holds up to three pages: as stored, as unpacked, and the dictionary.
_PAGE_BYTES, _READER_BYTES = 2**20, 2**26
# A batch should cover most of a Parquet page, which leaves the CPU cache between batches.
_PAGE_ROWS, _FEWEST_CHUNKS, _MOST_CHUNKS = 20_000, 2, 8
_SMALL_FILE_BYTES = 2**19  # Reading such a file whole is faster than reading each column.
_TASK_COLUMNS = 4  # A thread that decodes fewer columns spends its time in Python.
# Pages that are larger than the buffer bypass it, which saves a copy. Remote reads must be few.
_LOCAL_BUFFER, _REMOTE_BUFFER = 2**12, 2**21
_CODED_ROWS = 2**12  # Smaller row groups are read together, and so not as dictionary arrays.


class ParquetReader(FileReader):
    rows: int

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
        # Keep a long footer, which is slow to parse. Short ones would add up over many files.
        self._footer = footer if len(groups) > 1 else None
        self.rows = sum(self._group_rows)

    def batches(self, request: Request, alone: bool) -> Iterator[Batches]:
        """Each thread takes whole row groups. Few or large ones are shared out by column."""
        request = request._replace(codes=self._stored_as_codes(request))
        size, most = self._limits(request)
        most = min(most, size) if request.holds_rows else most
        plan, columns = self._plan(request, min(size, request.chunk_rows)), request.columns
        few = alone and len(plan) < request.jobs
        wide = len(columns) >= _TASK_COLUMNS * request.jobs > _TASK_COLUMNS
        for groups in plan:
            rows = sum(self._group_rows[group] for group in groups)
            heavy = 3 * len(columns) * min(8 * rows, _PAGE_BYTES) > _READER_BYTES
            if rows > most or (few and rows > request.chunk_rows // 8) or (wide and heavy):
                for batch in self._decode_by_column(groups, request, size):
                    yield arranged(batch, request)
            else:
                batches = self._decode(groups, columns, request, size)
                yield LazyBatches(rows, (arranged(batch, request) for batch in batches))

    def _stored_as_codes(self, request: Request) -> list[str]:
        """Of the columns that may come as dictionaries, those that the file stores in that way."""
        names = [n for n in request.codes if is_text(self.schema.field(n).type)]
        if not names or self.rows < _CODED_ROWS * len(self._group_rows):
            return []
        with self.file.open() as handle:
            reader = _open(handle, self._footer)
            groups = list(map(reader.metadata.row_group, range(len(self._group_rows))))

            def is_coded(name: str) -> bool:
                # Text that is written out in full takes 4 bytes a value for its length alone.
                (leaf,) = _leaves(reader, self.schema.names, {name})
                return all(g.column(leaf).total_uncompressed_size <= 4 * g.num_rows for g in groups)

            return list(filter(is_coded, names))

    def _limits(self, request: Request) -> tuple[int, int]:
        """The most rows in a batch, and the most that one thread decodes by itself."""
        chunk = request.chunk_rows
        rows = min(max(_PAGE_ROWS, _FEWEST_CHUNKS * chunk), _MOST_CHUNKS * chunk)
        size = 1 << (rows.bit_length() - 1)  # Arrow rounds its buffers up to a power of two.
        kinds = [
            pa.int32() if n in request.codes else self.schema.field(n).type for n in request.keep
        ]
        if all(pa.types.is_primitive(kind) and kind != pa.null() for kind in kinds):
            kept_bytes = sum(kind.bit_width for kind in kinds) // 8
            return size, min(_TASK_ROWS, _KEPT_BYTES // (kept_bytes or 1))
        # The footer cannot tell how large text will be once decoded, so little is read at a time.
        size = min(size // 2, _KEPT_BYTES // max(self._row_bytes, 1)) or 1
        return size, 4 * size

    def _plan(self, request: Request, size: int) -> list[list[int]]:
        """Small row groups are read together, unless each brings a dictionary of its own."""
        filled = [group for group, rows in enumerate(self._group_rows) if rows]
        kinds = (str(self.schema.field(name).type) for name in request.keep)
        if request.codes or any("dictionary<" in kind for kind in kinds):
            return [[group] for group in filled]
        return list(bundles(filled, lambda group: self._group_rows[group] / size))

    def _decode(
        self, groups: list[int], columns: list[str], request: Request, size: int
    ) -> Iterator[pa.RecordBatch]:
        """Decode some of the request's columns in the given row groups, on the calling thread."""
        missing, wanted = sum(self._group_rows[group] for group in groups), set(columns)
        small = self.file.info.size <= _SMALL_FILE_BYTES
        buffer = _LOCAL_BUFFER if self.file.is_local else _REMOTE_BUFFER
        with self.file.open() as handle:
            reader = _open(
                handle.read_buffer() if small else handle,
                self._footer,
                buffer_size=0 if small else buffer,
                pre_buffer=len(groups) > 1 and not small,  # It joins many short reads into one.
                read_dictionary=request.codes,
            )
            leaves = _leaves(reader, self.schema.names, wanted)
            for batch in reader.iter_batches(min(size, missing), groups, leaves, use_threads=False):
                missing -= batch.num_rows
                if missing < 0:
                    break
                for name in wanted.intersection(request.keep):
                    self._require_valid(batch.column(name), name)
                yield batch
            if missing:
                raise self._damaged()

    def _decode_by_column(
        self, groups: list[int], request: Request, size: int
    ) -> Iterator[pa.RecordBatch]:
        """Give the same batches as `_decode`, but with all threads at work on each one."""
        columns = request.columns
        count = min(2 * request.jobs, max(len(columns) // _TASK_COLUMNS, 2), len(columns) or 1)
        cuts = pairwise(len(columns) * step // count for step in range(count + 1))
        queues = [_ReadAhead(self._decode(groups, columns[a:b], request, size)) for a, b in cuts]
        with closing(ordered_map(_ReadAhead.advance, cycle(queues), request.jobs)) as advanced:
            while batches := [batch for queue in islice(advanced, count) for batch in queue.pop()]:
                if len(batches) < count or len({batch.num_rows for batch in batches}) > 1:
                    raise self._damaged()
                yield _side_by_side(batches) if count > 1 else batches[0]

    def _require_valid(self, column: pa.Array, name: str) -> None:
        """Arrow's reader does not check that text is UTF-8, but everything after it expects so."""
        try:
            if "string" in str(column.type) or isinstance(column.type, pa.JsonType):
                column.validate(full=True)
        except pa.ArrowInvalid as error:
            raise FastanomError(
                f"Column {name!r} of {self.file.name} holds text that is not valid UTF-8. "
                "Leave it out, or write the file again with text in UTF-8."
            ) from error

    def _damaged(self) -> FastanomError:
        self.file.require_unchanged()
        return FastanomError(f"{self.file.name} is damaged: it lacks the rows that it declares.")


def _open(
    source: Any, footer: pq.FileMetaData | None = None, pre_buffer: bool = False, **options: Any
) -> Any:
    """Open the reader that `ParquetFile` wraps, as the wrapper visits every column in Python."""
    reader = pq.ParquetReader()
    reader.open(
        source,
        metadata=footer,
        pre_buffer=pre_buffer,
        coerce_int96_timestamp_unit="us",  # Nanoseconds would wrap around after the year 2262.
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
        **options,
    )
    return reader


def _leaves(reader: Any, names: list[str], wanted: set[str]) -> list[int]:
    """Where the wanted columns are among the stored ones. A nested column may have several."""
    if reader.metadata.num_columns != len(names):
        names = [path[0] for path in reader.column_paths]
    return [place for place, name in enumerate(names) if name in wanted]


def _side_by_side(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Join the batches' columns by way of structs, which makes no Python object for each one."""
    structs = pa.table([batch.to_struct_array() for batch in batches], [""] * len(batches))
    names = [name for batch in batches for name in batch.schema.names]
    return structs.flatten().rename_columns(names).to_batches()[0]


class _ReadAhead:
    """The batches of some columns. Any thread may decode the next, and they come out in order."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches, self._turn = batches, threading.Lock()
        self._ready: deque[list[pa.RecordBatch] | Exception] = deque()

    def advance(self) -> "_ReadAhead":
        with self._turn:
            try:
                self._ready.append(list(islice(self._batches, 1)))
            except Exception as error:  # It is queued, so that it comes after the earlier batches.
                self._ready.append(error)
        return self

    def pop(self) -> list[pa.RecordBatch]:
        """A list of the next batch, or an empty list at the end."""
        if isinstance(first := self._ready.popleft(), Exception):
            raise first
        return first
