"""Reads a source in order, and gives each row its series and the time since the row before."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.features.codes import CodeTable, codes_in
from fastanom.features.encoder import Encoder
from fastanom.io.aligned import aligned_zeros
from fastanom.io.arrow import is_numeric, is_text, zone_of
from fastanom.io.blocks import column_values, slice_columns
from fastanom.io.source import Chunk, Request, Source
from fastanom.io.timestamps import instants_of, is_time, seconds_of
from fastanom.kernels import tiles
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.monitor.follow import Readings
from fastanom.kernels.monitor.times import measure_steps
from fastanom.methods.monitor.readings import grown
from fastanom.model.scan import Mask

_MOST_CELLS = 2**21  # series times padded columns, each of which takes about 300 bytes
_PACKED = "YYYYMMDD"  # the order of dates that are stored as numbers, such as 20240131
_Decoded = tuple[Chunk, Matrix, Floats, Floats, Floats, dict[int, Floats]]


class Timeline(NamedTuple):
    """The columns that place a row in its series."""

    time: str
    is_number: bool
    date_order: str  # DMY or the like, where the times were text that needed it
    by: list[str]
    zone: str = ""  # the named zone of the fitted timestamps, whose clock the cycles follow

    @classmethod
    def of(cls, source: Source, time: str, by: list[str]) -> "Timeline":
        source.require([time, *by])
        kind = source.schema.field(time).type
        if is_numeric(kind):
            chunks = chain.from_iterable(source.pieces(Request([time], (), 1)))
            packed = any(_are_packed_dates(column_values(c.block, 0)) for c in islice(chunks, 1))
            return cls(time, not packed, _PACKED if packed else "", by)
        if not (is_time(kind) or is_text(getattr(kind, "value_type", kind))):
            raise FastanomError(
                f"The time column {time!r} is of type {kind}. Give timestamps, dates or numbers."
            )
        return cls(time, False, source.time_format(time).order or "", by, zone_of(kind))

    @property
    def reads_numbers(self) -> bool:
        return self.is_number or self.date_order == _PACKED


class Timed(NamedTuple):
    chunk: Chunk  # Its block holds the model's input columns.
    readings: Readings
    instants: Floats  # the times in UTC
    chances: dict[int, Floats]  # as in `Encoded`


def read_series(
    source: Source,
    encoder: Encoder,
    timeline: Timeline,
    table: CodeTable,
    jobs: int,
    stage: str,
    keep: Sequence[str] = (),
    mask: Mask | None = None,
) -> Iterator[Timed]:
    """Yield at least one chunk. `table` numbers the series, and takes in those that are new.

    A row without a time, or one that `mask` leaves out, comes with blanks for its values.
    """
    time, by = timeline.time, timeline.by
    source.require([time, *by])
    if not timeline.reads_numbers and source.is_stream:
        source = source.replayable([*keep, time, *by])  # Finding the dates' order reads a stream.
    rows, width = encoder.inputs.rows(source, jobs), len(encoder.owners)
    read_times = _time_reader(source, timeline)
    if timeline.reads_numbers:
        rows = rows._replace(names=[*rows.names, time])
    dates = [] if timeline.reads_numbers else [time]
    keep = [*dict.fromkeys([*keep, *dates, *([mask.column] if mask else [])])]

    def prepare(chunk: Chunk) -> _Decoded:
        clock, instants = read_times(chunk)
        chunk = chunk._replace(block=slice_columns(chunk.block, 0, encoder.inputs.width))
        values = aligned_zeros((chunk.block.rows, width + -width % 8))
        features, chances = encoder.encode(chunk.block)
        tiles.take_rows(features, np.arange(len(values)), values)
        used = np.isfinite(instants)
        values[~(used & mask.of(chunk) if mask else used), :width] = np.nan
        return chunk, values, clock, instants, codes_in(chunk, by), chances

    def chunks() -> Iterator[_Decoded]:
        found = rows.map(prepare, stage, keep, codes=by, holds_rows=True)
        yield next(found, None) or prepare(rows.empty_chunk([*keep, *by]))
        yield from found

    has_no_zone = not (
        timeline.reads_numbers or getattr(source.schema.field(time).type, "tz", None)
    )
    latest, counts = np.empty(0), np.empty(0, np.int64)
    for chunk, values, clock, instants, keys, chances in chunks():
        series = table.add(keys)
        if len(table) > (most := _MOST_CELLS // values.shape[1]):
            raise FastanomError(
                f"Monitor follows up to {most:,} series of {width:,} columns, and by gives more. "
                "Split the input by series, or choose a coarser key."
            )
        latest, counts = grown(latest, len(table), np.nan), grown(counts, len(table))
        out = np.empty(len(series)), np.empty(len(series), np.int64)
        row = measure_steps(series, instants, has_no_zone, latest, counts, *out)
        if row >= 0:
            raise FastanomError(
                f"Row {chunk.start + row:,} goes back in time: its {time!r} is earlier than that "
                f"of the row before it{' in its series' * bool(by)}. Sort the rows by {time!r}"
                f"{'' if by else ', or name the key of its series in by (--by)'}."
            )
        yield Timed(chunk, Readings(values, series, clock, *out), instants, chances)


def _time_reader(source: Source, timeline: Timeline) -> Callable[[Chunk], tuple[Floats, Floats]]:
    """Return a function that gives a chunk's times by the wall clock and in UTC."""
    name, kind = timeline.time, source.schema.field(timeline.time).type
    if kind != pa.null() and is_numeric(kind) != timeline.reads_numbers:
        fitted = "numbers" if timeline.reads_numbers else "dates"
        raise FastanomError(f"The time column {name!r} held {fitted} in the fit. Give it so again.")
    if timeline.reads_numbers:
        convert = np.asarray if timeline.is_number else _unpacked
        return lambda chunk: (
            (convert(column_values(chunk.block, chunk.block.address.size - 1)),) * 2
        )
    form = source.time_format(name, timeline.date_order or None)._replace(zone=timeline.zone)

    def read(chunk: Chunk) -> tuple[Floats, Floats]:
        times = chunk.kept[name]
        clock = seconds_of(times, form)
        if is_time(times.type) and not getattr(times.type, "tz", None):
            return clock, clock
        return clock, instants_of(times, form)

    return read


def _are_packed_dates(values: Floats) -> bool:
    values = values[~np.isnan(values)]
    return len(values) > 0 and not np.isnan(_unpacked(values)).any()


def _unpacked(dates: Floats) -> Floats:
    """The seconds of dates such as 20240131. Any other number gives NaN."""
    valid = (dates >= 19_000_101) & (dates <= 22_001_231) & (dates == np.rint(dates))
    packed = np.where(valid, dates, 0).astype(np.int64)
    year, month, day = packed // 10_000, packed // 100 % 100, packed % 100
    valid &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    days = (12 * (year - 1970) + month - 1).astype("M8[M]").astype("M8[D]").astype(float) + day - 1
    return np.where(valid, days * 86_400, np.nan)
