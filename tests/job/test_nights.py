"""The gate on days that differ from each other, run in the order of time."""

import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastanom as fa
from benchmarks import quality_nights

START = pd.Timestamp("2024-01-01")  # a Monday
CHECKS = ["drift", "volume", "flagged", "empty"]
FORMAT_2 = Path(__file__).parents[1] / "models" / "format-2"


def day(rng, number, rows=None):
    """Each day has its own weather, and its own number of rows. `shift` follows the hour."""
    rows = rows or int(rng.uniform(500, 650))
    hours = np.sort(rng.uniform(6, 22, rows))
    return pd.DataFrame(
        {
            "when": START + pd.to_timedelta(24 * number + hours, "h").round("s"),
            "delay": rng.normal(rng.uniform(-10, 10), 10, rows),
            "km": rng.lognormal(3, 0.4, rows),
            "shift": hours + rng.normal(0, 0.5, rows),
            "depot": rng.choice(["north", "south", "west"], rows),
        }
    )


def days(rng, numbers, **options):
    return pd.concat([day(rng, number, **options) for number in numbers], ignore_index=True)


def fit(data, **options):
    return fa.fit(data, fa.ZScore(prepare=True), **options)


def failed(detector, batch, checks=CHECKS, **options):
    try:
        return fa.score(batch, None, detector, fail_on=checks, **options).failed
    except fa.CheckFailed as failure:
        return failure.summary.failed


def drifted(detector, batch):
    table = detector.drift(batch)
    return table.filter(table["drifted"])["column"].to_pylist()


@pytest.fixture(scope="module")
def month():
    return days(np.random.default_rng(1), range(30))


@pytest.fixture(scope="module")
def model(month, tmp_path_factory):
    fit(month).save(path := tmp_path_factory.mktemp("nights") / "model")
    return fa.load(path)


def test_ordinary_nights_pass_though_they_differ(model, rng):
    assert sum(bool(failed(model, day(rng, number))) for number in range(30, 130)) <= 1


def test_a_failure_gives_the_figure_and_the_usual_range(month, rng):
    model, batch = fa.Hotelling().fit(month), day(rng, 40).eval("km = km * 1.609")
    medians = month.groupby(month["when"].dt.date)["km"].quantile(0.5, interpolation="lower")
    assert failed(model, batch, "drift") == [
        f"There is drift in 'km'. km: the median is {batch['km'].quantile(0.5, 'lower'):.4g}; "
        f"on 30 earlier days it was {medians.min():.4g} to {medians.max():.4g}."
    ]


def test_a_day_loaded_twice_cut_short_or_stamped_1970_is_stopped(model, month, rng):
    batch, sizes = day(rng, 40, 600), month.groupby(month["when"].dt.date).size()
    usual = f"30 earlier days had {sizes.min()} to {sizes.max()} each."
    assert failed(model, pd.concat([batch, batch])) == [f"The batch has 1,200 rows; {usual}"]
    assert failed(model, batch[:5]) == [f"The batch has 5 rows; {usual}"]
    assert failed(model, batch[:380]) == [f"The batch has 380 rows; {usual}"]
    assert failed(model, batch.assign(when=batch["when"] - (START - pd.Timestamp(0))), "drift") == [
        "There is drift in 'when'. when: the median is 1970-02-10; "
        "in training it was 2024-01-01 to 2024-01-30."
    ]


def test_a_smaller_or_larger_batch_is_no_drift_but_a_fault_in_it_is(model, rng):
    batch = day(rng, 40)
    for rows in (batch[:1], batch[:60], batch[-250:], batch.sample(30), days(rng, range(40, 70))):
        assert not drifted(model, rows)
    batch.loc[::3, "shift"] *= 60
    assert drifted(model, batch[:60]) == ["shift"]


def test_a_value_that_neighbours_share_may_fill_a_small_batch(month, rng):
    def with_hour(rows):
        return rows.assign(hour=rows["when"].dt.hour).drop(columns="when")

    detector = fa.ZScore(columns=["hour", "km"]).fit(with_hour(month))
    assert not drifted(detector, with_hour(day(rng, 40)).query("hour == 9"))


