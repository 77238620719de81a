"""How well Monitor, untuned, finds known faults: in real series, and in made-up daily figures."""

from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastanom as fa
from benchmarks.data import real_file
from benchmarks.results import markdown

SKAB_TRAINING_ROWS = 400
HISTORIES, LATER_DAYS, SEEDS = (30, 90, 365), 30, range(1000, 1200)
# The mean of each day, as a multiple of the first.
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "flat": lambda days: np.ones(len(days)),
    "growing": lambda days: 1 + days / 100,
    "weekly": lambda days: np.array([1, 1.1, 1.05, 1, 0.95, 0.6, 0.5])[days % 7],
}


def _read(path: Path, label: str = "label") -> tuple[pa.Table, np.ndarray]:
    table = pq.read_table(path)
    return table.drop_columns(label), table[label].to_numpy()


def taxi(folder: Path) -> float:
    """The average precision, fitted and scored on all rows."""
    table, labels = _read(folder / "nyc_taxi.parquet", "in_window")
    return fa.metrics.average_precision(labels, fa.Monitor("timestamp").fit_score(table))


def tennessee_runs(folder: Path, detector: fa.Detector) -> dict[str, float]:
    """For each run, the share of its faulty rows above the 99th percentile of the normal run."""
    detector.fit(_read(folder / "tennessee/train.parquet")[0])
    limit = np.quantile(detector.anomaly_score(_read(folder / "tennessee/normal.parquet")[0]), 0.99)
    paths = [*sorted(folder.glob("tennessee/fault*.parquet")), *folder.glob("tennessee_slow*")]
    return {
        path.stem: float(np.mean(detector.anomaly_score(table)[labels == 1] > limit))
        for path, (table, labels) in zip(paths, map(_read, paths), strict=True)
    }


def tennessee_found(folder: Path) -> float:
    """The mean over the eight runs whose fault sets in at once."""
    runs = tennessee_runs(folder, fa.Monitor("time"))
    return float(np.mean([found for name, found in runs.items() if name.startswith("fault")]))


def tennessee_against_hotelling(folder: Path) -> float:
    """Monitor's share less that of Hotelling, in the run where that is lowest."""
    ours, plain = (tennessee_runs(folder, one) for one in (fa.Monitor("time"), fa.Hotelling()))
    return min(ours[name] - plain[name] for name in ours)


def tennessee_false_alarms(folder: Path) -> float:
    """The share of the normal run that is flagged at an alpha of 1%."""
    monitor = fa.Monitor("time", alpha=0.01).fit(_read(folder / "tennessee/train.parquet")[0])
    normal = monitor.anomaly_score(_read(folder / "tennessee/normal.parquet")[0])
    return float(np.mean(normal > monitor.threshold_))


def skab(folder: Path) -> float:
    """The mean ROC AUC on the rows after those that each run is fitted on."""
    areas, rest = [], slice(SKAB_TRAINING_ROWS, None)
    for table, labels in map(_read, sorted(folder.glob("skab/*.parquet"))):
        scores = fa.Monitor("time").fit(table[:SKAB_TRAINING_ROWS]).anomaly_score(table)
        areas.append(fa.metrics.roc_auc(labels[rest], scores[rest]))
    return float(np.mean(areas))


def daily(rows: int, shape: str, counts: bool, seeds: Iterable[int]) -> tuple[float, float]:
    """Fit on so many days of 1,000 ± 30, or of Poisson counts from 100, in some shape.

    Returns the share of the next 30 days that are flagged, and of the seeds in which the next day
    alone is flagged if 5σ is added to it or, for every second seed, taken from it.
    """
    days = np.arange(rows + LATER_DAYS)
    dates, means = (
        np.datetime64("2024-01-01") + days,
        SHAPES[shape](days) * (100 if counts else 1e3),
    )
    results = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        values = rng.poisson(means) if counts else rng.normal(means, 30)
        table = pa.table({"day": dates, "sales": values})
        monitor = fa.Monitor("day", n_jobs=1).fit(table[:rows])
        odd = np.rint(values[rows] + 5 * (-1) ** seed * (means[rows] ** 0.5 if counts else 30))
        found = monitor.anomaly_score({"day": dates[rows : rows + 1], "sales": [odd]})[0]
        ordinary = monitor.anomaly_score(table[rows:])
        results.append((np.mean(ordinary > monitor.threshold_), found > monitor.threshold_))
    flagged, caught = np.mean(results, axis=0)
    return float(flagged), float(caught)


def daily_table(seeds: Iterable[int]) -> str:
    rows = []
    for counts, shape in product((False, True), SHAPES):
        found = (daily(history, shape, counts, seeds) for history in HISTORIES)
        cells = [f"{flagged:.1%} / {caught:.0%}" for flagged, caught in found]
        rows.append([f"{'Counts' if counts else 'Gaussian'}, {shape}", *cells])
    return markdown(
        ["Ordinary days flagged / 5σ days found", *(f"{n} rows" for n in HISTORIES)], rows
    )


MEASURES = {
    "New York taxis: average precision": taxi,
    "Tennessee Eastman: faulty rows found at 1% false alarms": tennessee_found,
    "Tennessee Eastman: the same less `Hotelling`'s, in the worst run": tennessee_against_hotelling,
    "Tennessee Eastman: false alarms at `alpha=0.01`": tennessee_false_alarms,
    "SKAB: mean ROC AUC": skab,
}


def main() -> None:
    if not (folder := real_file("")):
        raise SystemExit("Set FASTANOM_DATA to the folder of public data sets.")
    rows = [[name, f"{measure(folder):.3f}"] for name, measure in MEASURES.items()]
    print(markdown(["Data and measure", "Monitor"], rows), daily_table(SEEDS), sep="\n\n")


if __name__ == "__main__":
    main()
