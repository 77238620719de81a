"""Features of each number's digits, as a table or from file to file."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from fastanom.digits.extraction import Extracted
from fastanom.digits.values import Column, open_column
from fastanom.errors import check_integer
from fastanom.io.atomic import PathLike
from fastanom.io.names import kept_names
from fastanom.io.source import Chunk
from fastanom.io.writers import check_output, open_writer
from fastanom.kernels.arrays import Flags
from fastanom.kernels.digit_features import LANES, NAMES, WORKSPACE, Workspace, describe
from fastanom.kernels.digits import Digits

MAX_WIDTH = 1000
SCHEMA = pa.schema([*((name, pa.int32()) for name in NAMES), ("entropy", pa.float64())])


def features(
    values: Any, width: int | None = None, *, column: str | None = None, n_jobs: int | None = None
) -> pa.Table:
    """A row of features for each number, all null where the number is missing.

    Parameters:
        values: Integers, decimals, floats or digit strings; or a table or file, with `column`.
        width: Whole numbers with fewer digits get leading zeros.
    """
    numbers, _ = open_column(values, column, n_jobs)
    return pa.Table.from_batches(_batches(numbers, check_width(width), ()), SCHEMA)


def write_features(
    data: Any,
    output: PathLike,
    *,
    column: str | None = None,
    width: int | None = None,
    keep: Sequence[str] = (),
    n_jobs: int | None = None,
) -> int:
    """Stream the kept columns and the features to a file, in input order. Returns the rows."""
    numbers, _ = open_column(data, column, n_jobs)
    return write_rows(numbers, output, keep, SCHEMA, _batches(numbers, check_width(width), keep))


def check_width(width: Any) -> int | None:
    return None if width is None else check_integer("width", width, 1, MAX_WIDTH)


def feature_arrays(digits: Digits) -> dict[str, NDArray[Any]]:
    rows = len(digits.exponents)
    room = -(-rows // LANES) * LANES
    counts, entropy = _aligned(len(NAMES), room, np.int32), _aligned(1, room, np.float64)[0]
    space = Workspace(*(_aligned(vectors, LANES, dtype) for vectors, dtype in WORKSPACE))
    describe(digits, space, counts, entropy)
    return dict(zip(SCHEMA.names, [*counts[:, :rows], entropy[:rows]], strict=True))


def with_kept(results: pa.RecordBatch, chunk: Chunk, keep: Sequence[str]) -> pa.RecordBatch:
    """The kept columns, then the results."""
    names = kept_names(keep, results.schema.names)
    arrays = [chunk.kept[name] for name in names] + results.columns
    return pa.RecordBatch.from_arrays(arrays, [*names.values(), *results.schema.names])


def write_rows(
    numbers: Column,
    output: PathLike,
    keep: Sequence[str],
    results: pa.Schema,
    batches: Iterable[pa.RecordBatch],
) -> int:
    """Write batches that `with_kept` made. An input without rows still gets its columns."""
    check_output(output, numbers.source)
    rows = 0
    with open_writer(output, numbers.jobs) as write:
        for batch in batches:
            write(batch)
            rows += batch.num_rows
        if not rows:
            names = kept_names(keep, results.names)
            kept = [numbers.source.schema.field(old).with_name(new) for old, new in names.items()]
            schema = pa.schema([*kept, *results])
            write(pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in schema], schema=schema))
    return rows


def _batches(numbers: Column, width: int | None, keep: Sequence[str]) -> Iterator[pa.RecordBatch]:
    def work(extracted: Extracted, chunk: Chunk) -> pa.RecordBatch:
        digits = extracted.spelled(width)
        batch = _as_batch(feature_arrays(digits), extracted.present(digits))
        return with_kept(batch, chunk, keep) if keep else batch

    return numbers.map(work, "Reading digits", keep)


def _aligned(rows: int, columns: int, dtype: DTypeLike) -> NDArray[Any]:
    """Arrow's allocator aligns to cache lines, and keeps its pages from one chunk to the next."""
    memory = pa.allocate_buffer(rows * columns * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype).reshape(rows, columns)


def _as_batch(arrays: dict[str, NDArray[Any]], present: Flags) -> pa.RecordBatch:
    """All columns share one bitmap of nulls."""
    nulls = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    columns = [
        pa.Array.from_buffers(kind, len(present), [nulls, pa.py_buffer(array)])
        for kind, array in zip(SCHEMA.types, arrays.values(), strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=SCHEMA)
