"""Isolation Forest (Liu, Ting and Zhou, "Isolation Forest", 2008)."""

from typing import Any

import numpy as np

from fastanom.detectors.contract import Detector, Fit
from fastanom.detectors.isolation.model import IsolationModel, average_lengths, grow_trees
from fastanom.detectors.notes import constant_columns
from fastanom.detectors.training import Training
from fastanom.errors import FastanomError, TooFewRowsError, check_integer
from fastanom.estimator import check_seed, parameters
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.forests.fences import Fences, find_extremes
from fastanom.kernels.forests.isolation_growth import Recipe
from fastanom.kernels.forests.trees import field_bits
from fastanom.kernels.tiles import LARGEST
from fastanom.stats.trees import MAX_TREES
from fastanom.threads import thread_count

MAX_SAMPLES = 2**20
MAX_ROWS_IN_ALL_TREES = 2**27

_DILUTION = 16  # A row that is in one tree of so many scores like a new row.
_FOLDS = 8
_FEWEST_TO_TRIM = 32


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
        model, extremes = self._grow(values, np.arange(len(values)))
        own = self._score_values(model, values)
        if len(values) < _DILUTION * int(self.max_samples):
            held_out = self._cross_scores(values, training.sample.lots)
        else:  # The trees hardly know any one row, but each fence rests on a few.
            without_them = model._replace(fences=_fences(values, extremes[:, 1:], len(values)))
            held_out, outermost = own.copy(), np.unique(extremes[:, :2])
            held_out[outermost] = self._score_values(without_them, values[outermost])
        notes = constant_columns(training.names, np.flatnonzero(model.fences.unit == 0))
        return Fit(model, held_out, own, notes)

    def _grow(self, values: Matrix, rows: Integers) -> tuple[IsolationModel, Integers]:
        """A forest, and the rows with each column's three lowest and three highest values."""
        extremes = np.full((2, 3, values.shape[1]), rows[0])
        for side, sign in zip(extremes, (-1.0, 1.0), strict=True):
            find_extremes(values, rows, sign, side)
        fences = _fences(values, extremes, len(rows))
        average = average_lengths(min(int(self.max_samples), len(rows)))
        recipe = Recipe(check_seed(self.random_state), rows, np.flatnonzero(fences.unit), average)
        grown = grow_trees(values, recipe, int(self.n_estimators), thread_count(self.n_jobs))
        return IsolationModel(*grown, fences), extremes

    def _cross_scores(self, values: Matrix, lots: Floats) -> Floats:
        """Each row's score from a forest that was grown without it."""
        folds, scores = np.argsort(lots) % _FOLDS, np.empty(len(values))
        for fold in range(min(_FOLDS, len(values))):
            model, _ = self._grow(values, np.flatnonzero(folds != fold))
            scores[folds == fold] = self._score_values(model, values[folds == fold])
        return scores


def _fences(values: Matrix, extremes: Integers, rows: int) -> Fences:
    """Around each column's range, less one value at each end, which may be the outlier itself.

    On Gaussian rows they stand 6 to 8 standard deviations out, whatever the number of rows.
    """
    (lowest, low), (highest, high) = values[extremes[:, :2], np.arange(values.shape[1])]
    trimmed = (low < high) & (rows >= _FEWEST_TO_TRIM)
    low, high = np.where(trimmed, low, lowest), np.where(trimmed, high, highest)
    with np.errstate(over="ignore"):
        span = np.minimum(high - low, LARGEST)
        margin = span * (0.5 + _FEWEST_TO_TRIM / rows)
        low, high = np.maximum(low - margin, -LARGEST), np.minimum(high + margin, LARGEST)
    return Fences(low, high, np.where(span / 8 > 0, span / 8, span))
