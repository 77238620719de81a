"""Units, constant and dependent columns, and other numerical trouble, for both Hotellings."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastanom as fa
from fastanom.stats.cholesky import Cholesky


@pytest.fixture(
    params=[("Hotelling", {}), ("RobustHotelling", {}), ("RobustHotelling", {"trim": 0.5})]
)
def make(request):
    name, params = request.param
    return lambda **more: getattr(fa, name)(**params, **more)


@given(st.integers(1, 150), st.integers(0, 20))
def test_the_factor_rebuilds_the_covariance_and_finds_its_rank(rank, dependent):
    rng = np.random.default_rng(rank)
    mixing = np.hstack([np.eye(rank), rng.normal(size=(rank, dependent))])
    values = (rng.normal(size=(3 * rank + 5, rank)) @ mixing)[:, rng.permutation(rank + dependent)]
    units = 10.0 ** rng.uniform(-6, 6, rank + dependent)
    covariance = fa.Moments().update(values * units).covariance
    lower, free, _ = Cholesky.of(covariance)
    assert len(free) == rank
    assert_array_equal(np.triu(lower[free], 1), 0)
    assert_allclose(lower @ lower.T / np.outer(units, units), np.cov(values.T), atol=1e-10)


def test_units_never_matter(make, rng):
    values = rng.normal(size=(5000, 2))
    detector = make().fit(values * [1e6, 1e-4])
    assert detector.anomaly_score([[0, 100e-4]]) == pytest.approx(10_000, rel=0.08)
    assert_allclose(
        detector.anomaly_score(values * [1e6, 1e-4]), make().fit_score(values), rtol=1e-8
    )


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f4", 0), ("f8", 1e8)])
def test_a_dependent_column_is_named_and_its_relation_enforced(make, rng, dtype, offset):
    a, b = (rng.normal(size=(2, 3000)) + offset).astype(dtype)
    detector = make(threshold="chi2").fit(pa.table({"a": a, "b": b, "c": a + b}))
    assert detector.rank_ == 2
    assert detector.threshold_ == pytest.approx(9.210340)
    assert "dependent on the other columns: 'c'" in detector.notes_[0]
    expected = make().fit_score(np.column_stack([a, b]))
    assert_allclose(
        detector.anomaly_score(np.column_stack([a, b, a + b])), expected, rtol=1e-4, atol=1e-6
    )
    rows = np.array([[100, 100, -100], [0, 0, 0.001], [0.5, 0.5, 1]]) + np.array([1, 1, 2]) * offset
    assert_array_equal(detector.predict(rows), [-1, -1, 1])
    assert detector.explain(rows)[1].argmax() == 2
    assert_allclose(detector.explain(rows).sum(axis=1), detector.anomaly_score(rows), rtol=1e-9)


def test_a_tight_relation_that_is_not_exact_stays_a_dimension(make, rng):
    start = 1.7e9 + 1e7 * rng.random(4000)
    detector = make().fit(np.column_stack([start, start + rng.normal(60, 10, 4000)]))
    assert detector.rank_ == 2
    assert detector.anomaly_score([[1.705e9, 1.705e9 + 160]]) == pytest.approx(100, rel=0.25)


def test_a_constant_column_adds_nothing_until_it_changes(make, rng):
    values = rng.normal(size=(500, 3))
    widened = np.insert(values, 1, 0.1, axis=1)
    detector = make().fit(widened)
    assert_allclose(detector.anomaly_score(widened), make().fit_score(values), rtol=1e-9)
    assert "Constant" in detector.notes_[0] and "'x1'" in detector.notes_[0]
    assert detector.predict([[0, np.nextafter(0.1, 1), 0, 0]]) == -1


@pytest.mark.parametrize("threshold", [None, "chi2", "moment"])
def test_all_columns_constant(make, threshold):
    assert_array_equal(
        make(threshold=threshold).fit(np.ones((30, 2))).predict([[1, 1], [1, 2]]), [1, -1]
    )


def test_fewer_rows_than_columns(make, rng):
    with pytest.raises(fa.FastanomError, match="too few rows: 5 usable rows for 8 columns"):
        make().fit(rng.normal(size=(5, 8)))


@pytest.mark.parametrize("width", [1, 2, 7])
def test_the_fewest_rows_that_can_be_fitted(make, rng, width):
    scores = make().fit_score(rng.normal(size=(width + 1, width)))
    assert_allclose(scores, scores[0], rtol=1e-6)


def test_values_too_large_to_square_are_refused(make, rng):
    with pytest.raises(fa.FastanomError, match="'x1' are too large"):
        make().fit(rng.normal(size=(200, 2)) * [1, 1e200])


def test_too_many_columns_are_refused(make):
    with pytest.raises(fa.FastanomError, match="takes up to"):
        make().fit(np.zeros((2, 5000)))


@pytest.mark.parametrize("rule", ["empirical", "chi2"])
def test_start_and_end_times_are_two_columns(make, rng, rule):
    start, duration = 1.7e9 + 3e7 * rng.random(20_000), rng.normal(5, 0.5, 20_000)
    duration[:3] = 10, 12, 15
    detector = make(threshold=rule)
    scores = detector.fit_score(np.column_stack([start, start + duration]))
    assert (detector.rank_, detector.notes_) == (2, [])
    assert_allclose(scores[:3], make().fit_score(np.column_stack([start, duration]))[:3], rtol=0.25)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("first", "years", "seconds"), [(1.7e9, 1, 1), (1.4e9, 10, 10), (0, 1, 5)])
def test_one_long_duration_is_not_taken_for_rounding(make, seed, first, years, seconds):
    rng = np.random.default_rng(seed)
    start, duration = first + 3e7 * years * rng.random(2000), rng.normal(1, 0.3, 2000)
    duration[0] = 40
    times = np.column_stack([start, start + seconds * duration])
    assert make().fit_score(times).argmax() == 0


def test_a_relation_among_start_end_and_a_copy_is_still_found(make, rng):
    start = 1.7e9 + 3e7 * rng.random(5000)
    end = start + rng.normal(5, 0.5, 5000)
    detector = make().fit(np.column_stack([start, end, end]))
    assert detector.rank_ == 2
    rows = [[start[0], end[0], end[0]], [start[0], end[0], end[0] + 1000]]
    assert_array_equal(detector.anomaly_score(rows) > 1e6, [False, True])


def test_values_too_small_to_square_are_refused(make, rng):
    with pytest.raises(fa.FastanomError, match="'x1' vary too little"):
        make().fit(rng.normal(size=(200, 2)) * [1, 1e-170])


def test_the_fitted_moments_are_copies(make, rng):
    values = rng.normal(size=(200, 2))
    detector = make().fit(values)
    scores, covariance = detector.anomaly_score(values), detector.covariance_.copy()
    detector.mean_[:] = detector.covariance_[:] = 5
    assert_array_equal(detector.anomaly_score(values), scores)
    assert_array_equal(detector.covariance_, covariance)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.astype(str).astype(float),
        lambda x: x.astype(float) * 1e-9,
        lambda x: x.astype(float) + 273.15,
        lambda x: x.astype(float) + 1.7e9,
        lambda x: (x - x.mean(axis=0, dtype=float)) / x.std(axis=0, dtype=float),
    ],
    ids=["printed", "scaled", "shifted", "shifted far", "standardised"],
)
@pytest.mark.parametrize("draw", ["normal", "exponential"])
def test_the_rounding_of_a_float32_total_is_never_a_column(make, rng, draw, change):
    parts = getattr(rng, draw)(size=(3000, 3)).astype(np.float32)
    assert make().fit(change(np.column_stack([parts, parts.sum(axis=1)]))).rank_ == 3


def test_rounding_that_is_even_and_shifted_is_no_column_either(make, rng):
    parts = rng.random((3000, 3)).astype(np.float32)
    assert make().fit(np.column_stack([parts, parts.sum(axis=1)]) + np.float64(273.15)).rank_ == 3


def test_long_events_do_not_hide_a_slightly_long_one(rng):
    starts, lengths = 1.7e9 + rng.uniform(0, 3e7, 3000), rng.normal(1, 0.05, 3000)
    lengths[:60] += rng.uniform(3, 6, 60)
    lengths[60] += 1
    assert fa.RobustHotelling().fit_predict(np.column_stack([starts, starts + lengths]))[60] == -1


def test_one_huge_row_does_not_loosen_a_relation(make, rng):
    a, b = rng.normal(100, 10, (2, 3000))
    a[0] = 1e7
    detector = make().fit(np.column_stack([a, b, (a + b).round(5)]))
    assert_array_equal(detector.predict([[100, 100, 200], [100, 100, 200.05]]), [1, -1])


def test_the_column_that_breaks_a_sum_is_the_one_to_correct(make, rng):
    a, b = rng.normal(100, 10, (2, 3000))
    detector = make().fit(rows := np.column_stack([a, b, a + b]))
    parts = detector.explain(rows[:3] + 200 * np.eye(3), "reconstruction")
    assert_array_equal(parts.argmax(axis=1), [0, 1, 2])
