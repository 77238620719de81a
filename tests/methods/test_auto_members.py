"""Each safeguard in the fit of Auto's members."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans

import fastanom as fa
from fastanom.methods.auto.members import (
    Standard,
    Trimming,
    far_cluster,
    fit_density,
    fit_ellipsoid,
)

FINE = Trimming(0.05, ridge=1e-6)


def test_the_ellipsoid_equals_plain_c_steps(rng):
    z = rng.standard_t(3, (400, 4))
    squares = np.square(z).sum(axis=1)
    for _ in range(3):
        kept = z[np.argsort(squares)[:300]]
        covariance = np.cov(kept.T)
        variances = covariance.diagonal().copy()
        covariance *= 1 - (4 / 400) ** 2
        np.fill_diagonal(covariance, variances + 0.1 * np.fmax(variances, 1))
        gaps = z - kept.mean(axis=0)
        squares = (gaps @ np.linalg.inv(covariance) * gaps).sum(axis=1)
    ellipsoid, distances = fit_ellipsoid(z, 0, Trimming(0.25, ridge=0.1), 1)
    assert_allclose(ellipsoid.covariance, covariance)
    assert_allclose(distances, np.sqrt(squares))


def test_rows_far_beyond_the_others_do_not_flatten_the_scores(rng):
    distances = np.append(rng.normal(5, 1, 950), np.full(50, 100))
    assert Standard.of(distances, 0.1, 1).gain == pytest.approx(1, rel=0.15)


def test_a_rare_value_scores_about_its_surprisal(rng):
    z = np.column_stack([rng.normal(size=2000), np.arange(2000) < 20, np.zeros(2000)])
    variances = fit_ellipsoid(z, 0, FINE, 1)[0].covariance.diagonal()
    assert_allclose(1 / variances[1:], -2 * np.log([0.01 / 2, 1 / 2000 / 2]), rtol=1e-3)


def test_rows_that_are_nearly_all_alike_give_moderate_scores():
    rows = np.zeros((3000, 2))
    rows[:30, 0] = rows[30:50, 1] = 1
    assert fa.Auto().fit_score(rows).max() < 1000


def test_a_second_value_beside_tied_rows_is_no_far_cluster():
    z = np.repeat([[0.0], [1.0]], [850, 150], axis=0)
    ellipsoid, distances = fit_ellipsoid(z, 0, Trimming(0.25, ridge=1), 1)
    assert not far_cluster(z, ellipsoid, distances).any()


def test_as_many_columns_as_rows_give_no_false_correlations(rng):
    detector = fa.Auto().fit(rng.normal(size=(100, 100)))
    new, odd = rng.normal(size=(200, 100)), np.arange(200) < 50
    new[odd] += rng.choice([-0.7, 0.7], (50, 100))
    assert fa.metrics.roc_auc(odd, detector.anomaly_score(new)) > 0.9


def test_the_centres_are_those_of_two_steps_of_k_means(rng):
    rows = rng.uniform(size=(4000, 2)).astype(np.float32)
    expected = KMeans(32, init=rows[:32], n_init=1, max_iter=2).fit(rows).cluster_centers_
    gaps = np.abs(fit_density(rows, 1).centres[:, None] - expected).max(axis=2)
    assert gaps.min(axis=1).max() < 0.005


def test_no_centre_stays_among_a_few_far_rows(rng):
    rows = rng.normal(size=(1000, 2)).astype(np.float32)
    rows[::20] += 30
    assert fit_density(rows, 1).centres.max() < 5
