"""How Arrow record batches become chunks, for every source that reads Arrow data."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import starmap
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from fastanom.io.blocks import block_cutter
from fastanom.io.source import Chunk, Piece, Request
from fastanom.threads import spans

Item = TypeVar("Item")

# A batch of at least this share of a chunk costs less to work on alone than to copy.
_WORTH_A_CHUNK = 1 / 8


class LazyBatches(NamedTuple):
    """Consecutive batches that a worker thread will read. Only their row count is known so far."""

    num_rows: int
    batches: Iterator[pa.RecordBatch]


# Each batch holds a request's number columns, and then its kept columns.
Batches: TypeAlias = pa.RecordBatch | LazyBatches


def arranged(data: pa.RecordBatch | pa.Table, request: Request) -> pa.RecordBatch | pa.Table:
    """The request's number columns, and then its kept columns."""
    names = [*request.numbers, *request.keep]
    return data if data.schema.names == names else data.select(names)


def pieces_of(
    stream: Iterable[Batches], request: Request, total: int | None = None
) -> Iterator[Piece]:
    """A batch in memory is cut up so that threads share it. Lazy batches stay with one thread."""
    start = 0
    for item in stream:
        rows = item.num_rows
        if isinstance(item, LazyBatches):
            yield _chunks(start, item.batches, request)
        else:
            cut = _cutter(start, item, request)
            cuts = request.spans(rows) if rows == total else spans(rows, request.chunk_rows)
            yield from (_later(cut, *span) for span in cuts)
        start += rows


def table_pieces(batches: Iterable[pa.RecordBatch], request: Request) -> Iterator[Piece]:
    """`pieces_of`, for batches of any size that still have all the table's columns."""
    return pieces_of(coalesced((arranged(b, request) for b in batches), request), request)


def coalesced(batches: Iterable[pa.RecordBatch], request: Request) -> Iterator[Batches]:
    """Pass large batches on as they are, and join small neighbours."""
    size = request.chunk_rows

    def share(batch: pa.RecordBatch) -> float:
        return batch.num_rows / size if batch.num_rows < size * _WORTH_A_CHUNK else np.inf

    for bundle in bundles(filter(len, batches), share):
        yield bundle[0] if len(bundle) == 1 else LazyBatches(sum(map(len, bundle)), joined(bundle))


def loaded(stream: Iterable[Batches]) -> Iterator[pa.RecordBatch]:
    """Read the lazy batches on the calling thread."""
    for item in stream:
        yield from item.batches if isinstance(item, LazyBatches) else [item]


def bundles(items: Iterable[Item], share: Callable[[Item], float]) -> Iterator[list[Item]]:
    """Group neighbours whose shares add up to at most 1. A larger item is a group of its own."""
    bundle: list[Item] = []
    total = 0.0
    for item in items:
        size = share(item)
        if bundle and total + size > 1:
            yield bundle
            bundle, total = [], 0.0
        bundle.append(item)
        total += size
        if total >= 1:  # Yield now, so that a large item is not held while the next is read.
            yield bundle
            bundle, total = [], 0.0
    if bundle:
        yield bundle


def joined(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join the batches into one, unless their types or dictionaries cannot be united."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        batches = [pa.concat_batches(batches)] if len(batches) > 1 else batches
    yield from batches


def _chunks(start: int, batches: Iterable[pa.RecordBatch], request: Request) -> Iterator[Chunk]:
    for batch in batches:
        yield from starmap(_cutter(start, batch, request), spans(len(batch), request.chunk_rows))
        start += len(batch)


def _later(cut: Callable[[int, int], Chunk], first: int, last: int) -> Iterator[Chunk]:
    yield cut(first, last)


def _cutter(start: int, batch: pa.RecordBatch, request: Request) -> Callable[[int, int], Chunk]:
    width = len(request.numbers)
    cut_block = block_cutter(batch, width)
    kept = {name: batch.column(place) for place, name in enumerate(request.keep, width)}

    def cut(first: int, last: int) -> Chunk:
        columns = {name: column[first:last] for name, column in kept.items()}
        return Chunk(start + first, cut_block(first, last), columns)

    return cut
