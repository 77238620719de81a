"""Rows in numbered groups: sampling them, sorting them, and taking off their baselines."""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.tiles import Block, value_at
from fastanom.kernels.words import unsigned

FARTHEST = 1e150  # spreads. The square of a finite value's residual stays finite.
_AHEAD = 32  # rows. With many groups, their memory is asked for so far ahead.


@lean_kernel
def count_and_draw(
    groups: Integers, priorities: Floats, size: float, counts: Integers, drawn: Integers
) -> int:
    """Count the rows of each group, and list and count those that may stay in its sample.

    A row stays while its priority is below `size` over its group's count. Negative groups are none.
    """
    held = 0
    for row in range(groups.size):
        if groups[row] >= 0:
            group = unsigned(groups[row])
            counts[group] += 1
            drawn[unsigned(held)] = row
            held += priorities[row] * counts[group] < size
    return held


@lean_kernel
def place_by_group(groups: Integers, rows: Matrix, ends: Integers, out: Matrix) -> None:
    """A counting sort: each row goes to the end of its group, which then moves on by one."""
    for row in range(groups.size):
        _prefetch_row(out, ends[unsigned(groups[min(row + _AHEAD, groups.size - 1)])])
        group = unsigned(groups[row])
        for column in range(rows.shape[1]):
            out[unsigned(ends[group]), column] = rows[row, column]
        ends[group] += 1


@lean_kernel
def standardise(block: Block, groups: Integers, table: Matrix, out: Matrix) -> None:
    """Fill in `out[column, row]`. A group's row of the table has each column's centre and spread.

    A negative group stands for the table's last row.
    """
    for row in range(block.rows):
        _prefetch_row(table, groups[unsigned(min(row + _AHEAD, block.rows - 1))])
        group = unsigned(groups[row] if groups[row] >= 0 else len(table) - 1)
        for column in range(block.address.size):
            value = value_at(block, row, column)
            z = (value - table[group, 2 * column]) / table[group, 2 * column + 1]
            if abs(z) > FARTHEST and np.isfinite(value):
                z = np.copysign(FARTHEST, z)
            out[column, row] = z


@inline
def _prefetch_row(matrix: Matrix, row: int) -> None:
    address, size = np.int64(matrix.ctypes.data), 8 * matrix.shape[1]
    simd.prefetch(address + size * row)
    simd.prefetch(address + size * (row + 1) - 1)
