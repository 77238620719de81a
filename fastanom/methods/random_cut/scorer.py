"""The scorer of a random cut forest: its trees, on scaled columns."""

from typing import NamedTuple, Self

import numpy as np

from fastanom.errors import NotFittedError
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.tiles import Block
from fastanom.methods.random_cut.trees import CutState, CutTrees, pack
from fastanom.model.protocols import Scorer
from fastanom.records import record
from fastanom.stats.apart import Gap


class ScaledCutState(NamedTuple):
    trees: CutState
    scale: Floats
    opening: Matrix
    estimated_at: int


@record
class CutScorer(Scorer):
    trees: CutTrees
    scale: Floats  # that each value of a shingle is multiplied by
    opening: Matrix  # the shingles as they came, while a stream without a fit fills its trees
    estimated_at: int  # the stream's clock when the values that fill blanks were last estimated

    state_type = ScaledCutState
    gap = Gap(1.5)

    @classmethod
    def of(cls, trees: CutTrees, scale: Floats) -> Self:
        return cls(trees, scale, np.empty((0, len(scale))), trees.seen)

    @property
    def is_opening(self) -> bool:
        return len(self.opening) == self.trees.seen < self.trees.capacity

    def score(self, block: Block, out: Floats) -> None:
        rows, finite = pack(block, self.scale)
        out[finite], out[~finite] = self.trees.score(rows), np.nan

    def explain(self, block: Block, out: Matrix) -> None:
        out[:] = self.trees.explain(pack(block, self.scale)[0])

    def state(self) -> ScaledCutState:
        return ScaledCutState(self.trees.state(), self.scale, self.opening, self.estimated_at)

    @classmethod
    def from_state(cls, state: ScaledCutState, width: int) -> Self:
        plain, scale, opening, estimated_at = state
        trees = CutTrees.from_state(plain, plain.before.shape[1])
        is_valid = np.isfinite(scale).all() and (scale > 0).all()
        expect(is_valid and trees.width == len(scale) == width, "its scaling is not valid")
        expect(
            opening.shape[1] == width and not np.isinf(opening).any(), "its first rows are amiss"
        )
        expect(0 <= estimated_at <= trees.seen, "its clock is wrong")
        return cls(trees, scale, opening, estimated_at)

    def task_rows(self, rows: int | None, jobs: int) -> int:
        if not self.trees.seen:
            raise NotFittedError("The stream has had no row to learn yet. Stream more rows first.")
        return self.trees.rows_per_task(rows, jobs)
