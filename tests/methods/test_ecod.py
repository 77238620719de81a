import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pyod.models import ecod
from scipy.stats import rankdata

import fastanom as fa


def surprisals(training, rows):
    below = (training[None] <= rows[:, None]).sum(axis=1)
    above = (training[None] >= rows[:, None]).sum(axis=1)
    return -np.log(np.minimum(below, above) / len(training))


@given(
    st.sampled_from([2, 3, 15, 16, 17, 255, 256, 257, 4096]), st.integers(1, 6), st.integers(0, 9)
)
def test_parts_are_the_surprisals_of_the_smaller_tail(count, width, seed):
    rng = np.random.default_rng(seed)
    training = rng.standard_t(3, (count, width)).round(seed % 3)
    between = rng.normal(size=(40, width)).clip(training.min(axis=0), training.max(axis=0))
    rows, detector = np.vstack([training[:40], between]), fa.ECOD().fit(training)
    assert_allclose(detector.explain(rows), surprisals(training, rows), atol=1e-12)
    assert_allclose(
        detector.anomaly_score(rows), surprisals(training, rows).sum(axis=1), atol=1e-12
    )


def test_training_rows_score_as_in_pyod(rng):
    rows = np.column_stack([rng.lognormal(size=(3000, 3)), rng.poisson(2, (3000, 2))])
    assert_allclose(fa.ECOD().fit_score(rows), ecod.ECOD().fit(rows).decision_scores_)


def test_a_sample_comes_close_to_the_shares_of_all_rows(rng):
    rows = np.column_stack([rng.lognormal(size=120_000), rng.poisson(3, 120_000)])
    ranks = np.minimum(rankdata(rows, "max", axis=0), rankdata(-rows, "max", axis=0))
    errors = fa.ECOD().fit(rows).explain(rows) + np.log(ranks / len(rows))
    assert np.abs(errors[ranks > 2000]).max() < 0.1


def test_the_score_keeps_rising_beyond_the_extremes(rng):
    scores = fa.ECOD().fit(rng.uniform(size=500)).anomaly_score([0.999, 2, 1e6, 1e300])
    assert (np.diff(scores) > 1).all()
