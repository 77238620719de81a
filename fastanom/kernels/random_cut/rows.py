"""Copy rows into the form that the trees take: finite, in C order, and padded with zeros."""

import numpy as np

from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.compile import kernel
from fastanom.kernels.tiles import Block, gather, new_tile, settle_parts, settle_scores

FARTHEST = 1e300  # Larger values count as this, so that the sides of a box have a finite sum.
_TILE_ROWS = 32


@kernel
def pack_rows(block: Block, rows: Matrix, scores: Floats) -> int:
    """Copy and count the finite rows. Their scores become 0, and the others' NaN or infinite."""
    width, packed = block.address.size, 0
    tile = new_tile(width, _TILE_ROWS)
    for start in range(0, block.rows, _TILE_ROWS):
        count = gather(block, start, tile)
        scores[start : start + count] = 0
        settle_scores(tile, width, scores[start : start + count])
        for row in range(count):
            for column in range(width):
                rows[packed, column] = min(max(tile[column, row], -FARTHEST), FARTHEST)
            packed += np.isfinite(scores[start + row])
    return packed


@kernel
def fill_skipped(block: Block, parts: Matrix) -> None:
    """Fill in the parts of the rows that `pack_rows` skips."""
    tile = new_tile(block.address.size, _TILE_ROWS)
    for start in range(0, block.rows, _TILE_ROWS):
        settle_parts(tile, parts[start : start + gather(block, start, tile)])
