"""Plots of scores against labels. Each draws exact counts, at enough thresholds to look smooth."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from fastanom.kernels.arrays import Floats
from fastanom.metrics import rank
from fastanom.plot import style
from fastanom.stats.confusion import BestThreshold, Confusion, Costs, Curve
from fastanom.stats.ranking import Ranking
from fastanom.text import number


class Evaluation(NamedTuple):
    ranking: Ranking
    curve: Curve
    threshold: float | None
    outcome: Confusion | None  # at the threshold, or of a stream's flags

    @classmethod
    def of(cls, ranking: Ranking, threshold: float | None) -> "Evaluation":
        outcome = None if threshold is None else ranking.confusion(threshold)
        return cls(ranking, ranking.curve(points=500), threshold, outcome)


def roc(
    labels: Any, scores: Any, *, threshold: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the ROC curve.

    Parameters:
        labels: 1 for each anomaly and 0 for each normal row.
        scores: One for each label. Higher is stranger.
        threshold: A threshold to mark.
        ax: The axes to draw on. By default, those of a new figure.

    Example:
        >>> ax = fa.plot.roc([0, 0, 1, 1], [1, 4, 3, 8], threshold=3.5)
    """
    return draw_roc(ax, Evaluation.of(rank(labels, scores), threshold))


def precision_recall(
    labels: Any, scores: Any, *, threshold: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the precision-recall curve.

    Parameters:
        labels, scores, threshold, ax: As for `roc`.

    Example:
        >>> ax = fa.plot.precision_recall([0, 0, 1, 1], [1, 4, 3, 8])
    """
    return draw_precision_recall(ax, Evaluation.of(rank(labels, scores), threshold))


def cumulative_scores(
    labels: Any, scores: Any, *, threshold: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the share of known anomalies, and of normal rows, that score at most each value.

    Parameters:
        labels, scores, threshold, ax: As for `roc`.

    Example:
        >>> ax = fa.plot.cumulative_scores([0, 0, 1, 1], [1, 4, 3, 8])
    """
    return draw_cumulative(ax, Evaluation.of(rank(labels, scores), threshold))


def cost(
    labels: Any,
    scores: Any,
    *,
    review_cost: float,
    miss_cost: float,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the cost per row of each threshold, with a dot at the cheapest.

    Parameters:
        labels, scores, threshold, ax: As for `roc`.
        review_cost: The cost of looking at one flagged row.
        miss_cost: The cost of one anomaly that is not flagged.

    Example:
        >>> ax = fa.plot.cost([0, 0, 1, 1], [1, 4, 3, 8], review_cost=1, miss_cost=10)
    """
    costs, ranking = Costs.checked(review_cost, miss_cost), rank(labels, scores)
    return draw_costs(ax, Evaluation.of(ranking, threshold), {costs: ranking.best_threshold(costs)})


def draw_roc(ax: Axes | None, evaluation: Evaluation) -> Axes:
    ranking, curve, threshold, outcome = evaluation
    ax = _unit_square(ax, "ROC curve", "normal rows flagged", "anomalies caught")
    label = f"ROC AUC {ranking.roc_auc():.4f}"
    ax.plot(curve.false_positive_rate, curve.recall, color=style.MAIN, label=label)
    ax.plot([0, 1], [0, 1], ":", color=style.MUTED, label="chance")
    if outcome:
        _mark(ax, threshold, outcome.false_positives / ranking.negatives, outcome.recall)
    style.legend(ax, loc="lower right")
    return ax


def draw_precision_recall(ax: Axes | None, evaluation: Evaluation) -> Axes:
    ranking, curve, threshold, outcome = evaluation
    ax = _unit_square(ax, "Precision and recall", "anomalies caught", "flags that are anomalies")
    label, some = f"average precision {ranking.average_precision():.4f}", curve.flagged > 0
    recall, precision = curve.recall[some], curve.precision[some]
    ax.step(np.append(0, recall), np.append(precision[0], precision), c=style.MAIN, label=label)
    ax.axhline(precision[-1], linestyle=":", color=style.MUTED, label="chance")
    if outcome and outcome.flagged:
        _mark(ax, threshold, outcome.recall, outcome.precision)
    style.legend(ax, loc="best")
    return ax


def draw_cumulative(ax: Axes | None, evaluation: Evaluation) -> Axes:
    curve = evaluation.curve
    ax = style.axes(ax, "Cumulative scores", "score", "share at or below")
    for above, colour, label in (
        (curve.false_positive_rate, style.MAIN, "normal rows"),
        (curve.recall, style.ALERT, "known anomalies"),
    ):
        _draw_by_threshold(ax, curve, 1 - above, colour, label)
    style.as_percent(ax, "y")
    style.mark_threshold(ax, evaluation.threshold)
    style.legend(ax, loc="best")
    return ax


def draw_costs(
    ax: Axes | None, evaluation: Evaluation, cheapest: Mapping[Costs, BestThreshold]
) -> Axes:
    """One curve shows the cost per row. Several show it as a share of flagging nothing."""
    curve, relative = evaluation.curve, len(cheapest) > 1
    measure = "cost, relative to no flags" if relative else "cost per row"
    ax = style.axes(ax, "Cost of each threshold", "threshold", measure)
    colours = (style.MAIN, style.ACCENT, style.MUTED)
    for (costs, best), colour in zip(cheapest.items(), colours, strict=False):
        spent = curve.cost(costs)
        unit = spent[0] if relative else 1
        label = f"a miss costs {number(costs.miss / costs.review)} reviews" if relative else None
        _draw_by_threshold(ax, curve, spent / unit, colour, label)
        if style.on_scale(best.threshold):
            label = None if relative else f"cheapest at {number(best.threshold)}"
            ax.plot(best.threshold, best.cost / unit, "o", color=colour, label=label)
        if spent[0]:  # Flagging every row can cost so much that it would flatten the rest.
            ax.set_ylim(0, 1.75 * spent[0] / unit)
    if relative:
        style.as_percent(ax, "y")
    style.mark_threshold(ax, evaluation.threshold)
    style.legend(ax, loc="upper right")
    return ax


def _draw_by_threshold(
    ax: Axes, curve: Curve, values: Floats, colour: str, label: str | None
) -> None:
    shown = style.on_scale(curve.thresholds)
    normal_median = curve.thresholds[curve.false_positive_rate.searchsorted(0.5)]
    style.scale_to_fit(ax, "x", curve.thresholds[shown], normal_median)
    ax.step(curve.thresholds[shown], values[shown], color=colour, label=label)


def _unit_square(ax: Axes | None, title: str, x: str, y: str) -> Axes:
    ax = style.axes(ax, title, x, y)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    style.as_percent(ax, "x")
    style.as_percent(ax, "y")
    return ax


def _mark(ax: Axes, threshold: float | None, x: float, y: float) -> None:
    label = "the flags" if threshold is None else "at the threshold"
    ax.plot(x, y, "o", color=style.ALERT, label=label)
