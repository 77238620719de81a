"""Exact column statistics, and the detectors that judge each column alone.

Of the statistics, the peers find the quartiles, the median and the MAD only.
"""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastanom as fa
from benchmarks import data
from benchmarks.data import Matrix
from benchmarks.table import (
    NAIVE,
    OURS,
    SKLEARN,
    THREADS,
    Job,
    Rival,
    Work,
    run_fastanom,
    run_python,
)

Call = Callable[[], object]

NAMES = [f"V{i}" for i in range(1, 29)]


def polars_stats(frame: Any) -> Any:
    import polars as pl

    every = pl.all()
    return frame.select(
        every.quantile(0.25, "linear").name.suffix(" q1"),
        every.median().name.suffix(" median"),
        every.quantile(0.75, "linear").name.suffix(" q3"),
        (every - every.median()).abs().median().name.suffix(" mad"),
    )


def duckdb_stats(relation: Any) -> object:
    return relation.aggregate(
        "quantile_cont(columns(*), [0.25, 0.5, 0.75]), mad(columns(*))"
    ).fetchall()


def duckdb_connection() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": THREADS})


def polars_in_memory(values: Matrix) -> Call:
    import polars as pl

    return partial(polars_stats, pl.from_arrow(data.arrow_table(values)))


def duckdb_in_memory(values: Matrix) -> Call:
    return partial(duckdb_stats, duckdb_connection().from_arrow(data.arrow_table(values)))


def numpy_stats(values: Matrix) -> Call:
    columns = np.ascontiguousarray(values.T)

    def call() -> object:
        quartiles = np.quantile(columns, [0.25, 0.5, 0.75], axis=1)
        return quartiles, np.median(np.abs(columns - quartiles[1, :, None]), axis=1)

    return call


def stats_job(name: str, values: Callable[[], Matrix], **peers: Rival) -> Job:
    rivals: dict[str, Rival] = {
        OURS: lambda values: partial(fa.column_stats, data.arrow_table(values), n_jobs=THREADS),
        "polars": polars_in_memory,
        **peers,
    }
    return Job(f"column_stats, {name}", values, rivals, read_once, ["DuckDB"])


def read_once(values: Matrix) -> Work:
    return Work(values.nbytes)


def polars_from_file(path: Path) -> Call:
    import polars as pl

    return lambda: polars_stats(pl.scan_parquet(path).select(NAMES)).collect()


def duckdb_from_file(path: Path) -> Call:
    return partial(duckdb_stats, duckdb_connection().read_parquet(str(path)).select(*NAMES))


def polars_process(path: Path) -> Call:
    frame = "pl.scan_parquet(sys.argv[1]).drop('Class')"
    code = f"from typing import Any\n{inspect.getsource(polars_stats)}import polars as pl\n"
    return partial(run_python, f"{code}polars_stats({frame}).collect()", path)


def scoring(rule: Any) -> Rival:
    return lambda values: partial(rule(n_jobs=THREADS).fit(values).anomaly_score, values)


def numpy_z_scores(values: Matrix) -> Call:
    mean, std = values.mean(axis=0), values.std(axis=0)
    return lambda: np.abs((values - mean) / std).max(axis=1)


def numpy_tukey_scores(values: Matrix) -> Call:
    q1, q3 = np.quantile(values, [0.25, 0.75], axis=0)
    return lambda: (np.maximum(q1 - values, values - q3) / (q3 - q1)).max(axis=1)


def scaler_scores(values: Matrix) -> Call:
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(values)
    return lambda: np.abs(scaler.transform(values)).max(axis=1)


def looped_z_scores(values: Matrix) -> Call:
    mean, std = values.mean(axis=0), values.std(axis=0)
    return lambda: [np.abs((row - mean) / std).max() for row in values]


def scoring_job(name: str, values: Callable[[], Matrix], rule: Any, **peers: Rival) -> Job:
    def work(values: Matrix) -> Work:
        return Work(values.nbytes + 8 * len(values))

    rivals = {OURS: scoring(rule), **peers}
    return Job(f"{rule.__name__} scoring, {name}", values, rivals, work, [NAIVE])


def fit_job(rule: Any, scaler: str, numpy: Callable[[Matrix], object]) -> Job:
    def scikit_learn(values: Matrix) -> Call:
        from sklearn import preprocessing

        return partial(getattr(preprocessing, scaler)().fit, values)

    rivals: dict[str, Rival] = {
        OURS: lambda values: partial(rule(n_jobs=THREADS).fit, values),
        SKLEARN: scikit_learn,
        "NumPy": lambda values: partial(numpy, values),
    }
    return Job(f"{rule.__name__} fit, card data", data.cards, rivals, work=read_once)


def ten_million() -> Path:
    return data.card_like_file(10_000_000)


def generated(change: Callable[[Matrix], Matrix]) -> Callable[[], Matrix]:
    return lambda: change(data.card_like(data.CARD_ROWS))


JOBS = [
    stats_job("card data", data.cards, DuckDB=duckdb_in_memory, NumPy=numpy_stats),
    Job(
        "column_stats, 10 million × 28 from Parquet",
        ten_million,
        {
            OURS: lambda path: partial(fa.column_stats, path, columns=NAMES, n_jobs=THREADS),
            "polars": polars_from_file,
            "DuckDB": duckdb_from_file,
        },
        lambda path: Work(path.stat().st_size),
        slow=["DuckDB"],
    ),
    Job(
        "fastanom profile, 10 million × 28, whole process",
        ten_million,
        {
            OURS: lambda path: partial(run_fastanom, "profile", path, "--exclude", "Class"),
            "polars": polars_process,
        },
        slow=["polars"],
    ),
    stats_job("284,807 × 28, sorted", generated(partial(np.sort, axis=0, kind="stable"))),
    stats_job("284,807 × 28, tied", generated(np.round)),
    stats_job("284,807 × 28, mostly zero", generated(lambda v: np.where(v > 1, v, 0))),
    stats_job("100 × 30", partial(data.card_like, 100, 30), NumPy=numpy_stats),
    stats_job("5,000 × 30", partial(data.card_like, 5000, 30), NumPy=numpy_stats),
    stats_job("20,000 × 500", partial(data.card_like, 20_000, 500)),
    stats_job("4 million × 2", partial(data.card_like, 4_000_000, 2)),
    scoring_job(
        "card data",
        data.cards,
        fa.ZScore,
        **{"NumPy": numpy_z_scores, SKLEARN: scaler_scores, NAIVE: looped_z_scores},
    ),
    scoring_job("card data", data.cards, fa.Tukey, NumPy=numpy_tukey_scores),
    scoring_job(
        "20,000 × 500", partial(data.card_like, 20_000, 500), fa.ZScore, NumPy=numpy_z_scores
    ),
    scoring_job(
        "4 million × 2", partial(data.card_like, 4_000_000, 2), fa.ZScore, NumPy=numpy_z_scores
    ),
    fit_job(fa.ZScore, "StandardScaler", lambda values: (values.mean(axis=0), values.std(axis=0))),
    fit_job(fa.Tukey, "RobustScaler", partial(np.quantile, q=[0.25, 0.75], axis=0)),
]
