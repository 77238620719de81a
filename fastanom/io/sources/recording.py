"""One pass over files that are short or slow to read, kept for the passes that follow it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.source import Request
from fastanom.io.sources.batches import Run
from fastanom.io.spool import Spool
from fastanom.limits import memory_limit

_IN_MEMORY_BYTES = 2**26  # A shorter pass never reaches the disk.


def stays_in_memory(size: int) -> bool:
    return size <= _IN_MEMORY_BYTES


class Recording:
    """It only saves time, so where it finds no room it gives up, and the files are read again."""

    def __init__(self, request: Request) -> None:
        self._numbers = {name: place for place, name in enumerate(request.numbers)}
        self._keep = {name: place for place, name in enumerate(request.keep, len(request.numbers))}
        self._held: list[pa.RecordBatch] = []
        self._spooled: list[tuple[int, int, int]] = []  # rows, offset and bytes of each batch
        self._spool, self._bytes = Spool("the numbers"), 0
        self._process = os.getpid()

    def add(self, batch: pa.RecordBatch) -> bool:
        """Whether there was room for it."""
        self._held.append(batch)
        self._bytes += batch.get_total_buffer_size()
        if stays_in_memory(self._bytes):
            return True
        with suppress(OSError, FastanomError):
            if self._bytes <= self._room:
                self._spill()
        return not self._held

    def serves(self, request: Request) -> bool:
        if os.getpid() != self._process:  # A forked child would share the file's position.
            return False
        return self._numbers.keys() >= {*request.numbers} and self._keep.keys() >= {*request.keep}

    def runs(self, request: Request) -> Iterator[Run]:
        places = [self._numbers[name] for name in request.numbers]
        places += [self._keep[name] for name in request.keep]

        def load(offset: int, size: int) -> Iterator[pa.RecordBatch]:
            self._spool.read(offset, stream := pa.allocate_buffer(size))
            yield pa.ipc.open_stream(stream).read_next_batch().select(places)

        yield from (Run(len(batch), batch.select(places)) for batch in self._held)
        yield from (Run(rows, load(offset, size)) for rows, offset, size in self._spooled)

    def _spill(self) -> None:
        first = not self._spooled
        for batch in self._held:
            stream = _serialised(batch)
            self._spooled.append((len(batch), self._spool.write(stream), len(stream)))
        self._held.clear()
        if first:  # Arrow would keep that memory to itself.
            pa.default_memory_pool().release_unused()

    @cached_property
    def _room(self) -> int:
        """The temporary folder may lie in memory, or on the disk that the output needs."""
        return min(memory_limit(), shutil.disk_usage(tempfile.gettempdir()).free) // 4


def _serialised(batch: pa.RecordBatch) -> pa.Buffer:
    """With a schema of its own, as the files may differ in their types."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()
