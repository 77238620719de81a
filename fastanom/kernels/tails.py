"""How far in its column's tail each value lies, by a 16-way search of the sorted column."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd, tiles
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.tiles import Block

FAN = 16
_TILE_VALUES = 2**14
_TAIL_INDEX = 2  # of the power law that continues a column beyond its extremes


class Tails(NamedTuple):
    """Each column as a search tree, whose last level is the sorted column.

    Any other level holds the last of each `FAN` values of the next. Infinities pad each level.
    Values below the median are lowered by one bit, so that counting the values below a row's
    takes in its ties there, and leaves them to the upper tail elsewhere.
    """

    trees: Matrix  # [column, place]
    levels: Integers  # where each begins
    marks: Matrix  # [column]: its least value, its median and its greatest value
    at_median: Integers  # for each column, the rows in the smaller tail of its median
    surprisals: Floats  # of each count of rows in a tail


@kernel
def score(block: Block, tails: Tails, out: Floats) -> None:
    tile, ranks = _room(block)
    for start in range(0, block.rows, tile.shape[1]):
        scores = out[start : start + tiles.gather(block, start, tile)]
        scores[:] = 0.0
        for column in range(len(tile)):
            _add_surprisals(tails, column, tile[column], ranks, scores)


@kernel
def explain(block: Block, tails: Tails, out: Matrix) -> None:
    tile, ranks = _room(block)
    parts = np.empty(tile.shape[1])
    for start in range(0, block.rows, tile.shape[1]):
        count = tiles.gather(block, start, tile)
        for column in range(len(tile)):
            parts[:] = 0.0
            _add_surprisals(tails, column, tile[column], ranks, parts[:count])
            for row in range(count):
                out[start + row, column] = parts[row]


@helper
def _room(block: Block) -> tuple[Matrix, Integers]:
    rows = 8 * max(min(_TILE_VALUES // block.address.size, block.rows) // 8, 1)
    return tiles.new_tile(block.address.size, rows), np.empty(rows, np.int64)


@inline
def _add_surprisals(
    tails: Tails, column: int, values: Floats, ranks: Integers, out: Floats
) -> None:
    """One level at a time for all the values, so that their cache misses overlap."""
    tree, rows, marks = tails.trees[column], tails.surprisals.size - 1, tails.marks[column]
    low, median, high = marks[0], marks[1], marks[2]
    ranks[:] = 0
    for level in tails.levels:
        for row in range(out.size):
            node = simd.load(tree, np.uint64(level + FAN * ranks[row]), FAN)
            ranks[row] = FAN * ranks[row] + simd.count(node < simd.splat(values[row], FAN))
    for row in range(out.size):
        value = values[row]
        count = simd.choose(value < median, ranks[row], rows - ranks[row])
        count = simd.choose(value == median, tails.at_median[column], count)
        out[row] += tails.surprisals[np.uint64(count)]
        if not low <= value <= high:
            out[row] += _beyond(value, low if value < low else high, median)


@inline
def _beyond(value: float, edge: float, median: float) -> float:
    """What a value beyond a column's extreme adds. It is finite if the value is."""
    reach = max(abs(edge / 2 - median / 2), 1e-9 * abs(edge), 1e-300)
    return _TAIL_INDEX * (np.log(abs(value / 2 - edge / 2) / 2 + reach / 2) - np.log(reach / 2))
