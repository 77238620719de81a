"""The `period` parameter, and the cycle that the baseline follows."""

import math
import re
from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastanom.errors import FastanomError, TooFewRowsError
from fastanom.kernels.monitor.records import Readings
from fastanom.kernels.monitor.times import DAY, HOUR
from fastanom.methods.monitor.season import Cycle
from fastanom.methods.monitor.timeline import Timeline

WEEK = 7 * DAY
_UNITS = {"second": 1, "minute": 60, "hour": HOUR, "day": DAY, "week": WEEK, "year": 365.2425 * DAY}
_MOST_SLOTS, _FEW_CELLS, _MOST_CELLS = 366, 2**19, 2**22
_SLOTS_IN_A_DAY = (1440, 288, 96, 48)  # the first for which there is room


class Period(NamedTuple):
    length: float  # NaN to find it from the data, and 0 for none
    has_unit: bool = False  # The length is in seconds. Otherwise it was a bare number.
    monthly: bool = False  # Also look for days of the month that stand out.


def parse_period(period: Any) -> Period:
    if period is None or (isinstance(period, str) and period in ("auto", "none")):
        return Period(math.nan, monthly=True) if period == "auto" else Period(0.0)
    if isinstance(period, str) and period.lower() in ("month", "monthly"):
        return Period(0.0, monthly=True)
    length, has_unit = math.nan, True
    if isinstance(period, timedelta | np.timedelta64):
        length = float(np.timedelta64(period) / np.timedelta64(1, "s"))
    elif isinstance(period, Real) and not isinstance(period, bool):
        length, has_unit = float(period), False
    elif found := re.fullmatch(r"(\d+\.?\d*)? ?([a-z]+)", str(period).lower()):
        word = found[2].replace("daily", "day").removesuffix("ly")
        names = [name for name in _UNITS if f"{name}s".startswith(word) and word not in ("m", "")]
        length = float(found[1] or 1) * _UNITS[names[0]] if names else math.nan
    if not 0 < length < math.inf:
        raise FastanomError(
            "period must be 'auto', None, a duration such as 'day', 'month' or '15min', "
            f"or a number of steps, not {period!r}."
        )
    return Period(length, has_unit)


def choose_cycle(
    period: Period, timeline: Timeline, head: Readings, sample: Readings, series: int, width: int
) -> tuple[Cycle, list[str]]:
    """The longest cycle that the rows can show, and notes."""
    pauses = head.elapsed[head.elapsed > 0]
    if not len(pauses):
        raise TooFewRowsError("The time never advances within a series, so it cannot order rows.")
    middle = np.quantile(pauses, 0.5, method="lower")
    step, notes = float(pauses[np.abs(pauses / middle - 1) < 0.4].mean()), []
    if np.mean(head.elapsed == 0) > 0.4:
        notes.append("Many rows repeat a time. If they are several series, name their key in by.")
    origin = float(head.clock[head.elapsed > 0][0])
    span = np.nanmax(sample.clock) - np.nanmin(sample.clock) + step
    second = timeline.second or 1

    def cycle_of(length: float) -> Cycle:
        if (days := length / (second * DAY)) in (1, 7):
            room = _FEW_CELLS / (series * days * max(width, 8))
            finest = next((fine for fine in _SLOTS_IN_A_DAY if fine <= room), _SLOTS_IN_A_DAY[-1])
            inner = min(max(round(second * DAY / step), 1), finest)
            return Cycle(float(length), int(days) * inner, inner, origin, span / length)
        slots = min(max(round(length / step), 1), _MOST_SLOTS)
        return Cycle(length, slots, slots, origin, span / length)

    if math.isnan(period.length) and timeline.second:
        lengths = [second * WEEK, second * DAY]
        if step > second * WEEK / 2:  # Weekly and monthly rows can show only the year.
            lengths = [second * _UNITS["year"]]
    elif math.isnan(period.length):
        lengths = [step * _steps_in_a_cycle(head, width)]
    elif lengths := [period.length] * (period.length > 0):
        lengths[0] *= second if period.has_unit else 1 if timeline.is_number else step
        if span < 1.99 * lengths[0]:
            raise TooFewRowsError(
                f"The training rows span {span / lengths[0]:.2g} periods, and a baseline needs "
                "two. Give more rows or a shorter period. For dates, a bare number counts steps: "
                "write a duration as '24h'."
            )
    has_months = timeline.second and span > second * 58 * DAY and step < second * 1.5 * DAY
    if period.monthly and not period.length and not has_months:
        raise TooFewRowsError("The period 'month' needs daily or finer dates, over two months.")
    cycles = [cycle_of(length) for length in lengths if span >= 1.99 * length]
    fitting = [cycle for cycle in cycles if series * cycle.slots * max(width, 8) <= _MOST_CELLS]
    if len(fitting) < len(cycles):
        notes.append(
            f"{series:,} series of {width:,} columns are too many to learn a cycle of "
            f"{cycles[0].slots} slots for each. Fit them in several parts."
        )
    day = second * DAY if period.monthly and has_months else 0.0
    return next(iter(fitting), Cycle())._replace(step=step, day=float(day)), notes


def _steps_in_a_cycle(head: Readings, width: int) -> int:
    """For a time without a calendar: the cycle that the first series shows most, or 1."""
    values = head.values[head.series == head.series[0], :width]
    count = len(values)
    ranks = values.argsort(axis=0, kind="stable").argsort(axis=0) - (count - 1) / 2
    ranks = ranks[:, (values[1:] != values[:-1]).any(axis=0)]
    power = np.abs(np.fft.rfft(ranks, 2 * count, axis=0)) ** 2
    correlation = np.fft.irfft(power.sum(axis=1))[: count // 3]
    rises = np.flatnonzero(np.diff(correlation) > 0)
    if not len(rises):
        return 1
    heights = correlation - np.minimum.accumulate(correlation)
    peak = int(heights.argmax())

    def explained(steps: int) -> float:
        """The variance that the means by slot explain, less what so many would by chance."""
        folded = ranks[: count // steps * steps].reshape(count // steps, steps, -1)
        return float(
            folded.mean(axis=0).var(axis=0).sum()
            - folded.var(axis=0).mean(axis=0).sum() / (len(folded) - 1)
        )

    near = {round(peak / times) + step for times in range(1, 9) for step in range(-3, 4)}
    found = {steps: explained(steps) for steps in sorted(near) if 2 <= steps <= count // 3}
    return next((s for s, value in found.items() if value >= 0.97 * max(found.values())), 1)
