"""Methods that judge each column alone. A row's score is that of its most extreme column."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np

from fastanom.estimator import parameters
from fastanom.features.gaussian import Gaussian
from fastanom.io.model_file import expect
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.columns import univariate
from fastanom.kernels.columns.ranks import Question
from fastanom.kernels.columns.univariate import Ruler, Side
from fastanom.kernels.tiles import Block
from fastanom.methods.notes import constant_columns
from fastanom.model.detector import Detector
from fastanom.model.incremental import Incremental
from fastanom.model.protocols import Fit, Method, Scorer, Settings, Training, sample_for_limit
from fastanom.records import record
from fastanom.stats.apart import Gap
from fastanom.stats.columns import fences
from fastanom.stats.columns.fences import Robust
from fastanom.stats.columns.moments import ColumnMoments
from fastanom.stats.columns.quantiles import Answers, survey
from fastanom.stats.columns.table import QuantileMethod, ask

# The quantiles are taken three times: of the finite values, without their lowest, and without their
# highest. Leaving out any value beyond the quartiles moves them as far as leaving out an extreme.
_TRIMS = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1]])
_PIECE = 1000.0  # fences that no feature of a text or a time column passes


@record
class ColumnScorer(Scorer):
    ruler: Ruler

    signed_parts = True
    gap = Gap(offset=0.5)  # Tukey's score is 0 for the middle half of the values.

    def score(self, block: Block, out: Floats) -> None:
        univariate.score(block, self.ruler, out)

    def explain(self, block: Block, out: Matrix) -> None:
        univariate.explain(block, self.ruler, out)

    @classmethod
    def from_state(cls, state: Self, width: int) -> Self:
        low, high, scale = state.ruler
        expect(low.size == high.size == scale.size == width, "it does not match its columns")
        expect(np.isfinite(state.ruler).all(), "it holds a figure that is not finite")
        expect((low <= high).all() and (scale >= 0).all(), "its fences are inside out")
        return state

    def details(self, names: Sequence[str], limit: float) -> dict[str, Any]:
        pairs = np.column_stack(fences.bounds(self.ruler, limit)).tolist()
        return {"bounds": {name: pair for name, pair in zip(names, pairs, strict=True) if name}}

    def count_flags(self, block: Block, limit: float) -> Integers:
        return fences.tally(block, self.ruler, limit)[0]


class Univariate(Detector):
    """The fitted attributes of the three rules. With `prepare` they are those of the features."""

    scorer_type: ClassVar[type[Scorer]] = ColumnScorer

    @property
    def lower_bounds_(self) -> Floats:
        """For each column, the value below which a row is flagged."""
        return fences.bounds(self._ruler, self.threshold_)[0]

    @property
    def upper_bounds_(self) -> Floats:
        """For each column, the value above which a row is flagged."""
        return fences.bounds(self._ruler, self.threshold_)[1]

    @property
    def scale_(self) -> Floats:
        """For each column, the distance that scores 1. It is 0 for a constant column."""
        return self._ruler.scale.copy()

    @property
    def _ruler(self) -> Ruler:
        return cast(ColumnScorer, self.model_.scorer).ruler


class ZScore(Univariate, Incremental):
    """|x - mean| / std, with the divisor n. Without `alpha` or `threshold`, the limit is 3.

    `fastanom.Detector` describes the parameters.

    Example:
        >>> ZScore().fit([1, 2, 3, 4, 5]).predict([4, 9]).tolist()
        [1, -1]
    """

    method = "zscore"

    def _method(self) -> Method:
        limit = fences.Z_LIMIT
        return Method(_fit_z_score, _z_sample_size, ColumnMoments.of, conventional_limit=limit)


class ModifiedZScore(Univariate):
    """0.6745 |x - median| / MAD (Iglewicz and Hoaglin, 1993). The conventional limit is 3.5.

    `fastanom.Detector` describes the parameters.

    Example:
        >>> ModifiedZScore().fit_predict([1, 2, 3, 4, 90]).tolist()
        [1, 1, 1, 1, -1]
    """

    method = "modified-zscore"

    def _method(self) -> Method:
        question = Question(np.empty(0), weibull=False, mad=True)
        fit = partial(_fit_by_quantiles, fences.modified_z_score, question)
        return Method(fit, conventional_limit=fences.MODIFIED_Z_LIMIT)


@parameters
class Tukey(Univariate):
    """The distance beyond the nearer quartile, in IQRs (Tukey, 1977). The usual limit is 1.5.

    Parameters:
        quantile_method: NumPy's "linear" or "weibull".

    `fastanom.Detector` describes the other parameters.

    Example:
        >>> Tukey().fit([1, 2, 3, 4, 5]).upper_bounds_.tolist()
        [7.0]
    """

    _: KW_ONLY
    quantile_method: QuantileMethod = "linear"

    method = "tukey"

    def _method(self) -> Method:
        fit = partial(_fit_by_quantiles, fences.tukey, ask(method=self.quantile_method, mad=False))
        return Method(fit, conventional_limit=fences.TUKEY_LIMIT)


def _z_sample_size(width: int, rows: int | None, settings: Settings) -> int:
    size = sample_for_limit(width, rows, settings)
    return size if settings.asks_for_rate else min(size, 10_000)


def _fit_z_score(training: Training) -> Fit:
    moments: ColumnMoments = training.summary()
    ruler, others = fences.z_score(moments), moments.count - 1
    with np.errstate(over="ignore"):
        whole = ruler.scale * np.sqrt(others)
    side = Side(ruler.low, ruler.scale * np.sqrt(others / moments.count), whole)
    return _score_sample(training, ruler, (side, side), squared=True)


def _fit_by_quantiles(
    rule: Callable[[Answers], Robust], question: Question, training: Training
) -> Fit:
    _, moments, answers = survey(training.rows, question._replace(trims=_TRIMS))
    full, below, above = map(rule, answers)
    deviation = fences.mean_deviation(training.rows, moments, answers[0].median, full, below, above)
    with np.errstate(over="ignore"):
        whole = deviation * moments.count

    def side(robust: Robust, edge: Floats) -> Side:
        scale = robust.completed(whole / np.maximum(moments.count - 1, 1)).scale
        return Side(edge, scale, np.where(robust.tied, whole, np.inf))

    sides = side(below, below.ruler.low), side(above, above.ruler.high)
    return _score_sample(training, full.completed(deviation), sides, squared=False)


def _score_sample(training: Training, ruler: Ruler, sides: tuple[Side, Side], squared: bool) -> Fit:
    """Score each sampled row as a fit without it would. A blank scores 0, as the middle does."""
    middle = Gaussian.independent(ruler.low / 2 + ruler.high / 2, ruler.scale)
    if not all(training.names):
        # An indicator has no z-score worth the name. Text and times count by their rarity alone.
        pieces = np.array([not name for name in training.names])
        ruler = Ruler(*np.where(pieces, np.array([[-_PIECE], [_PIECE], [1]]), ruler))
        below, above = (
            Side(*np.where(pieces, np.array([[edge], [1], [np.inf]]), side))
            for edge, side in zip((-_PIECE, _PIECE), sides, strict=True)
        )
        sides = below, above
    scorer, jobs = ColumnScorer(ruler), training.settings.jobs
    held_out = Rows.of(training.unfilled, jobs).fill(
        lambda block, out: univariate.score_left_out(block, *sides, squared, out),
        "Setting the limit",
    )
    own = None
    if training.settings.rule or training.settings.alpha:
        values = training.unfilled
        values = np.where(np.isnan(values), middle.mean, values) if training.has_blanks else values
        own = training.score(scorer, values)
        # Among tied values, leaving one out can make a scale leap. New rows meet the real scale.
        held_out = np.maximum(held_out, own)
    notes = constant_columns(training.names, np.flatnonzero(ruler.scale == 0))
    return Fit(scorer, held_out, own, notes, gaussian=middle)
