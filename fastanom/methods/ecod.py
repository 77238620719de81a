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
from fastanom.kernels.arrays import Floats, Integers, Matrix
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
    ordered: Matrix  # [column, rank]: each column's quantiles, or all of its values
    counts: Floats  # A tail that holds i of those values stands for counts[i] training rows.

    gap = Gap(1.17)  # The score is a logarithm, so its gaps are narrow.

    def score(self, block: Block, out: Floats) -> None:
        tails.score(block, self.tails, out)

    def explain(self, block: Block, out: Matrix) -> None:
        tails.explain(block, self.tails, out)

    @classmethod
    def from_state(cls, state: Self, width: int) -> Self:
        ordered = state.ordered
        shaped = ordered.size and ordered.shape == (width, len(state.counts) - 1)
        expect(shaped and 1 < state.counts[-1] < np.inf, "its columns are misshapen")
        rising = (ordered[:, 1:] >= ordered[:, :-1]).all()
        expect(rising and np.isfinite(ordered).all(), "its columns are not sorted")
        return state

    @cached_property
    def tails(self) -> Tails:
        ordered, (width, rows) = self.ordered, self.ordered.shape
        marks = ordered.take([0, rows // 2, -1], axis=1)
        with np.errstate(over="ignore"):
            levels = [np.where(ordered < marks[:, [1]], np.nextafter(ordered, -np.inf), ordered)]
        while levels[0].shape[1] >= FAN:
            levels.insert(0, levels[0][:, FAN - 1 :: FAN])
        starts = np.cumsum([0, *(FAN * (level.shape[1] // FAN + 1) for level in levels)])
        trees = aligned_zeros((width, starts[-1]))
        for start, stop, level in zip(starts, starts[1:], levels, strict=False):
            end = start + level.shape[1]
            trees[:, start:end], trees[:, end:stop] = level, np.inf
        at_median = [
            min(own.searchsorted(median, "right"), rows - own.searchsorted(median))
            for own, median in zip(ordered, marks[:, 1], strict=True)
        ]
        return Tails(trees, starts[:-1], marks, np.array(at_median), _surprisals(self.counts, 0))


@parameters
class ECOD(Detector):
    """Scores a row by adding up, over its columns, -log of the share of rows at least as extreme.

    A training row scores as in PyOD, but beyond 50,000 rows the shares come from a sample. A new
    row is compared with the training rows alone, so its score does not depend on its batch.
    Beyond a column's extremes the score keeps rising slowly.

    `fastanom.Detector` describes the parameters.

    Example:
        >>> ECOD().fit_score([[1], [2], [3], [4]]).round(3).tolist()
        [1.386, 0.693, 0.693, 1.386]
    """

    method = "ecod"
    scorer_type = TailScorer

    def _method(self) -> Method:
        return Method(_fit, refits_for_lone_rows=True)


def _fit(training: Training) -> Fit:
    values, jobs = training.values, training.settings.jobs
    if len(values) < 2:
        raise TooFewRowsError("ECOD needs at least 2 usable rows, and there is 1.")
    ranks = _kept_ranks(len(values), is_sample=len(values) < training.rows_read / 2)
    ordered = np.empty((values.shape[1], len(ranks)))

    def sort(span: tuple[int, int]) -> None:
        (columns := values[:, slice(*span)].T.copy()).sort()
        ordered[slice(*span)] = columns[:, ranks]

    run_all(sort, spans(len(ordered), 8), jobs)
    scorer = TailScorer(ordered, np.r_[0, (ranks[:-1] + 1 + ranks[1:]) / 2, len(values)])
    without_own = scorer.tails._replace(surprisals=_surprisals(scorer.counts, 1))
    held_out = Rows.of(values, jobs).fill(
        lambda block, out: tails.score(block, without_own, out), "Setting the limit"
    )
    constant = np.flatnonzero(ordered[:, 0] == ordered[:, -1])
    return Fit(scorer, held_out, notes=constant_columns(training.names, constant))


def _kept_ranks(rows: int, is_sample: bool) -> Integers:
    """The ranks of the values that the model keeps of each column.

    That is all of them, unless the shares are only estimates from a sample. Then 4,095 are enough,
    and they fit in the cache. They thin out towards the median, so each share is right to 0.3%.
    """
    if not is_sample or rows < 2 * FAN**3:
        return np.arange(rows)
    half = FAN**3 // 2 - 1
    lower = np.arange(half) + ((rows // 2 - half) * (np.arange(half) / half) ** 3).astype(int)
    return np.r_[lower, rows // 2, rows - 1 - lower[::-1]]


def _surprisals(counts: Floats, left_out: int) -> Floats:
    """An empty tail counts as half a row."""
    return np.log((counts[-1] - left_out) / np.fmax(counts - left_out, 0.5))
