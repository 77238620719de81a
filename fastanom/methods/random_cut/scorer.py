"""The scorer of a random cut forest: its trees, on scaled columns."""

from typing import NamedTuple, Self

import numpy as np

from fastanom.errors import NotFittedError
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.random_cut.rows import FARTHEST
from fastanom.kernels.tiles import Block
from fastanom.methods.random_cut.trees import CutState, CutTrees
from fastanom.model.protocols import Scorer
from fastanom.records import record
from fastanom.stats.apart import Gap


class ScaledCutState(NamedTuple):
    trees: CutState
    scale: Floats


@record
class CutScorer(Scorer):
    trees: CutTrees
    scale: Floats  # that each value of a shingle is multiplied by

    state_type = ScaledCutState
    gap = Gap(1.5)

    def score(self, block: Block, out: Floats) -> None:
        self.trees.score(self.scaled(block), out)

    def explain(self, block: Block, out: Matrix) -> None:
        self.trees.explain(self.scaled(block), out)

    def scaled(self, block: Block) -> Block:
        if (self.scale == 1).all():
            return block
        values = take_rows(block)
        with np.errstate(over="ignore"):
            scaled = (values * self.scale).clip(-FARTHEST, FARTHEST)
        return matrix_block(np.where(np.isinf(values), values, scaled))

    def state(self) -> ScaledCutState:
        return ScaledCutState(self.trees.state(), self.scale)

    @classmethod
    def from_state(cls, state: ScaledCutState, width: int) -> Self:
        trees = CutTrees.from_state(state.trees, state.trees.before.shape[1])
        is_valid = np.isfinite(state.scale).all() and (state.scale > 0).all()
        expect(is_valid and trees.width == len(state.scale) == width, "its scaling is not valid")
        return cls(trees, state.scale)

    def task_rows(self, rows: int | None, jobs: int) -> int:
        if not self.trees.seen:
            raise NotFittedError("The stream has had no complete row yet. Stream more rows first.")
        return self.trees.rows_per_task(rows, jobs)
