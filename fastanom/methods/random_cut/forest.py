"""Robust Random Cut Forest, in batch and on a stream."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from typing import NamedTuple, Self

import numpy as np

from fastanom import progress
from fastanom.errors import (
    FastanomError,
    NotFittedError,
    TooFewRowsError,
    check_integer,
    check_number,
)
from fastanom.estimator import check_seed, parameters
from fastanom.io.atomic import PathLike
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.model_file import ModelFile
from fastanom.io.rows import Rows, choose_columns
from fastanom.io.shingles import no_rows_before, shingled
from fastanom.io.source import Request, Source
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.tiles import Block
from fastanom.methods.contract import Detector
from fastanom.methods.random_cut.stream import Stream, Streamed, stream_threshold
from fastanom.methods.random_cut.trees import CutTrees, forest_bytes, pack
from fastanom.methods.records import Fit, Fitted
from fastanom.methods.training import Training

MAX_BYTES = 2**33


class _Latest(NamedTuple):
    """The summary of a fit: its last shingle, if it has any."""

    rows: Matrix

    def merge(self, later: "_Latest") -> "_Latest":
        return later if len(later.rows) else self


@parameters
class RandomCutForest(Detector[CutTrees]):
    """Robust Random Cut Forest (Guha, Mishra, Roy and Schrijvers, 2016).

    The score is the collusive displacement that a row would have if it were inserted: its mean
    over the trees, and over all the cuts that the insertion could draw.

    Parameters:
        n_estimators: The number of trees.
        max_samples: The most rows that a tree holds.
        shingle_size: Judge each row of a time series together with the rows just before it.
        time_decay: In a stream, a row's weight in the samples falls by this share with each later
            row. By default 0.1 / `max_samples`; 0 samples the whole stream evenly.
    """

    n_estimators: int = 100
    max_samples: int = 256
    shingle_size: int = 1
    _: KW_ONLY
    time_decay: float | None = None

    method = "random-cut-forest"
    _model_type = CutTrees

    def stream(self, data: Data) -> Floats:
        """Score each row and then learn it, going on from the last `stream` or `fit` if any."""
        steps = self._stream(open_source(data), None, (), explain=False, every_limit=False)
        return np.concatenate([np.empty(0), *(step.scores for step in steps)])

    def stream_chunks(
        self,
        source: Source,
        names: Sequence[str] | None = None,
        keep: Sequence[str] = (),
        *,
        explain: bool = False,
    ) -> Iterator[Streamed]:
        """`stream` in bounded memory. The detector has learned the rows once this is exhausted.

        The limit is revised at fixed counts of rows, so flags do not depend on the chunks either.
        """
        return self._stream(source, names, keep, explain, every_limit=True)

    def save(self, path: PathLike) -> None:
        slim = copy.copy(self)
        slim.model_ = self.model_.without_boxes()
        Detector.save(slim, path)

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        detector = super().from_file(file)
        detector.model_ = detector.model_.with_boxes()
        return detector

    def with_limit(self, limit: float) -> Self:
        twin = super().with_limit(limit)
        twin.model_ = self.model_.copy()  # Either may stream on.
        return twin

    def bind(self, source: Source) -> Rows:
        rows = self._series(source)
        if not self.model_.seen:
            raise NotFittedError("The stream has had no complete row yet. Stream more rows first.")
        task_rows = self.model_.rows_per_task(source.rows, rows.jobs)
        return shingled(rows._replace(task_rows=task_rows), self.model_.shingle_size)

    def learn(self, training: Training, rows: Rows | None = None) -> Self:
        if 0 < training.rows < self.shingle_size:
            raise TooFewRowsError(
                f"The input has {training.rows:,} rows, too few for one shingle of "
                f"{self.shingle_size:,}. Choose a smaller shingle_size."
            )
        return super().learn(training, rows)

    def _learn(self, training: Training, rows: Rows) -> Fit[CutTrees]:
        values = training.sample.values
        model = self._new_model(training.summary.rows.reshape(self.shingle_size, -1)[1:])
        population = training.rows if len(values) == training.reservoir.capacity else len(values)
        sample = pack(matrix_block(values), np.empty(len(values)))
        held_out, own = model.grow(sample, population, rows.jobs)
        return Fit(model._replace(record=held_out), held_out, own)

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("n_estimators", self.n_estimators, 1, 10_000)
        check_integer("max_samples", self.max_samples, 2, 65_536)
        check_integer("shingle_size", self.shingle_size, 1, 10_000)
        if self.time_decay is not None:
            check_number("time_decay", self.time_decay, 0, 100, closed=True)

    def _unscored_for(self) -> str:
        cause = super()._unscored_for()
        return (
            cause if self.shingle_size == 1 else f"{cause} or too few rows before it for a shingle"
        )

    def _check_size(self, columns: int) -> None:
        self._check_params()
        width = columns * int(self.shingle_size)
        if (size := forest_bytes(int(self.n_estimators), int(self.max_samples), width)) > MAX_BYTES:
            raise FastanomError(
                f"{self.n_estimators:,} trees of {self.max_samples:,} rows with {width:,} values "
                f"each need {size / 2**30:,.1f} GiB, and the limit is {MAX_BYTES // 2**30} GiB. "
                "Lower n_estimators, max_samples or shingle_size, or choose fewer columns."
            )

    def _rows(self, source: Source, names: Sequence[str]) -> Rows:
        self._check_size(len(names))
        return shingled(super()._rows(source, names), self.shingle_size)

    def _sample_size(self, width: int, rows: int | None) -> int:
        return max(super()._sample_size(width, rows), 8 * int(self.max_samples))

    def _summarise(self, block: Block) -> _Latest:
        return _Latest(take_rows(block, np.arange(max(block.rows - 1, 0), block.rows)))

    def _new_model(self, before: Matrix) -> CutTrees:
        trees, capacity = int(self.n_estimators), int(self.max_samples)
        decay = 0.1 / capacity if self.time_decay is None else float(self.time_decay)
        return CutTrees.empty(trees, capacity, before, decay, check_seed(self.random_state))

    def _series(self, source: Source) -> Rows:
        """The fitted columns of a source, not yet in shingles."""
        return super()._rows(source, self.columns_in(source))

    def _stream(
        self,
        source: Source,
        names: Sequence[str] | None,
        keep: Sequence[str],
        explain: bool,
        every_limit: bool,
    ) -> Iterator[Streamed]:
        self._check_params()
        if self.__sklearn_is_fitted__():
            model, fitted, rows = self._resume(source, all_at_once=not every_limit)
        else:
            model, fitted, rows = self._begin(source, names)
        stream = Stream(model, fitted.threshold, self.alpha, self._fixed_limit, rows.jobs)
        size = min(model.task_rows, max(2**17 // model.width, 16)) if explain else model.task_rows
        done = 0
        for piece in source.pieces(Request(rows.names, keep, rows.jobs)):
            for chunk in (part for whole in piece for part in whole.split(size)):
                yield from stream.feed(chunk, explain, every_limit)
                done += chunk.block.rows
                progress.report("Streaming", done, source.rows)
        fitted = fitted._replace(rows=fitted.rows + done, threshold=stream.threshold)
        self.model_, self.fitted_ = stream.model, fitted._replace(notes=stream.notes())

    def _begin(self, source: Source, names: Sequence[str] | None) -> tuple[CutTrees, Fitted, Rows]:
        names = choose_columns(source, self.columns) if names is None else names
        self._check_size(len(names))
        model = self._new_model(no_rows_before(self.shingle_size, len(names)))
        threshold = stream_threshold(model, self.alpha, self._fixed_limit)
        fitted = Fitted(list(names), source.array_width, 0, threshold, [])
        return model, fitted, super()._rows(source, names)

    def _resume(self, source: Source, all_at_once: bool) -> tuple[CutTrees, Fitted, Rows]:
        """A copy of the trees does the learning, so that a failed call leaves no trace.

        Copying would be most of the work for a short input. If the caller takes that `all_at_once`,
        it is learned in place, on one thread so that Ctrl-C cannot part the trees.
        """
        rows = self._series(source)
        if all_at_once and source.rows is not None and source.rows <= self.model_.few_rows:
            return self.model_, self.fitted_, rows._replace(jobs=1)
        return self.model_.copy(), self.fitted_, rows
