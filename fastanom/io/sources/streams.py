"""Arrow streams, such as a query's result or a RecordBatchReader, which can be read only once."""

import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.source import Piece, Request, Source, View
from fastanom.io.sources.batches import table_pieces
from fastanom.io.sources.files import reading
from fastanom.io.sources.memory import index_columns
from fastanom.io.spool import Spool

if TYPE_CHECKING:
    from fastanom.io.timestamps import TimeFormat

_IN_MEMORY_BYTES = 2**24  # A shorter stream never reaches the disk.
_begun: weakref.WeakSet[pa.RecordBatchReader] = weakref.WeakSet()


class StreamSource(Source):
    def __init__(self, stream: Any, title: str = "") -> None:
        self.title = title or f"the {type(stream).__name__}"
        with reading(self.title):
            is_reader = isinstance(stream, pa.RecordBatchReader)
            self._reader = stream if is_reader else pa.RecordBatchReader.from_stream(stream)
        self.schema = self._reader.schema
        self.incidental = index_columns(self.schema)

    def replayable(self, keep: Sequence[str] = ()) -> Source:
        return SpooledStream(self)

    def pieces(self, request: Request) -> Iterator[Piece]:
        return table_pieces(self.batches(), request)

    def time_format(self, name: str, default: str | None = None) -> "TimeFormat":
        from fastanom.io.timestamps import TimeFormat

        return TimeFormat(name, default)  # Looking ahead would use up the only pass.

    def batches(self) -> Iterator[pa.RecordBatch]:
        if self._reader in _begun:  # A spent reader would seem to have no rows.
            raise FastanomError(
                f"Cannot read {self.title} a second time. Make a new one, or pass a table."
            )
        _begun.add(self._reader)
        with reading(self.title):
            yield from self._reader


class SpooledStream(View):
    """A stream that is first copied to a spool, which each pass then reads.

    A query is not run again for a second pass, because its rows may then come in another order.
    """

    source: StreamSource
    time_format = Source.time_format  # Unlike the stream, the copy can be read ahead.

    def pieces(self, request: Request) -> Iterator[Piece]:
        return table_pieces(pa.ipc.open_stream(self._spool.input_stream()), request)

    @cached_property
    def _spool(self) -> Spool:
        spool = Spool(f"{self.source.title} for a second pass", _IN_MEMORY_BYTES)
        with pa.ipc.new_stream(pa.PythonFile(spool, "w"), self.schema) as writer:
            for batch in self.source.batches():
                writer.write_batch(batch)
        return spool
