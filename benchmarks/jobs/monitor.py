"""Monitor, fitted and scored on interleaved series in memory.

The peer is the same model without its guards: means by series and half hour of the week, ridge
regression on two lags, T² of the errors, and both window statistics. It looks for no blanks, gaps
or stuck values, is not robust, and holds no rows out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

import fastanom as fa
from benchmarks.table import OURS, THREADS, Job
from fastanom.kernels.monitor.records import WINDOW

PEER = "polars and NumPy"
SERIES, STEP = 100, 300
NAMES = [f"sensor{place}" for place in range(8)]


def machines(rows: int) -> pa.Table:
    """Autocorrelated readings every five minutes. Each machine has its own level and cycle."""
    from scipy.signal import lfilter

    rng, steps = np.random.default_rng(0), rows // SERIES
    seconds = 1_700_000_000 + STEP * np.arange(steps)
    columns = {
        "stamp": pa.array(seconds.repeat(SERIES) * 10**6, pa.timestamp("us")),
        "machine": pa.array([f"machine-{i}" for i in range(SERIES)]).take(np.arange(rows) % SERIES),
    }
    for name in NAMES:
        noise = lfilter([1], [1, -0.8], rng.standard_normal((steps, SERIES)), axis=0)
        daily = 5 * np.sin(2 * np.pi * (seconds[:, None] / 86_400 + rng.random(SERIES)))
        columns[name] = (noise + daily + rng.normal(50, 10, SERIES)).ravel()
    return pa.table(columns)


def by_hand(frame: Any) -> Any:
    import polars as pl

    # Sorting once by series is quicker than an `over` for each step.
    slot = pl.col("stamp").dt.epoch("s") // 1800 % 336
    frame = frame.with_columns(pl.col("machine").cast(pl.Categorical).to_physical(), slot=slot)
    frame = frame.with_row_index().sort("machine", maintain_order=True)
    sensors = pl.col(NAMES)
    rest = frame.select("machine", sensors - sensors.mean().over(pl.col("machine") * 336 + slot))
    z = rest.select(sensors / sensors.std().over("machine")).to_numpy(order="fortran")
    lags, now = np.hstack([z[1:-1], z[:-2]]), z[2:]
    some = slice(None, None, len(now) // 100_000 + 1)
    ridge = lags[some].T @ lags[some] + 100 * np.eye(lags.shape[1])
    weights = np.linalg.solve(ridge, lags[some].T @ now[some])
    covariance = np.cov((now[some] - lags[some] @ weights).T)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    white = whiten @ now.T
    white -= (whiten @ weights.T) @ lags.T
    squared = pl.sum_horizontal(sensors**2)
    statistics = pl.DataFrame(dict(zip(NAMES, white, strict=True))).select(
        spike=squared,
        shift=pl.sum_horizontal(sensors.rolling_mean(WINDOW, min_samples=1) ** 2),
        noise=squared.rolling_mean(WINDOW, min_samples=1),
    )
    marks = statistics.gather_every(some.step).to_numpy()
    middles, uppers = np.quantile(marks, [0.5, 0.9], axis=0)
    scaled = zip(statistics.columns, middles, uppers - middles, strict=True)
    score = pl.max_horizontal((pl.col(name) - middle) / size for name, middle, size in scaled)
    scores = np.zeros(len(frame))
    scores[frame["index"].to_numpy()[2:]] = statistics.select(score).to_series().to_numpy()
    return scores


def in_polars(table: pa.Table) -> Callable[[], object]:
    import polars as pl

    return partial(by_hand, pl.from_arrow(table))


def ours(table: pa.Table) -> Callable[[], object]:
    return partial(fa.Monitor("stamp", by="machine", n_jobs=THREADS).fit_score, table)


JOBS = [
    Job(
        "Monitor, fit and score 10,000,000 × 8 in 100 series",
        partial(machines, 10_000_000),
        {OURS: ours, PEER: in_polars},
        slow=[PEER],
    )
]
