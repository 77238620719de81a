"""The sample of a fit in parts, and the range of each share over them.

A part is a batch, or a few small batches in a row. Without batches it is a run of consecutive rows.
"""

from typing import NamedTuple

import numpy as np

from fastanom.features.categories import Category
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.model.batches import FEWEST_BATCHES
from fastanom.model.drift import Profile
from fastanom.model.history import Ranges, Shares, angle, error_of, range_of
from fastanom.stats.order import medians_of

_WANDERS = 0.3  # of the variance in whether a row lies above the median
_MINOR = 0.03  # of the rows
_PARTS_AHEAD, _MOST_NEW = 100, 0.75  # New levels may pile up for so long, and up to this share.


class Parts(NamedTuple):
    """Each array has an entry for each part."""

    sizes: Floats  # the input rows that it stands for
    shares: Shares  # parts × columns × checks
    angles: Shares
    errors: Shares
    medians: Matrix
    flagged: Floats  # the share of its scored rows
    scored: Floats

    @classmethod
    def of(
        cls, profile: Profile, values: list[Matrix], counts: Shares, sizes: Floats, flags: Floats
    ) -> "Parts":
        """`flags` has 1 or 0 for each row of the `values`, or NaN if its score is not known."""
        shares, rows = profile.shares_of(counts), np.empty_like(counts)
        rows[..., :-1] = counts[..., :-1].sum(axis=2, keepdims=True)
        rows[..., -1] = rows[..., 0] + counts[..., -1]
        of_rows = np.repeat(np.arange(len(values)), [len(part) for part in values])

        def totals(marks: Flags) -> Floats:
            return np.bincount(of_rows, marks, len(values)).astype(np.float64)

        shares = np.where(rows > 0, shares, profile.overall)
        early = (len(values) + 1) // 2  # At first every level is new, so later parts stand in.
        for level in profile.levels:
            at, codes = level.column, np.concatenate([part[:, level.column] for part in values])
            is_first, real = _arrivals(level, codes, of_rows, early)
            new = (totals(is_first) / rows[:, at, 0].clip(1))[early:]
            new = np.append(np.resize(new, early), new)
            # Where nearly every level is new, as invoices are, there is nothing to correct.
            shares[:, at, 0] = np.maximum(
                new if new.mean() > _MOST_NEW else new * real, level.new_share
            )
            rows[:early, at, 0] = 0
        medians, scored = np.array([medians_of(part) for part in values]), totals(flags >= 0)
        flagged = totals(flags == 1) / scored.clip(1)
        return cls(sizes, shares, angle(shares), error_of(rows), medians, flagged, scored)

    def without(self, part: int) -> "Parts":
        return Parts(*(np.delete(array, part, axis=0) for array in self))

    def ranges(self, profile: Profile, has_order: bool) -> Ranges:
        """`has_order` says that the parts follow each other in time."""
        shares = range_of(self.angles, self.errors, profile.overall)
        if has_order and len(self.sizes) >= FEWEST_BATCHES:
            # One hot day fills a whole bin. So only the two outermost cuts count for such a column.
            inner = np.isfinite(profile.cuts[:, 2:]) & self._wanders(profile.overall)[:, None]
            shares[0, :, 1:-3][inner], shares[1, :, 1:-3][inner] = 0, 1
        for level in profile.levels:
            self._allow_for_turnover(level, *shares[:3, level.column, :-2])
        medians = np.array([np.fmin.reduce(self.medians), np.fmax.reduce(self.medians)])
        flags = np.empty(0)
        if self.scored.any():
            overall = np.array(np.average(self.flagged, weights=self.scored))
            flags = range_of(angle(self.flagged), error_of(self.scored), overall)
        smallest, typical = float(self.sizes.min()), float(np.median(self.sizes))
        return Ranges(len(self.sizes), smallest, typical, shares, medians, flags)

    def suspects(self) -> list[int]:
        """The parts that lie beyond chance outside the range of all others, in any share."""
        count, found = len(self.sizes), set()
        angles = np.column_stack([self.angles.reshape(count, -1), angle(self.flagged)])
        errors = np.column_stack([self.errors.reshape(count, -1), error_of(self.scored)])
        for outward in (angles, -angles) if count > 1 else ():
            sure = outward - errors
            top = sure.argmax(axis=0), np.arange(angles.shape[1])
            sure[top] = -np.inf
            found |= {*top[0][outward[top] - sure.max(axis=0) > 2 * errors[top]].tolist()}
        return sorted(found)

    def _wanders(self, overall: Matrix) -> Flags:
        """Whether each column's values depend largely on the part, as the weather does."""
        each, middle = np.arange(len(overall)), np.abs(overall[:, :-1] - 0.5).argmin(axis=1)
        share = overall[each, middle]
        return self.shares[:, each, middle].var(axis=0) > _WANDERS * share * (1 - share)

    def _allow_for_turnover(
        self, level: Category, low: Floats, high: Floats, least: Floats
    ) -> None:
        """Widen the ranges of a text column, whose first bin is that of new levels."""
        # A level that comes and goes, as a customer does, may have as large a day as any other.
        high[1:][least[1:] == 0] = high[1:][least[1:] == 0].max(initial=0)
        if len(level.codes) > len(low):  # Among many levels, a minor one may go for good.
            low[low < _MINOR] = 0
        # The part with the most new levels is left out, as it may be broken.
        arrivals = np.sort(self.shares[len(self.shares) // 2 :, level.column, 0])[:-1]
        piled = _PARTS_AHEAD * arrivals.sum() / max(len(arrivals), 1)
        low[0], high[0] = 0, max(high[0], min(piled, _MOST_NEW))


def _arrivals(level: Category, codes: Floats, of_rows: Integers, early: int) -> tuple[Flags, float]:
    """The rows in their level's first part, and the share of late levels that are really new.

    A level may also turn up late just because the sample has few of its rows, as it would if the
    rows were shuffled.
    """
    numbers, first = level.numbers(codes), np.zeros(len(level.codes), np.int64)
    known = numbers >= 0
    first[numbers[known][::-1]] = of_rows[known][::-1]  # Of several assignments, the last holds.
    sampled = np.bincount(numbers[known])
    late = int(np.count_nonzero(first >= early))
    by_chance = float((np.mean(of_rows >= early) ** sampled[sampled > 0]).sum())
    real = max(late - by_chance - 2 * by_chance**0.5, 0) / max(late, 1)
    return known & (first.take(numbers, mode="clip") == of_rows), real
