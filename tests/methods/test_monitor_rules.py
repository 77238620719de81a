"""Kinds of series that each need one of the rules in Monitor's fit, judged by rates."""

import numpy as np
import pandas as pd
import pytest

import fastanom as fa
from tests.methods.test_monitor import flags, series


def rates(frames, rows, size=5, **params):
    """Fit on the first rows. The share of the later ones flagged, and of spikes in `a` found."""
    found = []
    for frame in frames:
        monitor, later = fa.Monitor("t", **params).fit(frame[:rows]), frame[rows:]
        spikes = np.arange(len(later)) % 47 == 30
        spiked = flags(monitor, later.assign(a=later.a + size * spikes))
        found.append((flags(monitor, later).mean(), spiked[spikes].mean()))
    return np.mean(found, axis=0)


def fleet(count, rows, **shape):
    parts = [series(rows, seed=k, **shape).assign(k=k) for k in range(count)]
    return pd.concat(parts).sort_values("t", kind="stable", ignore_index=True)


def test_many_columns_of_few_rows():
    frames = [series(500, ["a", *map(str, range(19))], carry=0.5, seed=seed) for seed in range(6)]
    flagged, found = rates(frames, 100, size=7)
    assert flagged < 0.03
    assert found > 0.8


def test_short_series_share_their_cycle_and_their_lags():
    flagged, found = rates([fleet(60, 100, columns="ab", carry=0.6, daily=1.5)], 60 * 50, by="k")
    assert flagged < 0.02
    assert found > 0.85


def test_two_days_of_many_series_show_their_common_cycle():
    flagged, found = rates([fleet(60, 100, columns="a", carry=0, daily=3)], 3000, size=4, by="k")
    assert flagged < 0.02
    assert found > 0.38


def test_a_dozen_rows_lean_on_the_other_series():
    assert rates([fleet(100, 40, columns="a", carry=0.8)], 1200, by="k")[0] < 0.02


def test_more_columns_than_rows():
    frames = [series(130, ["a", *map(str, range(39))], carry=0, seed=seed) for seed in range(3)]
    assert rates(frames, 35)[0] < 0.06


def test_a_spread_that_follows_the_hour():
    frame = series(2000, "a", carry=0)
    frame["a"] *= np.where(frame.t.dt.hour < 12, 0, 3)
    flagged, found = rates([frame], 1000, size=4)
    assert flagged < 0.02
    assert found > 0.4


def test_a_weak_weekly_pattern_in_fine_steps():
    frame = series(1440 * 21, "a", carry=0, step="min")
    frame["a"] += 1.5 * (frame.t.dt.day_of_week > 4)
    flagged, found = rates([frame], 1440 * 14, size=4.5)
    assert flagged < 0.03
    assert found > 0.75


def test_noise_is_seldom_taken_for_a_cycle_or_a_trend():
    models = [fa.Monitor("t").fit(series(400, "a", carry=0.8, seed=seed)) for seed in range(40)]
    assert sum(monitor.details()["period"] is not None for monitor in models) <= 2
    assert sum(monitor.model_.scorer.forecaster.baseline.slope.any() for monitor in models) <= 2


def test_frequent_spikes_in_training_stand_apart():
    frames = [series(1500, carry=0.8, seed=seed) for seed in range(3)]
    for frame in frames:
        frame.loc[(frame.index % 31 == 30) & (frame.index < 1000), "a"] += 7
    assert rates(frames, 1000, size=4)[1] > 0.7


def test_a_walk_is_judged_roughly_long_after_its_training():
    frames = [series(400, "a", carry=0, seed=seed).eval("a = a.cumsum()") for seed in range(30)]
    models = [fa.Monitor("t").fit(frame[:100]) for frame in frames]
    assert np.mean([flags(m, frame[-1:]) for m, frame in zip(models, frames, strict=True)]) < 0.15
    assert np.mean([flags(monitor, frames[0][-1:].assign(a=500)) for monitor in models]) > 0.9


def test_a_value_after_blanks_is_no_momentum():
    frame = series(3000, "a", carry=0.9).eval("a = a.cumsum()")
    monitor, later = fa.Monitor("t").fit(frame[:1000]), frame[1000:]
    scores = monitor.anomaly_score(later.assign(a=later.a.mask(later.index % 40 < 30)))
    assert scores[later.index % 40 == 31].max() < monitor.threshold_


@pytest.mark.parametrize(
    ("draw", "is_logged"),
    [
        (lambda rng: rng.lognormal(3, 0.7, 200), True),
        (lambda rng: rng.poisson(3, 200) + 1, False),
        (lambda rng: np.abs(rng.normal(2, 1, 200)) * (rng.random(200) > 0.03), False),
        (lambda rng: 100 + rng.normal(size=200).cumsum() * 3, False),
    ],
    ids=["skewed", "small counts", "a few zeros", "walk"],
)
def test_only_clearly_skewed_errors_get_a_log_scale(rng, draw, is_logged):
    models = [fa.Monitor("t").fit({"t": np.arange(200), "x": draw(rng)}) for _ in range(20)]
    logged = np.mean([len(monitor.model_.encoder.transforms) for monitor in models])
    assert logged == pytest.approx(int(is_logged), abs=0.1)


def test_steps_that_vary_make_no_regular_series(rng):
    steps = rng.choice([1, 0.4, 0.2, 0.1], 900, p=[0.55, 0.15, 0.15, 0.15])
    steps[800] = 2
    frame = pd.DataFrame({"t": steps.cumsum(), "x": rng.normal(size=900)})
    assert not fa.score(frame, None, fa.Monitor("t", None)).gaps


def test_a_common_value_is_never_stuck(rng):
    frame = series(3000, "a", carry=0).eval("a = a.clip(-9, 0)")
    frame.loc[2500:2600, "a"] = 0
    frame.loc[2700:2800, "a"] = -0.5
    found = fa.score(frame[2000:], None, fa.Monitor("t").fit(frame[:2000])).incidents
    assert [one["why"] for one in found if one["kind"] == "stuck"] == ["a is stuck at -0.5"]
