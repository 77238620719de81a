import tracemalloc

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN

import fastanom as fa
from tests.naive import neighbours as naive


def assert_as_scikit_learn(rows, eps, **params):
    ours = fa.DBSCAN(eps, **params).fit(rows)
    theirs = DBSCAN(eps, algorithm="kd_tree", **params).fit(rows)
    assert_array_equal(ours.core_sample_indices_, theirs.core_sample_indices_)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_array_equal(ours.anomaly_score(rows) > 1, theirs.labels_ < 0)
    return ours


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("min_samples", [1, 2, 5, 40])
@pytest.mark.parametrize(("width", "eps"), [(1, 0.01), (2, 0.25), (6, 1.7), (20, 4.4)])
def test_labels_are_scikit_learns(rng, metric, min_samples, width, eps):
    rows = rng.normal(size=(1500, width)) + 3 * rng.integers(0, 3, (1500, 1))
    eps *= np.sqrt(0.7 * width) if metric == "manhattan" else 1
    assert_as_scikit_learn(rows, eps, min_samples=min_samples, metric=metric)


@pytest.mark.parametrize(("step", "eps"), [(1, 1), (1, 2**0.5), (1, 13**0.5), (0.1, 0.1)])
def test_copies_and_rows_at_exactly_eps_count_as_in_scikit_learn(rng, step, eps):
    rows = np.round(rng.normal(size=(3000, 2)) * 25) * step
    assert assert_as_scikit_learn(rows, eps, min_samples=6).details()["clusters"] > 1


