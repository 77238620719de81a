"""A few weighted rows that stand for many, and the histograms and quantiles of such rows."""

from typing import Any, NamedTuple

import numpy as np

from fastanom.io.blocks import slice_columns, take_rows
from fastanom.kernels.arrays import Array3D, Floats, Integers, Matrix
from fastanom.kernels.histograms import count_bins, thin_rows
from fastanom.kernels.tiles import Block


def thinned(start: int, length: int) -> tuple[Integers, Floats]:
    """Which of `length` rows from position `start` to count, and how many each stands for."""
    rows, weights = np.empty(length, np.int64), np.empty(length)
    count = thin_rows(start, length, rows, weights)
    return rows[:count], weights[:count]


class EmptyRows(NamedTuple):
    """About how many rows are blank throughout."""

    rows: float

    @classmethod
    def of(cls, block: Block, start: int) -> "EmptyRows":
        rows, weights = thinned(start, block.rows)
        blank = np.isnan(take_rows(slice_columns(block, 0, 1), rows)[:, 0])
        if not blank.any():
            return cls(0)
        return cls(weights[blank][np.isnan(take_rows(block, rows[blank])).all(axis=1)].sum())

    def merge(self, other: "EmptyRows") -> "EmptyRows":
        return EmptyRows(self.rows + other.rows)


def histograms(
    values: Matrix, weights: Floats, stops: Integers, cuts: Matrix
) -> Array3D[np.float64]:
    """Parts × columns × bins, for parts of the rows that end at `stops`. Blanks come last."""
    counts = np.zeros((len(stops), len(cuts), cuts.shape[1] + 2))
    count_bins(values, weights, stops, cuts, counts)
    return counts


def weighted_quantiles(values: Floats, weights: Floats, shares: Any) -> Any:
    """Values that occur, with the blanks left out. They are NaN if all are blank."""
    order = values.argsort()[: np.count_nonzero(values == values)]
    reached = np.append(0, weights[order].cumsum())
    places = reached.searchsorted(np.multiply(shares, reached[-1]))
    return np.append(np.nan, values[order])[places]
