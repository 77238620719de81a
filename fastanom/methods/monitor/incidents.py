"""Incidents: the neighbouring flags of one series, each with its start, its end and its cause."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple, cast

import numpy as np

from fastanom.features.codes import as_text
from fastanom.features.encoder import Encoder
from fastanom.io.arrow import take
from fastanom.io.blocks import take_rows
from fastanom.kernels.monitor.follow import GAP, STUCK, Limits
from fastanom.methods.monitor.events import KINDS, Events, duration
from fastanom.methods.monitor.timeline import Timeline
from fastanom.model.model import Scored
from fastanom.text import number

MOST_INCIDENTS = 1000
_NEAR = 5  # Flags so many rows apart, or fewer, belong to one incident.
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799  # of the years 1 to 9999
_SENTENCES = (
    "spike in {column}: {value} where {expected} was expected",
    "shift in {column}: {value} where {expected} is usual",
    "{column} is noisier than usual",
    "{column} is stuck at {value}",
    "gap of {pause} without a row",
)


class Stretch(NamedTuple):
    """Flagged rows of one kind that follow each other in a series."""

    series: int
    kind: int
    first: int  # the first row's number within its series
    rows: int
    first_row: int  # in the input
    last_row: int
    start: list[float]  # the wall clock, and its offset from UTC
    end: list[float]
    excess: float  # the sum of squares of the scores above the limit
    score: float  # This field and those below describe the row with the highest score.
    column: int
    value: float
    expected: float
    pause: float
    key: list[str | None]


def why(kind: int, column: str, value: float, expected: float, pause: float, dated: bool) -> str:
    """The cause in a few words. `pause` is the time since the row before, in seconds if `dated`."""
    if np.isnan(expected) and kind != GAP:
        return f"unusual {column}"
    figures = {"value": number(value), "expected": number(expected)}
    return _SENTENCES[kind].format(column=column, pause=duration(pause, dated), **figures)


def _stretches(
    scored: Scored, events: Events, encoder: Encoder, by: Sequence[str]
) -> Iterator[Stretch]:
    """The stretches of one chunk, by series."""
    chunk, scores, limit = scored.chunk, scored.scores, scored.threshold.limit
    (_, series, clock, elapsed, ordinals), instants = events.timed.readings, events.timed.instants
    rows = np.flatnonzero(scores > limit)
    if not len(rows := rows[series[rows].argsort(kind="stable")]):
        return iter(())
    changes = np.diff(
        [series[rows], events.verdicts.kinds[rows], ordinals[rows] - np.arange(len(rows))]
    )
    starts = np.append(0, np.flatnonzero(changes.any(axis=0)) + 1)
    sizes = np.diff(starts, append=len(rows))
    first, last = rows[starts], rows[starts + sizes - 1]
    peak = rows[np.lexsort([-scores[rows], np.arange(len(starts)).repeat(sizes)])[starts]]
    blamed = np.arange(len(peak)), encoder.parts_by_input(scored.parts(peak)).argmax(axis=1)
    began = clock[first] - np.where(events.verdicts.kinds[first] == GAP, elapsed[first], 0)
    keys = [as_text(take(chunk.kept[name], peak)).to_pylist() for name in by]
    columns = {
        "series": series[peak],
        "kind": events.verdicts.kinds[peak],
        "first": ordinals[first],
        "rows": sizes,
        "first_row": chunk.start + first,
        "last_row": chunk.start + last,
        "start": np.column_stack([began, clock[first] - instants[first]]),
        "end": np.column_stack([clock[last], clock[last] - instants[last]]),
        "excess": np.add.reduceat(np.minimum(scores[rows] - limit, 1e100) ** 2, starts),
        "score": scores[peak],
        "column": blamed[1],
        "value": take_rows(chunk.block, peak)[blamed],
        "expected": events.expected(peak)[blamed],
        "pause": elapsed[peak],
        "key": np.array(keys, object).T.reshape(len(peak), len(keys)),
    }
    return map(Stretch, *(columns[name].tolist() for name in Stretch._fields))


@dataclass
class _Incident:
    first: Stretch
    last: Stretch
    rows: int = 0
    score: float = -np.inf
    stuck_from: float = np.inf
    excess: dict[int, float] = field(default_factory=dict)  # for each kind
    peaks: dict[int, Stretch] = field(default_factory=dict)

    def add(self, stretch: Stretch) -> None:
        kind, self.last = stretch.kind, stretch
        self.rows, self.score = self.rows + stretch.rows, max(self.score, stretch.score)
        if kind == STUCK:
            self.stuck_from = min(self.stuck_from, stretch.start[0])
        self.excess[kind] = self.excess.get(kind, 0) + stretch.excess
        if stretch.score > self.peaks.setdefault(kind, stretch).score:
            self.peaks[kind] = stretch

    def cause(self) -> Stretch:
        """The stretch to report: a stuck value or a gap, or else the kind with the most excess."""
        return self.peaks[max(self.excess, key=lambda kind: (kind >= STUCK, self.excess[kind]))]


class Incidents:
    """Joins the stretches of one chunk after another, and keeps the highest incidents."""

    def __init__(
        self, timeline: Timeline, limits: Limits, encoder: Encoder, names: Sequence[str]
    ) -> None:
        self._timeline, self._limits, self._encoder, self._names = timeline, limits, encoder, names
        self._count = 0
        self._latest: dict[int, _Incident] = {}  # for each series
        self._earlier: list[_Incident] = []

    def find(self, scored: Scored) -> list[Stretch]:
        events, by = cast(Events, scored.context), self._timeline.by
        return [*_stretches(scored, events, self._encoder, by)]

    def add(self, found: Sequence[Stretch]) -> None:
        for stretch in found:
            incident = self._latest.get(stretch.series)
            if not incident or stretch.first >= incident.last.first + incident.last.rows + _NEAR:
                self._earlier += [incident] if incident else []
                incident = self._latest[stretch.series] = _Incident(stretch, stretch)
                self._count += 1
            incident.add(stretch)
        self._earlier = _highest(self._earlier)

    def figures(self) -> dict[str, Any]:
        """For the summary. The incidents are in the order of their first rows."""
        kept = _highest([*self._earlier, *self._latest.values()])
        kept.sort(key=lambda incident: incident.first.first_row)
        return {"incidents": [*map(self._describe, kept)], "incident_count": self._count}

    def _describe(self, incident: _Incident) -> dict[str, Any]:
        cause, dated = incident.cause(), not self._timeline.is_number
        column, (start, offset) = self._names[cause.column], incident.first.start
        if cause.kind == STUCK:  # It had been stuck for some rows before the first flag.
            known = min(cause.series, len(self._limits.step) - 1)
            before = self._limits.repeats[known, self._encoder.owners == cause.column].min()
            start = min(start, incident.stuck_from - float(before * self._limits.step[known]))
        return {
            "start": _stamp(start, offset) if dated else start,
            "end": _stamp(*incident.last.end) if dated else incident.last.end[0],
            "rows": incident.rows,
            "why": why(cause.kind, column, cause.value, cause.expected, cause.pause, dated),
            "kind": KINDS[cause.kind],
            "column": None if cause.kind == GAP else column,
            "series": dict(zip(self._timeline.by, cause.key, strict=True)),
            "score": incident.score,
            "first_row": incident.first.first_row,
            "last_row": incident.last.last_row,
        }


def _highest(incidents: list[_Incident]) -> list[_Incident]:
    return heapq.nlargest(MOST_INCIDENTS, incidents, lambda one: (one.score, -one.first.first_row))


def _stamp(clock: float, offset: float) -> str:
    zone = timezone(timedelta(seconds=round(offset))) if offset else None
    clock = min(max(clock, _FIRST_SECOND), _LAST_SECOND)  # Databases mark "never" by a far date.
    return (datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=clock)).isoformat(" ")
