"""Tables as they are: with blanks, and with text."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastanom as fa
from benchmarks import data
from benchmarks.data import Matrix
from benchmarks.peers import TREES
from benchmarks.table import OURS, THREADS, Job, Work, run_fastanom

Call = Callable[[], object]


def with_blanks() -> Matrix:
    values = data.card_like(10**6)
    values[np.random.default_rng(0).random(values.shape) < 0.1] = np.nan
    return values


def flights() -> pa.Table:
    if path := data.real_file("flights.parquet"):
        return pq.read_table(path)
    rng, rows = np.random.default_rng(0), 336_776
    levels = {"carrier": 16, "tailnum": 4000, "origin": 3, "dest": 100}
    texts = {name: rng.zipf(1.2, rows) % count for name, count in levels.items()}
    table = data.with_nulls(data.card_like(rows, 11), 0.005)
    for name, codes in texts.items():
        table = table.append_column(name, pa.array(np.char.add("L", codes.astype(str))))
    return table


def flights_file(distinct: int) -> Path:
    """10 million rows. With `distinct`, the tail numbers are that many."""

    def write(path: Path) -> None:
        table, rng = flights(), np.random.default_rng(0)
        place = table.schema.get_field_index("tailnum")
        with pq.ParquetWriter(path, table.schema) as writer:
            for _ in range(30):
                if distinct:
                    names = np.char.add("N", rng.integers(distinct, size=len(table)).astype(str))
                    column = pa.array(names, table.schema.field(place).type)
                    table = table.set_column(place, "tailnum", column)
                writer.write_table(table)

    return data.written_once(f"flights-{distinct}.parquet", write)


def ours(kind: Any, table: Any, **params: Any) -> Call:
    return partial(kind(n_jobs=THREADS, **params).fit(table).anomaly_score, table)


def isotree(table: Any) -> Call:
    """Its quickest settings that take blanks and text: one cut a node, and blanks imputed."""
    from isotree import IsolationForest

    if isinstance(table, pa.Table):
        table = table.to_pandas(strings_to_categorical=True).select_dtypes(["number", "category"])
    quick = {"ndim": 1, "missing_action": "impute", "penalize_range": False}
    forest = IsolationForest(sample_size=256, ntrees=TREES, nthreads=THREADS, **quick)
    return partial(forest.fit(table).predict, table)


def command(path: Path) -> Call:
    options = ("--method", "isolation-forest", "--param", "prepare=true")
    return partial(run_fastanom, "score", path, "-o", data.scratch() / "out.parquet", *options)


JOBS = [
    *(
        Job(
            f"{kind.__name__}, score 1 million × 28 with 10% blanks",
            with_blanks,
            {OURS: partial(ours, kind), "isotree": isotree},
            lambda values: Work(values.nbytes + 8 * len(values)),
            slow=["isotree"],
        )
        for kind in (fa.Hotelling, fa.IsolationForest)
    ),
    Job(
        "IsolationForest with prepare, score the flights",
        flights,
        {OURS: partial(ours, fa.IsolationForest, prepare=True), "isotree": isotree},
        slow=["isotree"],
    ),
    *(
        Job(name, partial(flights_file, distinct), {OURS: command}, slow=[OURS])
        for name, distinct in {
            "The same from file to file, 10 million rows": 0,
            "The same with a million distinct strings": 10**6,
        }.items()
    ),
]
