"""What the readers of all formats share: runs of record batches, and their way into chunks."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import pyarrow as pa

from fastanom.io.blocks import arrow_block
from fastanom.io.files import File
from fastanom.io.source import Chunk, Request


class Run(NamedTuple):
    """Rows that one thread reads. A batch holds a request's numbers, then its kept columns."""

    rows: int
    batches: Iterable[pa.RecordBatch]  # a generator if they are still to be decoded


class Part(Protocol):
    """One file of an input."""

    file: File
    schema: pa.Schema
    rows: int | None

    def runs(self, request: Request, alone: bool) -> Iterator[Run]:
        """`alone` says that there are too few other files to keep the threads busy."""


def arranged(batch: pa.RecordBatch, request: Request) -> pa.RecordBatch:
    """The columns in the order of a `Run`."""
    return batch.select([*request.numbers, *request.keep])


def chunks(start: int, batches: Iterable[pa.RecordBatch], request: Request) -> Iterator[Chunk]:
    width = len(request.numbers)
    for batch in batches:
        columns = batch.columns
        kept = dict(zip(request.keep, columns[width:], strict=True))
        yield Chunk(start, arrow_block(columns[:width], batch.num_rows), kept)
        start += batch.num_rows


def evenly(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of `size`. Only those that span several are copied."""
    held: list[pa.RecordBatch] = []
    room = size
    for batch in batches:
        while batch.num_rows >= room:
            yield joined([*held, batch if batch.num_rows == room else batch.slice(0, room)])
            if batch.num_rows == room:
                held, room = [], size
                break
            batch, held, room = batch.slice(room), [], size
        else:
            if batch.num_rows:
                held.append(batch)
                room -= batch.num_rows
    if held:
        yield joined(held)


def joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
