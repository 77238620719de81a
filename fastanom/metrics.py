"""Exact measures of how well scores find labelled anomalies.

A label is 1 or true for an anomaly, and 0 or false for a normal row. A higher score is stranger,
and a threshold flags `score > threshold`. Rows without a score or a label are left out.
Labels and scores are single columns: NumPy, Arrow, pandas or polars arrays, or lists.
"""

import logging
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.errors import FastanomError
from fastanom.io.column import one_column
from fastanom.kernels.arrays import Floats
from fastanom.stats.confusion import (
    BestThreshold,
    Confusion,
    Costs,
    check_classes,
    check_lengths,
    check_threshold,
    not_binary,
)
from fastanom.stats.ranking import Ranking
from fastanom.threads import run_all, spans, thread_count

__all__ = [
    "BestThreshold",
    "Confusion",
    "PrecisionRecallCurve",
    "RocCurve",
    "average_precision",
    "average_precision_scorer",
    "best_threshold",
    "confusion",
    "precision_recall_curve",
    "roc_auc",
    "roc_auc_scorer",
    "roc_curve",
]

_log = logging.getLogger(__name__)


class RocCurve(NamedTuple):
    """What `roc_curve` returns. Each point is the outcome of flagging `score > threshold`."""

    false_positive_rate: Floats
    true_positive_rate: Floats
    thresholds: Floats


class PrecisionRecallCurve(NamedTuple):
    """What `precision_recall_curve` returns, with a threshold for each point."""

    precision: Floats
    recall: Floats
    thresholds: Floats


def roc_auc(labels: Any, scores: Any, *, n_jobs: int | None = None) -> float:
    """Return the chance that an anomaly outscores a normal row. A tie counts half.

    Parameters:
        labels: 1 for each anomaly and 0 for each normal row.
        scores: One for each label. Higher is stranger.
        n_jobs: Threads. By default, the cores that this process may use.

    Example:
        >>> roc_auc([0, 0, 1, 1], [1, 4, 3, 8])
        0.75
    """
    return rank(labels, scores, n_jobs).roc_auc()


def average_precision(labels: Any, scores: Any, *, n_jobs: int | None = None) -> float:
    """Return the area under the precision-recall curve, without interpolation.

    Parameters:
        labels, scores, n_jobs: As for `roc_auc`.

    Example:
        >>> average_precision([0, 0, 1, 0], [1, 4, 3, 2])
        0.5
    """
    return rank(labels, scores, n_jobs).average_precision()


def roc_auc_scorer(estimator: Any, data: Any, labels: Any) -> float:
    """Rate a fitted detector by `roc_auc`. Pass this function as scikit-learn's `scoring`.

    scikit-learn's own "roc_auc" expects 1 to mark a normal row, so it rates a perfect detector 0.

    Parameters:
        estimator: A fitted detector, or a Pipeline that ends in one.
        data: The rows to score.
        labels: 1 for each anomaly and 0 for each normal row.

    Example:
        >>> from fastanom import ZScore
        >>> roc_auc_scorer(ZScore().fit(np.arange(9)), np.array([4, 5, 99]), [0, 0, 1])
        1.0
    """
    return roc_auc(labels, -estimator.score_samples(data))


def average_precision_scorer(estimator: Any, data: Any, labels: Any) -> float:
    """Rate a fitted detector by `average_precision`. Pass it as scikit-learn's `scoring`.

    Parameters:
        estimator, data, labels: As for `roc_auc_scorer`.

    Example:
        >>> from fastanom import ZScore
        >>> average_precision_scorer(ZScore().fit(np.arange(9)), np.array([4, 5, 99]), [0, 0, 1])
        1.0
    """
    return average_precision(labels, -estimator.score_samples(data))


