"""Reasons as the columns of an output."""

import numpy as np
import pyarrow as pa

from fastanom.model.model import Scored
from fastanom.model.reasons.evidence import Evidence
from fastanom.model.reasons.explainer import Explainer
from fastanom.model.reasons.sentences import spread

MOST_REASONS = 100_000
REASON_COLUMNS = ("reason", "value", "expected", "contribution")


def reason_names(count: int, inputs: int) -> list[str]:
    places = range(1, min(count, inputs) + 1)
    names = [f"{name}_{place}" for place in places for name in REASON_COLUMNS]
    return ["why", *names] if names else []


def reason_columns(explainer: Explainer, evidence: Evidence, count: int) -> dict[str, pa.Array]:
    reasons = [*explainer.reasons(evidence, count)]
    arrays = [reasons[0].why, *(array for reason in reasons for array in reason[:4])]
    return dict(zip(reason_names(count, len(reasons)), arrays, strict=True))


def explained_batch(explainer: Explainer, count: int, scored: Scored) -> pa.RecordBatch:
    """The results of every row of a chunk, with `count` reasons for each flagged one."""
    columns = scored.columns(slice(None))
    if count:
        rows = np.flatnonzero(scored.scores > scored.threshold.limit)
        reasons = reason_columns(explainer, Evidence.of(explainer.model, scored, rows), count)
        columns |= spread(reasons, rows, len(scored.scores))
    return pa.record_batch(columns)
