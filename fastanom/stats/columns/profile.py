"""`column_stats`, with each column's outlier counts under three rules and a small histogram."""

from typing import Any

import numpy as np
import pyarrow as pa

from fastanom.io.arrow import arrow_array
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Integers, Matrix
from fastanom.kernels.columns.ranks import Question
from fastanom.kernels.columns.univariate import Ruler, count_below
from fastanom.stats.columns import fences
from fastanom.stats.columns.moments import ColumnMoments
from fastanom.stats.columns.quantiles import survey
from fastanom.stats.columns.table import stats_columns

BINS = 10
_BIN_NAMES = [f"histogram_{place}" for place in range(BINS)]
_ALL_THEN_FINITE = np.array([[0, 0, 0], [1, 0, 0]])


def profile(rows: Rows, question: Question) -> pa.Table:
    """Each column's statistics, histogram, and count of the values that each rule would flag.

    The histogram's bins are of equal width between Tukey's fences, or the column's ends where those
    are nearer. The first and the last bin also hold the values beyond.
    """
    found = survey(rows, question._replace(trims=_ALL_THEN_FINITE))
    moments, finite = found.moments, found.answers[1]
    modified, tukey = fences.modified_z_score(finite), fences.tukey(finite)
    deviation = fences.mean_deviation(rows, moments, finite.median, modified, tukey)
    robust_z, box = modified.completed(deviation), tukey.completed(deviation)
    rules = {
        "outliers_zscore": (fences.z_score(moments), fences.Z_LIMIT),
        "outliers_modified_zscore": (robust_z, fences.MODIFIED_Z_LIMIT),
        "outliers_tukey": (box, fences.TUKEY_LIMIT),
    }
    edges = _edges(box, moments)
    cuts = [fences.cuts(ruler, limit) for ruler, limit in rules.values()]
    below = _count_below(rows, np.ascontiguousarray(np.hstack([edges[:, 1:-1], *cuts])))
    present = (moments.count + sum(moments.infinite))[:, None]
    histogram = np.diff(below[:, : BINS - 1], prepend=0, append=present)
    outliers = (below[:, BINS - 1 :: 2] + present - below[:, BINS::2]).T
    measured = moments.count > 0
    return pa.table(
        stats_columns(rows.names, question, found)
        | {name: arrow_array(n, measured) for name, n in zip(rules, outliers, strict=True)}
        | {
            "histogram_low": arrow_array(edges[:, 0], measured),
            "histogram_high": arrow_array(edges[:, -1], measured),
        }
        | {name: arrow_array(n, measured) for name, n in zip(_BIN_NAMES, histogram.T, strict=True)}
    )


def summarise(
    table: pa.Table, rows: Rows, by: str | None, groups: int | None = None
) -> dict[str, Any]:
    """A profile, ready for JSON, or its first `groups`. Each column's bins become one list."""
    records = table.slice(0, groups and groups * len(rows.names)).to_pylist()
    for record in records:
        record["histogram"] = [record.pop(name) or 0 for name in _BIN_NAMES]
    used = {*rows.names, by}
    return {
        "rows": sum(table["count"].to_pylist() + table["missing"].to_pylist()) // len(rows.names),
        "by": by,
        "skipped": [name for name in rows.source.names if name not in used],
        "columns": records,
    }


def _edges(box: Ruler, moments: ColumnMoments) -> Matrix:
    lower, upper = fences.bounds(box, fences.TUKEY_LIMIT)
    low, high = np.maximum(lower, moments.low)[:, None], np.minimum(upper, moments.high)[:, None]
    edges = 2 * np.linspace(low / 2, high / 2, BINS + 1, axis=1)[..., 0]  # Halves cannot overflow.
    return np.clip(edges, low, high)


def _count_below(rows: Rows, edges: Matrix) -> Integers:
    """Columns × edges: how many values lie below each."""

    def work(chunk: Chunk) -> Integers:
        below = np.zeros(edges.shape, np.int64)
        count_below(chunk.block, edges, below)
        return below

    return sum(rows.map(work, "Counting outliers"), np.zeros(edges.shape, np.int64))
