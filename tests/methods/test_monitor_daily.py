"""Monitor day by day: short histories, calendars, earlier rows, and series that stop."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastanom as fa
from benchmarks import quality_series
from fastanom.io.source import Request
from fastanom.methods.monitor import reader
from tests.methods.test_monitor import flags, machines, series

SEEDS = range(20)


def days(values, start="2024-01-01", step="D"):
    return pd.DataFrame({"t": pd.date_range(start, periods=len(values), freq=step), "x": values})


def stations(rng, rows=120):
    parts = [days(rng.normal(100, 5, rows)).assign(station=name) for name in "ABC"]
    return pd.concat(parts).sort_values("t", kind="stable", ignore_index=True)


def gaps(data, monitor, **options):
    found = fa.score(data, None, monitor, **options).incidents
    return [(*one["series"].values(), one["why"]) for one in found if one["kind"] == "gap"]


@pytest.mark.parametrize("shape", quality_series.SHAPES)
@pytest.mark.parametrize("counts", [False, True])
def test_a_quarter_of_daily_rows_is_neither_blind_nor_noisy(shape, counts):
    flagged, found = quality_series.daily(90, shape, counts, SEEDS)
    assert flagged <= 0.02
    assert found >= 0.85


def test_a_month_of_daily_rows_is_neither_blind_nor_noisy():
    flagged, found = quality_series.daily(30, "flat", False, SEEDS)
    assert flagged <= 0.02
    assert found >= 0.8


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(5, 0.6, 91).round(),
        lambda rng: rng.poisson(12, 91),
        lambda rng: rng.normal(100 + 10 * np.arange(91), 30),
    ],
    ids=["lognormal", "poisson", "rising"],
)
def test_a_day_of_zero_is_found_on_its_own(draw):
    frames = [days(draw(np.random.default_rng(seed))) for seed in SEEDS]
    found = [flags(fa.Monitor("t").fit(frame[:90]), frame[90:].assign(x=0)) for frame in frames]
    assert np.mean(found) >= 0.9


def test_one_bad_day_in_a_short_history_does_not_blind_it(rng):
    frame = days(rng.normal(1000, 30, 91))
    frame.loc[[40, 90], "x"] = 0, 820
    assert flags(fa.Monitor("t").fit(frame[:90]), frame[90:])


def test_a_trend_is_trusted_less_the_further_it_is_carried():
    frames = [days(np.random.default_rng(seed).normal(10 * np.arange(230), 30)) for seed in SEEDS]
    assert np.mean([flags(fa.Monitor("t").fit(f[:30]), f[30:]).mean() for f in frames]) < 0.02


def test_a_saved_model_knows_where_its_series_ended(rng, tmp_path):
    frame = days(1000 + rng.normal(size=366).cumsum())
    fa.Monitor("t").fit(frame[:365]).save(tmp_path / "m.model")
    monitor = fa.load(tmp_path / "m.model")
    assert not flags(monitor, frame[365:])
    assert flags(monitor, frame[365:].assign(x=frame.x[364] + 7))


def test_a_whole_number_meter_is_watched(rng):
    frame = days(5000 + rng.poisson(40, 2000).cumsum(), step="h")
    frame.loc[1500, "x"] = 10**9
    top = fa.score(frame, None, fa.Monitor("t")).top[0]
    assert (top["row"], top["is_anomaly"]) == (1500, True)


def test_an_amount_as_large_as_a_unix_time_is_watched(rng):
    frame = days(rng.normal(1.2e9, 3e7, 90)).assign(y=rng.normal(size=90))
    assert [*fa.Monitor("t").fit(frame).feature_names_in_] == ["x", "y"]


@pytest.mark.parametrize("absent", [[100], [100, 101]])
def test_an_absent_day_is_a_gap(rng, absent):
    frame = days(rng.normal(size=120))
    monitor = fa.Monitor("t").fit(frame[:90].drop([10, 30, 50]))
    assert gaps(frame[90:].drop(absent), monitor) == [
        (f"gap of {len(absent) + 1} days without a row",)
    ]


def test_a_weekend_is_no_gap_but_a_weekday_is(rng):
    frame = days(rng.normal(size=80), step="B")
    monitor = fa.Monitor("t").fit(frame[:60])
    assert not gaps(frame[60:], monitor)
    assert len(gaps(frame[60:].drop([67, 75]), monitor)) == 2  # a Wednesday and a Monday


def test_only_a_history_shows_a_gap_before_the_batch(rng):
    frame = days(rng.normal(size=100))
    monitor = fa.Monitor("t").fit(frame[:90])
    assert not gaps(frame[95:], monitor)
    assert not gaps(frame[95:], monitor, history=frame[:95])
    assert gaps(frame[95:], monitor, history=frame[:94])


def test_a_series_that_is_absent_or_ends_early_fails_the_volume_check(rng, tmp_path):
    frame = stations(rng)
    fa.Monitor("t", by="station").fit(frame[:270]).save(tmp_path / "m.model")
    monitor, today, later = fa.load(tmp_path / "m.model"), frame[270:273], frame[270:]
    stopped = later[(later.station != "B") | (later.t < "2024-04-20")]
    assert not fa.score(today, None, monitor, fail_on=["volume"]).gaps
    assert gaps(today[today.station != "B"], monitor) == [("B", "no row in this batch")]
    assert gaps(later[:-1], monitor) == [("C", "no row in the last 24 hours")]
    assert gaps(stopped, monitor) == [("B", "no row in the last 10 days")]
    for batch in (today[:2], stopped):
        with pytest.raises(fa.CheckFailed, match="no row in"):
            fa.score(
                batch, tmp_path / "a.xlsx", monitor, report=tmp_path / "a.html", fail_on="volume"
            )


def test_series_that_ended_in_training_or_take_turns_are_not_missed(rng):
    frame = stations(rng)
    frame = frame[(frame.station != "B") | (frame.t < "2024-03-01")]
    frame["t"] += pd.to_timedelta((frame.station == "C") * 23, "h")
    monitor = fa.Monitor("t", by="station").fit(frame[frame.t < "2024-04-01"])
    assert not gaps(frame[frame.t.between("2024-04-01", "2024-04-20 22:00")], monitor)


def test_series_that_come_and_go_are_not_missed(rng):
    trips = [days(rng.normal(size=30), f"2024-01-{k + 1}", "min").assign(k=k) for k in range(9)]
    assert not gaps(pd.concat(trips), fa.Monitor("t", by="k"))


def test_day_by_day_with_a_history_is_one_long_batch(rng):
    frame = machines(24 * 50)
    frame.loc[3100:3250, "a"] += 4 * (frame.machine == "m0")
    frame = frame.drop(range(3 * 24 * 45 - 6, 3 * 24 * 45 + 6))
    monitor, rest = fa.Monitor("t", by="machine").fit(frame[:2880]), frame[2880:]
    whole, starts, scores = fa.score(rest, None, monitor), set(), {}
    for _, day in rest.groupby(rest.t.dt.date):
        summary = fa.score(day, None, monitor, history=rest)  # Later rows are ignored.
        starts |= {(one["start"], *one["series"].values()) for one in summary.incidents}
        scores |= {day.index[row["row"]]: row["score"] for row in summary.top}
    assert starts == {(one["start"], *one["series"].values()) for one in whole.incidents}
    assert {"gap", "shift"} <= {one["kind"] for one in whole.incidents}
    expected = pd.Series(monitor.anomaly_score(rest), rest.index)
    assert_array_equal([*scores.values()], expected[[*scores]])


def test_the_command_line_takes_a_history(cli, rng, tmp_path):
    frame, past, today = days(rng.normal(1000, 30, 92)), tmp_path / "past.csv", tmp_path / "new.csv"
    frame[:90].to_csv(past, index=False)
    frame[91:].to_csv(today, index=False)
    options = ("score", today, "--time", "t", "--history", past)
    assert json.loads(cli(*options, "--fail-on", "volume", "--json", status=3).stdout)["gaps"] == 1
    assert "input" in cli(*options, "-o", past, status=2).stderr
    assert "Only Monitor" in cli("score", today, "--history", past, status=2).stderr


@pytest.mark.parametrize(
    ("step", "rows", "is_peak"),
    [
        ("5min", 288 * 21, lambda t: (t.hour == 6) & (t.minute == 0)),
        ("min", 1440 * 15, lambda t: (t.hour == 6) & (t.minute == 0)),
        ("D", 365 * 3, lambda t: t.day == 1),
        ("D", 365 * 3, lambda t: t.is_month_end),
    ],
    ids=["06:00", "one minute", "first", "last"],
)
@pytest.mark.parametrize("height", [8, 60])
def test_a_sharp_peak_is_expected(rng, step, rows, is_peak, height):
    frame = days(rng.normal(size=rows * 4 // 3), step=step)
    peaks = is_peak(frame.t.dt).to_numpy()
    monitor = fa.Monitor("t").fit(frame.assign(x=frame.x + height * peaks)[:rows])
    assert (
        flags(monitor, frame.assign(x=frame.x + height * peaks)[rows:])[peaks[rows:]].mean() < 0.2
    )
    assert flags(monitor, frame[rows:])[peaks[rows:]].all()


def test_days_of_the_month_go_with_a_week_or_alone(rng):
    frame = days(rng.normal(size=400))
    frame["x"] += 9 * (frame.t.dt.day == 15) - 6 * (frame.t.dt.day_of_week > 4)
    assert fa.Monitor("t").fit(frame).details() == {
        "series": 1, "step": 86_400, "period": 604_800, "monthly": True
    }  # fmt: skip
    assert fa.Monitor("t", "month").fit(frame).details()["period"] == pytest.approx(
        30.437 * 86_400, 1e-4
    )
    assert not fa.Monitor("t").fit(days(rng.normal(size=400))).details()["monthly"]


@pytest.mark.parametrize("form", ["utc", "naive", "unix"])
def test_cycles_follow_the_named_zone(rng, form):
    stamps = pd.date_range("2024-01-08", "2024-04-08", freq="h", tz="UTC")
    local = stamps.tz_convert("America/New_York")
    load = 20 * ((local.hour >= 9) & (local.hour < 17)) + rng.normal(size=len(stamps))
    times = {"utc": stamps, "naive": stamps.tz_localize(None), "unix": stamps.as_unit("s").asi8}
    frame, before = pd.DataFrame({"t": times[form], "x": load}), stamps < "2024-03-08"
    monitor = fa.Monitor("t", zone="America/New_York").fit(frame[before])
    assert flags(monitor, frame[~before]).mean() < 0.02
    assert (
        flags(fa.Monitor("t").fit(frame[before]), frame[~before]).mean() > 0.07
    )  # Two hours a day.


def test_one_value_among_zeros_stands_apart_alone():
    summary = fa.score(days(10.0 * (np.arange(5001) == 2500), step="h"), None, fa.Monitor("t"))
    assert (summary.apart, summary.flagged, summary.top[0]["row"]) == (1, 1, 2500)


@pytest.mark.parametrize("carry", [0, 0.9])
@pytest.mark.parametrize("size", [4.5, 30])
def test_a_spike_has_no_echo(carry, size):
    frame = series(12_000, "a", carry=carry)
    monitor, usual = fa.Monitor("t").fit(frame[:4000]), frame[4000:]
    spikes = usual.index % 100 == 50
    found = flags(monitor, usual.assign(a=usual.a + size * (1 - carry**2) ** 0.5 * spikes))
    assert np.mean(found[~spikes] & ~flags(monitor, usual)[~spikes]) < 0.003
    assert found[usual.index % 100 == 51].mean() < 0.1


def test_spikes_a_few_days_apart_are_incidents_of_their_own(rng):
    frame = days(rng.normal(size=100))
    frame.loc[[92, 95], "x"] = 20
    found = fa.score(frame[90:], None, fa.Monitor("t").fit(frame[:90])).incidents
    assert [(one["kind"], one["rows"]) for one in found] == [("spike", 1)] * 2


def test_two_bad_days_do_not_linger(rng):
    frame = days(rng.normal(size=1100))
    frame.loc[[1050, 1051], "x"] = -30
    found = flags(fa.Monitor("t").fit(frame[:1000]), frame[1050:])
    assert found[:2].all()
    assert found[2:].sum() <= 2


def test_a_small_shift_is_told_by_its_direction(rng):
    frame = days(rng.normal(size=160) - 1.2 * (np.arange(160) >= 90))
    frame.loc[159, "x"] = 0
    summary = fa.score(frame[159:], None, fa.Monitor("t").fit(frame[:90]), history=frame)
    assert summary.findings[0]["why"].endswith("to 2024-06-08: x has lately been lower than usual.")
    assert summary.top[0]["why"] == "x has lately been lower than usual."


def test_the_weather(real_data):
    frame = pd.read_parquet(real_data / "weather.parquet")
    summary = fa.score(frame, None, monitor := fa.Monitor("time_hour", by="origin"))
    columns = Counter(one["column"] for one in summary.incidents if one["column"])
    assert {"year", "month", "day", "hour"} <= {*summary.skipped}
    assert max(columns.values()) < columns.total() / 2
    hours = frame.time_hour
    clear = frame[hours.dt.month == 8].assign(visib=10.0)
    assert not any(
        "visib is stuck" in one["why"] for one in fa.score(clear, None, monitor).incidents
    )
    day = frame[hours.between("2013-10-26", "2013-10-26 23:00")]
    assert not gaps(day, monitor)
    assert gaps(day, monitor, history=frame) == [
        (name, "gap of 6 hours without a row") for name in ("EWR", "JFK", "LGA")
    ]


def test_months_are_times(rng):
    frame = days(rng.normal(size=60), "2015-01-01", "MS")
    assert_array_equal(
        fa.Monitor("t").fit_score(frame.assign(t=frame.t.dt.strftime("%Y-%m"))),
        fa.Monitor("t").fit_score(frame),
    )
    assert len(gaps(frame.drop(30), fa.Monitor("t"))) == 1


def test_rows_in_any_order_keep_their_places(rng, monkeypatch, tmp_path):
    monkeypatch.setattr(Request, "chunk_rows", 100)
    frame = machines(300)
    frame.loc[400, "a"] += 900
    monitor, order = fa.Monitor("t", by="machine").fit(frame), rng.permutation(len(frame))
    summary = fa.score(frame.iloc[order], tmp_path / "out.parquet", monitor, keep=["machine"])
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert_array_equal(written.score, monitor.anomaly_score(frame)[order])
    assert_array_equal(written.machine, frame.machine[order])
    assert order[max(summary.incidents, key=lambda one: one["score"])["first_row"]] == 400
    one = frame[frame.machine == "m0"]
    assert_array_equal(fa.Monitor("t").fit_score(one[::-1]), fa.Monitor("t").fit_score(one)[::-1])


def test_too_many_rows_to_sort_are_refused(monkeypatch):
    monkeypatch.setattr(reader, "_MOST_SORTED", 800)
    with pytest.raises(fa.FastanomError, match="sorts at most 100 such rows"):
        fa.Monitor("t").fit(series(101)[::-1])
