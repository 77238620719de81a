"""What the drift check adds to a job with a fitted model. It should be under a tenth."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import fastanom as fa
from benchmarks.data import card_like_file, scratch
from benchmarks.table import OURS, THREADS, Job

UNCHECKED = "without the check"


def job(path: Path, checks: bool) -> Callable[[], object]:
    """Hotelling scores so fast that the check is at its most noticeable."""
    detector = fa.fit(path, fa.Hotelling(n_jobs=THREADS), exclude=["Class"])
    if not checks:
        detector.model_ = replace(detector.model_, profile=None)
    return partial(fa.score, path, scratch() / "scores.parquet", detector)


JOBS = [
    Job(
        f"Hotelling with the drift check, Parquet to Parquet, {rows:,} × 28",
        partial(card_like_file, rows),
        {OURS: partial(job, checks=True), UNCHECKED: partial(job, checks=False)},
        {UNCHECKED: 1 / 1.1},
    )
    for rows in (100_000, 1_000_000, 10_000_000)
]
