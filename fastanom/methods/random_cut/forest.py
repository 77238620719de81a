"""Robust Random Cut Forest (Guha, Mishra, Roy and Schrijvers, 2016), in batch and on a stream."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fastanom.errors import FastanomError, check_integer, check_number
from fastanom.estimator import parameters
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.model_file import ModelFile, expect
from fastanom.io.source import Source
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.tiles import Block
from fastanom.methods.neighbours.space import robust_space
from fastanom.methods.random_cut import shingles
from fastanom.methods.random_cut.opening import empty_model
from fastanom.methods.random_cut.scorer import CutScorer
from fastanom.methods.random_cut.stream import Stream, StreamingModel
from fastanom.methods.random_cut.trees import MAX_CAPACITY, CutTrees, forest_bytes, pack
from fastanom.model import fitting, storage
from fastanom.model.detector import Detector
from fastanom.model.fitting import Fitted
from fastanom.model.model import Model
from fastanom.model.ordered import OrderedModel
from fastanom.model.profiling import profile_of
from fastanom.model.protocols import Fit, Method, Settings, Training, sample_for_limit
from fastanom.model.scan import Mask, Scan
from fastanom.model.training import prepare

MAX_BYTES = 2**33


class _Shape(NamedTuple):
    """The forest's own parameters, checked."""

    trees: int
    capacity: int
    shingle_size: int
    decay: float

    def check_size(self, width: int) -> None:
        if (size := forest_bytes(self.trees, self.capacity, width)) > MAX_BYTES:
            raise FastanomError(
                f"{self.trees:,} trees of {self.capacity:,} rows with {width:,} values "
                f"each need {size / 2**30:,.1f} GiB, and the limit is {MAX_BYTES // 2**30} GiB. "
                "Lower n_estimators, max_samples or shingle_size, or choose fewer columns."
            )

    def sample_size(self, width: int, rows: int | None, settings: Settings) -> int:
        self.check_size(width)
        return max(sample_for_limit(width, rows, settings), 8 * self.capacity)

    def empty_trees(self, before: Matrix, seed: int) -> CutTrees:
        self.check_size(self.shingle_size * before.shape[1])
        seeds = np.random.SeedSequence(seed).generate_state(self.trees, np.uint64).view(np.uint64)
        return CutTrees.empty(seeds, self.capacity, before, self.decay)


class _LastShingle(NamedTuple):
    """The summary of a fit: its last shingle, if it has any, from which a stream can go on."""

    rows: Matrix

    @classmethod
    def of(cls, block: Block) -> "_LastShingle":
        return cls(take_rows(block, np.arange(max(block.rows - 1, 0), block.rows)))

    def merge(self, later: "_LastShingle") -> "_LastShingle":
        return later if len(later.rows) else self

    def select(self, columns: Integers) -> "_LastShingle":
        return _LastShingle(self.rows.take(columns, axis=1))


