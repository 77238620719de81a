"""How a stream of scores is distributed, and where it peaks, in bounded memory."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastanom.kernels.arrays import Floats, Integers
from fastanom.threads import spans

_DROPPED_BITS = 43  # leaves 9 bits of the fraction, so a score is known to 0.2%
_MOST_PEAKS = 1024


class Distribution(NamedTuple):
    """Scores, cut to their leading digits and rising, and how many rows have each."""

    scores: Floats
    counts: Integers

    def where(self, kept: NDArray[np.bool_]) -> "Distribution":
        return Distribution(self.scores[kept], self.counts[kept])

    def quantile(self, share: float) -> float:
        up_to = self.counts.cumsum()
        return float(self.scores[up_to.searchsorted(share * up_to[-1])])


class ScoreProfile:
    def __init__(self) -> None:
        self._counts = np.zeros(2 ** (64 - _DROPPED_BITS), np.int64)  # Few pages are touched.
        self._peaks = np.full(_MOST_PEAKS, np.nan)
        self.rows = 0
        self.rows_per_peak = 1

    def add(self, scores: NDArray[Any]) -> Self:
        """Take the next rows' scores."""
        for start, stop in spans(len(scores), 2**20):
            part = np.ascontiguousarray(scores[start:stop], np.float64)
            np.add.at(self._counts, (part.view(np.uint64) >> _DROPPED_BITS).view(np.int64), 1)
            self._raise_peaks(part)
        return self

    def distribution(self) -> Distribution:
        """Of the rows that have a score."""
        bins = np.flatnonzero(self._counts)
        scores = (bins.astype(np.uint64) << np.uint64(_DROPPED_BITS)).view(np.float64)
        order = np.argsort(scores)[: np.count_nonzero(~np.isnan(scores))]
        return Distribution(scores[order], self._counts[bins[order]])

    @property
    def peaks(self) -> Floats:
        """The highest score in each stretch of `rows_per_peak` rows; NaN where it has none."""
        return self._peaks[: -(-self.rows // self.rows_per_peak)]

    def _raise_peaks(self, scores: Floats) -> None:
        start, self.rows = self.rows, self.rows + len(scores)
        while self.rows > self.rows_per_peak * _MOST_PEAKS:
            halved = np.fmax(self._peaks[::2], self._peaks[1::2])
            self._peaks = np.append(halved, np.full(len(halved), np.nan))
            self.rows_per_peak *= 2
        first, begun = divmod(start, self.rows_per_peak)
        starts = np.arange(-begun, len(scores), self.rows_per_peak).clip(0)
        peaks = self._peaks[first : first + len(starts)]
        np.fmax(peaks, np.fmax.reduceat(scores, starts), out=peaks)
