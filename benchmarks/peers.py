"""For each method, the fastest other way to fit, score and explain a NumPy array.

A fit ends with a limit, as fastanom's does. Where a peer cannot explain, its scoring stands in.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.table import THREADS

Matrix = NDArray[np.float64]

TREES = 100
_SAMPLE = 50_000  # as many rows as fastanom sets a limit from
_BLOCK_VALUES = 2**16


class Model(NamedTuple):
    score: Callable[[Matrix], Any]
    explain: Callable[[Matrix], Any]
    limit: float
    own_scores: Any = None  # of the training rows, where the fit finds them all


def _with_limit(values: Matrix, score: Callable[..., Any], explain: Any = None) -> Model:
    sample = values[:: max(len(values) // _SAMPLE, 1)]
    scores = score(sample)
    own_scores = scores if len(sample) == len(values) else None
    return Model(score, explain or score, np.quantile(scores, 0.99), own_scores)


def _in_blocks(function: Callable[[Matrix], Matrix], values: Matrix) -> Matrix:
    size = max(_BLOCK_VALUES // values.shape[1], 512)
    return np.concatenate([function(values[i : i + size]) for i in range(0, len(values), size)])


def hotelling(values: Matrix) -> Model:
    mean, whiten = values.mean(axis=0), np.linalg.inv(np.linalg.cholesky(np.cov(values.T))).T

    def score(rows: Matrix) -> Matrix:
        white = (rows - mean) @ whiten
        return np.einsum("ij,ij->i", white, white)

    def explain(rows: Matrix) -> Matrix:
        return (gaps := rows - mean) * (gaps @ (whiten @ whiten.T))

    return _with_limit(values, partial(_in_blocks, score), explain)


def robust_hotelling(values: Matrix) -> Model:
    """Refits on the best 95% until they stay the same, which is far faster than MinCovDet."""
    values = values[:: max(len(values) // 300_000, 1)]
    kept = np.ones(len(values), bool)
    for _ in range(100):
        gaps = values - values[kept].mean(axis=0)
        scores = np.einsum("ij,ij->i", gaps @ np.linalg.inv(np.cov(gaps[kept].T)), gaps)
        kept, before = scores <= np.quantile(scores, 0.95), kept
        if (kept == before).all():
            break
    return hotelling(values[kept])._replace(own_scores=None)


def _by_column(parts: Callable[[Matrix], Matrix], limit: float) -> Model:
    return Model(partial(_in_blocks, lambda rows: np.abs(parts(rows)).max(axis=1)), parts, limit)


def z_score(values: Matrix) -> Model:
    mean, deviation = values.mean(axis=0), values.std(axis=0)
    return _by_column(lambda rows: (rows - mean) / deviation, 3)


def modified_z_score(values: Matrix) -> Model:
    median = np.median(values, axis=0)
    scale = np.median(np.abs(values - median), axis=0) / 0.6745 + 1e-12
    return _by_column(lambda rows: (rows - median) / scale, 3.5)


def tukey(values: Matrix) -> Model:
    low, high = np.quantile(values, [0.25, 0.75], axis=0)
    return _by_column(lambda rows: (rows - rows.clip(low, high)) / (high - low + 1e-12), 1.5)


def new_coniferest(size: int) -> Any:
    from coniferest.isoforest import IsolationForest

    return IsolationForest(n_trees=TREES, n_subsamples=size, n_jobs=THREADS, random_seed=0)


def isolation_forest(values: Matrix) -> Model:
    forest = new_coniferest(min(len(values), 256)).fit(values)
    return _with_limit(values, forest.score_samples, forest.feature_signature)


def new_krcf(columns: int, shingle: int = 1, threads: bool = True, decay: float = 0.0) -> Any:
    """100 trees of 256 rows, which take every row until they are full, as fastanom's do."""
    import krcf

    return krcf.RandomCutForest(
        {
            "dimensions": columns,
            "shingle_size": shingle,
            "num_trees": 100,
            "sample_size": 256,
            "lambda": decay,
            "initial_accept_fraction": 1.0,
            "output_after": 1,
            "random_seed": 0,
            "parallel_execution_enabled": threads,
        }
    )


def random_cut_forest(values: Matrix) -> Model:
    forest = new_krcf(values.shape[1])
    for row in np.random.default_rng(0).permutation(values)[:_SAMPLE].tolist():
        forest.update(row)
    return _with_limit(
        values,
        lambda rows: list(map(forest.displacement_score, rows.tolist())),
        lambda rows: list(map(forest.attribution, rows.tolist())),
    )


def ecod(values: Matrix) -> Model:
    """Binary search in sorted columns, which is several times faster than PyOD."""
    columns = np.sort(values[:: max(len(values) // 300_000, 1)].T, axis=1)

    def parts(rows: Matrix) -> Matrix:
        below = np.array([*map(np.searchsorted, columns, rows.T)]) / columns.shape[1]
        return -np.log(np.minimum(below, 1 - below).T + 1 / columns.shape[1])

    return _with_limit(values, lambda rows: parts(rows).sum(axis=1), parts)


def scaled(fit: Callable[[Matrix], Model], values: Matrix) -> Model:
    """Fit on standardised columns, as fastanom's neighbour methods do by default."""
    mean, deviation = values.mean(axis=0), values.std(axis=0) + 1e-12
    model = fit((values - mean) / deviation)
    return model._replace(
        score=lambda rows: model.score((rows - mean) / deviation),
        explain=lambda rows: model.explain((rows - mean) / deviation),
    )


def nearest_neighbours(values: Matrix) -> Model:
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=5, n_jobs=THREADS).fit(values)
    distances = search.kneighbors()[0].mean(axis=1)
    return Model(search.kneighbors, search.kneighbors, np.quantile(distances, 0.99), distances)


def local_outlier_factor(values: Matrix) -> Model:
    from sklearn.neighbors import LocalOutlierFactor

    fitted = LocalOutlierFactor(novelty=True, contamination=0.01, n_jobs=THREADS).fit(values)
    own_scores = -fitted.negative_outlier_factor_
    return Model(fitted.score_samples, fitted.score_samples, -fitted.offset_, own_scores)


def dbscan(values: Matrix) -> Model:
    """As fastanom does by default, it first finds the radius that leaves 1% of the rows out."""
    from sklearn.cluster import DBSCAN
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=5, n_jobs=THREADS).fit(values)
    reaches = search.kneighbors(values)[0][:, -1]
    radius = np.quantile(reaches, 0.99)
    DBSCAN(radius, n_jobs=THREADS).fit(values)
    return Model(search.kneighbors, search.kneighbors, radius, reaches)


# method: the peer's name, and its fit
PEERS = {
    "auto": ("coniferest", isolation_forest),
    "hotelling": ("NumPy", hotelling),
    "robust-hotelling": ("NumPy", robust_hotelling),
    "zscore": ("NumPy", z_score),
    "modified-zscore": ("NumPy", modified_z_score),
    "tukey": ("NumPy", tukey),
    "isolation-forest": ("coniferest", isolation_forest),
    "random-cut-forest": ("krcf", random_cut_forest),
    "ecod": ("NumPy", ecod),
    "knn": ("scikit-learn", partial(scaled, nearest_neighbours)),
    "lof": ("scikit-learn", partial(scaled, local_outlier_factor)),
    "dbscan": ("scikit-learn", partial(scaled, dbscan)),
}
# Their peers would take minutes on a million rows.
SLOW = ("random-cut-forest", "knn", "lof", "dbscan")
