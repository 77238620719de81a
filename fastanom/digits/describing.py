"""Features of each number's digits, as a table or from file to file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom.digits.extraction import Extracted, pooled
from fastanom.digits.values import open_column
from fastanom.errors import check_integer
from fastanom.io.atomic import PathLike
from fastanom.io.rows import one_or_many
from fastanom.io.source import Chunk
from fastanom.io.writers.names import kept_names
from fastanom.io.writers.output import check_output, open_writer
from fastanom.kernels.digits import features as kernels
from fastanom.kernels.digits.features import LANES, NAMES
from fastanom.kernels.digits.spelling import Digits

MAX_WIDTH = 1000
_STAGE = "Reading digits"
# Writing the output is most of the work, so counts are 16 bits wide unless a number is longer.
_SHORT_DIGITS = (2**15 - 1) // 9
_SHORT, _LONG = (
    pa.schema([*((name, kind) for name in NAMES), ("entropy", pa.float64())])
    for kind in (pa.int16(), pa.int32())
)


def features(
    values: Any, width: int | None = None, *, column: str | None = None, n_jobs: int | None = None
) -> pa.Table:
    """Return a table with a row of features for each number, all null where it is missing.

    Parameters:
        values: Integers, decimals, floats or their text; or a table or file, with `column`.
        column: The column that holds the numbers. A table of one column needs none.
        width: Whole numbers with fewer digits get leading zeros.
        n_jobs: Threads. By default, the cores that this process may use.

    Example:
        >>> features([1112, 9035])["longest_repeat"].to_pylist()
        [3, 1]
    """
    numbers, _ = open_column(values, column, n_jobs)
    width = check_width(width)
    batches = list(numbers.map(lambda extracted, _: _batch(extracted, width), _STAGE))
    if all(batch.schema == _SHORT for batch in batches):
        return pa.Table.from_batches(batches, _SHORT)
    return pa.Table.from_batches(batch.cast(_LONG) for batch in batches)


def write_features(
    data: Any,
    output: PathLike,
    *,
    column: str | None = None,
    width: int | None = None,
    keep: Sequence[str] | str = (),
    n_jobs: int | None = None,
) -> int:
    """Stream the features of each number to a file, in input order, and return the row count.

    Parameters:
        data, column, width, n_jobs: As for `features`, where `data` is called `values`.
        output: The file to write. Its suffix sets the format.
        keep: Columns of the input to copy beside the features.

    Example:
        >>> write_features([1112, 9035], "features.parquet")
        2
    """
    numbers, _ = open_column(data, column, n_jobs)
    width, keep = check_width(width), one_or_many(keep)
    check_output(output, numbers.source, _LONG.names)

    def work(extracted: Extracted, chunk: Chunk) -> pa.RecordBatch:
        return with_kept(_batch(extracted, width).cast(_LONG), chunk, keep)

    rows = 0
    with open_writer(output, numbers.jobs) as write:
        for batch in numbers.map(work, _STAGE, keep):
            write(batch)
            rows += batch.num_rows
    return rows


def check_width(width: Any) -> int | None:
    return None if width is None else check_integer("width", width, 1, MAX_WIDTH)


def feature_arrays(digits: Digits) -> dict[str, NDArray[Any]]:
    rows = len(digits.exponents)
    room = -(-rows // LANES) * LANES
    space = kernels.Workspace(*(pooled(size * LANES, np.uint8) for size in kernels.WORKSPACE))
    entropy = pooled(room, "f8")
    for describe, dtype in ((kernels.describe, "i2"), (kernels.describe_long, "i4")):
        counts = pooled(len(NAMES) * room, dtype).reshape(len(NAMES), room)
        totals = pooled(kernels.TOTALS * LANES, dtype)
        if describe(digits, space, totals, counts, entropy) <= _SHORT_DIGITS:
            break
    return dict(zip(_SHORT.names, [*counts[:, :rows], entropy[:rows]], strict=True))


def with_kept(results: pa.RecordBatch, chunk: Chunk, keep: Sequence[str]) -> pa.RecordBatch:
    """The kept columns, then the results."""
    names = kept_names(keep, results.schema.names)
    arrays = [chunk.kept[name] for name in names] + results.columns
    return pa.RecordBatch.from_arrays(arrays, [*names.values(), *results.schema.names])


def _batch(extracted: Extracted, width: int | None) -> pa.RecordBatch:
    arrays = feature_arrays(extracted.spelled(width))
    present = extracted.present(arrays["length"])
    schema = _SHORT if arrays["length"].dtype == np.int16 else _LONG
    nulls = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    columns = [
        pa.Array.from_buffers(kind, len(present), [nulls, pa.py_buffer(array)])
        for kind, array in zip(schema.types, arrays.values(), strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
