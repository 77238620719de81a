"""Monitor's kernels against NumPy, pandas and a naive twin."""

from itertools import groupby

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastanom.kernels.monitor import times
from fastanom.kernels.monitor.baseline import Baseline, sum_by_slot
from fastanom.kernels.monitor.forecast import Dynamics
from fastanom.kernels.monitor.records import Limits, Readings
from fastanom.methods.monitor import season
from fastanom.methods.monitor.follower import Follower, Forecaster
from fastanom.methods.monitor.readings import padded, pick, quantiles, take
from tests.naive import monitor as naive

SERIES, SLOTS = 3, 6


def steps_of(series, clock, daylight_saving=False):
    elapsed, ordinals = np.empty(len(clock)), np.empty(len(clock), np.int64)
    state = np.full(series.max() + 1, np.nan), np.zeros(series.max() + 1, np.int64)
    return (
        times.measure_steps(series, clock, daylight_saving, *state, elapsed, ordinals),
        elapsed,
        ordinals,
    )


def readings(rng, values):
    series = rng.integers(SERIES, size=len(values))
    clock = rng.choice([0, 1, 2, 40], len(values), p=[0.1, 0.8, 0.09, 0.01]).cumsum() * 1.0
    _, elapsed, ordinals = steps_of(series, clock)
    return Readings(padded(values), series, clock, elapsed, elapsed, ordinals)


def forecaster(rng, width, trend=False):
    def whitener():
        mixing = 0.3 * rng.normal(size=(width, width)) / width**0.5
        return np.eye(width) + (mixing + mixing.T) / 2

    def positive(*shape):
        return rng.uniform(0.6, 1.2, shape)

    level = 0.3 * rng.normal(size=(SERIES, SLOTS, width))
    baseline = Baseline(level, positive(SERIES, width), positive(SLOTS, width), 1.3, 50.0)
    growth = np.stack([positive(SERIES, width), 0.3 * positive(SERIES, width)], axis=1)
    baseline = baseline._replace(growth=growth)
    if trend:
        slope, blur = 1e-3 * positive(2, SERIES, width)
        baseline = baseline._replace(middle=100 * positive(SERIES), slope=slope, blur=blur)
    own, cross = 0.3 * rng.random((SERIES, 2, width)), 0.05 * rng.normal(size=(2, width, width))
    dynamics = Dynamics(
        own, positive(SERIES, width), cross, np.array([whitener() for _ in range(3)])
    )
    never = np.full(SERIES, np.inf), np.full((SERIES, width), np.inf)
    scaling = np.array([1.0, 2.0, 1.5]), np.array([30.0, 3.0, 2.0])
    limits = Limits(1.0 * width, 20.0 + 5 * width, *scaling, 0.0, 3 * positive(SERIES), *never)
    # The twin does not say how a trend bears on a column whose lags were guessed.
    return Forecaster(
        baseline,
        dynamics,
        limits._replace(wild=np.inf if trend else 3.0, spike_cap=2.0, hindsight=0.8),
    )


@pytest.mark.parametrize("width", [1, 3, 8, 11])
@pytest.mark.parametrize(("spoilt", "trend"), [(False, False), (False, True), (True, False)])
def test_the_statistics_are_those_of_the_naive_twin(rng, width, spoilt, trend):
    values = rng.normal(size=(600, width)) * 0.5
    if spoilt:
        values[:, 1:][rng.random((600, width - 1)) < 0.15] = np.nan
        values[rng.integers(600, size=10), 0] = 40
        values[300:330, 0] += 15
    model, rows = forecaster(rng, width, trend), readings(rng, values)
    found = Follower(model, jobs=2).follow(rows, statistics=True)
    # The twin does not say in which direction a column with guessed lags enters the window.
    compared = [0, 2, 3] if spoilt else [0, 1, 2, 3]
    for series in range(SERIES):
        own = rows.series == series
        twin = naive.follow(model, series, values[own], rows.clock[own], rows.elapsed[own])
        assert_allclose(found.statistics[own][:, compared], twin[:, compared], rtol=1e-5, atol=1e-7)
    windows = model.limits.offsets + model.limits.gains * found.statistics[:, 1:]
    assert_allclose(found.scores, np.maximum(found.statistics[:, 0], windows.max(axis=1)))


@given(st.integers(0, 2**32), st.integers(1, 200), st.integers(1, 4))
def test_scores_depend_on_neither_chunks_nor_threads(seed, size, jobs):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((300, 3)) < 0.1, np.nan, rng.standard_t(2, (300, 3)))
    model, rows = forecaster(rng, 3), readings(rng, values)
    follower, chunks = Follower(model, jobs), np.array_split(np.arange(300), range(size, 300, size))
    scores = np.concatenate([follower.follow(take(rows, chunk)).scores for chunk in chunks])
    assert_array_equal(scores, Follower(model).follow(rows).scores)


