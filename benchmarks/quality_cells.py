"""How many planted wrong cells are found, by kind of error, with default settings.

Each table is fitted and scored on itself. A peer has no limit of its own that can be compared, so
it gets as many flags as `Auto` uses on that table.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

import fastanom as fa
from benchmarks.data import Matrix, real_file, scratch
from benchmarks.quality import HALVES
from benchmarks.results import markdown, write_section
from benchmarks.table import THREADS, is_wanted

KINDS = ["scale", "typo", "beyond", "sign", "zero", "relation", "pairing", "year"]
TRUTH = ["wrong_column", "wrong_kind"]


def tables(half: str) -> Iterator[tuple[str, pd.DataFrame]]:
    if not (folder := real_file("wrong_cells")):
        raise SystemExit("Set FASTANOM_DATA, as data/README.md describes.")
    for file in sorted(folder.glob("*.parquet"), key=lambda file: file.name.lower())[HALVES[half]]:
        yield file.stem, pd.read_parquet(file)


def auto(table: pd.DataFrame) -> pd.DataFrame:
    """The default job's `score`, `is_anomaly` and `reason_1`, beside the truth."""
    output = scratch() / "wrong-cells.parquet"
    fa.score(table, output, fa.Auto(n_jobs=THREADS), keep=TRUTH, explain=1)
    return pd.read_parquet(output)


def with_categories(table: pd.DataFrame) -> pd.DataFrame:
    """As the peers take a table: text as categories, and times as numbers."""
    rows = table.drop(columns=TRUTH)
    for name in rows.select_dtypes(["datetime", "datetimetz"]):
        rows[name] = (rows[name] - rows[name].median()).dt.total_seconds()
    text = dict.fromkeys(rows.select_dtypes(exclude="number"), "category")
    return rows.astype(text | dict.fromkeys(rows.select_dtypes("number"), float))


def outliertree(rows: pd.DataFrame) -> Matrix:
    from outliertree import OutlierTree

    model = OutlierTree(max_depth=2, nthreads=THREADS)
    found = model.fit(rows, outliers_print=None, return_outliers=True)
    return 1 - found["outlier_score"].astype(float).fillna(1).to_numpy()  # It gives a chance.


def isotree(rows: pd.DataFrame) -> Matrix:
    from isotree import IsolationForest

    return IsolationForest(ntrees=100, nthreads=THREADS, random_seed=0).fit(rows).predict(rows)


PEERS: dict[str, Callable[[pd.DataFrame], Matrix]] = {
    "outliertree, depth 2": outliertree,
    "isotree, 100 trees": isotree,
}


def as_peer(scores: Matrix, ours: pd.DataFrame) -> pd.DataFrame:
    limit = np.sort(scores)[-1 - int(ours["is_anomaly"].sum())]
    return ours[TRUTH].assign(score=scores, is_anomaly=scores > limit, reason_1=None)


def figures(results: list[pd.DataFrame]) -> list[str]:
    """Shares of the planted rows of all tables together, then means over the tables."""
    planted = pd.concat(results).dropna(subset="wrong_kind")
    by_kind = planted.groupby("wrong_kind")["is_anomaly"].mean().reindex(KINDS)
    named = (planted["reason_1"] == planted["wrong_column"]).mean() or np.nan
    flagged = np.mean([result["is_anomaly"].mean() for result in results])
    precision = np.mean(
        [fa.metrics.average_precision(own["wrong_kind"].notna(), own["score"]) for own in results]
    )
    shares = [planted["is_anomaly"].mean(), *by_kind, named]
    cells = ["-" if np.isnan(share) else f"{share:.0%}" for share in shares]
    return [*cells, f"{flagged:.1%}", f"{precision:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality_cells", description=__doc__)
    parser.add_argument("peers", nargs="*", help="parts of their names; by default, all")
    parser.add_argument("--halves", nargs="*", choices=HALVES, default=["choosing", "confirming"])
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    header = ["Half", "Detector", "All", *KINDS, "Named", "Flagged", "Average precision"]
    rows = []
    for half in arguments.halves:
        pairs = [(table, auto(table)) for _, table in tables(half)]
        rows.append([half, "`auto`", *figures([ours for _, ours in pairs])])
        for name, peer in PEERS.items():
            if is_wanted(name, arguments.peers):
                results = [as_peer(peer(with_categories(table)), ours) for table, ours in pairs]
                rows.append([half, name, *figures(results)])
    print(markdown(header, rows))
    if arguments.write:
        write_section("cells", markdown(header, rows))


if __name__ == "__main__":
    main()
