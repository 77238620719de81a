"""Learning from labels."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

import fastanom as fa
from benchmarks.data import Matrix, labelled_cards
from benchmarks.table import OURS, THREADS, Job

Labelled = tuple[Matrix, NDArray[Any]]
BOOSTING = "scikit-learn's HistGradientBoosting"


def ours(data: Labelled) -> Callable[[], object]:
    return lambda: fa.Guided(n_jobs=THREADS).fit(*data).anomaly_score(data[0])


def boosting(data: Labelled) -> Callable[[], object]:
    """With its defaults, under which it stops after a few of its 100 rounds."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    return lambda: HistGradientBoostingClassifier(random_state=0).fit(*data).predict_proba(data[0])


JOBS = [
    Job(
        "Guided, fit and score the cards with all their labels",
        labelled_cards,
        {OURS: ours, BOOSTING: boosting},
    )
]
