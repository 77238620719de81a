"""How well Monitor, untuned, finds the known faults in three sets of series."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastanom as fa
from benchmarks.data import real_file
from benchmarks.results import markdown

SKAB_TRAINING_ROWS = 400


def _read(path: Path, label: str = "label") -> tuple[pa.Table, np.ndarray]:
    table = pq.read_table(path)
    return table.drop_columns(label), table[label].to_numpy()


def taxi(folder: Path) -> float:
    """The average precision, fitted and scored on all rows."""
    table, labels = _read(folder / "nyc_taxi.parquet", "in_window")
    return fa.metrics.average_precision(labels, fa.Monitor("timestamp").fit_score(table))


def _plant(folder: Path) -> tuple[fa.Detector, np.ndarray]:
    monitor = fa.Monitor("time", alpha=0.01).fit(_read(folder / "tennessee/train.parquet")[0])
    return monitor, monitor.anomaly_score(_read(folder / "tennessee/normal.parquet")[0])


def tennessee_found(folder: Path) -> float:
    """The share of faulty rows above the 99th percentile of the normal run."""
    monitor, normal = _plant(folder)
    runs = map(_read, sorted(folder.glob("tennessee/fault*.parquet")))
    faulty = np.concatenate([monitor.anomaly_score(table)[labels == 1] for table, labels in runs])
    return float(np.mean(faulty > np.quantile(normal, 0.99)))


def tennessee_false_alarms(folder: Path) -> float:
    """The share of the normal run that is flagged at an alpha of 1%."""
    monitor, normal = _plant(folder)
    return float(np.mean(normal > monitor.threshold_))


def skab(folder: Path) -> float:
    """The mean ROC AUC on the rows after those that each run is fitted on."""
    areas, rest = [], slice(SKAB_TRAINING_ROWS, None)
    for table, labels in map(_read, sorted(folder.glob("skab/*.parquet"))):
        scores = fa.Monitor("time").fit(table[:SKAB_TRAINING_ROWS]).anomaly_score(table)
        areas.append(fa.metrics.roc_auc(labels[rest], scores[rest]))
    return float(np.mean(areas))


MEASURES = {
    "New York taxis: average precision": taxi,
    "Tennessee Eastman: faulty rows found at 1% false alarms": tennessee_found,
    "Tennessee Eastman: false alarms at `alpha=0.01`": tennessee_false_alarms,
    "SKAB: mean ROC AUC": skab,
}


def main() -> None:
    if not (folder := real_file("")):
        raise SystemExit("Set FASTANOM_DATA to the folder of public data sets.")
    rows = [[name, f"{measure(folder):.3f}"] for name, measure in MEASURES.items()]
    print(markdown(["Data and measure", "Monitor"], rows))


if __name__ == "__main__":
    main()
