from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.neighbors import LocalOutlierFactor

import fastanom as fa
from tests.naive import neighbours as naive

unscaled = partial(fa.LocalOutlierFactor, standardize=False)


def test_the_worked_example():
    detector = unscaled(2, metric="manhattan")
    assert_allclose(detector.fit_score([[0, 0], [0, 1], [1, 1], [3, 0]]), [0.875, 4 / 3, 0.875, 2])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(("width", "k"), [(1, 20), (2, 1), (3, 20), (7, 5), (30, 100), (200, 20)])
def test_it_equals_scikit_learn(rng, metric, width, k):
    rows, new = rng.standard_t(3, (500, width)), rng.standard_t(2, (100, width))
    theirs = LocalOutlierFactor(k, metric=metric, novelty=True).fit(rows)
    ours = unscaled(k, metric=metric)
    assert_allclose(ours.fit_score(rows), -theirs.negative_outlier_factor_, rtol=1e-9)
    assert_allclose(ours.score_samples(new), theirs.score_samples(new), rtol=1e-9)


@pytest.mark.parametrize("width", [3, 28])
@pytest.mark.slow
def test_it_equals_scikit_learn_on_distinct_card_rows(cards, width):
    rows = np.unique(cards[0][:6000, :width], axis=0)
    theirs = LocalOutlierFactor(algorithm="kd_tree").fit(rows).negative_outlier_factor_
    assert_allclose(unscaled().fit_score(rows), -theirs, rtol=1e-9)


def test_a_few_copies_count_as_in_scikit_learn(rng):
    rows = rng.permutation(rng.normal(size=(200, 3)).repeat(rng.integers(1, 9, 200), axis=0))
    theirs = LocalOutlierFactor(8, algorithm="kd_tree").fit(rows).negative_outlier_factor_
    assert_allclose(unscaled(8).fit_score(rows), -theirs, rtol=1e-9)


@pytest.mark.parametrize("width", [1, 2, 6])
def test_ties_and_many_copies_follow_the_stated_rules(rng, width):
    rows = np.round(rng.standard_t(3, (600, width)) * 2 / width)
    assert_allclose(unscaled(7).fit_score(rows), naive.outlier_factors(rows, 7), 1e-8)


@pytest.mark.parametrize("zeros", [30, 100_000])
def test_many_copies_do_not_outrank_a_true_outlier(rng, zeros):
    for spread in (np.linspace(0.02, 1, 50), 1 - rng.random(50)):
        scores = fa.LocalOutlierFactor().fit_score(np.r_[np.zeros(zeros), spread, 50])
        assert scores[-1] > 10 * scores[:-1].max()
        assert scores.max() < 1000
        assert_allclose(scores[:zeros], 1)


def test_a_lone_row_beside_nothing_but_copies_stands_out():
    assert fa.LocalOutlierFactor().fit_score(np.r_[np.zeros(1000), 50])[-1] > 4


@pytest.mark.parametrize(("count", "k"), [(60, 1), (60, 6), (12, 11)])
def test_the_limit_comes_from_exact_leave_one_out_scores(rng, count, k):
    rows = rng.normal(size=(count, 2))
    rows[:3] = rows[3:6] if k > 1 else rows[:3]
    left_out = [
        unscaled(min(k, count - 2))
        .fit(np.delete(rows, i, axis=0))
        .anomaly_score(rows[i : i + 1])[0]
        for i in range(count)
    ]
    tail = unscaled(k).fit(rows).model_.threshold.tail
    assert_allclose(tail.scores, np.sort(left_out), rtol=1e-9)


def test_leave_one_out_scores_are_close_for_many_neighbours(rng):
    rows = rng.normal(size=(200, 2))
    left_out = [
        unscaled(70).fit(np.delete(rows, i, axis=0)).anomaly_score(rows[i : i + 1])[0]
        for i in np.argsort(unscaled(70).fit_score(rows))[-10:]
    ]
    tail = unscaled(70).fit(rows).model_.threshold.tail
    assert_allclose(tail.scores[-10:], np.sort(left_out), rtol=2e-3)


def test_p_values_of_new_rows_are_uniform_after_a_large_fit(rng):
    rows, new = rng.standard_t(4, (2, 30_000, 2))
    p_values = fa.LocalOutlierFactor(5).fit(rows).p_value(new)
    for level in (0.01, 0.1, 0.5):
        assert np.mean(p_values <= level) == pytest.approx(level, rel=0.2)


