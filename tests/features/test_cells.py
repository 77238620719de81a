"""One plainly wrong cell is flagged and named. Each case runs on several seeds."""

import os
import re

import numpy as np
import pandas as pd
import pytest

import fastanom as fa

ROWS, WRONG = 2000, 9
SEEDS = range(int(os.environ.get("FASTANOM_SEEDS", "3")))


def table(rng, columns, others=2):
    rows = len(next(iter(columns.values())))
    return pd.DataFrame(columns | {f"n{at}": rng.normal(size=rows) for at in range(others)})


def own_results(frame, tmp_path, detector=None):
    fa.score(frame, tmp_path / "out.parquet", detector, explain=3)
    return pd.read_parquet(tmp_path / "out.parquet")


def amounts(rng):
    return table(rng, {"x": rng.lognormal(4, 0.6, ROWS).round(2)})


def ages(rng):
    skewed = {f"s{at}": rng.lognormal(size=ROWS) for at in range(10)}
    return table(rng, {"x": rng.normal(42, 12, ROWS).round()} | skewed)


def houses(rng):
    kinds = (rng.lognormal, rng.poisson, lambda size: rng.choice([*"abc"], size), rng.normal)
    others = {f"c{at}": kinds[at % 4](size=ROWS) for at in range(77)}
    return table(rng, {"x": (2010 - rng.gamma(2, 18, ROWS)).round()} | others)


def products(count):
    def make(rng):
        which = rng.integers(count, size=ROWS) * (np.arange(ROWS) != WRONG)
        prices = np.geomspace(100, 1000, count)[which] * rng.normal(1, 0.05, ROWS)
        names = np.array(["pen", *(f"laptop {at}" for at in range(1, count))])
        return table(rng, {"product": names[which], "x": prices.round(2)})

    return make


def currencies(rng):
    which = rng.integers(5, size=ROWS) * (np.arange(ROWS) != WRONG)
    countries, money = ["DE", "FR", "US", "GB", "JP"], ["EUR", "EUR", "USD", "GBP", "JPY"]
    return table(rng, {"country": np.take(countries, which), "x": np.take(money, which)})


def dates(rng):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(366, size=ROWS), "D")
    return table(rng, {"x": days})


def trips(rng):
    start = pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(30 * 86_400, size=ROWS), "s")
    minutes = rng.uniform(5, 25, ROWS)
    end = start + pd.to_timedelta((60 * minutes).round(), "s")
    return table(rng, {"start": start, "x": end, "km": minutes * rng.normal(0.4, 0.05, ROWS)})


def fares(rng):
    fare = rng.lognormal(2.4, 0.5, ROWS).round(1)
    tip = (fare * rng.uniform(0.1, 0.25, ROWS) * (rng.random(ROWS) < 0.7)).round(2)
    return table(rng, {"x": fare, "tip": tip * (np.arange(ROWS) != WRONG)})


CASES = {
    "negated": (amounts, lambda frame: -frame.x[WRONG], r"x is -[\d.]+; it is usually"),
    "zero": (amounts, lambda _: 0, "x is 0; it is usually"),
    "age": (ages, lambda _: 150, "x is 150; it is usually"),
    "year in a wide table": (houses, lambda _: 2207, "x is 2,207; it is usually"),
    "pen": (products(2), lambda _: 1000, r"x is 1,000; with this product, about (99|10\d)"),
    "pen of 30": (products(30), lambda _: 1000, r"x is 1,000; with this product, about (9|10)\d"),
    "currency": (currencies, lambda _: "USD", "x is USD; with this country, EUR is expected."),
    "1970": (dates, lambda _: pd.Timestamp("1970-01-01"), "x is 1970-01-01; in training it ran"),
    "2034": (dates, lambda _: pd.Timestamp("2034-05-06"), "x is 2034-05-06; in training it ran"),
    "end first": (trips, lambda frame: frame.start[WRONG] - pd.Timedelta("10min"), "x is .* start"),
    "fare": (fares, lambda _: -4.5, "x is -4.5; it is usually"),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("make", "wrong", "why"), CASES.values(), ids=CASES)
