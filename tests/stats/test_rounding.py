import pytest

from fastanom.stats.rounding import rounding_steps


@pytest.mark.parametrize("step", [2.0**-30, 1e-7, 0.37])
@pytest.mark.parametrize("offset", [0, -40.5])
def test_a_fine_grid_is_found(step, offset, rng):
    counts = rng.integers(10**8, size=(500, 3))
    found = rounding_steps((counts + 1e8 * offset) * step)
    assert ((step <= found) & (found < 5 * step)).all()


@pytest.mark.parametrize("values", ["continuous", "whole"])
def test_exact_values_have_no_step_to_speak_of(values, rng):
    rows = 1e9 * rng.random((500, 3))
    assert rounding_steps(rows if values == "continuous" else rows.round()).max() < 0.05


def test_a_rating_is_not_rounding(rng):
    assert rounding_steps(rng.integers(1, 11, size=(500, 1)) / 10) < 1e-6
