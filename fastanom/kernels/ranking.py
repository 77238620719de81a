"""Ranking metrics from sorted runs of the two classes' scores."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Floats, Input1D, Integers
from fastanom.kernels.compile import inline, kernel

Values = Input1D[np.float64]


@kernel
def split_classes(labels: Values, scores: Values, out: Floats) -> tuple[int, int, int]:
    """Put the negatives' scores at the front of `out` and the positives' at its back.

    Returns how many there are of each, and how many rows have no score.
    `out` must have room for every row.
    """
    front, back, unscored = 0, out.size - 1, 0
    for row in range(scores.size):
        label, score = labels[row], scores[row]
        scored = score == score
        out[np.uint64(front)] = out[np.uint64(back)] = score
        front += scored & (label == 0)
        back -= scored & (label == 1)
        unscored += not scored
    return front, out.size - 1 - back, unscored


@kernel
def count_below(levels: Values, run: Values, below: Integers, at_most: Integers) -> None:
    """For each level, add how many of the run lie below it, and how many at or below. Both rise."""
    lower = upper = 0
    for i in range(levels.size):
        level = levels[i]
        if i == 0 or level != levels[i - 1]:
            lower = upper = _first_from(run, upper, level)
            if lower < run.size and run[lower] == level:
                upper = run.size
                if level < np.inf:
                    upper = _first_from(run, lower, np.nextafter(level, np.inf))
        below[i] += lower
        at_most[i] += upper


@inline
def _first_from(run: Values, place: int, level: float) -> int:
    """The first place from this one on whose value is not below the level."""
    while place + 8 <= run.size:
        if run[np.uint64(place + 7)] >= level:
            passed = 0  # Counted, because a branch for each value would be mispredicted.
            for step in range(7):
                passed += run[np.uint64(place + step)] < level
            return place + passed
        place += 8
    while place < run.size and run[place] < level:
        place += 1
    return place


class Band(NamedTuple):
    """The positives in a range of scores. The last level stands for all that are not listed."""

    levels: Floats  # their scores, rising
    below: Integers  # for each level, the band's negatives below it
    at_most: Integers  # and those at or below it
    positives: int
    positives_from: int  # in this band or a higher one
    negatives_from: int


@kernel
def sweep(band: Band, review_cost: float, miss_cost: float) -> tuple[int, float, float, float]:
    """Flag from each level up, in turn.

    Returns twice the number of pairs in which a negative outranks one of these positives (a tie
    counts half), the sum of their precisions, the lowest cost relative to flagging nothing,
    and the highest level that has it.
    """
    levels = band.levels
    inversions, precisions, lowest, cheapest = 0, 0.0, np.inf, np.nan
    first = 0
    for i in range(levels.size):
        last = i + 1 == levels.size
        if not last and levels[i + 1] == levels[i]:
            continue
        tied = (band.positives if last else i + 1) - first
        caught = band.positives_from - first
        false_alarms = band.negatives_from - band.below[i]
        first = i + 1
        if tied:
            inversions += tied * (false_alarms + band.negatives_from - band.at_most[i])
            precisions += tied * (caught / (caught + false_alarms))
            cost = (caught + false_alarms) * review_cost - caught * miss_cost
            if cost <= lowest and levels[i] > -np.inf:  # No threshold lies below -inf.
                lowest, cheapest = cost, levels[i]
    return inversions, precisions, lowest, cheapest
