"""The default limit flags the rows that stand apart, and 1% of the rest."""

import numpy as np
import pytest

import fastanom as fa
from fastanom.catalog import METHODS, detector_class
from fastanom.stats.apart import Gap, apart_limit

BY_RATE = [m for m in METHODS if m not in ("zscore", "modified-zscore", "tukey")]
NOT_BY_DENSITY = [m for m in BY_RATE if m not in ("lof", "dbscan", "knn", "ecod")]


def flags(method, rows, **params):
    return detector_class(method)(**params).fit_predict(rows) < 0


@pytest.mark.parametrize(
    "method", ["auto", "robust-hotelling", "hotelling", "isolation-forest", "random-cut-forest"]
)
def test_gross_errors_do_not_use_up_the_flags(method, rng):
    rows = rng.normal(size=(1000, 3))
    rows[:30] += 40
    found = flags(method, rows)
    assert found[:30].all()
    assert 7 <= found[30:].sum() <= 13


@pytest.mark.parametrize("method", NOT_BY_DENSITY)
def test_placeholders_in_training_do_not_blind_the_model(method, rng):
    rows = rng.normal(size=(5000, 3))
    rows[:100, 1] = -9999
    detector = detector_class(method)()
    assert (detector.fit_predict(rows)[:100] < 0).all()
    assert (detector.predict(np.vstack([rows[:100], [[0, 5000, 0], [5000, 0, 0]]])) < 0).all()


@pytest.mark.parametrize("method", [m for m in NOT_BY_DENSITY if m not in ("hotelling", "monitor")])
@pytest.mark.parametrize("width", [1, 3, 100])
def test_placeholders_in_nearly_a_tenth_of_the_rows_stand_apart(method, width, rng):
    rows = rng.normal(size=(4000, width))
    rows[:360, 0] = -9999
    detector = detector_class(method)()
    found = detector.fit_predict(rows) < 0
    assert found[:360].all()
    assert found[360:].mean() < 0.015
    assert (detector.predict(5000 * np.eye(width)[[0, -1]]) < 0).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_far_value_among_ratings(method, rng):
    ratings = rng.integers(1, 6, 2000).astype(float)
    ratings[:30] = 99
    summary = fa.score({"rating": ratings}, None, detector_class(method)())
    if method in ("lof", "dbscan", "knn") and not summary.flagged:
        assert any("30 rows with 'rating' near 99" in note for note in summary.notes)
    else:
        assert summary.flagged == 30
        assert {row["row"] for row in summary.top} < {*range(30)}


@pytest.mark.parametrize("method", METHODS)
def test_almost_nothing_stands_apart_in_clean_heavy_tails(method, rng):
    draws = [
        lambda shape: rng.standard_t(3, shape),
        lambda shape: rng.lognormal(size=shape),
        lambda shape: rng.poisson(1.5, shape),
        lambda shape: rng.normal(size=shape),
    ]
    counts = [
        flags(method, draw((2000, width)), threshold="apart").sum()
        for draw in draws
        for width in (1, 2, 5)
    ]
    assert np.mean(counts) < 2, counts  # one row in a thousand


def test_apart_flags_only_those_rows_and_the_summary_counts_them(rng):
    rows = rng.normal(size=(1000, 3))
    rows[:30] += 40
    summary = fa.score(rows, None, fa.RobustHotelling(threshold="apart"))
    assert (summary.flagged, summary.apart, summary.rule) == (30, 30, "apart")
    by_rate = fa.score(rows, None, fa.RobustHotelling(alpha=0.01))
    assert (by_rate.flagged, by_rate.apart) == (10, 30)
    assert any("20 of the 30 rows that stand apart" in note for note in by_rate.notes)


def test_at_most_a_tenth_stand_apart_or_two_in_a_tiny_table():
    def apart(far, near):
        scores = np.append(np.linspace(1, 2, near), np.linspace(100, 101, far))
        return np.count_nonzero(scores > apart_limit(scores, Gap()))

    assert [apart(10, 90), apart(11, 89), apart(2, 8), apart(3, 7)] == [10, 0, 2, 0]


@pytest.mark.parametrize(("rule", "share"), [(fa.ModifiedZScore, 0.5), (fa.Tukey, 0.25)])
def test_alpha_holds_where_ties_end_right_at_a_quantile(rule, share, rng):
    def draw(rows):
        return rng.permutation(rng.integers(1, 256, rows) * (np.arange(rows) < share * rows))

    assert np.mean(rule(alpha=0.01).fit(draw(4000)).predict(draw(20_000)) < 0) < 0.015


@pytest.mark.parametrize("method", [m for m in BY_RATE if m != "monitor"])
def test_alpha_holds_with_many_rare_indicators(method, rng):
    def draw(rows):
        return np.hstack([rng.normal(size=(rows, 2)), rng.random((rows, 30)) < 0.003])

    kind = detector_class(method)
    rates = [np.mean(kind(alpha=0.01).fit(draw(200)).predict(draw(3000)) < 0) for _ in range(20)]
    assert np.mean(rates) < 0.02
    fits = [kind().fit(draw(200)).with_alpha(0.01) for _ in range(20)]
    assert np.mean([fit.predict(draw(3000)) < 0 for fit in fits]) < 0.02


@pytest.mark.parametrize("method", [m for m in BY_RATE if m != "monitor"])
@pytest.mark.parametrize(("count", "lone", "alpha"), [(2000, 5, 0.01), (200, 40, None)])
def test_lone_values_do_not_hide_a_change_in_a_constant_column(method, count, lone, alpha, rng):
    rows = np.hstack([rng.normal(size=(count, 2)), np.eye(count, lone), np.zeros((count, 1))])
    detector = detector_class(method)(alpha=alpha).fit(rows)
    assert (detector.predict(np.eye(lone + 3)[[0, -1]] * [[1e5], [1]]) < 0).all()


@pytest.mark.parametrize("values", [[1, 2, 3, 4, 100], [*range(30), 4000]])
def test_in_a_small_table_no_ordinary_row_joins_the_one_that_stands_apart(values):
    assert np.flatnonzero(flags("auto", {"v": values})).tolist() == [len(values) - 1]
