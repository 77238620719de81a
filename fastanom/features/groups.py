"""Each group's baseline: a centre and a spread for every number column."""

from functools import cached_property

import numpy as np

from fastanom.features.codes import CodeTable
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.groups import standardise
from fastanom.kernels.tiles import Block
from fastanom.records import record


@record
class Baselines:
    columns: Integers  # the inputs that are judged by their group
    codes: Floats  # of the groups
    table: Matrix  # for each group, and last for any other: each column's centre, then its spread

    def encode(self, block: Block, codes: Floats) -> Matrix:
        """Columns × rows: how many spreads each value lies above its group's centre."""
        out = np.empty((len(self.columns), block.rows))
        standardise(block, self.numbers.find(codes), self.table, out)
        return out

    def decode(self, codes: Floats, column: int, features: Floats) -> Floats:
        groups, place = self.numbers.find(codes).clip(min=-1), self.columns.searchsorted(column)
        with np.errstate(over="ignore"):
            return self.table[groups, 2 * place] + features * self.table[groups, 2 * place + 1]

    def check(self, columns: list[int]) -> None:
        shaped = self.table.shape == (len(self.codes) + 1, 2 * len(columns))
        expect(shaped and self.columns.tolist() == columns, "its groups are misshapen")
        valid = np.isfinite(self.table).all() and (self.table[:, 1::2] > 0).all()
        expect(valid and len(self.numbers) == len(self.codes), "a group's baseline is not valid")

    @cached_property
    def numbers(self) -> CodeTable:
        return CodeTable(self.codes)
