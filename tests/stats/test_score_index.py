import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastanom.stats.ranking.index import count_by_slot, distinct, index_of

FLOATS = st.lists(st.floats(allow_nan=False), max_size=200).map(lambda v: np.array(v, float))
SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "ties": lambda rng, n: rng.normal(size=n).round(1),
    "any magnitude": lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-320, 300, n),
    "nested clusters": lambda rng, n: 1 + 2.0 ** -rng.integers(53, size=n),
    "falling": lambda rng, n: 1.7e9 - np.arange(n),
}


@pytest.mark.parametrize("size", [9, 1000, 100_000])
@pytest.mark.parametrize("shape", SHAPES)
def test_distinct_values_match_numpy(rng, shape, size):
    values = SHAPES[shape](rng, size)
    np.testing.assert_equal(distinct([values]), np.unique(values, return_counts=True))


def slots_by_search(levels, scores):
    slots = levels.searchsorted(scores) + levels.searchsorted(scores, "right")
    return np.bincount(slots, minlength=2 * len(levels) + 1)


@given(FLOATS, FLOATS)
def test_any_floats_find_their_slots(levels, others):
    levels, scores = np.unique(levels), np.append(levels, others)
    counts = count_by_slot(index_of(levels), [scores])
    np.testing.assert_array_equal(counts, slots_by_search(levels, scores))


@pytest.mark.parametrize("shape", SHAPES)
def test_scores_find_their_slots_among_many_levels(rng, shape):
    scores = SHAPES[shape](rng, 50_000)
    levels = np.unique(scores[::3])
    counts = count_by_slot(index_of(levels), [scores])
    np.testing.assert_array_equal(counts, slots_by_search(levels, scores))
