"""Mahalanobis distances, moments and robust fits, in memory."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

import fastanom as fa
from benchmarks.data import Matrix, arrow_table, card_like, cards
from benchmarks.table import NAIVE, OURS, SKLEARN, THREADS, Job, Rival, Work

Call = Callable[[], object]
BLOCKED = "NumPy in blocks"
POOLED = "NumPy in blocks, thread pool"


def ours(
    form: Callable[[Matrix], Any] = lambda values: values, method: str = "anomaly_score"
) -> Rival:
    def prepare(values: Matrix) -> Call:
        data = form(values)
        return partial(getattr(fa.Hotelling(n_jobs=THREADS).fit(data), method), data)

    return prepare


def whitening(values: Matrix) -> tuple[Matrix, Matrix]:
    return values.mean(axis=0), np.linalg.inv(np.linalg.cholesky(np.cov(values.T))).T.copy()


def blocked_scorer(train: Matrix, pooled: bool) -> Callable[[Matrix], Matrix]:
    """Matrix products on cache-sized blocks, with BLAS's threads or with one block to a thread."""
    (mean, whiten), size = whitening(train), max(2**16 // train.shape[1], 512)
    pool, blas = ThreadPoolExecutor(THREADS), ThreadpoolController()

    def score(values: Matrix) -> Matrix:
        out = np.empty(len(values))

        def score_blocks(starts: range) -> None:
            for start in starts:
                white = (values[start : start + size] - mean) @ whiten
                np.einsum("ij,ij->i", white, white, out=out[start : start + size])

        starts = range(0, len(values), size)
        if not pooled:
            score_blocks(starts)
            return out
        with blas.limit(limits=1):
            list(pool.map(score_blocks, [starts[first::THREADS] for first in range(THREADS)]))
        return out

    return score


def blocked(pooled: bool) -> Rival:
    return lambda values: partial(blocked_scorer(values, pooled), values)


def triangular(values: Matrix) -> Call:
    from scipy.linalg.blas import dtrmm

    mean, whiten = whitening(values)
    upper = np.asfortranarray(whiten)

    def score() -> list[Matrix]:
        blocks = ((values[i : i + 2048] - mean).T for i in range(0, len(values), 2048))
        whites = (dtrmm(1.0, upper, block, trans_a=1, overwrite_b=1) for block in blocks)
        return [np.einsum("ij,ij->j", white, white) for white in whites]

    return score


def scikit_learn(values: Matrix) -> Call:
    from sklearn.covariance import EmpiricalCovariance

    return partial(EmpiricalCovariance().fit(values).mahalanobis, values)


def iterrows(values: Matrix) -> Call:
    import pandas as pd

    frame, mean, precision = (
        pd.DataFrame(values),
        values.mean(axis=0),
        np.linalg.inv(np.cov(values.T)),
    )
    return lambda: [(gap := row.to_numpy() - mean) @ precision @ gap for _, row in frame.iterrows()]


def one_row(scorer: Callable[[Matrix], Callable[[Matrix], object]]) -> Rival:
    return lambda values: partial(scorer(values), values[:1])


def numpy_row(values: Matrix) -> Callable[[Matrix], object]:
    mean, whiten = whitening(values)
    return lambda row: np.square((row - mean) @ whiten).sum(axis=1)


def numpy_explain(values: Matrix) -> Call:
    mean, precision = values.mean(axis=0), np.linalg.inv(np.cov(values.T))
    return lambda: (gap := values - mean) * (gap @ precision)


def intelex_moments(values: Matrix) -> Call:
    from sklearnex.preview.covariance import EmpiricalCovariance

    return partial(EmpiricalCovariance(store_precision=False).fit, values)


def scikit_learn_moments(values: Matrix) -> Call:
    from sklearn.covariance import empirical_covariance

    return partial(empirical_covariance, values)


def robust_fit(trim: float) -> Job:
    def min_cov_det(values: Matrix) -> Call:
        from sklearn.covariance import MinCovDet

        return partial(
            MinCovDet(support_fraction=None if trim == 0.5 else 1 - trim, random_state=0).fit,
            values,
        )

    rivals = {
        OURS: lambda x: partial(fa.RobustHotelling(trim, n_jobs=THREADS).fit, x),
        SKLEARN: min_cov_det,
    }
    return Job(f"Robust fit, trim {trim}, card data", cards, rivals, slow=[SKLEARN])


def triangle(values: Matrix) -> Work:
    return Work(values.nbytes, values.size * (values.shape[1] + 3) / 2)


def scoring(name: str, data: Callable[[], Matrix], **more: Rival) -> Job:
    rivals = {
        OURS: ours(),
        BLOCKED: blocked(False),
        POOLED: blocked(True),
        SKLEARN: scikit_learn,
        "SciPy dtrmm": triangular,
    }
    return Job(f"Hotelling, {name}", data, rivals | more, triangle, slow=[NAIVE])


JOBS = [
    scoring("card data, C order", cards, **{NAIVE: iterrows}),
    scoring("card data, Fortran order", lambda: np.asfortranarray(cards())),
    scoring("card data, Arrow", cards, **{OURS: ours(arrow_table)}),
    scoring("2.85M × 28, C order", lambda: card_like(2_850_000)),
    scoring("2.85M × 28, Fortran order", lambda: np.asfortranarray(card_like(2_850_000))),
    scoring("2M × 4", lambda: card_like(2_000_000, 4)),
    scoring("100,000 × 128", lambda: card_like(100_000, 128)),
    scoring("20,000 × 512", lambda: card_like(20_000, 512)),
    Job(
        "Hotelling, one row of 28",
        cards,
        {
            OURS: one_row(lambda values: fa.Hotelling().fit(values).anomaly_score),
            "NumPy, unchecked": one_row(numpy_row),
            SKLEARN: one_row(lambda values: scikit_learn(values).func),
        },
    ),
    Job(
        "Hotelling, explain card data",
        cards,
        {OURS: ours(method="explain"), "NumPy": numpy_explain},
        work=lambda values: Work(2 * values.nbytes, values.size * (values.shape[1] + 3)),
    ),
    *(
        Job(
            f"Moments, {name}",
            data,
            {
                OURS: lambda values: lambda: fa.Moments(n_jobs=THREADS).update(values).covariance,
                "NumPy": lambda values: partial(np.cov, values, rowvar=False),
                SKLEARN: scikit_learn_moments,
                "scikit-learn-intelex": intelex_moments,
            },
            triangle,
        )
        for name, data in (
            ("card data", cards),
            ("2M × 4", lambda: card_like(2_000_000, 4)),
            ("20,000 × 512", lambda: card_like(20_000, 512)),
        )
    ),
    robust_fit(0.05),
    robust_fit(0.5),
]