def test_volume_goes_by_the_span_of_the_batch(model, rng):
    week, batch = days(rng, range(40, 47)), day(rng, 40)
    late = pd.concat([day(rng, 33, 15), batch])
    assert not failed(model, week) and not failed(model, late, "volume")
    assert "rows in 7 days; 30 earlier days had" in failed(model, week[::7])[0]
    weekdays = fit(days(rng, [number for number in range(28) if number % 7 < 3]))
    assert not failed(weekdays, days(rng, [28, 29, 30, 35, 36, 37]), "volume")


def test_the_margin_of_volume_follows_how_much_it_varied(rng):
    def passes(sizes, rows):
        training = pd.concat([day(rng, number, size) for number, size in enumerate(sizes)])
        return not failed(fit(training, batch="day"), day(rng, 50, rows), "volume")

    assert passes([100] * 8, 110) and not passes([100] * 8, 125)
    assert passes([100] * 3, 125)
    assert passes([300, 100, 20, 20, 300] * 2, 550) and not passes([300, 20, 20, 300] * 2, 1000)


@pytest.mark.parametrize("has_clock", [True, False])
@pytest.mark.parametrize("form", [lambda x: x * 1, lambda x: np.where(x, "refund", "sale"), None])
def test_refunds_that_rise_from_a_fifth_of_a_percent_to_two_are_drift(rng, has_clock, form):
    def sales(first, count, share):
        refund, amount = rng.random(10_000 * count) < share, rng.lognormal(4, 1, 10_000 * count)
        table = {"x": form(refund) if form else np.where(refund, -amount, amount)}
        when = np.datetime64("2024-01-01") + first + np.arange(len(refund)) // 10_000
        return table | {"y": rng.normal(size=len(when))} | ({"when": when} if has_clock else {})

    detector = fit(sales(0, 20, 0.002))
    assert sum(bool(drifted(detector, sales(20, 1, 0.002))) for _ in range(20)) == 0
    assert sum(drifted(detector, sales(20, 1, 0.02)) == ["x"] for _ in range(20)) >= 18


def test_a_restless_share_gets_a_wider_margin(rng):
    def table(means):
        when = np.datetime64("2024-01-01") + np.arange(len(means)).repeat(2000)
        return {"when": when, "x": rng.normal(np.repeat(means, 2000))}

    detector = fit(table(rng.permutation(np.linspace(-1, 1, 10))))
    assert not drifted(detector, table([1.5]))
    assert drifted(detector, table([2.5])) == ["x"]


def test_few_batches_do_not_make_the_gate_sharper(rng):
    when = np.datetime64("2024-01-01") + np.arange(10).repeat(5000)
    table, batch = pd.DataFrame({"when": when, "x": rng.normal(size=len(when))}), {}
    batch["x"] = rng.normal(0.33, 1, 50_000)
    assert drifted(fa.ZScore().fit(table), batch) == ["x"]
    assert not drifted(fa.ZScore(batch="day").fit(table[:15_000]), batch)


def orders(rng, number):
    """Customers come with many lines each, and keep arriving. Products go out of season."""
    customers = rng.integers(0, 1500, 60) + 10 * number
    weights = (1 / (np.arange(200) + 20)) * (np.arange(200) >= 3 * (number > 60))
    lines = np.ceil(rng.lognormal(2.5, 1, 60)).astype(int).clip(max=150)
    products = rng.choice(200, lines.sum(), p=weights / weights.sum())
    return pd.DataFrame(
        {
            "when": START + pd.Timedelta(days=number),
            "customer": np.char.add("C", customers.repeat(lines).astype(str)),
            "invoice": np.char.add(f"I{number}-", np.arange(60).repeat(lines).astype(str)),
            "month": f"M{number // 10}",
            "product": np.char.add("P", products.astype(str)),
            "amount": rng.lognormal(3, 1, lines.sum()),
        }
    )


