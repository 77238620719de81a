"""What a file job found, counted chunk by chunk."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.io.arrow import decoded, is_numeric
from fastanom.io.source import Source
from fastanom.job.results import Scored, top_reasons
from fastanom.job.roles import Roles
from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.tiles import count_missing
from fastanom.methods.contract import Detector
from fastanom.stats.ranking import Ranking

TOP_ROWS = 25


class Summary(dict[str, Any]):
    """Plain JSON values, which can also be read as attributes. docs/batch-jobs.md lists them."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The summary has no {name!r}") from None


class Counts(NamedTuple):
    rows: int
    flagged: int
    caught: int  # flagged rows that are labelled 1
    unscored: int
    missing: Integers  # for each column
    column_flags: Integers | None
    top: list[dict[str, Any]]


class Tally:
    """`count` each chunk on any thread, then `add` the counts in input order."""

    def __init__(
        self, detector: Detector[Any], names: Sequence[str], label: str | None, reasons: int
    ) -> None:
        self._detector, self._names, self._label, self._reasons = detector, names, label, reasons
        self._total = Counts(0, 0, 0, 0, np.zeros(len(names), np.int64), None, [])

    def count(self, scored: Scored, labels: Floats | None) -> Counts:
        scores, block = scored.scores, scored.chunk.block
        flags = scores > scored.limit
        unscored = int(np.count_nonzero(np.isnan(scores)))
        missing = np.zeros(block.address.size, np.int64)
        if unscored:
            count_missing(block, missing)
        return Counts(
            len(scores),
            int(np.count_nonzero(flags)),
            0 if labels is None else int(np.count_nonzero(labels[flags] == 1)),
            unscored,
            missing[-len(self._names) :],  # A shingle ends with the row itself.
            self._detector.count_column_flags(block),
            self._top_rows(scored),
        )

    def add(self, counts: Counts) -> None:
        total, flags = self._total, counts.column_flags
        self._total = Counts(
            total.rows + counts.rows,
            total.flagged + counts.flagged,
            total.caught + counts.caught,
            total.unscored + counts.unscored,
            total.missing + counts.missing,
            flags if flags is None or total.column_flags is None else total.column_flags + flags,
            sorted(total.top + counts.top, key=lambda row: -row["score"])[:TOP_ROWS],
        )

    def figures(self) -> dict[str, Any]:
        rows, flagged, caught, unscored, missing, column_flags, top = self._total
        scored = max(rows - unscored, 1)
        figures: dict[str, Any] = {
            "label": self._label,
            "rows": rows,
            "unscored": unscored,
            "missing": {name: int(n) for name, n in zip(self._names, missing, strict=True) if n},
            "flagged": flagged,
            "flagged_rate": flagged / scored,
            "top": top,
        }
        if self._label is not None:
            figures["caught"] = caught
        if column_flags is not None:
            rates = column_flags / np.maximum(rows - missing, 1)
            figures["column_rates"] = dict(zip(self._names, rates.tolist(), strict=True))
        return figures

    def _top_rows(self, scored: Scored) -> list[dict[str, Any]]:
        """The chunk's rows that may be among the top. Of equal scores, the earlier row wins."""
        so_far, scores = self._total.top, scored.scores
        rows = np.flatnonzero(
            scores > (so_far[-1]["score"] if len(so_far) == TOP_ROWS else -math.inf)
        )
        if len(rows) > TOP_ROWS:
            rows = rows[scores[rows] >= np.partition(scores[rows], -TOP_ROWS)[-TOP_ROWS]]
        rows = rows[np.argsort(-scores[rows], kind="stable")[:TOP_ROWS]]
        top = [
            {
                "row": scored.chunk.start + row,
                "score": float(scores[row]),
                "is_anomaly": bool(scores[row] > scored.limit),
                "kept": {name: _plain(array, row) for name, array in scored.chunk.kept.items()},
                "reasons": [],
            }
            for row in rows.tolist()
        ]
        if self._reasons and top:
            reasons = top_reasons(scored.parts(rows), self._reasons, self._detector.signed_parts)
            for entry, columns, parts in zip(top, *reasons, strict=True):
                entry["reasons"] = [
                    {"column": self._names[column], "contribution": float(part)}
                    for column, part in zip(columns, parts, strict=True)
                ]
        return top


def _plain(array: pa.Array, row: int) -> Any:
    """A JSON value. What has no text form is shown as its type."""
    value = decoded(array[row : row + 1])[0]
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    if not value.is_valid or any(test(value.type) for test in tests):
        return value.as_py()
    with suppress(pa.ArrowException):
        text = value.cast(pa.string()).as_py()
        return re.sub(r"\.0+(?!\d)", "", text) if pa.types.is_temporal(value.type) else text
    return f"<{value.type}>"


def describe(
    detector: Detector[Any], source: Source, names: Sequence[str], roles: Roles
) -> Summary:
    """What was fitted, on which columns, and why the others were left out."""
    threshold, used = detector.fitted_.threshold, set(names)

    def why_skipped(field: pa.Field) -> str:
        if field.name in source.incidental:
            return "index or partition key"
        return "not chosen" if is_numeric(field.type) else "not numeric"

    return Summary(
        method=detector.method,
        columns=list(names),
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
    return both
