"""Running columns: ids, clocks, periods, meters and file names, which later rows will leave behind.

They say which row this is and not what it is like, so they are not used as features.
"""

import re
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from fastanom.features.marginal import GROSS, Marginal, Population, Tail
from fastanom.features.quantities import rounding_steps
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.records import record

IDENTIFIER, COUNTER, PERIOD, RISING = "identifier", "counter", "calendar part", "running"
YEAR = 365.25 * 86_400

_FEWEST_ROWS, _STRETCHES, _ROWS_IN_A_STRETCH = 10, 8, 64
MOST_PERIODS = 53  # the weeks of a year
_EVEN = 2.6  # The middle 98% of even values span 2 interquartile ranges, and of Gaussian ones 3.4.
_EXPECTED_REPEATS = 15  # With so many repeats expected, seeing none is a one-in-a-million chance.
_SPANS_AHEAD = 100  # A model of one week may serve for two years.
# Values cannot tell a month from another constant, or shuffled ids from even measurements.
# There the name breaks the tie.
_ID_NAME = re.compile(r"(\b|_)[iI][dD]$|[a-z]Id$|ID$")
_CALENDAR_NAME = re.compile("(year|quarter|month|week|day|period)$", re.IGNORECASE)


@record
class Running:
    """A running number, or the running part of a time."""

    column: int
    low: float  # the least and the greatest value in training, but for gross ones
    high: float
    reach: float  # how far beyond those a later batch may lie
    signs: list[float]

    role: ClassVar[str] = "running"
    width: ClassVar[int] = 0
    is_plain: ClassVar[bool] = False

    @classmethod
    def of(cls, column: int, ordered: Floats, is_time: bool) -> Self:
        marginal = Marginal.of(ordered)
        low, high = ordered[~marginal.is_gross(ordered)][[0, -1]].tolist()
        if is_time:
            return cls(column, low, high, max(5 * YEAR, (high - low) / 2), [0.0] * 3)
        # Where the digits begin with the year, as in 20241231, a new year adds 0.05%.
        reach = max(_SPANS_AHEAD * max(high - low, 1), abs(high) / 200)
        return cls(column, low, high, reach, marginal.signs if low > 0 else [0.0] * 3)

    def marginal(self, training: bool) -> Marginal:
        """Any value within reach is ordinary, and any other is gross."""
        # Only later batches can run far ahead, so the training rows get a shorter reach.
        reach = max((self.high - self.low) / 2, self.reach / _SPANS_AHEAD / 2)
        reach = reach if training else self.reach
        below, above = (Tail(end + reach, 1.5 * GROSS, reach) for end in (-self.low, self.high))
        middle = self.low / 2 + self.high / 2
        return Marginal([Population(1.0, middle, self.low, self.high, below, above)], self.signs)

    def encode(self, values: Floats, training: bool = False) -> tuple[Matrix, None]:
        return np.empty((0, len(values))), None

    def check(self) -> None:
        expect(self.low <= self.high and self.reach > 0, "a running column's range is not valid")
        self.marginal(training=False).check()


