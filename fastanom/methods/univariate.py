"""Detectors that judge each column alone. A row's score is that of its most extreme column."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from fastanom.errors import TooFewRowsError, listing
from fastanom.estimator import parameters
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.columns.ranks import Question
from fastanom.kernels.columns.univariate import Ruler, Side, score_left_out
from fastanom.kernels.tiles import Block
from fastanom.methods.contract import Detector
from fastanom.methods.incremental import IncrementalDetector
from fastanom.methods.notes import constant_columns
from fastanom.methods.records import Fit
from fastanom.methods.training import Training
from fastanom.stats import thresholds
from fastanom.stats.columns import fences
from fastanom.stats.columns.fences import Fences, Robust
from fastanom.stats.columns.moments import ColumnMoments
from fastanom.stats.columns.quantiles import Answers, survey
from fastanom.stats.columns.table import QuantileMethod, ask

# The finite values; those without their lowest; and without their highest. Leaving out any value
# beyond the quartiles and the MAD moves them as far as leaving out the most extreme one does.
_TRIMS = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1]])
_FEW_COMPLETE = "Few rows are complete, so alpha and p-values go by the cells that rows have."


class Univariate(Detector[Fences]):
    """What the three rules share. Their fits leave out missing cells, not whole rows."""

    signed_parts = True
    _model_type = Fences
    _samples_incomplete_rows = True

    @property
    def lower_bounds_(self) -> Floats:
        """For each column, the value below which a row is flagged."""
        return self._bounds()[0]

    @property
    def upper_bounds_(self) -> Floats:
        """For each column, the value above which a row is flagged."""
        return self._bounds()[1]

    @property
    def scale_(self) -> Floats:
        """For each column, the distance that scores 1. It is 0 for a constant column."""
        return self.model_.ruler.scale.copy()

    def count_column_flags(self, block: Block) -> Integers:
        return self.model_.count_flags(block, self.threshold_)

    def details(self) -> dict[str, Any]:
        bounds = np.column_stack(self._bounds()).tolist()
        return {"bounds": dict(zip(self.fitted_.names, bounds, strict=True))}

    def _bounds(self) -> tuple[Floats, Floats]:
        return self.model_.bounds(self.threshold_)

    def _score_sample(
        self,
        training: Training,
        moments: ColumnMoments,
        ruler: Ruler,
        sides: tuple[Side, Side],
        squared: bool,
    ) -> Fit[Fences]:
        """Score the training's sample, as it is and with each row left out of the fit."""
        model, sample = Fences(ruler), training.sample.values
        notes = constant_columns(training.names, np.flatnonzero(ruler.scale == 0))
        held_out = self._rows_of(sample).collect(
            lambda chunk, out: score_left_out(chunk.block, *sides, squared, out),
            "Setting the limit",
        )
        if not self._rate_is_asked and (moments.count == training.rows).all():
            return Fit(model, held_out, np.empty(0), notes)
        own = self._score_values(model, sample)
        complete = np.isfinite(own)
        count = int(complete.sum())
        if not thresholds.can_resolve(self.alpha or thresholds.DEFAULT_ALPHA, count):
            finite = np.isfinite(sample)
            if 2 * count <= (begun := finite.any(axis=1)).sum():
                notes.append(_FEW_COMPLETE)
                filled = np.where(finite, sample, ruler.low)[begun]
                return Fit(model, held_out[begun], self._score_values(model, filled), notes)
        return Fit(model, held_out[complete], own, notes)

    def _learn_robustly(
        self, training: Training, rows: Rows, rule: Callable[[Answers], Robust], question: Question
    ) -> Fit[Fences]:
        _, moments, answers = survey(rows, question._replace(trims=_TRIMS))
        _require_values(training.names, moments)
        full, below, above = map(rule, answers)
        deviation = fences.mean_deviation(rows, moments, answers[0].median, full, below, above)
        with np.errstate(over="ignore"):
            whole = deviation * moments.count

        def side(robust: Robust, edge: Floats) -> Side:
            scale = robust.completed(whole / np.maximum(moments.count - 1, 1)).scale
            return Side(edge, scale, np.where(robust.tied, whole, np.inf))

        sides = side(below, below.ruler.low), side(above, above.ruler.high)
        return self._score_sample(
            training, moments, full.completed(deviation), sides, squared=False
        )


class ZScore(Univariate, IncrementalDetector[Fences]):
    """|x - mean| / std, with the divisor n. Without `alpha` or `threshold`, the limit is 3.

    `Settings` describes the parameters.
    """

    method = "zscore"
    _conventional_limit = fences.Z_LIMIT

    def _sample_size(self, width: int, rows: int | None) -> int:
        size = super()._sample_size(width, rows)
        return size if self._rate_is_asked else min(size, 10_000)

    def _summarise(self, block: Block) -> ColumnMoments:
        return ColumnMoments.of(block)

    def _learn(self, training: Training, rows: Rows) -> Fit[Fences]:
        moments: ColumnMoments = training.summary
        _require_values(training.names, moments)
        ruler, others = fences.z_score(moments), moments.count - 1
        with np.errstate(over="ignore"):
            whole = ruler.scale * np.sqrt(others)
        side = Side(ruler.low, ruler.scale * np.sqrt(others / moments.count), whole)
        return self._score_sample(training, moments, ruler, (side, side), squared=True)


class ModifiedZScore(Univariate):
    """0.6745 |x - median| / MAD (Iglewicz and Hoaglin, 1993). The conventional limit is 3.5.

    `Settings` describes the parameters.
    """

    method = "modified-zscore"
    _conventional_limit = fences.MODIFIED_Z_LIMIT

    def _learn(self, training: Training, rows: Rows) -> Fit[Fences]:
        question = Question(np.empty(0), weibull=False, mad=True)
        return self._learn_robustly(training, rows, fences.modified_z_score, question)


@parameters
class Tukey(Univariate):
    """The distance beyond the nearer quartile, in IQRs (Tukey, 1977). The usual limit is 1.5.

    `quantile_method` is NumPy's "linear" or "weibull". `Settings` describes the other parameters.
    """

    _: KW_ONLY
    quantile_method: QuantileMethod = "linear"

    method = "tukey"
    _conventional_limit = fences.TUKEY_LIMIT

    def _check_params(self) -> None:
        super()._check_params()
        self._question()

    def _learn(self, training: Training, rows: Rows) -> Fit[Fences]:
        return self._learn_robustly(training, rows, fences.tukey, self._question())

    def _question(self) -> Question:
        return ask(method=self.quantile_method, mad=False)


def _require_values(names: Sequence[str], moments: ColumnMoments) -> None:
    if empty := [names[column] for column in np.flatnonzero(moments.count == 0).tolist()]:
        raise TooFewRowsError(
            f"Every value is missing or infinite in {listing(empty)}, so there is nothing to fit. "
            "Leave out the columns that are empty."
        )
