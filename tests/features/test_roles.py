"""A column's values decide its role, whatever it is called."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import fastanom as fa
from benchmarks.business import outcomes

ROWS = 3000
RNG = np.random.default_rng(0)
ROW = np.arange(ROWS)


def beside_noise(columns, seed=1):
    noise = np.random.default_rng(seed).normal(size=(2, len(next(iter(columns.values())))))
    return pd.DataFrame(columns | {"a": noise[0], "b": noise[1]})


def role(name, values):
    return fa.score(beside_noise({name: values})).roles.get(name)


def blamed(table, row, detector=None):
    """The first reason of a row, if that is flagged."""
    flagged = [own for own in fa.score(table, None, detector).top if own["is_anomaly"]]
    return next((own["reasons"][0]["column"] for own in flagged if own["row"] == row), None)


RUNNING = {
    "counter": ROW,
    "falling counter": ROW[::-1],
    "shuffled tickets": RNG.permutation(ROWS) * 3 + 10**6,
    "one year": np.full(ROWS, 2013),
    "elapsed seconds": np.sort(RNG.integers(0, 5000, ROWS)).astype(float),
    "Unix time": RNG.uniform(1.6e9, 1.7e9, ROWS),
    "dates as digits": RNG.integers(20240101, 20240131, ROWS),
    "orders of three lines": ROW // 3,
    "meter": RNG.integers(1, 1000, ROWS).cumsum(),
    "months over a new year": np.repeat([11, 12, 1], ROWS // 3),
    "periods": 202401 + ROW // 1000,
}


@pytest.mark.parametrize("values", RUNNING.values(), ids=RUNNING)
def test_running_numbers_are_checked_with_prepare_and_else_skipped(values):
    assert role("x", values) == "running"
    assert "x" in fa.score(beside_noise({"x": values}), None, fa.ZScore()).skipped


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", np.sort(RNG.lognormal(5, 1, ROWS).round())),
        ("x", np.sort(RNG.normal(size=ROWS))),
        ("time", np.sort(RNG.normal(3600, 300, ROWS))),
        ("calls_per_day", RNG.integers(0, 20, ROWS)),
        ("children_num", RNG.integers(0, 6, ROWS)),
        ("cpu_time", RNG.integers(6 * 10**8, 4 * 10**9, ROWS)),
        ("paid", RNG.integers(0, 500, ROWS)),
        ("patient_id", RNG.poisson(60, ROWS)),
    ],
)
def test_a_measurement_stays_a_quantity(name, values):
    assert role(name, values) == "quantity"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([f"R{row // 4}" for row in ROW], "running"),
        ([f"2024-Q{row % 4 + 1}" for row in ROW], "running"),
        (np.repeat(["januar.csv", "februar.csv"], ROWS // 2), "running"),
        (np.repeat(["female", "male"], ROWS // 2), "label"),
        (["fault" if row % 100 == 50 else "fine" for row in ROW], "label"),
        ([f"N{row % 700}" for row in ROW], "label"),
        (RNG.choice([200, 201, 404], ROWS), "label"),
        ([f"note {row}" for row in ROW], None),
    ],
)
def test_the_roles_of_text_and_codes(values, expected):
    assert role("x", values) == expected


def test_a_name_breaks_a_tie_but_hides_nothing():
    customers, months = RNG.integers(0, 500, ROWS), np.full(ROWS, 3)
    assert (role("customer_id", customers), role("paid", customers)) == ("running", "quantity")
    assert (role("month", months), role("wheels", months)) == ("running", "quantity")
    customers[7] = 10**7
    assert blamed(beside_noise({"customer_id": customers}), 7) == "customer_id"


def test_named_columns_and_bare_arrays_are_taken_as_they_are():
    table = beside_noise({"id": ROW})
    assert fa.score(table, None, fa.Auto(columns=["id", "a"])).roles["id"] == "quantity"
    assert fa.ZScore().fit(table.to_numpy()).n_features_in_ == 3
    assert fa.ZScore().fit({"id": ROW}).n_features_in_ == 1


@pytest.mark.parametrize("make", [fa.Hotelling, fa.Auto])
def test_later_rows_may_come_with_or_without_a_running_column(make):
    table = beside_noise({"id": ROW, "file": np.repeat(["1.csv", "2.csv", "3.csv"], ROWS // 3)})
    detector = make().fit(table)
    assert (detector.anomaly_score(table) == detector.anomaly_score(table[["b", "a"]])).all()


@pytest.mark.parametrize("name", ["passenger_number", "lines_of_code", "calls_last_day"])
@pytest.mark.parametrize("make", [fa.Auto, fa.ZScore])
def test_no_name_takes_a_column_out_of_sight(name, make, rng):
    values = rng.poisson(60, 2000)
    values[9] = 10**6
    assert blamed(beside_noise({name: values}), 9, make()) == name


@pytest.mark.parametrize("write", [pyarrow.csv.write_csv, pq.write_table])
def test_codes_are_labels_in_every_format(write, rng, tmp_path):
    codes = rng.choice([200, 201, 204], 2000)
    codes[9] = 500
    path = tmp_path / ("in.parquet" if write is pq.write_table else "in.csv")
    write(pa.table(beside_noise({"status_code": codes})), path)
    assert blamed(path, 9) == "status_code"
    assert fa.score(path).roles["status_code"] == "label"


@pytest.mark.parametrize("make", [fa.Auto, lambda: fa.Monitor("step")])
def test_a_meter_is_checked(make, rng):
    meter = 10**4 + rng.integers(1, 40, 2000).cumsum()
    meter[900] = 10**9
    assert blamed(beside_noise({"meter": meter, "step": np.arange(2000)}), 900, make()) == "meter"


@pytest.mark.parametrize("order", [np.sort, np.array])
def test_a_wrong_vendor_is_found_in_any_order_of_rows(order, rng):
    names = ["".join(rng.choice([*"abcdefghiklmnoprstu"], 8)) for _ in range(150)]
    vendors = order(rng.choice(names, 3000)).astype(object)
    vendors[9] = vendors[9][1:]
    assert blamed(beside_noise({"vendor": vendors}), 9) == "vendor"


def months(rng, first, count, shuffled=False):
    month = np.repeat(np.arange(first, first + count), 1000)
    rows = 1000 * (first - 1) + np.arange(len(month))
    columns = {
        "Monat": month,
        "Jahr": np.full(len(month), 2024 + (first > 1)),
        "Kundennummer": 50_000 + 3 * rows + rng.integers(0, 200, len(month)),
        "source_file": [f"export_{own:02}.csv" for own in month],
        "last_seen": 1_704_067_200 + 2600 * rows,
    }
    return (
        beside_noise(columns, first).sample(frac=1, random_state=0)
        if shuffled
        else beside_noise(columns, first)
    )


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_next_month_is_ordinary(shuffled, rng):
    detector = fa.Auto().fit(months(rng, 1, 3, shuffled))
    summary = fa.score(later := months(rng, 4, 1), None, detector)
    assert summary.flagged_rate < 0.025
    assert not summary.drift
    later.loc[9, "last_seen"] = 0
    assert blamed(later, 9, detector) == "last_seen"


def test_customers_that_come_and_go_are_no_surprise(rng):
    def days(first, count):
        regulars = rng.integers(0, 100, (count, 20))
        passing = 1000 + 10 * np.arange(first, first + count)[:, None] + np.arange(10)
        visits = rng.permuted(np.hstack([regulars, passing]), axis=1)
        return beside_noise({"customer": np.char.add("c", visits.repeat(12).astype(str))}, first)

    assert (fa.Auto().fit(days(0, 30)).predict(days(30, 5)) < 0).mean() < 0.03


@pytest.mark.parametrize("kind", ["duration", "time", "text"])
def test_durations_and_times_of_day_are_scored(kind, rng):
    seconds = rng.normal(9 * 3600, 1800, 2000).astype(int)
    seconds[9] = 3 * 3600
    times = [dt.time(own // 3600, own // 60 % 60, own % 60) for own in seconds]
    spans = {"duration": pd.to_timedelta(seconds, "s"), "time": times, "text": [*map(str, times)]}
    (first, *_) = fa.score(beside_noise({"x": spans[kind]})).top
    assert (first["row"], first["why"][:30]) == (9, "x is 3:00:00; it is usually 8:")


@pytest.mark.parametrize("as_digits", [False, True])
def test_a_landing_after_midnight_is_ordinary(as_digits, rng):
    due = rng.integers(7 * 60, 24 * 60, 4000)
    landed = (due + rng.exponential(30, 4000).astype(int)) % 1440

    def clock(minutes):
        return minutes // 60 * 100 + minutes % 60 if as_digits else pd.to_timedelta(minutes, "m")

    flags = fa.Auto().fit_predict(beside_noise({"due": clock(due), "landed": clock(landed)})) < 0
    assert flags[landed < due].mean() < 0.25
    assert flags.mean() < 0.02


def test_business_tables_pass_their_next_period_and_show_a_gross_value():
    found = pd.DataFrame([outcomes(seed) for seed in range(12)])
    assert (found.flagged < 0.025).all()
    assert not found.drift.any()
    assert found.caught.mean() > 0.9


def test_codes_by_which_a_dated_table_is_sorted_stay_labels(rng):
    days = rng.integers(365, size=6000).astype("M8[D]").astype("M8[s]")
    vendors = np.char.add("V", np.sort(rng.integers(100, 300, 6000)).astype(str))
    frame = pd.DataFrame({"vendor": vendors, "day": days, "amount": rng.normal(size=6000)})
    assert fa.score(frame).roles["vendor"] == "label"


@pytest.mark.parametrize("by", [None, "machine"])
def test_each_machine_may_have_a_meter_of_its_own(rng, by):
    machines = np.tile(np.arange(8), 600)
    used = rng.uniform(1, 2, (600, 8)).cumsum(axis=0).ravel() * (1 + machines) + 1000 * machines
    frame = pd.DataFrame({"machine": [*"abcdefgh"] * 600, "used": used, "x": rng.normal(size=4800)})
    summary = fa.score(frame[2400:], None, fa.Auto(by=by).fit(frame[:2400]))
    assert summary.roles["used"] == "running"
    assert summary.flagged_rate < 0.025
