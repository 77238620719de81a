"""What all readers of Arrow data share: runs of record batches, and their way into chunks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fastanom.io.blocks import arrow_block
from fastanom.io.source import Chunk, Piece, Request
from fastanom.kernels.tiles import KINDS
from fastanom.threads import spans

Item = TypeVar("Item")

_READ_IN_PLACE = frozenset(pa.from_numpy_dtype(dtype).id for dtype in KINDS)
# A batch of this share of a chunk costs less to work on alone than to copy.
_WORTH_A_CHUNK = 1 / 8


class Run(NamedTuple):
    """Rows that one thread reads. A batch holds a request's numbers, then its kept columns."""

    rows: int
    batches: Iterable[pa.RecordBatch]  # a generator where there is still work to do


def arranged(data: pa.RecordBatch | pa.Table, request: Request) -> pa.RecordBatch | pa.Table:
    """The columns in the order of a `Run`."""
    return data.select([*request.numbers, *request.keep])


def pieces_of(runs: Iterable[Run], request: Request) -> Iterator[Piece]:
    start = 0
    for rows, batches in runs:
        if rows > request.chunk_rows and isinstance(batches, list):
            yield from _split(start, batches[0], request)
        else:
            yield _chunks(start, batches, request)
        start += rows


def runs_of(batches: Iterable[pa.RecordBatch], request: Request) -> Iterator[Run]:
    """For batches in memory: large ones as they are, and small ones together."""
    size = request.chunk_rows

    def share(batch: pa.RecordBatch) -> float:
        return batch.num_rows / size if batch.num_rows < size * _WORTH_A_CHUNK else np.inf

    for bundle in bundles(filter(len, batches), share):
        yield Run(sum(map(len, bundle)), bundle if len(bundle) == 1 else joined(bundle))


def bundles(items: Iterable[Item], share: Callable[[Item], float]) -> Iterator[list[Item]]:
    """Neighbours whose shares add up to at most 1. A larger item is a bundle of its own."""
    bundle: list[Item] = []
    total = 0.0
    for item in items:
        size = share(item)
        if bundle and total + size > 1:
            yield bundle
            bundle, total = [], 0.0
        bundle.append(item)
        total += size
        if total >= 1:  # Now, so that a large item is not held while the next is read.
            yield bundle
            bundle, total = [], 0.0
    if bundle:
        yield bundle


def joined(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """One batch, unless dictionaries differ in a way that their type cannot unite."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        batches = [pa.concat_batches(batches)] if len(batches) > 1 else batches
    yield from batches


def _split(start: int, batch: pa.RecordBatch, request: Request) -> Iterator[Piece]:
    """Cut one large batch. Addresses are looked up once; conversions are left to the threads."""
    numbers = batch.columns[: len(request.numbers)]
    if all(column.type.id in _READ_IN_PLACE and not column.null_count for column in numbers):
        return ([part] for part in _chunk(start, batch, request).split(request.chunk_rows))
    cuts = spans(batch.num_rows, request.chunk_rows)
    return (_chunks(start + first, [batch[first:last]], request) for first, last in cuts)


def _chunks(start: int, batches: Iterable[pa.RecordBatch], request: Request) -> Iterator[Chunk]:
    for batch in batches:
        chunk = _chunk(start, batch, request)
        yield from chunk.split(request.chunk_rows) if len(batch) > request.chunk_rows else [chunk]
        start += batch.num_rows


def _chunk(start: int, batch: pa.RecordBatch, request: Request) -> Chunk:
    columns, width = batch.columns, len(request.numbers)
    kept = dict(zip(request.keep, columns[width:], strict=True))
    return Chunk(start, arrow_block(columns[:width], batch.num_rows), kept)
