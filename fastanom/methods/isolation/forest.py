"""Isolation Forest (Liu, Ting and Zhou, "Isolation Forest", 2008)."""

import math
from functools import partial

import numpy as np

from fastanom.errors import FastanomError, TooFewRowsError, check_integer
from fastanom.estimator import parameters
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.forests.fences import Extremes, RangeFences, build, find_extremes
from fastanom.kernels.forests.isolation_growth import Recipe
from fastanom.kernels.forests.trees import field_bits
from fastanom.methods.isolation.growing import average_lengths, grow_trees
from fastanom.methods.isolation.scorer import IsolationScorer
from fastanom.methods.notes import constant_columns
from fastanom.model.detector import Detector
from fastanom.model.protocols import Fit, Method, Settings, Training, sample_for_limit
from fastanom.stats.trees import MAX_TREES
from fastanom.threads import run_all, spans

MAX_SAMPLES = 2**20
MAX_ROWS_IN_ALL_TREES = 2**27

_DILUTION = 16  # A row that only one in so many trees holds scores like a new row.
_COLUMNS_PER_CALL = 256
_MOST_TRIMMED = 64


@parameters
class IsolationForest(Detector):
    """Scores a row by how few random cuts set it apart: 2^(-mean path length / c(n)).

    Parameters:
        n_estimators: The number of trees.
        max_samples: The rows that each tree is grown on, or all where there are fewer. As in
            scikit-learn, it may also be a share of the rows, or "auto" for 256.

    `fastanom.Detector` describes the other parameters.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(1000, 3))
        >>> IsolationForest().fit(rows).predict([[0, 0, 0], [0, 9, 0]]).tolist()
        [1, -1]
    """

    n_estimators: int = 100
    max_samples: int | float | str = 256

    method = "isolation-forest"
    scorer_type = IsolationScorer

    def _method(self) -> Method:
        trees = check_integer("n_estimators", self.n_estimators, 1, MAX_TREES)
        size = 256 if self.max_samples == "auto" else self.max_samples
        if isinstance(size, float | np.floating) and 0 < size <= 1:
            size = float(size)
        else:
            size = check_integer("max_samples", size, 2, MAX_SAMPLES)
        fit = partial(fit_forest, trees=trees, size=size)
        return Method(fit, partial(_sample_size, trees, size), refits_for_lone_rows=True)


def fit_forest(training: Training, trees: int, size: int | float) -> Fit:
    values, jobs = training.values, training.settings.jobs
    size = _tree_rows(size, training.rows_read)
    if len(values) < 3:
        raise TooFewRowsError(
            f"An Isolation Forest needs 3 usable rows, and the input has {len(values)}."
        )
    _check_size(trees, min(size, len(values)), values.shape[1])
    # The fences pass over a few extreme values, but many placeholders would set them far too wide.
    if (tamed := training.tamed()) is not values:
        tamed = np.where((tamed != values).sum(axis=0) > _trimmed(len(values)), tamed, values)
    fences, divisors, held_out_divisors = fence_in(tamed, jobs)
    average = average_lengths(min(size, len(values)))
    recipe = Recipe(training.settings.seed, np.flatnonzero(fences.unit), average)
    leave_out = len(values) < _DILUTION * size
    grown = grow_trees(values, recipe, trees, jobs, leave_out)
    scorer = IsolationScorer(grown.trees, grown.lengths, fences)
    own = training.score(scorer)
    held_out = own ** (divisors / held_out_divisors)
    if leave_out:
        held_out *= np.exp2(-grown.detours / (trees * average[-1] * held_out_divisors))
    notes = constant_columns(training.names, np.flatnonzero(fences.unit == 0))
    return Fit(scorer, held_out, own, notes)


def _tree_rows(size: int | float, rows: int) -> int:
    """`max_samples` as a count. A float is a share of the rows."""
    return size if isinstance(size, int) else min(max(int(size * rows), 2), MAX_SAMPLES)


def _sample_size(
    trees: int, size: int | float, width: int, rows: int | None, settings: Settings
) -> int:
    size = _tree_rows(size, rows or MAX_SAMPLES)
    _check_size(trees, min(size, rows or 0), width)
    return max(sample_for_limit(width, rows, settings), _DILUTION * size)


def _check_size(trees: int, size: int, width: int) -> None:
    if trees * size > (most := min(MAX_ROWS_IN_ALL_TREES, 2 ** field_bits(width))):
        raise FastanomError(
            f"n_estimators × max_samples is {trees * size:,}, and on {width:,} columns the limit "
            f"is {most:,}. Lower one of them."
        )


def _trimmed(rows: int) -> int:
    """The most values at each end of a column that its fences pass over."""
    return min(max(math.isqrt(rows) // 4, 1), _MOST_TRIMMED)


def fence_in(values: Matrix, jobs: int) -> tuple[RangeFences, Floats, Floats]:
    """The fences, and the divisor of each row's path: under them, and under those without it."""
    rows, width = values.shape
    shape = width, 2, 2 + _trimmed(rows)
    innermost = np.full((2, width), -np.inf)
    extremes = Extremes(np.full(shape, -np.inf), np.empty(shape, np.int64), innermost)
    runs = spans(width, _COLUMNS_PER_CALL)
    run_all(lambda run: find_extremes(values, *run, extremes), runs, jobs)
    fences, own, held_out = RangeFences(*np.empty((3, width))), np.ones(rows), np.ones(rows)
    build(extremes, fences, own, held_out)
    return fences, own, held_out
