"""Which rows are copies of each other."""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Array2D, Integers
from fastanom.kernels.compile import lean_kernel
from fastanom.kernels.words import signed

_AHEAD = 16  # rows
_MIX = 0x2545_F491_4F6C_DD1D


@lean_kernel
def find_originals(
    rows: Array2D[np.int64], start: int, stop: int, table: Array1D[np.int32], out: Integers
) -> None:
    """For each row from `start` to `stop`, find the first row with the same bits.

    `table` is a hash table that successive calls share. It starts as -1s, and its size is a power
    of two.
    """
    last_slot = table.size - 1
    for row in range(start, stop):  # Hashing comes first, so that the slots can be prefetched.
        code = 0
        for column in range(rows.shape[1]):
            code = (code ^ rows[row, column]) * _MIX
            code ^= code >> 32 & 0xFFFF_FFFF
        out[row] = code * _MIX >> 31 & last_slot
    for row in range(start, stop):
        simd.prefetch(signed(table.ctypes.data) + 4 * out[min(row + _AHEAD, stop - 1)])
        slot = out[row]
        while table[slot] >= 0:
            column = 0
            while column < rows.shape[1] and rows[table[slot], column] == rows[row, column]:
                column += 1
            if column == rows.shape[1]:
                break
            slot = (slot + 1) & last_slot
        else:
            table[slot] = row
        out[row] = table[slot]