def test_z_scores_and_their_sums_by_slot(rng):
    values = np.where(rng.random((500, 9)) < 0.1, np.nan, rng.normal(size=(500, 9)))
    baseline, rows = forecaster(rng, 9, trend=True).baseline, readings(rng, values)
    z = np.empty_like(values)
    for series in range(SERIES):
        own = rows.series == series
        z[own] = naive.z_scores(baseline, series, values[own], rows.clock[own])
    assert_allclose(season.z_scores(baseline, rows), z)

    found, expected = np.zeros((2, SERIES, SLOTS, 16)), np.zeros((2, SERIES, SLOTS, 9))
    sum_by_slot(season.for_kernels(baseline), *rows[:3], 2.0, rows.series, *found)
    cells = rows.series, np.rint((rows.clock - 1.3) / 50 * SLOTS).astype(int) % SLOTS
    np.add.at(expected[0], cells, np.nan_to_num(z.clip(-2, 2)))
    np.add.at(expected[1], cells, ~np.isnan(z))
    assert_allclose(found[..., :9], expected)


@given(
    st.lists(st.sampled_from([-2.0, -1.0, 0.0, 1.0, 3.0, np.inf]) | st.floats(-9, 9), min_size=1),
    st.sampled_from([0.5, 0.9]),
)
def test_a_quantile_is_the_point_nearest_to_zero_between_its_neighbours(values, share):
    low, high = (np.quantile(values, share, method=method) for method in ("lower", "higher"))
    column = np.array([*values, np.nan])[:, None]
    found = quantiles(column, np.zeros(len(column), np.int64), 2, share)
    assert_array_equal(found[:, 0], [np.clip(0, low, high), np.nan])


def test_steps_and_ordinals_are_those_of_pandas(rng):
    rows = readings(rng, np.zeros((300, 1)))
    groups = pd.Series(rows.clock).groupby(rows.series)
    assert_array_equal(rows.elapsed, groups.diff().fillna(0))
    assert_array_equal(rows.ordinals, groups.cumcount())
    assert steps_of(np.array([0, 1, 0, 1]), np.array([5.0, 2.0, 6.0, 1.0]))[0] == 3


@pytest.mark.parametrize(
    "zone", ["America/New_York", "Europe/London", "Australia/Sydney", "America/Santiago"]
)
def test_daylight_saving_leaves_the_steps_even(zone):
    stamps = pd.date_range("2023-01-01", "2024-12-31", freq="10min", tz=zone).tz_localize(None)
    clock = stamps.as_unit("s").astype("int64").to_numpy() * 1.0
    backwards, elapsed, _ = steps_of(np.zeros(len(clock), np.int64), clock, True)
    assert backwards == -1
    assert_array_equal(elapsed[1:], 600)


def test_picked_runs_are_whole_evenly_spread_and_nested(rng):
    rows = readings(rng, np.zeros((30_000, 1)))
    few, more = (pick(rows, np.array([share, 0, 1.0]), 7) for share in (0.1, 0.3))
    own = few.ordinals[few.series == 0]
    assert_array_equal(own[:700].reshape(-1, 7) % 7, np.tile(np.arange(7), (100, 1)))
    assert_allclose(np.bincount(own // 2000)[:4], 200, atol=15)
    assert {*own} < {*more.ordinals[more.series == 0]}
    assert_array_equal(np.bincount(few.series)[1:], [0, np.sum(rows.series == 2)])


def test_runs_and_pauses_are_counted_by_octave(rng):
    values = 1.0 + (rng.random((2000, 9)) < 0.2)
    steps = rng.choice([1.0, 2.0, 16.0], 2000)
    runs, pauses = np.zeros((1, 9, times.OCTAVES), np.float32), np.zeros((1, 2, times.OCTAVES))
    series = np.zeros(2000, np.int64)
    times.count_waits(padded(values), series, steps, *np.zeros((2, 1, 16)), runs, pauses)
    for column, found in zip(values.T, runs[0], strict=True):
        lengths = np.array([len([*run]) for _, run in groupby(column)])
        assert_array_equal(found, [np.sum(lengths >= 2 << k) for k in range(times.OCTAVES)])
    assert_array_equal(pauses[0, 1, [8, 9, 12]], [steps[steps == s].sum() for s in (1, 2, 16)])
    assert pauses[0, 0].sum() == 2000
