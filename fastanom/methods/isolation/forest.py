"""Isolation Forest (Liu, Ting and Zhou, "Isolation Forest", 2008)."""

import math
from typing import Any

import numpy as np

from fastanom.errors import FastanomError, TooFewRowsError, check_integer
from fastanom.estimator import check_seed, parameters
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.forests.fences import Extremes, RangeFences, build, find_extremes
from fastanom.kernels.forests.isolation import Isolation, finish_scores
from fastanom.kernels.forests.isolation_growth import Recipe
from fastanom.kernels.forests.trees import field_bits
from fastanom.methods.contract import Detector
from fastanom.methods.isolation.model import IsolationModel, average_lengths, grow_trees
from fastanom.methods.notes import constant_columns
from fastanom.methods.records import Fit
from fastanom.methods.training import Training
from fastanom.stats.trees import MAX_TREES
from fastanom.threads import run_all, spans, thread_count

MAX_SAMPLES = 2**20
MAX_ROWS_IN_ALL_TREES = 2**27

_DILUTION = 16  # A row that is in one tree of so many scores like a new row.
_COLUMNS_PER_CALL, _FEW_VALUES = 256, 2**18
_MOST_TRIMMED = 64  # values at each end of a column


@parameters
class IsolationForest(Detector[IsolationModel]):
    """Scores a row by how few random cuts set it apart: 2^(-mean path length / c(n)).

    Parameters:
        n_estimators: Trees.
        max_samples: The rows that each tree is grown on, or all where there are fewer.
    """

    n_estimators: int = 100
    max_samples: int = 256

    method = "isolation-forest"
    _model_type = IsolationModel

    def details(self) -> dict[str, Any]:
        return {"trees": self.model_.trees.roots.size - 1, "nodes": self.model_.lengths.size}

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("n_estimators", self.n_estimators, 1, MAX_TREES)
        check_integer("max_samples", self.max_samples, 2, MAX_SAMPLES)

    def _sample_size(self, width: int, rows: int | None) -> int:
        drawn = int(self.n_estimators) * min(int(self.max_samples), rows or MAX_SAMPLES)
        if drawn > (most := min(MAX_ROWS_IN_ALL_TREES, 2 ** field_bits(width))):
            raise FastanomError(
                f"n_estimators × max_samples is {drawn:,}, and on {width:,} columns the limit is "
                f"{most:,}. Lower one of them."
            )
        return max(super()._sample_size(width, rows), _DILUTION * int(self.max_samples))

    def _task_rows(self) -> int | None:
        trees = int(self.n_estimators)
        slow = trees * max(int(self.max_samples), 256) > 2**16
        return max(2**22 // trees, 512) if slow else None

    def _rows_of(self, values: Matrix) -> Rows:
        return super()._rows_of(values)._replace(task_rows=self._task_rows())

    def _learn(self, training: Training, rows: Rows) -> Fit[IsolationModel]:
        values = training.sample.values
        if len(values) < 3:
            raise TooFewRowsError(
                f"An Isolation Forest needs 3 complete rows, and the input has {len(values)}."
            )
        trees, size, jobs = int(self.n_estimators), int(self.max_samples), thread_count(self.n_jobs)
        fences, divisors, held_out_divisors = fence_in(values, jobs)
        average = average_lengths(min(size, len(values)))
        recipe = Recipe(check_seed(self.random_state), np.flatnonzero(fences.unit), average)
        leave_out = len(values) < _DILUTION * size
        grown = grow_trees(values, recipe, trees, jobs, leave_out)
        model = IsolationModel(grown.trees, grown.lengths, fences)
        if grown.totals.size:
            finish_scores(Isolation(*model), grown.totals, own := divisors.copy())
        else:
            own = self._score_values(model, values)
        held_out = own ** (divisors / held_out_divisors)
        if leave_out:
            held_out *= np.exp2(-grown.detours / (trees * average[-1] * held_out_divisors))
        notes = constant_columns(training.names, np.flatnonzero(fences.unit == 0))
        return Fit(model, held_out, own, notes)


def fence_in(values: Matrix, jobs: int) -> tuple[RangeFences, Floats, Floats]:
    """The fences, and the divisor of each row's path: under them, and under those without it."""
    rows, width = values.shape
    shape = width, 2, 2 + min(max(math.isqrt(rows) // 4, 1), _MOST_TRIMMED)
    innermost = np.full((2, width), -np.inf)
    extremes = Extremes(np.full(shape, -np.inf), np.empty(shape, np.int64), innermost)
    runs = spans(width, _COLUMNS_PER_CALL if values.size > _FEW_VALUES else width)
    run_all(lambda run: find_extremes(values, *run, extremes), runs, jobs)
    fences, own, held_out = RangeFences(*np.empty((3, width))), np.ones(rows), np.ones(rows)
    build(extremes, fences, own, held_out)
    return fences, own, held_out
