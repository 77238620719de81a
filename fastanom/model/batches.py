"""Cutting the training rows into batches: by a clock, or by the files that they came from."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError, TooFewRowsError, check_choice
from fastanom.features.inputs import TIME, Inputs
from fastanom.io.arrow import decoded, is_numeric, is_text, zone_of
from fastanom.io.blocks import column_values
from fastanom.io.source import Chunk, Request, Source
from fastanom.kernels.arrays import Floats, Integers
from fastanom.stats.histograms import weighted_quantiles

HOUR = 3600
HOURS_IN = {"hour": 1, "day": 24, "week": 168}
UNITS = (*HOURS_IN, "file")
FEWEST_BATCHES = 7  # Fewer do not show how much batches differ.
_FIRST_MONDAY = 96  # in hours since 1970
_ZONE = re.compile(r"(?i):\d\d.*(Z|UTC|GMT|[-+][\d:]+)\s*$")


class TimeColumn(NamedTuple):
    """A column of times that may be the table's clock. It need not be one of the inputs."""

    name: str
    order: str  # of day, month and year, if the times are text
    zone: str

    def seconds(self, array: pa.Array) -> Floats:
        """By the wall clock. What is not a time is NaN."""
        from fastanom.io.timestamps import TimeFormat, seconds_of

        return seconds_of(array, TimeFormat(self.name, self.order or None, self.zone), strict=False)

    def in_chunk(self, chunk: Chunk, inputs: Inputs) -> Floats:
        if self.name in inputs.names:
            return column_values(chunk.block, inputs.names.index(self.name))
        return self.seconds(chunk.kept[self.name])

    def least_age(self, array: pa.Array) -> float:
        """The seconds since the newest time. One without a zone is on this machine's clock."""
        from fastanom.io.timestamps import TimeFormat, instants_of

        instants = instants_of(array, TimeFormat(self.name, self.order or None), strict=False)
        if np.isnan(instants).all():
            return np.inf
        newest = int(np.nanargmax(instants))
        has_zone = _ZONE.search(decoded(array[newest : newest + 1]).cast(pa.string())[0].as_py())
        return time.time() + (0 if has_zone else time.localtime().tm_gmtoff) - instants[newest]


def time_columns(source: Source, inputs: Inputs | None = None) -> Iterator[TimeColumn]:
    """Every column of times. Text that is not among the `inputs` is judged by its first rows."""
    known = {*inputs.names} if inputs else set()
    for at in inputs.places_of(TIME) if inputs else ():
        name = inputs.names[at]
        yield TimeColumn(name, inputs.date_orders[at], inputs.zones.get(name, ""))
    for field in source.schema:
        if field.name in known or is_numeric(field.type) or source.names.count(field.name) > 1:
            continue
        from fastanom.io.timestamps import is_time, spells_times

        if is_time(field.type):
            yield TimeColumn(field.name, "", zone_of(field.type))
        elif is_text(getattr(field.type, "value_type", field.type)) and not source.is_stream:
            with suppress(FastanomError):  # Some files lack it, or its dates are ambiguous.
                chunk = next(chain.from_iterable(source.pieces(Request((), [field.name], 1))), None)
                if chunk and spells_times(chunk.kept[field.name]):
                    yield TimeColumn(field.name, source.time_format(field.name).order or "", "")


def check_unit(unit: str | None, clocks: Sequence[TimeColumn]) -> None:
    if unit is not None and check_choice("batch", unit, UNITS) != "file" and not clocks:
        raise FastanomError(
            f"Cutting the rows by the {unit} needs a column of dates or times, and the input has "
            "none. Add one, or give a file for each batch."
        )


