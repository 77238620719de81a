"""How much the training batches differed from each other, and what lies clearly outside that.

Shares are compared as angles, 2·arcsin(√share). On that scale chance moves the share of n rows by
about 1/√n, whatever the share is, and a difference is Cohen's h.
"""

import math
from dataclasses import field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Array3D, Flags, Floats, Matrix
from fastanom.kernels.histograms import NEAR_ZERO
from fastanom.model.batches import CLEAR, FEWEST_BATCHES, UNITS, Volume, extremes
from fastanom.model.clocks import RunningClock
from fastanom.records import record
from fastanom.text import between, counted, percent

Shares = NDArray[np.float64]  # of any shape

FALSE_ALARMS = 0.005  # the share of ordinary batches in which chance alone may fail some column


class Ranges(NamedTuple):
    """Ranges over the parts of the training rows: batches, a few small ones at a time, or runs."""

    parts: int
    smallest: float  # the rows of the smallest part
    typical: float  # and of the median one
    shares: Array3D[np.float64]  # the four rows of `range_of` × columns × checks
    medians: Matrix  # the lowest and the highest × columns
    flags: Floats  # `range_of` the share of rows above the limit; empty if that is not known


@record
class History:
    ranges: Ranges
    limit: float  # of the fit. `with_alpha` may have given the model another since.
    dwells: Flags  # for each column: whether neighbouring rows tend to have the same value
    clock: RunningClock | None
    volume: Volume | None  # None without batches
    # The reason for each training batch that fails when it is judged by the others.
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def earlier(self) -> str:
        """Such as "on 90 earlier days", or empty if the parts are not single batches."""
        if not (self.volume and self.volume.batches == self.ranges.parts):
            return ""
        unit = self.volume.unit
        return f"{'on' if unit == 'day' else 'in'} {counted(self.ranges.parts, f'earlier {unit}')}"

    def margins(self, low: Shares, high: Shares, edge: Shares) -> Shares | float:
        """How far beyond the `edge` of its range a share must lie to matter, as an angle."""
        if self.ranges.parts < FEWEST_BATCHES:
            return CLEAR
        width = angle(high) - angle(low)
        steady = 2 * (width + 2 * error_of(np.array(self.ranges.typical)))
        # Without real batches the ranges are too narrow, so the odds must at least double.
        least = 0 if self.volume else math.log(2) * np.sqrt(edge * (1 - edge))
        # A share that was steady in training gets a margin below `CLEAR`, a varying one above.
        return np.maximum(np.minimum(steady, CLEAR + width / 4), least)

    def why_many_flags(self, share: float, scored: float) -> str | None:
        if not len(self.ranges.flags):
            return None
        low, high, *seen = self.ranges.flags
        rows = np.array([scored, self.ranges.parts * self.ranges.typical])
        is_far = angle(np.array(share)) - angle(high) > self.margins(low, high, high)
        if not (is_far and surprise(np.array([share, high]), rows) > -math.log(FALSE_ALARMS)):
            return None
        usual = f"{between(*map(rounded_percent, seen))} {self.earlier or 'in training'}"
        return f"{rounded_percent(share)} of the rows were flagged, against {usual}."

    def check(self, width: int, checks: int) -> None:
        _, smallest, _, shares, medians, flags = self.ranges
        shapes = [array.shape for array in (shares, medians, self.dwells)]
        shaped = shapes == [(4, width, checks), (2, width), (width,)] and len(flags) in (0, 4)
        expect(shaped and smallest > 0, "its history is amiss")
        expect(not self.volume or self.volume.unit in UNITS, "its batches are of no known kind")


def range_of(angles: Shares, errors: Shares, overall: Shares) -> Shares:
    """Four shares: the low and high ends pulled in by the `errors`, then both ends as seen."""
    low = np.minimum(extremes(np.minimum(angles + errors, np.pi))[0], angle(overall))
    high = np.maximum(extremes(np.maximum(angles - errors, 0))[1], angle(overall))
    return np.sin(np.array([low, high, *extremes(angles)]) / 2) ** 2


def error_of(rows: Shares) -> Shares:
    """Two standard errors of the angle of a share of so many rows."""
    return 2 / np.sqrt(rows + NEAR_ZERO)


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


def rounded_percent(share: float) -> str:
    return percent(round(share, 3), 2)
