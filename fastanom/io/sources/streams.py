"""Arrow streams, which can be read only once: a query's result, or a RecordBatchReader."""

import tempfile
import weakref
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.source import Piece, Request, Source
from fastanom.io.sources.batches import arranged, pieces_of, runs_of
from fastanom.io.sources.files import reading
from fastanom.io.sources.memory import index_columns
from fastanom.io.spool import spooling

if TYPE_CHECKING:
    from fastanom.io.timestamps import TimeFormat

_IN_MEMORY_BYTES = 2**24  # A shorter stream never reaches the disk.
_begun: weakref.WeakSet[pa.RecordBatchReader] = weakref.WeakSet()


class StreamSource(Source):
    """Unless `once`, the stream is first copied to a temporary file, which each pass reads.

    A query is not run again for a second pass, because its rows may then come in another order.
    """

    def __init__(self, stream: Any, *, once: bool) -> None:
        self._name, self._once = f"the {type(stream).__name__}", once
        with reading(self._name):
            is_reader = isinstance(stream, pa.RecordBatchReader)
            self._reader = stream if is_reader else pa.RecordBatchReader.from_stream(stream)
        self.schema = self._reader.schema
        self.incidental = index_columns(self.schema)

    def pieces(self, request: Request) -> Iterator[Piece]:
        batches = self._read() if self._once else self._replay()
        return pieces_of(runs_of((arranged(b, request) for b in batches), request), request)

    def time_format(self, name: str, default: str | None = None) -> "TimeFormat":
        from fastanom.io.timestamps import TimeFormat

        # Looking ahead would use up the only pass.
        return TimeFormat(name, default) if self._once else super().time_format(name, default)

    def _read(self) -> Iterator[pa.RecordBatch]:
        if self._reader in _begun:  # It would seem to have no rows.
            raise FastanomError(
                f"Cannot read {self._name} a second time. Make a new one, or pass a table."
            )
        _begun.add(self._reader)
        with reading(self._name):
            yield from self._reader

    def _replay(self) -> Iterator[pa.RecordBatch]:
        spool, size = self._spool
        with reading(f"the temporary copy of {self._name}"):
            yield from pa.ipc.open_stream(spool.get_stream(0, size))

    @cached_property
    def _spool(self) -> tuple[pa.NativeFile, int]:
        """The file has no name, so it goes away however the process ends."""
        file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, file.close)
        with spooling(f"{self._name} for a second pass"):
            with pa.ipc.new_stream(pa.PythonFile(file, "w"), self.schema) as writer:
                for batch in self._read():
                    writer.write_batch(batch)
            file.flush()
        return pa.PythonFile(file, "r"), file.tell()
