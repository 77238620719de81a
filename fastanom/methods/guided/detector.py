"""`Guided`: the detector, and the ways in which it takes verdicts."""

from collections.abc import Callable, Iterable, Sized
from dataclasses import KW_ONLY
from typing import Any, Self, cast

import numpy as np

from fastanom.errors import FastanomError
from fastanom.estimator import also_takes_x, parameters
from fastanom.features.inputs import Inputs
from fastanom.io.atomic import PathLike
from fastanom.io.model_file import ModelFile
from fastanom.io.rows import Rows
from fastanom.io.source import Source
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats
from fastanom.kernels.tiles import Block
from fastanom.methods.auto.detector import Auto
from fastanom.methods.guided.gathering import Labels, gather
from fastanom.methods.guided.learning import learn_guide
from fastanom.methods.guided.model import Guide, GuidedModel
from fastanom.model import fitting, storage
from fastanom.model.detector import Detector
from fastanom.model.fitting import Fitted
from fastanom.model.model import Model
from fastanom.model.protocols import Method
from fastanom.model.scan import Mask
from fastanom.stats.labels import labels_in

# Gives reviewed rows, as blocks of the model's inputs, each with its verdicts.
Examples = Callable[[Inputs, int], Iterable[tuple[Block, Floats]]]


@parameters
class Guided(Detector):
    """`Auto`, which also learns from verdicts: 1 for an anomaly, 0 for fine, blank for unknown.

    Rows like the known anomalies rise, and rows like the cleared ones fall. A very strange row of
    a kind that nobody has judged is still flagged. Without any verdict, the scores are `Auto`'s.

    `fastanom.Detector` describes the parameters. Here `prepare` is true by default.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(1000, 3))
        >>> rows[:5] = rows[:5] / 10 + [1, 1, -1]
        >>> detector = Guided().fit(rows, [1] * 5 + [None] * 995)
        >>> detector.predict([[1, 1, -1], [-1, 1, 1], [0, 9, 0]]).tolist()
        [-1, 1, -1]
    """

    _: KW_ONLY
    prepare: bool = True

    method = "guided"
    scorer_type = Auto.scorer_type

    @also_takes_x
    def fit(self, data: Data, y: Any = None) -> Self:
        """Learn from the rows and from `y`: a verdict for each row, or the column that has them."""
        self.learn(open_source(data).replayable(), labels=y)
        return self

    def learn(
        self,
        source: Source,
        left_out: Iterable[str] = (),
        mask: Mask | None = None,
        labels: Any = None,
        examples: Examples | None = None,
    ) -> Model:
        """Fit, and return the model for the training rows, which gives them held-out scores."""
        plan, column = self.plan(), [labels] if isinstance(labels, str) else []
        source.require(column)
        fitted = fitting.fit(plan, source, [*left_out, *column], mask)
        if labels is not None or examples:
            inputs, settings = fitted.model.encoder.inputs, plan.settings
            if {*column} & {*inputs.needed}:
                raise FastanomError(f"{labels!r} is the label, so leave it out of columns and by.")
            reviewed = examples(inputs, settings.jobs) if examples else ()
            auto = fitted.model
            rows = gather(auto, source, _labels(labels, auto.rows), reviewed, settings)
            if len(rows.anomalies) or rows.cleared_count:
                fitted = learn_guide(auto, rows, settings)
        return self.adopt(fitted)._own_model

    def save(self, path: PathLike) -> None:
        guide = getattr(self.model_, "guide", None)
        storage.save(path, self.method, self._saved_params(), self.model_, guide=guide)

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        detector = super().from_file(file)
        if guide := file.record("guide", cast(type[Guide], Guide | None)):
            guide.check(len(detector.model_.encoder.owners))
            detector.adopt(Fitted(model := GuidedModel.of(detector.model_, guide), model))
        return detector

    def _method(self) -> Method:
        return Auto(**self.get_params())._method()


def _labels(y: Any, rows: int) -> Labels:
    if y is None:
        return Labels([], lambda chunk: np.full(chunk.block.rows, np.nan))
    if isinstance(y, str):
        return Labels([y], lambda chunk: labels_in(chunk, y))
    column = Rows(open_source({"y": y if isinstance(y, Sized) else np.asarray(y)}), [], 1)
    parts = column.map(lambda chunk: labels_in(chunk, "y"), "Reading the labels", ["y"])
    if len(labels := np.concatenate([np.empty(0), *parts])) != rows:
        raise FastanomError(
            f"There are {rows:,} rows and {len(labels):,} labels. Give one for each."
        )
    return Labels([], lambda chunk: labels[chunk.start :][: chunk.block.rows])
