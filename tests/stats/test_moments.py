import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastanom as fa
from fastanom.io.blocks import matrix_block


@given(st.integers(2, 900), st.integers(1, 35), st.sampled_from("CF"), st.integers(0, 99))
def test_moments_equal_numpy(rows, width, order, seed):
    values = np.random.default_rng(seed).standard_t(3, (rows, width)).copy(order)
    moments = fa.Moments().update(values)
    assert moments.count == rows
    assert_allclose(moments.mean, values.mean(axis=0), rtol=1e-9, atol=1e-14)
    assert_allclose(moments.covariance, np.cov(values.T), rtol=1e-9, atol=1e-13)


@given(st.lists(st.integers(0, 600), max_size=6), st.sampled_from([0, 1e9]))
def test_any_split_merges_to_the_whole_at_any_offset(cuts, offset):
    values = np.random.default_rng(0).normal(size=(600, 4)) + offset
    updated, merged = fa.Moments(), fa.Moments()
    for part in np.split(values, sorted(cuts)):
        updated.update(part)
        merged.merge(fa.Moments().update(part))
    for moments in (updated, merged):
        assert_allclose(moments.covariance, np.cov((values - offset).T), rtol=1e-11)
        assert_allclose(moments.mean, (values - offset).mean(axis=0) + offset, rtol=1e-13)


@given(st.integers(0, 99), st.floats(0, 0.4))
def test_incomplete_and_unmarked_rows_are_left_out(seed, share):
    rng = np.random.default_rng(seed)
    values, keep = rng.normal(size=(700, 3)), rng.random(700) < 0.7
    holes = rng.random(values.shape) < share
    values[holes] = rng.choice([np.nan, np.inf, -np.inf], holes.sum())
    for moments, used in (
        (fa.Moments().update(values), ~holes.any(axis=1)),
        (fa.Moments.of_block(matrix_block(values), keep), ~holes.any(axis=1) & keep),
    ):
        assert moments.count == used.sum()
        assert_allclose(moments.covariance, np.cov(values[used].T), rtol=1e-9)


def test_a_constant_column_has_no_variance_at_all(rng):
    values = np.column_stack([rng.normal(size=300_000), np.full(300_000, 0.1)])
    moments = fa.Moments().update(values)
    assert moments.mean[1] == 0.1
    assert_array_equal(moments.covariance[1], 0)


def test_named_columns_bind_by_name(rng):
    a, b = rng.normal(size=(2, 50)) * [[1], [7]]
    first, second = pa.table({"a": a[:20], "b": b[:20]}), pa.table({"b": b[20:], "a": a[20:]})
    other = fa.Moments().update(second)
    for moments in (
        fa.Moments().update(first).update(second),
        fa.Moments().update(first).merge(other),
    ):
        assert_allclose(moments.covariance, np.cov(a, b))
    assert other.count == 30
    with pytest.raises(fa.FastanomError, match="Cannot merge"):
        other.merge(fa.Moments().update(first.select(["a"])))


def test_too_few_rows_is_an_error_not_a_zero():
    with pytest.raises(fa.FastanomError, match="needs 1 or more"):
        _ = fa.Moments().mean
    with pytest.raises(fa.FastanomError, match="needs 2 or more"):
        _ = fa.Moments().update(np.ones((1, 3))).covariance
