import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.covariance import EmpiricalCovariance

import fastanom as fa
from fastanom.methods.hotelling.shared import leave_one_out


def correlated(rng, rows, width):
    mixing = np.eye(width) + rng.normal(size=(width, width)) * 0.4 / np.sqrt(width)
    return rng.normal(size=(rows, width)) @ mixing + rng.normal(size=width)


def test_the_worked_example():
    rows = np.array([(101, 95), (102, 105), (99, 103), (98, 101)])
    assert fa.Hotelling().fit_score(rows)[0] == pytest.approx(2.228571, abs=1e-6)


@given(st.sampled_from([*range(1, 14), 28, 63, 130]), st.integers(1, 300), st.sampled_from("CF"))
def test_scores_equal_scipy_and_scikit_learn(width, rows, order):
    rng = np.random.default_rng(rows)
    train, new = np.split(correlated(rng, 400 + rows, width).copy(order), [400])
    mean, covariance = train.mean(axis=0)[None], np.atleast_2d(np.cov(train.T))
    scores = fa.Hotelling().fit(train).anomaly_score(new)
    assert_allclose(
        scores, cdist(new, mean, "mahalanobis", VI=np.linalg.inv(covariance))[:, 0] ** 2, rtol=1e-9
    )
    assert_allclose(
        scores, EmpiricalCovariance().fit(train).mahalanobis(new) * 399 / 400, rtol=1e-9
    )
    diagonal = cdist(new, mean, "seuclidean", V=covariance.diagonal())[:, 0] ** 2
    assert_allclose(fa.Hotelling("diagonal").fit(train).anomaly_score(new), diagonal, rtol=1e-9)


def test_training_scores_sum_to_their_known_total(rng):
    assert fa.Hotelling().fit_score(correlated(rng, 77, 6)).sum() == pytest.approx(
        6 * 76, rel=1e-12
    )


def test_the_card_data(cards):
    values, labels = cards
    scores = fa.Hotelling().fit_score(values)
    assert_allclose(scores[:3], [10.13635377, 6.75016701, 40.40643996], rtol=1e-8)
    assert fa.metrics.roc_auc(labels, scores) == pytest.approx(0.9524825, abs=1e-7)
    assert fa.metrics.average_precision(labels, scores) == pytest.approx(0.1605327, abs=1e-7)
    assert labels[np.argsort(-scores)[:570]].sum() == 132
    flags = fa.Hotelling(alpha=0.002, threshold="chi2").fit_predict(values) < 0
    assert (labels[flags].sum(), flags.sum()) == (430, 430 + 13_895)
    later = fa.Hotelling(alpha=0.002).fit(values[:142_403]).predict(values[142_403:]) < 0
    assert later.mean() == pytest.approx(0.002, rel=0.15)


def test_contributions_equal_the_worked_example(rng):
    covariance = np.full((5, 5), 0.9) + 0.1 * np.eye(5)
    noise = rng.normal(size=(50, 5))
    noise -= noise.mean(axis=0)
    white = noise @ np.linalg.inv(np.linalg.cholesky(np.cov(noise.T))).T
    detector = fa.Hotelling().fit(white @ np.linalg.cholesky(covariance).T)
    row = np.array([[0, 1, 2, 2.3, 2.5]])
    assert detector.anomaly_score(row) == pytest.approx(46.365217)
    assert_allclose(detector.explain(row)[0], [0, -5.2609, 9.4783, 17.8, 24.3478], atol=1e-4)
    assert_allclose(
        detector.explain(row, "reconstruction")[0],
        [28.9544, 3.4409, 2.7922, 7.4463, 11.7922],
        atol=1e-4,
    )


@given(st.integers(1, 40), st.sampled_from(["full", "diagonal"]))
def test_contributions_equal_their_formulas(width, covariance):
    values = correlated(np.random.default_rng(width), 150, width)
    detector = fa.Hotelling(covariance).fit(values)
    gap, precision = values - detector.mean_, np.linalg.inv(detector.covariance_)
    gradient = gap @ precision
    assert_allclose(detector.explain(values), gap * gradient, rtol=1e-8, atol=1e-11)
    assert_allclose(
        detector.explain(values, "reconstruction"),
        gradient**2 / precision.diagonal(),
        rtol=1e-8,
        atol=1e-11,
    )


def test_leaving_one_out_equals_a_refit(rng):
    values = correlated(rng, 30, 4)
    refitted = [
        fa.Hotelling().fit(np.delete(values, i, 0)).anomaly_score(values[[i]])[0] for i in range(30)
    ]
    assert_allclose(leave_one_out(fa.Hotelling().fit_score(values), 30), refitted, rtol=1e-9)


