"""The steps of every fit and scoring pass, and the hooks by which a method shapes them."""

import copy
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Generic, Self

import numpy as np
import pyarrow as pa

from fastanom.errors import (
    FastanomError,
    TooFewRowsError,
    check_choice,
    check_number,
    listing,
)
from fastanom.estimator import Estimator, Learned, check_seed, parameters
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.rows import Columns, Rows, bind_columns
from fastanom.io.source import Chunk, Source
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.tiles import Block
from fastanom.methods.notes import threshold_notes
from fastanom.methods.records import Fit, Fitted, M, Model
from fastanom.methods.training import Mergeable, Training
from fastanom.stats import thresholds
from fastanom.stats.sample import Reservoir
from fastanom.stats.thresholds import Threshold
from fastanom.threads import thread_count

_log = logging.getLogger(__name__)
_LONG_PASS_VALUES = 2**24


@parameters
class Settings(Estimator):
    """The parameters that every detector takes.

    Parameters:
        columns: The columns to use, by name or place. By default, every numeric one.
        alpha: The share of new rows, drawn like the training rows, to flag. By default 0.01.
        threshold: A number, which wins over `alpha`, or the rule that turns `alpha` into one.
        n_jobs: Threads. By default, the cores that this process may use.
        random_state: The seed of all sampling.
    """

    _: KW_ONLY
    columns: Columns = None
    alpha: float | None = None
    threshold: float | str | None = None
    n_jobs: int | None = None
    random_state: int | None = 0


