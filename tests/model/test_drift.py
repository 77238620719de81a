import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import fastanom as fa
from fastanom.catalog import METHODS, detector_class

FORMAT_1 = Path(__file__).parents[1] / "models" / "format-1"


def trips(rng, rows, first_day=0):
    """A column of each kind: skewed, tied, rare, with blanks, text with a long tail, and a time."""
    seconds = 86_400 * (19_000 + first_day) + rng.integers(0, 30 * 86_400, rows)
    return pa.table(
        {
            "minutes": rng.lognormal(4.5, 0.5, rows).round(),
            "delay": rng.normal(5, 20, rows).round(),
            "tip": np.where(rng.random(rows) < 0.7, 0, rng.exponential(3, rows)),
            "refund": (rng.random(rows) < 0.02).astype(int),
            "load": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
            "carrier": rng.choice(["AA", "UA", "DL"], rows, p=[0.5, 0.3, 0.2]),
            "vehicle": np.char.add("N", rng.zipf(1.5, rows).astype(str)),
            "when": pa.array(seconds, pa.timestamp("s")),
        }
    )


def with_column(table, name, values):
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values))


def drifted(detector, data):
    rows = detector.drift(data).to_pylist()
    assert all(bool(row["why"]) == row["drifted"] and 0 <= row["distance"] <= 1 for row in rows)
    return {row["column"]: row["why"] for row in rows if row["drifted"]}


@pytest.fixture(scope="module")
def fitted():
    return fa.ZScore(prepare=True).fit(trips(np.random.default_rng(1), 20_000))


def test_a_later_batch_of_the_same_kind_has_a_row_for_each_column_and_no_drift(fitted, rng):
    batch = trips(rng, 5000, first_day=400)
    table = fitted.drift(batch)
    assert table.column_names == ["column", "distance", "drifted", "why"]
    assert table["column"].to_pylist() == batch.column_names
    assert not drifted(fitted, batch)
    assert not drifted(fitted, with_column(batch, "when", [batch["when"][0].as_py()] * 5000))
    assert not drifted(fitted, batch[:0])
    assert not drifted(fitted, batch[:1])


@pytest.mark.parametrize("rows", [50, 200_000])
@pytest.mark.parametrize(
    ("column", "change", "start"),
    [
        ("delay", lambda x: 0 * x, "delay is 0 throughout; on 30 earlier days it varied, and"),
        ("minutes", lambda x: x / 60, "minutes: the median is 1."),
        ("delay", lambda x: x / 60, "delay is at most "),
        ("tip", lambda x: -1 - x, "tip: the median is -1; on 30 earlier days it was 0."),
        ("minutes", lambda x: x * np.nan, "minutes is blank in 100% of rows, against 0% on"),
        ("when", lambda x: pa.nulls(len(x)), "when is blank in 100% of rows"),
        ("carrier", lambda x: pa.nulls(len(x)), "carrier is blank in 100% of rows"),
        ("carrier", np.vectorize(str.lower), "carrier has a value that was never seen in 100% of"),
        ("carrier", lambda x: np.where(x == "AA", "DL", x), "carrier is AA in 0% of rows, against"),
        ("carrier", lambda x: ["UA"] * len(x), "carrier is UA throughout"),
    ],
)
def test_a_changed_column_is_named_and_described(fitted, rng, rows, column, change, start):
    batch = trips(rng, rows)
    found = drifted(fitted, with_column(batch, column, change(batch[column].to_numpy())))
    assert list(found) == [column]
    assert found[column].startswith(start)


def test_one_row_repeated_is_drift_in_each_column_that_varied(fitted, rng):
    batch = trips(rng, 100).drop_null().take([3] * 3000)
    assert {*drifted(fitted, batch)} == {*batch.column_names} - {"when"}


def test_placeholders_are_drift_in_a_tenth_of_the_rows_and_only_flags_in_a_hundredth(rng):
    detector, batch = fa.ZScore().fit(rng.normal(size=(5000, 2))), rng.normal(size=(2000, 2))
    batch[::10, 0] = batch[::100, 1] = -9999
    assert list(drifted(detector, batch)) == ["x0"]


def test_a_constant_drifts_only_if_its_value_changes(rng):
    def table(rate, dtype=float):
        return {"x": rng.normal(size=500), "rate": np.full(500, rate, dtype)}

    detector = fa.ZScore().fit(table(0.05))
    assert not drifted(detector, table(0.05, np.float32))
    assert drifted(detector, table(0.5)) == {
        "rate": "rate is above 0.05 in 100% of rows, against 0% in training."
    }


@pytest.mark.parametrize(("training", "rows"), [(50, 50), (50, 5000), (5000, 50), (5000, 5000)])
def test_batches_like_the_training_rows_seldom_drift(rng, training, rows):
    alarms = 0
    for _ in range(100):
        detector = fa.ZScore(prepare=True).fit(trips(rng, training))
        alarms += bool(drifted(detector, trips(rng, rows)))
    assert alarms <= 1


@pytest.mark.parametrize(("training", "rows"), [(50, 50), (50, 1000), (1000, 50)])
def test_nor_do_they_with_500_columns(rng, training, rows):
    def table(rows):
        return np.hstack([rng.normal(size=(rows, 250)), rng.poisson(0.3, (rows, 250))])

    alarms = sum(bool(drifted(fa.ZScore().fit(table(training)), table(rows))) for _ in range(30))
    assert alarms <= 1


