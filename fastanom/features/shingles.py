"""A time series as shingles: each row together with the rows just before it, oldest first."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import as_strided

from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.rows import Rows
from fastanom.io.source import Piece, Request, Source
from fastanom.kernels.arrays import Matrix
from fastanom.kernels.tiles import Block


def no_rows_before(size: int, width: int) -> Matrix:
    """What comes before a series: missing values, so that its first shingles are incomplete."""
    return np.full((size - 1, width), np.nan)


def shingle(before: Matrix, block: Block) -> tuple[Block, Matrix]:
    """The shingles that end in the block's rows, and what comes before the next block."""
    if not len(before):
        return block, before
    series = np.concatenate([before, take_rows(block)])
    shape = (block.rows, before.size + series.shape[1])
    windows = as_strided(series, shape, (8 * series.shape[1], 8))
    return matrix_block(windows), series[block.rows :].copy()


def shingled(rows: Rows, size: int) -> Rows:
    """The same rows, in blocks with `size` times the columns."""
    if size == 1:
        return rows
    source = _Shingles(rows.source, rows.names, size)
    return rows._replace(source=source, names=source.names)


class _Shingles(Source):
    def __init__(self, series: Source, names: Sequence[str], size: int) -> None:
        self._series, self._columns, self._size = series, names, size
        lagged = (f"{name}[{-lag}]" for lag in reversed(range(size)) for name in names)
        self.schema = pa.schema([(name, pa.float64()) for name in lagged])
        self.rows, self.files = series.rows, series.files

    def pieces(self, request: Request) -> Iterator[Piece]:
        # Each chunk needs the end of the one before, so one thread reads them all.
        before = no_rows_before(self._size, len(self._columns))
        for piece in self._series.pieces(request._replace(numbers=self._columns)):
            for chunk in piece:
                block, before = shingle(before, chunk.block)
                yield from (
                    [part] for part in chunk._replace(block=block).split(request.chunk_rows)
                )
