"""Parquet and Arrow output, in types that pandas, polars and DuckDB all read."""

import pyarrow as pa

from fastanom.io.arrow import is_numeric, without_views
from fastanom.io.spool import Spool


class ParquetWriter:
    def __init__(self, sink: pa.NativeFile, schema: pa.Schema) -> None:
        import pyarrow.parquet as pq

        self._schema = _storable(schema)
        # Scores neither repeat nor compress, and row numbers are a few bytes as differences.
        counters = [f.name for f in schema if f.name == "row" and f.type == pa.int64()]
        floats = [field.name for field in schema if field.type == pa.float64()]
        self._writer = pq.ParquetWriter(
            sink,
            self._schema,
            use_dictionary=[field.name for field in schema if not is_numeric(field.type)],
            column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
            compression={name: "none" if name in floats else "snappy" for name in schema.names},
            write_batch_size=2**13,
        )

    def write(self, table: pa.Table) -> None:
        self._writer.write_table(pa.table(table.columns, schema=self._schema))

    def close(self) -> None:
        self._writer.close()

    finish = close


class IpcWriter:
    """Writes Arrow's stream format, or its file format if no column is a dictionary."""

    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, *, stream: bool) -> None:
        self._schema = _storable(schema)
        self._writer = (pa.ipc.new_stream if stream else pa.ipc.new_file)(sink, self._schema)

    def write(self, table: pa.Table) -> None:
        # A slice of text views would take all the text of its parent into the file.
        columns = [column.cast(without_views(column.type)) for column in table.columns]
        self._writer.write_table(pa.table(columns, schema=self._schema))

    def close(self) -> None:
        self._writer.close()

    finish = close


class DictionaryIpcWriter:
    """Writes an Arrow file that has dictionary columns.

    polars reads only one dictionary for a column, and it must come before the rows. So the rows
    wait in a spool, with indices in place of those columns, until every value has been seen.
    """

    def __init__(self, sink: pa.NativeFile, schema: pa.Schema) -> None:
        self._sink, self._schema, self._spool = sink, schema, Spool("the output", 2**25)
        self._seen: dict[int, pa.Array] = {}  # for each column: no rows, and the values so far
        for place, kind in enumerate(schema.types):
            if pa.types.is_dictionary(kind):
                self._seen[place] = pa.nulls(0, without_views(kind))
                schema = schema.set(place, schema.field(place).with_type(kind.index_type))
        self._waiting = IpcWriter(pa.PythonFile(self._spool, "w"), schema, stream=True)

    def write(self, table: pa.Table) -> None:
        for place, seen in self._seen.items():
            # New values are added at the end of the dictionary, so earlier indices stay right.
            arrays = [seen, *table.column(place).cast(seen.type).chunks]
            self._seen[place], *unified = pa.chunked_array(arrays).unify_dictionaries().chunks
            indices = pa.chunked_array([array.indices for array in unified])
            table = table.set_column(place, table.field(place).name, indices)
        self._waiting.write(table)

    def finish(self) -> None:
        self._waiting.finish()
        writer = IpcWriter(self._sink, self._schema, stream=False)
        for batch in pa.ipc.open_stream(self._spool.input_stream()):
            columns = batch.columns
            for place, seen in self._seen.items():
                columns[place] = pa.DictionaryArray.from_arrays(
                    columns[place], seen.dictionary, ordered=seen.type.ordered
                )
            writer.write(pa.table(columns, batch.schema.names))
        writer.finish()

    def close(self) -> None:
        self._spool.close()


def _storable(schema: pa.Schema) -> pa.Schema:
    """Parquet and pandas take text views only as whole columns, and not inside another type."""
    return pa.schema(
        field
        if pa.types.is_string_view(field.type) or pa.types.is_binary_view(field.type)
        else field.with_type(without_views(field.type))
        for field in schema
    )
