"""From rows of any dtype and layout to a small, column-major float64 tile.

This is the one place where kernels meet the user's memory. A kernel takes a `Block`, makes
a tile with `new_tile`, and calls `gather` for each run of rows.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Integers, Matrix
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.simd import Vector

KINDS = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.int32))
LARGEST = float(np.finfo(np.float64).max)
CACHE_LINE = 64


class Block(NamedTuple):
    """Rows of numbers, in place. A missing value is NaN. `fastanom.io.blocks` makes these."""

    rows: int
    address: Integers  # of each column's first value
    stride: Integers  # bytes from one row to the next
    kind: Integers  # index into KINDS
    row_major: bool  # the columns are of one kind and lie side by side


@helper
def new_tile(columns: int, rows: int) -> Matrix:
    """Zeros, aligned to a cache line. `rows` must be a multiple of 8."""
    memory = np.zeros(columns * rows + 8)
    skip = -np.int64(memory.ctypes.data) % CACHE_LINE // 8
    return memory[skip : skip + columns * rows].reshape(columns, rows)


@helper
def gather(block: Block, start: int, tile: Matrix) -> int:
    """Copy rows from `start` on into `tile[column, row]`, and return how many there were.

    The rest of the tile keeps its old values.
    """
    width = block.address.size
    count = min(tile.shape[1], block.rows - start)
    whole = count - count % 8
    transposed = block.row_major and width >= 4
    if transposed:
        stride, kind = block.stride[0], block.kind[0]
        for row in range(0, whole, 8):
            address = block.address[0] + (start + row) * stride
            for first in range(0, width, 4):
                column = min(first, width - 4)
                _transpose(address + column * _item_size(kind), stride, kind, tile, column, row)
        if whole == count:
            return count
    for column in range(width):
        stride, kind = block.stride[column], block.kind[column]
        address = block.address[column] + start * stride
        done = whole if transposed else 0
        if not transposed and stride == _item_size(kind):
            done = whole
            for row in range(0, whole, 8):
                simd.store(
                    tile, (column, row), _read_eight(address + row * stride, kind, 4 * stride)
                )
        for row in range(done, count):
            tile[column, np.uint64(row)] = _read_one(address + row * stride, kind)
    return count


@inline
def locate(block: Block, start: int, tile: Matrix, places: Integers) -> int:
    """Like `gather`, but float64 columns stay where they are. `places` says where each one is."""
    width, rows = block.address.size, tile.shape[1]
    in_place = start + rows <= block.rows
    for column in range(width):
        in_place &= (block.kind[column] == 0) & (block.stride[column] == 8)
        places[column] = block.address[column] + 8 * start
    if in_place:
        return rows
    for column in range(width):
        places[column] = np.int64(tile.ctypes.data) + 8 * rows * column
    return gather(block, start, tile)


@inline
def upcoming(block: Block, start: int, rows: int, column: int) -> int:
    """Where one column's share of `rows` rows begins, for `simd.prefetch`."""
    # All is read first: a branch between reads of `block` makes Numba count references here.
    first, own, stride = block.address[0], block.address[column], block.stride[column]
    size = rows * _item_size(block.kind[column])
    interleaved = stride > 8  # Then each column asks for a part of the rows.
    return start * stride + simd.choose(interleaved, first + column * size, own)


@inline
def prefetch(block: Block, start: int, rows: int, column: int) -> None:
    """Ask for one column's share of `rows` rows. Spread these calls among the arithmetic."""
    address = upcoming(block, start, rows, column)
    for line in range(0, rows * _item_size(block.kind[column]), CACHE_LINE):
        simd.prefetch(address + line)


@inline
def value_at(block: Block, row: int, column: int) -> float:
    return _read_one(block.address[column] + row * block.stride[column], block.kind[column])


@inline
def nonfinite_rows(tile: Matrix, width: int, row: int) -> int:
    """A bit for each of the 8 rows from `row` that holds a NaN or an infinity."""
    zero = simd.splat(0.0, 8)
    probe = zero
    for column in range(width):
        values = simd.load(tile, (column, row), 8)
        probe += values - values
    return simd.bits(probe != zero)


@kernel
def take_rows(block: Block, rows: Integers, out: Matrix) -> None:
    """Copy the given rows into `out[i, column]`. With rising rows, `out` may be the block."""
    width = block.address.size
    if block.row_major and block.kind[0] == 0 and width >= 4:
        for i in range(rows.size):
            address = block.address[0] + rows[i] * block.stride[0]
            for first in range(0, width, 4):
                column = min(first, width - 4)
                simd.store(out, (i, column), simd.read(address + 8 * column, np.float64, 4))
        return
    for first in range(0, rows.size, 64):  # So few rows of `out` stay in the cache.
        for column in range(width):
            address, stride, kind = block.address[column], block.stride[column], block.kind[column]
            for i in range(np.uint64(first), np.uint64(min(first + 64, rows.size))):
                out[i, column] = _read_one(address + rows[i] * stride, kind)


@kernel
def count_missing(block: Block, out: Integers) -> None:
    for column in range(block.address.size):
        missing = 0
        for row in range(block.rows):
            missing += np.isnan(value_at(block, row, column))
        out[column] = missing


@inline
def _item_size(kind: int) -> int:
    return 4 if kind & 1 else 8


@inline
def _read_one(address: int, kind: int) -> float:
    if kind == 0:
        return simd.lane(simd.read(address, np.float64, 1), 0)
    if kind == 1:
        return simd.lane(simd.read(address, np.float32, 1), 0)
    if kind == 2:
        return simd.lane(simd.read(address, np.int64, 1), 0)
    return simd.lane(simd.read(address, np.int32, 1), 0)


@inline
def _read_eight(address: int, kind: int, gap: int) -> Vector:
    """Four values at `address`, then four more `gap` bytes further."""
    if kind == 0:
        return simd.join(simd.read(address, np.float64, 4), simd.read(address + gap, np.float64, 4))
    if kind == 1:
        both = simd.join(simd.read(address, np.float32, 4), simd.read(address + gap, np.float32, 4))
        return simd.convert(both, np.float64)
    if kind == 2:
        wide = simd.join(simd.read(address, np.int64, 4), simd.read(address + gap, np.int64, 4))
        return simd.convert(wide, np.float64)
    narrow = simd.join(simd.read(address, np.int32, 4), simd.read(address + gap, np.int32, 4))
    return simd.convert(narrow, np.float64)


@inline
def _transpose(address: int, stride: int, kind: int, tile: Matrix, column: int, row: int) -> None:
    """Turn 8 rows of 4 values into 4 columns of 8."""
    rows_01 = _read_eight(address, kind, stride)
    rows_23 = _read_eight(address + 2 * stride, kind, stride)
    rows_45 = _read_eight(address + 4 * stride, kind, stride)
    rows_67 = _read_eight(address + 6 * stride, kind, stride)
    store_transposed((rows_01, rows_23, rows_45, rows_67), tile, column, row)


@inline
def store_transposed(rows: tuple[Vector, ...], tile: Matrix, column: int, row: int) -> None:
    """Four vectors that hold rows of 4 values, end to end, become 4 columns of the tile."""
    upper_even, upper_odd = simd.unzip(rows[0], rows[1])
    lower_even, lower_odd = simd.unzip(rows[2], rows[3])
    first, third = simd.unzip(upper_even, lower_even)
    second, fourth = simd.unzip(upper_odd, lower_odd)
    simd.store(tile, (column, row), first)
    simd.store(tile, (column + 1, row), second)
    simd.store(tile, (column + 2, row), third)
    simd.store(tile, (column + 3, row), fourth)
