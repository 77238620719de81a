"""Which number columns are skipped, and which never are."""

import numpy as np
import pytest

import fastanom as fa

ROWS = 3000
RNG = np.random.default_rng(0)


def skipped(name, values, **params):
    table = {name: values, "other": np.random.default_rng(1).normal(size=len(values))}
    return fa.score(table, None, fa.ZScore(**params)).skipped.get(name)


@pytest.mark.parametrize(
    ("name", "values", "why"),
    [
        ("CustomerID", RNG.integers(0, 50, ROWS), "identifier"),
        ("Invoice No.", RNG.integers(1000, 9000, ROWS).astype(float), "identifier"),
        ("Unnamed: 0", np.arange(ROWS), "counter"),
        ("x", np.arange(ROWS)[::-1], "counter"),
        ("ticket", RNG.permutation(ROWS) * 3 + 10**6, "identifier"),
        ("cost_centre_id", RNG.integers(0, 50, ROWS), "identifier"),
        ("year", np.full(ROWS, 2013), "calendar part"),
        ("day_of_week", RNG.integers(0, 7, ROWS), "calendar part"),
        ("Time", np.sort(RNG.integers(0, 5000, ROWS)).astype(float), "running clock"),
        ("created_at", RNG.uniform(1.6e9, 1.7e9, ROWS), "running clock"),
        ("order_date", RNG.integers(20240101, 20240131, ROWS), "running clock"),
        ("orderid", np.arange(ROWS) // 3, "identifier"),
        ("batch", np.arange(ROWS) // 50, "identifier"),
        ("Transaction", RNG.integers(1, 1000, ROWS).cumsum(), "identifier"),
        ("period", 202401 + np.arange(ROWS) // 1000, "calendar part"),
        ("USERID", np.arange(ROWS) % 500, "identifier"),
        ("created", 1.7e9 + 37 * np.arange(ROWS), "running clock"),
        ("note", np.full(ROWS, np.nan), "no values"),
    ],
)
def test_what_names_rows_is_skipped(name, values, why):
    assert skipped(name, values) == why


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("amount", np.arange(ROWS)),
        ("x", np.sort(RNG.lognormal(5, 1, ROWS).round())),
        ("x", np.sort(RNG.integers(0, 10**9, ROWS))),
        ("x", np.sort(RNG.normal(size=ROWS))),
        ("response_time", np.sort(RNG.integers(0, 5000, ROWS))),
        ("time", np.sort(RNG.normal(3600, 300, ROWS))),
        ("calls_per_day", RNG.integers(0, 20, ROWS)),
        ("num_items", RNG.integers(0, 200, ROWS)),
        ("children_num", RNG.integers(0, 6, ROWS)),
        ("stock", RNG.choice([-1, 1], ROWS).cumsum()),
        ("cpu_time", RNG.integers(6 * 10**8, 4 * 10**9, ROWS)),
        ("AT", np.sort(RNG.uniform(2, 37, ROWS))),
        ("paid", RNG.integers(0, 500, ROWS)),
        ("heat_index", RNG.integers(60, 110, ROWS)),
        ("period", np.sort(RNG.integers(1, 400, ROWS))),
        ("NO", RNG.integers(0, 500, ROWS)),
    ],
)
def test_a_measurement_stays_however_it_is_sorted(name, values):
    assert skipped(name, values) is None


def test_named_columns_and_bare_arrays_are_never_skipped():
    counter = np.arange(ROWS)
    assert skipped("id", counter, columns=["id", "other"]) is None
    assert fa.ZScore().fit(np.column_stack([counter, RNG.normal(size=ROWS)])).n_features_in_ == 2
    assert fa.ZScore().fit({"id": counter}).n_features_in_ == 1


def test_an_array_binds_with_or_without_the_skipped_column():
    rows = np.column_stack([np.arange(ROWS), RNG.normal(size=(ROWS, 2))])
    detector = fa.Hotelling().fit(dict(zip(["id", "a", "b"], rows.T, strict=True)))
    assert detector.mean_ == pytest.approx(rows[:, 1:].mean(axis=0))
    assert (detector.anomaly_score(rows) == detector.anomaly_score(rows[:, 1:])).all()


@pytest.mark.parametrize(
    ("name", "values", "why"),
    [
        ("ref", [f"R{row // 4}" for row in range(ROWS)], "identifier"),
        ("order_id", [f"R{row % 700}" for row in range(ROWS)], "identifier"),
        ("period", [f"2024-{row % 12 + 1:02}" for row in range(ROWS)], "calendar part"),
        ("period", [f"2024Q{row % 4 + 1}" for row in range(ROWS)], "calendar part"),
        ("batch_no", [f"B{row // 100}" for row in range(ROWS)], "identifier"),
        ("event", ["fault" if row % 100 == 50 else "fine" for row in range(ROWS)], None),
        ("amount", [f"{row % 700 / 10:.2f}" for row in range(ROWS)], None),
        ("version", [f"1.{row % 9}" for row in range(ROWS)], None),
        ("plane", [f"N{row % 700}" for row in range(ROWS)], None),
        ("vendor_id", [f"V{row // 30}" for row in range(ROWS)], None),
        ("size", [f"{row % 9}-{row % 9 + 1}" for row in range(ROWS)], None),
    ],
)
def test_text_whose_later_levels_will_all_be_new_is_skipped(name, values, why):
    assert skipped(name, values, prepare=True) == why
