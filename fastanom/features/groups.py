"""Each group's baseline: a centre and a spread for every number column."""

from dataclasses import field
from functools import cached_property

import numpy as np

from fastanom.features.codes import CodeTable
from fastanom.features.marginal import Marginal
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
    # As `table`, but the ends of each column's usual range. Empty if the model does not know them.
    usual: Matrix = field(default_factory=lambda: np.empty((0, 0)))
    residuals: list[Marginal] = field(default_factory=list)  # for each column, over all groups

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
        expect(self.usual.shape in ((0, 0), self.table.shape), "its usual ranges are misshapen")
        expect(len(self.residuals) in (0, len(columns)), "its residuals are misshapen")
        for marginal in self.residuals:
            marginal.check()
        valid = np.isfinite(self.table).all() and (self.table[:, 1::2] > 0).all()
        expect(valid and len(self.numbers) == len(self.codes), "a group's baseline is not valid")

    @cached_property
    def numbers(self) -> CodeTable:
        return CodeTable(self.codes)
