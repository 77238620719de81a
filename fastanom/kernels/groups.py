"""Rows in numbered groups: sampling them, sorting them, and taking off their baselines."""

import numpy as np

from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.compile import lean_kernel
from fastanom.kernels.tiles import Block, value_at
from fastanom.kernels.words import unsigned

FARTHEST = 1e150  # spreads. The square of a finite value's residual stays finite.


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
def place_by_group(groups: Integers, ends: Integers, out: Integers) -> None:
    """A counting sort: each row's place is the end of its group, which then moves on by one."""
    for row in range(groups.size):
        group = unsigned(groups[row])
        out[row] = ends[group]
        ends[group] += 1


@lean_kernel
def standardise(block: Block, groups: Integers, table: Matrix, out: Matrix) -> None:
    """Fill in `out[column, row]`. A group's row of the table has each column's centre and spread.

    A negative group stands for the table's last row.
    """
    for first in range(0, block.rows, 256):  # So few rows of the table stay in the cache.
        for column in range(block.address.size):
            for row in range(unsigned(first), unsigned(min(first + 256, block.rows))):
                group = unsigned(groups[row] if groups[row] >= 0 else len(table) - 1)
                value = value_at(block, np.int64(row), column)
                z = (value - table[group, 2 * column]) / table[group, 2 * column + 1]
                if abs(z) > FARTHEST and np.isfinite(value):
                    z = np.copysign(FARTHEST, z)
                out[column, row] = z
