"""A mergeable histogram for each column, which costs little however many rows there are."""

from typing import NamedTuple

import numpy as np

from fastanom.io.blocks import slice_columns, take_rows
from fastanom.kernels.arrays import Floats, Integers, Matrix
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


class Histograms(NamedTuple):
    """A histogram of each column. Its weights are whole, so merging in any order is exact."""

    counts: Matrix  # columns × bins; the last bin is for blanks
    ends: Matrix  # the least and the greatest value of each column
    squares: float  # the sum of the squared weights

    @classmethod
    def of(cls, block: Block, rows: Integers, weights: Floats, cuts: Matrix) -> "Histograms":
        counts, ends = np.zeros((len(cuts), cuts.shape[1] + 2)), np.empty((2, len(cuts)))
        ends[0], ends[1] = np.inf, -np.inf
        count_bins(block, rows, weights, cuts, counts, ends)
        return cls(counts, ends, float(np.square(weights).sum()))

    def merge(self, other: "Histograms") -> "Histograms":
        ends = np.maximum(self.ends, other.ends)
        np.minimum(self.ends[0], other.ends[0], out=ends[0])
        return Histograms(self.counts + other.counts, ends, self.squares + other.squares)

    @property
    def blank_shares(self) -> Floats:
        return self.counts[:, -1] / max(float(self.counts[0].sum()), 1)

    @property
    def effective_rows(self) -> float:
        """The size of a plain sample that would be as precise (Kish, 1965)."""
        return float(self.counts[0].sum()) ** 2 / max(self.squares, 1)