def test_a_wrong_cell_is_flagged_and_named(make, wrong, why, seed, tmp_path):
    fa.Auto().fit(make(np.random.default_rng(seed + 1000))).save(tmp_path / "model")
    frame = make(np.random.default_rng(seed))
    frame.loc[WRONG, "x"] = wrong(frame)
    for detector in (None, fa.load(tmp_path / "model")):
        results = own_results(frame, tmp_path, detector)
        assert re.match(why, str(results.why[WRONG]))
        assert results.is_anomaly.mean() < 0.025


@pytest.mark.parametrize(
    "make", [lambda: fa.Auto(by="site"), lambda: fa.Auto(clean=True), fa.Guided]
)
@pytest.mark.parametrize("case", ["negated", "pen of 30", "currency", "2034"])
def test_also_with_groups_clean_rows_and_blanks(case, make, rng):
    def draw():
        frame = CASES[case][0](rng).assign(site=rng.choice([*"ab"], ROWS))
        return frame.assign(n0=frame.n0.mask(np.arange(ROWS) % 3 == 0))

    detector, frame = make().fit(draw()), draw()
    frame.loc[WRONG, "x"] = CASES[case][1](frame)
    assert detector.annotate(frame).reason_1[WRONG] == "x"


@pytest.mark.parametrize("seed", SEEDS)
def test_weights_in_pounds(seed):
    frame = table(rng := np.random.default_rng(seed), {"kg": rng.normal(20, 3, ROWS)}, others=17)
    frame.loc[:59, "kg"] *= 2.2
    assert (fa.Auto().fit_predict(frame)[:60] < 0).mean() > 0.85


@pytest.mark.parametrize("seed", SEEDS)
def test_misspelt_towns_get_their_common_spelling(seed, tmp_path):
    rng = np.random.default_rng(seed)
    names = ["".join(rng.choice([*"abcdefghiklmnoprstu"], 7)).title() for _ in range(40)]
    right = np.sort(np.repeat(names, 25))
    towns, rows = right.astype(object), rng.choice(1000, 30, replace=False)
    for row, at in zip(rows, rng.integers(1, 6, 30), strict=True):
        towns[row] = (
            towns[row][:at] + ["", "z", "z" + towns[row][at]][row % 3] + towns[row][at + 1 :]
        )
    results = own_results(table(rng, {"town": towns}), tmp_path).iloc[rows]
    assert results.is_anomaly.all()
    assert (results.expected_1 == right[rows]).mean() > 0.9
    assert results.why.str.contains("the common spelling is").mean() > 0.9


def test_codes_that_are_a_letter_apart_are_no_misspellings(rng):
    planes = ["".join(own) for own in rng.choice([*"ABC"], (400, 6))]
    frame = table(rng, {"plane": np.take(planes, rng.zipf(1.3, 4000) % 400)})
    assert not any("spelling" in row["why"] for row in fa.score(frame).top)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_trip_over_midnight_is_ordinary(seed):
    frame = trips(np.random.default_rng(seed))
    assert (fa.Auto().fit_predict(frame)[frame.start.dt.day != frame.x.dt.day] < 0).mean() < 0.25


@pytest.mark.parametrize("seed", SEEDS)
def test_zeros_are_blamed_and_not_what_they_predict(seed, tmp_path):
    size = (rng := np.random.default_rng(seed)).lognormal(1.7, 0.2, ROWS)
    sides = {name: size * rng.normal(1, 0.01, ROWS) * (np.arange(ROWS) != WRONG) for name in "xyz"}
    frame = table(rng, {"weight": size**3 * rng.normal(1, 0.02, ROWS)} | sides)
    assert own_results(frame, tmp_path).reason_1[WRONG] in {*"xyz"}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_gross_value_stands_apart_from_many_small_errors(seed):
    x = (rng := np.random.default_rng(seed)).normal(6, 1, 20_000)
    y = x + rng.normal(0, 0.05, 20_000)
    y[100:299] += 0.3 * rng.standard_t(1.5, 199).clip(-30, 30)
    y[WRONG] *= 10
    assert fa.Auto(threshold="apart").fit_predict(table(rng, {"x": x, "y": y}))[WRONG] < 0


@pytest.mark.parametrize("seed", SEEDS)
def test_a_harmless_level_adds_no_flags(seed):
    kinds = (rng := np.random.default_rng(seed)).choice([*"abc"], ROWS, p=[0.6, 0.385, 0.015])
    assert fa.score(table(rng, {"kind": kinds})).flagged_rate < 0.012


