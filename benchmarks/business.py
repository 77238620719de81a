"""Ordinary business tables, made up from a seed: does the next period pass, and a gross value not?

The columns have names in one of several languages, or names that mean nothing.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import fastanom as fa

NAMES = {
    "id": ["order_id", "Belegnummer", "n_facture", "numero", "伝票"],
    "customer": ["customer_no", "Kundennummer", "client", "cliente", "顧客"],
    "month": ["month", "Monat", "mois", "mes", "月"],
    "year": ["FY", "Jahr", "exercice", "año", "年度"],
    "time": ["created", "Zeitpunkt", "horodatage", "fecha", "日時"],
    "unix": ["last_seen", "zuletzt", "vu_le", "visto", "最終"],
    "file": ["source_file", "Datei", "fichier", "archivo", "ファイル"],
    "meter": ["odometer", "Zählerstand", "compteur", "contador", "検針"],
    "status": ["status_code", "Kennzeichen", "code_etat", "estado", "状態"],
    "region": ["region", "Gebiet", "région", "zona", "地域"],
    "amount": ["amount", "Betrag", "montant", "importe", "金額"],
    "count": ["passenger_number", "Anzahl", "nombre", "unidades", "数量"],
    "weight": ["weight", "Gewicht", "poids", "peso", "重量"],
    "wait": ["wait", "Wartezeit", "attente", "espera", "待ち"],
}
_MONTH = 30.4 * 86_400


def business_tables(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Some months of one business, and the month after them."""
    rng = np.random.default_rng(seed)
    months, size, first = rng.integers(3, 9), rng.integers(600, 1500), rng.integers(0, 12)
    rows = (months + 1) * size
    elapsed = first + (np.arange(rows) + rng.random(rows)) / size  # in months
    month, seconds = elapsed.astype(int), (1_704_067_200 + elapsed * _MONTH).astype(np.int64)
    columns: dict[str, Callable[[], NDArray[Any]]] = {
        "id": lambda: rng.integers(10**6) + rng.integers(1, rng.integers(2, 9), rows).cumsum(),
        "customer": lambda: 10_000 + (np.arange(rows) * rng.uniform(0.5, 1, rows)).astype(int),
        "month": lambda: month % 12 + 1,
        "year": lambda: 2024 + month // 12,
        "time": lambda: seconds.astype("M8[s]"),
        "unix": lambda: seconds - rng.integers(86_400, size=rows),
        "file": lambda: np.char.add(np.char.add("export_", (month + 1).astype(str)), ".csv"),
        "meter": lambda: (rng.uniform(0, 1e5) + rng.exponential(3, rows).cumsum()).round(1),
        "status": lambda: rng.choice([200, 201, 204, 404], rows, p=[0.6, 0.2, 0.15, 0.05]),
        "region": lambda: rng.choice(["north", "south", "east", "west"], rows),
        "amount": lambda: rng.lognormal(rng.uniform(2, 7), rng.uniform(0.3, 1), rows).round(2),
        "count": lambda: rng.poisson(rng.uniform(2, 60), rows),
        "weight": lambda: rng.normal(100, rng.uniform(2, 20), rows).round(1),
        "wait": lambda: rng.gamma(3, 200, rows).astype("m8[s]"),
    }
    kinds = [kind for kind in NAMES if kind == "amount" or rng.random() < 0.6]
    language = seed % 6  # The last has only meaningless names.
    names = [[*NAMES[kind], f"c{place}"][language] for place, kind in enumerate(kinds)]
    table = pd.DataFrame({name: columns[kind]() for name, kind in zip(names, kinds, strict=True)})
    return table[: months * size], table[months * size :].reset_index(drop=True)


def gross(column: pd.Series) -> Any:
    if column.dtype.kind == "M":
        return pd.Timestamp("1970-01-01")
    return "?!" if column.dtype.kind not in "ifm" else column.max() * 1000


def outcomes(seed: int) -> dict[str, float]:
    """The next month's share `flagged` and its `drift`, and the share of gross values `caught`."""
    earlier, later = business_tables(seed)
    detector = fa.Auto().fit(earlier)
    summary, spoilt = fa.score(later, None, detector), later[: later.shape[1]].copy()
    for row, name in enumerate(later):
        spoilt.loc[row, name] = gross(later[name])
    caught = float(np.mean(detector.predict(spoilt) < 0))
    return {"flagged": summary.flagged_rate, "drift": bool(summary.drift), "caught": caught}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.business", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 200], metavar=("FIRST", "STOP"))
    found = pd.DataFrame([outcomes(seed) for seed in range(*parser.parse_args().seeds)])
    print(f"Under 2.5% flagged and no drift: {((found.flagged < 0.025) & ~found.drift).mean():.1%}")
    print(f"Gross values flagged: {found.caught.mean():.1%}")


if __name__ == "__main__":
    main()
