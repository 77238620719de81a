"""Baselines from the groups' samples. Small groups lean on what all groups have in common."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Floats, Integers

_LARGEST = 1e303  # Larger values count as blank, so that their spreads stay finite.
_MEDIAN_ERROR = 1.25  # of the median of n Gaussian values, in units of σ / √n
_EFFICIENCY = 0.6  # the degrees of freedom that one row gives to a spread
_TIED_SPREAD = 0.5  # of the usual spread, for a group whose values are all the same
_LEEWAY = 2.7  # the factor by which the spread of a related column may be moved
_GAUSSIAN_GAPS = np.array([0.674, 1.645, 2.576])  # 50%, 90% and 99% of values lie within so many σ.


class Estimate(NamedTuple):
    """What some groups' own values say about one column. All is 0 for a group without any."""

    size: Integers  # how many values it has
    median: Floats
    spread: Floats  # between the first and the last decile, as a Gaussian's σ; 0 under four values
    tied: Floats  # the share of the other values that equal the median
    least: Floats  # the first and the last decile; NaN for under three values
    most: Floats

    @property
    def freedom(self) -> Floats:
        return np.where(self.spread > 0, _EFFICIENCY * (self.size - 1), 0)

    def centred_by(self, total: "Estimate", gap: "Estimate") -> "Estimate":
        """With the median that this column's sum with another, and its gap from it, imply."""
        shift = np.where(2 * gap.size > self.size, (total.median + gap.median) / 2 - self.median, 0)
        return self._replace(median=self.median + shift)


