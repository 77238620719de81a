"""The cell check's kernels, against SciPy and NumPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastanom as fa
from fastanom.features.cells import LEAST_SURPRISE, CellCheck, marginals
from fastanom.io.blocks import matrix_block
from fastanom.kernels.cells import before_cluster, blank_surprises, find_bins, fit_tail


@pytest.mark.parametrize("shape", [0.1, 0.3, 0.7])
def test_a_tail_is_that_of_the_pareto_values(shape):
    values = stats.genpareto(shape).ppf((np.arange(20_000) + 0.5) / 20_000)
    start, surprise, scale, found = fit_tail(values, 0.0)
    assert surprise == pytest.approx(-stats.genpareto(shape).logsf(start), abs=0.02)
    assert (found, scale) == pytest.approx((shape, 1 + shape * start), rel=0.05)


def test_a_few_gross_values_do_not_stretch_a_tail(rng):
    values = np.sort(rng.normal(size=5000))
    spoilt = np.append(values, np.geomspace(100, 1e9, 15))
    assert fit_tail(spoilt, 0.0) == pytest.approx(fit_tail(values, 0.0), rel=0.6)


@pytest.mark.parametrize("size", [15, 60, 200])
def test_a_far_cluster_is_cut_off_and_a_heavy_tail_is_not(size, rng):
    values = np.sort(np.append(rng.normal(size=2000), rng.normal(30, 1, size)))
    assert before_cluster(values, 0.11, 0.0) == 2000
    tails = np.sort(rng.lognormal(size=(50, 2000 + size)))
    assert np.mean([before_cluster(own, 0.11, 0.0) < len(own) for own in tails]) < 0.1


@given(st.lists(st.floats(), max_size=30), st.lists(st.floats(-9, 9), min_size=1, max_size=30))
def test_bins_are_those_of_a_sorted_search(values, edges):
    values, edges = np.array(values), np.sort(edges)
    find_bins(values, edges, -2, bins := np.empty(len(values), np.int64))
    assert_array_equal(bins, np.where(np.isnan(values), -2, edges.searchsorted(values, "right")))


def naive_surprises(marginal, figures, by_chance):
    found = np.take(marginal.signs, 1 + np.sign(np.nan_to_num(figures)).astype(int))
    for population, rows in marginal.members(figures):
        for tail, own in ((population.below, -figures), (population.above, figures)):
            beyond = stats.genpareto(tail.shape, tail.start, tail.scale).logsf(own)
            in_tail = rows & (own > tail.start)
            found = np.where(in_tail, np.maximum(found, tail.surprise - by_chance - beyond), found)
    return np.where(np.isnan(figures), 0, found)


@pytest.mark.parametrize("rows", [1, 31, 128, 1000])
@pytest.mark.parametrize("order", "CF")
def test_each_rows_worst_cell_is_that_of_a_naive_check(rows, order, rng):
    kind, size = rng.integers(6, size=3000), rng.lognormal(3, 0.5, 3000)
    columns = {
        "kind": kind,
        "price": 3.0**kind * rng.normal(1, 0.05, 3000),
        "size": size,
        "area": size**2 * rng.lognormal(0, 0.05, 3000),
        "reading": np.where(rng.random(3000) < 0.2, -99, rng.normal(size=3000)),
    }
    model = fa.Auto().fit(frame := pd.DataFrame(columns)).model_
    encoder, relations = replace(model.encoder, blank_chances=np.empty(0)), model.rules.relations
    assert {bool(len(own.levels)) for own in relations} == {True, False}
    values = frame.to_numpy()[:rows] * rng.choice(
        [1, -1, 0, 7, np.nan], (rows, 5), p=[0.8, *[0.05] * 4]
    )
    check = CellCheck(encoder, model.rules, training=False)
    check.fill(matrix_block(np.array(values, order=order)), worst := np.empty(rows))

    checks = [(own, values[:, at]) for at, own in marginals(encoder, False).items()]
    for relation in relations:
        residuals = relation.terms(values) @ relation.weights
        if len(relation.levels):
            levels = check.levels_of(relation.by, values)
            table = np.vstack([relation.levels, np.full((len(relation.by.edges) + 3, 2), np.nan)])
            residuals = (residuals - table[levels, 0]) / table[levels, 1]
        checks.append((relation.residual, residuals))
    naive = np.max([naive_surprises(*own, np.log(4 * len(checks))) for own in checks], axis=0)
    assert_allclose(worst.clip(LEAST_SURPRISE, 500), naive.clip(LEAST_SURPRISE, 500), rtol=1e-6)


@pytest.mark.parametrize("order", "CF")
def test_a_row_is_raised_to_its_most_surprising_blank(rng, order):
    values = np.array(np.where(rng.random((300, 5)) < 0.1, np.nan, 1.0), order=order)
    of_blanks, before = rng.random(5), rng.random(300) / 2
    blank_surprises(matrix_block(values), of_blanks, found := before.copy())
    assert (found == np.maximum(before, (np.isnan(values) * of_blanks).max(axis=1))).all()
