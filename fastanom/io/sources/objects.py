"""Columns of Python objects: what they hold, and their way into Arrow."""

from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from fastanom.io.arrow import EXACT_INTEGER

_PEEK = 1000  # This many values decide whether a column is text.
_MAY_BE_NAN = (float, np.floating, np.datetime64, np.timedelta64)


def is_missing(value: Any) -> bool:
    """Whether a value is None, NaN, NaT or pandas' NA."""
    if isinstance(value, _MAY_BE_NAN):
        return bool(value != value)
    if isinstance(value, Decimal):
        return value.is_nan()
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def holds_objects(column: Any) -> bool:
    return type(column) is list or (type(column) is np.ndarray and column.dtype.kind == "O")


def to_arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "to_dense"):  # pandas' sparse arrays
        column = column.to_dense()
    if isinstance(column, np.ndarray) and not column.dtype.isnative:
        column = column.astype(column.dtype.newbyteorder("="))
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return _mixed(list(column))


def _mixed(values: list[Any]) -> pa.Array:
    """Mixed objects become numbers if all are numbers, else text. Long integers lose no digit."""

    def spelled(spell: Any) -> pa.Array:
        return pa.array([None if is_missing(value) else spell(value) for value in values])

    if non_numbers(values):
        return spelled(str)
    if not any(isinstance(value, Integral) and abs(int(value)) > EXACT_INTEGER for value in values):
        return spelled(float)
    with suppress(pa.ArrowException, ArithmeticError, TypeError):
        return spelled(lambda value: Decimal(str(value)))
    return spelled(str)  # No decimal type holds over 76 digits.


def first_values(column: Any) -> list[Any]:
    return [value for value in column[:_PEEK] if not is_missing(value)]


def non_numbers(values: Any) -> list[Any]:
    return [v for v in values if not isinstance(v, Real | Decimal) and not is_missing(v)]