def roc_curve(labels: Any, scores: Any, *, n_jobs: int | None = None) -> RocCurve:
    """Return a point for each distinct score, from flagging nothing to flagging every row.

    Parameters:
        labels, scores, n_jobs: As for `roc_auc`.

    Example:
        >>> roc_curve([0, 0, 1, 1], [1, 4, 3, 8]).true_positive_rate.tolist()
        [0.0, 0.5, 0.5, 1.0, 1.0]
    """
    curve = rank(labels, scores, n_jobs).curve()
    return RocCurve(curve.false_positive_rate, curve.recall, curve.thresholds)


def precision_recall_curve(
    labels: Any, scores: Any, *, n_jobs: int | None = None
) -> PrecisionRecallCurve:
    """Return a point for each distinct score, from flagging every row to flagging nothing.

    Parameters:
        labels, scores, n_jobs: As for `roc_auc`.

    Example:
        >>> precision_recall_curve([0, 0, 1, 1], [1, 4, 3, 8]).recall.tolist()
        [1.0, 1.0, 0.5, 0.5, 0.0]
    """
    curve = rank(labels, scores, n_jobs).curve()
    return PrecisionRecallCurve(curve.precision[::-1], curve.recall[::-1], curve.thresholds[::-1])


def confusion(
    labels: Any, scores: Any, threshold: float | None = None, *, n_jobs: int | None = None
) -> Confusion:
    """Count the anomalies caught and missed, and the normal rows flagged and cleared.

    Parameters:
        labels, n_jobs: As for `roc_auc`.
        scores: One for each label. Without a threshold, they must be flags: 1 or 0.
        threshold: Rows that score above it count as flagged.

    Example:
        >>> outcome = confusion([0, 0, 1, 1], [1, 4, 3, 8], threshold=3.5)
        >>> outcome.flagged, outcome.recall
        (2, 0.5)
    """
    labels = one_column(labels, "labels")
    scores = one_column(scores, "flags" if threshold is None else "scores")
    check_lengths(labels, scores)
    limit = 0.5 if threshold is None else check_threshold(threshold)

    def count(span: tuple[int, int]) -> Confusion:
        part = scores[slice(*span)]
        return Confusion.of(
            labels[slice(*span)], _flags(part) if threshold is None else part, limit
        )

    outcome = Confusion.total(run_all(count, spans(len(scores), 2**18), thread_count(n_jobs)))
    negatives, positives = outcome.matrix.sum(axis=1).tolist()
    check_classes(positives, negatives)
    return outcome


def best_threshold(
    labels: Any, scores: Any, *, review_cost: float, miss_cost: float, n_jobs: int | None = None
) -> BestThreshold:
    """Find the threshold with the least (flagged × `review_cost` + missed × `miss_cost`) / rows.

    The threshold is infinite where flagging nothing is cheapest.

    Parameters:
        labels, scores, n_jobs: As for `roc_auc`.
        review_cost: The cost of looking at one flagged row.
        miss_cost: The cost of one anomaly that is not flagged.

    Example:
        >>> best = best_threshold([0, 0, 1, 1], [1, 4, 3, 8], review_cost=1, miss_cost=10)
        >>> best.threshold, best.cost
        (1.0, 0.75)
    """
    costs = Costs.checked(review_cost, miss_cost)
    return rank(labels, scores, n_jobs).best_threshold(costs)


def rank(labels: Any, scores: Any, n_jobs: int | None = None) -> Ranking:
    """Read the two columns once, for all the metrics and plots that are then asked of them."""
    ranking = Ranking.of(one_column(labels, "labels"), one_column(scores, "scores"), n_jobs)
    ranking.require_both_classes()
    if ranking.unscored or ranking.unlabelled:
        _log.info(
            "Left out %d rows without a score and %d without a label.",
            ranking.unscored,
            ranking.unlabelled,
        )
    return ranking


def _flags(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype != np.bool_ and not_binary(values).size:
        raise FastanomError(
            "Without a threshold, confusion takes flags: 1 or true for a flagged row, and 0 or "
            "false for the rest. Give a threshold with scores, or compare `predict(data) == -1`."
        )
    return values
