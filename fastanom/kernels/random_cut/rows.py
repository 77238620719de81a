"""Copy rows into the form that the trees take: finite, scaled, and padded with zeros."""

import numpy as np

from fastanom.kernels.arrays import Flags, Floats, Matrix
from fastanom.kernels.compile import kernel
from fastanom.kernels.tiles import Block, gather, new_tile

FARTHEST = 1e300  # Larger values count as this, so that the sides of a box have a finite sum.
_TILE_ROWS = 32


@kernel
def pack_rows(block: Block, scale: Floats, rows: Matrix, finite: Flags) -> int:
    """Say which rows are finite, and copy and count those."""
    width, packed = block.address.size, 0
    tile = new_tile(width, _TILE_ROWS)
    for start in range(0, block.rows, _TILE_ROWS):
        for row in range(gather(block, start, tile)):
            is_finite = True
            for column in range(width):
                value = tile[column, row]
                is_finite &= np.isfinite(value)
                rows[packed, column] = min(max(value * scale[column], -FARTHEST), FARTHEST)
            finite[start + row] = is_finite
            packed += is_finite
    return packed
