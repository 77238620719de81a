"""Monitor as users meet it."""

import copy
import json
import pickle
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import fastanom as fa
from benchmarks import quality_series
from fastanom.io.source import Request


def series(rows, columns="abc", carry=0.7, daily=0.0, step="h", seed=0, start="2024-01-01"):
    """Autocorrelated columns of variance 1, on top of a daily cycle of the given height."""
    shocks = np.random.default_rng(seed).normal(size=(rows + 300, len(columns)))
    values = lfilter([np.sqrt(1 - carry**2)], [1, -carry], shocks, axis=0)[300:]
    stamps = pd.date_range(start, periods=rows, freq=step)
    cycle = daily * np.sin(2 * np.pi * (stamps.hour + stamps.minute / 60).to_numpy() / 24)
    return pd.DataFrame(values + cycle[:, None], columns=[*columns]).assign(t=stamps)


def machines(rows, seed=0):
    """Three interleaved series that differ in level, scale, cycle and autocorrelation."""
    parts = []
    for place, (carry, daily, scale) in enumerate([(0, 5, 1), (0.9, -5, 100), (0.5, 0, 0.01)]):
        frame = series(rows, carry=carry, daily=daily, seed=3 * seed + place)
        frame[[*"abc"]] = frame[[*"abc"]] * scale + 50 * place
        parts.append(frame.assign(machine=f"m{place}"))
    return pd.concat(parts).sort_values("t", kind="stable", ignore_index=True)


def flags(monitor, frame):
    return monitor.anomaly_score(frame) > monitor.threshold_


def incident_at(summary, row):
    return next(one for one in summary.incidents if one["first_row"] <= row <= one["last_row"])


@pytest.fixture(scope="module")
def monitor():
    return fa.Monitor("t").fit(series(5000, daily=5))


@pytest.fixture(scope="module")
def fleet():
    return fa.Monitor("t", by="machine").fit(machines(4000))


def test_a_spike_a_stuck_sensor_and_a_gap_are_each_named():
    frame = series(8760, ["temp"], carry=0.95, daily=2)
    frame["temp"] = (3 * frame.temp + 55 - 25 * np.cos(np.arange(8760) / 1394)).round()
    frame.loc[499:501, "temp"] = [30, 75, 28]
    frame.loc[2999:3071, "temp"] = [frame.temp[2999] + 1, *[frame.temp[2999]] * 72]
    summary = fa.score(frame.drop(range(6000, 6048)), None, fa.Monitor("t"))
    spike, stuck, gap = (incident_at(summary, row) for row in (500, 3060, 6000))
    assert spike["why"].startswith("spike in temp: 75 where")
    assert stuck["why"].startswith("temp is stuck at")
    assert stuck["start"] == str(frame.t[3000])
    assert stuck["end"] >= str(frame.t[3071])
    assert gap["why"] == "gap of 2.04 days without a row"
    assert gap["start"] == str(frame.t[5999])
    assert summary.flagged == sum(one["rows"] for one in summary.incidents) < 200


@pytest.mark.parametrize("size", [7, 1e3, 1e200, np.inf])
def test_a_lone_spike_is_flagged_alone_and_blamed_on_its_column(monitor, size):
    frame = series(300, daily=5, seed=1)
    frame.loc[100, "b"] += size
    assert_array_equal(np.flatnonzero(flags(monitor, frame)), [100])
    assert monitor.explain(frame)[100].argmax() == 1


@pytest.mark.parametrize(("kind", "factor", "added"), [("shift", 1, 1.8), ("noise", 2.2, 0)])
def test_a_small_lasting_change_is_one_incident(monitor, kind, factor, added):
    frame, usual = (
        series(600, daily=5, seed=1),
        series(600, daily=5, seed=1).c - series(600, seed=1).c,
    )
    frame.loc[200:399, "c"] = usual + (frame.c - usual) * factor + added
    summary = fa.score(frame, None, monitor)
    longest = max(summary.incidents, key=lambda one: one["rows"])
    assert (longest["kind"], longest["column"]) == (kind, "c")
    assert longest["rows"] > 100
    assert 200 <= longest["first_row"] < longest["last_row"] < 440


def test_the_window_is_bounded(monitor):
    frame = series(500, daily=5, seed=1)
    spoilt = frame.assign(a=np.where(frame.index < 100, 1e9, frame.a))
    assert_allclose(*(monitor.anomaly_score(one)[145:] for one in (frame, spoilt)), rtol=1e-9)


def test_a_value_is_judged_for_its_hour(monitor):
    frame = series(48, daily=5, seed=1)
    frame.loc[30, [*"abc"]] = -5  # usual at 18:00, but this is 06:00
    assert flags(monitor, frame)[30]


