"""Convert lists and arrays to Arrow, and keep each number's own digits.

Arrow's conversion gives a column one type, which pads 1.5 beside 1.25 and rounds long integers.
"""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array, text_array
from fastanom.io.sources.objects import is_missing


def as_numbers(values: Any) -> pa.Array | pa.ChunkedArray:
    if type(values) is np.ndarray and (text := _ascii_text(values)) is not None:
        return text
    column = _arrow_or_list(values, "values")
    return _from_objects(column, _number_text) if isinstance(column, list) else column


def as_labels(labels: Any, what: str) -> pa.Array | pa.ChunkedArray:
    column = _arrow_or_list(labels, what)
    if not isinstance(column, list):
        return column
    return _from_objects(_plain_labels(column), lambda label: None if label is None else str(label))


def _arrow_or_list(values: Any, what: str) -> pa.Array | pa.ChunkedArray | list[Any]:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "__arrow_c_stream__") and not isinstance(values.dtype, np.dtype):
        with suppress(pa.ArrowException):  # Arrow has no type for polars' 128-bit integers.
            return pa.chunked_array(values)
    elif hasattr(values, "__array__"):
        return _from_numpy(np.asanyarray(values), what)
    if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
        raise FastanomError(f"{what} must be a list or an array here, not {values!r}.")
    return list(values)


def _from_numpy(array: NDArray[Any], what: str) -> pa.Array | list[Any]:
    if array.shape[1:] not in ((), (1,)):
        raise FastanomError(f"{what} has the shape {array.shape}. Give one column.")
    array = (array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())).ravel()
    if array.dtype.kind in "biuf" and array.itemsize <= 8:
        valid = ~np.ma.getmaskarray(array) if hasattr(array, "mask") else None
        return arrow_array(np.asarray(array), valid)
    return list(array) if array.dtype.kind in "mM" else array.tolist()


def _ascii_text(array: NDArray[Any]) -> pa.Array | None:
    """Convert NumPy's ASCII strings without Python objects. Their NUL padding reads as blanks."""
    is_text = array.dtype.kind in "SU" and array.dtype.isnative
    if not is_text or array.shape[1:] not in ((), (1,)):
        return None
    array = array.ravel()
    characters = array.view(np.uint8 if array.dtype.kind == "S" else np.uint32)
    if not 0 < characters.max(initial=0) < 128:
        return None
    bounds = np.arange(len(array) + 1) * (len(characters) // len(array))
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(characters.astype(np.uint8))]
    return pa.Array.from_buffers(pa.large_string(), len(array), buffers)


def _from_objects(items: list[Any], as_text: Callable[[Any], str | None]) -> pa.Array:
    """Make an array of the items' type if they all have the same, and else of their text."""
    kinds = set(map(type, items))
    kind = kinds - {type(None)}
    if kind <= {str}:  # Arrow's own conversion is far quicker, once it has imported pandas.
        return text_array(items) if len(items) < 2**17 else pa.array(items, pa.large_string())
    if kind == {float}:
        return arrow_array(np.array(items, np.float64))
    if kind in ({int}, {bool}):
        valid = None if kind == kinds else np.array([item is not None for item in items])
        filled = items if valid is None else [item or 0 for item in items]
        with suppress(OverflowError):
            return arrow_array(np.fromiter(filled, np.int64 if int in kind else np.bool_), valid)
    return text_array([as_text(item) for item in items])


def _plain_labels(items: list[Any]) -> list[Any]:
    """Convert labels to Python's own types, with None if missing. Among floats, 1 becomes 1.0."""
    if set(map(type, items)) <= {str, int, bool, type(None)}:
        return items
    items = [item.item() if isinstance(item, np.number | np.bool_) else item for item in items]
    items = [None if is_missing(item) else item for item in items]
    if set(map(type, items)) - {type(None)} == {int, float}:
        return [None if item is None else float(item) for item in items]
    return items


def _number_text(item: Any) -> str | None:
    """Text with the digits that the item would have in an array of its own type."""
    if is_missing(item):
        return None
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    if isinstance(item, Integral) and not isinstance(item, bool):
        return f"{Decimal(int(item)):f}"  # `str` stops at 4,300 digits.
    if isinstance(item, float | np.floating):
        small = abs(float(item)) < 1e16
        write = np.format_float_positional if small else np.format_float_scientific
        item = Decimal(write(item, trim="-"))
    if not isinstance(item, Decimal):
        return str(item)
    _, digits, exponent = item.as_tuple()
    return f"{''.join(map(str, digits))}e{exponent}" if item.is_finite() else None
