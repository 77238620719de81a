"""The columns that place a row in its series, and the reading of its time."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array, is_numeric, is_text, zone_of
from fastanom.io.blocks import column_values
from fastanom.io.source import Chunk, Request, Source
from fastanom.io.timestamps import TimeFormat, instants_of, is_time, seconds_of
from fastanom.kernels.arrays import Floats
from fastanom.kernels.monitor.times import DAY, HOUR

_PACKED = "YYYYMMDD"  # the order of dates that are stored as numbers, such as 20240131


class Timeline(NamedTuple):
    time: str
    is_number: bool
    date_order: str  # DMY or the like, where the times were text that needed it
    by: list[str]
    zone: str = ""  # the named zone whose clock the cycles follow
    is_utc: bool = False  # Times without a zone are in UTC, and not on that clock already.
    unix_unit: float = 0.0  # If the numbers are Unix times: how many make a second.

    @classmethod
    def of(cls, source: Source, time: str, by: list[str], zone: str | None) -> "Timeline":
        source.require([time, *by])
        kind = source.schema.field(time).type
        if is_numeric(kind):
            found = cls._of_numbers(source, time, by)
        elif is_time(kind) or is_text(getattr(kind, "value_type", kind)):
            found = cls(time, False, source.time_format(time).order or "", by, zone_of(kind))
        else:
            raise FastanomError(
                f"The time column {time!r} is of type {kind}. Give timestamps, dates or numbers."
            )
        if zone and not found.second:
            raise FastanomError(f"{time!r} holds no dates or Unix times, so leave out zone.")
        is_date = found.date_order == _PACKED or pa.types.is_date(kind)
        return found._replace(zone=zone, is_utc=True) if zone and not is_date else found

    @classmethod
    def _of_numbers(cls, source: Source, time: str, by: list[str]) -> "Timeline":
        chunk = next(chain.from_iterable(source.pieces(Request([time], (), 1))), None)
        values = column_values(chunk.block, 0) if chunk else np.empty(0)
        values = values[~np.isnan(values)]
        if len(values) and not np.isnan(_unpacked(values)).any():
            return cls(time, False, _PACKED, by)
        # A number is taken for Unix time, in seconds or a finer unit, if it lies in our decades.
        units = (unit for unit in (1.0, 1e3, 1e6, 1e9) if 5e8 < values[:1].sum() / unit < 5e9)
        return cls(time, True, "", by, unix_unit=next(units, 0.0))

    @property
    def reads_numbers(self) -> bool:
        return self.is_number or self.date_order == _PACKED

    @property
    def second(self) -> float:
        """The length of a second in the units of the time, or 0 if it has no calendar."""
        return self.unix_unit if self.is_number else 1.0

    def duration(self, length: float) -> str:
        """A length of time in words, in the largest unit that fits twice."""
        if not self.second:
            return f"{length:.3g}"
        seconds, units = length / self.second, ((DAY, "days"), (HOUR, "hours"), (60, "minutes"))
        size, unit = next((unit for unit in units if seconds >= 2 * unit[0]), (1, "seconds"))
        return f"{seconds / size:.3g} {unit}"

    def reader(self, source: Source) -> Callable[[Chunk], tuple[Floats, Floats]]:
        """Return a function that gives a chunk's times by the wall clock and in UTC.

        Times that are numbers must be the last column of the chunk's block.
        """
        name, kind = self.time, source.schema.field(self.time).type
        if kind != pa.null() and is_numeric(kind) != self.reads_numbers:
            held = "numbers" if self.reads_numbers else "dates"
            raise FastanomError(
                f"The time column {name!r} held {held} in the fit. Give it so again."
            )
        form = None if self.reads_numbers else source.time_format(name, self.date_order or None)

        def read(chunk: Chunk) -> tuple[Floats, Floats]:
            if form is None:
                numbers = column_values(chunk.block, chunk.block.address.size - 1)
                instants = numbers if self.is_number else _unpacked(numbers)
            else:
                instants = instants_of(chunk.kept[name], form)
            if self.is_utc:
                offsets = utc_offsets(instants / self.second, self.zone)
                return instants + offsets * self.second, instants
            if form is None or (is_time(kind) and not getattr(kind, "tz", None)):
                return instants, instants
            return seconds_of(chunk.kept[name], form._replace(zone=self.zone)), instants

        return read


def utc_offsets(seconds: Floats, zone: str) -> Floats:
    """How far the zone's wall clock is ahead of UTC at these times."""
    whole = np.nan_to_num(seconds).clip(-1e11, 1e11).astype(np.int64)
    stamps = arrow_array(whole).view(pa.timestamp("s", zone))
    return seconds_of(stamps, TimeFormat()) - whole


def _unpacked(dates: Floats) -> Floats:
    """The seconds of dates such as 20240131. Any other number gives NaN."""
    valid = (dates >= 19_000_101) & (dates <= 22_001_231) & (dates == np.rint(dates))
    packed = np.where(valid, dates, 0).astype(np.int64)
    year, month, day = packed // 10_000, packed // 100 % 100, packed % 100
    valid &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    days = (12 * (year - 1970) + month - 1).astype("M8[M]").astype("M8[D]").astype(float) + day - 1
    return np.where(valid, days * DAY, np.nan)