class Steps(Settings, ABC, Generic[M]):
    """A detector as the file job and Spark drive it: on sources and chunks."""

    method: ClassVar[str]  # its name on the command line and in model files
    max_columns: ClassVar[int] = 100_000
    signed_parts: ClassVar[bool] = False  # a part's sign is a direction, and its size the blame
    _model_type: type[M]
    _rules: ClassVar[tuple[str, ...]] = ("empirical",)
    _conventional_limit: ClassVar[float | None] = None  # applies without `alpha` or `threshold`
    _samples_incomplete_rows: ClassVar[bool] = False

    model_ = Learned[M]()
    fitted_ = Learned[Fitted]()
    _own_scores: Floats | None = None  # of the training rows, where the fit scored them all

    def fit_columns(self, source: Source, names: Sequence[str]) -> Self:
        training = self.read_rows(self.new_training(source, names), source)
        if training.rows * len(names) > _LONG_PASS_VALUES:  # Learning can use what Arrow hoards.
            pa.default_memory_pool().release_unused()
        return self.learn(training, self._rows(source, names))

    def new_training(self, source: Source, names: Sequence[str], shard: int = 0) -> Training:
        """A training with no rows yet. Those of several shards can be merged."""
        self._check_params()
        if len(names) > self.max_columns:
            raise FastanomError(
                f"{type(self).__name__} takes up to {self.max_columns:,} columns, "
                f"and the input has {len(names):,}. Choose fewer."
            )
        width, seed = len(self._rows(source, names).names), check_seed(self.random_state)
        capacity = self._sample_size(width, source.rows)
        reservoir = Reservoir(width, capacity, seed, shard, not self._samples_incomplete_rows)
        return Training(names, source.array_width, reservoir)

    def read_rows(
        self, training: Training, source: Source, cutoff: float | None = None
    ) -> Training:
        """Make the one pass that a fit needs."""
        rows = self._rows(source, bind_columns(source, training.names, training.array_width))
        if cutoff is None:
            return training.read(rows, self._summarise)
        return training.read_below(rows, self._summarise, cutoff)

    def learn(self, training: Training, rows: Rows | None = None) -> Self:
        """Finish a fit. Without `rows` to read again, the training's sample stands for them."""
        if not training.rows:
            raise TooFewRowsError("The input has no rows to fit on.")
        if not len(training.sample.lots):
            empty = listing(rows.most_missing() if rows else ())
            raise TooFewRowsError(
                f"Each of the {training.rows:,} rows has a missing or infinite value, so there is "
                f"none to fit on. Leave out the emptiest columns{empty and ': '}{empty}."
            )
        fit = self._learn(training, rows or self._rows_of(training.sample.values))
        threshold = self._threshold(fit, training)
        notes = [*fit.notes, *threshold_notes(threshold, fit.own, self.alpha)]
        for note in notes:
            _log.info("%s", note)
        whole = len(fit.own) == training.rows and not self._samples_incomplete_rows
        self.model_, self._own_scores = fit.model, fit.own if whole else None
        self.fitted_ = Fitted(training.names, training.array_width, training.rows, threshold, notes)
        return self

    def columns_in(self, source: Source) -> Sequence[str]:
        """What this source calls the fitted columns."""
        fitted = self.fitted_
        return bind_columns(source, fitted.names, fitted.array_width)

    def bind(self, source: Source) -> Rows:
        return self._rows(source, self.columns_in(source))._replace(task_rows=self._task_rows())

    def score_chunk(self, chunk: Chunk, out: Floats, own: bool) -> dict[str, pa.Array]:
        """Fill in the scores, and return any further output columns.

        `own` says that the chunk comes from the very input that was just fitted.
        """
        if own and self._own_scores is not None:
            out[:] = self._own_scores[chunk.start :][: len(out)]
        else:
            self.model_.score(chunk.block, out)
        return {}

    def explain_rows(self, chunk: Chunk, rows: Integers, own: bool) -> Matrix:
        """The parts of the scores that `score_chunk` gives these rows of the chunk."""
        parts = np.empty((len(rows), len(self.fitted_.names)))
        self.model_.explain(matrix_block(take_rows(chunk.block, rows)), parts)
        return parts

    def model_only(self) -> Self:
        """A twin that scores the same, without what was kept for further learning."""
        twin = type(self)(**self.get_params())
        twin.fitted_, twin.model_ = self.fitted_, self.model_
        return twin

    def with_limit(self, limit: float) -> Self:
        """The same model with a fixed limit in place of its threshold."""
        twin, fitted = copy.copy(self).set_params(threshold=limit), self.fitted_
        twin._check_params()
        threshold = Threshold("fixed", math.nan, limit, limit, fitted.threshold.tail)
        twin.fitted_ = fitted._replace(threshold=threshold)
        return twin

    def count_column_flags(self, block: Block) -> Integers | None:
        """For a detector that judges each column alone: how many rows each column flags."""
        return None

    def details(self) -> dict[str, Any]:
        """Fitted figures for the summary, as plain JSON values."""
        return {}

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)

    # What a detector defines

    @abstractmethod
    def _learn(self, training: Training, rows: Rows) -> Fit[M]: ...

    def _check_params(self) -> None:
        if self.alpha is not None:
            check_number("alpha", self.alpha, 0, 1)
        if isinstance(self.threshold, str):
            check_choice(f"{type(self).__name__} threshold rule", self.threshold, self._rules)
        elif self.threshold is not None:
            check_number("threshold", self.threshold, -math.inf, math.inf)

    def _sample_size(self, width: int, rows: int | None) -> int:
        return thresholds.sample_size(self.alpha, width)

    def _summarise(self, block: Block) -> Mergeable | None:
        """A mergeable summary of one block, for a fit that needs more than the sample."""
        return None

    def _threshold(self, fit: Fit[M], training: Training) -> Threshold:
        if self._fixed_limit is not None:
            return thresholds.fixed(self._fixed_limit, fit.held_out)
        if self._conventional_limit is None or self._rate_is_asked:
            return thresholds.empirical(fit.held_out, fit.own, self.alpha)
        return thresholds.fixed(self._conventional_limit, fit.held_out, "conventional")

    def _task_rows(self) -> int | None:
        """For a slow model: the rows that it scores in a small part of a second."""
        return None

    def _rows(self, source: Source, names: Sequence[str]) -> Rows:
        return Rows(source, names, thread_count(self.n_jobs))

    # Shared by the above

    @property
    def _fixed_limit(self) -> float | None:
        return None if isinstance(self.threshold, str | None) else float(self.threshold)

    @property
    def _rate_is_asked(self) -> bool:
        """Where there is a conventional limit, this replaces it."""
        return self.alpha is not None or isinstance(self.threshold, str)

    def _rows_of(self, values: Matrix) -> Rows:
        return Rows.of(values, thread_count(self.n_jobs))

    def _score_values(self, model: Model, values: Matrix) -> Floats:
        """Score sampled rows on all threads."""
        return self._rows_of(values).fill(model.score, "Setting the limit")
