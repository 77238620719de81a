"""All the findings of a job in one list: drift, populations, incidents and flagged rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastanom.io.blocks import with_columns
from fastanom.job.findings.flagged import KINDS, REPEAT, Flagged
from fastanom.job.findings.gathering import MOST_CELLS, Gathering
from fastanom.job.findings.wording import Entry, FindingWords, entry, of_incidents
from fastanom.job.results import OutputColumns
from fastanom.model.model import Model, Scored
from fastanom.stats.sample import Reservoir, Sample
from fastanom.text import counted

_USUAL_ROWS = 8192


class Found(NamedTuple):
    """What one chunk adds to the findings."""

    flagged: Flagged | None
    drawn: Sample  # rows to compare the findings with. The last column is each row's flag.
    stretches: Sequence[Any]  # of flagged rows, for series in time


class Findings:
    """`look` at each chunk on any thread, `add` the results in input order, then take `figures`."""

    def __init__(
        self,
        model: Model,
        layout: OutputColumns,
        keep: Sequence[str],
        rows: int | None,
        has_parts: bool,
        needs_causes: bool,
    ) -> None:
        """A row's cause is found from the parts of its score. A series has incidents instead.

        `per_finding` and `unique` set `needs_causes`: then `look` finds the causes right away.
        """
        self._model, self._layout, self._keep = model, layout, keep
        self._incidents = model.incidents(layout.model.names)
        self._needs_causes, self._waiting = needs_causes, list[Flagged]()
        self._finds_causes = needs_causes or (has_parts and not self._incidents)
        self._gathering = Gathering(layout.model.with_threshold(model.threshold))
        self._width = width = len(model.names) + bool(model.encoder.inputs.keys)
        self._usual = Reservoir(
            width + 1, min(_USUAL_ROWS, MOST_CELLS // width + 100), 0, usable_only=False
        )
        self._usual.cutoff = min(1.0, self._usual.likely_cutoff(rows or 0))
        self.dots: dict[int, Any] = {}  # for the report's charts, by example

    def look(self, scored: Scored) -> tuple[Scored, Found]:
        """Return the chunk with its repeats flagged, and what it adds to the findings."""
        stretches = self._incidents.find(scored) if self._incidents else ()
        if repeats := self._layout.repeats:
            scored = repeats.flag(scored, self._model)
        flags, flagged = scored.scores > scored.threshold.limit, None
        if self._finds_causes and len(places := np.flatnonzero(flags)):
            flagged = Flagged.of(self._layout.model, scored, places, self._keep)
            flagged = flagged.with_causes(self._layout) if self._needs_causes else flagged
        block = with_columns(scored.chunk.block, {self._width: flags.astype(np.float32)})
        return scored, Found(
            flagged, self._usual.draw(scored.chunk._replace(block=block)), stretches
        )

    def add(self, found: Found) -> None:
        flagged = found.flagged
        if self._incidents:
            joined = self._incidents.add(found.stretches)
            if flagged:  # For `per_finding`, the cause of any row but a repeat is its incident.
                is_repeat = flagged.faults == REPEAT
                for rows, number in joined:
                    flagged.groups[flagged.rows.searchsorted(rows)] = number
                flagged.faults[~is_repeat], flagged.groups[is_repeat] = 0, 0
                flagged = flagged.take(np.flatnonzero(is_repeat))
        if flagged:
            self._waiting.append(flagged)
        if sum(own.evidence.values.size for own in self._waiting) > MOST_CELLS // 8:
            self._gather_waiting()
        self._usual.add(found.drawn)

    def figures(self, summary: Mapping[str, Any]) -> dict[str, Any]:
        """List the findings: drift, then rows that stand apart, populations, and other flags."""
        figures = self._incidents.figures() if self._incidents else {}
        found = [*of_incidents(figures.get("incidents", ())), *self._gathered(summary)]
        if summary["flagged"] and not found:  # as for a stream without `explain`
            why = f"Ask for reasons to see why {counted(summary['flagged'], 'row')} had a flag."
            row, score = (summary["top"][0][key] for key in ("row", "score"))
            found = [entry(why, "unusual", None, summary["flagged"], example=row, score=score)]
        found.sort(key=lambda one: (-one["score"], one["example"] or 0))
        drift = [
            entry(why, "drift", name, summary["rows"])
            for name, why in summary["drift_reasons"].items()
        ]
        apart = sum(one["score"] >= self._model.threshold.apart for one in found)
        found[apart:apart] = self._populations(summary["rows"])
        return figures | {"findings": [*drift, *found]}

    def _populations(self, rows: int) -> Iterator[Entry]:
        """Those of the model's populations that this input has, counted in its sample."""
        values, positions, *_ = self._usual.sample()
        for own in self._layout.model.populations():
            column, (least, most) = self._layout.model.names.index(own["column"]), own["bounds"]
            if len(
                at := np.flatnonzero((least <= values[:, column]) & (values[:, column] <= most))
            ):
                count, row = round(rows * len(at) / len(values)), int(positions[at[0]])
                self.dots.setdefault(row, (column, 0, positions[at], values[at, :-1]))
                yield entry(own["why"], "population", own["column"], count, example=row)

    def _gather_waiting(self) -> None:
        if self._waiting:
            flagged, self._waiting = Flagged.joined(self._waiting), []
            self._gathering.add(
                flagged if self._needs_causes else flagged.with_causes(self._layout)
            )

    def _gathered(self, summary: Mapping[str, Any]) -> list[Entry]:
        self._gather_waiting()
        values, positions, priorities, _ = self._usual.sample()
        is_usual = values[:, -1] == 0
        usual = Sample(values[is_usual, :-1], positions[is_usual], priorities[is_usual])
        if not (gathered := self._gathering.close(summary["threshold"], values[is_usual, -2])):
            return []
        held, findings = gathered
        for _, example, sample, group in findings:
            at, column = np.append(example, sample), held.faults[example] // len(KINDS)
            self.dots[held.rows[example]] = column, group, held.rows[at], held.evidence.values[at]
        return FindingWords(self._layout, self._keep, held, usual).entries(findings)
