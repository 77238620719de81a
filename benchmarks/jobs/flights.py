"""Whole commands on a real table, beside a polars script that only copies the same file."""

from functools import partial
from pathlib import Path

import pyarrow as pa

from benchmarks import data
from benchmarks.jobs.tables import flights, flights_file
from benchmarks.table import OURS, Job, Rival, run_fastanom, run_python

COPY = "polars, only copying"
_COPY_CODE = """
import sys, polars as pl
if sys.argv[1].endswith(".csv"):
    pl.scan_csv(sys.argv[1]).sink_csv(sys.argv[2])
else:
    pl.scan_parquet(sys.argv[1]).sink_parquet(sys.argv[2])
"""


def csv_file() -> Path:
    """3 million rows."""
    import polars as pl

    def write(path: Path) -> None:
        pl.from_arrow(pa.concat_tables([flights()] * 9)).write_csv(path)

    return data.written_once("flights.csv", write)


def copy(path: Path) -> partial:
    return partial(run_python, _COPY_CODE, path, data.scratch() / f"copy{path.suffix}")


def command(output: str, *options: object) -> Rival:
    return lambda path: partial(
        run_fastanom, "score", path, "-o", data.scratch() / output, *options
    )


def with_saved_model(path: Path) -> partial:
    run_fastanom("fit", path, "-o", model := data.scratch() / "flights.model")
    return command("scores.parquet", "--model", model)(path)


parquet_file = partial(flights_file, 0)

JOBS = [
    Job(name, file, {OURS: ours, COPY: copy})
    for name, file, ours in (
        ("10 million flights, Parquet to scores", parquet_file, command("scores.parquet")),
        ("10 million flights, with a saved model", parquet_file, with_saved_model),
        (
            "10 million flights, with two reasons",
            parquet_file,
            command("scores.parquet", "--explain", 2),
        ),
        ("3 million flights, CSV to scores", csv_file, command("scores.parquet")),
        (
            "3 million flights, CSV to CSV with all columns and two reasons",
            csv_file,
            command("scores.csv", "--keep-all", "--explain", 2),
        ),
    )
]