class ClockLog(NamedTuple):
    """What a scan keeps of a column of times: its rows in each hour, and the sampled times."""

    rows: int
    hours: Floats  # since 1970. One may be listed more than once.
    counts: Floats
    positions: Integers
    times: Floats  # at those positions
    distinct: int = 0  # hours, when they were last added up

    @classmethod
    def of(cls, seconds: Floats, sampled: Integers) -> "ClockLog":
        hours, counts = np.unique(np.floor(seconds / HOUR), return_counts=True)
        known = np.isfinite(hours)
        return cls(len(seconds), hours[known], counts[known] * 1.0, sampled, seconds[sampled])

    def merge(self, other: "ClockLog") -> "ClockLog":
        other = other._replace(positions=other.positions + self.rows)
        hours, counts, positions, times = map(np.append, self[1:5], other[1:5])
        distinct = self.distinct
        if len(hours) > 2 * distinct:
            hours, counts = _added_up(hours, counts)
            distinct = len(hours)
        return ClockLog(self.rows + other.rows, hours, counts, positions, times, distinct)

    def at(self, positions: Integers) -> Floats:
        return self.times[self.positions.searchsorted(positions)]


class Batches(NamedTuple):
    """The batches of the training rows, in order."""

    unit: str
    labels: Sequence[object]  # the start, or the file's name
    sizes: Floats
    of_rows: Integers  # each sampled row's batch, or -1
    span: float  # in units, with those that have no rows


def choose_clock(
    logs: dict[TimeColumn, ClockLog], positions: Integers, files: Sequence[tuple[str, int]]
) -> TimeColumn | None:
    """The column that says when a row was made, and not, say, when its customer was born."""

    def restlessness(column: TimeColumn) -> float:
        """A clock moves little from row to row. Of two that do, the finer one is better."""
        steps = np.abs(np.diff(logs[column].at(positions)))
        days = np.unique(logs[column].hours // 24)
        return float(np.nansum(steps) / np.sqrt(len(days))) if len(days) > 1 else np.inf

    def advances_with_files(log: ClockLog) -> bool:
        times, of_rows = log.at(positions), _by_file(files, positions).of_rows
        times, of_rows = times[~np.isnan(times)], of_rows[~np.isnan(times)]
        means = np.bincount(of_rows, times) / np.bincount(of_rows).clip(1)
        return bool(np.var(times - means[of_rows]) <= np.var(times) / 2)

    usable = [column for column, log in logs.items() if 2 * log.counts.sum() > log.rows]
    if len(files) >= FEWEST_BATCHES:
        usable = [column for column in usable if advances_with_files(logs[column])]
    return min(usable, key=restlessness, default=None)


def cut_batches(
    unit: str | None, log: ClockLog | None, positions: Integers, files: Sequence[tuple[str, int]]
) -> Batches | None:
    """Without a `unit`: days if they span a week, or else files if there are enough."""
    if unit is None:
        if log and (days := _by_clock("day", log, positions)).span >= FEWEST_BATCHES:
            return days
        return _by_file(files, positions) if len(files) >= FEWEST_BATCHES else None
    found = (
        _by_clock(unit, log, positions) if log and unit != "file" else _by_file(files, positions)
    )
    if found.unit != unit or len(found.sizes) < 2:
        raise TooFewRowsError(
            f"To learn how one {unit} differs from the next, the fit needs at least two, and "
            "seven or more are better. Give more rows, or choose another batch."
        )
    return found


def _by_file(files: Sequence[tuple[str, int]], positions: Integers) -> Batches:
    sizes = np.array([rows for _, rows in files], np.float64)
    of_rows = sizes.cumsum().searchsorted(positions, "right")
    return Batches("file", [name for name, _ in files], sizes, of_rows, len(files))


def _by_clock(unit: str, log: ClockLog, positions: Integers) -> Batches:
    length = HOURS_IN[unit]
    origin = _FIRST_MONDAY + _start_of_day(log)
    keys, sizes = _added_up((log.hours - origin) // length, log.counts)
    whole = _without_ragged_ends(sizes)
    keys, sizes = keys[whole], sizes[whole]
    row_keys = (np.floor(log.at(positions) / HOUR) - origin) // length
    of_rows = keys.searchsorted(row_keys).clip(max=len(keys) - 1)
    starts = (keys * length + origin).astype("datetime64[h]")
    labels = starts.astype("datetime64[m]" if unit == "hour" else "datetime64[D]")
    span = float(keys[-1] - keys[0] + 1)
    return Batches(unit, labels, sizes, np.where(keys[of_rows] == row_keys, of_rows, -1), span)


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


def _added_up(keys: Floats, counts: Floats) -> tuple[Floats, Floats]:
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(places, counts, len(distinct))
