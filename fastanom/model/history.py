"""How much the training batches differed from each other, and what lies clearly outside that.

Shares are compared as angles, 2·arcsin(√share). On that scale chance moves the share of n rows by
about 1/√n, whatever the share is, and a difference is Cohen's h.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Array3D, Flags, Floats, Matrix
from fastanom.kernels.histograms import NEAR_ZERO
from fastanom.model.batches import FEWEST_BATCHES, HOUR, HOURS_IN, UNITS, Batches, TimeColumn
from fastanom.records import record
from fastanom.stats.histograms import weighted_quantiles
from fastanom.text import counted, percent

Shares = NDArray[np.float64]  # of any shape

# A change this large always matters. It is a share that goes from 0% to 3%, or from 50% to 67%,
# or a normal column that moves 0.45 standard deviations, or 1.4 times the rows.
_CLEAR = 0.35
_BROKEN = 1.5  # A training batch that lies so far beyond all others does not count as usual.
_LEAST_FOR_VOLUME = 0.15
FALSE_ALARMS = 0.005  # by chance, of batches, over all their columns


class Volume(NamedTuple):
    """How many rows the training batches had."""

    unit: str
    batches: int
    fewest: float
    most: float
    filled: float  # the share of the hours, days or weeks that had any row

    @classmethod
    def of(cls, batches: Batches, without: Any = ()) -> "Volume":
        sizes = np.delete(batches.sizes, np.array(without, np.int64))
        fewest, most = np.expm1(extremes(np.log1p(sizes))).round().tolist()
        return cls(batches.unit, len(sizes), fewest, most, len(batches.sizes) / batches.span)

    def span_of(self, times: Floats, weights: Floats) -> int:
        """How many hours, days or weeks a batch covers. A few stray times do not count."""
        first, last = weighted_quantiles(times, weights, [0.02, 0.98])
        return int(np.nan_to_num(last - first) // (HOURS_IN[self.unit] * HOUR)) + 1

    def why_unusual(self, rows: int, span: int) -> str | None:
        low, high = np.log1p([self.fewest * max(span * self.filled, 1), self.most * span])
        margin = np.clip(
            math.log((self.most + 1) / (self.fewest + 1)) / 2, _LEAST_FOR_VOLUME, _CLEAR
        )
        margin = margin if self.batches >= FEWEST_BATCHES else _CLEAR
        if low - margin <= math.log1p(rows) <= high + margin:
            return None
        covered = f" in {counted(span, self.unit)}" * (span > 1)
        return (
            f"The batch has {counted(rows, 'row')}{covered}; "
            f"{counted(self.batches, f'earlier {self.unit}')} had "
            f"{between(f'{self.fewest:,.0f}', f'{self.most:,.0f}')} each."
        )


@record
class History:
    """Ranges over the parts of the training rows.

    A part is a batch, or several in a row if they are small, or else a run of consecutive rows.
    """

    parts: int
    smallest: float  # the rows of the smallest part
    typical: float  # and of the median one
    shares: Array3D[np.float64]  # the four rows of `range_of` × columns × checks
    medians: Matrix  # the lowest and the highest × columns
    flags: Floats  # `range_of` the share of rows above the `limit`; empty if that is not known
    limit: float
    dwells: Flags  # for each column: whether rows in a run tend to have one value
    volume: Volume | None  # None without batches
    clock: TimeColumn | None
    times: Floats  # the clock's first and last
    failed: dict[str, str]  # why, for each training batch that would have failed without itself

    @property
    def earlier(self) -> str:
        """Such as "on 90 earlier days", or empty if the parts are not single batches."""
        if not (self.volume and self.volume.batches == self.parts):
            return ""
        unit = self.volume.unit
        return f"{'on' if unit == 'day' else 'in'} {counted(self.parts, f'earlier {unit}')}"

    def why_many_flags(self, share: float, scored: float) -> str | None:
        if not len(self.flags):
            return None
        low, high, *seen = self.flags
        rows = np.array([scored, self.parts * self.typical])
        is_far = angle(share) - angle(high) > margins(self, low, high, high)
        if not (is_far and surprise(np.array([share, high]), rows) > -math.log(FALSE_ALARMS)):
            return None
        usual = f"{between(*map(rounded_percent, seen))} {self.earlier or 'in training'}"
        return f"{rounded_percent(share)} of the rows were flagged, against {usual}."

    def check(self, width: int, checks: int) -> None:
        shapes = [a.shape for a in (self.shares, self.medians, self.dwells, self.times)]
        shaped = shapes == [(4, width, checks), (2, width), (width,), (2,)]
        expect(shaped and len(self.flags) in (0, 4) and self.smallest > 0, "its history is amiss")
        expect(not self.volume or self.volume.unit in UNITS, "its batches are of no known kind")


def margins(history: History | None, low: Shares, high: Shares, edge: Shares) -> Shares | float:
    """How far outside its range a share must lie. The steadier it has been, the less far."""
    if history is None or history.parts < FEWEST_BATCHES:
        return _CLEAR
    width = angle(high) - angle(low) + 4 / math.sqrt(history.typical)
    # Runs of a shuffled table hide how real batches differ, so there the odds must double.
    least = 0 if history.volume else math.log(2) * np.sqrt(edge * (1 - edge))
    return np.clip(2 * width, least, _CLEAR)


def range_of(shares: Shares, rows: Shares, overall: Shares) -> Shares:
    """Along the first axis: the low and the high end less what chance explains, and as seen."""
    angles, error = angle(np.where(rows > 0, shares, overall)), 2 / np.sqrt(rows + NEAR_ZERO)
    centre = angle(overall)
    low = extremes(np.minimum(angles + error, centre))[0]
    high = extremes(np.maximum(angles - error, centre))[1]
    return np.sin(np.array([low, high, *extremes(angles)]) / 2) ** 2


def extremes(values: Shares) -> Shares:
    """The least and the greatest along the first axis, but for one that is plainly broken."""
    ordered = np.sort(values, axis=0)
    if len(ordered) < FEWEST_BATCHES:
        return ordered[[0, -1]]
    outer, inner = ordered[[0, -1]], ordered[[1, -2]]
    return np.where(np.abs(outer - inner) > _BROKEN, inner, outer)


def angle(shares: Shares) -> Shares:
    return 2 * np.arcsin(np.sqrt(shares))


def surprise(shares: Shares, rows: Shares) -> Shares:
    """About minus the log of the chance that two samples of one kind of rows differ so much.

    The samples lie along the first axis. It is the log-likelihood ratio of their two shares, so
    it allows for the error of both.
    """
    both = np.array([shares, 1 - shares])
    pooled = (both * rows).sum(axis=1, keepdims=True) / np.maximum(rows.sum(axis=0), NEAR_ZERO)
    ratios = np.divide(both, pooled, out=np.ones_like(both), where=both * pooled > 0)
    found: Shares = (rows * both * np.log(ratios)).sum(axis=(0, 1))
    return found


def between(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def rounded_percent(share: float) -> str:
    return percent(round(share, 3), 2)
