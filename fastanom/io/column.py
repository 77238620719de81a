"""Single columns, such as labels, scores or groups, in the forms that NumPy can work on."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array, decoded, numbers_of, stored_values, without_views
from fastanom.io.blocks import column_values
from fastanom.io.rows import Rows
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Integers


def one_column(data: Data, what: str) -> NDArray[Any]:
    """Read one column of numbers, with NaN where one is missing. A 1-D array is not copied."""
    if type(data) is np.ndarray and data.ndim == 1 and data.dtype.kind in "biuf":
        return data
    if isinstance(data, list | tuple) and data and isinstance(data[0], str):  # not a list of files
        raise FastanomError(f"The {what} hold text, such as {data[0]!r}. Give numbers or booleans.")
    source = open_source(data)
    names = [name for name in source.names if name not in source.incidental]
    if len(names) != 1:
        raise FastanomError(f"The {what} must be one column, not {len(names):,}.")
    if not source.numeric_names():
        kind = source.schema.field(names[0]).type
        raise FastanomError(f"The {what} hold {kind}. Give numbers or booleans.")
    return Rows(source, names, 1).collect(
        lambda chunk, out: np.copyto(out, column_values(chunk.block, 0)), "Reading"
    )


def flat(array: pa.Array) -> pa.Array:
    """The same values in plain buffers, without a dictionary or text views."""
    array = decoded(array)
    kind = pa.int64() if pa.types.is_null(array.type) else without_views(array.type)
    return array if kind == array.type else array.cast(kind)


def number_groups(groups: pa.Array) -> tuple[pa.Array, Integers]:
    """The distinct labels as they first appear, and each row's place there. NaN counts as null."""
    groups = flat(groups)
    if pa.types.is_floating(groups.type):
        values = numbers_of(groups)
        groups = arrow_array(values, ~np.isnan(values)).cast(groups.type)
    try:
        encoded = groups.dictionary_encode(null_encoding="encode")
    except pa.ArrowNotImplementedError as error:
        raise FastanomError(f"Cannot group by {groups.type}. Use text or numbers.") from error
    places = stored_values(encoded.indices, np.int32)
    labels = encoded.dictionary
    if pa.types.is_string(labels.type):
        labels = labels.cast(pa.large_string())
    return labels, places.astype(np.int64)