@pytest.mark.parametrize("carry", [0, 0.9, 0.98])
@pytest.mark.parametrize("blanks", [0, 0.2])
def test_alpha_holds_on_autocorrelated_rows(rng, carry, blanks):
    """The flags come in long runs, so one series is too few to show their rate."""
    rates = []
    for seed in range(4):
        frame = series(60_000, carry=carry, daily=3, seed=seed)
        frame[[*"abc"]] = frame[[*"abc"]].mask(rng.random((60_000, 3)) < blanks)
        rates.append(flags(fa.Monitor("t", alpha=0.01).fit(frame[:20_000]), frame[20_000:]).mean())
    assert 0.004 < np.mean(rates) < 0.018


def test_the_first_rows_of_a_batch_raise_no_false_alarms():
    frame = series(7000, carry=0.98)
    monitor = fa.Monitor("t").fit(frame[:4000])
    scores = [monitor.anomaly_score(frame[start : start + 3]) for start in range(4000, 7000, 30)]
    assert np.mean(np.array(scores) <= monitor.threshold_) > 0.98
    assert flags(monitor, frame[5000:5001].assign(a=30.0)).all()


def test_gross_errors_in_training_do_not_blind_it(rng):
    history, today = series(5000, daily=5), series(300, daily=5, seed=1)
    history.loc[rng.random(5000) < 0.02, "a"] = -9999
    today.loc[100, "a"] += 8
    monitor = fa.Monitor("t").fit(history)
    assert flags(monitor, history)[history.a == -9999].all()
    assert flags(monitor, today)[100]
    assert flags(monitor, today).mean() < 0.05


@pytest.mark.parametrize(("carry", "size"), [(0, 3), (0, 30), (0.9, 30)])
def test_a_lasting_fault_in_training_does_not_blind_it(carry, size):
    history, today = series(5000, carry=carry), series(300, carry=carry, seed=1)
    history.loc[1000:1199, "a"] += size
    today.loc[100, "a"] += 8
    monitor = fa.Monitor("t")
    assert (monitor.fit_predict(history)[1040:1200] == -1).all()
    assert flags(monitor, today)[100]


def test_each_series_has_its_own_baseline_and_rate(fleet):
    frame = machines(8000, seed=1)
    scores = fleet.anomaly_score(frame)
    assert pd.Series(scores > fleet.threshold_).groupby(frame.machine).mean().max() < 0.025
    apart = frame.sort_values("machine", kind="stable")
    assert_array_equal(fleet.anomaly_score(apart), scores[apart.index])
    frame.loc[3002, "a"] += 0.1  # ten standard deviations for this machine alone
    assert incident_at(fa.score(frame, None, fleet), 3002)["series"] == {"machine": "m2"}


@pytest.mark.parametrize("key", ["new", None])
def test_a_new_series_gets_the_pooled_baseline(fleet, key):
    frame = series(300, seed=5).assign(machine=pd.array([key] * 300, "string"))
    frame.loc[100, "a"] = 1e5
    assert_array_equal(np.flatnonzero(flags(fleet, frame)), [100])


def test_a_column_that_a_series_lacked_gets_the_pooled_baseline():
    rates = []
    for first in range(0, 24, 4):
        frame = pd.concat([series(1000, seed=first + k).assign(k=k) for k in range(4)])
        monitor = fa.Monitor("t", by="k").fit(frame.assign(a=frame.a.where(frame.k > 0)))
        rates.append(flags(monitor, frame[frame.k == 0]).mean())
    assert np.mean(rates) < 0.02


@pytest.mark.slow
def test_alpha_holds_for_many_series_that_are_sampled(rng):
    count, rows = 3000, 500
    frame = pd.DataFrame({"t": np.arange(rows).repeat(count), "k": np.tile(range(count), rows)})
    frame["a"] = rng.normal(size=len(frame)) * (1 + frame.k % 7)
    monitor = fa.Monitor("t", None, by="k").fit(frame[frame.t < 300])
    assert 0.002 < flags(monitor, frame[frame.t >= 300]).mean() < 0.02


def test_a_relation_between_columns_is_kept_without_blinding_the_rest():
    frame = series(3000, daily=3).eval("c = a + b")
    monitor = fa.Monitor("t").fit(frame[:2000])
    frame.loc[2200, "c"] += 0.5
    frame.loc[2400, ["a", "c"]] += 6
    assert flags(monitor, frame)[[2200, 2400]].all()