@pytest.mark.parametrize(
    ("alpha", "width", "limit"), [(0.05, 30, 43.77297182574217), (0.001, 29, 58.30117348979492)]
)
def test_the_chi2_rule(rng, alpha, width, limit):
    values = rng.normal(size=(200, width))
    detector = fa.Hotelling(alpha=alpha, threshold="chi2").fit(values)
    assert detector.threshold_ == pytest.approx(limit, rel=1e-12)
    assert_allclose(
        detector.p_value(values), stats.chi2.sf(detector.anomaly_score(values), width), rtol=1e-9
    )


@pytest.mark.parametrize("params", [{"threshold": "exact", "alpha": 0.01}, {}])
def test_the_exact_rule_which_is_a_small_tables_default(rng, params):
    values = rng.normal(size=(20, 2))
    detector = fa.Hotelling(**params).fit(values)
    assert detector.threshold_ == pytest.approx(13.328606)
    assert detector.model_.threshold.own_limit == pytest.approx(7.550150)
    assert bool(detector.notes_) == (not params)
    expected = stats.f.sf(detector.anomaly_score(values) * 20 * 18 / (2 * 21 * 19), 2, 18)
    assert_allclose(detector.p_value(values), expected, rtol=1e-9)


def test_the_moment_rule_matches_mean_and_variance(rng):
    values = rng.standard_t(12, (50_000, 5))
    detector = fa.Hotelling(threshold="moment").fit(values)
    scores = detector.anomaly_score(values)
    matched = stats.chi2(
        2 * scores.mean() ** 2 / scores.var(), scale=scores.var() / (2 * scores.mean())
    )
    assert detector.model_.threshold.own_limit == pytest.approx(matched.isf(0.01), rel=1e-9)
    assert detector.threshold_ == pytest.approx(matched.isf(0.01), rel=2e-3)


@pytest.mark.slow
def test_the_empirical_rule_holds_on_ten_million_streamed_rows(rng):
    detector, batches = fa.Hotelling(alpha=0.002), rng.standard_t(3, (10, 1_000_000, 2))
    for batch in batches:
        detector.partial_fit(batch)
    assert np.mean([detector.predict(batch) < 0 for batch in batches]) == pytest.approx(
        0.002, rel=0.15
    )


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_partial_and_merged_fits_equal_a_single_one(rng, covariance):
    values = correlated(rng, 120_000, 3) + np.linspace(1e9, 1e9 + 5, 120_000)[:, None]
    single, partial, merged = (fa.Hotelling(covariance) for _ in range(3))
    single.fit(values)
    for part in np.split(values, [1, 2, 50, 70_000]):
        partial.partial_fit(part)
        merged.merge(pickle.loads(pickle.dumps(fa.Hotelling(covariance).partial_fit(part))))
    for detector, tolerance in ((partial, 1e-6), (merged, 0.04)):
        assert_allclose(detector.covariance_, single.covariance_, rtol=1e-9)
        assert detector.threshold_ == pytest.approx(single.threshold_, rel=tolerance)


def test_what_cannot_be_merged_says_why(rng, tmp_path):
    values = rng.normal(size=(200, 3))
    detector = fa.Hotelling().fit(values)
    detector.save(tmp_path / "m")
    for other, cause in (
        (fa.Hotelling(alpha=0.1).fit(values), "alpha"),
        (fa.Hotelling().fit(values[:, :2]), "same columns"),
        (fa.RobustHotelling().fit(values), "own kind"),
        (fa.load(tmp_path / "m"), "holds no training rows"),
    ):
        with pytest.raises(fa.FastanomError, match=cause):
            detector.merge(other)
    assert_array_equal(detector.anomaly_score(values), fa.Hotelling().fit_score(values))
    with pytest.raises(fa.NotFittedError, match="needs more rows"):
        fa.Hotelling().partial_fit(values[:2]).anomaly_score(values)


def test_a_failed_partial_fit_changes_nothing(rng):
    detector = fa.Hotelling().partial_fit(pa.table({"a": rng.normal(size=200)}))
    before = pickle.dumps(detector)

    def batches():
        yield pa.record_batch({"a": rng.normal(size=300_000)})
        raise OSError("the line dropped")

    with pytest.raises(fa.FastanomError, match="the line dropped"):
        detector.partial_fit(pa.RecordBatchReader.from_batches(pa.schema({"a": "f8"}), batches()))
    assert pickle.dumps(detector) == before


@pytest.mark.parametrize("kind", ["Hotelling", "RobustHotelling", "ZScore", "Tukey"])
def test_a_saved_model_holds_no_training_rows(rng, tmp_path, kind):
    values = rng.normal(size=(60_000, 4))
    getattr(fa, kind)().fit(values).save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < values.nbytes / 50