def test_levels_that_accrue_or_come_and_go_are_no_drift_but_other_codes_are(rng):
    training = pd.concat([orders(rng, number) for number in range(30)])
    detector = fit(training)
    assert not any(drifted(detector, orders(rng, number)) for number in range(30, 110))
    batch = orders(rng, 31)
    assert drifted(detector, batch.assign(customer=batch["customer"].str.lower())) == ["customer"]
    by_customer = fit(training.sort_values("customer"))
    assert drifted(by_customer, batch.assign(customer=batch["customer"].str.lower())) == [
        "customer"
    ]
    batch.loc[::5, "product"] = "unknown"
    assert drifted(detector, batch) == ["product"]


def test_a_fleet_may_be_renewed_and_any_vehicle_may_have_a_busy_day(rng):
    def trips(number, *busy):
        vehicles = np.append(rng.integers(0, 300, 1000) + number, np.repeat(busy, 100))
        names = [f"V{vehicle:.0f}" for vehicle in vehicles]
        return pd.DataFrame({"when": START + pd.Timedelta(days=number), "vehicle": names})

    training = [trips(number, *[100][: number % 10 == 0]) for number in range(30)]
    detector = fit(pd.concat(training).assign(km=lambda rows: rng.random(len(rows))))
    common = int(detector.model_.profile.levels[0].names[20][1:])
    assert not drifted(detector, trips(120).assign(km=rng.random(1000)))
    assert not drifted(detector, trips(31, common).assign(km=rng.random(1100)))


def test_one_day_of_wrong_codes_does_not_make_new_levels_usual(month, rng):
    table, batch = month.copy(), day(rng, 40)
    is_broken = table["when"].dt.day == 25
    table.loc[is_broken, "depot"] = rng.choice([*"abcdefghij"], is_broken.sum())
    batch.loc[::8, "depot"] = "east"
    assert drifted(fit(table), batch) == ["depot"]


def test_a_day_without_refunds_is_no_drift_if_there_were_such_days(rng):
    table = days(rng, range(30))[["when", "km"]]
    table["refund"] = (rng.random(len(table)) < 0.05) & (table["when"].dt.day % 7 > 0)
    assert not drifted(fit(table), day(rng, 40).assign(refund=False))


def test_zeros_in_the_middle_of_the_range_are_drift(rng):
    batch = rng.normal(size=(1000, 1))
    batch[::5] = 0
    assert drifted(fa.ZScore().fit(rng.normal(size=(500, 1))[:300]), batch) == ["x0"]


def test_the_gate_stays_sharp_on_sorted_rows_single_figures_and_a_long_history(rng):
    assert drifted(fa.ZScore().fit(np.sort(rng.random(5000))), 60 * rng.random(5000)) == ["x0"]
    when = START + pd.to_timedelta(np.arange(365), "D")
    daily = fa.ZScore().fit({"when": when, "sales": rng.normal(size=365)})
    assert drifted(daily, {"sales": rng.normal(1.2, 1, 90)}) == ["sales"]
    long = fa.ZScore().fit(rng.normal(size=(100_000, 40)))
    assert len(drifted(long, rng.normal(0.7, 1, (600, 40)))) == 40


def test_a_level_that_the_sample_has_once_need_not_be_new(rng):
    def table(rows):
        return {
            "x": rng.normal(size=rows),
            "part": np.char.add("C", rng.integers(0, 8000, rows).astype(str)),
        }

    batch = table(1000)
    batch["part"][:300] = "other"
    assert sum(drifted(fit(table(120_000)), batch) == ["part"] for _ in range(8)) >= 7


