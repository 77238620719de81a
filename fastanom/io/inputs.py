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
    if isinstance(data, list) and isinstance(data[0], str):
        data = data[0]
    if isinstance(data, str | os.PathLike):
        import pyarrow.parquet as pq

        return TableSource(pq.ParquetFile(data).read())
    if hasattr(data, "__arrow_c_stream__"):
        return TableSource(pa.table(data))
    return ArraySource(data)
