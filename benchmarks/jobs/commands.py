"""Whole commands in a new process: start-up, fit, score and write all count."""

import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.data import card_like_file, scratch
from benchmarks.table import (
    FASTEST,
    OURS,
    SKLEARN,
    Job,
    Peak,
    Rival,
    Work,
    run_fastanom,
    run_python,
)

POLARS = """
import sys, numpy as np, polars as pl
names = [f"V{i}" for i in range(1, 29)]
values = pl.read_parquet(sys.argv[1], columns=names).to_numpy(writable=True)
values -= values.mean(axis=0)
whiten = np.linalg.inv(np.linalg.cholesky(values.T @ values / (len(values) - 1))).T.copy()
scores = np.empty(len(values))
for start in range(0, len(values), 4096):
    white = values[start : start + 4096] @ whiten
    np.einsum("ij,ij->i", white, white, out=scores[start : start + 4096])
flags = scores > np.quantile(scores, 0.99)
result = pl.DataFrame({"score": scores, "is_anomaly": flags})
result.with_row_index("row").write_parquet(sys.argv[2])
"""
PANDAS = """
import sys, numpy as np, pandas as pd
from sklearn.covariance import EmpiricalCovariance
values = pd.read_parquet(sys.argv[1], columns=[f"V{i}" for i in range(1, 29)]).to_numpy()
scores = EmpiricalCovariance().fit(values).mahalanobis(values)
flags = scores > np.quantile(scores, 0.99)
pd.DataFrame({"score": scores, "is_anomaly": flags}).to_parquet(sys.argv[2])
"""
PLAIN = "--method hotelling"


def command(options: str = "") -> Rival:
    output = scratch() / "scores.parquet"
    leave_out = [] if "--label" in options else ["--exclude", "Class"]
    return lambda path: partial(
        run_fastanom, "score", path, "-o", output, *leave_out, *options.split()
    )


def script(code: str) -> Rival:
    return lambda path: partial(run_python, code, path, scratch() / "scores.parquet")


def cold(options: str) -> Rival:
    def run(path: Path) -> Peak:
        with (
            tempfile.TemporaryDirectory() as empty,
            mock.patch.dict("os.environ", FASTANOM_CACHE_DIR=empty),
        ):
            return command(options)(path)()

    return lambda path: partial(run, path)


def two_passes(path: Path) -> Work:
    return Work(2 * path.stat().st_size)


large, larger, small = (partial(card_like_file, rows) for rows in (10_000_000, 50_000_000, 1000))

JOBS = [
    Job(
        "Hotelling, Parquet to Parquet, 10M × 28",
        large,
        {OURS: command(PLAIN), "polars and NumPy": script(POLARS), SKLEARN: script(PANDAS)},
        {FASTEST: 2},
        two_passes,
        slow=[SKLEARN],
    ),
    Job(
        "Default method, 10M × 28",
        large,
        {OURS: command(), PLAIN: command(PLAIN)},
        {PLAIN: 0.8},
        two_passes,
    ),
    Job(
        "Default method with a label and 3 reasons, 10M × 28",
        large,
        {OURS: command("--label Class --explain 3")},
    ),
    Job("Hotelling, Parquet to Parquet, 50M × 28", larger, {OURS: command(PLAIN)}, work=two_passes),
    Job(
        "Start-up: 1,000 rows",
        small,
        {OURS: command(PLAIN), "polars and NumPy": script(POLARS), SKLEARN: script(PANDAS)},
    ),
    Job("Start-up: first ever run, Hotelling", small, {OURS: cold(PLAIN)}, slow=[OURS]),
    Job("Start-up: first ever run, default method", small, {OURS: cold("")}, slow=[OURS]),
]
