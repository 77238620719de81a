"""Finds a record batch's columns in memory, through Arrow's C data interface.

Making a Python object for each column doubles the time to score a wide table in short batches.
https://arrow.apache.org/docs/format/CDataInterface.html
"""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Integers, Matrix
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.tiles import Block, gather
from fastanom.kernels.words import pop_bit, signed

OTHER_KIND = -1
_FORMATS = tuple(b"gfli")  # the interface's letters for the types in KINDS
# The places of the 8-byte fields in the structs ArrowSchema and ArrowArray.
_FORMAT, _SCHEMA_CHILDREN, _DICTIONARY = 0, 5, 6
_NULL_COUNT, _OFFSET, _BUFFERS, _CHILDREN = 1, 2, 5, 6


@lean_kernel
def find_columns(schema: int, batch: int, block: Block, validity: Integers) -> bool:
    """Point the block at the batch's first columns, and tell whether all can be read in place.

    `validity` gets the address, in bits, of a column's first validity bit, or 0 without nulls.
    """
    in_place = True
    for column in range(validity.size):
        field = _word(_word(schema, _SCHEMA_CHILDREN), column)
        array = _word(_word(batch, _CHILDREN), column)
        kind, size, address, bits = _kind_of(field), 8, 0, 0
        if kind != OTHER_KIND:
            buffers, offset = _word(array, _BUFFERS), _word(array, _OFFSET)
            size = 4 if kind & 1 else 8
            address = _word(buffers, 1) + offset * size
            if _word(array, _NULL_COUNT) and _word(buffers, 0):
                bits = 8 * _word(buffers, 0) + offset
        block.address[column], block.stride[column], block.kind[column] = address, size, kind
        validity[column] = bits
        in_place &= kind != OTHER_KIND and not bits
    return in_place


@lean_kernel
def gather_nulls_as_nan(block: Block, validity: Integers, start: int, out: Matrix) -> None:
    """Fill `out[column, row]` with the rows from `start` on."""
    rows = gather(block, start, out)
    for column in range(validity.size):
        first = validity[column] + start
        for address in range(first >> 3, (first + rows + 7) >> 3):
            nulls = _byte(address) ^ 255
            while nulls:
                bit, nulls = pop_bit(nulls)
                row = 8 * address + bit - first
                if row >= 0 and row < rows:
                    out[column, row] = np.nan


@lean_kernel
def copy_column(block: Block, column: int, out: Matrix) -> None:
    at = slice(column, column + 1)
    gather(Block(block.rows, block.address[at], block.stride[at], block.kind[at], False), 0, out)


@inline
def _kind_of(field: int) -> int:
    letter = _byte(_word(field, _FORMAT))
    for kind, known in enumerate(_FORMATS):
        if letter == known and not _word(field, _DICTIONARY):  # A dictionary names its indices.
            return kind
    return OTHER_KIND


@inline
def _word(address: int, place: int) -> int:
    return simd.lane(simd.read(address + 8 * place, np.int64, 1), 0)


@inline
def _byte(address: int) -> int:
    return signed(simd.lane(simd.read(address, np.uint8, 1), 0))