def test_a_meter_may_go_on_and_a_figure_of_the_day_may_be_constant(rng):
    def table(numbers):
        frame = days(rng, numbers)
        number = (frame["when"] - START).dt.days
        return frame.assign(meter=number + rng.normal(size=len(frame)), rate=np.sin(9.0 * number))

    detector = fa.ZScore(columns=["meter", "rate", "km"]).fit(table(range(30)))
    assert not any(drifted(detector, table([number])) for number in range(60, 160))
    assert drifted(detector, table([60]).eval("rate = rate + 5")) == ["rate"]


def test_a_column_that_follows_the_weather_drifts_only_well_beyond_its_range(rng):
    def table(numbers, more=0):
        rows = days(rng, numbers, rows=100)[["when"]]
        return rows.assign(
            temp=rng.normal(more, 2, len(numbers)).repeat(100) + rng.normal(size=len(rows))
        )

    detector = fa.ZScore().fit(table(range(30)))
    assert sum(bool(drifted(detector, table([number]))) for number in range(30, 230)) <= 2
    assert drifted(detector, table([30], more=15)) == ["temp"]


def test_a_clock_that_has_changed_its_type_is_passed_over(month, rng):
    detector = fa.Hotelling().fit(month)
    assert not failed(detector, (batch := day(rng, 40)).assign(when=[[1]] * len(batch)))
    assert "may be stale" in failed(fit(month), batch[:0], "stale>1d")[0]


def test_volume_fails_on_the_gaps_of_a_series(rng):
    rows = pd.DataFrame({"when": pd.date_range(START, periods=120), "x": rng.normal(size=120)})
    monitor = fa.Monitor("when").fit(rows[:90])
    assert not failed(monitor, rows[90:], "volume")
    assert failed(monitor, rows[90:].drop(100), "volume")[0].startswith("Rows are missing. From")
    assert failed(fa.Monitor("when"), rows.drop(100), "volume")


def test_far_more_flags_than_usual_fail_whatever_the_limit_is_now(model, rng):
    batch = day(rng, 40)
    batch.loc[::8, "delay"] = 500
    for detector in (model, model.with_alpha(0.3)):
        assert not failed(detector, day(rng, 41), "flagged")
        (why,) = failed(detector, batch, "flagged")
        assert "% of the rows were flagged, against " in why and why.endswith("on 30 earlier days.")
    assert not failed(model, batch[:3], "flagged")


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
@pytest.mark.parametrize("form", ["naive", "zoned", "text", "text with offset"])
def test_stale_goes_by_the_newest_row(model, rng, form, zone, monkeypatch, request):
    monkeypatch.setenv("TZ", zone)
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    time.tzset()
    newest = datetime.now(UTC if form in ("zoned", "text with offset") else None)
    times = [newest - timedelta(hours=hours) for hours in (90, 40, 70)]
    batch = day(rng, 0, 3).assign(when=[*map(str, times)] if "text" in form else times)
    assert not failed(model, batch, "stale>41h") and not failed(fa.ZScore(), batch, "stale>2d")
    assert failed(model, batch, "stale>36h") == ["when: the newest row is 40h old, more than 36h."]


def test_a_batch_without_times_is_stale(model, rng):
    assert (
        "No row has a time in when" in failed(model, day(rng, 0).assign(when=pd.NaT), "stale>1w")[0]
    )


def test_a_check_that_the_model_cannot_judge_says_what_to_give(month, tmp_path):
    rows = month[["km", "delay"]]
    old, old_rows = fa.load(FORMAT_2 / "zscore.model"), FORMAT_2 / "rows.parquet"
    for detector, data, check, remedy in [
        (fit(rows), rows, "volume", "seven or more files"),
        (fit(rows), rows, "stale>36h", "column of dates"),
        (fit(month, exclude=["when"]), month.drop(columns="when"), "stale>36h", "'when'"),
        (fa.ZScore(), month, "volume", "--model"),
        (fa.ZScore(), month, "flagged", "--model"),
        (old, old_rows, "volume", "batch="),
        (old, old_rows, "flagged", "flagged>5%"),
    ]:
        with pytest.raises(fa.FastanomError, match=remedy):
            fa.score(data, tmp_path / "out.csv", detector, fail_on=check)
    assert not list(tmp_path.iterdir())