def test_a_small_shift_is_no_drift_however_many_rows_show_it(rng):
    detector = fa.ZScore().fit(rng.normal(size=(100_000, 3)))
    batch = rng.normal([0.02, 0.2, 0.6], size=(2_000_000, 3))
    assert list(drifted(detector, batch)) == ["x2"]
    # The two normal curves cross midway between their means.
    assert detector.drift(batch)["distance"][2].as_py() == pytest.approx(0.236, abs=0.05)


def test_a_change_at_the_end_of_a_long_batch_or_in_every_other_row_gets_its_weight(rng):
    detector, batch = fa.ZScore().fit(rng.normal(size=(5000, 3))), rng.normal(size=(1_000_000, 3))
    batch[800_000:, 0] = batch[::2, 1] = np.nan
    distances = detector.drift(batch)["distance"].to_numpy()
    assert distances[:2] == pytest.approx([0.2, 0.5], abs=0.04)


def test_empty_training_rows_count_as_blanks_though_no_fit_uses_them(rng):
    def table():
        return {
            "id": np.arange(3000),
            "x": np.where(rng.random(3000) < 0.3, np.nan, rng.random(3000)),
        }

    assert not drifted(fa.ZScore().fit(table()), table())


def test_chunks_threads_and_formats_change_nothing(fitted, rng, tmp_path):
    batch = trips(rng, 300_000)
    expected = fitted.drift(batch)
    pq.write_table(batch, tmp_path / "batch.parquet", row_group_size=7001)
    alone = pickle.loads(pickle.dumps(fitted)).set_params(n_jobs=1)
    assert alone.drift(tmp_path / "batch.parquet") == expected
    assert fitted.drift(batch.to_reader(max_chunksize=999)) == expected


@pytest.mark.parametrize("method", METHODS)
def test_every_saved_detector_finds_drift(method, rng, tmp_path):
    rows = rng.normal(size=(600, 3))
    detector = detector_class(method)().fit(rows[:300])
    detector.save(tmp_path / "model")
    batch = rows[300:] + np.array([0, 2, 0])
    assert list(drifted(detector, batch)) == ["x1"]
    assert fa.load(tmp_path / "model").drift(batch) == detector.drift(batch)


def test_shingles_and_fits_in_parts_have_profiles(rng):
    rows = rng.normal(size=(900, 2))
    in_parts = fa.Hotelling().partial_fit(rows[:300]).merge(fa.Hotelling().fit(rows[300:600]))
    for detector in (in_parts, fa.RandomCutForest(shingle_size=4).fit(rows[:600])):
        assert list(drifted(detector, rows[600:] * [1, 10])) == ["x1"]


def test_new_groups_are_drift_where_they_were_rare_and_a_single_known_group_is_not(rng):
    by_carrier, by_vehicle = (
        fa.ZScore(by=by).fit(trips(rng, 5000)) for by in ("carrier", "vehicle")
    )
    batch = trips(rng, 1000)
    assert not drifted(by_vehicle, batch)
    assert not drifted(by_carrier, with_column(batch, "carrier", ["DL"] * 1000))
    assert drifted(by_carrier, with_column(batch, "carrier", ["DL", "ZZ"] * 500)) == {
        "carrier": "carrier has a value that was never seen in 50% of rows, "
        "against 0% on 30 earlier days."
    }


def test_a_series_may_wander_as_it_did_in_training(rng, tmp_path):
    hours = np.arange(12_000)
    season = 20 * np.sin(hours / 500) + rng.normal(size=len(hours))
    series = pa.table({"hour": hours, "temp": season, "noise": rng.normal(size=len(hours))})
    fa.Monitor("hour").fit(series[:9000]).save(tmp_path / "model")
    monitor, day = fa.load(tmp_path / "model"), series[10_000:10_048]
    assert not any(drifted(monitor, series[at : at + 48]) for at in range(9000, 12_000, 300))
    assert not drifted(fa.ZScore().fit(series[:9000]), day)
    for name, values in (("temp", [0.0] * 48), ("temp", [np.nan] * 48), ("noise", day["temp"])):
        assert fa.score(with_column(day, name, values), None, monitor).drift == [name]


def test_a_profile_holds_no_training_value(rng):
    rows = rng.normal(size=(20, 4))
    assert not np.isin(fa.ZScore().fit(rows).model_.profile.cuts, rows).any()


def test_a_model_without_a_profile_says_so():
    detector, rows = fa.load(FORMAT_1 / "hotelling.model"), FORMAT_1 / "rows.parquet"
    with pytest.raises(fa.FastanomError, match=r"no profile.*Fit it again"):
        detector.drift(rows)
    summary = fa.score(rows, None, detector)
    assert summary.drift == []
    assert "Drift cannot be checked" in summary.notes[-1]


def test_the_day_of_the_blizzard_is_drift_in_the_blank_columns(real_data):
    flights = pq.read_table(real_data / "flights.parquet")
    detector = fa.fit(flights.filter(pc.field("month") == 1))
    ordinary, blizzard = (
        fa.score(
            flights.filter((pc.field("month") == 2) & (pc.field("day") == day)), None, detector
        )
        for day in (5, 8)
    )
    assert ordinary.drift == []
    assert {"dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"} <= {*blizzard.drift}
    assert blizzard.drift_reasons["dep_time"].startswith("dep_time is blank in 51% of rows")
