"""How the values of one column lie: in which populations, with which tails and which signs."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Flags, Floats
from fastanom.kernels.cells import before_cluster, fit_tail
from fastanom.stats.apart import MOST_SHARE

NOTABLE = math.log(100)  # nats: the surprise of a chance of 1%
GROSS = 12.0  # A Gaussian value is so surprising at about 5.5 σ.
_FEWEST_VALUES = 8  # Fewer values do not show a tail.
_HEAP = 0.3  # A value with over this share of the rows is left out when a tail is fitted.
_FAR = 4  # A far gap is this many times as wide as the tenth of the rows on either side of it.
_APART = 1.5  # Populations lie this many of their usual ranges apart.
_ONE_SIGNED, _FEWEST_FOR_SIGNS = 0.98, 100
_OUT_OF_PLACE = 4.0  # extra nats for a rare sign whose values lie clear of the others
# A value just past an edge is no surprise, however sharp that was in training.
_LEAST_SCALE = 0.1  # times the distance from the median to the 95% quantile
_LARGEST = 1e300  # Values end here, so that their differences are finite.
_TINY = 5e-324
_SAME = 1e-7  # Values this close are equal, since another file may hold them in float32.
_GAUSSIAN_USUAL = 3.29  # the width of the middle 90% of Gaussian values, in σ


class Tail(NamedTuple):
    """A generalised Pareto tail. A lower tail is the upper one of the negated values."""

    start: float = math.inf
    surprise: float = 0.0  # of a value at the start
    scale: float = 1.0
    shape: float = 1.0

    def reach(self, surprise: float) -> float:
        """The value at which the tail reaches this surprise."""
        excess = max(surprise - self.surprise, 0)
        return self.start + self.scale * math.expm1(self.shape * excess) / self.shape


class Population(NamedTuple):
    """Values that lie together, far from the column's others. A point mass has only one."""

    share: float
    centre: float
    low: float  # Its middle 90% lie from `low` to `high`. Both are values that were seen.
    high: float
    below: Tail = Tail()
    above: Tail = Tail()
    least: float = -math.inf  # The values from `least` to `most` belong to it.
    most: float = math.inf

    @classmethod
    def of(cls, ordered: Floats, rows: int, outside: float, least_scale: float) -> Self:
        """Describe rising values, of which the share `outside` on each side may be gross."""
        last = len(ordered) - 1
        inset = min(max(round(0.05 * last), 1), last // 2)  # No extreme is usual.
        share, centre = len(ordered) / rows, float(ordered[last // 2])
        below, above = (
            _tail(side, rows, outside, least_scale) for side in (-ordered[::-1], ordered)
        )
        return cls(share, centre, float(ordered[inset]), float(ordered[last - inset]), below, above)

    @classmethod
    def of_one_value(cls, value: float, share: float) -> Self:
        margin = _SAME * abs(value)
        return cls(share, value, value, value, least=value - margin, most=value + margin)

    @property
    def spread(self) -> float:
        return (self.high - self.low) / _GAUSSIAN_USUAL

    def holds(self, values: Floats) -> Flags:
        return (self.least <= values) & (values <= self.most)

    def is_gross(self, values: Floats) -> Flags:
        return (values > self.above.reach(GROSS)) | (values < -self.below.reach(GROSS))


class Marginal(NamedTuple):
    """The distribution of one column by itself."""

    populations: list[Population]  # The last is the main one, and takes what no other holds.
    signs: list[float]  # the surprise of a negative value, of 0, and of a positive one

    @classmethod
    def unknown(cls) -> Self:
        return cls([Population(1.0, math.nan, math.nan, math.nan)], [0.0] * 3)

    @classmethod
    def of(cls, ordered: Floats, least_share: float = 1.0, most_gross: float = MOST_SHARE) -> Self:
        """Describe rising values.

        A far cluster with over `least_share` of them is a population, and one with up to
        `most_gross` of them is gross.
        """
        ordered, rows = ordered.clip(-_LARGEST, _LARGEST), len(ordered)
        gaps = np.diff(ordered)
        gaps = gaps[gaps > 0]
        # No tail is finer than the steps between the column's values.
        step = float(np.partition(gaps, len(gaps) // 4)[len(gaps) // 4]) if len(gaps) > 1 else 0
        cuts = [0, *_far_gaps(ordered, step, int(least_share * rows)), rows]
        found = []
        for start, stop in pairwise(cuts):
            own = Population.of(ordered[start:stop], rows, 1.1 * most_gross, step / 2)
            if len(cuts) > 2 and not own.spread:
                own = Population.of_one_value(own.centre, own.share)
            else:
                least = _between(ordered, start) if start else -math.inf
                own = own._replace(least=least, most=_between(ordered, stop))
            found.append(own)
        found.sort(key=lambda own: (own.spread > 0, own.share))
        if len(found) > 1 and not found[-1].spread:  # Point masses alone are not populations.
            return cls.of(ordered, most_gross=most_gross)
        found[-1] = found[-1]._replace(least=-math.inf, most=math.inf)
        return cls(found, sign_surprises(ordered))

    @property
    def main(self) -> Population:
        return self.populations[-1]

    def members(self, values: Floats) -> Iterator[tuple[Population, Flags]]:
        """Each population, and which of the values belong to it."""
        left = ~np.isnan(values)
        for population in self.populations:
            yield population, (own := left & population.holds(values))
            left &= ~own

    def is_gross(self, values: Floats) -> Flags:
        if len(self.populations) == 1:
            return self.main.is_gross(values)
        return np.logical_or.reduce([own & p.is_gross(values) for p, own in self.members(values)])

    def ordinary(self, in_tails: float, by_sign: float) -> tuple[float, float]:
        """A range in which the tails' surprise is below `in_tails`, and the sign's `by_sign`."""
        *others, main = self.populations
        low, high = -main.below.reach(in_tails), main.above.reach(in_tails)
        low = max([low, *(own.most for own in others if own.centre < main.centre)])
        high = min([high, *(own.least for own in others if own.centre > main.centre)])
        negative, zero, positive = (surprise >= by_sign for surprise in self.signs)
        if main.centre > 0 or negative:
            low = max(low, _TINY if zero else 0.0 if negative else low)
        if main.centre < 0 or positive:
            high = min(high, -_TINY if zero else 0.0 if positive else high)
        return low, high

    def follows(self, groups: Floats, values: Floats) -> bool:
        """Whether there are populations, and each group's rows mostly keep to one of them."""
        if len(self.populations) == 1:
            return False
        known = ~np.isnan(values)
        _, places, sizes = np.unique(groups[known], return_inverse=True, return_counts=True)
        counts = np.array([np.bincount(places, own) for _, own in self.members(values[known])])
        # The share of the pairs of rows from one group that are from two populations.
        pairs = sizes @ (sizes - 1)
        return bool(pairs - (counts * (counts - 1)).sum() <= MOST_SHARE * pairs)

    def check(self) -> None:
        expect(self.populations and len(self.signs) == 3, "a column's description is misshapen")
        tails = [tail for own in self.populations for tail in (own.below, own.above)]
        valid = all(t.scale > 0 and 0 < t.shape < 20 and 0 <= t.surprise < 100 for t in tails)
        expect(valid, "a column's tail is not valid")


def _tail(ordered: Floats, rows: int, outside: float, least_scale: float) -> Tail:
    """Fit the upper tail of sorted values. `rows` is the size of their whole column."""
    if len(ordered) < _FEWEST_VALUES or abs(ordered[len(ordered) * 9 // 10]) > _LARGEST / 1e3:
        return Tail()
    least_scale = max(least_scale, 1e-10 * abs(ordered[len(ordered) // 2]), 1 / _LARGEST)
    # A heap of equal values would leave the quantiles nothing to measure.
    for value in ordered[[int(share * len(ordered)) for share in (0.9, 0.7, 0.5)]].tolist():
        first, stop = ordered.searchsorted(value), ordered.searchsorted(value, "right")
        if outside and stop - first > _HEAP * len(ordered):
            if len(ordered) - stop < _FEWEST_VALUES:
                rarity = math.log(rows / (len(ordered) - stop + 1))
                typical = np.abs(np.delete(ordered, slice(first, stop)) - value)
                scale = float(np.median(typical)) / 2 if len(typical) > 1 else 0
                return Tail(value, rarity, max(scale, least_scale), 0.5)
            ordered = ordered[stop:]
            break
    kept = before_cluster(ordered, outside, 2 * least_scale)
    usual = ordered[kept - 1 - kept // 20] - ordered[kept // 2]
    start, surprise, scale, shape = fit_tail(ordered[:kept], max(least_scale, _LEAST_SCALE * usual))
    tail = Tail(start, surprise + math.log(rows / kept), scale, shape)
    if kept < len(ordered) and start < ordered[kept] < (reach := tail.reach(1.3 * GROSS)):
        # A far cluster is gross, even where the tail alone would leave that in doubt.
        return tail._replace(scale=scale * float(ordered[kept] - start) / (reach - start))
    return tail


def _far_gaps(ordered: Floats, step: float, side: int) -> list[int]:
    """Where the rising values part into populations, each of over `side` rows."""
    rows, strays = len(ordered), side // 20  # So many values may lie within a gap.
    if not (step and 1 < side < rows // 2 - 1):
        return []
    last = np.arange(side, rows - side - 1, strays // 2 + 1)  # the last value before a gap
    first = np.minimum(last + 1 + strays + strays // 2, rows - 1)
    ends = ordered[
        [last - side + strays, last, first, np.minimum(first + side - 3 * strays, rows - 1)]
    ]
    scales = [(ends, np.full(len(last), step))]
    if ends[0, 0] > 0:  # Amounts in another unit lie far apart only as logarithms.
        scales.append((np.log(ends), np.log1p(step / ends[1])))
    far = np.zeros(len(last), np.bool_)
    for (before, low, high, after), least in scales:
        far |= high - low > _FAR * np.maximum(np.maximum(low - before, after - high), least)
    cuts = [0]
    for start, stop in zip(last[far].tolist(), first[far].tolist(), strict=True):
        cut = start + 1 + int(np.diff(ordered[start : stop + 1]).argmax())
        if cut - cuts[-1] > side and rows - cut > side:
            cuts.append(cut)
    cuts.append(rows)
    while len(cuts) > 2:  # Populations whose spreads reach across their gap are one.
        widths = [_gap_in_spreads(ordered, *cuts[at : at + 3]) for at in range(len(cuts) - 2)]
        if min(widths) > _APART:
            break
        del cuts[1 + widths.index(min(widths))]
    return cuts[1:-1]


def _gap_in_spreads(ordered: Floats, start: int, cut: int, stop: int) -> float:
    """The gap between the usual ranges of two populations, over the wider of those."""
    left, right = (cut - start) // 20, (stop - cut) // 20
    ends = ordered[[start + left, cut - 1 - left, cut + right, stop - 1 - right]]
    steps = np.diff([ends, np.log(ends) if ends[0] > 0 else ends])
    with np.errstate(over="ignore"):
        return float((steps[:, 1] / steps[:, ::2].max(axis=1).clip(1 / _LARGEST)).max())


def _between(ordered: Floats, cut: int) -> float:
    """The border between two populations. Their nearest values may be strays, and do not count."""
    if cut == len(ordered):
        return math.inf
    strays = len(ordered) // 200
    low, high = float(ordered[cut - 1 - strays]), float(ordered[cut + strays])
    return math.sqrt(low) * math.sqrt(high) if low > 0 else low / 2 + high / 2


def sign_surprises(ordered: Floats) -> list[float]:
    """Where nearly all values have one sign, the other sign and 0 are rare as a level would be."""
    below, up_to = int(ordered.searchsorted(0)), int(ordered.searchsorted(0, "right"))
    counts = below, up_to - below, len(ordered) - up_to
    if min(counts[::2]) > max((1 - _ONE_SIGNED) * sum(counts[::2]), 1):
        return [0.0] * 3
    if counts[0] > counts[2]:
        return sign_surprises(-ordered[::-1])[::-1]
    surprises = [math.log((len(ordered) + 1) / (count + 1)) for count in counts]
    if len(ordered) >= _FEWEST_FOR_SIGNS and len(sizes := ordered[up_to:]) >= 2 * _FEWEST_VALUES:
        # Values may just trail off through 0. It is another matter if the negative ones are not
        # small, or if the positive ones keep clear of 0.
        is_sizeable = not below or -ordered[below // 2] >= sizes[len(sizes) // 10]
        clearance = float(sizes[max(len(sizes) // 500, 1)] / sizes[max(len(sizes) // 20, 2)])
        for at, evidence in enumerate((is_sizeable, clearance)):
            surprises[at] += _OUT_OF_PLACE * float(evidence) * (surprises[at] > NOTABLE)
    return surprises
