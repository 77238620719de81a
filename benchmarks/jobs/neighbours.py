"""Local Outlier Factor and DBSCAN. The peers that only search are timed on the search alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fastanom as fa
from benchmarks.data import Matrix, cards
from benchmarks.table import OURS, SKLEARN, THREADS, Job, Rival, Work

K = 20
MIN_SAMPLES = 10
INTELEX = "scikit-learn-intelex"
Call = Callable[[], object]


def lof(values: Matrix, metric: str = "euclidean") -> Call:
    detector = fa.LocalOutlierFactor(K, metric=metric, standardize=False, n_jobs=THREADS)
    detector.fit_score(values[:100])  # Load or compile the code.
    return partial(detector.fit_score, values)


def sklearn_lof(values: Matrix, metric: str = "euclidean") -> Call:
    from sklearn.neighbors import LocalOutlierFactor

    return lambda: LocalOutlierFactor(K, metric=metric, n_jobs=THREADS).fit(values)


def intelex_lof(values: Matrix) -> Call:
    from sklearnex.neighbors import LocalOutlierFactor

    return lambda: LocalOutlierFactor(K, n_jobs=THREADS).fit(values)


def faiss_search(values: Matrix) -> Call:
    """In float32, so it is not exact."""
    import faiss

    faiss.omp_set_num_threads(THREADS)
    single = values.astype(np.float32)
    return lambda: faiss.knn(single, single, K + 1)


def pykdtree_search(values: Matrix) -> Call:
    from pykdtree.kdtree import KDTree

    return lambda: KDTree(values).query(values, k=K + 1)


def lof_of_new_rows(values: Matrix) -> Call:
    detector = fa.LocalOutlierFactor(K, standardize=False, n_jobs=THREADS).fit(values[::2])
    return partial(detector.anomaly_score, values[1::2].copy())


def sklearn_lof_of_new_rows(values: Matrix) -> Call:
    from sklearn.neighbors import LocalOutlierFactor

    detector = LocalOutlierFactor(K, novelty=True, n_jobs=THREADS).fit(values[::2])
    return partial(detector.score_samples, values[1::2].copy())


def dbscan(values: Matrix, eps: float) -> Call:
    return lambda: fa.DBSCAN(eps, min_samples=MIN_SAMPLES, n_jobs=THREADS).fit(values).labels_


def sklearn_dbscan(values: Matrix, eps: float) -> Call:
    from sklearn.cluster import DBSCAN

    return lambda: DBSCAN(eps, min_samples=MIN_SAMPLES, n_jobs=THREADS).fit(values).labels_


def intelex_dbscan(values: Matrix, eps: float) -> Call:
    from sklearnex.cluster import DBSCAN

    return lambda: DBSCAN(eps, min_samples=MIN_SAMPLES, n_jobs=THREADS).fit(values).labels_


def package_dbscan(values: Matrix, eps: float) -> Call:
    from dbscan import DBSCAN

    return lambda: DBSCAN(values, eps=eps, min_samples=MIN_SAMPLES)


def given(rivals: dict[str, Any], **settings: Any) -> dict[str, Rival]:
    return {name: partial(rival, **settings) for name, rival in rivals.items()}


def first_cards(rows: int | None = None, columns: int | None = None) -> Callable[[], Matrix]:
    return lambda: np.ascontiguousarray(cards()[:rows, :columns])


def noise(rows: int, columns: int) -> Callable[[], Matrix]:
    return lambda: np.random.default_rng(0).standard_normal((rows, columns))


def mostly_zero() -> Matrix:
    rng = np.random.default_rng(0)
    return rng.lognormal(size=(20_000, 30)) * (rng.random((20_000, 30)) < 0.1)


def dense_blobs() -> Matrix:
    rng = np.random.default_rng(0)
    return (rng.uniform(0, 1000, (12, 1, 2)) + rng.normal(size=(12, 15_000, 2))).reshape(-1, 2)


def every_pair(values: Matrix) -> Work:
    """Where nothing can be pruned: each row against each, in 16 bits."""
    return Work(values.nbytes, len(values) * values.size / 4)


def lists_once(values: Matrix) -> Work:
    """With perfect pruning: each row's K neighbours measured, written, and read twice."""
    return Work(values.nbytes + 3 * 12 * K * len(values), K * values.size)


LOF = {OURS: lof, SKLEARN: sklearn_lof}
WIDE_LOF = {**LOF, INTELEX: intelex_lof, "faiss": faiss_search}
SLOW = (SKLEARN, INTELEX, "faiss")
ALL_SLOW = (OURS, *SLOW)

JOBS = [
    # On the cards, the other two peers take as long as scikit-learn: over a minute for all rows.
    Job("LOF, cards 284,807 × 28", cards, LOF, slow=ALL_SLOW),
    Job("LOF, cards 100,000 × 28", first_cards(100_000), LOF, slow=SLOW),
    Job("LOF, noise 50,000 × 64", noise(50_000, 64), WIDE_LOF, every_pair, ALL_SLOW),
    Job(
        "LOF, cards 284,807 × 3",
        first_cards(columns=3),
        {**LOF, "pykdtree": pykdtree_search},
        lists_once,
        SLOW,
    ),
    Job(
        "DBSCAN, cards 284,807 × 3",
        first_cards(columns=3),
        given({OURS: dbscan, SKLEARN: sklearn_dbscan, "dbscan": package_dbscan}, eps=0.1),
        slow=SLOW,
    ),
    Job(
        "DBSCAN, cards 100,000 × 28",
        first_cards(100_000),
        given({OURS: dbscan, SKLEARN: sklearn_dbscan, INTELEX: intelex_dbscan}, eps=2.0),
        slow=SLOW,
    ),
    Job("LOF, cards 1,000 × 28", first_cards(1000), LOF),
    Job("LOF, noise 5,000 × 500", noise(5000, 500), WIDE_LOF, work=every_pair, slow=SLOW),
    Job("LOF, mostly zero 20,000 × 30", mostly_zero, WIDE_LOF, slow=SLOW),
    Job(
        "LOF, Manhattan, cards 10,000 × 28",
        first_cards(10_000),
        given(LOF, metric="manhattan"),
        slow=SLOW,
    ),
    Job(
        "LOF, new rows, cards 20,000 × 28",
        first_cards(40_000),
        {OURS: lof_of_new_rows, SKLEARN: sklearn_lof_of_new_rows},
        slow=SLOW,
    ),
    Job(  # scikit-learn would take 15 GB.
        "DBSCAN, dense blobs 180,000 × 2",
        dense_blobs,
        given({OURS: dbscan, "dbscan": package_dbscan}, eps=3.0),
    ),
]
