"""Inputs that another library reads: Delta tables, DuckDB queries and pyarrow datasets."""

import weakref
from collections.abc import Iterator
from typing import Any

from fastanom.errors import FastanomError, needs_extra
from fastanom.io.source import Piece, Request, Source
from fastanom.io.sources.batches import table_pieces
from fastanom.io.sources.files import reading
from fastanom.io.sources.memory import index_columns
from fastanom.io.sources.streams import StreamSource


def delta_source(table: Any) -> StreamSource:
    """The live rows of a `DeltaTable`, or of the table at a path.

    Their order is not promised, so they are a stream: a fit and its scoring share one copy.
    """
    with needs_extra("delta"):
        import deltalake

    title = f"the Delta table {table if isinstance(table, str) else table.table_uri}"
    with reading(title, Exception):  # deltalake raises bare exceptions too.
        table = deltalake.DeltaTable(table) if isinstance(table, str) else table
        # On one thread the rows come in the same order each time, and so give the same model.
        rows = table.scan(session_config={"datafusion.execution.target_partitions": "1"})
    return StreamSource(rows, title)


def query_source(query: str) -> StreamSource:
    with needs_extra("sql"):
        import duckdb

    title, connection = "the query's result", duckdb.connect()
    with reading(title, duckdb.Error):
        if (result := connection.sql(query)) is None:
            raise FastanomError("The query gives no rows to read. End it with a SELECT.")
        source = StreamSource(result, title)
    weakref.finalize(source, connection.close)  # The rows can be read only while it is open.
    return source


class DatasetSource(Source):
    """A pyarrow dataset. It gives its rows in order, so each pass can read just its own columns."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.schema = dataset, dataset.schema
        self.incidental = index_columns(self.schema)

    def pieces(self, request: Request) -> Iterator[Piece]:
        return table_pieces(self._batches(request.columns), request)

    def _batches(self, columns: list[str]) -> Iterator[Any]:
        import pyarrow.dataset as ds

        # With its own settings, Arrow would hold most of a file in memory.
        options = {"use_threads": False, "batch_readahead": 1, "fragment_readahead": 1}
        if isinstance(getattr(self._dataset, "format", None), ds.ParquetFileFormat):
            options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(pre_buffer=False)
        with reading("the dataset"):
            yield from self._dataset.to_batches(columns, **options)
