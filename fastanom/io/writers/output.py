"""Result files, written batch by batch in the format that their ending names."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array, decoded, is_numeric, without_views
from fastanom.io.atomic import PathLike, check_target, replacing
from fastanom.io.formats import Format, format_of
from fastanom.io.source import Source

# Batches are written together, as one Parquet row group, when they reach either size.
_GROUP_ROWS, _GROUP_BYTES = 2**18, 2**25


class _Writer(Protocol):
    def write(self, table: pa.Table) -> None: ...

    def close(self) -> None: ...


def check_output(path: PathLike, source: Source) -> None:
    """Refuse, before any work, an output that cannot be written or would replace the input."""
    check_target(path, source.files)
    _output_format(path)


@contextmanager
def open_writer(path: PathLike, jobs: int = 1) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """Yield `write(batch)`. The first batch sets the schema, so write one even for no rows."""
    check_target(path)
    form = _output_format(path)
    with (
        replacing(path) as draft,
        pa.output_stream(draft, form.compression, buffer_size=2**16) as sink,
        closing(_Groups(path, partial(_start, form, sink, jobs))) as groups,
    ):
        yield groups.add
        groups.flush()


class _Groups:
    """Hands batches to a writer, several at a time."""

    def __init__(self, path: PathLike, start: Callable[[pa.Schema], _Writer]) -> None:
        self._path, self._start = path, start
        self._writer: _Writer | None = None
        self._held: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0

    def add(self, batch: pa.RecordBatch) -> None:
        batch = _expanded(batch)
        if self._writer is None:
            with _refusing_types(self._path):
                self._writer = self._start(batch.schema)
        if batch.num_rows:
            self._held.append(batch)
            self._rows += batch.num_rows
            self._bytes += batch.nbytes
        if self._rows >= _GROUP_ROWS or self._bytes >= _GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._writer and self._held:
            with _refusing_types(self._path):
                self._writer.write(pa.Table.from_batches(self._held))
        self._held, self._rows, self._bytes = [], 0, 0

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def _output_format(path: PathLike) -> Format:
    form = format_of(path)
    if form.kind is None:
        raise FastanomError(
            f"Cannot tell in which format to write {path}. End it in .parquet, .arrow or .csv."
        )
    return form


@contextmanager
def _refusing_types(path: PathLike) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise FastanomError(
            f"Cannot write these columns to {path}: {error}. Keep fewer, or choose another format."
        ) from error


def _expanded(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Without the encodings that Parquet lacks, and that Arrow files give back garbled."""
    for place, field in enumerate(batch.schema):
        if pa.types.is_run_end_encoded(field.type):
            batch = batch.set_column(place, field.name, decoded(batch.column(place)))
        elif pa.types.is_dictionary(field.type) and _is_compound(field.type.value_type):
            batch = batch.set_column(place, field.name, batch.column(place).dictionary_decode())
    return batch


def _is_compound(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) or pa.types.is_nested(kind)


def _start(form: Format, sink: pa.NativeFile, jobs: int, schema: pa.Schema) -> _Writer:
    if form.kind == "csv":
        from fastanom.io.writers.csv import CsvWriter

        return CsvWriter(sink, schema, "\t" if form.ending == ".tsv" else ",", jobs)
    if form.kind == "parquet":
        return _ParquetWriter(sink, schema)
    return _ArrowWriter(sink, schema, stream=form.ending == ".arrows")


class _ParquetWriter:
    def __init__(self, sink: pa.NativeFile, schema: pa.Schema) -> None:
        import pyarrow.parquet as pq

        self._schema = pa.schema([field.with_type(_storable(field.type)) for field in schema])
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


def _storable(kind: pa.DataType) -> pa.DataType:
    """Parquet takes text views at the top level only."""
    return without_views(kind) if kind.num_fields or pa.types.is_dictionary(kind) else kind


class _ArrowWriter:
    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, *, stream: bool) -> None:
        options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
        start = pa.ipc.new_stream if stream else pa.ipc.new_file
        self._writer = start(sink, schema, options=options)
        self._dictionaries: dict[int, pa.Array] = {}

    def write(self, table: pa.Table) -> None:
        columns = [self._column(place, column) for place, column in enumerate(table.columns)]
        self._writer.write_table(pa.table(columns, schema=table.schema))

    def close(self) -> None:
        self._writer.close()

    def _column(self, place: int, column: pa.ChunkedArray) -> Any:
        # A slice of views would take all the text of its parent into the file.
        kind, column = column.type, column.cast(without_views(column.type))
        if pa.types.is_dictionary(kind):
            # A file has one dictionary for a column, which may only grow at its end.
            earlier = [self._dictionaries[place]] if place in self._dictionaries else []
            column = pa.chunked_array(earlier + column.chunks).unify_dictionaries()
            if not len(column.chunk(0).dictionary):  # An empty one cannot grow.
                filler = arrow_array(np.zeros(1, np.int64)).cast(column.type.value_type)
                chunks = [pa.DictionaryArray.from_arrays(c.indices, filler) for c in column.chunks]
                column = pa.chunked_array(chunks).cast(column.type)
            self._dictionaries[place] = column.chunk(0).slice(0, 0)
        return column if column.type == kind else column.cast(kind)
