"""How often five planted faults are all among the first ten findings.

Each fault has 3 to 3,000 rows, drawn on a logarithmic scale. It is a wrong unit, sign, zero or
placeholder in a number, or a misspelt text. It counts as found if a finding's example is one of its
rows, or if it is named as a population of its column.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd

import fastanom as fa
from benchmarks.data import real_file
from benchmarks.results import markdown
from benchmarks.table import THREADS, is_wanted

FAULTS: dict[str, Any] = {
    "unit": lambda values: values * 1000,
    "sign": lambda values: -values,
    "zero": lambda values: values * 0,
    "placeholder": lambda values: values * 0 - 999_999,
    "misspelt": lambda values: values + "x",
}
_POSITIVE, _ANY = ("unit", "sign", "zero"), ("unit", "placeholder")
# For each table: its file, its groups, and the faults that are plainly wrong in each column.
TABLES: dict[str, tuple[str, str | None, dict[str, tuple[str, ...]]]] = {
    "Flights": (
        "flights.parquet",
        None,
        dict.fromkeys(["air_time", "distance"], _POSITIVE)
        | dict.fromkeys(["dep_delay", "arr_delay", "sched_arr_time"], ("placeholder",))
        | dict.fromkeys(["carrier", "origin"], ("misspelt",)),
    ),
    "Cards": ("creditcard.parquet", None, {f"V{number}": _ANY[1:] for number in range(1, 29)}),
    "Weather": (
        "weather.parquet",
        None,
        dict.fromkeys(["pressure", "humid"], _POSITIVE)
        | dict.fromkeys(["temp", "wind_dir", "visib"], _ANY)
        | {"origin": ("misspelt",)},
    ),
    "Sales by product": (
        "sales.parquet",
        "product",
        dict.fromkeys(["quantity", "value"], _POSITIVE),
    ),
}


def missed(table: pd.DataFrame, by: str | None, allowed: dict[str, Any], seed: int) -> list[str]:
    """Plant five faults, and describe those that are not among the first ten findings."""
    rng, table = np.random.default_rng(seed), table.copy()
    choices = [(name, fault) for name, faults in allowed.items() for fault in faults]
    free, planted = np.ones(len(table), np.bool_), {}
    for name, fault in (choices[at] for at in rng.choice(len(choices), 5, replace=False)):
        usable = np.flatnonzero(free & table[name].notna() & (table[name] != 0))
        rows = rng.choice(usable, round(3 * 1000 ** rng.random()), replace=False)
        table.loc[rows, name], free[rows] = FAULTS[fault](table.loc[rows, name]), False
        planted[name, fault] = {*rows.tolist()}
    first = fa.score(table, None, fa.Auto(by=by, n_jobs=THREADS)).findings[:10]
    return [
        f"{fault} in {len(rows)} rows of {name}"
        for (name, fault), rows in planted.items()
        if not any(
            one["example"] in rows or (one["kind"], one["column"]) == ("population", name)
            for one in first
        )
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality_findings", description=__doc__)
    parser.add_argument("tables", nargs="*", help="parts of their names; by default, all")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 20), metavar=("FIRST", "END"))
    arguments, rows = parser.parse_args(), []
    for title, (file, by, allowed) in TABLES.items():
        if not (path := real_file(file)):
            raise SystemExit("Set FASTANOM_DATA to the folder of the public data sets.")
        if is_wanted(title, arguments.tables):
            table = pd.read_parquet(path).drop(columns=["Class", "label"], errors="ignore")
            misses = [missed(table, by, allowed, seed) for seed in range(*arguments.seeds)]
            share = np.mean([not own for own in misses])
            rows.append([title, f"{share:.0%}", "; ".join(one for own in misses for one in own)])
    print(markdown(["Table", "All five found", "Missed"], rows))


if __name__ == "__main__":
    main()
