"""The detector: a thin scikit-learn facade over a method and the model that it fits."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom.errors import FastanomError, check_choice, check_flag, check_number, listing
from fastanom.estimator import Estimator, Learned, also_takes_x, check_seed, parameters
from fastanom.io.atomic import PathLike
from fastanom.io.model_file import ModelFile
from fastanom.io.rows import Columns
from fastanom.io.source import Source
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.model import fitting, storage
from fastanom.model.fitting import Fitted
from fastanom.model.model import Model, score_columns
from fastanom.model.protocols import BaseScorer, Method, Plan, Settings
from fastanom.model.scan import Mask
from fastanom.text import html_table, number
from fastanom.threads import thread_count

Frame = TypeVar("Frame")


@parameters
class Detector(Estimator, ABC):
    """What every detector offers. A subclass adds its own parameters and `_method`.

    Parameters:
        columns: The columns to use, by name or place. By default, every number column, and
            with `prepare` also text and times. Ids and other running columns are no features.
        by: One or several key columns, by name or place. Each number is then judged against the
            centre and the spread of its row's group.
        alpha: The share of new rows, drawn like the training rows, to flag. Without it and
            `threshold`, the rows that stand apart are flagged, and 1% of the rest.
        threshold: A number, which wins over `alpha`; "apart", to flag only the rows that stand
            apart; or the name of the rule that turns `alpha` into a number.
        prepare: Also use text, times and rare blanks, and rescale skewed amounts.
        batch: What one batch is, for the checks of a later one: "hour", "day", "week" or "file".
            By default a day if a clock spans a week, or else a file if there are seven.
        n_jobs: Threads. By default, the cores that this process may use.
        random_state: The seed of all sampling.

    Example:
        >>> detector = fa.ZScore(columns=["amount"]).fit({"amount": [40, 50, 60] * 20})
        >>> detector.detect({"amount": [55, 9000, None]})["is_anomaly"].to_pylist()
        [False, True, None]
    """

    _: KW_ONLY
    columns: Columns = None
    by: Columns = None
    alpha: float | None = None
    threshold: float | str | None = None
    prepare: bool = False
    batch: str | None = None
    n_jobs: int | None = None
    random_state: int | None = 0

    method: ClassVar[str]  # its name on the command line and in model files
    scorer_type: ClassVar[type[BaseScorer]]
    model_type: ClassVar[type[Model]] = Model

    model_ = Learned[Model]()
    _own_model = Learned[Model]()

    @abstractmethod
    def _method(self) -> Method:
        """Check the detector's own parameters, and bind them to its method."""

    @also_takes_x
    def fit(self, data: Data, y: Any = None) -> Self:
        """Learn from the rows, set `threshold_`, and return the detector. `y` is ignored."""
        self.learn(open_source(data).replayable())
        return self

    def fit_score(self, data: Data, y: Any = None) -> Floats:
        """Fit, and return the training rows' own scores."""
        source = open_source(data).replayable()
        return self.fit(source, y)._own_model.scores(source, self._jobs)

    @also_takes_x
    def fit_predict(self, data: Data, y: Any = None) -> Integers:
        """Fit, and return -1 for the training rows above their own limit and 1 for the rest."""
        return self._signs(self.fit_score(data, y), self._own_model.threshold.limit)

    def anomaly_score(self, data: Data) -> Floats:
        """One score for each row. Higher is stranger, and NaN means that the row is empty."""
        return self.model_.scores(open_source(data), self._jobs)

    def detect(self, data: Data) -> pa.Table:
        """An Arrow table of `score` and `is_anomaly`. Both are null for an empty row."""
        return pa.table(score_columns(self.anomaly_score(data), self.threshold_))

    def annotate(self, frame: Frame, explain: int = 3) -> Frame:
        """A copy of the frame, with `score`, `is_anomaly` and reasons beside its columns.

        Parameters:
            frame: A pandas or polars frame, or an Arrow table. It keeps its type and its index.
            explain: How many columns to name as the reasons for each flagged row.

        Example:
            >>> import pyarrow, fastanom
            >>> detector = fastanom.ZScore().fit({"amount": [40, 50, 60] * 20})
            >>> detector.annotate(pyarrow.table({"amount": [55, 9000]}))["why"].to_pylist()
            [None, 'amount is 9,000; it is usually 40 to 60.']
        """
        from fastanom.model.annotate import annotate  # It takes long to import.

        return annotate(self.model_, frame, explain, self._jobs)

    def p_value(self, data: Data) -> Floats:
        """The chance of a score this high, under the rule that set the threshold."""
        return self.model_.threshold.tail.probability(self.anomaly_score(data))

    def explain(self, data: Data) -> Matrix:
        """Rows × columns: the part that each of `feature_names_in_` has in the score."""
        return self.model_.explain(open_source(data), self._jobs)

    def drift(self, data: Data) -> pa.Table:
        """What has changed since the fit: an Arrow table with a row for each fitted column.

        `distance` is the largest change in a share of the rows, from 0 to 1. `drifted` says that
        a share lies clearly outside its range over the training batches, and `why` describes it.

        Example:
            >>> from fastanom import ZScore
            >>> detector = ZScore().fit({"delay": [5, -3, 40, 12, 0, 7] * 20})
            >>> detector.drift({"delay": [0] * 100})["why"][0].as_py()
            'delay is 0 throughout, though it varied in training.'
        """
        profile, inputs = self.model_.required_profile(), self.model_.encoder.inputs
        source = open_source(data)
        return profile.compare(
            profile.read(inputs.rows(source, self._jobs)), inputs.names_in(source)
        )

    @also_takes_x
    def predict(self, data: Data) -> Integers:
        """-1 for an anomaly and 1 for a normal row, as in scikit-learn."""
        return self._signs(self.anomaly_score(data), self.threshold_)

    @also_takes_x
    def score_samples(self, data: Data) -> Floats:
        """The negated score, as in scikit-learn: lower is stranger."""
        return -self.anomaly_score(data)

    @also_takes_x
    def decision_function(self, data: Data) -> Floats:
        """`threshold_` minus the score, which is negative for an anomaly, as in scikit-learn."""
        return self.threshold_ - self.anomaly_score(data)

    def with_alpha(self, alpha: float) -> Self:
        """Return a detector with the same model and another rate of flags, without a new fit.

        Parameters:
            alpha: The share of new rows, drawn like the training rows, to flag.

        Example:
            >>> detector = fa.ZScore().fit(np.arange(1000))
            >>> detector.with_alpha(0.1).threshold_ < detector.with_alpha(0.01).threshold_
            True
        """
        threshold = self.model_.threshold.with_alpha(check_number("alpha", alpha, 0, 1))
        rule = None if threshold.rule == "empirical" else threshold.rule
        return self._twin(self.model_.with_threshold(threshold), alpha=alpha, threshold=rule)

    def with_limit(self, limit: float | str) -> Self:
        """Return a detector with the same model and another threshold, without a new fit.

        Parameters:
            limit: The score above which to flag a row, or "apart" for the rows that stand apart.

        Example:
            >>> fa.ZScore().fit([40, 50, 60]).with_limit(5).threshold_
            5.0
        """
        threshold = self.model_.threshold
        if limit == "apart":
            if threshold.apart == math.inf:
                raise FastanomError(
                    "This model does not know which rows stand apart. Fit it again."
                )
            threshold = threshold.with_limit(threshold.apart, "apart")
        else:
            threshold = threshold.with_limit(check_number("threshold", limit, -math.inf, math.inf))
        return self._twin(self.model_.with_threshold(threshold), threshold=limit)

    def details(self) -> dict[str, Any]:
        """Figures of the fit, as the summary of a job has them."""
        return self.model_.details()

    def save(self, path: PathLike) -> None:
        """Write the fitted detector to a versioned, data-only file that `fastanom.load` opens.

        Parameters:
            path: The file to write. It appears whole or not at all.

        Example:
            >>> fa.ZScore().fit([40, 50, 60]).save("amounts.model")
        """
        storage.save(path, self.method, self._saved_params(), self.model_)

    @property
    def threshold_(self) -> float:
        """The score above which a new row is flagged."""
        return self.model_.threshold.limit

    @property
    def offset_(self) -> float:
        """The negated `threshold_`, which is scikit-learn's limit for `score_samples`."""
        return -self.threshold_

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The input columns that the model uses."""
        return np.array(self.model_.names, dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.model_.names)

    @property
    def notes_(self) -> list[str]:
        """What the fit found that the user should know, such as constant columns."""
        return self.model_.notes

    @property
    def batches_(self) -> dict[str, Any] | None:
        """The training batches' `unit` and `count`, and why some `failed` against the rest."""
        history = self.model_.profile and self.model_.profile.history
        if not (history and (volume := history.volume)):
            return None
        return {"unit": volume.unit, "count": volume.batches, "failed": history.failed}

    # The file job, Spark and `fastanom.load` drive a detector through the next five.

    @property
    def needs_order(self) -> bool:
        """Whether a row's score depends on the rows before it."""
        return False

    def plan(self) -> Plan:
        """The parameters, checked, in the form that a fit takes."""
        method, threshold = self._method(), self.threshold
        rule = limit = None
        if isinstance(threshold, str):
            rules = ("empirical", "apart", *method.rules)
            rule = check_choice(f"{type(self).__name__} threshold rule", threshold, rules)
        elif threshold is not None:
            limit = check_number("threshold", threshold, -math.inf, math.inf)
        alpha = None if self.alpha is None else check_number("alpha", self.alpha, 0, 1)
        prepare, seed = check_flag("prepare", self.prepare), check_seed(self.random_state)
        settings = Settings(
            self.columns, alpha, rule, limit, prepare, seed, self._jobs, self.by, self.batch
        )
        return Plan(type(self).__name__, method, settings)

    def learn(
        self, source: Source, left_out: Iterable[str] = (), mask: Mask | None = None
    ) -> Model:
        """Fit without the columns `left_out`, and return the model for the training rows."""
        return self.adopt(fitting.fit(self.plan(), source, left_out, mask))._own_model

    def adopt(self, fitted: Fitted) -> Self:
        self.model_, self._own_model = fitted.model, fitted.own_model
        return self

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        detector = cls(**file.params)
        model = storage.load(file, cls.scorer_type, detector.plan(), cls.model_type)
        return detector.adopt(Fitted(model, model))

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def _repr_html_(self) -> str:
        if not self.__sklearn_is_fitted__():
            return html_table(f"{self!r}, not fitted", [])
        model = self.model_
        facts = [
            ["Fitted on", f"{model.rows:,} rows"],
            ["Columns", listing(model.names, 20)],
            *([["Skipped", listing(model.skipped, 20)]] if model.skipped else []),
            ["Threshold", f"{number(model.threshold.limit)} ({model.threshold.rule})"],
        ]
        return html_table(repr(self), [*facts, *(["Note", note] for note in model.notes)])

    @property
    def _jobs(self) -> int:
        return thread_count(self.n_jobs)

    def _twin(self, model: Model, **params: Any) -> Self:
        return type(self)(**self.get_params() | params).adopt(Fitted(model, model))

    def _signs(self, scores: Floats, limit: float) -> Integers:
        if (unscored := np.flatnonzero(np.isnan(scores))).size:
            raise FastanomError(
                f"Row {unscored[0]:,} has too many missing values (NaN)"
                f"{' or too few rows before it' * self.needs_order}, so it cannot be judged "
                f"({unscored.size:,} such rows in all). Use detect, which leaves them null."
            )
        return np.where(scores > limit, -1, 1)