def test_an_allowed_column_is_reported_and_fails_nothing(model, rng):
    batch = day(rng, 40).eval("km = km * 9")
    assert fa.score(batch, None, model, fail_on="drift", allow_drift=["km"]).drift == ["km"]
    assert failed(model, batch, "drift", allow_drift="delay")
    with pytest.raises(fa.FastanomError, match="kms"):
        fa.score(batch, None, model, allow_drift=["kms"])


@pytest.mark.parametrize(
    "form",
    [
        lambda when: when.dt.date,
        lambda when: when.dt.strftime("%d/%m/%Y %H:%M"),
        lambda when: when.dt.tz_localize("America/New_York").dt.tz_convert("UTC"),
    ],
)
@pytest.mark.parametrize("role", ["input", "exclude", "keep", "not prepared", "monitor"])
def test_the_clock_is_found_in_any_form_and_role(month, form, role):
    table = month.assign(when=form(month["when"]))
    detector = fa.ZScore(prepare=role != "not prepared")
    if role == "monitor":
        detector = fa.Monitor("when", period=None).fit(table)
    else:
        fa.score(table, None, detector, **{role: ["when"]} if role in ("exclude", "keep") else {})
    assert (detector.batches_["unit"], detector.batches_["count"]) == ("day", 30)
    assert role == "monitor" or not detector.batches_["failed"]  # Its flags come in runs.
    sizes, volume = (
        month.groupby(month["when"].dt.date).size(),
        detector.model_.profile.history.volume,
    )
    assert (volume.fewest, volume.most) == (sizes.min(), sizes.max())
    last = table[month["when"] >= "2024-01-28"]
    assert role == "monitor" or not failed(detector, last, "drift,volume")


def test_the_clock_is_not_a_birthday_nor_the_month(rng):
    table = days(rng, range(70), rows=60)
    table.insert(0, "born", START - pd.to_timedelta(rng.integers(7000, 30_000, len(table)), "D"))
    table.insert(0, "period", table["when"].dt.to_period("M").dt.start_time)
    table.insert(0, "returned", table["when"].where(rng.random(len(table)) < 0.01))
    for rows in (table, table.sample(frac=1, random_state=0).drop(columns="period")):
        assert fa.ZScore().fit(rows).batches_["count"] == 70


def test_files_are_the_batches_without_a_clock(rng, tmp_path):
    def write(folder, count):
        (tmp_path / folder).mkdir()
        for number in range(count):
            rows = day(rng, number, 30 if number == 3 else None)
            rows["when"] = START - pd.to_timedelta(rng.integers(7000, 30_000, len(rows)), "D")
            rows.to_csv(tmp_path / folder / f"{number}.csv", index=False)
        return tmp_path / folder

    detector = fit(write("eight", 8))
    assert (detector.batches_["unit"], detector.batches_["count"]) == ("file", 8)
    assert "has 30 rows" in detector.batches_["failed"][str(tmp_path / "eight" / "3.csv")]
    assert not failed(detector, write("three", 3), "volume")
    assert failed(detector, tmp_path / "eight" / "3.csv", "volume")
    assert fit(tmp_path / "three", exclude=["when"], batch="file").batches_["count"] == 3


def test_batch_names_the_unit(month):
    assert fit(month, batch="hour").batches_["count"] == 30 * 16
    assert fit(month[month["when"] < "2024-01-29"], batch="week").batches_["count"] == 4
    assert fit(month[month["when"] < "2024-01-07"]).batches_ is None
    for rows, batch, cause in [
        (month, "month", "no batch 'month'"),
        (month, "file", "at least two"),
        (month[:100], "day", "at least two"),
        (month[["km"]], "day", "needs a column of dates"),
    ]:
        with pytest.raises(fa.FastanomError, match=cause):
            fit(rows, batch=batch)


