"""What a file job found, counted chunk by chunk."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError, listing
from fastanom.io.arrow import is_numeric, numbers_of, text_array
from fastanom.io.json_values import json_value
from fastanom.io.source import Source
from fastanom.job.facts import finding_cells, leading, left_over
from fastanom.job.results import OutputColumns, highest
from fastanom.job.roles import Roles
from fastanom.kernels.arrays import Floats
from fastanom.kernels.tiles import count_missing
from fastanom.model.detector import Detector
from fastanom.model.model import Model, Scored
from fastanom.model.reasons.evidence import Evidence
from fastanom.stats.ranking import Ranking
from fastanom.text import html_table

TOP_ROWS = 25


class Summary(dict[str, Any]):
    """Plain JSON values, which can also be read as attributes. docs/batch-jobs.md lists them."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The summary has no {name!r}") from None

    def __repr__(self) -> str:
        return f"<Summary: {self._headline()}>"

    def _repr_html_(self) -> str:
        findings = self.get("findings", [])
        rows = [["Rows", "Example", "Score", "Finding"], *map(finding_cells, leading(findings))]
        notes = [["", "", "", note] for note in [left_over(findings), *self["notes"]] if note]
        return html_table(self._headline(), [*(rows if findings else []), *notes])

    def _headline(self) -> str:
        if "flagged" not in self:
            return f"{self.method} on {listing(self.columns)}"
        drift = f", drift in {listing(self.drift, 3)}" if self.get("drift") else ""
        found = f"{self.flagged:,} of {self.rows:,} rows flagged by {self.method}"
        apart = "" if self.apart is None else f", {self.apart:,} standing apart"
        return f"{found}{apart}{drift}"


class Counts(NamedTuple):
    """What one chunk adds to the summary. All fields but the last two are summed over chunks."""

    rows: int = 0
    flagged: int = 0
    apart: int = 0
    apart_unflagged: int = 0
    caught: int = 0  # flagged rows that are labelled 1
    unscored: int = 0
    missing: Any = 0  # for each column
    column_flags: Any = 0  # flags in each column, for a method that judges each alone
    top: Sequence[dict[str, Any]] = ()
    labelled: tuple[Floats, Floats] | None = None  # the labels and the scores


