"""How well each detector, with its defaults and no labels, finds known anomalies.

Each cell is the mean ROC AUC and the mean average precision over a suite of tables.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import fastanom as fa
from benchmarks.data import Matrix, card_like_batches, data_note, real_file
from benchmarks.results import markdown, write_section
from benchmarks.table import THREADS, is_wanted
from fastanom.catalog import METHODS, detector_class

MOST_ROWS = 50_000  # of an ADBench table
SUITES = {  # heading: the folder or file
    "Cards": "creditcard.parquet",
    "ADBench": "adbench",
    "OddBench": "oddbench",
    "OddBench, clean": "oddbench",
    "Mixed": "mixed",
}
HALVES = {"all": slice(None), "choosing": slice(0, None, 2), "confirming": slice(1, None, 2)}


class Task(NamedTuple):
    rows: pd.DataFrame
    labels: NDArray[Any]
    clean: pd.DataFrame | None = None  # to fit on, in place of `rows`


Scorer = Callable[[Task], Matrix]


def tasks(suite: str, half: str) -> Iterator[Task]:
    if not (path := real_file(SUITES[suite])):
        for width in (3, 10, 50):
            values, labels = next(card_like_batches(20_000, width, seed=width))
            yield Task(pd.DataFrame(values).add_prefix("V"), labels)
        return
    for file in sorted(path.glob("*.parquet"))[HALVES[half]] if path.is_dir() else [path]:
        rows = pd.read_parquet(file).rename(columns={"Class": "label"})
        if path.is_dir() and len(rows) > MOST_ROWS:
            rows = rows.sample(MOST_ROWS, random_state=0).sort_index()
        rows = rows.reset_index(drop=True)
        labels = rows.pop("label").to_numpy()
        is_clean = rows.pop("is_train").to_numpy(bool) if "is_train" in rows else None
        if suite.endswith("clean"):
            yield Task(rows[~is_clean], labels[~is_clean], rows[is_clean])
        else:
            yield Task(rows, labels)


def as_numbers(task: Task) -> tuple[Matrix, Matrix]:
    """The rows to fit on and those to score, with text one-hot coded and medians for blanks."""
    both = pd.get_dummies(pd.concat([task.rows, task.clean]), dtype=float)
    both = both.drop(columns="Time", errors="ignore").dropna(axis=1, how="all")
    rows, clean = np.split(both.fillna(both.median()).to_numpy(float), [len(task.rows)])
    return (rows if task.clean is None else clean), rows


def ours(method: str, task: Task) -> Matrix:
    """`Auto` takes each table as it is. The others, like the peers, get it as numbers."""
    detector = detector_class(method)(n_jobs=THREADS)
    if method == "auto":
        detector.set_params(clean=task.clean is not None)
        training, rows = task.clean, task.rows
    else:
        training, rows = as_numbers(task)
    if task.clean is None:
        return detector.fit_score(rows)
    return detector.fit(training).anomaly_score(rows)


def sklearn_forest(task: Task) -> Matrix:
    from sklearn.ensemble import IsolationForest

    training, rows = as_numbers(task)
    return -IsolationForest(random_state=0).fit(training).score_samples(rows)


def pyod(module: str, name: str, task: Task) -> Matrix:
    """On z-scored columns, as PyOD's own benchmarks have them."""
    detector = getattr(import_module(f"pyod.models.{module}"), name)()
    training, rows = as_numbers(task)
    mean, deviation = training.mean(axis=0), training.std(axis=0)
    deviation[deviation == 0] = 1
    detector.fit((training - mean) / deviation)
    if task.clean is None:
        return detector.decision_scores_
    return detector.decision_function((rows - mean) / deviation)


def isotree_forest(task: Task) -> Matrix:
    """It takes text and blanks as they are."""
    from isotree import IsolationForest

    rows = task.rows.drop(columns="Time", errors="ignore")
    text = dict.fromkeys(rows.select_dtypes(exclude="number"), "category")
    rows = rows.astype(text)
    forest = IsolationForest(ntrees=100, nthreads=THREADS, random_seed=0)
    return forest.fit(rows if task.clean is None else task.clean).predict(rows)


SCORERS: dict[str, Scorer] = {
    **{f"`{method}`": partial(ours, method) for method in METHODS},
    "scikit-learn's IsolationForest": sklearn_forest,
    "PyOD's ECOD": partial(pyod, "ecod", "ECOD"),
    "PyOD's HBOS": partial(pyod, "hbos", "HBOS"),
    "isotree, 100 trees": isotree_forest,
}


def rate(scorer: Scorer, suite: list[Task]) -> str:
    """A table that a detector refuses counts as a guess, and a star marks the cell."""
    figures, star = [], ""
    for task in suite:
        try:
            scores = scorer(task)
        except ModuleNotFoundError:
            return "not installed"
        except ValueError:
            scores, star = np.zeros(len(task.labels)), "*"
        rules = fa.metrics.roc_auc, fa.metrics.average_precision
        figures.append([rule(task.labels, scores) for rule in rules])
    return "{:.3f}; {:.3f}".format(*np.mean(figures, axis=0)) + star


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("detectors", nargs="*", help="parts of their names; by default, all")
    parser.add_argument("--suites", nargs="*", default=[], help="parts of their names")
    parser.add_argument("--half", choices=HALVES, default="all", help="of each suite's tables")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # The peers warn of every constant column.
    names = [name for name in SUITES if is_wanted(name, arguments.suites)]
    suites = [list(tasks(name, arguments.half)) for name in names]
    header, rows = ["Detector", *names], []
    print(markdown(header, []))
    for name, scorer in SCORERS.items():
        if is_wanted(name, arguments.detectors):
            rows.append([name, *(rate(scorer, suite) for suite in suites)])
            print(markdown(header, rows).splitlines()[-1], flush=True)
    print(f"\n{data_note()}")
    if arguments.write:
        write_section("quality", f"{markdown(header, rows)}\n\n{data_note()}")


if __name__ == "__main__":
    main()
