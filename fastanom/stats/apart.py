"""Finding the rows that stand apart: those above a clear gap in the scores."""

import math
from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Floats

MOST_SHARE, _MOST_IN_TINY_TABLE = 0.1, 2
_FEWEST_BELOW = 20  # the fewest scores below a gap that can show the tail's usual spacing
_TIED_GAPS = 5  # Tied scores leave gaps everywhere, so a clear gap must be this much wider.


class Gap(NamedTuple):
    """The least ratio of two scores that is a clear gap, once `offset` is added to both.

    The default suits a distance. The offset is for a score that is 0 for many ordinary rows.
    """

    ratio: float = math.sqrt(1.5)
    offset: float = 0.0
    for_many: float = 1.0  # Over 1% of the rows need a gap so many times as wide.


def apart_limit(scores: Floats, gap: Gap) -> float:
    """The score above which rows stand apart. The scores must be finite.

    The logarithms of a heavy tail are spaced like exponential values: the k-th gap from the top is
    about 1/k of their mean excess (Hill, 1975). A clear gap is far wider than that.
    """
    if not (count := len(scores)):
        return math.inf
    most = max(min(max(int(MOST_SHARE * count), _MOST_IN_TINY_TABLE), (count - 1) // 2), 0)
    wanted = min(2 * most + _FEWEST_BELOW + 1, count)
    top = (
        scores[::-1][:wanted]
        if is_rising(scores)
        else -np.sort(np.partition(-scores, wanted - 1)[:wanted])
    )
    logs = np.log(np.maximum(top + gap.offset, 1e-300))
    least = math.log(gap.ratio)

    def needed(above: int) -> float:
        below = logs[above:][: min(max(above, _FEWEST_BELOW), (count - above) // 2) + 1]
        excess = float(np.mean(below[:-1] - below[-1])) if len(below) > 1 else 0.0
        tied = 4 * np.count_nonzero(np.diff(below)) < len(below) - 1
        many = above > max(count / 100, _FEWEST_BELOW / 2)
        return max(
            least * (_TIED_GAPS if tied else gap.for_many if many else 1),
            excess * (1 + 4 / max(above, 1)),
        )

    gaps = logs[:most] - logs[1 : most + 1]
    for last in np.flatnonzero(gaps >= least)[::-1].tolist():
        if gaps[last] >= (wide := needed(last + 1)):
            return _above(top[last + 1], min(wide, gaps[last] * 0.999), gap.offset)
    return _above(top[0], needed(0), gap.offset)


def is_rising(scores: Floats) -> bool:
    return bool((scores[:-1] <= scores[1:]).all())


def _above(score: float, log_ratio: float, offset: float) -> float:
    return min((float(score) + offset) * math.exp(min(log_ratio, 700)) - offset, 1e300)
