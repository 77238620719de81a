"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

from fastanom.catalog import METHODS, detector_class

pytestmark = pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")

NOT_APPLICABLE = {}


@pytest.mark.parametrize("method", METHODS)
def test_the_estimator_checks(method):
    failures = {}
    for detector, check in estimator_checks_generator(detector_class(method)()):
        try:
            check(detector)
        except Exception as error:
            failures[check.func.__name__] = repr(error)[:300]
    assert {name: why for name, why in failures.items() if name not in NOT_APPLICABLE} == {}