@pytest.mark.parametrize("make", [amounts, ages, currencies, trips, products(30)])
def test_alpha_holds_for_new_rows(make):
    def rate(seed):
        training, later = (make(np.random.default_rng([seed, own])) for own in (0, 1))
        return np.mean(fa.Auto(alpha=0.02).fit(training).predict(later) < 0)

    assert np.mean([*map(rate, range(6))]) == pytest.approx(0.02, abs=0.005)


def test_a_stated_range_was_seen_and_an_estimate_is_rounded(rng):
    paid = np.append(np.full(300, 1000.0), (0.32 + rng.exponential(150, 1700)).round(2))
    frame = table(rng, {"vendor": np.repeat(["rent", "shop"], [300, 1700]), "paid": paid})
    today = frame.iloc[[0, -1]].assign(paid=1e6)
    fixed, varied = (found := fa.Auto(by="vendor").fit(frame).annotate(today)).why
    assert fixed == "paid is 1,000,000; vendor rent usually has 1,000."
    assert {*map(float, re.findall(r"([\d.]+) to ([\d.]+)\.$", varied)[0])} <= {*paid}
    assert (found.expected_1 == found.expected_1.round(2)).all()


def test_the_longest_delay_of_the_flights_is_named_first(real_data):
    top = fa.score(real_data / "flights.parquet").top
    assert next(row for row in top if row["row"] == 7072)["why"].startswith("dep_delay is 1,301;")
    assert not any(re.search(r"is (\S+); .*about \1 is", row["why"]) for row in top)


def test_the_command_names_planted_errors_in_a_real_csv_file(real_data, cli, tmp_path):
    frame = pd.read_parquet(real_data / "wrong_cells/taxis.parquet")
    frame.drop(columns=["wrong_column", "wrong_kind"]).to_csv(tmp_path / "taxis.csv", index=False)
    cli("score", tmp_path / "taxis.csv", "--explain", 1, "-o", tmp_path / "out.parquet")
    planted = pd.read_parquet(tmp_path / "out.parquet").join(frame).dropna(subset="wrong_kind")
    assert planted.is_anomaly.mean() > 0.9
    assert (planted.reason_1 == planted.wrong_column).mean() > 0.8


def test_a_sum_that_holds_to_the_cent_is_held_to_that(rng):
    net = rng.lognormal(5, 1, 3000).round(2)
    frame = pd.DataFrame({"net": net, "tax": (net * 0.19).round(2)})
    frame["total"] = (frame.net + frame.tax).round(2)
    detector, right = fa.Auto().fit(frame), frame.total[0]
    assert (detector.predict(frame.assign(total=frame.total + 10)[:50]) < 0).all()
    why = detector.annotate(frame.assign(total=-frame.total)[:1]).why[0]
    stated = float(why.split("about ")[1].split()[0].replace(",", ""))
    assert stated == pytest.approx(right, abs=0.02)


def test_a_key_with_few_rows_to_each_level_decides_a_label(rng):
    """Each wrong row shares its customer with another, which must not excuse it."""
    customers = np.tile(np.arange(1500), 13)
    towns = np.array(["Bonn", "Lyon", "Graz", "Oslo"])
    places = rng.integers(4, size=1500)[customers]
    places[wrong := np.r_[:20, 1500:1520]] += 1
    frame = pd.DataFrame({"customer": customers.astype(str), "town": towns[places % 4]})
    frame["x"] = rng.normal(size=len(frame))
    assert np.mean(fa.Auto().fit_predict(frame)[wrong] < 0) > 0.9


def test_a_negative_amount_is_found_among_a_few_positive_ones_and_many_zeros(rng):
    frame = pd.DataFrame({"x": rng.normal(size=400), "bonus": 0.0})
    frame.loc[:39, "bonus"], frame.loc[99, "bonus"] = rng.uniform(200, 3000, 40), -1500
    assert fa.Auto().fit_predict(frame)[99] < 0


def test_a_new_level_passes_no_conventional_limit(rng):
    frame = pd.DataFrame({"kind": rng.choice(["north", "south"], 20_000)})
    assert fa.ZScore(prepare=True).fit(frame).predict(pd.DataFrame({"kind": ["up"]}))[0] < 0
