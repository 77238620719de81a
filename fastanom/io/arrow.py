"""Between Arrow and NumPy arrays. Arrow's own conversions import pandas, which costs start-up."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom.kernels.arrays import Flags, Floats


def is_numeric(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_numeric(kind.value_type)
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def numbers_of(array: pa.Array) -> Floats:
    """A numeric array as float64, with NaN for null. The result may be read-only."""
    if not len(array):
        return np.empty(0)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.string())  # The direct cast is not correctly rounded.
    if array.type != pa.float64():
        array = array.cast(pa.float64(), safe=False)
    values = np.frombuffer(array.buffers()[1], np.float64, len(array), array.offset * 8)
    return np.where(validity_of(array), values, np.nan) if array.null_count else values


def validity_of(array: pa.Array) -> Flags:
    if not array.null_count:
        return np.ones(len(array), np.bool_)
    skipped_bytes, skipped_bits = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[0], np.uint8, offset=skipped_bytes)
    bits = np.unpackbits(packed, count=skipped_bits + len(array), bitorder="little")
    return bits[skipped_bits:].view(np.bool_)


def arrow_array(values: NDArray[Any], valid: Flags | None = None) -> pa.Array:
    """A 1-D array of numbers or booleans as Arrow, null where `valid` is false."""
    data = _pack(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    nulls = None if valid is None or valid.all() else _pack(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [nulls, data])


def _pack(flags: NDArray[Any]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
