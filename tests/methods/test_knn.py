import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyod.models import knn
from sklearn.neighbors import NearestNeighbors

import fastanom as fa


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(("width", "k"), [(1, 1), (3, 5), (20, 70)])
def test_scores_match_scikit_learn(rng, metric, width, k):
    rows, new = rng.standard_t(3, (2, 600, width)).round(1)
    rows[:9] = rows[9]
    search = NearestNeighbors(n_neighbors=k, metric=metric, algorithm="kd_tree").fit(rows)
    detector = fa.KNN(k, metric=metric, standardize=False)
    assert_allclose(detector.fit_score(rows), search.kneighbors()[0].mean(axis=1))
    assert_allclose(detector.anomaly_score(new), search.kneighbors(new)[0].mean(axis=1))
    assert_allclose(detector.explain(new).sum(axis=1), detector.anomaly_score(new))


def test_scores_match_pyod_on_standardised_columns(rng):
    rows = rng.normal(size=(500, 4)) * [1, 10, 100, 1000]
    expected = knn.KNN(method="mean").fit(rows / rows.std(axis=0)).decision_scores_
    assert_allclose(fa.KNN().fit_score(rows), expected)


def test_too_few_rows_lower_the_neighbours():
    detector = fa.KNN(standardize=False)
    assert detector.fit_score([[0], [1], [4]]).tolist() == [2.5, 2, 3.5]
    assert detector.notes_[0] == "There are only 3 rows, so each has 2 neighbours."
    with pytest.raises(fa.FastanomError, match="at least 2"):
        detector.fit(np.ones((1, 2)))
