"""Makes the `Block` that kernels read from NumPy and Arrow memory, if possible without a copy."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom.io.arrow import numbers_of
from fastanom.kernels import tiles
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.arrow import OTHER_KIND, copy_column, find_columns, gather_nulls_as_nan
from fastanom.kernels.tiles import KINDS, Block

KIND_OF_DTYPE = {dtype: kind for kind, dtype in enumerate(KINDS)}
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Layout(np.ndarray[Any, np.dtype[np.int64]]):
    """An array of addresses that keeps the memory at those addresses alive, as do its views."""

    owner: object


def matrix_block(matrix: NDArray[Any], columns: Integers | None = None) -> Block:
    """The rows of a 2-D array: all its columns, or those at the given places."""
    if matrix.dtype not in KIND_OF_DTYPE:
        matrix = (matrix if columns is None else matrix[:, columns]).astype(np.float64)
        columns = None
    offsets, stride, kind = _matrix_layout(matrix.shape[1], matrix.strides, matrix.dtype)
    row_major = matrix.strides[1] == matrix.itemsize
    if columns is not None:
        offsets, stride, kind = offsets[columns], stride[columns], kind[columns]
        row_major = row_major and bool((np.diff(columns) == 1).all())
    address = np.add(offsets, matrix.ctypes.data, _holding(matrix, len(offsets)))
    return Block(len(matrix), address, stride, kind, row_major)


def columns_block(columns: Sequence[NDArray[Any]], rows: int) -> Block:
    """A block of 1-D numeric arrays, which have `rows` values each."""
    columns = [c if c.dtype in KIND_OF_DTYPE else c.astype(np.float64) for c in columns]
    address, stride, kind = _new_layout(len(columns), columns)
    # Asking NumPy for the addresses takes three times as long.
    address[:] = [pa.py_buffer(column[:1]).address for column in columns]
    stride[:] = strides = [column.strides[0] for column in columns]
    kind[:] = kinds = [KIND_OF_DTYPE[column.dtype] for column in columns]
    alike = len(set(strides)) == len(set(kinds)) == 1
    side_by_side = alike and bool((address[1:] - address[:-1] == columns[0].itemsize).all())
    return Block(rows, address, stride, kind, side_by_side)


def block_cutter(batch: pa.RecordBatch, width: int) -> Callable[[int, int], Block]:
    """Return `cut(start, stop)`, which gives rows of the first `width` columns, NaN for null.

    The columns are looked up once. Any copying is left to `cut`, which any thread may call.
    """
    whole = Block(batch.num_rows, *_new_layout(width, batch), False)
    validity = np.empty(width, np.int64)
    schema, array = batch.__arrow_c_array__()
    structs = _pointer_in(schema, b"arrow_schema"), _pointer_in(array, b"arrow_array")
    if find_columns(*structs, whole, validity):
        return partial(slice_block, whole)

    with_nulls, is_other = np.flatnonzero(validity), whole.kind == OTHER_KIND
    stored = Block(
        whole.rows,
        whole.address[with_nulls],
        whole.stride[with_nulls],
        whole.kind[with_nulls],
        False,
    )
    others = [batch.column(place) for place in np.flatnonzero(is_other).tolist()]
    copied = is_other | (validity != 0)
    whole.stride[copied], whole.kind[copied] = 8, 0

    def cut(start: int, stop: int) -> Block:
        filled = np.empty((len(with_nulls), stop - start))
        if filled.size:
            gather_nulls_as_nan(stored, validity[with_nulls], start, filled)
        converted = [numbers_of(column[start:stop]) for column in others]
        address = _holding((batch, filled, converted), width)
        np.add(whole.address, start * whole.stride, address)
        address[with_nulls] = filled.ctypes.data + filled.strides[0] * np.arange(len(filled))
        address[is_other] = [values.ctypes.data for values in converted]
        return whole._replace(rows=stop - start, address=address)

    return cut


def slice_block(block: Block, start: int, stop: int) -> Block:
    address = np.add(block.address, start * block.stride, _holding(block, block.address.size))
    return Block(stop - start, address, block.stride, block.kind, block.row_major)


def slice_columns(block: Block, start: int, stop: int) -> Block:
    address, stride, kind = (
        array[start:stop] for array in (block.address, block.stride, block.kind)
    )
    return Block(block.rows, address, stride, kind, block.row_major)


def select_columns(block: Block, places: Integers) -> Block:
    """The columns at these places, without a copy."""
    if places.tobytes() == np.arange(block.address.size).tobytes():
        return block
    address, stride, kind = _new_layout(len(places), block)
    address[:], stride[:], kind[:] = block.address[places], block.stride[places], block.kind[places]
    side_by_side = block.row_major and bool((np.diff(places) == 1).all())
    return Block(block.rows, address, stride, kind, side_by_side)


def with_columns(block: Block, added: Mapping[int, Floats]) -> Block:
    """The block with further columns, each at its given place in the result."""
    if not added:
        return block
    more, places = columns_block(list(added.values()), block.rows), np.array([*added])
    layout = _new_layout(block.address.size + len(places), (block, more))
    others = np.ones(len(layout[0]), np.bool_)
    others[places] = False
    for array, old, new in zip(layout, block[1:4], more[1:4], strict=True):
        array[others], array[places] = old, new
    return Block(block.rows, *layout, False)


def column_values(block: Block, column: int) -> Floats:
    """A float64 copy of one column."""
    copy_column(block, column, out := np.empty((1, block.rows)))
    return out[0]


def copy_columns(block: Block) -> Matrix:
    """A float64 copy, as columns × rows."""
    out, no_nulls = np.empty((block.address.size, block.rows)), np.empty(0, np.int64)
    gather_nulls_as_nan(block, no_nulls, 0, out)
    return out


def take_rows(block: Block, rows: Integers | None = None) -> Matrix:
    """A float64 copy, in C order, of the given rows or of all."""
    rows = np.arange(block.rows) if rows is None else rows
    out = np.empty((len(rows), block.address.size))
    tiles.take_rows(block, rows, out)
    return out


def _new_layout(width: int, owner: object) -> tuple[Integers, Integers, Integers]:
    layout = _holding(owner, 3, width)
    return layout[0], layout[1], layout[2]


def _holding(owner: object, *shape: int) -> Integers:
    layout = _Layout(shape, np.int64)
    layout.owner = owner
    return layout.view(np.ndarray)


@lru_cache(maxsize=32)
def _matrix_layout(
    width: int, strides: tuple[int, int], dtype: np.dtype[Any]
) -> tuple[Integers, Integers, Integers]:
    """Each column's offset, stride and kind. Making them takes longer than scoring a row."""
    row_stride, column_stride = strides
    offsets = np.arange(width) * column_stride
    return offsets, np.full(width, row_stride), np.full(width, KIND_OF_DTYPE[dtype])
