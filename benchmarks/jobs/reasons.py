"""What three reasons add to the default job."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import fastanom as fa
from benchmarks.data import card_like_file, scratch
from benchmarks.table import OURS, THREADS, Job

UNEXPLAINED = "without reasons"
OUTPUTS = {"every row": {}, "flagged rows": {"only_anomalies": True}, "top 1,000": {"top": 1000}}


def job(path: Path, **options: object) -> Callable[[], object]:
    output = scratch() / "scores.parquet"
    return lambda: fa.score(path, output, fa.Auto(n_jobs=THREADS), exclude=["Class"], **options)


JOBS = [
    Job(
        f"Three reasons, Parquet to Parquet, 10M × 28, {name}",
        partial(card_like_file, 10_000_000),
        {OURS: partial(job, explain=3, **options), UNEXPLAINED: partial(job, **options)},
    )
    for name, options in OUTPUTS.items()
]