@parameters
class RandomCutForest(Detector):
    """Scores a row by how many rows it would displace if it were inserted into random trees.

    The score is the mean over the trees, and over all the cuts that the insertion could draw.

    Parameters:
        n_estimators: The number of trees.
        max_samples: The most rows that a tree holds.
        shingle_size: Judge each row of a time series together with the rows just before it.
        time_decay: In a stream, a row's weight in the samples falls by this share with each later
            row. By default 0.1 / `max_samples`; 0 samples the whole stream evenly.

    `fastanom.Detector` describes the other parameters.

    Example:
        >>> int(RandomCutForest().stream([1, 2, 1, 2, 1, 2, 50, 1]).argmax())
        6
    """

    n_estimators: int = 100
    max_samples: int = 256
    shingle_size: int = 1
    _: KW_ONLY
    time_decay: float | None = None

    method = "random-cut-forest"
    scorer_type = CutScorer

    def stream(self, data: Data) -> Floats:
        """Score each row and then learn it, going on from the last `stream` or `fit` if any."""
        source = open_source(data)
        stream = self.open_stream(source, (), at_once=True)
        scores = [scored.scores for scored in stream.read(source, (), False, every_limit=False)]
        self.adopt(Fitted(stream.model, stream.model))
        return np.concatenate([np.empty(0), *scores])

    @property
    def needs_order(self) -> bool:
        if self.__sklearn_is_fitted__():
            return isinstance(self.model_, OrderedModel)
        return self.shingle_size != 1

    def _method(self) -> Method:
        shape = self._shape()
        summarise = _LastShingle.of if shape.shingle_size > 1 else None
        return Method(
            partial(_fit, shape),
            shape.sample_size,
            summarise,
            refits_for_lone_rows=True,
            is_for_series=shape.shingle_size > 1,
        )

    def learn(
        self, source: Source, left_out: Iterable[str] = (), mask: Mask | None = None
    ) -> Model:
        """With shingles, one pass chooses the series' columns, and a second fits their shingles."""
        plan, size = self.plan(), self._shape().shingle_size
        if size == 1:
            return super().learn(source, left_out, mask)
        shingles.check_settings(settings := plan.settings)
        scan = Scan(plan, source, left_out).read(source, mask)
        prepared = prepare(scan, None, None)
        inputs = prepared.encoder.inputs
        table = shingles.WholeShingles(source, inputs, size, scan.rows, settings.jobs)
        wide = fitting.fit(plan._replace(settings=settings._replace(columns=None)), table, (), mask)
        model = shingles.of_series(wide.model, inputs)
        model = replace(model, rows=scan.rows, skipped=prepared.skipped)
        profiled = replace(model, profile=profile_of(scan, prepared))
        own_model = model.with_threshold(wide.own_model.threshold)
        return self.adopt(Fitted(profiled, own_model))._own_model

    def _shape(self) -> _Shape:
        trees = check_integer("n_estimators", self.n_estimators, 1, 10_000)
        capacity = check_integer("max_samples", self.max_samples, 2, MAX_CAPACITY)
        shingle_size = check_integer("shingle_size", self.shingle_size, 1, 10_000)
        decay = 0.1 / capacity if self.time_decay is None else self.time_decay
        return _Shape(
            trees, capacity, shingle_size, check_number("time_decay", decay, 0, 100, closed=True)
        )

    def open_stream(self, source: Source, left_out: Iterable[str], at_once: bool = False) -> Stream:
        """A copy of the trees does the learning, so that a failed call leaves no trace.

        Copying would be most of the work for a short input. If the caller takes that `at_once`,
        it is learned in place, on one thread so that Ctrl-C cannot stop between two trees.
        """
        plan = self.plan()
        if not self.__sklearn_is_fitted__():
            shape = self._shape()
            if shape.shingle_size > 1:
                shingles.check_settings(plan.settings)
            empty_trees = partial(shape.empty_trees, seed=plan.settings.seed)
            model = empty_model(plan.settings, source, left_out, shape.shingle_size, empty_trees)
            return Stream(model, plan.settings)
        scorer: Any = shingles.of_shingles(self.model_).scorer
        is_short = source.rows is not None and source.rows <= scorer.trees.few_rows
        if at_once and is_short and not scorer.is_opening:
            return Stream(self.model_, plan.settings._replace(jobs=1))
        return Stream(_with_own_trees(self.model_), plan.settings)

    def streaming_model(self, source: Source, left_out: Iterable[str], explain: bool) -> Model:
        stream = self.open_stream(source, left_out)
        fields = {name: getattr(stream.model, name) for name in Model.__dataclass_fields__}
        return StreamingModel(
            **fields, stream=stream, explains=explain, adopt=lambda m: self.adopt(Fitted(m, m))
        )

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        if not file.has_record("scorer", shingles.ShingleState):
            detector = super().from_file(file)
            scorer: Any = detector.model_.scorer
            expect(scorer.trees.shingle_size == 1, "its shingles are amiss")
            return detector
        detector = cls(**file.params)
        model = storage.load(file, shingles.ShingleScorer, detector.plan(), OrderedModel)
        return detector.adopt(Fitted(model, model))

    def _twin(self, model: Model, **params: Any) -> Self:
        return super()._twin(_with_own_trees(model), **params)  # Either may stream on.


def _with_own_trees(model: Model) -> Model:
    wide: Any = shingles.of_shingles(model)
    wide = replace(wide, scorer=replace(wide.scorer, trees=wide.scorer.trees.copy()))
    return replace(shingles.of_series(wide, model.encoder.inputs), profile=model.profile)


def _fit(shape: _Shape, training: Training) -> Fit:
    values, size = training.values, shape.shingle_size
    columns = values.shape[1] // size
    before = training.summary().rows.reshape(size, -1)[1:] if size > 1 else np.empty((0, columns))
    trees = shape.empty_trees(before, training.settings.seed)
    # A column is cut in proportion to its range, so its units would decide how much it counts.
    space, cleaned = robust_space(training)
    scale = np.tile(space.scale[-columns:], size) if columns > 1 else np.ones(size)
    # Gross errors stay out of the trees, where many of them would pass for a cluster.
    usual = np.flatnonzero(np.all(cleaned == values, axis=1))
    usual = usual if 2 * len(usual) > len(values) else np.arange(len(values))
    is_whole = len(values) < shape.sample_size(values.shape[1], None, training.settings)
    sample = pack(matrix_block(values), scale)[0]
    population = len(usual) if is_whole else training.rows_read
    held_out, own = trees.grow(sample, usual, population, training.settings.jobs)
    return Fit(CutScorer.of(trees._replace(record=held_out), scale), held_out, own)
