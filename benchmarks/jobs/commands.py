"""Whole commands in a new process: start-up, fit, score and write all count."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from unittest import mock

from benchmarks.data import CARD_ROWS, card_like_file, real_file, scratch
from benchmarks.table import (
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
    leave_out = [] if "--label" in options or "--columns" in options else ["--exclude", "Class"]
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


@cache
def prebuilt_install() -> Path:
    """The package as a wheel with compiled kernels installs it. Building that takes minutes."""
    folder = Path(tempfile.mkdtemp(dir=scratch()))
    atexit.register(shutil.rmtree, folder)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", str(folder)]
    hooks = os.environ | {"HATCH_BUILD_HOOKS_ENABLE": "1"}
    subprocess.run([*install, str(Path(__file__).parents[2])], env=hooks, check=True)
    return folder


def from_wheel(path: Path) -> Callable[[], object]:
    install, run = prebuilt_install(), cold(PLAIN)(path)

    def run_installed() -> object:
        with mock.patch.dict("os.environ", PYTHONPATH=str(install), PYTHONSAFEPATH="1"):
            return run()

    return run_installed


def card_file() -> Path:
    return real_file("creditcard.parquet") or card_like_file(CARD_ROWS)


def beside_scripts() -> dict[str, Rival]:
    """The real card file has two columns that the scripts do not read, so all name theirs."""
    columns = ",".join(f"V{i}" for i in range(1, 29))
    ours = command(f"{PLAIN} --columns {columns}")
    return {OURS: ours, "polars and NumPy": script(POLARS), SKLEARN: script(PANDAS)}


def two_passes(path: Path) -> Work:
    return Work(2 * path.stat().st_size)


large, larger, small = (partial(card_like_file, rows) for rows in (10_000_000, 50_000_000, 1000))

JOBS = [
    Job("Hotelling, Parquet to Parquet, card file", card_file, beside_scripts()),
    Job(
        "Hotelling, Parquet to Parquet, 1M × 28",
        partial(card_like_file, 1_000_000),
        beside_scripts(),
        two_passes,
    ),
    Job(
        "Hotelling, Parquet to Parquet, 10M × 28",
        large,
        beside_scripts(),
        two_passes,
        slow=[SKLEARN],
    ),
    Job(
        "Default method with a label and 3 reasons, 10M × 28",
        large,
        {OURS: command("--label Class --explain 3")},
    ),
    Job("Hotelling, Parquet to Parquet, 50M × 28", larger, {OURS: command(PLAIN)}, work=two_passes),
    Job("Start-up: 1,000 rows", small, beside_scripts()),
    Job("Start-up: first ever run, from a wheel with kernels", small, {OURS: from_wheel}),
    Job("Start-up: first ever run, Hotelling", small, {OURS: cold(PLAIN)}, slow=[OURS]),
    Job("Start-up: first ever run, default method", small, {OURS: cold("")}, slow=[OURS]),
]
