"""Conversions between Arrow and NumPy. Arrow's own ones import pandas, which slows the start."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from fastanom.kernels.arrays import Flags, Floats, Integers

_PLAIN = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
_DTYPE_OF_ID = {pa.from_numpy_dtype(np.dtype(code)).id: np.dtype(code) for code in _PLAIN}
UTC = {"UTC": "Z", "Etc/UTC": "+0000"}  # its names, and how Arrow ends a time in each
EXACT_INTEGER, _EXACT_POWER_OF_TEN = 2**53, 22  # the largest that float64 holds


def zone_of(kind: pa.DataType) -> str:
    """The name of a column's zone, if it has one. A bare offset changes with the season."""
    zone = getattr(kind, "tz", None) or ""
    return "" if zone.startswith(("+", "-")) else zone


def is_numeric(kind: pa.DataType) -> bool:
    if kind.id in _DTYPE_OF_ID or _is_sql_numeric(kind):
        return True
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return is_numeric(kind.value_type)
    return pa.types.is_boolean(kind) or pa.types.is_decimal(kind)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def holds_text(kind: pa.DataType) -> bool:
    """Whether its values are text, even if they are stored as codes."""
    is_coded = pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind)
    return is_text(kind.value_type if is_coded else kind)


def is_span(kind: pa.DataType) -> bool:
    """Whether it is a duration or a time of day."""
    return pa.types.is_duration(kind) or pa.types.is_time(kind)


def numbers_of(array: pa.Array) -> Floats:
    """A numeric array as float64, with NaN for null. The result may be read-only."""
    kind = array.type
    if array.null_count == len(array):
        return np.full(len(array), np.nan)
    if kind.id in _DTYPE_OF_ID:
        values = stored_values(array, _DTYPE_OF_ID[kind.id])
    elif pa.types.is_boolean(kind):
        values = _unpack(array, buffer=1)
    elif pa.types.is_decimal(kind):
        values = _decimals(array)
    elif _is_sql_numeric(kind):
        return numbers_of(array.storage.cast(pa.float64()))
    else:
        return numbers_of(decoded(array))
    numbers = values.astype(np.float64, copy=bool(array.null_count))
    if array.null_count:
        np.copyto(numbers, np.nan, where=~validity_of(array))
    return numbers


def for_each_level(array: pa.Array, convert: Callable[[pa.Array], Floats]) -> Floats:
    """`convert(array)`, which sees each level of a dictionary array once, and not once a row."""
    if not pa.types.is_dictionary(array.type) or not 0 < len(array.dictionary) <= len(array):
        return convert(array)
    places = stored_values(array.indices, str(array.type.index_type))
    values = convert(array.dictionary).take(places, mode="clip")
    if array.null_count:
        np.copyto(values, np.nan, where=~validity_of(array))
    return values


def stored_values(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """A view of the array's data buffer. The value of a null row is arbitrary."""
    skipped = array.offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), skipped)


def text_layout(text: pa.Array) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Views of where each text starts, with the end of the last, and of the bytes of all."""
    dtype = np.dtype(np.int32 if text.type == pa.string() else np.int64)
    _, offsets, letters = text.buffers()
    starts = np.frombuffer(offsets, dtype, len(text) + 1, text.offset * dtype.itemsize)
    return starts, np.frombuffer(letters or b"", np.uint8)


def validity_of(array: pa.Array) -> Flags:
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return _unpack(array, buffer=0)


def arrow_array(values: NDArray[Any], valid: Flags | None = None) -> pa.Array:
    """A 1-D array of numbers or booleans as Arrow, null where `valid` is false."""
    data = _pack(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    nulls = None if valid is None or valid.all() else _pack(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [nulls, data])


def text_array(texts: Sequence[str | None]) -> pa.Array:
    encoded = [(text or "").encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    valid = _pack(np.array([text is not None for text in texts], np.bool_))
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def cast_text(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast text that may well not fit. Arrow words an error for every cell, so try a few first."""
    text[:100].cast(kind)
    return text.cast(kind)


def single(column: pa.ChunkedArray) -> pa.Array:
    """The column as one array. `combine_chunks` would make a copy even of a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def take(data: pa.Array | pa.RecordBatch, rows: Integers) -> Any:
    """A copy of the given rows of an array or a batch, also of the types that Arrow cannot take."""
    if isinstance(data, pa.RecordBatch):
        return pa.record_batch([take(column, rows) for column in data.columns], schema=data.schema)
    if pa.types.is_run_end_encoded(data.type):
        import pyarrow.compute as pc

        return pc.run_end_encode(take(decoded(data), rows), run_end_type=data.type.run_end_type)
    return _cast(plain_text(data).take(arrow_array(rows)), data.type)


def decoded(array: pa.Array) -> pa.Array:
    """The values themselves, for a dictionary, run-end or extension array."""
    if pa.types.is_dictionary(array.type):
        return decoded(plain_text(array).dictionary_decode())
    if getattr(array.type, "extension_name", "") == "pandas.period":  # stored as bare ordinals
        periods = array.type.to_pandas_dtype().__from_arrow__(array)
        return pa.array(np.asarray(periods.astype(str), object), pa.string(), ~validity_of(array))
    if pa.types.is_run_end_encoded(array.type):
        import pyarrow.compute as pc

        return pc.run_end_decode(array)
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def spell_utc(array: pa.Array) -> pa.Array:
    """Times in UTC as Arrow spells them, but without its zone database. Other arrays stay."""
    if (zone := getattr(array.type, "tz", None)) not in UTC:
        return array
    import pyarrow.compute as pc

    text, end = array.view(pa.timestamp(array.type.unit)).cast(pa.string()), 2**31 - 1
    return pc.binary_replace_slice(text, end, end, UTC[zone])


def plain_text(array: pa.Array) -> pa.Array:
    return _cast(array, without_views(array.type))


def without_views(kind: pa.DataType) -> pa.DataType:
    """The type with ordinary text in place of polars' text views, which Arrow often refuses."""

    def plain(field: pa.Field) -> pa.Field:
        return field.with_type(without_views(field.type))

    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([plain(field) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(plain(kind.key_field), plain(kind.item_field), kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(plain(kind.value_field))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(plain(kind.value_field), getattr(kind, "list_size", -1))
    return kind


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow's cast to the same type is not free."""
    return array if array.type == kind else array.cast(kind)


def _is_sql_numeric(kind: pa.DataType) -> bool:
    """Whether it is PostgreSQL's NUMERIC, which ADBC hands over as text."""
    return isinstance(kind, pa.OpaqueType) and kind.type_name == "numeric"


def _decimals(array: pa.Array) -> Floats:
    """Round decimals correctly to float64, which Arrow's own cast does not do."""
    size, scale = array.type.byte_width, array.type.scale
    words = stored_values(array, np.dtype((f"i{min(size, 8)}", (max(size // 8, 1),))))
    low = np.ascontiguousarray(words[:, 0], np.int64)
    small = int(low.min()) >= -EXACT_INTEGER and int(low.max()) <= EXACT_INTEGER
    if small and 0 <= scale <= _EXACT_POWER_OF_TEN and (low >> 63 == words[:, 1:].T).all():
        return low / float(10**scale)  # Both are exact, so the quotient is rounded once.
    return numbers_of(array.cast(pa.string()).cast(pa.float64()))


def _unpack(array: pa.Array, buffer: int) -> Flags:
    skipped_bytes, skipped_bits = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=skipped_bytes)
    bits = np.unpackbits(packed, count=skipped_bits + len(array), bitorder="little")
    return bits[skipped_bits:].view(np.bool_)


def _pack(flags: NDArray[Any]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
