import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.covariance import MinCovDet

import fastanom as fa
from fastanom.methods.hotelling.mcd import consistency_factor


def test_the_consistency_factor():
    assert consistency_factor(0.5, 3) == pytest.approx(2.457368)
    assert consistency_factor(0.975, 3) == pytest.approx(1.078479)


@pytest.mark.parametrize("rows", [400, 30_000])
def test_the_fit_is_that_of_its_own_best_rows(rng, rows):
    values = rng.standard_t(4, (rows, 5))
    detector = fa.RobustHotelling().fit(values)
    best = values[np.argsort(detector.anomaly_score(values))[: int(0.95 * rows)]]
    factor = 0.95 / stats.chi2.cdf(stats.chi2.ppf(0.95, 5), 7)
    assert_allclose(detector.mean_, best.mean(axis=0), atol=1e-12)
    assert_allclose(detector.covariance_, factor * np.cov(best.T), rtol=1e-9)


@pytest.mark.parametrize("trim", [0.05, 0.2, 0.5])
def test_gaussian_rows_give_their_covariance_back(rng, trim):
    assert_allclose(
        fa.RobustHotelling(trim).fit(rng.normal(size=(40_000, 3))).covariance_, np.eye(3), atol=0.04
    )


def test_no_trim_is_plain_hotelling(rng):
    values = rng.standard_t(3, (500, 4))
    assert_allclose(
        fa.RobustHotelling(0).fit_score(values), fa.Hotelling().fit_score(values), rtol=1e-9
    )


@pytest.mark.parametrize(
    ("rows", "width", "share"), [(100, 3, 0.3), (450, 5, 0.25), (2000, 6, 0.2)]
)
def test_it_finds_the_rows_that_min_cov_det_finds(rng, rows, width, share):
    values, planted = rng.normal(size=(rows, width)), np.arange(rows) < share * rows
    values[planted] = values[planted] * 4 + 9
    reference = MinCovDet(random_state=0).fit(values)
    scores = fa.RobustHotelling(0.5).fit_score(values)
    limit = stats.chi2.isf(0.025, width)
    assert np.mean((scores > limit) == (reference.dist_ > limit)) >= 0.97
    assert scores[planted].min() > limit


def test_many_starts_find_the_majority_beside_a_large_cluster(rng):
    values, planted = rng.normal(size=(450, 5)), np.arange(450) < 0.35 * 450
    values[planted] = values[planted] * 0.7 + 6
    assert fa.metrics.roc_auc(planted, fa.RobustHotelling(0.5).fit_score(values)) == 1
    assert fa.metrics.roc_auc(planted, fa.Hotelling().fit_score(values)) < 0.9  # Masked.


@pytest.mark.parametrize("trim", [0.05, 0.5])
@pytest.mark.parametrize("share", [0.005, 0.02, 0.055])
def test_a_rare_value_alone_is_not_enough_for_a_flag(rng, trim, share):
    rare = rng.random(8000) < share
    values = np.column_stack([rng.normal(size=(8000, 6)), rare, ~rare])
    detector = fa.RobustHotelling(trim).fit(values)
    assert np.mean(detector.predict(values[rare]) < 0) < 0.5
    assert_array_equal(detector.predict([[0] * 6 + [1, 0], [0] * 6 + [1, 1]]), [1, -1])


def test_a_relation_that_only_most_rows_keep(rng):
    values = rng.normal(size=(3000, 3))
    values[30:, 2] = values[30:, 0] + values[30:, 1]
    detector = fa.RobustHotelling().fit(values)
    assert detector.rank_ == 3
    assert fa.metrics.roc_auc(np.arange(3000) < 30, detector.anomaly_score(values)) > 0.9


@pytest.mark.parametrize("trim", [0.05, 0.5])
def test_a_placeholder_row_hides_nothing(rng, trim):
    values = rng.normal(size=(1000, 4))
    values[0], values[1, 2] = 999_999_999_999, 9
    detector = fa.RobustHotelling(trim).fit(values)
    assert detector.rank_ == 4
    assert_array_equal(np.argsort(-detector.anomaly_score(values))[:2], [0, 1])


@pytest.mark.parametrize("trim", [0.05, 0.5])
def test_seven_of_ten_values_equal(trim):
    scores = fa.RobustHotelling(trim).fit_score(np.array([5.0] * 7 + [1, 6, 40]))
    assert np.isfinite(scores).all()
    assert scores.argmax() == 9


def test_trim_is_checked(rng):
    with pytest.raises(fa.FastanomError, match=r"trim must be a number from 0 to 0\.5"):
        fa.RobustHotelling(0.6).fit(rng.normal(size=(50, 2)))


def test_the_card_data(cards):
    values, labels = cards
    scores = fa.RobustHotelling().fit_score(values)
    assert fa.metrics.average_precision(labels, scores) == pytest.approx(0.712, abs=0.001)
    assert fa.metrics.roc_auc(labels, scores) == pytest.approx(0.958, abs=0.001)
    assert labels[np.argsort(-scores)[:570]].sum() == 394


def test_the_adbench_sets(real_data):
    files = sorted((real_data / "adbench").glob("*.parquet"))
    assert len(files) == 21
    assert np.mean([fa.score(pq.read_table(file), label="label").roc_auc for file in files]) >= 0.76


@pytest.mark.parametrize("method", [fa.RobustHotelling, fa.Auto])
@pytest.mark.parametrize("placeholders", [1, 100])
def test_placeholders_do_not_blind_a_column_that_is_mostly_zero(rng, method, placeholders):
    refunds = (rng.random(50_000) < 0.05) * rng.exponential(100, 50_000)
    refunds[:10], refunds[10 : 10 + placeholders] = 1e5, 999_999_999
    flags = method(prepare=False).fit_predict(np.column_stack([rng.normal(size=50_000), refunds]))
    assert (flags[: 10 + placeholders] == -1).all()
