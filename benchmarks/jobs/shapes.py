"""Every detector, fitted and scored on awkward columns, from tiny to long and narrow to wide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.data import Matrix
from benchmarks.table import OURS, SKLEARN, THREADS, Job, Rival
from fastanom.catalog import detector_class


def awkward(rows: int, width: int) -> Matrix:
    """In turn: heavy tails, ties, sorted, and mostly zero."""
    rng = np.random.default_rng(rows + width)
    kinds = (
        lambda: rng.standard_t(2, rows),
        lambda: rng.integers(0, 12, rows),
        lambda: rng.exponential(10 / rows, rows).cumsum(),
        lambda: rng.lognormal(size=rows) * (rng.random(rows) < 0.2),
    )
    return np.column_stack([kinds[column % 4]() for column in range(width)])


def ours(method: str, **params: Any) -> Rival:
    return lambda x: partial(detector_class(method)(n_jobs=THREADS, **params).fit_score, x)


def plain(function: Callable[[Matrix], object]) -> Rival:
    return lambda values: partial(function, values)


def hotelling(x: Matrix) -> Matrix:
    white = (x - x.mean(axis=0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(x.T))).T
    return np.einsum("ij,ij->i", white, white)


def z_score(x: Matrix) -> Matrix:
    return np.abs((x - x.mean(axis=0)) / x.std(axis=0)).max(axis=1)


def modified_z_score(x: Matrix) -> Matrix:
    gaps = np.abs(x - np.median(x, axis=0))
    return (gaps / (np.median(gaps, axis=0) + 1e-12)).max(axis=1)


def min_cov_det(x: Matrix) -> Matrix:
    from sklearn.covariance import MinCovDet

    return MinCovDet(support_fraction=0.95, random_state=0).fit(x).dist_


def isolation_forest(x: Matrix) -> Matrix:
    from coniferest.isoforest import IsolationForest

    return IsolationForest(n_jobs=THREADS, random_seed=0).fit(x).score_samples(x)


def local_outlier_factor(x: Matrix) -> object:
    from sklearn.neighbors import LocalOutlierFactor

    return LocalOutlierFactor(n_jobs=THREADS).fit(x)


def dbscan(values: Matrix) -> Callable[[], object]:
    from sklearn.cluster import DBSCAN

    return partial(DBSCAN(eps_for(values), n_jobs=THREADS).fit, values)


def eps_for(values: Matrix) -> float:
    """The radius that leaves a fifth of the rows as noise."""
    return detector_class("dbscan")(alpha=0.2).fit(values).eps_


TINY, NARROW, MIDDLE, WIDE, LONG = (100, 2), (100_000, 2), (100_000, 30), (10_000, 500), (10**7, 2)
EVERY = (TINY, NARROW, MIDDLE, WIDE, LONG)
HELD = (TINY, NARROW, (30_000, 30), WIDE)
CASES = (
    ("hotelling", EVERY, {"NumPy": plain(hotelling)}),
    ("robust-hotelling", (TINY, (10_000, 30)), {SKLEARN: plain(min_cov_det)}),
    ("zscore", EVERY, {"NumPy": plain(z_score)}),
    ("modified-zscore", EVERY, {"NumPy": plain(modified_z_score)}),
    ("isolation-forest", EVERY, {"coniferest": plain(isolation_forest)}),
    ("lof", HELD, {SKLEARN: plain(local_outlier_factor)}),
    ("dbscan", HELD, {OURS: lambda x: ours("dbscan", eps=eps_for(x))(x), SKLEARN: dbscan}),
)

JOBS = [
    Job(
        f"{method}, fit and score {rows:,} × {width}",
        partial(awkward, rows, width),
        {OURS: ours(method), **peers},
        slow=[peer for peer in peers if peer != OURS and peer != "NumPy" and rows * width > 10**5],
    )
    for method, shapes, peers in CASES
    for rows, width in shapes
]
