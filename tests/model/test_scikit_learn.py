"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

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
        check(detector)
