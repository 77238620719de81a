from functools import reduce
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastanom.io.blocks import matrix_block
from fastanom.kernels.histograms import place_cuts
from fastanom.stats.histograms import Histograms, thinned

VALUES = st.sampled_from([0.0, 1.0, -2.5, np.nan, 1e308]) | st.floats(-9, 9, width=32)


def test_the_counts_are_numpys(rng):
    values = rng.integers(-5, 6, (700, 3)).astype(np.float32)
    values[::7, 0], values[3, 1] = np.nan, np.inf
    cuts, rows = np.sort(rng.integers(-6, 7, (3, 16))).astype(float), np.arange(0, 700, 3)
    weights = rng.integers(1, 9, len(rows)).astype(float)
    found = Histograms.of(matrix_block(values), rows, weights, cuts)
    for column, own in enumerate(values[rows].T):
        bins = np.where(np.isnan(own), 17, cuts[column].searchsorted(own))
        assert found.counts[column].tolist() == np.bincount(bins, weights, 18).tolist()
        assert found.ends[:, column].tolist() == [np.nanmin(own), np.nanmax(own)]


@given(st.lists(st.integers(0, 100_000), max_size=6))
def test_any_chunks_merge_to_the_same_histograms(starts):
    values, cuts = np.sin(np.arange(100_000.0))[:, None], np.linspace(-1, 1, 8)[None]

    def of(start, stop):
        return Histograms.of(matrix_block(values[start:stop]), *thinned(start, stop - start), cuts)

    parts = [of(*span) for span in pairwise([0, *sorted(starts), len(values)])]
    np.testing.assert_equal(reduce(Histograms.merge, parts), of(0, len(values)))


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
