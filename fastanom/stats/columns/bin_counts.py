"""The first pass over long columns, which takes their moments and counts them in fine bins."""

import threading
from collections import defaultdict
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.io.blocks import take_rows
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Array2D, Floats, Integers, Matrix
from fastanom.kernels.columns import bins
from fastanom.kernels.columns.bins import BINS, Grid
from fastanom.kernels.columns.ranks import Cells
from fastanom.kernels.tiles import Block
from fastanom.stats.columns.cells import empty_cells, subset
from fastanom.stats.columns.moments import ColumnMoments

_PILOT_ROWS = 64


class BinCounts(NamedTuple):
    rows: int
    moments: ColumnMoments
    grid: Grid
    counts: Array2D[np.int64]  # columns × bins

    def cells(self, column: int) -> Cells:
        """Return one column's counts as ranges of values."""
        cells, totals = empty_cells(BINS + 2), self.moments.totals[column]
        step, origin = self.grid.step[column], self.grid.origin[column]
        size = bins.bins_as_cells(self.counts[column], step, origin, totals, cells)
        return subset(cells, slice(size))


def count_in_bins(rows: Rows, grid: Grid) -> BinCounts:
    width = len(rows.names)
    # Counts add up alike in any order, so each thread keeps its own.
    by_thread: dict[int, Integers] = defaultdict(lambda: np.zeros((width, BINS), np.int64))

    def work(chunk: Chunk) -> tuple[int, ColumnMoments]:
        part = ColumnMoments(width)
        bins.count_bins(chunk.block, grid, part.totals, by_thread[threading.get_ident()])
        return chunk.block.rows, part

    count, moments = 0, ColumnMoments(width)
    for part_rows, part in rows.map(work, "Counting"):
        count += part_rows
        moments.merge(part)
    return BinCounts(count, moments, grid, reduce(np.ndarray.__iadd__, by_thread.values()))


def choose_grid(block: Block) -> Grid:
    """Size the bins from a few rows of a block. A poor guess costs time, but never exactness."""
    pilot = take_rows(block, np.linspace(0, block.rows - 1, _PILOT_ROWS).astype(np.int64)).T
    centre = _middle(pilot, np.isfinite(pilot), 0.0)
    with np.errstate(over="ignore"):
        deviations = np.abs(pilot - centre[:, None])
    usable = np.isfinite(deviations) & (deviations > 0)
    spread = _middle(deviations, usable, np.where(centre, np.abs(centre), 1.0))
    exponent = np.frexp(np.maximum(spread, np.abs(centre) * 2.0**-40))[1]
    step = np.maximum(np.ldexp(0.25 / bins.OCTAVE, exponent), 2.0**-1022)
    return Grid(step, np.floor(centre / step))


def _middle(values: Matrix, usable: NDArray[np.bool_], otherwise: Floats | float) -> Floats:
    """Return the median of each row's usable values, or `otherwise` where it has none."""
    count = usable.sum(axis=1)
    rising = np.sort(np.where(usable, values, np.inf))
    return np.where(count, rising[np.arange(len(values)), count // 2], otherwise)
