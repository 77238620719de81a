"""Turns whatever the user passes as data into a `Source`."""

import os
import sys
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.atomic import PathLike
from fastanom.io.csv.options import CsvOptions
from fastanom.io.formats import format_of
from fastanom.io.source import Source
from fastanom.io.sources.dataset import FileReader, FileSource
from fastanom.io.sources.files import File, reading
from fastanom.io.sources.frames import frame_source, mapping_source, record_source
from fastanom.io.sources.ipc import MAGIC, IpcReader
from fastanom.io.sources.listing import REMOTE_READS, find_files
from fastanom.io.sources.memory import ArraySource, TableSource
from fastanom.io.sources.polars import exportable, query_reader
from fastanom.io.sources.streams import StreamSource
from fastanom.limits import usable_cores
from fastanom.threads import run_all, spans

# Paths, a NumPy array, a data frame, or anything with the Arrow stream interface.
Data = Any

_LOCAL_READS = 2  # More threads that open local files would only wait for the GIL.
_FILES_A_TASK = 16  # Handing over a task costs nearly as much as opening a file.


def open_source(data: Data, csv: CsvOptions | None = None) -> Source:
    """Open any input for one pass. To read it more than once, call `replayable` on the result."""
    if type(data) is np.ndarray and not data.dtype.names:
        return ArraySource(data)
    if isinstance(data, Source):
        return data
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        options = csv or CsvOptions()
        return _open_files(paths, options, assume_csv=options != CsvOptions())
    if isinstance(data, np.ndarray) and data.dtype.names:
        return record_source(data)
    if isinstance(data, Mapping) and not hasattr(data, "tocsr"):  # SciPy has a sparse dict.
        return mapping_source(data)
    if _is_from("pandas", data, "DataFrame", "Series"):
        return frame_source(data if data.ndim == 2 else data.to_frame())
    if _is_from("polars", data, "LazyFrame"):
        return StreamSource(query_reader(data))
    if _is_from("polars", data, "Series"):
        return TableSource(_table(exportable(data.to_frame()).to_series()))
    if _is_from("polars", data, "DataFrame"):
        return TableSource(_table(exportable(data)))
    if isinstance(data, pa.Table | pa.ChunkedArray) or hasattr(data, "__arrow_c_array__"):
        return TableSource(_table(data))
    if hasattr(data, "__arrow_c_stream__"):
        return StreamSource(data)
    return ArraySource(data)


def open_csv(
    paths: PathLike | Sequence[PathLike],
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    date_format: str | None = None,
) -> Source:
    """CSV files as data for any function, with the options that the files themselves cannot tell.

    `header_row` is the line that holds the column names, from 1, or 0 if there is none.
    """
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    options = CsvOptions(encoding, separator, decimal, header_row, date_format=date_format)
    return _open_files(listed, options, assume_csv=True)


def _is_from(library: str, data: Data, *classes: str) -> bool:
    """Check without importing the library, whose objects exist only if the caller imported it."""
    module = sys.modules.get(library)
    return isinstance(data, tuple(getattr(module, name, ()) for name in classes))


def _table(data: Data) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    with reading(f"the {type(data).__name__}"):
        whole = pa.array(data) if hasattr(data, "__arrow_c_array__") else data
        column = pa.chunked_array([whole] if isinstance(whole, pa.Array) else whole)
    if pa.types.is_struct(column.type):
        return pa.Table.from_struct_array(column)
    return pa.table([column], [getattr(data, "name", "") or "x0"])


def _open_files(paths: Sequence[PathLike], csv: CsvOptions, *, assume_csv: bool) -> Source:
    files = find_files(paths)
    local = all(file.is_local for file in files)
    jobs = min(_LOCAL_READS, usable_cores()) if local else REMOTE_READS

    def open_some(span: tuple[int, int]) -> list[FileReader]:
        return [_open_reader(file, csv, assume_csv) for file in files[slice(*span)]]

    tasks = spans(len(files), min(len(files) // (4 * jobs) + 1, _FILES_A_TASK))
    source = FileSource(list(chain.from_iterable(run_all(open_some, tasks, jobs))))
    source.csv_options, source.date_order = csv, csv.date_order
    return source


def _open_reader(file: File, csv: CsvOptions, assume_csv: bool) -> FileReader:
    """The readers are imported here, because each import adds to the start-up time."""
    kind = format_of(file.info.path).kind or _kind_by_content(file)
    if kind == "parquet":
        from fastanom.io.sources.parquet import ParquetReader

        return ParquetReader(file)
    if kind == "arrow":
        return IpcReader(file)
    if kind == "csv" or assume_csv:
        from fastanom.io.csv.reader import CsvReader

        return CsvReader(file, csv)
    raise FastanomError(
        f"Cannot tell the format of {file.name}. Name files that end in .parquet, .arrow or .csv; "
        "in a folder, a glob such as '*.parquet' leaves out the others."
    )


def _kind_by_content(file: File) -> str | None:
    """Look at the first bytes, because Hive and Athena give their files no ending."""
    with file.open() as handle:
        start = handle.read(len(MAGIC))
    return "parquet" if start.startswith(b"PAR1") else "arrow" if start == MAGIC else None
