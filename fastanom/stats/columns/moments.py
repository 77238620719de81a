"""Each column's own moments. A missing value in one column does not affect the others."""

from typing import Self

import numpy as np

from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.columns import moments as kernels
from fastanom.kernels.tiles import Block

_NO_VALUES = np.zeros((1, kernels.PLUS_INFINITE + 1))
_NO_VALUES[:, kernels.MEAN : kernels.MINUS_INFINITE] = np.nan


class ColumnMoments:
    """Moments of each column's finite values, or NaN where it has none. They can be merged."""

    def __init__(self, width: int) -> None:
        self.totals = _NO_VALUES.repeat(width, axis=0)

    @classmethod
    def of(cls, block: Block) -> Self:
        moments = cls(block.address.size)
        kernels.add_block(block, moments.totals)
        return moments

    def merge(self, other: "ColumnMoments") -> Self:
        kernels.merge(self.totals, other.totals)
        return self

    def select(self, columns: Integers) -> "ColumnMoments":
        part = ColumnMoments(0)
        part.totals = self.totals[columns]
        return part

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
        return self.totals[:, kernels.MEAN].copy()

    @property
    def std(self) -> Floats:
        """The standard deviation, with the divisor n. It is exactly 0 for a constant column."""
        return self.totals[:, kernels.STD].copy()

    @property
    def low(self) -> Floats:
        return self.totals[:, kernels.LOW].copy()

    @property
    def high(self) -> Floats:
        return self.totals[:, kernels.HIGH].copy()
