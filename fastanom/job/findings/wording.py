"""Each finding as an entry of the summary, with its sentence."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastanom.features.inputs import TIME
from fastanom.io.json_values import json_value
from fastanom.job.findings.flagged import KINDS, REPEAT, Flagged
from fastanom.job.findings.gathering import Finding
from fastanom.job.findings.sharing import most_shared
from fastanom.job.results import OutputColumns
from fastanom.stats.sample import Sample
from fastanom.text import cell, moment, percent, shortened

Entry = dict[str, Any]
_ENOUGH = 20  # sampled rows of one value, to say that all of a finding's rows have it


def entry(why: str, kind: str, column: str | None, rows: int | None, **more: Any) -> Entry:
    empty: Entry = {"example": None, "score": None, "group": {}, "kept": {}}
    return {"why": why, "kind": kind, "column": column, "rows": rows} | empty | more


def of_incidents(incidents: Sequence[Mapping[str, Any]]) -> Iterator[Entry]:
    """Incidents of one kind and time in several series, such as an outage, are one finding."""
    alike = defaultdict(list)
    for one in sorted(incidents, key=lambda one: -one["score"]):
        alike[one["kind"], one["column"], moment(one["start"]), moment(one["end"])].append(one)
    are_days = all(time.endswith(" 00:00") for key in alike for time in key[2:])
    for (kind, column, start, end), (first, *others) in alike.items():
        when = f"At {start}" if start == end else f"From {start} to {end}"
        when = when.replace(" 00:00", "").replace("At", "On") if are_days else when
        series = f", {_named(first['series'])}" if first["series"] else ""
        more = f" and {len(others):,} more series" if others else ""
        rows = sum(one["rows"] for one in (first, *others))
        found = entry(f"{when}{series}{more}: {first['why']}.", kind, column, rows)
        group = {} if others else first["series"]
        yield found | {"example": first["first_row"], "score": first["score"], "group": group}


class FindingWords:
    def __init__(
        self, layout: OutputColumns, keep: Sequence[str], held: Flagged, usual: Sample
    ) -> None:
        self._explainer, self._repeats, self._keep = layout.explainer, layout.repeats, keep
        self._held, self._usual, self._inputs = held, usual, layout.model.encoder.inputs

    def entries(self, findings: Sequence[Finding]) -> list[Entry]:
        examples = self._held.evidence.take(np.array([finding.example for finding in findings]))
        sentences = [example["why"] for example in self._explainer.entries(examples, 1)]
        return [*map(self._entry, findings, sentences)]

    def _entry(self, finding: Finding, example: str) -> Entry:
        held, at = self._held, finding.example
        (column, kind), row = divmod(int(held.faults[at]), len(KINDS)), int(held.rows[at])
        name, group = self._inputs.names[column], self._group_of(at) if finding.group else {}
        if self._repeats and kind == REPEAT:
            name = ", ".join(self._repeats.columns)
            pair = f"{row} repeats row {self._repeats.earlier_rows(held.rows[[at]])[0]}"
            why = f"Row {pair} in {name}."
            if finding.rows > 1:
                why = f"{finding.rows:,} rows repeat an earlier one in {name}; for example, row "
                why += f"{pair}.{self._shared(finding)}"
        elif finding.rows == 1:
            why = example
        else:
            values = held.evidence.values[[at, *finding.sample], column]
            is_whole = len(finding.sample) >= min(finding.rows, _ENOUGH)
            is_one_value = is_whole and len(np.unique(values)) == 1
            where = "various groups" if held.groups[at] and not group else _named(group)
            why = _widened(example, name, KINDS[kind], finding.rows, where, is_one_value)
            why += self._shared(finding, column if is_one_value else None)
        kept = {
            name: json_value(array, at) for name, array in zip(self._keep, held.kept, strict=True)
        }
        found = entry(why, KINDS[kind], name, finding.rows, group=group, kept=kept)
        return found | {"example": row, "score": float(held.scores[at])}

    def _shared(self, finding: Finding, left_out: int | None = None) -> str:
        """A sentence on what the rows share, or else on the stretch of the input that has them."""
        own, (usual, positions, *_) = self._held.evidence.values[finding.sample], self._usual
        if finding.group:
            peers = usual[:, -1] == finding.group
            usual, positions = usual[peers], positions[peers]
        is_time = np.array([*self._inputs.kinds, ""][: own.shape[1]]) == TIME
        if found := most_shared(own, usual, is_time, np.arange(own.shape[1]) != left_out):
            first, last = (self._value(finding.sample[end], found.column) for end in found[1:3])
            name = "".join(f"{name} " for name in self._inputs.names[found.column :][:1])
            what = f"have {name}{first}" if first == last else f"have {name}from {first} to {last}"
        else:
            rows, yes = self._held.rows[finding.sample], np.ones(1, np.bool_)
            if not (found := most_shared(rows[:, None], positions[:, None], yes, yes)):
                return ""
            what = f"lie in rows {rows[found.first]} to {rows[found.last]}"
        share = "Nearly all" if found.share > 0.99 else percent(found.share, 2)
        share = "All" if found.share == 1 and len(own) == finding.rows else share
        usual_share = "under 1%" if found.usual_share < 0.01 else percent(found.usual_share, 2)
        others = "its other rows" if finding.group else "other rows"
        return f" {share} of them {what}, against {usual_share} of {others}."

    def _value(self, at: int, column: int) -> str:
        if column == len(self._inputs.names):
            return _named(self._group_of(at))
        name, evidence = self._inputs.names[column], self._held.evidence
        if np.isnan(value := float(evidence.values[at, column])):
            return "blank"
        if name in evidence.texts:
            return shortened(evidence.texts[name][at].as_py(), 80)
        if self._inputs.kinds[column] == TIME:
            minute = np.datetime64(int(value // 60), "m")
            return str(minute).replace("T", " ").removesuffix(" 00:00")
        return cell(value)

    def _group_of(self, at: int) -> dict[str, str | None]:
        return {key: self._held.evidence.texts[key][at].as_py() for key in self._inputs.keys}


def _widened(example: str, name: str, kind: str, count: int, group: str, is_one_value: bool) -> str:
    """Turn the example's sentence, "{name} is {value}; {what is usual}.", into one on all rows."""
    rows = f"{count:,} rows of {group}" if group else f"{count:,} rows"
    if not (parts := re.fullmatch(rf"{re.escape(name)} is (.*?)([;,] .*)?\.", example, re.S)):
        start = f"In {rows}," if is_one_value else f"{name} is {kind} in {rows}; for example,"
        return f"{start} {example}"
    value, usual = parts[1], "" if kind == "blank" else parts[2] or ""
    ending = f", such as {value}{usual}"
    if group and usual.startswith(f"; {group} "):
        usual = f", which {usual.removeprefix(f'; {group} ')}"
        ending = f"{usual}; one is {value}"
    if is_one_value:
        return f"{name} is {value} in {rows}{usual}."
    return f"{name} is {kind} in {rows}{ending}."


def _named(group: Mapping[str, str | None]) -> str:
    return ", ".join(
        f"{key} {'(blank)' if level is None else level}" for key, level in group.items()
    )
