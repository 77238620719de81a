"""What users call on every detector, written once. A detector adds `_learn` and a model."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array
from fastanom.io.atomic import PathLike
from fastanom.io.model_file import ModelFile, write_model
from fastanom.io.rows import choose_columns
from fastanom.io.source import Source
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.methods.records import Fitted, M
from fastanom.methods.steps import Steps


class Detector(Steps[M]):
    """The base of all detectors."""

    # Fitting

    def fit(self, data: Data, y: Any = None) -> Self:
        """Learn from the rows and set `threshold_`. `y` is ignored."""
        source = open_source(data).replayable()
        return self.fit_columns(source, choose_columns(source, self.columns))

    def fit_score(self, data: Data) -> Floats:
        """Fit, and return the training rows' own scores."""
        source = open_source(data).replayable()
        return self.fit(source)._scores(source, own=True)

    def fit_predict(self, data: Data, y: Any = None) -> Integers:
        """Fit, and return -1 for the training rows above their own limit and 1 for the rest."""
        return self._signs(self.fit_score(data), self.fitted_.threshold.own_limit)

    # Scoring

    def anomaly_score(self, data: Data) -> Floats:
        """One score for each row. Higher is stranger, and NaN means a missing value."""
        return self._scores(open_source(data), own=False)

    def detect(self, data: Data) -> pa.Table:
        """`score` and `is_anomaly` for each row. Both are null where a value is missing."""
        return pa.table(verdicts(self.anomaly_score(data), self.threshold_))

    def p_value(self, data: Data) -> Floats:
        """The chance of a score this high, under the rule that set the threshold."""
        return self.fitted_.threshold.tail.probability(self.anomaly_score(data))

    def explain(self, data: Data) -> Matrix:
        """Rows × columns: each column's part in the score."""
        rows = self.bind(open_source(data))
        return rows.fill(self.model_.explain, "Explaining", self.n_features_in_)

    def predict(self, data: Data) -> Integers:
        """-1 for an anomaly and 1 for a normal row, as in scikit-learn."""
        return self._signs(self.anomaly_score(data), self.threshold_)

    def score_samples(self, data: Data) -> Floats:
        """The negated score, as in scikit-learn: lower is stranger."""
        return -self.anomaly_score(data)

    def decision_function(self, data: Data) -> Floats:
        """Negative for an anomaly, as in scikit-learn."""
        return self.threshold_ - self.anomaly_score(data)

    # What a fit leaves

    @property
    def threshold_(self) -> float:
        return self.fitted_.threshold.limit

    @property
    def offset_(self) -> float:
        return -self.threshold_

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        return np.array(self.fitted_.names, dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.fitted_.names)

    @property
    def notes_(self) -> list[str]:
        """What the fit found that the user should know, such as constant columns."""
        return self.fitted_.notes

    def save(self, path: PathLike) -> None:
        """Write a versioned, data-only file that `fastanom.load` opens."""
        write_model(path, self.method, self._saved_params(), fitted=self.fitted_, model=self.model_)

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        detector = cls(**file.params)
        detector._check_params()
        fitted, model = file.record("fitted", Fitted), file.record("model", cls._model_type)
        fitted.check(cls.max_columns)
        model.check(len(fitted.names))
        detector.fitted_, detector.model_ = fitted, model
        return detector

    def _scores(self, source: Source, own: bool) -> Floats:
        rows = self.bind(source)
        return rows.collect(lambda chunk, out: self.score_chunk(chunk, out, own), "Scoring")

    def _signs(self, scores: Floats, limit: float) -> Integers:
        if (unscored := np.flatnonzero(np.isnan(scores))).size:
            raise FastanomError(
                f"Row {unscored[0]:,} has {self._unscored_for()}, so it cannot be judged "
                f"({unscored.size:,} such rows in all). Use detect, which leaves them null."
            )
        return np.where(scores > limit, -1, 1)

    def _unscored_for(self) -> str:
        return "a missing value (NaN)"


def verdicts(scores: Floats, limit: float) -> dict[str, pa.Array]:
    scored = ~np.isnan(scores)
    return {"score": arrow_array(scores, scored), "is_anomaly": arrow_array(scores > limit, scored)}
