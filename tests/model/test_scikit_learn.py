"""scikit-learn's own checks of an estimator, and the habits that its users bring."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.utils.estimator_checks import estimator_checks_generator

import fastanom as fa
from fastanom.catalog import METHODS, detector_class

pytestmark = pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")

OWN_WORDS = "it is refused, but not in scikit-learn's words"
NOT_APPLICABLE = {
    "check_array_api_input": "arrays of other libraries are not supported",
    "check_dtype_object": "a cell that is no number raises FastanomError, not TypeError",
    "check_estimators_empty_data_messages": OWN_WORDS,
    "check_estimators_nan_inf": "fitting leaves out incomplete rows",
    "check_estimators_unfitted": "NotFittedError is our own class, as scikit-learn is not imported",
    "check_fit1d": "a flat array is one column",
    "check_fit2d_1sample": OWN_WORDS,
    "check_fit2d_predict1d": OWN_WORDS,
    "check_n_features_in_after_fitting": OWN_WORDS,
    "check_outliers_fit_predict": "the training rows have a limit of their own",
}


@pytest.mark.parametrize("method", METHODS)
def test_the_estimator_checks(method):
    # With an alpha, since the checks expect flags on data that no conventional limit flags.
    checks = list(estimator_checks_generator(detector_class(method)(alpha=0.2)))
    applicable = [(d, check) for d, check in checks if check.func.__name__ not in NOT_APPLICABLE]
    assert len(applicable) > 25
    for detector, check in applicable:
        try:
            check(detector)
        except (fa.FastanomError, AssertionError) as error:
            # Some checks pass three classes as y, which only Guided reads.
            assert method == "guided" and "The label 'y'" in f"{error} {error.__cause__}"


@pytest.mark.parametrize("method", METHODS)
def test_the_data_may_be_called_x(method, rng):
    rows, make = rng.normal(size=(300, 3)), detector_class(method)
    named, plain = make().fit(X=rows, y=None), make().fit(rows)
    for name in ("predict", "score_samples", "decision_function", "fit_predict"):
        assert_array_equal(getattr(named, name)(X=rows), getattr(plain, name)(rows))


@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
@pytest.mark.parametrize("make", [fa.IsolationForest, fa.RandomCutForest])
def test_a_generator_is_a_seed_that_can_be_saved(make, generator, rng, tmp_path):
    rows, detector = rng.normal(size=(300, 3)), make(10, random_state=generator(1))
    scores = detector.fit_score(rows)
    assert_array_equal(detector.fit_score(rows), scores)
    assert (make(10, random_state=generator(2)).fit_score(rows) != scores).any()
    detector.save(tmp_path / "seeded.model")
    loaded = fa.load(tmp_path / "seeded.model")
    assert_array_equal(loaded.anomaly_score(rows), detector.anomaly_score(rows))
    assert_array_equal(loaded.fit_score(rows), scores)


@pytest.mark.parametrize(
    ("given", "count"), [(0.5, 500), (np.float32(0.25), 250), (1.0, 1000), ("auto", 256)]
)
def test_max_samples_may_be_a_share_or_auto(given, count, rng, tmp_path):
    rows, detector = rng.normal(size=(1000, 3)), fa.IsolationForest(10, given)
    assert_array_equal(detector.fit_score(rows), fa.IsolationForest(10, count).fit_score(rows))
    detector.save(tmp_path / "forest.model")
    assert fa.load(tmp_path / "forest.model").max_samples == given


@pytest.mark.parametrize("method", METHODS)
def test_contamination_is_answered_with_our_word(method):
    make = detector_class(method)
    for call in (make, make().set_params):
        with pytest.raises(fa.FastanomError, match="Our word is 'alpha'"):
            call(contamination=0.1)
