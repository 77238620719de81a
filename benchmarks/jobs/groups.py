"""Each row against its own group.

polars finds every group's exact median and MAD. We take ours from a bounded sample of each group.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fastanom as fa
from benchmarks.table import OURS, THREADS, Job, Work

Call = Callable[[], object]

ROWS, NAMES = 10**7, list("abcd")


def frame(groups: int) -> Any:
    import polars as pl

    rng = np.random.default_rng(0)
    group = rng.integers(groups, size=ROWS)
    keys = pl.Series([f"vendor {number}" for number in range(groups)]).gather(group)
    values = {name: rng.normal(rng.normal(0, 10, groups)[group]) for name in NAMES}
    return pl.DataFrame({"key": keys, **values})


def ours(rows: Any) -> Call:
    return partial(fa.ModifiedZScore(by="key", n_jobs=THREADS).fit_score, rows)


def polars_over(rows: Any) -> Call:
    import polars as pl

    values = pl.col(NAMES)
    gaps = rows.lazy().with_columns((values - values.median().over("key")).abs())
    scores = gaps.select(pl.max_horizontal(0.6745 * values / values.median().over("key")))
    return partial(scores.collect)


JOBS = [
    Job(
        f"ModifiedZScore by {groups:,} text keys, fit and score 10 million × 4",
        partial(frame, groups),
        {OURS: ours, "polars": polars_over},
        lambda rows: Work(2 * rows.estimated_size() + 8 * len(rows)),
    )
    for groups in (100, 100_000)
]
