"""How often the first reason names the cell that was corrupted.

Each detector is fitted on half of a table, with `prepare`. In each row that it finds normal in the
other half, one cell is then corrupted: a number moves by 6 to 20 standard deviations, or a text
becomes one that was never seen. Each figure is a share of the rows that are then flagged, and is
followed by the share that was flagged.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.data import card_like, data_note, real_file
from benchmarks.results import markdown, write_section
from benchmarks.table import THREADS, is_wanted
from fastanom.catalog import METHODS, detector_class

MOST_TRAINING_ROWS, CORRUPTED_ROWS = 10_000, 1000
SUITES = {"Cards": "creditcard.parquet", "Weather": "weather.parquet", "Mixed": "mixed"}


def tables(suite: str) -> Iterator[pd.DataFrame]:
    if not (path := real_file(SUITES[suite])):
        yield pd.DataFrame(card_like(20_000, seed=len(suite))).add_prefix("V")
        return
    for file in sorted(path.glob("*.parquet")) if path.is_dir() else [path]:
        yield pd.read_parquet(file).drop(columns=["Class", "label"], errors="ignore")


def outcomes(method: str, table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """For each corrupted row: whether it is `flagged`, and whether its first reason is `right`."""
    rng = np.random.default_rng(seed)
    order, half = rng.permutation(len(table)), min(len(table) // 2, MOST_TRAINING_ROWS)
    training, rows = table.iloc[np.sort(order[:half])], table.iloc[order[half:][:CORRUPTED_ROWS]]
    detector = detector_class(method)(prepare=True, n_jobs=THREADS).fit(training)
    rows = rows[detector.predict(rows) == 1].copy()
    numbers = training.select_dtypes("number").columns
    times = training.select_dtypes(["datetime", "datetimetz"]).columns
    names = [name for name in detector.feature_names_in_ if name not in times]
    wrong = rng.choice(names, len(rows))
    for name in names:
        if name in numbers:
            moves = rng.uniform(6, 20, len(rows)) * rng.choice([-1, 1], len(rows))
            changed = rows[name].fillna(training[name].mean()) + moves * (training[name].std() or 1)
            rows[name] = np.where(wrong == name, changed, rows[name])
        else:
            rows[name] = rows[name].astype(object).mask(wrong == name, "unheard of")
    result = detector.annotate(rows, explain=1)
    return pd.DataFrame({"flagged": result["is_anomaly"], "right": result["reason_1"] == wrong})


def rate(method: str, suite: list[pd.DataFrame], seed: int) -> str:
    found = pd.concat([outcomes(method, table, seed) for table in suite])
    right = found["right"].sum() / max(found["flagged"].sum(), 1)
    return f"{right:.1%} of {found['flagged'].mean():.0%}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality_reasons", description=__doc__)
    parser.add_argument("detectors", nargs="*", help="parts of their names; by default, all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    arguments = parser.parse_args()
    suites, header, rows = [list(tables(name)) for name in SUITES], ["Detector", *SUITES], []
    print(markdown(header, []))
    for method in METHODS:
        if is_wanted(method, arguments.detectors):
            rows.append([f"`{method}`", *(rate(method, own, arguments.seed) for own in suites)])
            print(markdown(header, rows).splitlines()[-1], flush=True)
    print(f"\n{data_note()}")
    if arguments.write:
        write_section("reasons", f"{markdown(header, rows)}\n\n{data_note()}")


if __name__ == "__main__":
    main()
