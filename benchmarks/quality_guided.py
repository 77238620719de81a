"""How well `Guided` and its peers find anomalies once some rows have labels.

Each cell is the mean ROC AUC and the mean average precision on rows that the fit has not seen.
"""

import argparse
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import fastanom as fa
from benchmarks.data import Matrix, data_note, real_file
from benchmarks.quality import HALVES, Task, as_numbers, tasks
from benchmarks.results import markdown, write_section
from benchmarks.table import THREADS, is_wanted

FEWEST_ROWS, MOST_ROWS = 1000, 10_000  # of a table, as in ADBench
SECONDS_A_DAY = 86_400


class Split(NamedTuple):
    training: pd.DataFrame
    known: Matrix  # 1, 0 or NaN for each training row
    rows: pd.DataFrame
    labels: Matrix
    by: str | None = None


def divided(suite: str, half: str, seeds: int, share: float) -> Iterator[Split]:
    """ADBench's protocol (Han et al., 2022): each class gives `share` of its rows to training."""
    from sklearn.model_selection import train_test_split

    for task in tasks(suite, half):
        for seed in range(seeds):
            count = np.clip(len(task.rows), FEWEST_ROWS, MOST_ROWS)
            drawn = np.random.default_rng(seed).choice(
                len(task.rows), count, count > len(task.rows)
            )
            labels = task.labels[drawn].astype(float)
            if labels.sum() >= 2:
                first, second = train_test_split(
                    drawn, train_size=share, stratify=labels, random_state=seed
                )
                rows, labels = task.rows.iloc, task.labels.astype(float)
                yield Split(rows[first], labels[first], rows[second], labels[second])


def some_anomalies(share: float, suite: str, half: str, seeds: int) -> Iterator[Split]:
    """The training rows are shuffled, so their first anomalies are a random choice."""
    for split in divided(suite, half, seeds, 0.7):
        anomalies, known = np.flatnonzero(split.known), np.full(len(split.known), np.nan)
        known[anomalies[: math.ceil(share * len(anomalies))]] = 1
        yield split._replace(known=known)


def reviewed(count: int, split: Split) -> Split:
    """Only the rows that `Auto` ranks highest have labels."""
    top = np.argsort(-fa.Auto(n_jobs=THREADS).fit_score(split.training))[:count]
    known = np.full(len(split.known), np.nan)
    known[top] = split.known[top]
    return split._replace(known=known)


def cards() -> Iterator[Split]:
    rows = pd.read_parquet(real_file("creditcard.parquet"))
    labels, first = rows.pop("Class").to_numpy(float), rows["Time"] < SECONDS_A_DAY
    yield Split(rows[first], labels[first], rows[~first], labels[~first])


def sales(seeds: int) -> Iterator[Split]:
    """All rows are fitted on, and half keep their labels. The other checked rows are rated."""
    rows = pd.read_parquet(real_file("sales.parquet"))
    labels = rows.pop("label").to_numpy(float)
    for seed in range(seeds):
        known = np.where(np.random.default_rng(seed).random(len(rows)) < 0.5, labels, np.nan)
        rated = np.isnan(known) & ~np.isnan(labels)
        yield Split(rows, known, rows[rated], labels[rated], "product")


def cases(half: str, seeds: int) -> Iterator[tuple[str, Iterator[Split]]]:
    for suite in ("ADBench", "OddBench", "Mixed"):
        for share in (0.01, 0.05, 0.1):
            yield f"{suite}, {share:.0%} of anomalies", some_anomalies(share, suite, half, seeds)
        yield f"{suite}, all labels", divided(suite, half, seeds, 0.7)
        yield f"{suite}, top 50", map(partial(reviewed, 50), divided(suite, half, seeds, 0.5))
    yield "Cards' second day, top 200", map(partial(reviewed, 200), cards())
    yield "Cards' second day, all labels", cards()
    yield "Sales by product", sales(seeds)


def ours(name: str, split: Split) -> Matrix:
    detector = getattr(fa, name)(by=split.by, n_jobs=THREADS)
    return detector.fit(split.training, split.known).anomaly_score(split.rows)


def numbers(split: Split) -> tuple[Matrix, Matrix]:
    """The sales' sellers and products are too many to code, so the peers get only the amounts."""
    tables = [t.select_dtypes("number") if split.by else t for t in (split.rows, split.training)]
    return as_numbers(Task(tables[0], split.labels, tables[1]))


def boosting(split: Split) -> Matrix:
    """Unknown rows count as normal."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    training, rows = numbers(split)
    peer = HistGradientBoostingClassifier(early_stopping=False, random_state=0)
    return peer.fit(training, split.known == 1).decision_function(rows)


def pine_forest(split: Split) -> Matrix:
    from coniferest.pineforest import PineForest

    (training, rows), known = numbers(split), ~np.isnan(split.known)
    peer = PineForest(n_jobs=THREADS, random_seed=0)
    labels = np.where(split.known[known] == 1, -1, 1)
    peer.fit_known(np.ascontiguousarray(training), np.ascontiguousarray(training[known]), labels)
    return -peer.score_samples(np.ascontiguousarray(rows))


SCORERS: dict[str, Callable[[Split], Matrix]] = {
    "`Auto`": partial(ours, "Auto"),
    "`Guided`": partial(ours, "Guided"),
    "HistGradientBoosting": boosting,
    "PineForest": pine_forest,
}


def rate(names: list[str], splits: Iterator[Split]) -> list[str]:
    rules, figures = (fa.metrics.roc_auc, fa.metrics.average_precision), []
    for split in splits:
        scores = (SCORERS[name](split) for name in names)
        figures.append([[rule(split.labels, own) for rule in rules] for own in scores])
    return ["{:.3f}; {:.3f}".format(*means) for means in np.mean(figures, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality_guided", description=__doc__)
    parser.add_argument("detectors", nargs="*", help="parts of their names; by default, all")
    parser.add_argument("--cases", nargs="*", default=[], help="parts of their names")
    parser.add_argument("--half", choices=HALVES, default="all", help="of each suite's tables")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    arguments = parser.parse_args()
    if not real_file("adbench"):
        parser.error("This needs the labelled tables. Point FASTANOM_DATA at their folder.")
    warnings.simplefilter("ignore")  # The peers warn of every constant column.
    names = [name for name in SCORERS if is_wanted(name, arguments.detectors)]
    header, rows = ["Labels", *names], []
    print(markdown(header, []))
    for case, splits in cases(arguments.half, arguments.seeds):
        if is_wanted(case, arguments.cases):
            rows.append([case, *rate(names, splits)])
            print(markdown(header, rows).splitlines()[-1], flush=True)
    if arguments.write:
        write_section("guided", f"{markdown(header, rows)}\n\n{data_note()}")


if __name__ == "__main__":
    main()
