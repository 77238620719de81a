"""The one door for data: whatever the user passes becomes a `Source`."""

import os
from typing import Any

import pyarrow as pa

from fastanom.io.csv_options import CsvOptions
from fastanom.io.memory import ArraySource, TableSource
from fastanom.io.source import Source

# A path, a list of paths, a NumPy array, or anything with the Arrow stream interface.
Data = Any


def open_source(data: Data, csv: CsvOptions | None = None) -> Source:
    if isinstance(data, Source):
        return data
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(paths, list | tuple) and paths and isinstance(paths[0], str | os.PathLike):
        from fastanom.io.files import find_files
        from fastanom.io.parquet import ParquetPart
        from fastanom.io.parts import FileSource

        return FileSource([ParquetPart(file) for path in paths for file in find_files(path)])
    if hasattr(data, "__arrow_c_stream__"):
        return TableSource(pa.table(data))
    return ArraySource(data)
