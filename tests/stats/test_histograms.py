import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastanom.kernels.histograms import place_cuts
from fastanom.stats.histograms import histograms, thinned, weighted_quantiles

VALUES = st.sampled_from([0.0, 1.0, -2.5, np.nan, 1e308]) | st.floats(-9, 9, width=32)


def test_the_counts_are_numpys(rng):
    values = rng.integers(-5, 6, (700, 3)).astype(float)
    values[::7, 0], values[3, 1], values[4, 1] = np.nan, np.inf, -np.inf
    cuts, stops = np.sort(rng.integers(-6, 7, (3, 16))).astype(float), np.array([5, 5, 300, 700])
    weights = rng.integers(1, 9, len(values)).astype(float)
    for part, found in enumerate(histograms(values, weights, stops, cuts)):
        rows = np.split(np.arange(700), stops)[part]
        for column, own in enumerate(values[rows].T):
            bins = np.where(np.isnan(own), 17, cuts[column].searchsorted(own))
            assert found[column].tolist() == np.bincount(bins, weights[rows], 18).tolist()


def test_weighted_quantiles_are_those_of_repeated_values(rng):
    values, weights, shares = rng.normal(size=200), rng.integers(1, 9, 200), [0.02, 0.5, 0.98]
    values[::5] = np.nan
    expected = np.nanquantile(values.repeat(weights), shares, method="inverted_cdf")
    assert weighted_quantiles(values, weights, shares).tolist() == expected.tolist()
    assert np.isnan(weighted_quantiles(values[::5], weights[::5], 0.5))


@given(st.lists(st.integers(0, 100_000), max_size=6))
def test_any_chunks_give_the_same_rows(starts):
    starts = [0, *sorted(starts)]
    sizes = np.diff(starts, append=100_000).tolist()
    rows = [start + thinned(start, size)[0] for start, size in zip(starts, sizes, strict=True)]
    assert np.concatenate(rows).tolist() == thinned(0, 100_000)[0].tolist()


def test_few_rows_stand_for_all():
    rows, weights = thinned(0, 2**22)
    assert rows[:1024].tolist() == list(range(1024))
    assert len(rows) < 8000
    assert weights.sum() == 2**22
    assert len(thinned(2**40, 2**17)[0]) <= 1


@given(st.lists(VALUES, min_size=1, max_size=200))
def test_cuts_rise_miss_every_value_and_set_common_values_apart(values):
    ordered, cuts = np.sort([values]), np.full((1, 32), np.inf)
    place_cuts(ordered, cuts)
    values, cuts = ordered[np.isfinite(ordered)], cuts[np.isfinite(cuts)]
    assert (cuts[:-1] < cuts[1:]).all()
    assert not np.isin(cuts, values).any()
    for place in range(len(cuts) + 1):
        in_bin = values[cuts.searchsorted(values) == place]
        assert len(in_bin) <= len(values) / 15 + 2 or len({*in_bin}) == 1
