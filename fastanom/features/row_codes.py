"""Recognise a row, wherever it comes from, by a hash of its input columns."""

from functools import cached_property
from typing import Self

import numpy as np

from fastanom.features.codes import CodeTable
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats
from fastanom.kernels.row_codes import hash_rows
from fastanom.kernels.tiles import Block
from fastanom.records import record


@record
class ByCode:
    """A number for each of some rows, which are known by their codes."""

    codes: Floats
    numbers: Floats

    @classmethod
    def of(cls, codes: Floats, numbers: Floats) -> Self:
        """Of several rows with one code, the first counts."""
        distinct, firsts = np.unique(codes, return_index=True)
        return cls(distinct, numbers[firsts])

    def replaced(self, codes: Floats, numbers: Floats) -> Floats:
        """Replace, in place, the numbers of the rows whose code is known."""
        places = self._table.find(codes)
        numbers[places >= 0] = self.numbers[places[places >= 0]]
        return numbers

    def check(self) -> None:
        expect(len(self._table) == len(self.numbers), "its known rows are misshapen")

    @cached_property
    def _table(self) -> CodeTable:
        return CodeTable(self.codes)


def row_codes(block: Block) -> Floats:
    hash_rows(block, codes := np.empty(block.rows))
    return codes
