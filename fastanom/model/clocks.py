"""Finding the column that says when each row was made, and counting the rows by it."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.features.inputs import TIME, Inputs
from fastanom.io.arrow import decoded, holds_text, is_numeric, zone_of
from fastanom.io.blocks import column_values
from fastanom.io.source import Chunk, Source
from fastanom.kernels.arrays import Floats, Integers
from fastanom.stats.histograms import weighted_quantiles

HOUR = 3600
_AGES = 20 * 365 * 24 * HOUR  # A clock that is so far off has been misread or reset.
_ZONE = re.compile(r"(?i):\d\d.*(Z|UTC|GMT|[-+][\d:]+)\s*$")


class TimeColumn(NamedTuple):
    """A column of times that may be the table's clock. It need not be one of the inputs."""

    name: str
    order: str  # of day, month and year, if the times are text
    zone: str

    def is_in(self, source: Source) -> bool:
        """Whether a later input has this column, in a form that can hold times."""
        from fastanom.io.timestamps import is_time

        if source.names.count(self.name) != 1:
            return False
        kind = source.schema.field(self.name).type
        return is_time(kind) or holds_text(kind) or kind == pa.null()

    def seconds(self, array: pa.Array) -> Floats:
        """The seconds since 1970 in local time, or NaN for a value that is not a time."""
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
    if inputs:
        for at in inputs.places_of(TIME):
            name = inputs.names[at]
            yield TimeColumn(name, inputs.date_orders[at], inputs.zones.get(name, ""))
    for field in source.schema:
        if field.name in known or is_numeric(field.type) or source.names.count(field.name) > 1:
            continue
        from fastanom.io.timestamps import is_time

        if is_time(field.type):
            yield TimeColumn(field.name, "", zone_of(field.type))
        elif holds_text(field.type) and not source.is_stream:
            with suppress(FastanomError):  # Some files lack it, or its dates are ambiguous.
                if source.spells_times(field.name):
                    yield TimeColumn(field.name, source.time_format(field.name).order or "", "")


class ClockLog(NamedTuple):
    """What a scan keeps of a column of times: its rows in each hour, and the sampled times."""

    rows: int
    hours: Floats  # since 1970. One may be listed more than once.
    counts: Floats
    positions: Integers
    times: Floats  # at those positions
    distinct: int = 0  # the length of `hours` when its duplicates were last merged

    @classmethod
    def of(cls, seconds: Floats, sampled: Integers) -> "ClockLog":
        hours, counts = np.unique(np.floor(seconds / HOUR), return_counts=True)
        known = np.isfinite(hours)
        return cls(len(seconds), hours[known], counts[known] * 1.0, sampled, seconds[sampled])

    def merge(self, other: "ClockLog") -> "ClockLog":
        hours, counts = np.append(self.hours, other.hours), np.append(self.counts, other.counts)
        positions = np.append(self.positions, other.positions + self.rows)
        times = np.append(self.times, other.times)
        distinct = self.distinct
        if len(hours) > 2 * distinct:
            hours, counts = added_up(hours, counts)
            distinct = len(hours)
        return ClockLog(self.rows + other.rows, hours, counts, positions, times, distinct)

    def at(self, positions: Integers) -> "ClockLog":
        """The log with only these of its sampled rows."""
        times = self.times[self.positions.searchsorted(positions)]
        return self._replace(positions=positions, times=times)


class RunningClock(NamedTuple):
    """The column that a fit took for the clock, and the times that it ran through."""

    column: TimeColumn
    first: float
    last: float

    def why_far_off(self, times: Floats, weights: Floats) -> str | None:
        median = weighted_quantiles(times, weights, 0.5)
        if not (median < self.first - _AGES or median > self.last + _AGES):
            return None
        now, first, last = np.array([median, self.first, self.last]).astype("M8[s]").astype("M8[D]")
        return f"{self.column.name}: the median is {now}; in training it was {first} to {last}."


def choose_clock(logs: dict[TimeColumn, ClockLog], files: Integers | None) -> RunningClock | None:
    """The column that says when a row was made, and not, say, when its customer was born.

    `files` has the file of each sampled row, if files could be the batches.
    """
    found = []
    for column, log in logs.items():
        known = ~np.isnan(log.times)
        if 2 * known.sum() <= len(known):
            continue
        times = log.times[known]
        if files is not None:  # A clock differs more between the files than within them.
            means = np.bincount(files[known], times) / np.bincount(files[known]).clip(1)
            if np.var(times - means[files[known]]) > np.var(times) / 2:
                continue
        # A clock moves little from row to row. Of two that do, the finer one is better.
        days = len(np.unique(log.hours // 24))
        moves = np.abs(np.diff(times)).sum() / np.sqrt(days) if days > 1 else np.inf
        found.append((moves, RunningClock(column, float(times.min()), float(times.max()))))
    return min(found)[1] if found else None


def added_up(keys: Floats, counts: Floats) -> tuple[Floats, Floats]:
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(places, counts, len(distinct)).astype(np.float64)
