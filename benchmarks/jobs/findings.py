"""What findings add to the default job, and `unique` against polars' test for duplicates."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa

import fastanom as fa
from benchmarks.data import card_like_file
from benchmarks.table import OURS, THREADS, Job
from fastanom.io.sources.inputs import open_source
from fastanom.job.findings.tally import Findings
from fastanom.job.repeats import Repeats

WITHOUT = "without findings"


def job(path: Path) -> Callable[[], object]:
    return lambda: fa.score(path, None, fa.Auto(n_jobs=THREADS), exclude=["Class"])


def without_findings(path: Path) -> Callable[[], object]:
    idle = {"look": lambda _, scored: (scored, mock.Mock()), "add": lambda *_: None}
    return mock.patch.multiple(Findings, **idle)(job(path))  # type: ignore[call-overload]


def payments(rows: int) -> pa.Table:
    """A vendor, an invoice and an amount. About 1.5% of the rows repeat another."""
    rng = np.random.default_rng(0)
    ids = rng.integers(33 * rows, size=rows)
    texts = (pa.array(values).cast(pa.string()) for values in (ids % 26_000, ids))
    return pa.table([*texts, ids % 99_991 / 100], ["vendor", "invoice", "amount"])


def repeats(table: pa.Table) -> Callable[[], object]:
    return lambda: Repeats.find(open_source(table), table.column_names, THREADS)


def polars_duplicates(table: pa.Table) -> Callable[[], object]:
    import polars as pl

    return pl.DataFrame(table).is_duplicated


JOBS = [
    *(
        Job(
            f"The default job with findings, {rows:,} × 28",
            partial(card_like_file, rows),
            {OURS: job, WITHOUT: without_findings},
        )
        for rows in (1_000_000, 10_000_000)
    ),
    *(
        Job(
            f"Repeats in two texts and an amount, {rows:,} rows",
            partial(payments, rows),
            {OURS: repeats, "polars": polars_duplicates},
        )
        for rows in (200_000, 10_000_000)
    ),
]
