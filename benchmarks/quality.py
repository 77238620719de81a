"""How well each detector, untuned, finds known anomalies."""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray
from sklearn.ensemble import IsolationForest

import fastanom as fa
from benchmarks.data import Matrix, card_like_batches, data_note, labelled_cards, real_file
from benchmarks.results import markdown, write_section
from fastanom.catalog import METHODS, detector_class

SCORERS: dict[str, Callable[[Matrix], Matrix]] = {
    **{method: detector_class(method)().fit_score for method in METHODS},
    "robust-hotelling, trim 0.25": fa.RobustHotelling(trim=0.25).fit_score,
    "scikit-learn's IsolationForest": lambda x: (
        -IsolationForest(random_state=0).fit(x).score_samples(x)
    ),
}


def labelled_sets() -> Iterator[tuple[Matrix, NDArray[np.int8]]]:
    if not (folder := real_file("adbench")):
        yield from (next(card_like_batches(20_000, width, seed=width)) for width in (3, 10, 50))
        return
    for path in sorted(folder.glob("*.parquet")):
        table = pq.read_table(path)
        yield np.column_stack(table.drop_columns("label").columns), table["label"].to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    write = parser.parse_args().write
    (cards, frauds), sets = labelled_cards(), list(labelled_sets())
    rows = []
    for name, score in SCORERS.items():
        scores = score(cards)
        areas = [fa.metrics.roc_auc(labels, score(values)) for values, labels in sets]
        figures = (
            fa.metrics.roc_auc(frauds, scores),
            fa.metrics.average_precision(frauds, scores),
            np.mean(areas),
        )
        rows.append([name, *(f"{figure:.3f}" for figure in figures)])
    kind = "ADBench" if real_file("adbench") else "generated"
    header = [
        "Method",
        "Cards: ROC AUC",
        "Cards: average precision",
        f"{len(sets)} {kind} sets: mean ROC AUC",
    ]
    text = f"{markdown(header, rows)}\n\n{data_note()}"
    print(text)
    if write:
        write_section("quality", text)


if __name__ == "__main__":
    main()
