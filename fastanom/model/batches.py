"""Cutting the training rows into batches, by a clock or by files, and how many rows those have."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.errors import FastanomError, TooFewRowsError, check_choice
from fastanom.kernels.arrays import Floats, Integers
from fastanom.model.clocks import HOUR, ClockLog, RunningClock, TimeColumn, added_up, choose_clock
from fastanom.stats.histograms import weighted_quantiles
from fastanom.text import between, counted

HOURS_IN = {"hour": 1, "day": 24, "week": 168}
UNITS = (*HOURS_IN, "file")
FEWEST_BATCHES = 7  # Fewer do not show how much batches differ.
_FIRST_MONDAY = 96  # in hours since 1970

# These are distances between angles of shares, or between logarithms of row counts.
CLEAR = 0.35  # from 0% to 3%, from 50% to 67%, 0.45 standard deviations, or 1.4 times the rows
_LEAST_FOR_VOLUME, _MOST_FOR_VOLUME = 0.15, math.log(3)
_BROKEN = 1.5  # A training batch that lies so far beyond all others does not count as usual.


class Volume(NamedTuple):
    """How many rows the training batches had."""

    unit: str
    batches: int
    fewest: float
    most: float
    filled: float  # the share of the hours, days or weeks that had any row

    def span_of(self, times: Floats, weights: Floats) -> int:
        """How many hours, days or weeks a batch covers. A few late or stray rows do not count."""
        first, last = weighted_quantiles(times, weights, [0.05, 0.95])
        return int(np.nan_to_num(last - first) // (HOURS_IN[self.unit] * HOUR)) + 1

    def why_unusual(self, rows: int, span: int) -> str | None:
        low, high = np.log1p([self.fewest * max(span * self.filled, 1), self.most * span])
        width = math.log((self.most + 1) / (self.fewest + 1))
        least = _LEAST_FOR_VOLUME if self.batches >= FEWEST_BATCHES else CLEAR
        margin = np.clip(width / 2, least, _MOST_FOR_VOLUME)
        if low - margin <= math.log1p(rows) <= high + margin:
            return None
        covered = f" in {counted(span, self.unit)}" * (span > 1)
        earlier = counted(self.batches, f"earlier {self.unit}")
        usual = between(f"{self.fewest:,.0f}", f"{self.most:,.0f}")
        return f"The batch has {counted(rows, 'row')}{covered}; {earlier} had {usual} each."


class Batches(NamedTuple):
    """The batches of the training rows, in order."""

    unit: str
    labels: Sequence[object]  # the start, or the file's name
    sizes: Floats
    of_rows: Integers  # each sampled row's batch, or -1
    span: float  # the number of units from the first to the last, including empty ones

    def volume(self, without: int | None = None) -> Volume:
        sizes = self.sizes if without is None else np.delete(self.sizes, without)
        fewest, most = np.expm1(extremes(np.log1p(sizes))).round().tolist()
        return Volume(self.unit, len(sizes), fewest, most, len(self.sizes) / self.span)

    def unusual_sizes(self) -> Iterator[tuple[int, str]]:
        """The batches that have far fewer or far more rows than the others, and why."""
        for batch in (int(self.sizes.argmin()), int(self.sizes.argmax())):
            if why := self.volume(without=batch).why_unusual(int(self.sizes[batch]), 1):
                yield batch, why


def check_unit(unit: str | None, clocks: Sequence[TimeColumn]) -> None:
    if unit is not None and check_choice("batch", unit, UNITS) != "file" and not clocks:
        raise FastanomError(
            f"Cutting the rows by the {unit} needs a column of dates or times, and the input has "
            "none that can be read. For dates such as 01/02/2024, give --date-format."
        )


def cut_batches(
    unit: str | None,
    logs: dict[TimeColumn, ClockLog],
    files: Sequence[tuple[str, int]],
    positions: Integers,
) -> tuple[RunningClock | None, Batches | None]:
    """Without a `unit`: days if a clock spans a week, or else files if there are enough."""
    sizes = np.array([rows for _, rows in files], np.float64)
    of_rows, are_many = (
        sizes.cumsum().searchsorted(positions, "right"),
        len(files) >= FEWEST_BATCHES,
    )
    found = Batches("file", [name for name, _ in files], sizes, of_rows, len(files))
    logs = {column: log.at(positions) for column, log in logs.items()}
    clock = choose_clock(logs, of_rows if are_many and unit not in HOURS_IN else None)
    if clock and unit != "file":
        by_clock = _by_clock(unit or "day", logs[clock.column])
        found = by_clock if unit or by_clock.span >= FEWEST_BATCHES else found
    if unit and (found.unit != unit or len(found.sizes) < 2):
        raise TooFewRowsError(
            f"To learn how one {unit} differs from the next, the fit needs at least two, and "
            "seven or more are better. Give more of them, or choose another batch."
        )
    return clock, found if unit or found.span >= FEWEST_BATCHES else None


def extremes(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The least and the greatest along the first axis. A lone, far-off extreme is ignored."""
    ends = np.array([values.min(axis=0), values.max(axis=0)])
    if len(values) >= FEWEST_BATCHES:
        is_wide = ends[1] - ends[0] > _BROKEN  # Only these need sorting.
        outer, inner = ends[:, is_wide], np.sort(values[:, is_wide], axis=0)[[1, -2]]
        ends[:, is_wide] = np.where(np.abs(outer - inner) > _BROKEN, inner, outer)
    return ends


def _by_clock(unit: str, log: ClockLog) -> Batches:
    length = HOURS_IN[unit]
    origin = _FIRST_MONDAY + _start_of_day(log)
    keys, sizes = added_up((log.hours - origin) // length, log.counts)
    whole = _without_ragged_ends(sizes)
    keys, sizes = keys[whole], sizes[whole]
    row_keys = (np.floor(log.times / HOUR) - origin) // length
    of_rows = keys.searchsorted(row_keys).clip(max=len(keys) - 1)
    starts = (keys * length + origin).astype("datetime64[h]")
    labels = starts.astype("datetime64[m]" if unit == "hour" else "datetime64[D]")
    span = float(keys[-1] - keys[0] + 1)
    return Batches(unit, [*labels], sizes, np.where(keys[of_rows] == row_keys, of_rows, -1), span)


def _start_of_day(log: ClockLog) -> int:
    """Midnight, unless that is a busy time and another hour is idle, as in New York under UTC."""
    rows = np.bincount((log.hours % 24).astype(np.int64), log.counts, 24)
    return int(rows.argmin()) if 10 * rows.min() < min(rows[23], rows[0]) else 0


def _without_ragged_ends(sizes: Floats) -> slice:
    """Leave out the small batches at either end: stray dates, and a day that is not whole."""
    small = sizes < weighted_quantiles(sizes, sizes, 0.5) / 2
    first, last = (
        int((small[::way] & (sizes[::way].cumsum() < sizes.sum() / 20)).argmin()) for way in (1, -1)
    )
    return slice(first, len(sizes) - last)