class SortedColumn:
    """One column of the samples, sorted within each group. Blanks come last, and do not count."""

    def __init__(self, values: Floats, sizes: Integers) -> None:
        """`sizes` must rise, so that groups of one size lie together and are sorted as a matrix."""
        self.starts, self.values = sizes.cumsum() - sizes, np.append(values, np.nan)
        self.values[(self.values > _LARGEST) | (self.values < -_LARGEST)] = np.nan
        for size, first, groups in zip(*np.unique(sizes, True, return_counts=True), strict=True):
            self.values[self.starts[first] :][: groups * size].reshape(groups, size).sort()
        self.counts = sizes
        if np.isnan(self.values[:-1]).any():
            self.counts = self._count_below(slice(None), np.inf)
        self.ties = np.zeros_like(sizes)  # how many values equal the upper middle one, if several
        below, middle, above = (
            self.values.take(self.starts + self.counts // 2 + step, mode="clip")
            for step in (-1, 0, 1)
        )
        tied = np.flatnonzero((middle == below) | (middle == above))
        self.ties[tied] = self._count_below(tied, np.nextafter(middle[tied], np.inf))
        self.ties[tied] -= self._count_below(tied, middle[tied])

    def estimate(self, groups: Integers | slice, without: Floats | None = None) -> Estimate:
        """`without` is a value to leave out of each of these groups, if its sample has it."""
        starts, count, ties = self.starts[groups], self.counts[groups], self.ties[groups]
        skipped = count
        if without is not None:
            place = self._count_below(groups, without)
            found = (place < count) & (self.values[starts + place] == without)
            ties = ties - (found & (self.values[starts + count // 2] == without))
            skipped, count = np.where(found, place, count), count - found

        def ranked(rank: Integers) -> Floats:
            values = self.values.take(starts + rank + (rank >= skipped), mode="clip")
            return np.where(count > 0, values, 0)

        outer = np.maximum(count // 10, 1)
        share = ((count - outer - 0.375) / (count + 0.25)).clip(0.55, 1)  # Blom's plotting position
        sigmas = 4.91 * (share**0.14 - (1 - share) ** 0.14)  # its Gaussian quantile, within 1%
        least, most = (np.where(count > 2, ranked(at), np.nan) for at in (outer, count - 1 - outer))
        spread = np.where(count > 3, most - least, 0) / (2 * sigmas)
        tied = np.maximum(ties - 1, 0) / np.maximum(count - 1, 1)
        median = (ranked((count - 1) // 2) + ranked(count // 2)) / 2
        return Estimate(count, median, spread, tied, least, most)

    def _count_below(self, groups: Integers | slice, bounds: Floats | float) -> Integers:
        """A binary search in each of these groups at once."""
        starts, counts = self.starts[groups], self.counts[groups]
        below = np.zeros_like(counts)
        for bit in reversed(range(int(counts.max(initial=0)).bit_length())):
            trial = np.minimum(below + (1 << bit), counts)
            below = np.where(self.values[starts + trial - 1] < bounds, trial, below)
        return below


class Prior(NamedTuple):
    """What the groups have in common in one column."""

    centre: float
    between: float  # the spread of their centres
    log_spread: float  # The usual spread within a group is exp(log_spread) × its level ** slope.
    slope: float
    least_level: float
    freedom: float  # The usual spread counts as so many degrees of freedom.

    @classmethod
    def of(cls, own: Estimate, most_slope: float) -> "Prior":
        own = Estimate._make(array[own.size > 0] for array in own)
        if not len(own.size):
            return cls(0.0, 0.0, 0.0, 0.0, 1.0, 2.0)
        centre = float(np.median(own.median))
        gaps = np.abs(own.median - centre)
        # The far tail is left to the groups whose median one odd row cannot move.
        far = np.quantile(gaps[own.size > 2], 0.99) if (own.size > 2).any() else 0
        reach = max(np.append(np.quantile(gaps, [0.5, 0.9], method="lower"), far) / _GAUSSIAN_GAPS)
        levels = np.abs(own.median)
        least = float(np.quantile(levels[levels > 0], 0.01)) if levels.any() else 1.0
        log_spread, slope, freedom = np.log(reach or 1.0), 0.0, 2.0
        if (varied := own.spread > 0).any():
            # A log spread has this sampling variance, and is too low by as much.
            noise = 0.5 / own.freedom[varied]
            x, y = np.log(levels[varied].clip(least)), np.log(own.spread[varied]) + noise
            weights = np.minimum(own.freedom[varied], 10) ** 2
            (x_variance, covariance), _ = np.cov([x, y], aweights=weights, ddof=0)
            slope = np.clip(covariance / (x_variance + 0.01), 0, most_slope)
            log_spread = np.average(y - slope * x, weights=weights)
            variance = np.average((y - slope * x - log_spread) ** 2 - noise, weights=weights)
            freedom = max(1 + 0.5 / max(variance, 0.02), 2)
        prior = cls(centre, 0.0, log_spread, slope, least, freedom)
        error = _MEDIAN_ERROR * np.median(prior.usual_spread(own.median) / np.sqrt(own.size))
        return prior._replace(between=np.sqrt(max(reach - error, 0)) * np.sqrt(reach + error))

    def usual_spread(self, centres: Floats) -> Floats:
        levels = np.log(np.abs(centres).clip(self.least_level))
        return np.exp(self.log_spread + self.slope * levels).clip(1 / _LARGEST, _LARGEST)

    def baseline(self, own: Estimate, related: bool) -> tuple[Floats, Floats]:
        """The centre and the spread to expect of a new value in each group.

        A column that is `related` to another keeps a ratio to it. Ordinary rows would seem to break
        that if its centres were shrunk, or if its spreads strayed far from the usual one.
        """
        # One wrong value could set the median of one or two, so those go by the other groups.
        size = np.where(own.size > 2, own.size, 0)
        median = np.where(size > 0, own.median, self.centre)
        own = own._replace(size=size, tied=own.tied * (size > 0))
        usual, share = self.usual_spread(median), self.freedom / (self.freedom + own.freedom)
        # Variances are pooled as by Smyth (2004), but never beyond what a group's own values allow.
        spread = np.hypot(np.sqrt(share) * usual, np.sqrt(1 - share) * own.spread)
        allowed = own.spread * np.exp(4 / np.sqrt(own.freedom.clip(1)))
        spread = np.where(own.spread > 0, np.minimum(spread, allowed), spread * (1 - own.tied))
        spread = np.maximum(spread, _TIED_SPREAD * own.tied * usual)
        if related:
            spread = usual.clip(spread / _LEEWAY, spread * _LEEWAY)
        error = spread * _MEDIAN_ERROR / np.sqrt(size.clip(1))
        trust = np.where(own.size > 0, (self.between / np.hypot(self.between, error)) ** 2, 0)
        # A group that truly differs is moved by one error at most (Efron and Morris, 1971).
        most = 0 if related else error * (1 - own.tied)
        centre = median + ((1 - trust) * (self.centre - median)).clip(-most, most)
        shown = np.where(own.size > 3, own.size - 1, 0)
        # An uncertain spread gives Student's t, whose 1% point lies further out by this factor.
        spread = np.hypot(spread, error * np.sqrt(trust)) * np.exp(
            2.2 / (self.freedom + _EFFICIENCY * shown)
        )
        return centre, np.where(own.size > 0, spread, np.hypot(spread, self.between))
