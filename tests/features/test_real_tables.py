"""Tables as they are: with blanks, identifiers, odd units and columns that are mostly zero."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import fastanom as fa
from fastanom.catalog import METHODS, detector_class


@pytest.mark.parametrize(
    "method", ["auto", "robust-hotelling", "hotelling", "tukey", "isolation-forest"]
)
def test_every_weather_row_is_scored_and_the_impossible_wind_is_found(method, real_data, tmp_path):
    output = tmp_path / "out.parquet"
    summary = fa.score(real_data / "weather.parquet", output, detector_class(method)(), explain=1)
    (row,) = pq.read_table(output).slice(1009, 1).to_pylist()
    assert summary.unscored == 0
    assert (row["is_anomaly"], row["reason_1"]) == (True, "wind_speed")
    assert summary.roles.get("year", "running") == "running"


@pytest.mark.parametrize("method", METHODS)
def test_an_almost_empty_column_hides_nothing(method, rng):
    amount, optional = rng.normal(100, 10, 3000), rng.normal(size=3000)
    optional[rng.random(3000) < 0.97] = np.nan
    amount[5], optional[5] = 1e9, np.nan
    found = detector_class(method)().fit_predict({"amount": amount, "optional": optional}) < 0
    assert found[5] and found.mean() < 0.05


@pytest.mark.parametrize("prepare", [False, True])
def test_a_model_of_january_suits_a_day_in_february(prepare, real_data):
    flights = pq.read_table(real_data / "flights.parquet")
    detector = fa.RobustHotelling(prepare=prepare).fit(flights.filter(pc.field("month") == 1))
    day = flights.filter((pc.field("month") == 2) & (pc.field("day") == 5))
    assert fa.score(day, None, detector).flagged_rate < 0.05
    if prepare:
        place = day.schema.get_field_index("carrier")
        strange = day.set_column(place, "carrier", pa.array(["ZZ"] * len(day)))
        summary = fa.score(strange, None, detector, explain=1)
        assert summary.flagged == len(day)
        assert summary.top[-1]["reasons"][0]["column"] == "carrier"


@pytest.mark.parametrize("zeros", [0.92, 0.89, 0.8, 0.6])
def test_a_column_that_is_mostly_zero_masks_no_other(zeros, rng):
    rows = rng.normal(size=(10_000, 4))
    rows[:, 3] = rng.lognormal(size=10_000) * (rng.random(10_000) > zeros)
    rows[:50, 0] = 6
    assert (fa.RobustHotelling().fit_predict(rows)[:50] < 0).sum() >= 30


@pytest.mark.parametrize("method", ["lof", "dbscan", "random-cut-forest"])
def test_units_do_not_decide_which_column_counts(method, rng):
    rows = rng.normal(size=(2000, 2)) * [20_000, 1]
    assert detector_class(method)().fit(rows).predict([[0, 990], [0, 0]]).tolist() == [-1, 1]


def test_a_distance_from_the_user_keeps_the_units(rng):
    rows = rng.normal(size=(500, 2)) * [1000, 1]
    assert fa.DBSCAN(eps=500).fit(rows).predict([[0, 100]]) == 1


def test_a_relation_that_one_huge_row_makes_is_held_as_tightly_as_it_holds(rng):
    rows = rng.normal(size=(1000, 4))
    rows[0] = 9_999_999_999
    assert fa.Hotelling().fit(rows).predict([[0, 0, 100, 0], [1, 0, -1, 0]]).tolist() == [-1, 1]


@pytest.mark.parametrize("kind", [fa.Hotelling, fa.RobustHotelling])
def test_a_long_event_among_few_short_ones(kind, rng):
    start = 1.7e9 + rng.uniform(0, 3e7, 60)
    detector = kind().fit({"start": start, "end": start + rng.uniform(0.5, 1.5, 60)})
    assert detector.predict({"start": start[:2], "end": np.add(start[:2], [20, 1])}).tolist() == [
        -1,
        1,
    ]


def test_unlabelled_rows_are_not_known_to_be_anomalies(rng):
    values = rng.normal(size=1000)
    values[:100] += 50
    table = {"x": values, "fraud": [1] * 100 + [None] * 900}
    detector = fa.fit(table, fa.Hotelling(), label="fraud", normal_only=True)
    assert detector.mean_ == pytest.approx(values[100:].mean())


def test_a_job_that_can_score_no_row_fails_and_writes_nothing(rng, tmp_path):
    detector = fa.Hotelling().fit({"a": rng.normal(size=50)})
    with pytest.raises(fa.FastanomError, match=r"None of the 3 rows .* missing in 'a'"):
        fa.score({"a": np.full(3, np.nan)}, tmp_path / "out.csv", detector)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrong", ["net", "tax", "total"])
@pytest.mark.parametrize("cents", [False, True])
def test_the_wrong_column_of_a_sum_gets_the_blame(wrong, cents, rng):
    net, tax = rng.normal(100, 10, 2000), rng.normal(20, 5, 2000)
    table = {"net": net, "tax": tax, "total": net + tax}
    table = {name: column.round(2) if cents else column for name, column in table.items()}
    new = {name: column[:20] + 1000 * (name == wrong) for name, column in table.items()}
    summary = fa.score(new, None, fa.RobustHotelling().fit(table), explain=1)
    assert {row["reasons"][0]["column"] for row in summary.top} == {wrong}
