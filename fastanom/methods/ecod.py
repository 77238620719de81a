"""ECOD: outliers by empirical cumulative distributions (Li, Zhao, Hu and others, 2022)."""

from functools import cached_property
from typing import Self

import numpy as np

from fastanom.errors import TooFewRowsError
from fastanom.estimator import parameters
from fastanom.io.aligned import aligned_zeros
from fastanom.io.model_file import expect
from fastanom.io.rows import Rows
from fastanom.kernels import tails
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.tails import FAN, Tails
from fastanom.kernels.tiles import Block
from fastanom.methods.notes import constant_columns
from fastanom.model.detector import Detector
from fastanom.model.protocols import Fit, Method, Scorer, Training
from fastanom.records import record
from fastanom.stats.apart import Gap
from fastanom.threads import run_all, spans


@record
class TailScorer(Scorer):
    ordered: Matrix  # [column, rank]: each column of the sample, sorted on its own

    gap = Gap(1.17)  # The score is a logarithm, so its gaps are narrow.

    def score(self, block: Block, out: Floats) -> None:
        tails.score(block, self.tails, out)

    def explain(self, block: Block, out: Matrix) -> None:
        tails.explain(block, self.tails, out)

    @classmethod
    def from_state(cls, state: Self, width: int) -> Self:
        ordered = state.ordered
        expect(len(ordered) == width and ordered.size, "its columns are misshapen")
        rising = (ordered[:, 1:] >= ordered[:, :-1]).all()
        expect(rising and np.isfinite(ordered).all(), "its columns are not sorted")
        return state

    @cached_property
    def tails(self) -> Tails:
        (width, rows), levels = self.ordered.shape, [self.ordered]
        while levels[0].shape[1] >= FAN:
            levels.insert(0, levels[0][:, FAN - 1 :: FAN])
        starts = np.cumsum([0, *(FAN * (level.shape[1] // FAN + 1) for level in levels)])
        trees = aligned_zeros((width, starts[-1]))
        for start, stop, level in zip(starts, starts[1:], levels, strict=False):
            end = start + level.shape[1]
            trees[:, start:end], trees[:, end:stop] = level, np.inf
        at_median = [
            min(own.searchsorted(median, "right"), rows - own.searchsorted(median))
            for own, median in zip(self.ordered, self.ordered[:, rows // 2], strict=True)
        ]
        return Tails(trees, starts[:-1], rows, np.array(at_median), _surprisals(rows, 0))


@parameters
class ECOD(Detector):
    """Scores a row by adding up, over its columns, -log of the share of rows at least as extreme.

    A training row scores as in PyOD. A new row is compared with the training rows alone, so its
    score does not depend on the rows that come with it. Beyond a column's extremes the score
    keeps rising slowly. `fastanom.Detector` describes the parameters.

    Example:
        >>> ECOD().fit_score([[1], [2], [3], [4]]).round(3).tolist()
        [1.386, 0.693, 0.693, 1.386]
    """

    method = "ecod"
    scorer_type = TailScorer

    def _method(self) -> Method:
        return Method(_fit)


def _fit(training: Training) -> Fit:
    values, jobs = training.values, training.settings.jobs
    if len(values) < 2:
        raise TooFewRowsError("ECOD needs at least 2 usable rows, and there is 1.")
    ordered = np.empty(values.shape[::-1])

    def sort(span: tuple[int, int]) -> None:
        ordered[slice(*span)] = values[:, slice(*span)].T
        ordered[slice(*span)].sort()

    run_all(sort, spans(len(ordered), 8), jobs)
    scorer = TailScorer(ordered)
    without_own = scorer.tails._replace(surprisals=_surprisals(len(values), 1))
    held_out = Rows.of(values, jobs).fill(
        lambda block, out: tails.score(block, without_own, out), "Setting the limit"
    )
    constant = np.flatnonzero(ordered[:, 0] == ordered[:, -1])
    return Fit(scorer, held_out, notes=constant_columns(training.names, constant))


def _surprisals(rows: int, left_out: int) -> Floats:
    """For each count of rows in a tail. An empty tail counts as half a row."""
    return np.log((rows - left_out) / np.fmax(np.arange(rows + 1) - left_out, 0.5))
