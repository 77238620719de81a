"""Incidents: the neighbouring flags of one series, each with its start, its end and its cause."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple, cast

import numpy as np

from fastanom.io.blocks import take_rows
from fastanom.kernels.arrays import Integers
from fastanom.kernels.monitor.records import GAP, SPIKE, STUCK
from fastanom.methods.monitor.events import KINDS, Events
from fastanom.methods.monitor.watch import Silence, Watch
from fastanom.model.model import Scored
from fastanom.text import number

MOST_INCIDENTS = 1000
_NEAR = 5  # A lasting fault takes in the flags that are so many rows from it, or fewer.
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799  # of the years 1 to 9999
_SENTENCES = (
    "spike in {column}: {value} where {expected} was expected",
    "shift in {column}: {value} where {expected} is usual",
    "{column} is noisier than usual",
    "{column} is stuck at {value}",
    "gap of {pause} without a row",
    "{column} has lately been higher than usual",
    "{column} has lately been lower than usual",
)


class Stretch(NamedTuple):
    """Flagged rows of one kind that follow each other in a series. Each gap is one on its own."""

    series: int
    kind: int
    first: int  # the first row's number within its series
    rows: int
    first_row: int  # in the input
    last_row: int
    start: list[float]  # the time in UTC, and the wall clock's offset from that
    end: list[float]
    excess: float  # the sum of squares of the scores above the limit
    score: float  # This field and those below describe the row with the highest score.
    column: int
    value: float
    expected: float
    pause: float
    members: Integers  # its rows in the input


def stretches_of(events: Events, limit: float) -> list[Stretch]:
    """The stretches of one chunk, by series."""
    (chunk, readings, instants, _, order), (scores, kinds, *_) = events.timed, events.verdicts
    series, ordinals, rows = readings.series, readings.ordinals, np.flatnonzero(scores > limit)
    if not len(rows := rows[np.lexsort([ordinals[rows], series[rows]])]):
        return []
    changes = np.diff([series[rows], kinds[rows], ordinals[rows] - np.arange(len(rows))]).any(
        axis=0
    )
    starts = np.append(0, np.flatnonzero(changes | (kinds[rows[1:]] == GAP)) + 1)
    sizes = np.diff(starts, append=len(rows))
    first, last = rows[starts], rows[starts + sizes - 1]
    peak = rows[np.lexsort([-scores[rows], np.arange(len(starts)).repeat(sizes)])[starts]]
    blamed = np.arange(len(peak)), events.blamed(peak)
    began = instants[first] - np.where(kinds[first] == GAP, readings.elapsed[first], 0)
    columns = {
        "series": series[peak],
        "kind": kinds[peak],
        "first": ordinals[first],
        "rows": sizes,
        "first_row": chunk.start + first,
        "last_row": chunk.start + last,
        "start": np.column_stack([began, readings.clock[first] - instants[first]]),
        "end": np.column_stack([instants[last], readings.clock[last] - instants[last]]),
        "excess": np.add.reduceat(np.minimum(scores[rows] - limit, 1e100) ** 2, starts),
        "score": scores[peak],
        "column": blamed[1],
        "value": take_rows(chunk.block, peak if order is None else order[peak])[blamed],
        "expected": events.expected(peak)[blamed],
        "pause": readings.elapsed[peak],
    }
    fields = (columns[name].tolist() for name in Stretch._fields[:-1])
    return [*map(Stretch, *fields, np.split(chunk.start + rows, starts[1:]))]


@dataclass
class _Incident:
    """It may have begun in the history, but only `start` and `last` go back there."""

    start: list[float]
    last: Stretch
    number: int = 0
    is_lasting: bool = False
    rows: int = 0
    first_row: int = 2**63
    last_row: int = 0
    score: float = -np.inf
    excess: dict[int, float] = field(default_factory=dict)  # for each kind
    peaks: dict[int, Stretch] = field(default_factory=dict)

    def takes(self, stretch: Stretch) -> bool:
        between = stretch.first - self.last.first - self.last.rows
        reach = _NEAR if self.is_lasting or stretch.kind != SPIKE else 1
        return between < reach and GAP not in (stretch.kind, self.last.kind)

    def add(self, stretch: Stretch) -> None:
        kind, ends = stretch.kind, (stretch.first_row, stretch.last_row)
        self.rows, self.score = self.rows + stretch.rows, max(self.score, stretch.score)
        self.first_row, self.last_row = min(self.first_row, *ends), max(self.last_row, *ends)
        self.excess[kind] = self.excess.get(kind, 0) + stretch.excess
        if stretch.score > self.peaks.setdefault(kind, stretch).score:
            self.peaks[kind] = stretch

    def cause(self) -> Stretch:
        """The stretch to report: a stuck value, or else the kind with the most excess."""
        return self.peaks[max(self.excess, key=lambda kind: (kind == STUCK, self.excess[kind]))]


class Incidents:
    """Joins the stretches of one chunk after another, and keeps the highest incidents."""

    _watch: Watch  # It comes with the first chunk.

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._count, self._gaps = names, 0, 0
        self._latest: dict[int, _Incident] = {}  # for each series
        self._earlier: list[_Incident] = []

    def find(self, scored: Scored) -> tuple[Watch, Sequence[Stretch], list[Stretch]]:
        events = cast(Events, scored.context)
        return events.watch, events.earlier, stretches_of(events, scored.threshold.limit)

    def add(self, found: Any) -> list[tuple[Integers, int]]:
        self._watch, of_history, own = found
        joined = []
        for stretch in of_history:
            self._join(stretch)
        for stretch in own:
            incident = self._join(stretch)
            if not incident.rows:
                incident.number = self._count = self._count + 1
            joined.append((stretch.members, incident.number))
            self._gaps += stretch.kind == GAP
            incident.add(stretch)
        self._earlier = _highest(self._earlier)
        return joined

    def figures(self) -> dict[str, Any]:
        """For the summary. The incidents are in the order of their first rows."""
        silences = self._watch.silences()
        found = [*map(self._describe, _highest([*self._earlier, *self._latest.values()]))]
        found += map(self._describe_silence, silences)
        found = heapq.nlargest(MOST_INCIDENTS, found, lambda incident: incident["score"])
        found.sort(key=lambda incident: (not incident["rows"], incident["first_row"] or 0))
        count, gaps = self._count + len(silences), self._gaps + len(silences)
        return {"incidents": found, "incident_count": count, "gaps": gaps}

    def _join(self, stretch: Stretch) -> _Incident:
        incident = self._latest.get(stretch.series)
        if not (incident and incident.takes(stretch)):
            self._earlier += [incident] if incident else []
            incident = self._latest[stretch.series] = _Incident(stretch.start, stretch)
        if stretch.kind == STUCK:  # It had been stuck for some rows before the first flag.
            limits, owners = self._watch.limits, self._watch.reader.encoder.owners
            known = min(stretch.series, len(limits.step) - 1)
            before = float(
                limits.repeats[known, owners == stretch.column].min() * limits.step[known]
            )
            incident.start = min(incident.start, [stretch.start[0] - before, stretch.start[1]])
        incident.last = stretch
        incident.is_lasting |= stretch.kind != SPIKE
        return incident

    def _describe(self, incident: _Incident) -> dict[str, Any]:
        cause, timeline = incident.cause(), self._watch.reader.timeline
        column = None if cause.kind == GAP else self._names[cause.column]
        figures = {"value": number(cause.value), "expected": number(cause.expected)}
        sentence = (
            "unusual {column}" if column and np.isnan(cause.expected) else _SENTENCES[cause.kind]
        )
        return {
            "start": self._stamp(*incident.start),
            "end": self._stamp(*incident.last.end),
            "rows": incident.rows,
            "why": sentence.format(column=column, pause=timeline.duration(cause.pause), **figures),
            "kind": KINDS[cause.kind],
            "column": column,
            "series": self._watch.keys_of(cause.series),
            "score": incident.score,
            "first_row": incident.first_row,
            "last_row": incident.last_row,
        }

    def _describe_silence(self, silence: Silence) -> dict[str, Any]:
        watch = self._watch
        end = float(np.fmax.reduce(watch.reader.latest))
        length = watch.reader.timeline.duration(end - silence.start)
        return {
            "start": self._stamp(silence.start, watch.offset),
            "end": self._stamp(end, watch.offset),
            "rows": 0,
            "why": "no row in this batch" if silence.is_absent else f"no row in the last {length}",
            "kind": KINDS[GAP],
            "column": None,
            "series": watch.keys_of(silence.series),
            "score": watch.limits.event * (1 + math.log2(silence.overdue)),
            "first_row": None,
            "last_row": None,
        }

    def _stamp(self, instant: float, offset: float) -> str | float:
        if self._watch.reader.timeline.is_number:
            return instant
        zone = timezone(timedelta(seconds=round(offset))) if offset else None
        clock = min(max(instant + offset, _FIRST_SECOND), _LAST_SECOND)  # A far date means "never".
        return (datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=clock)).isoformat(" ")


def _highest(incidents: Iterable[_Incident]) -> list[_Incident]:
    """Of those that reach into the batch."""
    own = (incident for incident in incidents if incident.rows)
    return heapq.nlargest(MOST_INCIDENTS, own, lambda one: (one.score, -one.first_row))