def running_numbers(
    values: Matrix, ordered: Sequence[Floats], names: Sequence[str], times: Sequence[Floats]
) -> tuple[dict[int, str], list[Integers]]:
    """Say why some of the columns are running, and find the orders in which the rows may have come.

    `ordered` has each column's values in rising order. `times` are in seconds.
    """
    is_whole = rounding_steps(ordered) == 1
    found, clocks, candidates = {}, [*times], {}
    for at, own in enumerate(ordered):
        if is_unix_time(own) or (is_whole[at] and _spell_dates(own)):
            found[at] = PERIOD
            clocks.append(values[:, at])
        elif not is_whole[at]:
            continue
        elif _is_calendar_part(values[:, at], own, names[at], times):
            found[at] = PERIOD
        elif _never_repeat(own):
            found[at] = IDENTIFIER
            clocks.append(values[:, at])
        elif own[-1] > 1 and ((is_even := _are_even(own)) or own[len(own) * 19 // 20] <= 12):
            candidates[at] = own  # Months are uneven where they pass a new year.
            found |= {at: IDENTIFIER} if is_even and _ID_NAME.search(names[at]) else {}
    orders = [np.arange(len(values)), *(own.argsort(kind="stable") for own in clocks[:3])]
    for order in orders if len(values) >= _FEWEST_ROWS else ():
        for at in np.flatnonzero(_keep_rising(values, order, is_whole)).tolist():
            if found.get(at) not in (PERIOD, COUNTER) and _are_even(ordered[at]):
                step = _steady_step(values[order, at]) if is_whole[at] else 0
                if step:
                    found[at] = COUNTER if step == 1 else IDENTIFIER
                found.setdefault(at, RISING)
        for at, own in candidates.items():
            if found.get(at) != PERIOD and stay_together(values[order, at]):
                if len(np.unique(own)) <= MOST_PERIODS:
                    found[at] = PERIOD
                found.setdefault(at, RISING)
    return found, orders


def meters(values: Matrix, keys: Floats, order: Integers) -> list[int]:
    """The columns that never run back within a key's rows, as each machine's own meter does."""
    levels, counts = np.unique_counts(keys[~np.isnan(keys)])
    largest = [order[keys[order] == level] for level in levels[counts.argsort()[-2:]]]
    if len(largest) < 2 or len(largest[0]) < 4 * _FEWEST_ROWS:
        return []
    no_ids = np.zeros(values.shape[1], np.bool_)
    rising = _keep_rising(values, largest[0], no_ids) & _keep_rising(values, largest[1], no_ids)
    ordered = {at: np.sort(values[largest[1], at]) for at in np.flatnonzero(rising).tolist()}
    return [at for at, own in ordered.items() if _are_even(own[~np.isnan(own)])]


def _steady_step(values: Floats) -> float:
    """The size of the step from each value to the next, if nine in ten are alike, or else 0."""
    steps = np.sort(np.abs(np.diff(values)))
    least, most = steps[[len(steps) // 20, -1 - len(steps) // 20]].tolist()
    return float(least) if least == most else 0.0


def stay_together(levels: Floats) -> bool:
    """Whether each level has its own stretch of the rows, so that none comes back later."""
    levels = levels[:: len(levels) // 4096 + 1]
    levels = levels[~np.isnan(levels)]
    # A quick way out for most columns: the levels of their first rows recur in their last rows.
    ends = len(levels) // 4
    if len(levels) < _FEWEST_ROWS or np.isin(levels[-ends:][:64], levels[:ends][:64]).mean() > 0.5:
        return False
    places = levels.argsort(kind="stable")
    _, starts, counts = np.unique(levels[places], return_index=True, return_counts=True)
    starts, counts = starts[counts > 1], counts[counts > 1]
    # A tenth of a level's rows at either end may be strays.
    spans = places[starts + counts - 1 - counts // 10] - places[starts + counts // 10]
    together = spans <= np.maximum(1.1 * counts, len(levels) / 20)
    return bool(len(counts) > 1 and 2 * counts.sum() > len(levels) and together.mean() >= 0.9)


def _keep_rising(values: Matrix, order: Integers, is_whole: Flags) -> Flags:
    """The columns whose upper quartile rises from stretch to stretch, or whose lower one falls."""
    size = min(len(order) // _STRETCHES, _ROWS_IN_A_STRETCH)
    rows = values[order[np.linspace(0, len(order) - 1, _STRETCHES * size).astype(np.int64)]]
    found = np.zeros(values.shape[1], np.bool_)
    for own in (rows, -rows):
        stretches = np.sort(np.nan_to_num(own, nan=-np.inf).reshape(_STRETCHES, size, -1), axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            tops, bottoms = stretches[:, 3 * size // 4], stretches[:, size // 4]
            rises = (np.diff(tops, axis=0) > 0).all(axis=0)
            # Ids may come in any order within their stretch, but a meter never runs back.
            is_steady = (np.diff(own, axis=0) < 0).mean(axis=0) < 0.05
            is_far = tops[-1] - tops[0] > (tops[-1] - bottoms[0]) / 3
        found |= rises & (is_steady | (is_whole & is_far & (size > 3)))
    return found


def _are_even(ordered: Floats) -> bool:
    """A running column moves at a steady pace. A quantity by which a table is sorted has tails."""
    least, low, high, most = ordered[
        (np.array([0.01, 0.25, 0.75, 0.99]) * len(ordered)).astype(int)
    ]
    return bool(0 < most / 2 - least / 2 <= max(_EVEN * (high / 2 - low / 2), 1))


def _never_repeat(ordered: Floats) -> bool:
    """Whether whole numbers are all distinct, though they lie too close for that to be chance."""
    gaps = np.diff(ordered)
    return bool(
        len(gaps) and gaps.all() and len(gaps) / (2 * np.median(gaps)) > 2 * _EXPECTED_REPEATS
    )


def is_unix_time(ordered: Floats) -> bool:
    low, high = float(ordered[len(ordered) // 20]), float(ordered[-1 - len(ordered) // 20])
    # A duration in nanoseconds can be as large, but it varies far more. A reading varies less.
    return 1.000001 * low < high < 1.5 * low and any(9e8 < low / 1000**k < 2.5e9 for k in range(4))


def _spell_dates(ordered: Floats) -> bool:
    """Whether whole numbers are dates such as 20240131 or 202401, or a few recent years."""
    inner = ordered[len(ordered) // 20 : len(ordered) - len(ordered) // 20]
    low, high = inner[[0, -1]].tolist()
    for unit, most in ((10_000, 1231), (100, 53)):
        if 1900 * unit < low <= high < 2100 * unit:
            return bool((inner % unit <= most).all() and (inner % 100 <= 53).all())
    return 1990 <= low <= high <= min(low + 4, 2100)


def repeats_clock(values: Floats, seconds: Floats) -> bool:
    """Whether a column is the hour, the minute or the second of a time, in any one zone."""
    for unit, cycle in ((3600, 24), (60, 60), (1, 60)):
        if not (np.abs(values) > cycle).any():
            part = seconds // unit % cycle
            offsets = np.unique((values - part) % cycle)  # two, with daylight saving
            if len(np.unique(part)) > 4 and np.count_nonzero(offsets >= 0) in (1, 2):
                return True
    return False


def _is_calendar_part(values: Floats, ordered: Floats, name: str, times: Sequence[Floats]) -> bool:
    """Whether a column repeats the year, the quarter, the month, the week or the day of a time."""
    low, high = ordered[[len(ordered) // 20, -1 - len(ordered) // 20]]
    if not 0 < low <= high <= 2100:
        return False
    step = len(values) // 256 + 1
    # In another zone, or with another first day of the week, some of the rows differ.
    least = 0.9 if low == high else (1 + np.mean(ordered == ordered[len(ordered) // 2])) / 2
    agrees = (
        np.mean(values[::step] == part) > least for own in times for part in _parts(own[::step])
    )
    return any(agrees) or (low == high and bool(_CALENDAR_NAME.search(name)))


def _parts(seconds: Floats) -> Iterator[Integers]:
    days = (np.nan_to_num(seconds).clip(-1e12, 1e12) // 86_400).astype(np.int64).astype("M8[D]")
    months, years = days.astype("M8[M]"), days.astype("M8[Y]")
    month, day = (months - years).astype(np.int64), (days - years).astype(np.int64)
    weekday = (days.astype(np.int64) + 3) % 7
    yield from (years.astype(np.int64) + 1970, month // 3 + 1, month + 1, (day - weekday + 10) // 7)
    yield from ((days - months).astype(np.int64) + 1, day + 1)
