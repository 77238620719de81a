"""Reading and writing alone, without a detector.

A peer reads the whole table into memory, which is its fastest way; fastanom holds a few chunks.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.data import (
    CARD_ROWS,
    arrow_table,
    card_like,
    card_like_file,
    in_chunks,
    scratch,
    with_nulls,
    write_parts,
    written_once,
)
from benchmarks.table import OURS, THREADS, Job, Rival, Work

Call = Callable[[], object]

ROWS = 2_000_000


def saved(
    name: str, rows: int, write: Callable[[pa.Table, Path], object], columns: int = 28
) -> Callable[[], Path]:
    def data() -> Path:
        return written_once(
            f"reading-{rows}-{name}",
            lambda path: write(arrow_table(card_like(rows, columns)), path),
        )

    return data


def write_arrow(table: pa.Table, path: Path, rows: int | None) -> None:
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, rows)


def write_rounded_csv(table: pa.Table, path: Path) -> None:
    import polars as pl

    pl.DataFrame(table).write_csv(path, separator=";", decimal_comma=True, float_precision=2)


def read(data: Any) -> Call:
    from fastanom.io.rows import Rows, choose_columns
    from fastanom.io.sources.inputs import open_source

    def call() -> int:
        source = open_source(data)
        rows = Rows(source, choose_columns(source, None), THREADS)
        return sum(rows.map(lambda chunk: chunk.block.rows, "Reading"))

    return call


def polars(reader: str, **options: Any) -> Rival:
    def rival(path: Path) -> Call:
        import polars as pl

        return lambda: getattr(pl, reader)(path, **options)

    return rival


def file_bytes(path: Path) -> Work:
    return Work(sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])))


def reading(name: str, data: Callable[[], Path], peers: dict[str, Rival]) -> Job:
    return Job(f"Read {name}", data, {OURS: read, **peers}, work=file_bytes)


def fit_and_score(load: Callable[[Path], Any]) -> Rival:
    def rival(path: Path) -> Call:
        import fastanom as fa

        return lambda: fa.Hotelling(n_jobs=THREADS).fit_score(load(path))

    return rival


def polars_csv(path: Path) -> Any:
    import polars as pl

    return pl.read_csv(path)


def scores() -> pa.Table:
    values = np.random.default_rng(0).chisquare(28, ROWS)
    return pa.table({"row": np.arange(ROWS), "score": values, "is_anomaly": values > 50})


def writing(ending: str, polars_writer: str, **options: Any) -> Job:
    """Both write under a temporary name and then replace the earlier file."""

    def ours(table: pa.Table) -> Call:
        from fastanom.io.writers.output import open_writer

        def call() -> None:
            with open_writer(scratch() / f"written.{ending}", THREADS) as write:
                for batch in table.to_batches(2**15):
                    write(batch)

        return call

    def peer(table: pa.Table) -> Call:
        import polars as pl

        from fastanom.io.atomic import replacing

        write = getattr(pl.DataFrame(table), polars_writer)

        def call() -> None:
            with replacing(scratch() / f"written.{ending}") as draft:
                write(draft, **options)

        return call

    return Job(f"Write 2 million scores as .{ending}", scores, {OURS: ours, "polars": peer})


def scoring(
    name: str,
    container: Callable[[Any], Any],
    to_numpy: Callable[[Any], Any],
    shape: tuple[int, int] = (CARD_ROWS, 28),
) -> Job:
    """A container's cost in use: beside the same detector on the array that it converts to."""

    covariance = "full" if shape[1] < 100 else "diagonal"  # so that arithmetic hides nothing

    def rival(convert: Callable[[Any], Any], data: Any) -> Call:
        import fastanom as fa

        detector = fa.Hotelling(covariance, n_jobs=THREADS).fit(data)
        return lambda: detector.anomaly_score(convert(data))

    rivals = {OURS: partial(rival, lambda data: data), "converted first": partial(rival, to_numpy)}
    title = f"Score {shape[0]:,} × {shape[1]} from {name}"
    return Job(title, lambda: container(card_like(*shape)), rivals)


