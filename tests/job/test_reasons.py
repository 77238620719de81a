import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import fastanom as fa
from fastanom.catalog import METHODS, detector_class

RELEASED = Path(__file__).parents[1] / "models" / "format-1"


def explained(detector, frame, **changes):
    """The results for the first row, with some of its cells changed."""
    row = {name: [changes.get(name, frame[name][0])] for name in frame}
    return detector.annotate(pa.table(row)).to_pylist()[0]


def numbers_in(sentence):
    return [float(n.replace(",", "")) for n in re.findall(r"-?\d[\d,]*(?:\.\d+)?", sentence)]


@pytest.fixture
def invoices(rng):
    net, tax = rng.normal(100, 10, 3000).round(2), rng.normal(20, 4, 3000).round(2)
    net[0] = 100
    return pd.DataFrame({"net": net, "tax": tax, "total": net + tax})


@pytest.fixture
def trips(rng):
    days = pd.bdate_range("2024-01-01", periods=60).to_numpy()[rng.integers(60, size=4000)]
    frame = pd.DataFrame(
        {
            "carrier": rng.choice(["AA", "UA", "DL"], 4000, p=[0.6, 0.2, 0.2]),
            "left": days + rng.integers(8 * 3600, 18 * 3600, 4000).astype("m8[s]"),
            "delay": rng.normal(10, 3, 4000),
            "fare": rng.lognormal(5, 2, 4000).round(2),
        }
    )
    frame.loc[1:4, "delay"], frame.loc[5:6, "carrier"] = np.nan, "OO"
    return frame


@pytest.mark.parametrize("detector", [fa.Auto(), fa.Hotelling(), fa.RobustHotelling()], ids=repr)
def test_a_broken_sum_names_the_wrong_term(invoices, detector):
    row = explained(detector.fit(invoices), invoices, net=1100.0)
    assert row["why"] == "net is 1,100; with this tax and total, about 100 is expected."
    assert (row["value_1"], row["expected_1"]) == (1100, pytest.approx(100, abs=0.01))
    # The wrong net does not spoil what is expected of the other two.
    assert abs(row["expected_2"] - row["value_2"]) < 30


@pytest.mark.parametrize("detector", [fa.Auto(), fa.RobustHotelling()], ids=repr)
def test_one_shifted_column_among_five_correlated_ones_is_named(rng, detector):
    values = rng.normal(size=(6000, 1)) * 3 + rng.normal(size=(6000, 5))
    shifted, wrong = values[5000:], rng.integers(5, size=1000)
    shifted[np.arange(1000), wrong] += 7
    result = detector.fit(values[:5000]).annotate(pd.DataFrame(shifted, columns=[*"01234"]))
    flagged = result["is_anomaly"].to_numpy()
    assert flagged.mean() > 0.8
    assert (result["reason_1"][flagged].astype(int) == wrong[flagged]).mean() > 0.95


def test_the_expected_value_is_the_regression_on_the_other_columns(rng):
    values = rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 4))
    frame = pd.DataFrame(values, columns=[*"abcd"])
    result = fa.Hotelling(alpha=0.05).fit(frame).annotate(frame, 4).dropna()
    for place, name in enumerate(frame):
        others = np.column_stack([np.delete(values, place, axis=1), np.ones(2000)])
        fitted = others @ np.linalg.lstsq(others, values[:, place])[0]
        for k in (1, 4):
            own = result[result[f"reason_{k}"] == name]
            assert_allclose(own[f"expected_{k}"], fitted[own.index], atol=5e-4)
            assert (own[f"value_{k}"] == own[name]).all()


@pytest.mark.parametrize("method", METHODS)
def test_every_detector_speaks_in_the_units_of_the_data(rng, method):
    frame = pd.DataFrame({"amount": rng.uniform(30, 80, 600), "size": rng.normal(size=600)})
    detector = detector_class(method)().fit(frame)
    summary = fa.score({"amount": [26_763_475.78], "size": [0.1]}, None, detector)
    (reason,) = summary.top[0]["reasons"]
    assert summary.top[0]["why"].startswith("amount is 26,763,475.78; it is usually ")
    assert numbers_in(reason["why"])[1:] == pytest.approx([32.5, 77.5], abs=1.6)
    assert (reason["value"], reason["expected"]) == (26_763_475.78, pytest.approx(55, abs=3))


