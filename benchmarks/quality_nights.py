"""A back-test of the gate: fit on the first months, and run each later day as a nightly batch."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

import fastanom as fa
from benchmarks.data import real_file
from benchmarks.results import markdown, write_section
from fastanom.job.summary import Summary

CHECKS = ["drift", "volume", "empty"]
HALVES = {"all": slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}


class Fault(NamedTuple):
    column: str | None  # that the gate must name; None for a wrong number of rows
    plant: Callable[[pd.DataFrame], pd.DataFrame]


def changed(column: str, change: Callable[[pd.Series], pd.Series]) -> Fault:
    return Fault(column, lambda day: day.assign(**{column: change(day[column])}))


def fifth_blank(values: pd.Series) -> pd.Series:
    return values.where(np.arange(len(values)) % 5 > 0)


WRONG_SIZES = {
    "A day loaded twice": Fault(None, lambda day: pd.concat([day, day])),
    "Half a day": Fault(None, lambda day: day[: len(day) // 2]),
}
FAULTS = {
    "flights": {
        "Distance in km": changed("distance", lambda x: x * 1.609),
        "Air time in hours": changed("air_time", lambda x: x / 60),
        "Delay in seconds": changed("dep_delay", lambda x: x * 60),
        "A delay that is always 0": changed("arr_delay", lambda x: x * 0),
        "A fifth of a column blank": changed("dest", fifth_blank),
        "Lower-case codes": changed("carrier", lambda x: x.str.lower()),
        "One airport lost": Fault("origin", lambda day: day[day["origin"] != "LGA"]),
        **WRONG_SIZES,
    },
    "corporate_payment": {
        "Amounts in cents": changed("Amount", lambda x: x * 100),
        "An amount that is always 0": changed("Amount", lambda x: x * 0),
        "A fifth of a column blank": changed("Amount", fifth_blank),
        "Other codes": changed("VendorNum", lambda x: "V" + x),
        **WRONG_SIZES,
    },
}


def split(path: Path, months: int) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """The rows of the first months, and each later day's."""
    table = pd.read_parquet(path)
    dates = pd.to_datetime(table["Date"] if "Date" in table else table[["year", "month", "day"]])
    is_later = dates.dt.month > months
    days = table[is_later].groupby(dates[is_later])
    return table[~is_later], {f"{date:%Y-%m-%d}": day for date, day in days}


def arrow(frame: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)


def night(detector: fa.Detector, day: pd.DataFrame, checks: list[str]) -> Summary:
    try:
        return fa.score(arrow(day), None, detector, fail_on=checks)
    except fa.CheckFailed as failure:
        return failure.summary


def is_caught(detector: fa.Detector, day: pd.DataFrame, fault: Fault) -> bool:
    summary = night(detector, fault.plant(day), CHECKS)
    if fault.column:
        return fault.column in summary.drift
    return any(why.startswith("The batch has") for why in summary.failed)


def back_test(name: str, months: int, half: str, every: int) -> Iterator[tuple[str, str]]:
    training, later = split(real_file(f"{name}.parquet"), months)
    detector, dates = fa.fit(arrow(training)), [*later][HALVES[half]]
    failed = {date: night(detector, later[date], [*CHECKS, "flagged"]).failed for date in dates}
    stopped = [date for date in dates if failed[date]]
    for date in stopped:
        print(f"{name}, {months}, {date}: {' '.join(failed[date])}")
    without_flags = [date for date in stopped if "were flagged" not in failed[date][0]]
    yield "Real nights stopped", f"{len(without_flags)} of {len(dates)}"
    yield "The same, with `flagged`", f"{len(stopped)} of {len(dates)}"
    for title, fault in FAULTS[name].items():
        caught = [is_caught(detector, later[date], fault) for date in dates[::every]]
        yield title, f"{np.mean(caught):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.quality_nights", description=__doc__
    )
    parser.add_argument("tables", nargs="*", default=[*FAULTS], help=" or ".join(FAULTS))
    parser.add_argument("--half", choices=HALVES, default="all", help="of the later days")
    parser.add_argument("--every", type=int, default=5, help="plant faults in one day of so many")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    arguments, tables = parser.parse_args(), []
    for name in arguments.tables:
        short, long = (dict(back_test(name, n, arguments.half, arguments.every)) for n in (1, 3))
        rows = [[title, short[title], long[title]] for title in short]
        tables.append(markdown([f"`{name}`, fitted on", "January", "January to March"], rows))
    print(text := "\n\n".join(tables))
    if arguments.write:
        write_section("nights", text)


if __name__ == "__main__":
    main()
