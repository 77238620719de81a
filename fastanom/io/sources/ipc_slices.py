"""A huge batch of an Arrow file, read a slice at a time. Arrow itself reads only whole batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fastanom.io.source import Request
from fastanom.io.sources.batches import arranged
from fastanom.threads import ordered_map, spans

_ALL_COLUMNS = pa.ipc.IpcReadOptions(use_threads=False)  # Arrow would copy a choice of columns.
_OFFSETS: dict[int, np.dtype[Any]] = {
    **dict.fromkeys((pa.string().id, pa.binary().id), np.dtype(np.int32)),
    **dict.fromkeys((pa.large_string().id, pa.large_binary().id), np.dtype(np.int64)),
}


def is_flat(kind: pa.DataType) -> bool:
    if kind.id in _OFFSETS or pa.types.is_decimal(kind):
        return True
    return pa.types.is_primitive(kind) and kind != pa.null()


def read_in_slices(
    handle: pa.NativeFile, path: str, index: int, request: Request
) -> Iterator[pa.RecordBatch]:
    """Read the batch at `index` of a local file. The wanted columns must pass `is_flat`."""
    with pa.memory_map(path) as mapped:  # The map only shows where each buffer lies in the file.
        whole = mapped.read_buffer()
    batch = arranged(pa.ipc.open_file(whole, options=_ALL_COLUMNS).get_batch(index), request)
    columns = batch.columns
    places = [[b.address - whole.address if b else None for b in c.buffers()] for c in columns]
    in_file = [0 < place < whole.size for at in places for place in at if place is not None]
    if not in_file or not all(in_file):
        # Arrow has unpacked the compressed buffers. A writer may have left others as they were,
        # and those are copied out of the map.
        batch.validate(full=True)
        yield pa.concat_batches([batch]) if any(in_file) else batch
        return

    def read(span: tuple[int, int]) -> pa.RecordBatch:
        pairs = zip(columns, places, strict=True)
        slices = [_read_slice(handle, column.type, at, *span) for column, at in pairs]
        part = pa.record_batch(slices, batch.schema.names)
        part.validate(full=True)
        return part

    yield from ordered_map(read, spans(batch.num_rows, request.chunk_rows), request.jobs)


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
