from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

import fastanom as fa
from fastanom.io.source import Request
from fastanom.stats import thresholds


def test_matching_moments_recovers_a_scaled_chi2(rng):
    assert thresholds.match_moments(3 * rng.chisquare(5, 400_000)) == pytest.approx(
        (5, 3), rel=0.02
    )


@given(st.integers(20, 20_000), st.floats(0.05, 0.9), st.sampled_from([1, 6]))
def test_p_values_are_ranks_and_agree_with_the_limit(count, alpha, decimals):
    held_out, new = np.random.default_rng(count).normal(size=(2, count)).round(decimals)
    threshold = thresholds.empirical(held_out, held_out, alpha)
    ranks = 1 + count - np.searchsorted(np.sort(held_out), new)
    p_values = threshold.tail.probability(new)
    assert (p_values >= ranks / (count + 1)).all()
    assert (p_values <= (1.006 * ranks + 1) / (count + 1)).all()
    assert_array_equal(new > threshold.limit, p_values <= alpha + 1e-12)


def test_ties_at_the_limit_are_not_flagged_and_the_summary_gives_the_rate():
    summary = fa.score(np.array([0.0] * 37 + [1.0] * 13), None, fa.Hotelling(alpha=0.2))
    assert (summary.alpha, summary.flagged, summary.flagged_rate) == (0.2, 0, 0)
    assert "tie" in summary.notes[-1]


def test_a_small_table_gets_the_most_extreme_limit_and_a_note(rng):
    detector = fa.RobustHotelling().fit(rng.normal(size=(39, 2)))
    assert detector.model_.threshold.alpha == 1 / 40
    assert "most extreme" in detector.notes_[0]


def sample_of(values, **params):
    return fa.Hotelling(alpha=0.5, **params).fit(values)._scan.reservoir.sample()


def test_the_sample_is_uniform_and_drawn_by_position(rng, monkeypatch):
    values = rng.normal(size=(100_000, 2))
    sample = sample_of(values)
    assert len(sample.positions) == 4096
    assert_array_equal(sample.values, values[sample.positions])
    assert stats.kstest(sample.positions / len(values), "uniform").pvalue > 0.01
    assert not np.array_equal(sample_of(values, random_state=1).positions, sample.positions)
    monkeypatch.setattr(Request, "chunk_rows", 999)
    assert_array_equal(sample_of(np.sort(values, axis=0)).positions, sample.positions)


def test_the_sample_fills_up_where_most_rows_are_empty(rng):
    values = rng.normal(size=(100_000, 2))
    values[rng.random(100_000) < 0.9] = np.nan
    sample = sample_of(values)
    assert len(sample.positions) == 4096
    assert np.isfinite(sample.values).all()


@pytest.mark.parametrize("rows", [200, 6000])
def test_merged_fits_with_one_seed_sample_all_positions(rng, rows):
    fits = (fa.Hotelling(alpha=0.5).fit(rng.normal(size=(rows, 2))) for _ in range(60))
    positions = reduce(fa.Hotelling.merge, fits)._scan.reservoir.sample().positions
    assert len(np.unique(positions % rows)) > min(0.9 * rows, 2000)
    assert stats.kstest(positions / (60 * rows), "uniform").pvalue > 0.001


def test_shards_of_unequal_size_share_the_merged_sample_by_their_rows(rng):
    large, small = (fa.Hotelling(alpha=0.5).fit(rng.normal(size=(n, 2))) for n in (90_000, 10_000))
    positions = small.merge(large)._scan.reservoir.sample().positions
    assert np.mean(positions < 10_000) == pytest.approx(0.1, abs=0.015)
