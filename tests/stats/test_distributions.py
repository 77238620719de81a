import math

import pytest
from scipy import stats

from fastanom.stats.distributions import chi2_quantile, chi2_tail

DIMENSIONS = [0.05, 0.7, 1, 2, 3, 4.5, 28, 30, 301, 5000, 100_000]
TAILS = [1e-300, 1e-30, 1e-9, 0.001, 0.025, 0.3, 0.5, 0.75, 0.999, 1 - 1e-6]


@pytest.mark.parametrize("dimension", DIMENSIONS)
def test_tail_and_quantile_agree_with_scipy(dimension):
    for tail in TAILS:
        x = stats.chi2.isf(tail, dimension)
        assert chi2_quantile(dimension, tail) == pytest.approx(x, rel=1e-10, abs=0)
        assert chi2_tail(dimension, x) == pytest.approx(tail, rel=1e-9, abs=0)


def test_the_ends_of_the_range():
    assert [chi2_tail(3, x) for x in (-1, 0, 5e-324, 1e308, math.inf)] == [1, 1, 1, 0, 0]
    assert [chi2_quantile(3, tail) for tail in (0, 1)] == [math.inf, 0]
    assert math.isnan(chi2_tail(3, math.nan))
    assert math.isnan(chi2_quantile(3, 1.5))