def test_several_keys_make_one_series(fleet):
    frame = machines(4000)
    split = frame.assign(
        site=frame.machine == "m0", line=frame.machine.map({"m0": 1, "m1": 1, "m2": 2})
    )
    scores = fa.Monitor("t", by=["site", "line"]).fit_score(split.drop(columns="machine"))
    assert_array_equal(scores, fleet.anomaly_score(frame))


@pytest.mark.parametrize(("rows", "step"), [(300, "h"), (30_000, "5min")])
def test_results_depend_on_neither_chunks_nor_threads(monkeypatch, rows, step):
    frame = pd.concat([series(rows, daily=3, step=step, seed=k).assign(k=k) for k in range(3)])
    frame, results = frame.sort_values("t", kind="stable"), []
    for size, jobs in [(10**6, 1), (rows // 7, 3)]:
        monkeypatch.setattr(Request, "chunk_rows", size)
        monitor = fa.Monitor("t", by="k", n_jobs=jobs, alpha=0.05)
        results.append((fa.score(frame, None, monitor).incidents, monitor.anomaly_score(frame)))
    assert results[0][0] == results[1][0] != []
    assert_array_equal(results[0][1], results[1][1])


@pytest.mark.parametrize("form", ["polars", "stream", "csv", "parquet", "text", "unix"])
def test_every_form_of_input_gives_the_same_scores(tmp_path, form):
    frame = machines(400)
    frame.to_csv(tmp_path / "in.csv", index=False)
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=100)
    data = {
        "polars": pl.from_pandas(frame),
        "stream": pa.Table.from_pandas(frame).to_reader(100),
        "text": frame.assign(t=frame.t.dt.strftime("%d/%m/%Y %H:%M")),
        "unix": frame.assign(t=frame.t.dt.as_unit("ms").astype("int64")),
    }.get(form, tmp_path / f"in.{form}")
    monitor = fa.Monitor("t", by="machine")
    assert_allclose(monitor.fit_score(data), monitor.fit_score(frame), rtol=1e-6)


def test_the_period_is_found_or_given():
    def period(frame, *given):
        return fa.Monitor("t", *given).fit(frame).details()["period"]

    daily = series(2000, daily=5)
    weekly = daily.assign(a=daily.a + 5 * (daily.t.dt.day_of_week > 4))
    assert [period(one) for one in (series(2000, "a"), daily, weekly)] == [None, 86_400, 604_800]
    assert period(daily, None) is None
    for given in ("day", "24h", "1D", 24, timedelta(days=1)):
        assert period(daily, given) == 86_400
    counted = np.column_stack([np.arange(2000) * 0.5, daily.a])
    assert fa.Monitor(0).fit(counted).details()["period"] == 12


@pytest.mark.parametrize("zone", [False, True])
def test_daylight_saving_is_ordinary(zone):
    stamps = pd.date_range("2024-02-01", "2024-11-20", freq="15min", tz="America/New_York")
    frame = series(len(stamps), "a").assign(t=stamps if zone else stamps.tz_localize(None))
    frame["a"] += 20 * ((stamps.hour >= 8) & (stamps.hour < 17))
    summary = fa.score(frame, None, monitor := fa.Monitor("t", "day"))
    changed = stamps.strftime("%m-%d").isin(["03-10", "03-11", "11-03", "11-04"])
    assert monitor.anomaly_score(frame)[changed].max() < 1.5 * monitor.threshold_
    assert "gap" not in {one["kind"] for one in summary.incidents}
    assert summary.incidents[0]["start"].endswith("-05:00") == zone


def test_repeated_stamps_uneven_steps_and_weekends_are_ordinary(rng):
    frame = series(60_000, carry=0.99, step="10min")
    frame = frame[(frame.t.dt.day_of_week < 5) & (rng.random(60_000) < 0.3)]
    frame = frame.assign(t=frame.t.dt.floor("20min"))
    summary = fa.score(frame[6000:], None, fa.Monitor("t").fit(frame[:6000]))
    assert summary.flagged_rate < 0.025
    assert not {"gap", "stuck"} & {one["kind"] for one in summary.incidents}


def test_columns_that_usually_stay_the_same_are_not_stuck():
    frame = series(6000, ["a", "rain"], carry=0.9).assign(setting=5.0)
    frame["rain"] = (frame.rain - 1.5).clip(lower=0)
    monitor = fa.Monitor("t").fit(frame[:4000])
    assert "stuck" not in {one["kind"] for one in fa.score(frame, None, monitor).incidents}
    frame.loc[5000, "setting"] = 5.1
    assert incident_at(fa.score(frame, None, monitor), 5000)["column"] == "setting"


def test_a_row_is_scored_on_the_cells_that_it_has(monitor):
    frame = series(300, daily=5, seed=1)
    frame.loc[50:150, "a"], frame.loc[100, "b"] = np.nan, 40
    frame.loc[200, [*"abc"]], frame.loc[220, "t"] = np.nan, pd.NaT
    scores, parts = monitor.anomaly_score(frame), monitor.explain(frame)
    assert_array_equal(np.flatnonzero(np.isnan(scores)), [200, 220])
    assert_array_equal(
        np.flatnonzero(scores > monitor.threshold_), [100, 221]
    )  # The last is a gap.
    assert_allclose(np.delete(parts.sum(axis=1), 221), np.delete(scores, 221))
    assert parts[100, 0] == 0


def test_text_is_used_and_identifiers_are_not(rng):
    frame = series(2000).assign(state=rng.choice(["run", "idle"], 2000), reading_id=range(2000))
    frame = frame.assign(hour=frame.t.dt.hour, amount=rng.lognormal(3, 1.5, 2000))
    monitor = fa.Monitor("t").fit(frame)
    assert [*monitor.feature_names_in_] == ["a", "b", "c", "state", "amount"]
    frame.loc[700, "state"], frame.loc[900, "amount"] = "fault", 1e9
    summary = fa.score(frame, None, monitor)
    assert incident_at(summary, 700)["why"] == "unusual state"
    assert 10 < float(incident_at(summary, 900)["why"].split()[-3]) < 40


def test_rows_labelled_as_anomalies_can_be_left_out():
    frame = series(3000).assign(label=0)
    frame.loc[1000:1899, ["a", "label"]] += [6, 1]
    summary = fa.score(frame, None, fa.Monitor("t"), label="label", normal_only=True)
    assert summary.caught > 880
    assert summary.flagged < 1000


@pytest.mark.parametrize(
    ("monitor", "change", "message"),
    [
        (fa.Monitor("t"), lambda f: f[:5], "10 or more rows"),
        (fa.Monitor("t"), lambda f: f[:0], "no rows"),
        (fa.Monitor("t"), lambda f: f.assign(t=f.t[0]), "never advances"),
        (fa.Monitor("t"), lambda f: f.assign(t="soon"), "not a date"),
        (fa.Monitor("t", by="k"), lambda f: f.assign(k=f.index), "10 or more rows"),
        (fa.Monitor("when"), lambda f: f, "when"),
        (fa.Monitor(), lambda f: f, "needs the column of times"),
        (fa.Monitor("t", "week"), lambda f: f, "a baseline needs two"),
        (fa.Monitor("t", "month"), lambda f: f, "over two months"),
        (fa.Monitor("t", zone="Gotham"), lambda f: f, "knows no zone 'Gotham'"),
        (fa.Monitor("t", zone="UTC"), lambda f: f.assign(t=f.index), "leave out zone"),
        (fa.Monitor("t", "often"), lambda f: f, "period must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(monitor, change, message):
    with pytest.raises(fa.FastanomError, match=message):
        monitor.fit(change(series(200)))


def test_a_saved_model_gives_the_same_results(fleet, tmp_path):
    frame = machines(100, seed=1)
    fleet.save(tmp_path / "fleet.model")
    for twin in (fa.load(tmp_path / "fleet.model"), pickle.loads(pickle.dumps(fleet))):
        assert_array_equal(twin.anomaly_score(frame), fleet.anomaly_score(frame))
        assert twin.with_alpha(0.2).threshold_ < twin.threshold_ == fleet.threshold_
    assert fa.score(frame[:0], tmp_path / "none.csv", fleet).incidents == []


def test_a_duration_as_the_period_is_saved(tmp_path):
    fa.Monitor("t", timedelta(days=1)).fit(series(200, daily=5)).save(tmp_path / "m.model")
    assert fa.load(tmp_path / "m.model").fit(series(200, daily=5)).details()["period"] == 86_400


def test_a_model_whose_tables_do_not_fit_is_refused(fleet, tmp_path):
    scorer = replace(fleet.model_.scorer, keys=fleet.model_.scorer.keys[:2])
    damaged = copy.copy(fleet)
    damaged.model_ = replace(fleet.model_, scorer=scorer)
    damaged.save(tmp_path / "m.model")
    with pytest.raises(fa.FastanomError, match="series are misshapen"):
        fa.load(tmp_path / "m.model")


def test_the_command_line(cli, tmp_path):
    frame, data, model = machines(400), tmp_path / "in.csv", tmp_path / "m.model"
    frame.loc[600, "a"] = 99
    frame.to_csv(data, index=False)
    cli("fit", data, "--time", "t", "--by", "machine", "-o", model)
    summary = json.loads(cli("score", data, "--model", model, "--keep", "t", "--json").stdout)
    assert summary["skipped"]["machine"] == "series key"
    assert any(one["why"].startswith("spike in a: 99") for one in summary["incidents"])
    assert "spike in a" in cli("score", data, "--model", model).stdout
    assert "belongs to" in cli("score", data, "--time", "t", "--method", "lof", status=2).stderr


def test_quality_on_real_series(real_data):
    assert quality_series.taxi(real_data) >= 0.62
    assert quality_series.tennessee_found(real_data) >= 0.98
    assert quality_series.tennessee_against_hotelling(real_data) > -0.02
    assert quality_series.tennessee_false_alarms(real_data) < 0.025
    assert quality_series.skab(real_data) >= 0.91


def test_dates_packed_into_numbers_have_no_gap_at_the_new_year(rng):
    days = pd.date_range("2023-10-01", periods=200)
    dated = pd.DataFrame(
        {"stamp": days, "sales": rng.normal(size=200) + 5 * (days.day_of_week > 4)}
    )
    packed = dated.assign(stamp=days.strftime("%Y%m%d").astype(int))
    expected, found = (fa.score(table, None, fa.Monitor("stamp")) for table in (dated, packed))
    assert found.incidents == expected.incidents


@pytest.mark.parametrize("daily", [0, 5])
def test_a_rising_meter_is_no_weekly_cycle(daily):
    frame = series(2400, ["meter"], carry=0, daily=daily)
    frame["meter"] = (frame.meter + 9).cumsum()
    frame.loc[2000, "meter"] += 20
    monitor = fa.Monitor("t").fit(frame[:1700])
    assert monitor.details()["period"] == (86_400 if daily else None)
    found = flags(monitor, frame[1700:])
    assert found[300]
    assert found.mean() < 0.02
    assert monitor.drift(frame[1700:])["drifted"].to_pylist() == [False]


@pytest.mark.parametrize("rows", [50, 100, 400])
def test_random_walks_may_leave_their_training_range(rng, rows):
    rates = []
    for _ in range(20):
        frame = pd.DataFrame(rng.normal(size=(rows + 1000, 4)).cumsum(axis=0), columns=[*"abcd"])
        frame["t"] = pd.date_range("2024-01-01", periods=len(frame), freq="min")
        frame.loc[rows + 500, "b"] += 12
        found = flags(fa.Monitor("t").fit(frame[:rows]), frame[rows:])
        assert found[500]
        rates.append(found.mean())
    assert np.median(rates) < 0.01
    assert np.mean(rates) < 0.06


@pytest.mark.parametrize("columns", [["pump"], ["pump", "a"]])
def test_the_rows_between_the_steps_of_a_switch_are_ordinary(columns):
    frame = series(3000, step="min").assign(pump=np.arange(3000) // 37 % 2)[["t", *columns]]
    found = flags(fa.Monitor("t").fit(frame[:2000]), frame[2000:])
    assert found[frame.index[2000:] % 37 > 1].mean() < 0.025


@pytest.mark.parametrize("last", [253_402_300_799_999_999, 2**63 - 1])
def test_a_time_that_stands_for_never_ends_a_gap(last, rng, tmp_path):
    times = pa.array([*range(0, 299 * 3600 * 10**6, 3600 * 10**6), last], pa.timestamp("us"))
    table = pa.table({"at": times, "x": rng.normal(size=300)})
    summary = fa.score(table, detector=fa.Monitor("at"), report=tmp_path / "report.html")
    assert summary.incidents[-1]["end"] == "9999-12-31 23:59:59"


def test_a_meter_goes_on_from_where_it_was_after_many_blanks(rng):
    frame = series(2200, carry=0).assign(a=rng.gamma(9, 1, 2200).cumsum())
    frame.loc[1800:1850, "a"] = np.nan
    assert flags(fa.Monitor("t").fit(frame[:1400]), frame[1400:])[450:500].sum() < 5


@pytest.mark.parametrize(("step", "rows_a_year"), [("MS", 12), ("W", 365.2425 / 7)])
def test_weekly_and_monthly_rows_get_a_yearly_cycle(step, rows_a_year):
    frame = series(400, ["sales"], carry=0, step=step)
    frame["sales"] += 20 * np.sign(np.sin((np.arange(400) + 0.5) * 2 * np.pi / rows_a_year))
    monitor = fa.Monitor("t").fit(frame[:300])
    assert monitor.details()["period"] == pytest.approx(365.2425 * 86_400)
    frame.loc[350, "sales"] *= -1
    assert flags(monitor, frame[300:])[50]
