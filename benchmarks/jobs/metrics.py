"""Ranking metrics, in memory and over a scores file, and the report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

import fastanom as fa
from benchmarks import data
from benchmarks.table import (
    OURS,
    SKLEARN,
    THREADS,
    Job,
    Rival,
    Work,
    run_fastanom,
    run_python,
)

Labelled = tuple[NDArray[np.int8], NDArray[np.float64]]


def card_scores() -> Labelled:
    values, labels = data.labelled_cards()
    return labels, fa.Hotelling().fit_score(values)


def generated(rows: int, anomalous: float, decimals: int | None = None) -> Labelled:
    rng = np.random.default_rng(0)
    labels = (rng.random(rows) < anomalous).astype(np.int8)
    scores = np.exp(3 + rng.standard_normal(rows) + 2 * labels)
    return labels, scores if decimals is None else scores.round(decimals)


def scores_file(rows: int, anomalous: float) -> Path:
    path = data.scratch() / f"scores-{rows}-{anomalous}.parquet"
    if not path.exists():
        labels, scores = generated(rows, anomalous)
        table = pa.table({"Class": labels, "score": scores, "is_anomaly": scores > 200})
        pq.write_table(table, path.with_suffix(".tmp"), use_dictionary=False)
        path.with_suffix(".tmp").rename(path)
    return path


def ours(name: str) -> Rival:
    return lambda rows: partial(getattr(fa.metrics, name), *rows, n_jobs=THREADS)


def scikit_learn(name: str) -> Rival:
    def rival(rows: Labelled) -> Callable[[], object]:
        from sklearn import metrics

        return partial(getattr(metrics, name), *rows)

    return rival


def polars_ds(query: str) -> Rival:
    def rival(rows: Labelled) -> Callable[[], object]:
        import polars as pl
        import polars_ds as pds

        frame = pl.DataFrame({"label": rows[0].astype(np.uint32), "score": rows[1]})
        return partial(frame.select, getattr(pds, query)("label", "score"))

    return rival


def read_once(rows: Labelled) -> Work:
    return Work(rows[0].nbytes + rows[1].nbytes)


def in_memory(metric: str, shape: str, rows: Callable[[], Labelled], **options: Any) -> Job:
    reference, query = {
        "roc_auc": ("roc_auc_score", "query_roc_auc"),
        "average_precision": ("average_precision_score", "query_binary_metrics"),
        "precision_recall_curve": ("precision_recall_curve", "query_tpr_fpr"),
    }[metric]
    return Job(
        f"{metric}, {shape}",
        rows,
        {OURS: ours(metric), SKLEARN: scikit_learn(reference), "polars-ds": polars_ds(query)},
        work=read_once,
        **options,
    )


def our_confusion(rows: Labelled) -> Callable[[], object]:
    return partial(fa.metrics.confusion, *rows, 50, n_jobs=THREADS)


def numpy_confusion(rows: Labelled) -> Callable[[], object]:
    """It checks no label, and takes a missing score for a low one."""

    def call() -> object:
        anomalous, flagged = rows[0] == 1, rows[1] > 50
        return [np.count_nonzero(mask) for mask in (anomalous & flagged, anomalous, flagged)]

    return call


EVALUATE_IN_POLARS = """
import polars as pl, polars_ds as pds
metrics = pds.query_binary_metrics("Class", "score", 200)
print(pl.scan_parquet(sys.argv[1]).select(metrics).collect())
"""


def evaluate(path: Path) -> Callable[[], object]:
    return partial(run_fastanom, "evaluate", path, "--label", "Class")


def score_with_report(path: Path) -> Callable[[], object]:
    report = data.scratch() / "report.html"
    return partial(run_fastanom, "score", path, "--label", "Class", "--report", report)


RARE, BALANCED = partial(generated, 10**7, 0.0017), partial(generated, 10**7, 0.5)
JOBS = [
    in_memory("roc_auc", "1,000 rows", partial(generated, 1000, 0.05)),
    in_memory("roc_auc", "284,807 card scores", card_scores),
    in_memory("roc_auc", "284,807 rows, balanced", partial(generated, data.CARD_ROWS, 0.5)),
    in_memory("average_precision", "284,807 card scores", card_scores),
    in_memory("precision_recall_curve", "284,807 card scores", card_scores),
    in_memory("roc_auc", "10 million rows, rare anomalies", RARE, slow=[SKLEARN, "polars-ds"]),
    in_memory("roc_auc", "10 million rows, balanced", BALANCED, slow=[SKLEARN, "polars-ds"]),
    in_memory("roc_auc", "10 million rows, ties", partial(BALANCED, 0), slow=[SKLEARN]),
    Job(
        "confusion, 10 million rows",
        RARE,
        {OURS: our_confusion, "NumPy": numpy_confusion},
        work=read_once,
    ),
    Job(
        "fastanom evaluate, 10 million rows",
        partial(scores_file, 10**7, 0.0017),
        {OURS: evaluate, "polars-ds": lambda path: partial(run_python, EVALUATE_IN_POLARS, path)},
        slow=["polars-ds"],
    ),
    Job(
        "fastanom score --report, 10 million rows",
        partial(data.card_like_file, 10**7),
        {OURS: score_with_report},
        slow=[OURS],
    ),
]
