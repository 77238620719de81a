"""What the rows of a finding share far more than other rows do: a level, or a span of time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.kernels.arrays import Flags, Floats

_LEAST_NATS = 8  # Chance alone reaches this surprise in about 1 of 1,000 findings.
_FAR_MORE = 2.5  # times the usual share
_FEWEST_USUAL = 50  # Fewer usual rows cannot show what is usual.
_IN_SPAN = 0.8  # A span is the shortest that holds this share of the rows.
_BLANK = -np.finfo(np.float64).max  # It stands for NaN, which does not equal itself.


class Shared(NamedTuple):
    column: int
    first: int  # the row that has the level, or that begins the span
    last: int  # the same row, or the one that ends the span
    share: float
    usual_share: float


def surprise(hits: Any, rows: int, usual_hits: Any, usual_rows: int) -> Floats:
    """How far `hits` in `rows` exceed the usual share, in nats. It is 0 for a slight excess."""
    share, usual = np.clip(hits / rows, 1e-9, 1 - 1e-9), (usual_hits + 1) / (usual_rows + 2)
    divergence = share * np.log(share / usual) + (1 - share) * np.log((1 - share) / (1 - usual))
    nats = (rows - 2) * divergence  # Any two rows lie in some span.
    return np.where((share >= _FAR_MORE * usual) & (nats > _LEAST_NATS), nats, 0)


def most_shared(
    own: NDArray[Any], usual: NDArray[Any], is_span: Flags, allowed: Flags
) -> Shared | None:
    """The most surprising level or span that most of the `own` rows have, in an allowed column."""
    if (count := len(own)) < 3 or len(usual) < _FEWEST_USUAL:
        return None
    own = np.fmax(own, _BLANK)
    ordered = np.sort(own, axis=0)
    low, high = ordered[[count // 2] * 2]  # A level that most rows have is their median.
    for column in np.flatnonzero(is_span):
        low[column], high[column] = _span(ordered[:, column])
    hits = np.count_nonzero((low <= own) & (own <= high), axis=0)
    if not (columns := np.flatnonzero(allowed & (2 * hits > count))).size:
        return None
    usual = np.fmax(usual[:, columns], _BLANK)
    usual_hits = np.count_nonzero((low[columns] <= usual) & (usual <= high[columns]), axis=0)
    nats = surprise(hits[columns], count, usual_hits, len(usual))
    if not nats.any():
        return None
    column = columns[best := nats.argmax()]
    first, last = (int((own[:, column] == end[column]).argmax()) for end in (low, high))
    return Shared(column, first, last, hits[column] / count, usual_hits[best] / len(usual))


def _span(times: Floats) -> tuple[float, float]:
    """The shortest span that holds most of the sorted times, widened to those just beyond it."""
    halves, steps = times / 2, int(np.ceil(_IN_SPAN * len(times))) - 1  # Halves cannot overflow.
    lengths = halves[steps:] - halves[: len(times) - steps]
    start = lengths.argmin()
    near = times[np.abs(halves - halves[start] - lengths[start] / 2) <= 0.9 * lengths[start]]
    return (near[0], near[-1]) if times[start] > _BLANK else (_BLANK, _BLANK)