class Tally:
    """`look` at each chunk on any thread, then `add` the counts in input order."""

    def __init__(
        self,
        model: Model,
        layout: OutputColumns,
        roles: Roles,
        reasons: int,
        ranking: Ranking | None,
    ) -> None:
        self._model, self._roles, self._reasons, self._ranking = model, roles, reasons, ranking
        self._total, self._layout, self._names = Counts(), layout, layout.model.names

    def look(self, scored: Scored) -> Counts:
        label = self._roles.label
        labels = None if label is None else numbers_of(scored.chunk.kept[label])
        scores, block, model = scored.scores, scored.chunk.block, self._model
        flags, apart = scores > scored.threshold.limit, scores > scored.threshold.apart
        missing = np.zeros(block.address.size, np.int64)
        if not scored.is_complete:
            count_missing(block, missing)
        missing = missing[: model.encoder.inputs.width]  # A blank key is no missing value.
        column_flags = (
            model.scorer.count_flags(block, scored.threshold.limit)
            if model.encoder.is_plain
            else None
        )
        return Counts(
            len(scores),
            int(np.count_nonzero(flags)),
            int(np.count_nonzero(apart)),
            int(np.count_nonzero(apart & ~flags)),
            0 if labels is None else int(np.count_nonzero(labels[flags] == 1)),
            int(np.count_nonzero(np.isnan(scores))),
            missing,
            0 if column_flags is None else column_flags,
            self._top_rows(scored),
            None if labels is None else (labels, scores),
        )

    def add(self, counts: Counts) -> None:
        top = sorted([*self._total.top, *counts.top], key=lambda row: -row["score"])[:TOP_ROWS]
        self._total = Counts(*map(operator.add, self._total[:-2], counts[:-2]))._replace(top=top)
        if self._ranking and counts.labelled:
            self._ranking.add(*counts.labelled)

    def require_scores(self) -> None:
        """Raise an error if no row got a score, as that would look like a clean batch."""
        total = self._total
        if total.unscored == total.rows > self._model.warm_up:
            empty = [name for name, n in zip(self._names, total.missing, strict=True) if n]
            cause = "they lack a time, or earlier rows"
            cause = f"values are missing in {listing(empty)}" if empty else cause
            raise FastanomError(f"None of the {total.rows:,} rows could be scored, as {cause}.")

    def figures(self) -> dict[str, Any]:
        total, names = self._total, self._names
        figures: dict[str, Any] = {
            "label": self._roles.label,
            "rows": total.rows,
            "unscored": total.unscored,
            "missing": {name: int(n) for name, n in zip(names, total.missing, strict=True) if n},
            "flagged": total.flagged,
            "flagged_rate": total.flagged / max(total.rows - total.unscored, 1),
            "apart": total.apart,
            "top": self._explained_top(),
        }
        if self._roles.label is not None:
            figures["caught"] = total.caught
        if np.ndim(total.column_flags):
            rates = total.column_flags / np.maximum(total.rows - total.missing, 1)
            figures["column_rates"] = dict(zip(names, rates.tolist(), strict=True))
        return figures

    def notes(self) -> list[str]:
        if not (unflagged := self._total.apart_unflagged):
            return []
        return [
            f"{unflagged:,} of the {self._total.apart:,} rows that stand apart went unflagged "
            "under this limit. The threshold 'apart' flags them all."
        ]

    def _top_rows(self, scored: Scored) -> list[dict[str, Any]]:
        """The chunk's rows that may be among the top. Of equal scores, the earlier row wins."""
        so_far, scores = self._total.top, scored.scores
        least = so_far[-1]["score"] if len(so_far) == TOP_ROWS else -math.inf
        rows = highest(scores, TOP_ROWS, least)
        model, explains = self._layout.model, self._reasons and len(rows)
        evidence = Evidence.of(model, scored, rows) if explains else None
        return [
            {
                "row": scored.chunk.start + row,
                "score": float(scores[row]),
                "is_anomaly": bool(scores[row] > scored.threshold.limit),
                "kept": {
                    name: json_value(scored.chunk.kept[name], row) for name in self._roles.keep
                },
                "why": None,
                "reasons": [evidence, place] if evidence else [],
            }
            for place, row in enumerate(rows.tolist())
        ]

    def _explained_top(self) -> list[dict[str, Any]]:
        """The top rows with their reasons, which are worded only now that the list is final."""
        if not ((top := [*self._total.top]) and self._reasons):
            return top
        pairs = [entry["reasons"] for entry in top]
        evidence = Evidence.joined([chunk.take(np.array([place])) for chunk, place in pairs])
        top = [*map(operator.or_, top, self._layout.explainer.entries(evidence, self._reasons))]
        if repeats := self._layout.repeats:
            rows, own = np.array([row["row"] for row in top]), [row["why"] for row in top]
            for row, why in zip(top, repeats.sentences(rows, text_array(own)), strict=True):
                row["why"] = why.as_py()
        return top


def describe(detector: Detector, source: Source, names: Sequence[str], roles: Roles) -> Summary:
    """What was fitted, on which columns, and why the others were left out."""
    threshold, used = detector.model_.threshold, set(names)
    keys = detector.model_.encoder.inputs.keys

    def why_skipped(field: pa.Field) -> str:
        if field.name in keys:
            return "group key"
        if field.name in detector.model_.skipped:
            return detector.model_.skipped[field.name]
        if field.name in source.incidental:
            return "index or partition key"
        if field.type == pa.null():
            return "no values"
        return "not chosen" if is_numeric(field.type) else "not numeric"

    return Summary(
        method=detector.method,
        columns=list(names),
        roles={
            name: column.role
            for name, column in zip(names, detector.model_.encoder.columns, strict=True)
        },
        by=list(keys),
        skipped={
            field.name: roles.role_of(field.name) or why_skipped(field)
            for field in source.schema
            if field.name not in used
        },
        threshold=threshold.limit,
        rule=threshold.rule,
        alpha=None if math.isnan(threshold.alpha) else threshold.alpha,
        details=detector.details(),
        notes=[*source.notes, *detector.notes_],
    )


def rate_against_labels(summary: Summary, ranking: Ranking) -> bool:
    """Add the metrics, if there are both classes. A batch without anomalies is still scored."""
    both = bool(ranking.positives and ranking.negatives)
    summary.update(
        positives=ranking.positives,
        roc_auc=ranking.roc_auc() if both else None,
        average_precision=ranking.average_precision() if both else None,
    )
    if not both:
        summary.notes.append("The labels are of one class only, so the scores cannot be rated.")
    summary.notes.extend(ranking.notes() if both else [])
    return both
