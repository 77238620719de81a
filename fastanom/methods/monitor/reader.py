"""Reads rows in the order of time, and gives each its series and the time since the row before."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.features.cells import level_surprises
from fastanom.features.codes import CodeTable, as_text, codes_in
from fastanom.features.encoder import Encoder
from fastanom.io import arrow
from fastanom.io.aligned import aligned_zeros
from fastanom.io.blocks import matrix_block, slice_columns, take_rows
from fastanom.io.source import Chunk, Source
from fastanom.kernels import tiles
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.monitor.records import Readings
from fastanom.kernels.monitor.times import measure_steps
from fastanom.methods.monitor.readings import grown
from fastanom.methods.monitor.timeline import Timeline
from fastanom.methods.monitor.waits import Opening
from fastanom.model.scan import Mask

_MOST_CELLS = 2**21  # series times padded columns, each of which takes about 300 bytes
_MOST_SORTED = 2**24  # rows times padded columns


class Timed(NamedTuple):
    """A chunk with its rows in the order of time."""

    chunk: Chunk  # in the order of the input. Its block holds the model's input columns.
    readings: Readings
    instants: Floats  # the times in UTC
    surprises: dict[int, Floats]  # as `level_surprises` gives them
    order: Integers | None = None  # the chunk's row for each reading, if they had to be sorted


class Reader:
    """One pass over an input, after any rows that come before it."""

    def __init__(
        self,
        encoder: Encoder,
        timeline: Timeline,
        opening: Opening | None,
        keys: Floats | None,
        jobs: int,
    ) -> None:
        """`keys` has the codes of the known series. Others are numbered on from there."""
        self.encoder, self.timeline, self.opening, self._jobs = encoder, timeline, opening, jobs
        self.table, self._width = CodeTable(keys), len(encoder.owners) + -len(encoder.owners) % 8
        # For each series so far: the time of its last row, its rows, and the texts of its keys.
        self.latest, self.counts = np.empty(0), np.empty(0, np.int64)
        self.labels: dict[int, list[str | None]] = {}

    def read(
        self, source: Source, stage: str, keep: Sequence[str] = (), mask: Mask | None = None
    ) -> tuple[list[Timed], Iterator[Timed]]:
        """Return the first chunks, which are all of a small input, and the rest. Then call `step`.

        A row without a time, or one that `mask` leaves out, comes with blanks for its values.
        """
        chunks = self._decode(source, stage, keep, mask)
        held, room = [next(chunks)], _MOST_SORTED // self._width
        rows = max(source.rows or 0, held[0].chunk.block.rows)
        while rows <= room and (timed := next(chunks, None)):
            held.append(timed)
            rows = max(rows, timed.chunk.start + timed.chunk.block.rows)
        state = np.full(len(self.table), np.nan), np.zeros(len(self.table), np.int64)
        if rows <= room and any(self._measure(timed, *state) >= 0 for timed in held):
            held = [_sorted(held)]
        return held, chunks

    def step(self, chunks: Iterable[Timed]) -> Iterator[Timed]:
        """Fill in each row's time since the last, and its number within its series."""
        time, by = self.timeline.time, self.timeline.by
        for timed in chunks:
            self.latest = grown(self.latest, len(self.table), np.nan)
            self.counts, rows = grown(self.counts, len(self.table)), timed.readings
            if (row := self._measure(timed, self.latest, self.counts)) >= 0:
                raise FastanomError(
                    f"Row {timed.chunk.start + row:,} goes back in time, and Monitor sorts at most "
                    f"{_MOST_SORTED // self._width:,} such rows itself. Sort them by {time!r}"
                    f"{'' if by else ', or name the key of their series in by (--by)'}."
                )
            if by and len(firsts := np.flatnonzero(rows.ordinals == 0)):
                places = firsts if timed.order is None else timed.order[firsts]
                texts = (as_text(arrow.take(timed.chunk.kept[n], places)).to_pylist() for n in by)
                self.labels |= zip(
                    rows.series[firsts].tolist(), map(list, zip(*texts, strict=True)), strict=True
                )
            opening = self.opening
            waited = opening.open_time(rows.clock, rows.elapsed) if opening else rows.elapsed
            yield timed._replace(readings=rows._replace(waited=waited))

    def all_of(self, source: Source, mask: Mask | None) -> Iterator[Readings]:
        chunks = chain(*self.read(source, "Fitting", mask=mask))
        return (timed.readings for timed in self.step(chunks))

    def _measure(self, timed: Timed, latest: Floats, counts: Integers) -> int:
        rows, instants = timed.readings, timed.instants
        # Dates without a zone may be on a clock that changes for daylight saving.
        is_local = rows.clock is instants and not self.timeline.reads_numbers
        return measure_steps(
            rows.series, instants, is_local, latest, counts, rows.elapsed, rows.ordinals
        )

    def _decode(
        self, source: Source, stage: str, keep: Sequence[str], mask: Mask | None
    ) -> Iterator[Timed]:
        """Yield at least one chunk, in input order."""
        encoder, timeline, time, by = (
            self.encoder,
            self.timeline,
            self.timeline.time,
            self.timeline.by,
        )
        source.require([time, *by])
        if not timeline.reads_numbers and source.is_stream:
            source = source.replayable([*keep, time, *by])  # Finding the dates' order reads it.
        rows, read_times = encoder.inputs.rows(source, self._jobs), timeline.reader(source)
        if timeline.reads_numbers:
            rows = rows._replace(names=[*rows.names, time])
        dates = [] if timeline.reads_numbers else [time]
        keep = [*dict.fromkeys([*keep, *dates, *([mask.column] if mask else [])])]

        def decode(chunk: Chunk) -> tuple[Chunk, Matrix, Floats, Floats, Floats, dict[int, Floats]]:
            clock, instants = read_times(chunk)
            chunk = chunk._replace(block=slice_columns(chunk.block, 0, encoder.inputs.width))
            values = aligned_zeros((chunk.block.rows, self._width))
            features, levels = encoder.encode(chunk.block)
            surprises = level_surprises(encoder, chunk.block, levels)
            tiles.take_rows(features, np.arange(len(values)), values)
            used = np.isfinite(instants)
            values[~(used & mask.of(chunk) if mask else used), : len(encoder.owners)] = np.nan
            return chunk, values, clock, instants, codes_in(chunk, by), surprises

        found = rows.map(decode, stage, keep, codes=by, holds_rows=True)
        first = next(found, None) or decode(rows.empty_chunk([*keep, *by]))
        for chunk, values, clock, instants, keys, surprises in chain([first], found):
            series, elapsed = self.table.add(keys), np.empty(len(keys))
            if len(self.table) > (most := _MOST_CELLS // self._width):
                raise FastanomError(
                    f"Monitor follows up to {most:,} series of {len(encoder.owners):,} columns, "
                    "and by gives more. Split the input by series, or choose a coarser key."
                )
            readings = Readings(values, series, clock, elapsed, elapsed, np.empty_like(series))
            yield Timed(chunk, readings, instants, surprises)


def with_rows(timed: Timed, rows: Integers) -> Timed:
    """Some of the readings, in the given order. The chunk stays whole."""
    readings = Readings._make(array.take(rows, axis=0) for array in timed.readings)
    instants = readings.clock if timed.instants is timed.readings.clock else timed.instants[rows]
    surprises = {column: own[rows] for column, own in timed.surprises.items()}
    order = rows if timed.order is None else timed.order[rows]
    return Timed(timed.chunk, readings, instants, surprises, order)


def _sorted(parts: Sequence[Timed]) -> Timed:
    """The parts as one chunk. Rows of the same time keep their order."""
    chunks, readings, instants, surprises, _ = zip(*parts, strict=True)
    block = matrix_block(np.concatenate([take_rows(chunk.block) for chunk in chunks]))
    kept = {name: _joined([chunk.kept[name] for chunk in chunks]) for name in chunks[0].kept}
    rows = Readings(*map(np.concatenate, zip(*readings, strict=True)))
    times = rows.clock if instants[0] is readings[0].clock else np.concatenate(instants)
    rare = {column: np.concatenate([own[column] for own in surprises]) for column in surprises[0]}
    return with_rows(Timed(Chunk(0, block, kept), rows, times, rare), times.argsort(kind="stable"))


def _joined(arrays: Sequence[pa.Array]) -> pa.Array:
    """Chunks may differ in their dictionaries, so those are spelled out."""
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays([*map(arrow.decoded, arrays)])