@pytest.mark.parametrize(
    ("change", "why", "value", "expected"),
    [
        ({"carrier": "ZZ"}, "carrier ZZ was never seen.", "ZZ", "AA"),
        ({"carrier": "{name}"}, "carrier {name} was never seen.", "{name}", "AA"),
        ({"carrier": "OO"}, "carrier OO is rare: 0.05% of rows have it.", "OO", "AA"),
        ({"delay": np.nan}, "delay is blank, as in 0.1% of rows.", None, r"(9|10)\.\d+"),
        ({"fare": np.nan}, "fare is blank, which it hardly ever is.", None, r"1\d\d\.\d+"),
        ({"delay": -np.inf}, "delay is infinite.", "-inf", r"(9|10)\.\d+"),
        (
            {"left": pd.Timestamp("2024-04-02 03:12")},
            "left is 2024-04-02 03:12:00; no row was ever seen from 03:00 to 03:59.",
            "2024-04-02 03:12:00",
            r"\d\d:00 to \d\d:59",
        ),
        (
            {"left": pd.Timestamp("2024-04-07 12:00")},
            "left is 2024-04-07 12:00:00; no row was ever seen on a Sunday.",
            "2024-04-07 12:00:00",
            r"\w+day",
        ),
    ],
)
def test_text_times_and_blanks(trips, change, why, value, expected):
    row = explained(fa.Auto().fit(trips), trips, **change)
    assert (row["why"], row["reason_1"], row["value_1"]) == (why, *change, value)
    assert re.fullmatch(expected, row["expected_1"])


def test_a_value_that_overflows_the_parts_is_still_named(rng):
    frame = pd.DataFrame(rng.normal(size=(500, 3)) @ rng.normal(size=(3, 3)), columns=[*"abc"])
    assert explained(fa.Hotelling().fit(frame), frame, c=-1.7e308)["reason_1"] == "c"


def test_a_skewed_amount_comes_back_from_its_logarithm_and_is_spelled_in_full(trips):
    row = explained(fa.Auto().fit(trips), trips, fare=1e13)
    assert (row["value_1"], float(row["expected_1"])) == ("1" + "0" * 13, pytest.approx(160, 0.3))
    assert numbers_in(row["why"]) == pytest.approx([1e13, *trips.fare.quantile([0.05, 0.95])], 0.2)


def test_the_sentence_names_the_group(rng):
    vendor = rng.choice([4410, 12, 13], 3000)
    amount = rng.normal(np.where(vendor == 4410, 57, 9000), np.where(vendor == 4410, 13, 900))
    frame = pd.DataFrame({"VendorNum": vendor, "site": "north", "Amount": amount})
    detector = fa.Auto(by="VendorNum", columns=["Amount"]).fit(frame)
    row = explained(detector, frame, VendorNum=4410, Amount=1e6)
    assert row["why"].startswith("Amount is 1,000,000; VendorNum 4410 usually has ")
    assert numbers_in(row["why"])[2:] == pytest.approx(
        np.quantile(amount[vendor == 4410], [0.1, 0.9]), abs=0.5
    )
    assert row["expected_1"] == pytest.approx(57, abs=3)
    assert "VendorNum 7 is unknown" in explained(detector, frame, VendorNum=7, Amount=1e9)["why"]
    row = explained(fa.ZScore(by=["site", "VendorNum"]).fit(frame), frame, VendorNum=12, Amount=5)
    assert row["why"].startswith("Amount is 5; site north, VendorNum 12 usually has 7,")


def test_a_shingle_shows_its_odd_value_and_not_its_last(rng):
    series = 100 + 20 * np.sin(np.arange(3000) / 4) + rng.normal(size=3000)
    detector = fa.RandomCutForest(shingle_size=8).fit({"riders": series})
    usual, series[1000] = series[1000], 900
    result = detector.annotate(pd.DataFrame({"riders": series}))[1000:1008]
    assert (result["value_1"] == 900).all()
    assert_allclose(result["expected_1"], usual, atol=5)
    assert result["why"][1003].startswith("riders, 3 rows earlier, is 900; given the rows around")


