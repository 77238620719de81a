"""Each column's moments, cell by cell: a missing value in one column takes nothing from another."""

from typing import Self

import numpy as np

from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.columns import moments as kernels
from fastanom.kernels.tiles import Block


class ColumnMoments:
    """Mergeable. All figures but the counts of infinities are of the finite values."""

    def __init__(self, width: int) -> None:
        self.totals = np.zeros((width, kernels.PLUS_INFINITE + 1))

    @classmethod
    def of(cls, block: Block) -> Self:
        moments = cls(block.address.size)
        kernels.add_block(block, moments.totals)
        return moments

    def merge(self, other: "ColumnMoments") -> Self:
        kernels.merge(self.totals, other.totals)
        return self

    @property
    def count(self) -> Integers:
        return self.totals[:, kernels.COUNT].astype(np.int64)

    @property
    def infinite(self) -> tuple[Integers, Integers]:
        """How many values are -inf, and how many +inf."""
        minus, plus = self.totals[:, kernels.MINUS_INFINITE :].T.astype(np.int64)
        return minus, plus

    @property
    def mean(self) -> Floats:
        return self._figure(kernels.MEAN)

    @property
    def std(self) -> Floats:
        """With the divisor n. It is exactly 0 for a constant column."""
        return self._figure(kernels.STD)

    @property
    def low(self) -> Floats:
        return self._figure(kernels.LOW)

    @property
    def high(self) -> Floats:
        return self._figure(kernels.HIGH)

    def _figure(self, field: int) -> Floats:
        return np.where(self.totals[:, kernels.COUNT] > 0, self.totals[:, field], np.nan)
