"""Read a block a few columns at a time, for kernels that take each column alone."""

from fastanom.kernels.arrays import Matrix
from fastanom.kernels.compile import inline
from fastanom.kernels.tiles import Block, new_tile

TILE_ROWS = 17 * 64  # not a power of two, or a tile's columns would share their cache sets


@inline
def tile_for(block: Block) -> Matrix:
    """Make a tile for one column, or for enough columns to read rows in whole cache lines."""
    return new_tile(min(block.address.size, 32) if block.row_major else 1, TILE_ROWS)


@inline
def band_of(block: Block, first: int, tile: Matrix) -> Block:
    """Return the block's columns from `first` on, as many as fit the tile."""
    band = slice(first, first + len(tile))
    return Block(
        block.rows, block.address[band], block.stride[band], block.kind[band], block.row_major
    )
