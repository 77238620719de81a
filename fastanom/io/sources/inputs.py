"""Turns whatever the user passes as data into a `Source`."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.atomic import PathLike
from fastanom.io.csv.options import CsvOptions, SeenUnits
from fastanom.io.formats import format_of
from fastanom.io.rows import one_or_many
from fastanom.io.source import Source
from fastanom.io.sources.cache import CacheableFiles
from fastanom.io.sources.dataset import FileReader
from fastanom.io.sources.engines import DatasetSource, delta_source
from fastanom.io.sources.files import File, reading
from fastanom.io.sources.frames import frame_source, mapping_source
from fastanom.io.sources.ipc import MAGIC, IpcReader
from fastanom.io.sources.listing import REMOTE_READS, find_files, is_delta_table
from fastanom.io.sources.memory import ArraySource, TableSource
from fastanom.io.sources.polars import exportable, query_reader
from fastanom.io.sources.streams import StreamSource
from fastanom.limits import usable_cores
from fastanom.threads import run_all, spans

# Paths, a NumPy array, a data frame, or anything with the Arrow stream interface.
Data = Any
MissingMarks = str | float | Iterable[str | float]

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
        if len(paths) == 1 and is_delta_table(paths[0]):
            return delta_source(os.path.expanduser(paths[0]))
        options = csv or CsvOptions()
        return _open_files(paths, options, assume_csv=options != CsvOptions())
    if isinstance(data, np.ndarray) and data.dtype.names:
        return mapping_source({name: data[name] for name in data.dtype.names})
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
    if _is_from("deltalake", data, "DeltaTable"):
        return delta_source(data)
    if _is_from("pyarrow.dataset", data, "Dataset"):
        return DatasetSource(data)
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
    data_row: int | None = None,
    footer_rows: int | None = None,
    missing: MissingMarks = (),
    date_format: str | None = None,
) -> Source:
    """CSV files as data for any function, with the options that the files themselves cannot tell.

    Parameters:
        paths: Files, folders, globs or URIs.
        encoding: That of the text, such as "cp1252".
        separator: The character between the cells. " " also stands for a run of spaces.
        decimal: The decimal mark, "." or ",".
        header_row: The line that holds the column names, from 1, or 0 if there is none.
        data_row: The first line of data, where units stand under the names.
        footer_rows: How many rows to leave out at the end. 0 keeps even a line of totals.
        missing: The file's own marks for a missing value.
        date_format: How to read a date such as 01/02/03: "DMY", "MDY" or "YMD".

    Example:
        >>> with open("export.csv", "w") as file:
        ...     for line in ("price;count", "1,5;3", "-200;4", "2,5;5"):
        ...         print(line, file=file)
        >>> fa.column_stats(fa.open_csv("export.csv", missing=[-200]))["mean"].to_pylist()
        [2.0, 4.0]
    """
    marks = _texts(missing)
    options = CsvOptions(
        encoding, separator, decimal, header_row, data_row, footer_rows, marks, date_format
    )
    return _open_files(paths, options, assume_csv=True)


def open_excel(
    paths: PathLike | Sequence[PathLike],
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    data_row: int | None = None,
    footer_rows: int | None = None,
    missing: MissingMarks = (),
    date_format: str | None = None,
) -> Source:
    """Open one sheet of each workbook, as data for any function. It needs the `excel` extra.

    Parameters:
        paths: Files, folders, globs or URIs.
        sheet: A name, or a number from 1. By default, the first visible sheet that has numbers.
        decimal, header_row, data_row, footer_rows, missing, date_format: As for `open_csv`.

    Example:
        >>> summary = fa.score(fa.open_excel("payments.xlsx", sheet="May"))  # doctest: +SKIP
    """
    marks = _texts(missing)
    options = CsvOptions(
        "utf-8", None, decimal, header_row, data_row, footer_rows, marks, date_format, sheet
    )
    return _open_files(paths, options, assume_csv=False)


def _texts(marks: MissingMarks | None) -> tuple[str, ...]:
    return () if marks is None else tuple(map(str, one_or_many(marks)))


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


def _open_files(
    paths: PathLike | Sequence[PathLike], csv: CsvOptions, *, assume_csv: bool
) -> Source:
    files = find_files([paths] if isinstance(paths, str | os.PathLike) else paths)
    units: SeenUnits = {}
    local = all(file.is_local for file in files)
    jobs = min(_LOCAL_READS, usable_cores()) if local else REMOTE_READS

    def open_some(span: tuple[int, int]) -> list[FileReader]:
        return [_open_reader(file, csv, assume_csv, units) for file in files[slice(*span)]]

    tasks = spans(len(files), min(len(files) // (4 * jobs) + 1, _FILES_A_TASK))
    source = CacheableFiles(list(chain.from_iterable(run_all(open_some, tasks, jobs))))
    source.csv_options, source.date_order = csv, csv.date_order
    return source


def _open_reader(file: File, csv: CsvOptions, assume_csv: bool, units: SeenUnits) -> FileReader:
    """The readers are imported here, because each import adds to the start-up time."""
    kind = format_of(file.info.path).kind or _kind_by_content(file)
    if kind == "excel":
        from fastanom.io.sources.excel import SheetReader

        return SheetReader(file, csv, units)
    if csv.sheet is not None:
        raise FastanomError(
            f"{file.name} is not a workbook, so it has no sheets. Leave out --sheet."
        )
    if csv.missing and kind in ("parquet", "arrow"):
        raise FastanomError(
            f"--missing is for CSV files and workbooks. In {file.name}, store a missing value as "
            "null."
        )
    if kind == "parquet":
        from fastanom.io.sources.parquet import ParquetReader

        return ParquetReader(file)
    if kind == "arrow":
        return IpcReader(file)
    if kind == "csv" or assume_csv:
        from fastanom.io.csv.reader import CsvReader

        return CsvReader(file, csv, units)
    raise FastanomError(
        f"Cannot tell the format of {file.name}. Name files that end in .parquet, .arrow, .csv or "
        ".xlsx; in a folder, a glob such as '*.parquet' leaves out the others."
    )


def _kind_by_content(file: File) -> str | None:
    """Look at the first bytes, because Hive and Athena give their files no ending."""
    with file.open() as handle:
        start = handle.read(len(MAGIC))
    return "parquet" if start.startswith(b"PAR1") else "arrow" if start == MAGIC else None
