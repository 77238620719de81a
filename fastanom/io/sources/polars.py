"""polars frames as Arrow streams. The caller has imported polars, so this module need not."""

import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from fastanom.errors import FastanomError


def exportable(frame: Any) -> Any:
    """Arrow has no 128-bit integers, so they become decimals, or text if they are too long.

    A LazyFrame's values are not known yet, so one that is too long fails when it is read.
    """
    polars = sys.modules["polars"]
    for name, kind in frame.collect_schema().items():
        if kind.is_integer() and "Int128" in str(kind):
            try:
                frame = frame.cast({name: polars.Decimal(38, 0)})
            except polars.exceptions.PolarsError:
                frame = frame.cast({name: polars.String})
        elif kind.is_nested() and "Int128" in str(kind):
            raise FastanomError(f"Column {name!r} holds {kind}, which Arrow lacks. Drop it.")
    return frame


def query_reader(query: Any) -> pa.RecordBatchReader:
    """A LazyFrame's rows. Before version 1.34, polars can only give all of them at once."""
    polars, query = sys.modules["polars"], exportable(query)

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            streams = hasattr(query, "collect_batches")
            for frame in query.collect_batches() if streams else [query.collect()]:
                yield from pa.RecordBatchReader.from_stream(frame)
        except polars.exceptions.PolarsError as error:
            raise FastanomError(f"Cannot read the LazyFrame: {error}") from error

    empty = polars.DataFrame(schema=query.collect_schema())
    return pa.RecordBatchReader.from_batches(
        pa.RecordBatchReader.from_stream(empty).schema, batches()
    )
