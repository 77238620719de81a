"""A hash of each row."""

import numpy as np

from fastanom.kernels import tiles
from fastanom.kernels.arrays import Floats
from fastanom.kernels.chance import random_bits
from fastanom.kernels.compile import kernel
from fastanom.kernels.tiles import Block
from fastanom.kernels.words import signed

_TILE_ROWS = 64


@kernel
def hash_rows(block: Block, out: Floats) -> None:
    """A 52-bit code for each row. Model files rely on it.

    Values count as float32, so that a row keeps its code on its way through a spreadsheet.
    """
    tile, states = tiles.new_tile(block.address.size, _TILE_ROWS), np.empty(_TILE_ROWS, np.uint64)
    for start in range(0, block.rows, _TILE_ROWS):
        count = tiles.gather(block, start, tile)
        states[:] = 0
        for column in range(len(tile)):
            for row in range(count):
                value = np.float32(tile[column, row] + 0.0)  # Adding 0 turns -0 into 0.
                bits = np.uint32(1) if np.isnan(value) else value.view(np.uint32)
                states[row] = random_bits(states[row], int(bits))
        for row in range(count):
            out[start + row] = signed(states[row] >> np.uint64(12))
