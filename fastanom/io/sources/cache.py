"""Files that are short or slow to read are read once, and later passes take a saved copy."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain

import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.formats import format_of
from fastanom.io.source import Piece, Request, Source, View
from fastanom.io.sources.batches import Batches, LazyBatches, loaded, pieces_of
from fastanom.io.sources.dataset import FileSource, bundle_share
from fastanom.io.spool import Spool
from fastanom.limits import memory_limit
from fastanom.threads import run_all

_IN_MEMORY_BYTES = 2**27  # A shorter pass never reaches the disk.


class CacheableFiles(FileSource):
    def replayable(self, keep: Sequence[str] = ()) -> Source:
        return CachedFiles(self, keep)


class CachedFiles(View):
    """Files with a saved copy of their first pass. Without room for it, they are read again."""

    source: FileSource

    def __init__(self, source: FileSource, keep: Sequence[str]) -> None:
        super().__init__(source)
        self._keep, self._has_room = keep, True
        self._copy: _SavedPass | None = None

    def replayable(self, keep: Sequence[str] = ()) -> Source:
        more = [name for name in keep if name not in self._keep]
        return CachedFiles(self.source, [*self._keep, *more]) if more else self

    def pieces(self, request: Request) -> Iterator[Piece]:
        self.require(request.columns)
        return pieces_of(self._batches(request), request)

    def _batches(self, request: Request) -> Iterable[Batches]:
        files = self.source
        if self._copy and self._copy.serves(request):
            for reader in files.readers:
                if reader.file.is_local:
                    reader.file.require_unchanged()
            return self._copy.batches(request)
        # The columns for later passes come last in each batch, where this pass ignores them.
        wider = request._replace(
            keep=list(dict.fromkeys([*request.keep, *self._keep])),
            codes=[name for name in request.codes if name not in self._keep],
        )
        if self._fits_in_memory(wider):
            read = run_all(lambda some: list(loaded([some])), files.batches(wider), request.jobs)
            return list(self._saving(chain.from_iterable(read), wider))
        if self._has_room and self._is_slow(request):
            return self._saving(loaded(files.batches(wider)), wider)
        return files.batches(request)

    def _fits_in_memory(self, request: Request) -> bool:
        """Whether a copy of this pass is sure to. Text could need any amount."""
        kinds = [self.schema.field(name).type for name in request.numbers]
        kinds += map(self.source.kept_type, request.keep)
        if self.rows is None or not all(map(pa.types.is_primitive, kinds)):
            return False
        return 8 * self.rows * len(request.columns) <= _IN_MEMORY_BYTES

    def _is_slow(self, request: Request) -> bool:
        """Whether a saved copy reads much faster, as it does for files that are text or small."""
        readers = self.source.readers
        # Numbers that are also kept would be saved twice, and plain text parses faster than that.
        twice = 2 * len({*self._keep} & {*request.numbers}) > len(request.numbers)
        plain = (r.file for r in readers if r.file.is_local and _is_plain_csv(r.file.info.path))
        if twice and sum(file.info.size for file in plain) > _IN_MEMORY_BYTES / 2:
            return False
        return all(reader.keeps_text or bundle_share(reader, request) < 1 for reader in readers)

    def _saving(self, batches: Iterable[pa.RecordBatch], request: Request) -> Iterator[Batches]:
        copy: _SavedPass | None = _SavedPass(request)
        for batch in batches:
            if copy and not copy.add(batch):
                copy, self._has_room = None, False
            yield batch
        self._copy = copy


def _is_plain_csv(path: str) -> bool:
    form = format_of(path)
    return form.kind == "csv" and not form.compression


class _SavedPass:
    """The batches of one pass: in memory while they are few, and then in a spool."""

    def __init__(self, request: Request) -> None:
        self._numbers = {name: place for place, name in enumerate(request.numbers)}
        self._keep = {name: place for place, name in enumerate(request.keep, len(request.numbers))}
        self._codes, self._takes_words = set(request.codes), request.takes_words
        self._held: list[pa.RecordBatch] = []
        self._spooled: list[tuple[int, int, int]] = []  # the rows, offset and bytes of each batch
        self._spool, self._bytes = Spool("the numbers"), 0
        self._process = os.getpid()

    def add(self, batch: pa.RecordBatch) -> bool:
        """Save the batch, and tell whether there was room for it."""
        self._held.append(batch)
        self._bytes += batch.get_total_buffer_size()
        if self._bytes <= _IN_MEMORY_BYTES:
            return True
        with suppress(OSError, FastanomError):
            if self._bytes <= self._room:
                self._spill()
        return not self._held

    def serves(self, request: Request) -> bool:
        return (
            os.getpid() == self._process  # A forked child would share the spool's file position.
            and (request.takes_words or not self._takes_words or not request.numbers)
            and self._numbers.keys() >= {*request.numbers}
            and self._keep.keys() >= {*request.keep}
            and self._codes.isdisjoint({*request.keep} - {*request.codes})
        )

    def batches(self, request: Request) -> Iterator[Batches]:
        places = [self._numbers[name] for name in request.numbers]
        places += [self._keep[name] for name in request.keep]

        def load(offset: int, size: int) -> Iterator[pa.RecordBatch]:
            self._spool.read(offset, stream := pa.allocate_buffer(size))
            yield pa.ipc.open_stream(stream).read_next_batch().select(places)

        yield from (batch.select(places) for batch in self._held)
        yield from (LazyBatches(rows, load(offset, size)) for rows, offset, size in self._spooled)

    def _spill(self) -> None:
        first = not self._spooled
        for batch in self._held:
            # Each batch is saved with its own schema, because the files may differ in their types.
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
                writer.write_batch(batch)
            stream = sink.getvalue()
            self._spooled.append((len(batch), self._spool.write(stream), len(stream)))
        self._held.clear()
        if first:  # Otherwise Arrow would not give the freed memory back to the system.
            pa.default_memory_pool().release_unused()

    @cached_property
    def _room(self) -> int:
        """A quarter of the free disk or of the memory, as the temporary folder may be in memory."""
        return min(memory_limit(), shutil.disk_usage(tempfile.gettempdir()).free) // 4
