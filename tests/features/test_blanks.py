"""Filling blanks, against NumPy's conditional Gaussian."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import chi2

import fastanom as fa
from fastanom.features.gaussian import Gaussian
from fastanom.io.blocks import matrix_block
from fastanom.kernels import blanks


def correlated(rng, width):
    mixing = (np.eye(width) + 0.5 * rng.normal(size=(width, width))) * rng.lognormal(size=width)
    return rng.normal(size=width) * 10, mixing.T @ mixing


@given(st.integers(0, 1000), st.sampled_from([1, 2, 7, 8, 9, 70]), st.floats(0.05, 0.8))
def test_a_blank_gets_its_conditional_mean(seed, width, share):
    rng = np.random.default_rng(seed)
    mean, covariance = correlated(rng, width)
    rows = rng.multivariate_normal(mean, covariance, 12)
    absent = rng.random(rows.shape) < share
    filled = np.where(absent, np.nan, rows)
    counts = Gaussian.of_covariance(mean, covariance).fill(filled, width - 1)
    for row, gone, found, count in zip(rows, absent, filled, counts, strict=True):
        assert count == (blanks.UNSCORED if gone.all() else gone.sum())
        pull = np.linalg.solve(covariance[~gone][:, ~gone], (row - mean)[~gone])
        expected = np.where(gone, mean + covariance[:, ~gone] @ pull, row)
        assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_drawn_blanks_keep_the_covariance(rng):
    mean, covariance = correlated(rng, 5)
    rows = rng.multivariate_normal(mean, covariance, 50_000)
    rows[rng.random(rows.shape) < 0.5] = np.nan
    drawn, std = Gaussian.of_covariance(mean, covariance).completed(rows, rng), np.nanstd(rows, 0)
    assert_allclose(
        np.cov(drawn.T) / np.outer(std, std), covariance / np.outer(std, std), atol=0.03
    )


@pytest.mark.parametrize("kind", [fa.Hotelling, fa.RobustHotelling])
@pytest.mark.parametrize("width", [4, 20])
def test_a_fit_with_many_blanks_finds_the_covariance(kind, width, rng):
    mean, covariance = correlated(rng, width)
    rows = rng.multivariate_normal(mean, covariance, 20_000)
    rows[rng.random(rows.shape) < 0.3] = np.nan
    scale = np.sqrt(np.outer(*[covariance.diagonal()] * 2))
    assert_allclose(kind().fit(rows).covariance_ / scale, covariance / scale, atol=0.06)


def test_t_squared_is_that_of_the_present_columns_at_the_same_tail_probability(rng):
    mean, covariance = correlated(rng, 6)
    detector = fa.Hotelling(threshold="chi2").fit(rng.multivariate_normal(mean, covariance, 500))
    rows = rng.multivariate_normal(mean, covariance * 2, 200)
    rows[:, [1, 4]] = np.nan
    present = [0, 2, 3, 5]
    gaps = (rows - detector.mean_)[:, present]
    exact = np.sum(gaps @ np.linalg.inv(detector.covariance_[present][:, present]) * gaps, axis=1)
    assert_allclose(detector.explain(rows).sum(axis=1), exact, rtol=1e-8)
    assert_allclose(detector.p_value(rows), chi2.sf(exact, 4), rtol=0.05)


def test_a_blank_in_a_sum_breaks_no_relation(rng):
    rows = rng.normal(size=(500, 2)) @ [[1, 0, 1], [0, 1, 1]]
    new = np.where(np.eye(3), np.nan, rows[:3])
    assert_allclose(fa.Hotelling().fit(rows).anomaly_score(new), fa.Hotelling().fit_score(rows)[:3])


def test_a_rule_for_each_column_goes_by_the_cells_that_a_row_has(rng):
    rows = rng.normal(size=(500, 3))
    rows[rng.random(rows.shape) < [0, 0.5, 0.5]] = np.nan
    expected = np.nanmax(np.abs(rows - np.nanmean(rows, 0)) / np.nanstd(rows, 0), axis=1)
    assert_allclose(fa.ZScore().fit_score(rows), expected)


@given(st.integers(0, 70), st.integers(1, 9), st.sampled_from([np.nan, np.inf, 0.0]))
def test_is_finite_sees_every_cell(rows, width, value):
    values = np.ones((rows, width), np.float32)
    values[rows // 2 :: 80, -1] = value
    assert blanks.is_finite(matrix_block(values)) == np.isfinite(values).all()


def test_scores_move_along_the_quantiles(rng):
    quantiles, scores = np.sort(rng.random((3, 5)) * [0, 1, 1, 1, 1]), rng.random(100) * 0.3
    counts, expected = rng.integers(0, 5, 100), scores.copy()
    for row, count in enumerate(counts):
        expected[row] = np.interp(scores[row], quantiles[min(count, 2)], quantiles[0])
    blanks.make_comparable(counts, quantiles, scores)
    assert_allclose(scores, expected)


@pytest.mark.parametrize("share", [0.03, 0.1])
def test_having_an_optional_value_is_no_reason_for_a_flag(rng, share):
    table = {name: rng.normal(size=4000) for name in ("a", "b", "c", "optional")}
    table["optional"][blank := rng.random(4000) > share] = np.nan
    table["optional"][0] = 30
    flagged = fa.Auto().fit_predict(table) == -1
    assert flagged[0]
    assert flagged[~blank].mean() < 0.07
    assert 0.005 < flagged[blank].mean() < 0.015