def toy_sets():
    """Those of scikit-learn's comparison of outlier detectors."""
    blobs = {"random_state": 0, "n_samples": 255}
    rng = np.random.RandomState(42)
    for inliers in (
        datasets.make_blobs(centers=[[0, 0], [0, 0]], cluster_std=0.5, **blobs)[0],
        datasets.make_blobs(centers=[[2, 2], [-2, -2]], cluster_std=[0.5, 0.5], **blobs)[0],
        datasets.make_blobs(centers=[[2, 2], [-2, -2]], cluster_std=[1.5, 0.3], **blobs)[0],
        4 * (datasets.make_moons(255, noise=0.05, random_state=0)[0] - [0.5, 0.25]),
        14 * (rng.rand(255, 2) - 0.5),
    ):
        yield np.vstack([inliers, rng.uniform(-6, 6, (45, 2))])


@pytest.mark.parametrize("rows", list(toy_sets()))
def test_flags_on_the_toy_sets_are_scikit_learns(rows):
    expected = LocalOutlierFactor(35, contamination=0.15).fit_predict(rows)
    assert_array_equal(unscaled(35, alpha=0.15).fit_predict(rows), expected)


def test_few_rows_lower_the_number_of_neighbours(rng):
    detector = fa.LocalOutlierFactor().fit(rng.normal(size=(8, 2)))
    assert detector.details() == {"n_neighbors": 4, "held_rows": 8, "distinct_rows": 8}
    assert "each has 4 neighbours" in detector.notes_[0]
    with pytest.raises(fa.FastanomError, match="at least 3"):
        detector.fit(rng.normal(size=(2, 2)))


@pytest.mark.parametrize("count", [5, 8, 15, 20])
def test_an_outlier_ranks_first_among_fewer_rows_than_neighbours(rng, count):
    rows = np.append(rng.normal(size=count - 1), 50)
    assert fa.LocalOutlierFactor().fit_score(rows).argmax() == count - 1


def test_one_neighbourhood_for_all_rows_gets_a_note(rng):
    assert "Lower n_neighbors" in fa.LocalOutlierFactor().fit(rng.normal(size=21)).notes_[0]


def test_the_limit_is_exact_where_only_some_rows_are_left_out(rng, monkeypatch):
    rows, new = rng.standard_t(3, (2, 3000, 5))
    quick = fa.LocalOutlierFactor().fit(rows)
    monkeypatch.setattr("fastanom.methods.neighbours.local_outlier_factor._EXACT_HEAD", 3000)
    full = fa.LocalOutlierFactor().fit(rows)
    assert quick.threshold_ == full.threshold_
    assert_allclose(quick.p_value(new), full.p_value(new), atol=0.04)


@pytest.mark.parametrize("k", [0, 2.5, 5001])
def test_a_bad_number_of_neighbours_is_refused(rng, k):
    with pytest.raises(fa.FastanomError, match="n_neighbors"):
        fa.LocalOutlierFactor(k).fit(rng.normal(size=(30, 2)))


@pytest.mark.parametrize("k", [1, 20])
@pytest.mark.parametrize("max_samples", [None, 250])
def test_a_job_that_fits_itself_explains_the_scores_that_it_writes(rng, tmp_path, k, max_samples):
    rows = np.vstack([[[np.nan] * 3, [0, 0, 30], [np.nan, 20, 0]], rng.normal(size=(300, 3))])
    detector = fa.LocalOutlierFactor(k, alpha=0.2, max_samples=max_samples)
    fa.score(rows, tmp_path / "out.parquet", detector, explain=3, only_anomalies=True)
    flagged = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (flagged["row"][:2], flagged["reason_1"][:2]) == ([1, 2], ["x2", "x1"])
    parts = [flagged[f"contribution_{place}"] for place in (1, 2, 3)]
    totals = np.nansum(np.array(parts, float), axis=0)
    assert_allclose(np.delete(totals, 1), np.delete(flagged["score"], 1))


def test_tiny_units_do_not_drown_in_the_cushion(rng):
    rows, lof = rng.normal(size=(300, 2)), fa.LocalOutlierFactor(standardize=False)
    np.testing.assert_allclose(lof.fit_score(rows * 1e-12), lof.fit_score(rows), rtol=1e-4)
