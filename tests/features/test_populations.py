"""A far part of a column is flagged if it is small, and named if it is large. It hides nothing."""

import numpy as np
import pandas as pd
import pytest

import fastanom as fa
from tests.features.test_cells import ROWS, SEEDS, table

LAST = ROWS - 1


def populations(summary):
    return [own for own in summary.findings if own["kind"] == "population"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("share", [0.01, 0.05, 0.099, 0.101, 0.15, 0.4])
@pytest.mark.parametrize(
    "change", [lambda x: 0 * x, lambda x: 0 * x + 999.9, lambda x: x * 1000, lambda x: x / 2.2]
)
def test_no_share_of_far_values_hides_another(change, share, seed):
    frame = table(rng := np.random.default_rng(seed), {"x": rng.normal(400, 10, ROWS)})
    far = np.arange(ROWS) < share * ROWS
    frame.loc[far, "x"] = change(frame.x[far])
    frame.loc[LAST, "x"], frame.loc[LAST - 1, "n0"] = 600, 20
    flags = fa.Auto().fit_predict(frame.sample(frac=1, random_state=seed).sort_index()) < 0
    assert flags[-2:].all()
    assert flags[far].all() if share < 0.1 else flags.mean() < 0.02


@pytest.mark.parametrize("mark", [0, 999.9, 65535])
def test_a_point_mass_is_named_once_and_is_no_blank(mark, rng):
    frame = table(rng, {"x": rng.normal(400, 10, ROWS), "y": rng.normal(300, 5, ROWS)})
    frame.loc[::7, ["x", "y"]] = mark
    (found,) = populations(summary := fa.score(frame))
    assert found["why"].startswith(f"x is {mark} in 14% of the training rows")
    assert "'y'" in found["why"]
    assert (summary.missing, summary.unscored) == ({}, 0)
    assert fa.score(frame[["x"]]).unscored == 0


@pytest.mark.parametrize("make", [fa.Auto, lambda: fa.Auto(by="site"), lambda: fa.Monitor("step")])
@pytest.mark.parametrize(("mark", "share"), [(-9999, 0.07), (-999.9, 0.2), (9999, 0.6)])
def test_placeholders_in_several_columns_hide_nothing(rng, tmp_path, make, mark, share):
    columns = {name: rng.normal(20, 5, 3000).astype(np.float32) for name in "abc"}
    for name in "ab":
        columns[name][rng.random(3000) < share] = mark
    columns["c"][5], columns["a"][900] = 90, 500
    columns |= {"step": np.arange(3000), "site": rng.integers(1, 3, 3000)}
    make().fit(columns).save(tmp_path / "model")
    summary = fa.score(columns, None, fa.load(tmp_path / "model"))
    assert {row["row"] for row in summary.top[:2] if row["is_anomaly"]} == {5, 900}
    assert summary.flagged < 90


@pytest.mark.parametrize("by", ["unit", None])
def test_a_fridge_as_cold_as_a_freezer(by, rng):
    is_freezer = np.arange(ROWS) % 20 < 3
    temperature = np.where(is_freezer, -18, rng.normal(4, 0.5, ROWS))
    temperature[LAST] = -18
    frame = table(rng, {"unit": np.where(is_freezer, "freezer", "fridge"), "x": temperature})
    summary = fa.score(frame, None, fa.Auto(by=by))
    assert (summary.top[0]["row"], summary.top[0]["reasons"][0]["column"]) == (LAST, "x")
    assert len(populations(summary)) == (by is None)


@pytest.mark.parametrize("seed", SEEDS)
def test_impossible_zeros_are_all_flagged(seed):
    frame = table(rng := np.random.default_rng(seed), {"x": rng.normal(72, 12, 768).round()})
    frame.loc[:34, "x"] = 0
    assert (fa.Auto().fit_predict(frame)[:35] < 0).all()


@pytest.mark.parametrize("share", [0.03, 0.08, 0.12, 0.3])
@pytest.mark.parametrize("parts", [1, 4])
def test_every_way_to_fit_masks_gross_cells(share, parts, rng):
    frame = table(rng, {"x": np.where(rng.random(ROWS) < share, -9999, rng.normal(size=ROWS))})
    frame.loc[:9, "x"] = 20
    detector = fa.Hotelling(prepare=True)
    for part in np.array_split(np.arange(ROWS), parts):
        (detector.partial_fit if parts > 1 else detector.fit)(frame.iloc[part])
    assert (detector.predict(frame[:10]) < 0).all()
    assert detector.covariance_[0, 0] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("rows", [1, 2])
def test_a_tiny_group_is_judged_against_the_others(rows, seed):
    vendors = (rng := np.random.default_rng(seed)).integers(100, size=ROWS)
    paid = rng.lognormal(5.5, 0.5, 100)[vendors] * rng.lognormal(0, 0.3, ROWS)
    vendors[:rows], paid[:rows] = 777, 1e9
    flags = fa.Auto(by="vendor").fit_predict(table(rng, {"vendor": vendors, "paid": paid}))
    assert (flags[:rows] < 0).all()


def test_the_largest_payment_is_flagged_however_wide_its_vendor(real_data):
    payments = pd.read_parquet(real_data / "corporate_payment.parquet")
    assert fa.Auto(by="VendorNum").fit_predict(payments)[payments.Amount.argmax()] < 0