def pandas_frame(values: Any, dtype: str = "float64") -> Any:
    return arrow_table(values).to_pandas(split_blocks=True).astype(dtype)


def as_floats(frame: Any) -> Any:
    return frame.to_numpy(np.float64, na_value=np.nan)


def polars_frame(values: Any) -> Any:
    import polars as pl

    return pl.DataFrame(arrow_table(values))


def stacked(table: pa.Table) -> Any:
    return np.array([column.to_numpy() for column in table.columns]).T


PARQUET = {"polars": polars("read_parquet"), "pyarrow": lambda path: lambda: pq.read_table(path)}
ARROW = {"polars": polars("read_ipc")}
FULL_CSV = saved("full.csv", ROWS // 8, pyarrow.csv.write_csv)
WIDE = (10_000, 500)

JOBS = [
    reading("Parquet, 10 million × 29", lambda: card_like_file(10_000_000), PARQUET),
    reading(
        "Parquet, 2 million × 28 in one row group",
        saved("one-group.parquet", ROWS, partial(pq.write_table, row_group_size=ROWS)),
        PARQUET,
    ),
    reading(
        "Parquet, 1 million × 28 in 2,000 row groups",
        saved("tiny-groups.parquet", ROWS // 2, partial(pq.write_table, row_group_size=500)),
        PARQUET,
    ),
    reading(
        "Parquet, 1 million × 28 with zstd",
        saved("zstd.parquet", ROWS // 2, partial(pq.write_table, compression="zstd")),
        PARQUET,
    ),
    reading(
        "Parquet, 100,000 × 500",
        saved("wide.parquet", ROWS // 20, partial(pq.write_table, use_dictionary=False), 500),
        PARQUET,
    ),
    reading(
        "Parquet, 1,000 files of 500 × 28",
        saved("parts", ROWS // 4, partial(write_parts, rows=500)),
        PARQUET,
    ),
    reading(
        "Arrow, 2 million × 28",
        saved("batches.arrow", ROWS, partial(write_arrow, rows=2**16)),
        ARROW,
    ),
    reading(
        "Arrow, 2 million × 28 in one batch",
        saved("one-batch.arrow", ROWS, partial(write_arrow, rows=None)),
        ARROW,
    ),
    reading(
        "CSV, 250,000 × 28 with all digits",
        FULL_CSV,
        {"polars": polars("read_csv"), "pyarrow": lambda path: lambda: pyarrow.csv.read_csv(path)},
    ),
    reading(
        "CSV, 500,000 × 28 with two decimals after a comma",
        saved("rounded.csv", ROWS // 4, write_rounded_csv),
        {"polars": polars("read_csv", separator=";", decimal_comma=True)},
    ),
    Job(
        "Fit and score CSV, 250,000 × 28 with all digits",
        FULL_CSV,
        {OURS: fit_and_score(Path), "polars first": fit_and_score(polars_csv)},
    ),
    writing("parquet", "write_parquet", compression="snappy"),
    writing("arrow", "write_ipc"),
    writing("csv", "write_csv"),
    scoring("pandas", pandas_frame, lambda frame: frame.to_numpy()),
    scoring("polars", polars_frame, lambda frame: frame.to_numpy()),
    scoring("Arrow in chunks of 256 rows", partial(in_chunks, rows=256), stacked),
    scoring("Arrow in chunks of 1,024 rows", partial(in_chunks, rows=1024), stacked, (10**5, 500)),
    scoring("Arrow with nulls", partial(with_nulls, share=0.001), stacked),
    scoring("Arrow with nulls", partial(with_nulls, share=0.001), stacked, WIDE),
    scoring("nullable pandas", partial(pandas_frame, dtype="Float64"), as_floats),
    scoring("nullable pandas", partial(pandas_frame, dtype="Float64"), as_floats, (100, 500)),
    scoring("pandas over Arrow", partial(pandas_frame, dtype="double[pyarrow]"), as_floats, WIDE),
]
