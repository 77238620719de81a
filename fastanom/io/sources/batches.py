"""What all readers of Arrow data share: runs of record batches, and their way into chunks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import starmap
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fastanom.io.blocks import block_cutter
from fastanom.io.source import Chunk, Piece, Request
from fastanom.threads import spans

Item = TypeVar("Item")

# A batch of this share of a chunk costs less to work on alone than to copy.
_WORTH_A_CHUNK = 1 / 8


class Run(NamedTuple):
    """Consecutive rows. A batch holds a request's numbers, then its kept columns."""

    rows: int
    batches: pa.RecordBatch | Iterator[pa.RecordBatch]  # read already, or still to be read


def arranged(data: pa.RecordBatch | pa.Table, request: Request) -> pa.RecordBatch | pa.Table:
    """The columns in the order of a `Run`."""
    names = [*request.numbers, *request.keep]
    return data if data.schema.names == names else data.select(names)


def pieces_of(runs: Iterable[Run], request: Request, total: int | None = None) -> Iterator[Piece]:
    start = 0
    for rows, batches in runs:
        if isinstance(batches, pa.RecordBatch):  # The threads can share it.
            cut = _cutter(start, batches, request)
            cuts = request.spans(rows) if rows == total else spans(rows, request.chunk_rows)
            yield from (_later(cut, *span) for span in cuts)
        else:
            yield _chunks(start, batches, request)
        start += rows


def runs_of(batches: Iterable[pa.RecordBatch], request: Request) -> Iterator[Run]:
    """For batches in memory: large ones as they are, and small ones together."""
    size = request.chunk_rows

    def share(batch: pa.RecordBatch) -> float:
        return batch.num_rows / size if batch.num_rows < size * _WORTH_A_CHUNK else np.inf

    for bundle in bundles(filter(len, batches), share):
        yield Run(sum(map(len, bundle)), bundle[0] if len(bundle) == 1 else joined(bundle))


def batches_of(runs: Iterable[Run]) -> Iterator[pa.RecordBatch]:
    for _, batches in runs:
        yield from [batches] if isinstance(batches, pa.RecordBatch) else batches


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
