"""All the findings of a job in one list: drift, populations, incidents and flagged rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastanom.job.findings.flagged import REPEAT, Flagged
from fastanom.job.findings.gathering import Gathering
from fastanom.job.findings.wording import Entry, FindingWords, entry, of_incident
from fastanom.job.results import OutputColumns
from fastanom.model.model import Model, Scored
from fastanom.stats.sample import Sample
from fastanom.text import counted


class Found(NamedTuple):
    """What one chunk adds to the findings."""

    flagged: Flagged | None
    drawn: Sample
    stretches: Sequence[Any]  # of flagged rows, for series in time


class Findings:
    """`look` at each chunk on any thread, `add` the results in input order, then take `figures`."""

    def __init__(
        self, model: Model, layout: OutputColumns, keep: Sequence[str], rows: int | None
    ) -> None:
        self._layout, self._keep = layout, keep
        self.incidents = model.incidents(layout.model.names)
        self._gathering = Gathering(layout.model, rows)
        self.samples: dict[int, Sample] = {}  # for charts: some rows of each example's finding

    def look(self, scored: Scored, finds_causes: bool) -> tuple[Scored, Found]:
        """Also return the chunk with its repeats flagged."""
        stretches = self.incidents.find(scored) if self.incidents else ()
        scored = repeats.flag(scored) if (repeats := self._layout.repeats) else scored
        flags, flagged = scored.scores > scored.threshold.limit, None
        if finds_causes and len(places := np.flatnonzero(flags)):
            flagged = Flagged.of(self._layout, scored, places, self._keep)
        return scored, Found(flagged, self._gathering.draw(scored, flags), stretches)

    def add(self, found: Found) -> None:
        flagged = found.flagged
        if self.incidents:
            self.incidents.add(found.stretches)
            flagged = flagged and flagged.take(np.flatnonzero(flagged.faults == REPEAT))
        self._gathering.add(flagged, found.drawn)

    def figures(self, summary: Mapping[str, Any]) -> dict[str, Any]:
        """Drift comes first, since it is about the whole batch. The rest follow by score."""
        figures = self.incidents.figures() if self.incidents else {}
        found = [*map(of_incident, figures.get("incidents", ())), *self._gathered(summary)]
        if summary["flagged"] and not found:  # as for a stream without `explain`
            why = f"Ask for reasons to see why {counted(summary['flagged'], 'row')} had a flag."
            row, score = (summary["top"][0][key] for key in ("row", "score"))
            found = [entry(why, "unusual", None, summary["flagged"], example=row, score=score)]
        found.sort(key=lambda one: (-one["score"], one["example"] or math.inf))
        drift = [
            entry(why, "drift", name, summary["rows"])
            for name, why in summary["drift_reasons"].items()
        ]
        return figures | {"findings": [*drift, *found]}

    def _gathered(self, summary: Mapping[str, Any]) -> list[Entry]:
        if not (gathered := self._gathering.close(summary["threshold"])):
            return []
        held, usual, findings = gathered
        for finding in findings:
            at = np.append(finding.example, finding.sample)
            sample = Sample(held.evidence.values[at], held.rows[at], np.zeros(len(at)))
            self.samples[int(held.rows[finding.example])] = sample
        return FindingWords(self._layout, self._keep, held, usual).entries(findings)