def test_stray_dates_and_a_day_that_is_not_whole_are_no_batches(month, rng):
    table = pd.concat([days(rng, [-900, -500, -3], rows=2), month, day(rng, 30)[:200]])
    assert fit(table).batches_ == {"unit": "day", "count": 30, "failed": {}}
    shrunk = pd.concat([month, days(rng, range(30, 50), rows=200)])
    assert not failed(fit(shrunk), day(rng, 50, 200), "volume")


def test_the_fit_names_its_own_broken_days_and_they_do_not_blind_it(month, rng, cli, tmp_path):
    table, dates = month.copy(), month["when"].dt.day
    table.loc[dates == 9, "km"] = np.nan
    table.loc[dates == 12, "km"] *= 1.5
    table[(dates != 20) | (table.index % 7 == 0)].to_parquet(path := tmp_path / "month.parquet")
    command = ["fit", path, "-o", model := tmp_path / "model", "--method", "zscore"]
    found = json.loads(cli(*command, "--batch", "day", "--json").stdout)["batches"]["failed"]
    assert [*found] == ["2024-01-09", "2024-01-12", "2024-01-20"]
    assert found["2024-01-09"] == "km is blank in 100% of rows, against 0% on 29 other days."
    assert "30 days. Judged by the others, 3 would have failed." in cli(*command).stdout

    day(rng, 40).assign(km=np.nan).to_parquet(path)
    cli("score", path, "--model", model, "--fail-on", "drift,volume", status=3)
    cli("score", path, "--model", model, "--fail-on", "drift,volume", "--allow-drift", "km")


def test_a_fit_in_parts_has_the_history_of_one_fit(month):
    whole, parts = fa.Hotelling().fit(month), fa.Hotelling().partial_fit(month[:5000])
    parts.partial_fit(month[5000:9000]).merge(fa.Hotelling().fit(month[9000:]))
    assert parts.model_.profile.history.volume == whole.model_.profile.history.volume
    assert parts.partial_fit(month.drop(columns="when")).batches_ is None


def test_ten_years_of_hourly_batches_make_a_small_model_that_knows_the_hours(rng, tmp_path):
    def hours(numbers, rows):
        numbers = np.repeat(numbers, rows)
        load = rng.normal(2 * np.sin(numbers * np.pi / 12))
        return {"when": numbers.astype("M8[h]").astype("M8[s]"), "load": load}

    detector = fa.ZScore(batch="hour").fit(hours(np.arange(87_600), 20))
    detector.save(tmp_path / "model")
    assert detector.batches_["count"] == 87_600
    assert (tmp_path / "model").stat().st_size < 1e6
    assert not any(failed(detector, hours([90_000 + hour], 20)) for hour in range(24))
    assert not any(drifted(detector, hours([90_000 + hour], 500)) for hour in range(24))
    broken = hours([90_000], 20)
    assert drifted(detector, broken | {"load": broken["load"] + 273}) == ["load"]


@pytest.mark.parametrize(("months", "most"), [(1, 0.05), (3, 0.02)])
def test_few_real_nights_stop_and_each_planted_fault_does(real_data, months, most):
    training, later = quality_nights.split(real_data / "flights.parquet", months)
    detector = fa.fit(training)
    stopped = [bool(failed(detector, rows, "drift,volume,empty")) for rows in later.values()]
    assert np.mean(stopped) <= most
    for fault in quality_nights.FAULTS["flights"].values():
        assert quality_nights.is_caught(detector, later["2013-05-14"], fault)


@pytest.mark.parametrize("method", ["zscore", "auto"])
def test_a_model_of_format_2_keeps_its_check(method):
    detector, rows = (
        fa.load(FORMAT_2 / f"{method}.model"),
        pd.read_parquet(FORMAT_2 / "rows.parquet"),
    )
    name = next(name for name in detector.feature_names_in_ if rows[name].dtype == float)
    assert detector.batches_ is None and name not in drifted(detector, rows)
    assert name in drifted(detector, rows.assign(**{name: rows[name] + 1000}))
