"""Result files, written batch by batch in the format that their ending names."""

import re
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from typing import Protocol

import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import decoded
from fastanom.io.atomic import PathLike, check_target, real_path, replacing
from fastanom.io.csv.options import CsvOptions
from fastanom.io.formats import Format, format_of
from fastanom.io.source import Source
from fastanom.io.sources.inputs import open_source
from fastanom.io.writers.arrow import DictionaryIpcWriter, IpcWriter, ParquetWriter

# Batches are written together, as one Parquet row group, when they reach either size.
_GROUP_ROWS, _GROUP_BYTES = 2**18, 2**25


class _Writer(Protocol):
    def write(self, table: pa.Table) -> None: ...

    def finish(self) -> None:
        """Complete the file after the last rows."""

    def close(self) -> None:
        """Release what the writer holds, whether or not the file was completed."""


def check_output(
    path: PathLike,
    source: Source,
    results: Collection[str] = ("score", "is_anomaly"),
    sheet: bool = False,
) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace data.

    In `-o day*.parquet`, the shell makes the first input the output. So a file with the inputs'
    columns, or with unknown ones, is replaced only if its `results` columns show it to be an
    earlier output. `sheet` says that the caller can also write a workbook.
    """
    check_target(path, source.files)
    if not (sheet and is_workbook(path)):
        _output_format(path, ", .xlsx" * sheet)
    target = real_path(path)
    if re.search("[\ud800-\udfff]", str(target)):  # how Python holds bytes that are not UTF-8
        raise FastanomError(f"Cannot write {str(target)!r}: its path is not UTF-8. Name another.")
    if not (target.exists() and target.stat().st_size):
        return
    # An output's names are on its first line, even if they are numbers.
    columns, found = (
        {*source.names} - source.incidental,
        _columns_of(path, CsvOptions(header_row=1)),
    )
    added = found - {*source.names}
    if added.intersection(results) or (found >= {*results} and not found >= columns):
        return
    found = _columns_of(path, source.csv_options) or _columns_of(path)
    if not found or source.is_stream:  # A query may read any file, and rename its columns.
        raise FastanomError(
            f"{path} cannot be read as an earlier output, so it may be an input, and would be "
            "lost. Name another output, or delete that file first."
        )
    if 2 * len(found & columns) > min(len(found), len(columns)):
        raise FastanomError(
            f"{path} has the input's columns and no results, so it looks like an input, and would "
            "be lost. Name another output, or delete that file first."
        )


def _columns_of(path: PathLike, options: CsvOptions | None = None) -> set[str]:
    try:
        return {*open_source(path, options).names}
    except FastanomError:
        return set()


@contextmanager
def open_writer(path: PathLike, jobs: int = 1) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """Yield `write(batch)`. The first batch sets the schema, so write one even for no rows."""
    check_target(path)
    form = _output_format(path)
    with (
        replacing(path) as draft,
        pa.output_stream(draft, None, buffer_size=2**16) as sink,
        closing(_BatchWriter(path, partial(_WRITERS[form.kind], form, sink, jobs), jobs)) as writer,
    ):
        yield writer.add
        writer.finish()


class _BatchWriter:
    """Collects batches into row groups, and writes one group while the next is collected.

    The writing has a thread of its own, so that the caller stays free to hand work to the others.
    """

    def __init__(self, path: PathLike, start: Callable[[pa.Schema], _Writer], jobs: int) -> None:
        self._path, self._start = path, start
        self._writer: _Writer | None = None
        self._thread = ThreadPoolExecutor(1, "fastanom-writer") if jobs > 1 else None
        self._writing: Future[None] | None = None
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
            self._flush(self._thread)

    def finish(self) -> None:
        self._flush(None)
        if self._writer:
            with _refusing_types(self._path):
                self._writer.finish()

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
        if self._writer:
            self._writer.close()

    def _flush(self, thread: ThreadPoolExecutor | None) -> None:
        with _refusing_types(self._path):
            if self._writing:
                self._writing.result()
            if self._writer and self._held:
                write = partial(self._writer.write, pa.Table.from_batches(self._held))
                self._writing = thread.submit(write) if thread else write()
        self._held, self._rows, self._bytes = [], 0, 0


def is_workbook(path: PathLike) -> bool:
    return format_of(path)[1:] == (".xlsx", None)


def _output_format(path: PathLike, others: str = "") -> Format:
    form = format_of(path)
    if form.kind not in _WRITERS:
        raise FastanomError(
            f"Cannot tell in which format to write {path}. "
            f"End it in .parquet, .arrow{others} or .csv."
        )
    return form


@contextmanager
def _refusing_types(path: PathLike) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except pa.ArrowException as error:
        raise FastanomError(
            f"Cannot write these columns to {path}: {error}. Keep fewer, or choose another format."
        ) from error


def _expanded(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Decode the encodings that Parquet lacks, and that Arrow files give back garbled."""
    for place, field in enumerate(batch.schema):
        if pa.types.is_run_end_encoded(field.type):
            batch = batch.set_column(place, field.name, decoded(batch.column(place)))
        elif pa.types.is_dictionary(field.type) and _is_compound(field.type.value_type):
            batch = batch.set_column(place, field.name, batch.column(place).dictionary_decode())
    return batch


def _is_compound(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) or pa.types.is_nested(kind)


def _csv_writer(form: Format, sink: pa.NativeFile, jobs: int, schema: pa.Schema) -> _Writer:
    from fastanom.io.writers.csv import CsvWriter

    return CsvWriter(sink, schema, form, jobs)


def _arrow_writer(form: Format, sink: pa.NativeFile, jobs: int, schema: pa.Schema) -> _Writer:
    stream = form.ending == ".arrows"
    if not stream and any(map(pa.types.is_dictionary, schema.types)):
        return DictionaryIpcWriter(sink, schema)
    return IpcWriter(sink, schema, stream=stream)


# The kinds of file that can be written. Any other is refused, even if it can be read.
_WRITERS: dict[str | None, Callable[[Format, pa.NativeFile, int, pa.Schema], _Writer]] = {
    "arrow": _arrow_writer,
    "csv": _csv_writer,
    "parquet": lambda form, sink, jobs, schema: ParquetWriter(sink, schema),
}