@pytest.mark.parametrize(("width", "eps"), [(3, 0.1), (28, 2)])
@pytest.mark.slow
def test_labels_of_card_rows_are_scikit_learns(cards, width, eps):
    assert_as_scikit_learn(cards[0][: 150_000 // width, :width], eps, min_samples=10)


def test_an_offset_merges_no_clusters():
    assert_array_equal(fa.DBSCAN(2, min_samples=1).fit(np.r_[0, 1, 5] + 1.7e9).labels_, [0, 0, 1])


def test_memory_does_not_grow_with_eps(rng):
    centres = np.arange(12)[:, None, None] * 100.0
    rows = (centres + rng.normal(size=(12, 15_000, 2))).reshape(-1, 2)
    fa.DBSCAN(3).fit(rows[:500])
    tracemalloc.start()  # The kernels allocate nothing, so this sees it all.
    try:
        labels = fa.DBSCAN(3, min_samples=10).fit(rows).labels_
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_array_equal(labels, np.arange(12).repeat(15_000))
    assert peak < 300 * len(rows)


def test_a_score_is_the_distance_to_the_nearest_core_row_over_eps(rng):
    rows, new = rng.normal(size=(2, 500, 3))
    detector = fa.DBSCAN(0.5)
    assert_allclose(detector.fit_score(rows), naive.dbscan_scores(rows, rows, 0.5, 5))
    assert_allclose(detector.anomaly_score(new), naive.dbscan_scores(new, rows, 0.5, 5))
    assert (detector.threshold_, detector.eps_) == (1, 0.5)
    assert_array_equal(detector.fit_predict(rows) < 0, detector.labels_ < 0)


@pytest.mark.parametrize("min_samples", [1, 4, 9])
def test_the_limit_comes_from_exact_leave_one_out_scores(rng, min_samples):
    rows = rng.normal(size=(120, 2))
    rows[:10] = rows[10:20]
    left_out = [
        naive.dbscan_scores(rows[i : i + 1], np.delete(rows, i, axis=0), 0.4, min_samples)[0]
        for i in range(len(rows))
    ]
    tail = fa.DBSCAN(0.4, min_samples=min_samples, alpha=0.1).fit(rows).model_.threshold.tail
    assert_allclose(tail.scores, np.sort(left_out))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_chosen_eps_makes_noise_of_a_share_alpha_and_is_reported(rng, metric):
    rows, new = rng.standard_t(4, (2, 20_000, 3))
    detector = fa.DBSCAN(alpha=0.02, metric=metric).fit(rows)
    assert detector.threshold_ == 1
    assert np.mean(detector.anomaly_score(new) > 1) == pytest.approx(0.02, rel=0.2)
    assert detector.details()["eps"] == detector.eps_
    assert f"{detector.eps_:.6g}" in detector.notes_[0]
    assert "standardize=True" in detector.notes_[0]
    again = fa.DBSCAN(detector.eps_, metric=metric, standardize=True).fit(rows)
    assert_array_equal(again.labels_, detector.labels_)
    assert_array_equal(detector.fit_predict(rows) < 0, detector.labels_ < 0)


def test_ties_lower_the_rate_of_a_chosen_eps(rng):
    rows = rng.integers(0, 40, (1000, 2))
    assert np.mean(fa.DBSCAN(alpha=0.1).fit(rows).labels_ < 0) <= 0.1


def test_the_rounding_of_scaled_columns_breaks_no_tie():
    assert_array_equal(fa.DBSCAN(alpha=0.1, min_samples=2).fit(np.arange(1000)).labels_, 0)


def test_repeated_rows_alone_get_an_eps_that_keeps_them_apart():
    detector = fa.DBSCAN().fit(np.repeat([0.0, 0.25, 7.0], 200))
    assert_array_equal(detector.labels_, np.repeat([0, 1, 2], 200))


def test_without_a_core_row_all_are_noise(rng, tmp_path):
    rows = rng.normal(size=(100, 6))
    detector = fa.DBSCAN(1e-3).fit(rows)
    assert_array_equal(detector.labels_, -1)
    assert "Raise eps" in detector.notes_[0]
    detector.save(tmp_path / "empty.model")
    loaded = fa.load(tmp_path / "empty.model")
    assert_array_equal(loaded.predict(rows), -1)
    assert np.isfinite(loaded.explain(rows)).all()


@pytest.fixture
def two_blobs(rng):
    rows = rng.normal(size=(600, 2)) * 0.1 + np.arange(600)[:, None] % 2 * 10
    rows[100], rows[[101, 102, 103], 0] = np.nan, (np.inf, 5, np.nan)
    labels = np.arange(600) % 2
    labels[100:103] = -1
    return rows, labels


def test_labels_line_up_with_the_input(two_blobs):
    rows, labels = two_blobs
    assert_array_equal(fa.DBSCAN(1).fit(rows).labels_, labels)
    sampled = fa.DBSCAN(1, max_samples=100).fit(rows).labels_
    assert_array_equal(sampled, np.where(labels < 0, -1, labels ^ sampled[0]))


def test_the_file_job_adds_a_cluster_column(two_blobs, tmp_path):
    rows, labels = two_blobs
    expected = [None if row == 100 else label for row, label in enumerate(labels)]
    fa.DBSCAN(1).fit(rows).save(tmp_path / "blobs.model")
    loaded = fa.load(tmp_path / "blobs.model")
    for detector in (fa.DBSCAN(1), loaded):
        fa.score(rows, tmp_path / "out.parquet", detector)
        assert pq.read_table(tmp_path / "out.parquet")["cluster"].to_pylist() == expected
    with pytest.raises(fa.FastanomError, match="cluster column"):
        _ = loaded.labels_


@pytest.mark.parametrize("params", [{"eps": 0}, {"eps": np.inf}, {"min_samples": 0}])
def test_a_bad_parameter_is_named(rng, params):
    with pytest.raises(fa.FastanomError, match=next(iter(params))):
        fa.DBSCAN(**params).fit(rng.normal(size=(30, 2)))


def test_too_few_rows_to_choose_eps_are_refused(rng):
    with pytest.raises(fa.FastanomError, match="Give eps"):
        fa.DBSCAN().fit(rng.normal(size=(5, 2)))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("eps", [0.3, 1.0, 4.0])
def test_blobs_that_fit_within_eps_get_scikit_learns_labels(rng, metric, eps):
    rows = (rng.uniform(0, 20, (20, 1, 2)) + rng.uniform(0, 0.4, (20, 200, 2))).reshape(-1, 2)
    expected = DBSCAN(eps, metric=metric).fit(rows).labels_
    assert_array_equal(fa.DBSCAN(eps, metric=metric).fit(rows).labels_, expected)


def test_a_job_that_fits_on_a_sample_labels_every_row(rng):
    rows, detector = rng.normal(size=(3000, 3)), fa.DBSCAN(0.5, max_samples=500)
    fa.score(rows, None, detector)
    labels = detector.labels_
    assert_array_equal(labels, detector.fit(rows).labels_)
    assert_array_equal(labels == -1, detector.fit_score(rows) > 1)


def test_scattered_gross_rows_do_not_widen_a_chosen_eps(rng):
    rows = rng.normal(size=(2000, 3))
    rows[:60] *= 300
    assert (fa.DBSCAN(standardize=False).fit(rows).labels_[:60] == -1).all()
