"""Arrow IPC files and streams, Feather among them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fastanom.io.batches import Run, arranged, runs_of
from fastanom.io.files import File
from fastanom.io.parts import Part
from fastanom.io.source import Request
from fastanom.threads import ordered_map, spans

MAGIC = b"ARROW1"
_ALL_COLUMNS = pa.ipc.IpcReadOptions(use_threads=False)  # Choosing some would copy them.
_TASK_BYTES = 2**22
_LARGE_BATCH_BYTES = 2**25  # Several of these must not be in memory at once.


class ArrowPart(Part):
    def __init__(self, file: File) -> None:
        self.file = file
        with file.open() as handle:
            self._indexed = handle.read_at(len(MAGIC), 0) == MAGIC
            handle.seek(0)
            reader = pa.ipc.open_file(handle) if self._indexed else pa.ipc.open_stream(handle)
            self.schema = reader.schema
            self._names = self.schema.names  # Here, as damaged names fail to decode.
            self._batches = reader.num_record_batches if self._indexed else 0

    def runs(self, request: Request, alone: bool) -> Iterator[Run]:
        places = [self._names.index(name) for name in request.columns]
        options = pa.ipc.IpcReadOptions(included_fields=places or [0], use_threads=False)
        read = self._read_file if self._indexed else self._read_stream
        return runs_of(read(request, options), request)

    def _read_stream(
        self, request: Request, options: pa.ipc.IpcReadOptions
    ) -> Iterator[pa.RecordBatch]:
        with self.file.open() as handle:
            for batch in pa.ipc.open_stream(handle, options=options):
                yield _checked(batch, request)

    def _read_file(
        self, request: Request, options: pa.ipc.IpcReadOptions
    ) -> Iterator[pa.RecordBatch]:
        batch_bytes = self.file.info.size // max(self._batches, 1)

        def read(span: tuple[int, int]) -> list[pa.RecordBatch]:
            with self.file.open() as handle:
                reader = pa.ipc.open_file(handle, options=options)
                return [_checked(reader.get_batch(index), request) for index in range(*span)]

        if batch_bytes > _LARGE_BATCH_BYTES:
            for index in range(self._batches):
                yield from self._read_large(index, request, options)
            return
        tasks = spans(self._batches, max(_TASK_BYTES // batch_bytes, 1))
        for batches in ordered_map(read, tasks, request.jobs):
            yield from batches

    def _read_large(
        self, index: int, request: Request, options: pa.ipc.IpcReadOptions
    ) -> Iterator[pa.RecordBatch]:
        """A whole table may be one batch. Where it is stored flat, read it a slice at a time."""
        with self.file.open() as handle:
            flat = all(_is_flat(self.schema.field(name).type) for name in request.columns)
            if not (flat and self.file.is_local):
                yield _checked(pa.ipc.open_file(handle, options=options).get_batch(index), request)
                return
            # The map only tells where each buffer lies. Its data is never touched.
            with pa.memory_map(self.file.info.path) as mapped:
                whole = mapped.read_buffer()
            batch = arranged(
                pa.ipc.open_file(whole, options=_ALL_COLUMNS).get_batch(index), request
            )
            columns = batch.columns
            places = [[b and b.address - whole.address for b in c.buffers()] for c in columns]
            if not columns or not all(0 < (at[1] or 0) < whole.size for at in places):
                batch.validate(full=True)  # It was compressed, so it is in memory by now.
                yield batch
                return

            def read(span: tuple[int, int]) -> pa.RecordBatch:
                pairs = zip(columns, places, strict=True)
                slices = [_read_slice(handle, column.type, at, *span) for column, at in pairs]
                part = pa.record_batch(slices, batch.schema.names)
                part.validate(full=True)
                return part

            yield from ordered_map(read, spans(batch.num_rows, request.chunk_rows), request.jobs)


def _checked(batch: pa.RecordBatch, request: Request) -> pa.RecordBatch:
    """Arrow trusts a file's lengths and offsets, and kernels check no bounds."""
    batch.validate(full=True)
    return arranged(batch, request)


_OFFSETS: dict[int, np.dtype[Any]] = {
    **dict.fromkeys((pa.string().id, pa.binary().id), np.dtype(np.int32)),
    **dict.fromkeys((pa.large_string().id, pa.large_binary().id), np.dtype(np.int64)),
}


def _is_flat(kind: pa.DataType) -> bool:
    if kind.id in _OFFSETS or pa.types.is_decimal(kind):
        return True
    return pa.types.is_primitive(kind) and kind != pa.null()


def _read_slice(
    handle: pa.NativeFile, kind: pa.DataType, places: list[int | None], start: int, stop: int
) -> pa.Array:
    """Rows of an array whose buffers lie at `places` in the file."""
    first = start - start % 8  # A bitmap can only be cut between bytes.

    def read(place: int | None, bits: int, low: int, high: int) -> pa.Buffer:
        size = ((high - low) * bits + 7) // 8
        return handle.get_stream((place or 0) + low * bits // 8, size).read_buffer(size)

    buffers = [read(places[0], 1, first, stop) if places[0] else None]
    if (dtype := _OFFSETS.get(kind.id)) is not None:
        stored = read(places[1], 8 * dtype.itemsize, first, stop + 1)
        offsets = np.frombuffer(stored, dtype, stop + 1 - first)
        text = read(places[2], 8, int(offsets[0]), int(offsets[-1]))
        buffers += [pa.py_buffer(offsets - offsets[0]), text]
    else:
        buffers.append(read(places[1], kind.bit_width, first, stop))
    return pa.Array.from_buffers(kind, stop - start, buffers, offset=start - first)
