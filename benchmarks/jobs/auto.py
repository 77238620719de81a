"""The default detector, and the two that PyOD's users ask for by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import fastanom as fa
from benchmarks.data import Matrix, cards
from benchmarks.jobs.commands import POLARS, card_file, command, large, script, two_passes
from benchmarks.peers import new_coniferest
from benchmarks.table import OURS, SKLEARN, THREADS, Job

K = 5
Call = Callable[[], object]


def fitted(method: str, values: Matrix) -> Call:
    return partial(getattr(fa.Auto(n_jobs=THREADS).fit(values), method), values)


def coniferest_score(values: Matrix) -> Call:
    return partial(new_coniferest(256).fit(values).score_samples, values)


def fit_score(name: str, values: Matrix, **params: Any) -> Call:
    detector = getattr(fa, name)(n_jobs=THREADS, **params)
    detector.fit_score(values[:1000])  # Load or compile the code.
    return partial(detector.fit_score, values)


def pyod_ecod(values: Matrix) -> Call:
    """On one thread, where it is faster than on two."""
    from pyod.models.ecod import ECOD

    return lambda: ECOD().fit(values)


def sklearn_knn(values: Matrix) -> Call:
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=K, n_jobs=THREADS)
    return lambda: search.fit(values).kneighbors()[0].mean(axis=1)


DEFAULT_COMMAND = {OURS: command(), "polars and NumPy": script(POLARS)}

JOBS = [
    Job(
        "Auto, score cards 284,807 × 28",
        cards,
        {OURS: partial(fitted, "anomaly_score"), "coniferest": coniferest_score},
    ),
    Job("Auto, explain the cards", cards, {OURS: partial(fitted, "explain")}),
    Job("Auto, fit the cards", cards, {OURS: partial(fitted, "fit")}),
    Job(
        "Auto with clean=True, fit and score the cards",
        cards,
        {OURS: partial(fit_score, "Auto", clean=True)},
        slow=[OURS],
    ),
    Job("Default command, card file", card_file, DEFAULT_COMMAND),
    Job("Default command, 10M × 28", large, DEFAULT_COMMAND, two_passes),
    Job(
        "ECOD, fit and score the cards",
        cards,
        {OURS: partial(fit_score, "ECOD"), "PyOD": pyod_ecod},
    ),
    Job(
        "KNN, fit and score the cards",
        cards,
        {OURS: partial(fit_score, "KNN", n_neighbors=K, standardize=False), SKLEARN: sklearn_knn},
        slow=[OURS, SKLEARN],
    ),
]
