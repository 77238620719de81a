"""Flags against labels: the four counts, and the rates and costs that follow from them."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.errors import FastanomError, check_number
from fastanom.kernels.arrays import Floats, Integers

LABEL_RULE = "Give 1 or true for an anomaly, 0 or false for a normal row, and nothing if unknown."


class Confusion(NamedTuple):
    """What `confusion` returns: the four counts of flags against labels, and their rates.

    A rate with nothing to divide by is NaN, such as the precision when no row is flagged.
    """

    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    left_out: int = 0  # rows without a score or a label

    @classmethod
    def of(cls, labels: NDArray[Any], scores: NDArray[Any], threshold: float) -> "Confusion":
        """The outcome of flagging `score > threshold`."""
        limit = np.float64(threshold)  # A plain float would be rounded to the scores' type.
        classes, verdicts = (labels == 1, labels == 0), (scores > limit, scores <= limit)
        counts = [int(np.count_nonzero(said & truth)) for said in verdicts for truth in classes]
        if left_out := len(labels) - sum(counts):
            check_labels(labels)
        return cls._make([*counts, left_out])

    @classmethod
    def total(cls, parts: Iterable["Confusion"]) -> "Confusion":
        return cls(*map(sum, zip(cls(0, 0, 0, 0), *parts, strict=True)))

    @property
    def matrix(self) -> NDArray[np.int64]:
        """Labels down and flags across, as in scikit-learn."""
        normal = [self.true_negatives, self.false_positives]
        return np.array([normal, [self.false_negatives, self.true_positives]])

    @property
    def rows(self) -> int:
        return self.flagged + self.false_negatives + self.true_negatives

    @property
    def flagged(self) -> int:
        return self.true_positives + self.false_positives

    @property
    def accuracy(self) -> float:
        return _share(self.true_positives + self.true_negatives, self.rows)

    @property
    def precision(self) -> float:
        return _share(self.true_positives, self.flagged)

    @property
    def recall(self) -> float:
        return _share(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def f1(self) -> float:
        anomalies = self.true_positives + self.false_negatives
        return _share(2 * self.true_positives, self.flagged + anomalies)

    def cost(self, costs: "Costs") -> float:
        """Per row."""
        return costs.per_row(self.flagged, self.false_negatives, self.rows)

    def as_dict(self) -> dict[str, float]:
        names = (*self._fields[:4], "flagged", "accuracy", "precision", "recall", "f1")
        return {name: getattr(self, name) for name in names}


class Curve(NamedTuple):
    """What `score > threshold` flags, for falling thresholds. The last point is every row."""

    thresholds: Floats
    true_positives: Integers
    false_positives: Integers

    @property
    def flagged(self) -> Integers:
        return self.true_positives + self.false_positives

    @property
    def recall(self) -> Floats:
        return self.true_positives / self.true_positives[-1]

    @property
    def false_positive_rate(self) -> Floats:
        return self.false_positives / self.false_positives[-1]

    @property
    def precision(self) -> Floats:
        """1 where nothing is flagged, as is usual for the end of the curve."""
        flagged = self.flagged
        return np.divide(self.true_positives, flagged, np.ones(len(flagged)), where=flagged > 0)

    def cost(self, costs: "Costs") -> Floats:
        """Per row, at each threshold."""
        flagged, missed = self.flagged, self.true_positives[-1] - self.true_positives
        return costs.per_row(flagged, missed, flagged[-1])


class Costs(NamedTuple):
    review: float  # of looking at one flagged row
    miss: float  # of one anomaly that is not flagged

    @classmethod
    def checked(cls, review: float, miss: float) -> "Costs":
        return cls(
            check_number("The review cost", review, 0, 1e100, closed=True),
            check_number("The miss cost", miss, 0, 1e100, closed=True),
        )

    def per_row(self, flagged: Any, missed: Any, rows: int) -> Any:
        return (flagged * self.review + missed * self.miss) / rows


class BestThreshold(NamedTuple):
    """What `best_threshold` returns: the cheapest threshold, its cost and its outcome."""

    threshold: float  # the highest score that is not flagged; inf to flag nothing
    cost: float  # per row
    confusion: Confusion


def check_threshold(threshold: Any) -> float:
    return check_number("The threshold", threshold, -math.inf, math.inf, closed=True)


def check_lengths(labels: NDArray[Any], scores: NDArray[Any]) -> None:
    if len(labels) != len(scores):
        raise FastanomError(
            f"There are {len(labels):,} labels and {len(scores):,} scores. Give one of each a row."
        )


def check_classes(positives: int, negatives: int) -> None:
    if not (positives and negatives):
        raise FastanomError(
            f"The scored rows have {positives:,} labels of 1 and {negatives:,} of 0. "
            "Metrics need both classes: 1 for an anomaly and 0 for a normal row."
        )


def check_labels(labels: NDArray[Any]) -> None:
    if (others := not_binary(labels)).size:
        raise FastanomError(f"The labels hold the value {others[0]:.15g}. {LABEL_RULE}")


def not_binary(values: NDArray[Any]) -> NDArray[Any]:
    """The values other than 0, 1 and NaN."""
    return values[(values != 0) & (values != 1) & ~np.isnan(values)]


def _share(part: int, whole: int) -> float:
    return part / whole if whole else math.nan
