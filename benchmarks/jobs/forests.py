"""Isolation Forest and the random forest classifier."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fastanom as fa
from benchmarks import data
from benchmarks.data import Matrix
from benchmarks.peers import TREES, new_coniferest
from benchmarks.table import NAIVE, OURS, SKLEARN, THREADS, Job, Rival, Work

Call = Callable[[], object]
Labelled = tuple[Matrix, Any]

INTELEX = "scikit-learn-intelex"


def ours(values: Matrix, size: int) -> Call:
    return partial(
        fa.IsolationForest(TREES, size, n_jobs=THREADS).fit(values).anomaly_score, values
    )


def coniferest(values: Matrix, size: int) -> Call:
    return partial(new_coniferest(size).fit(values).score_samples, values)


def new_sklearn(size: int) -> Any:
    from sklearn.ensemble import IsolationForest

    return IsolationForest(n_estimators=TREES, max_samples=size, random_state=0)


def sklearn(values: Matrix, size: int) -> Call:
    import joblib

    forest = new_sklearn(size).fit(values)

    def score() -> object:
        with joblib.parallel_backend("threading", n_jobs=THREADS):
            return forest.score_samples(values)

    return score


def isotree(values: Matrix, size: int) -> Call:
    from isotree import IsolationForest

    plain = {"ndim": 1, "missing_action": "fail", "penalize_range": False}
    forest = IsolationForest(sample_size=size, ntrees=TREES, nthreads=THREADS, **plain)
    return partial(forest.fit(values).predict, values)


def tl2cgen(values: Matrix, size: int) -> Call:
    import tl2cgen
    import treelite.sklearn

    model = treelite.sklearn.import_model(new_sklearn(size).fit(values))
    library = data.scratch() / "isolation-forest.so"
    tl2cgen.export_lib(model, "gcc", library, {"parallel_comp": THREADS, "quantize": 1})
    predictor = tl2cgen.Predictor(library, nthread=THREADS)
    return lambda: predictor.predict(tl2cgen.DMatrix(values))


def naive(values: Matrix, size: int) -> Call:
    from tests.naive.forests import isolation_scores

    return partial(
        isolation_scores,
        fa.IsolationForest(TREES, size).fit(values).model_.scorer.for_kernels,
        values,
    )


def scoring_work(values: Matrix, size: int) -> Work:
    """Read each value, and for each cut make one comparison of bytes for each row."""
    cuts = fa.IsolationForest(TREES, size).fit(values).model_.scorer.trees.cuts.size
    return Work(values.nbytes + 8 * len(values), len(values) * cuts / 8)


def scoring(name: str, values: Callable[[], Matrix], size: int = 256, **more: Any) -> Job:
    rivals = {OURS: ours, "coniferest": coniferest, SKLEARN: sklearn, **more}
    return Job(
        f"Isolation Forest, score {name}",
        values,
        {rival: partial(prepare, size=size) for rival, prepare in rivals.items()},
        partial(scoring_work, size=size),
        slow=[NAIVE] if size == 256 else [SKLEARN],
    )


def one_row(prepare: Callable[..., Any]) -> Rival:
    return lambda values: partial(prepare(values, 256).func, values[:1])


def grow_ours(values: Matrix) -> Call:
    """What a peer's fit does: draw each tree's rows from the whole table, and grow it."""
    from fastanom.kernels.forests.isolation_growth import Recipe
    from fastanom.methods.isolation.growing import average_lengths, grow_trees

    def grow() -> object:
        recipe = Recipe(0, np.arange(values.shape[1]), average_lengths(256))
        return grow_trees(values, recipe, TREES, THREADS, leave_out=False)

    return grow


def fit_coniferest_with_limit(values: Matrix) -> Call:
    """Given a sample as large as ours to set its limit from."""
    return lambda: np.quantile(new_coniferest(256).fit(values).score_samples(values[:50_000]), 0.01)


def fit_and_score(rows: int, width: int) -> Job:
    """Ours also sets a limit, for which it leaves each row out of the trees that hold it."""
    return Job(
        f"Isolation Forest, fit and score awkward {rows:,} × {width}",
        partial(data.awkward, rows, width),
        {
            OURS: lambda x: partial(fa.IsolationForest(n_jobs=THREADS).fit_score, x),
            "coniferest": lambda x: lambda: new_coniferest(min(rows, 256)).fit(x).score_samples(x),
        },
    )


def uniform() -> Matrix:
    """The largest trees: no cut sets many rows apart early."""
    return np.random.default_rng(0).random((data.CARD_ROWS, 28))


def mostly_zero() -> Matrix:
    rng = np.random.default_rng(0)
    return rng.lognormal(0, 3, (data.CARD_ROWS, 28)).round() * (uniform() < 0.05)


def digit_features(seed: int) -> Labelled:
    """The 11 basic features of 10-digit numbers. Class 1 favours small steps, as people do."""
    rng = np.random.default_rng(seed)
    labels, digits = rng.integers(2, size=200_000), rng.integers(10, size=(200_000, 10))
    steps = rng.choice(10, digits.shape, p=np.array([2, 27, 13, 7, 4, 3, 4, 6, 11, 23]) / 100)
    digits = np.where(labels[:, None], (digits[:, :1] + steps.cumsum(axis=1)) % 10, digits)
    counts = [(digits == digit).sum(axis=1) for digit in range(10)]
    return np.column_stack([np.abs(np.diff(digits)).sum(axis=1), *counts]).astype(float), labels


def continuous_features(seed: int) -> Labelled:
    x = np.random.default_rng(seed).normal(size=(12, 50_000))
    return x[:11].T.copy(), (x[0] + x[1] * x[2] + x[11] > 0).astype(int)


def awkward_features(rows: int, width: int, seed: int) -> Labelled:
    x = data.awkward(rows, width)
    return x, (x[:, 0] + x[:, 1] / 3 + np.random.default_rng(seed).normal(size=rows) > 2).astype(
        int
    )


def classifier(rival: str) -> Any:
    if rival == OURS:
        return fa.RandomForestClassifier(TREES, n_jobs=THREADS)
    if rival == SKLEARN:
        from sklearn.ensemble import RandomForestClassifier
    else:
        from sklearnex.ensemble import RandomForestClassifier
    return RandomForestClassifier(TREES, n_jobs=THREADS, random_state=0)


def classifying(name: str, examples: Callable[[int], Labelled], slow: bool = True) -> list[Job]:
    fitted: dict[str, Any] = {}  # by the first job, for the second

    def fit(rival: str, both: list[Labelled]) -> Call:
        classifier(rival).fit(*(part[:100] for part in both[0]))  # Load or compile the code.
        return lambda: fitted.update({rival: classifier(rival).fit(*both[0])})

    def predict(rival: str, both: list[Labelled]) -> Call:
        forest = fitted.pop(rival) if rival in fitted else classifier(rival).fit(*both[0])
        return partial(forest.predict_proba, both[1][0])

    rivals = (OURS, INTELEX, SKLEARN)
    return [
        Job(
            f"Random forest, {step.__name__} {name} features",
            lambda: [examples(0), examples(1)],
            {rival: partial(step, rival) for rival in rivals},
            slow=rivals if step is fit and slow else [SKLEARN],
        )
        for step in (fit, predict)
    ]


JOBS = [
    scoring(
        "cards 284,807 × 28",
        data.cards,
        tl2cgen=tl2cgen,
        isotree=isotree,
        **{NAIVE: naive},
    ),
    scoring("cards 284,807 × 3", lambda: data.cards()[:, :3].copy()),
    scoring("generated 284,807 × 200", lambda: data.card_like(data.CARD_ROWS, 200)),
    scoring("cards 284,807 × 28, trees of 4,096 rows", data.cards, 4096),
    scoring("uniform rows, trees of 4,096 rows", uniform, 4096),
    scoring("mostly zeros with heavy tails", mostly_zero),
    scoring("cards 100 × 28", lambda: data.cards()[:100]),
    Job(
        "Isolation Forest, score one row",
        data.cards,
        {OURS: one_row(ours), "coniferest": one_row(coniferest)},
    ),
    Job(
        "Isolation Forest, grow the trees",
        data.cards,
        {
            OURS: grow_ours,
            "coniferest": lambda values: lambda: new_coniferest(256).fit(values),
            SKLEARN: lambda values: partial(new_sklearn(256).fit, values),
        },
    ),
    Job(
        "Isolation Forest, fit and set the limit",
        data.cards,
        {
            OURS: lambda values: partial(fa.IsolationForest(n_jobs=THREADS).fit, values),
            "coniferest": fit_coniferest_with_limit,
        },
    ),
    *(fit_and_score(*shape) for shape in ((100, 2), (1000, 30), (5000, 30))),
    *classifying("200,000 × 11 digit", digit_features),
    *classifying("50,000 × 11 continuous", continuous_features),
    *classifying("100 × 30 awkward", partial(awkward_features, 100, 30), slow=False),
    *classifying("3,000 × 500 awkward", partial(awkward_features, 3000, 500)),
]
