"""The random cut forest beside krcf, which binds AWS's Rust implementation.

Both keep 100 trees of 256 rows, each a weighted reservoir whose weights decay by 0.1 / 256 a row.
krcf's `initial_accept_fraction` is 1, so that it too takes every row until a tree is full. It has
no collusive displacement, and is timed on its plain displacement, which needs the same walk.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import fastanom as fa
from benchmarks.data import Matrix, awkward, card_like, cards, real_file
from benchmarks.peers import new_krcf
from benchmarks.table import OURS, THREADS, Job, Work

TREES, SAMPLE = 100, 256
DEPTH = 12  # about the number of boxes on a row's path
ON_THREADS = (
    "krcf on threads"  # the faster of the two, so the only one in the jobs that fit or score
)
PEERS = {"krcf": False, ON_THREADS: True}


def taxi() -> Matrix:
    if path := real_file("nyc_taxi.parquet"):
        return pq.read_table(path)["value"].to_numpy()[:, None]
    days = np.arange(10_320) / 48
    rhythm = 15_000 + 8000 * np.sin(2 * np.pi * days) + 2000 * np.sin(2 * np.pi * days / 7)
    return np.random.default_rng(0).normal(rhythm, 800).round()[:, None]


def ours(shingle: int = 1) -> fa.RandomCutForest:
    return fa.RandomCutForest(TREES, SAMPLE, shingle, n_jobs=THREADS)


def krcf_stream(shingle: int, threads: bool, values: Matrix) -> Callable[[], object]:
    rows = values.tolist()

    def stream() -> None:
        forest = new_krcf(values.shape[1], shingle, threads, decay=0.1 / SAMPLE)
        for place, row in enumerate(rows):
            if place >= shingle:
                forest.displacement_score(row)
            forest.update(row)

    return stream


def krcf_fitted(rows: list[list[float]]) -> Any:
    forest = new_krcf(len(rows[0]))
    for row in rows:
        forest.update(row)
    return forest


def krcf_fit(values: Matrix) -> Callable[[], object]:
    """As many rows as ours samples, learned and then scored for a limit."""
    rows = np.random.default_rng(0).permutation(values)[:50_000].tolist()
    return lambda: np.quantile(list(map(krcf_fitted(rows).displacement_score, rows)), 0.99)


def krcf_score(values: Matrix) -> Callable[[], object]:
    rows = values.tolist()
    forest = krcf_fitted(_training(values).tolist())
    return lambda: list(map(forest.displacement_score, rows))


def our_score(values: Matrix) -> Callable[[], object]:
    return partial(ours().fit(_training(values)).anomaly_score, values)


def _training(values: Matrix) -> Matrix:
    return np.resize(values[:: max(len(values) // 4096, 1)], (4096, values.shape[1]))


def walks(values: Matrix, shingle: int = 1) -> Work:
    """Two comparisons, a difference and a sum for each side of each box: two multiply-adds."""
    return Work(values.nbytes, 2 * DEPTH * TREES * values.size * shingle)


def stream_job(name: str, data: Callable[[], Matrix], shingle: int) -> Job:
    return Job(
        f"Random cut forest, stream {name}",
        data,
        {
            OURS: lambda values: lambda: ours(shingle).stream(values),
            **{peer: partial(krcf_stream, shingle, threads) for peer, threads in PEERS.items()},
        },
        work=partial(walks, shingle=shingle),
        slow=PEERS,
    )


def score_job(name: str, data: Callable[[], Matrix]) -> Job:
    return Job(
        f"Random cut forest, score {name}",
        data,
        {OURS: our_score, ON_THREADS: krcf_score},
        work=walks,
        slow=PEERS,
    )


JOBS = [
    stream_job("the taxi series, shingles of 48", taxi, 48),
    stream_job("generated 10,000 × 3", partial(card_like, 10_000, 3), 1),
    stream_job("awkward 100 × 30", partial(awkward, 100, 30), 1),
    Job(
        "Random cut forest, fit cards 284,807 × 28",
        cards,
        {OURS: lambda values: partial(ours().fit, values), ON_THREADS: krcf_fit},
        slow=PEERS,
    ),
    score_job("cards 40,000 × 28", lambda: cards()[:40_000]),
    score_job("generated 40,000 × 3", partial(card_like, 40_000, 3)),
    score_job("generated 5,000 × 200", partial(card_like, 5000, 200)),
]