def test_a_series_is_judged_by_its_time(rng):
    hours = np.arange(24 * 60)
    temp = 20 + 10 * np.sin(hours * np.pi / 12) + rng.normal(0, 0.3, len(hours))
    frame = pd.DataFrame({"at": np.datetime64("2024-01-01T00") + hours, "temp": temp.round(2)})
    detector = fa.Monitor("at").fit(frame)
    frame.loc[246, "temp"], frame.loc[500:570, "temp"] = 75, 21.5
    result = detector.annotate(frame.drop(range(900, 971)))
    assert re.fullmatch(
        r"temp is 75; at this time, about (29|30|31).* is expected.", result.why[246]
    )
    assert result.expected_1[246] == pytest.approx(30, abs=1)
    assert result.why[570] == "temp is stuck at 21.5."
    assert result.why[971] == "A gap of 3 days comes before this row."
    assert result.loc[971, ["reason_1", "value_1", "expected_1", "contribution_1"]].isna().all()


@pytest.mark.parametrize("method", ["hotelling", "tukey", "isolation-forest", "lof"])
def test_a_model_of_the_first_format_expects_only_what_it_knows(method):
    detector = fa.load(RELEASED / f"{method}.model")
    row = {name: [1e6] for name in detector.feature_names_in_}
    (reason,) = fa.score(row, None, detector).top[0]["reasons"]
    if method in ("hotelling", "tukey"):
        assert reason["why"].endswith("is expected.")
        assert reason["expected"] != 0
    else:
        assert (reason["why"], reason["expected"]) == (f"{reason['column']} is 1,000,000.", None)


def test_a_stream_without_a_fit_expects_nothing(rng):
    values = rng.normal(50, 1, 2000)
    values[1500] = 500
    summary = fa.score({"x": values}, None, fa.RandomCutForest(), explain=1, stream=True)
    assert (summary.top[0]["why"], summary.top[0]["reasons"][0]["expected"]) == ("x is 500.", None)


def test_a_batch_without_rows_or_flags_has_the_same_columns(trips, tmp_path):
    detector, schemas = fa.Auto().fit(trips), set()
    for rows in (0, 1, 4000):
        fa.score(trips[:rows], tmp_path / "out.parquet", detector, explain=3)
        schemas.add(pq.read_schema(tmp_path / "out.parquet"))
    assert len(schemas) == 1


@pytest.mark.parametrize("rows", [5, 10])
def test_a_gross_value_in_a_tiny_table_is_not_called_usual(rng, rows):
    table = {"a": rng.normal(size=rows), "b": np.append(1e4, rng.normal(size=rows - 1))}
    assert fa.score(table, explain=1).top[0]["why"].startswith("b is 10,000; it is usually")


def test_no_level_without_a_name_is_expected():
    top = fa.score({"user": [f"u{row}" for row in range(100)]}, explain=1).top
    assert not any(",  is expected" in row["why"] for row in top)


def test_the_usual_range_of_whole_numbers_in_a_group_is_whole(rng):
    frame = pd.DataFrame({"shop": rng.choice(["a", "b"], 2000), "qty": rng.integers(1, 9, 2000)})
    frame["paid"] = rng.random(2000) < 0.97
    detector = fa.Auto(by="shop").fit(frame)
    assert re.search(r"usually has \d to \d\.$", explained(detector, frame, qty=900)["why"])
    assert explained(detector, frame, qty=4, paid=False)["why"].endswith("usually has 1.")


def test_a_common_time_is_not_blamed_for_its_share_of_rows(rng):
    hours = np.arange(24 * 60)
    load = 100 + 50 * np.sin(hours * np.pi / 12) + rng.normal(size=len(hours))
    frame = pd.DataFrame({"at": np.datetime64("2024-01-01T00") + hours, "load": load})
    result = (
        fa.KNN(prepare=True, alpha=0.2).fit(frame[:1000]).annotate(frame[1000:].assign(load=100))
    )
    assert {why.split(", ")[1] for why in result.why[result.reason_1 == "at"]} == {
        "which is usual by itself but not in such a row."
    }


def test_a_lone_column_is_never_usual_but_for_its_row(rng):
    frame = pd.DataFrame({"x": rng.normal(size=1000) + rng.choice([0, 100], 1000)})
    assert explained(fa.KNN().fit(frame), frame, x=50)["why"] == "x is 50, which is uncommon."
