"""The trees and their scores, against the paper's definitions and the rrcf package."""

import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ks_2samp, kstest, spearmanr

import fastanom as fa
from tests.naive import random_cut as naive

AWKWARD = [0.0, -0.0, 5e-324, 1e-323, 1.0, np.nextafter(1.0, 2), 1.7e9, -3.5, 1e300, -1e300]


@pytest.fixture
def rrcf():
    # It reads its version through pkg_resources, which setuptools has dropped.
    sys.modules.setdefault("pkg_resources", mock.Mock())
    yield pytest.importorskip("rrcf")
    if isinstance(sys.modules["pkg_resources"], mock.Mock):
        del sys.modules["pkg_resources"]


def assert_sound(detector):
    """Links and masses agree, boxes are tight, and each cut parts its two sides."""
    model = detector.model_.scorer.trees
    forest, width = model.forest, model.width
    model.from_state(model.state(), detector.n_features_in_)

    def compare(number, node):
        if node.children:
            low, high = node.rows.min(axis=0), node.rows.max(axis=0)
            assert_array_equal(forest.corners[number // 2, :2, :width], [low, high])
            assert forest.span[number] == pytest.approx((high - low).sum(), rel=1e-12, abs=0)
            left, right = (child.rows[:, node.column] for child in node.children)
            assert left.max() <= node.cut < right.min()
            for child in zip(forest.children[number], node.children, strict=True):
                compare(*child)

    roots = forest.children[:: 2 * model.capacity, 0]
    for root, tree in zip(roots, naive.trees_of(detector), strict=True):
        compare(root, tree)


@pytest.mark.parametrize("width", [1, 3, 9, 70])
def test_scores_and_parts_equal_the_naive_twin(rng, width):
    data = rng.standard_t(3, (300, width)).round(1)
    detector = fa.RandomCutForest(4, 40).fit(data)
    trees = naive.trees_of(detector)
    scale = detector.model_.scorer.scale
    assert_allclose(scale, 1 / data.std(axis=0) if width > 1 else 1)
    held = [row for row in data if (row * scale == trees[0].rows).all(axis=1).any()]
    rows = np.vstack([data[:15], held[:5], 3 * rng.normal(size=(10, width))])
    expected = np.array([naive.parts(trees, row) for row in rows * scale])
    assert_allclose(detector.anomaly_score(rows), expected.sum(axis=1), rtol=1e-12)
    assert_allclose(detector.explain(rows), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("width", [2, 28, 130])
def test_many_rows_side_by_side_score_as_each_does_alone(rng, width):
    data = rng.standard_t(2, (3000, width)) * (rng.random((3000, width)) < 0.7)
    detector = fa.RandomCutForest(5, 32).fit(data)
    scores = detector.anomaly_score(data)
    assert_allclose(scores, detector.explain(data).sum(axis=1), rtol=1e-12)
    assert_array_equal(scores[:20], [detector.anomaly_score(row[None])[0] for row in data[:20]])


def test_a_stream_scores_each_row_before_it_learns_it(rng):
    data = rng.integers(6, size=(80, 2)).astype(float)
    detector = fa.RandomCutForest(3, 16, time_decay=0.1)
    assert detector.stream(data[:1]) == 0
    for row in data[1:]:
        expected = naive.parts(naive.trees_of(detector), row * detector.model_.scorer.scale).sum()
        assert detector.stream(row[None]) == pytest.approx(expected, rel=1e-12)


def test_the_limit_comes_from_rows_left_out_of_the_trees(rng):
    data = rng.normal(size=(25, 2)).round(1)[[*range(25), 0, 0]]
    detector = fa.RandomCutForest(6).fit(data)
    trees = naive.trees_of(detector)
    data *= detector.model_.scorer.scale
    left_out = [naive.parts([naive.without(t, row) for t in trees], row).sum() for row in data]
    assert_allclose(detector.model_.scorer.trees.record, np.multiply(left_out, 27 / 26), rtol=1e-9)
    assert_sound(detector)


@given(
    arrays(
        float, st.tuples(st.integers(1, 70), st.integers(1, 3)), elements=st.sampled_from(AWKWARD)
    ),
    st.integers(2, 12),
    st.sampled_from([0, 0.05, 100]),
    st.integers(0, 70),
)
def test_trees_stay_sound_through_any_insertions_and_deletions(data, capacity, decay, fitted):
    detector = fa.RandomCutForest(3, capacity, time_decay=decay)
    if fitted:
        assert_sound(detector.fit(data[:fitted]))
    for part in np.array_split(data, min(len(data), 4)):
        scores = detector.stream(part)
        assert ((scores >= 0) & (scores <= capacity + 1e-9)).all()
        assert_sound(detector)


@pytest.mark.parametrize("use", ["fit", "stream"])
@pytest.mark.slow
def test_trees_are_distributed_as_if_cut_from_the_top(rng, use):
    rows = rng.exponential(size=(12, 2)) * [1, 3]
    detector = fa.RandomCutForest(1500, 12, time_decay=100)
    getattr(detector, use)(
        rows if use == "fit" else np.vstack([9 * rng.normal(size=(30, 2)), rows])
    )
    ours, rows = naive.trees_of(detector), rows * detector.model_.scorer.scale
    theirs = [naive.cut_from_the_top(rows, rng) for _ in ours]
    low, sides = rows.min(axis=0), np.ptp(rows, axis=0)
    along = [(t.cut - low[t.column] + sides[: t.column].sum()) / sides.sum() for t in ours]
    assert kstest(along, "uniform").pvalue > 0.001
    depths = [[sum(naive.depths(tree)) for tree in trees] for trees in (ours, theirs)]
    assert ks_2samp(*depths).pvalue > 0.001


@pytest.mark.parametrize("decay", [0, 0.01])
def test_a_tree_holds_a_weighted_sample_of_the_stream(rng, decay):
    detector = fa.RandomCutForest(150, 20, time_decay=decay)
    detector.stream(np.arange(600))
    held = np.concatenate([tree.rows[:, 0] for tree in naive.trees_of(detector)])
    expected = np.concatenate([naive.reservoir(600, 20, decay, rng) for _ in range(150)])
    assert ks_2samp(held, expected).pvalue > 0.001


@pytest.mark.parametrize("decay", [0, 0.002])
def test_fitted_rows_give_way_as_streamed_ones_would(rng, decay):
    detector = fa.RandomCutForest(200, 20, time_decay=decay).fit(np.arange(1000))
    detector.stream(np.arange(1000, 1300))
    held = np.concatenate([tree.rows[:, 0] for tree in naive.trees_of(detector)])
    expected = np.concatenate([naive.reservoir(1300, 20, decay, rng) for _ in range(200)])
    assert np.mean(held >= 1000) == pytest.approx(np.mean(expected >= 1000), abs=0.04)


def test_a_fast_decay_is_a_sliding_window():
    detector = fa.RandomCutForest(5, 8, time_decay=100)
    detector.stream(np.arange(50))
    for tree in naive.trees_of(detector):
        assert_array_equal(tree.rows[:, 0], np.arange(42, 50))


@pytest.mark.parametrize("use", ["fit", "stream"])
def test_identical_rows_share_a_leaf(use):
    detector = fa.RandomCutForest(1)
    getattr(detector, use)(np.full((8, 3), 0.1))
    mass = detector.model_.scorer.trees.forest.mass
    assert_array_equal(mass[1:][mass[1:] > 0], [8])
    assert_array_equal(
        detector.anomaly_score([[0.1] * 3, [0.1, 0.1, np.nextafter(0.1, 1)]]), [0, 8]
    )


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**900])
def test_scale_changes_no_score(rng, scale):
    data = rng.normal(size=(400, 3))
    plain, scaled = (fa.RandomCutForest(10, 64).stream(data * factor) for factor in (1, scale))
    assert_allclose(scaled, plain, rtol=1e-9)


def test_rows_one_ulp_apart_are_told_apart(rng):
    steps = np.append(rng.integers(4, size=300), 60)
    scores = fa.RandomCutForest().fit_score(1 + steps * np.spacing(1.0))
    assert scores[-1] > 5 * scores[:-1].max()


@pytest.mark.slow
def test_scores_are_those_of_rrcf(rrcf, rng):
    data, rows = (
        rng.normal(size=(40, 3)),
        rng.normal(size=(25, 3)) * np.linspace(0.3, 3, 25)[:, None],
    )
    data /= data.std(axis=0)
    theirs = np.zeros((250, len(rows)))
    for seed, scores in enumerate(theirs):
        tree = rrcf.RCTree(data, random_state=seed)
        for place, row in enumerate(rows):
            tree.insert_point(row, "new")
            scores[place] = tree.codisp("new")
            tree.forget_point("new")
    ours = fa.RandomCutForest(2000).fit(data).anomaly_score(rows)
    assert spearmanr(ours, theirs.mean(axis=0)).statistic > 0.97
    assert (np.abs(ours - theirs.mean(axis=0)) < 4.5 * theirs.std(axis=0) / np.sqrt(250)).all()
