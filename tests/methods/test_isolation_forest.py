from itertools import combinations

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest, spearmanr
from sklearn import datasets, ensemble

import fastanom as fa
from fastanom.io.blocks import matrix_block
from fastanom.kernels.forests import isolation, isolation_credits
from fastanom.kernels.forests.fences import RangeFences
from fastanom.kernels.forests.isolation_growth import Recipe
from fastanom.methods.isolation.forest import fence_in
from fastanom.methods.isolation.growing import average_lengths, grow_trees
from fastanom.methods.isolation.scorer import IsolationScorer
from tests.naive import forests as naive

SHAPES = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "ties": lambda rng, shape: rng.integers(4, size=shape).astype(float),
    "mostly zero": lambda rng, shape: rng.exponential(size=shape) * (rng.random(shape) < 0.03),
    "far clusters": lambda rng, shape: rng.normal(size=shape) + 1e12 * rng.integers(3, size=shape),
    "ulps apart": lambda rng, shape: 1 + rng.integers(9, size=shape) * 2.0**-52,
    "subnormal": lambda rng, shape: rng.integers(-20, 20, shape) * 5e-324,
    "huge": lambda rng, shape: rng.uniform(-1, 1, shape) * 1.79e308,
}


def walked(detector, values):
    out = np.empty(len(values))
    isolation.score_by_walking(detector.model_.scorer.for_kernels, matrix_block(values), out)
    return out


def on_the_cuts(detector, rng, rows):
    """Rows whose values are cuts, or one ulp to either side of them."""
    trees = detector.model_.scorer.trees
    columns = np.split(trees.cuts, trees.first_cut[1:-1])
    cuts = np.column_stack([rng.choice(cuts if cuts.size else [0.0], rows) for cuts in columns])
    return np.nextafter(cuts, cuts + rng.choice([-np.inf, 0, np.inf], cuts.shape))


def assert_equals_a_naive_walk(detector, values):
    scores = detector.anomaly_score(values)
    assert_array_equal(scores, walked(detector, values))
    assert_allclose(scores, naive.isolation_scores(detector.model_.scorer, values), rtol=1e-15)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("width", "trees", "size"), [(1, 30, 256), (3, 9, 1024), (40, 21, 256), (5, 3, 4096)]
)
def test_scores_equal_a_naive_walk(rng, shape, width, trees, size):
    detector = fa.IsolationForest(trees, size).fit(SHAPES[shape](rng, (5000, width)))
    values = np.vstack([SHAPES[shape](rng, (400, width)), on_the_cuts(detector, rng, 301)])
    assert_equals_a_naive_walk(detector, values)


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, min_side=3, max_side=12),
        elements=st.floats(allow_nan=False, allow_infinity=False),
    )
)
def test_any_finite_table_gets_the_scores_of_a_walk(values):
    detector = fa.IsolationForest(5).fit(values)
    IsolationScorer.from_state(detector.model_.scorer.state(), values.shape[1])
    assert_equals_a_naive_walk(detector, np.vstack([values, -values] * 8))
    assert np.isfinite(detector.explain(-values)).all()


def test_trees_with_more_leaves_than_a_byte_counts_are_swept_in_sections(rng):
    detector = fa.IsolationForest(4, 1500).fit(rng.random((1500, 4)))
    leaves = (np.diff(detector.model_.scorer.trees.roots) + 1) // 2
    assert leaves.max() > 256
    if plan := detector.model_.scorer._plan:  # Narrow registers walk such trees.
        assert plan[1].starts.size - 1 > 4
    assert_equals_a_naive_walk(detector, rng.random((1100, 4)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("rows", "width"), [(3, 1), (40, 50), (256, 4)])
def test_the_scores_that_growth_leaves_are_those_of_a_walk(rng, shape, rows, width):
    values, detector = SHAPES[shape](rng, (rows, width)), fa.IsolationForest(150)
    assert_array_equal(detector.fit_score(values), walked(detector, values))


def test_a_very_wide_table_is_scored_like_any_other(rng):
    values = rng.normal(size=(70, 3000))
    assert_equals_a_naive_walk(fa.IsolationForest(20).fit(values), values)


def test_the_average_path_length_is_exact():
    lengths = average_lengths(256)
    assert lengths[[1, 2, 3, 256]] == pytest.approx([0, 1, 5 / 3, 10.248690], abs=1e-6)
    assert_allclose(lengths[1:], [naive.average_length(n) for n in range(1, 257)], rtol=1e-14)


def test_one_row_apart_from_equal_ones_has_the_score_of_the_formula():
    scores = fa.IsolationForest().fit_score(np.append(np.zeros(255), 1))
    paths = np.array([1 + naive.average_length(255), 1])
    assert_allclose(scores[-2:], 2 ** (-paths / naive.average_length(256)), rtol=1e-13)


@pytest.mark.parametrize("shape", SHAPES)
def test_trees_follow_the_paper(rng, shape):
    values = SHAPES[shape](rng, (100, 3))
    model = fa.IsolationForest(10).fit(values).model_.scorer
    for root, start in zip(naive.nested(model.trees), model.trees.roots, strict=False):
        for node, depth, rows in naive.visits(root, values, np.arange(100)):
            if isinstance(node, naive.Branch):
                assert depth < 7
                assert values[rows, node.column].min() <= node.cut < values[rows, node.column].max()
            else:
                assert depth == 7 or (values[rows] == values[rows[0]]).all()
                expected = depth + naive.average_length(len(rows))
                assert model.lengths[start + node.number] == pytest.approx(expected, rel=1e-14)


def test_columns_cuts_and_rows_are_drawn_uniformly(rng):
    values = rng.exponential(size=(8, 4))
    roots = naive.nested(fa.IsolationForest(2000).fit(values).model_.scorer.trees)
    columns, cuts = np.array([root.column for root in roots]), [root.cut for root in roots]
    assert_allclose(np.bincount(columns), 500, atol=70)
    shares = (cuts - values.min(axis=0)[columns]) / np.ptp(values, axis=0)[columns]
    assert kstest(shares, "uniform").pvalue > 0.001
    # Each row is 1 in its own column, so a tree of two rows cuts the column of one of them.
    roots = naive.nested(fa.IsolationForest(2000, 2).fit(np.eye(10)).model_.scorer.trees)
    assert_allclose(np.bincount([root.column for root in roots]), 200, atol=50)


def test_parts_are_what_each_column_takes_off_the_path(rng):
    values = rng.normal(size=(60, 4))
    detector = fa.IsolationForest(8).fit(values)
    roots = naive.nested(detector.model_.scorer.trees)
    for row, score, parts in zip(
        values[:10], detector.anomaly_score(values), detector.explain(values), strict=False
    ):
        credits = sum(naive.isolation_credits(root, values, row) for root in roots)
        assert_allclose(parts, credits / credits.sum() * (score - 0.5), rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize("distance", [4, -5, 12, 1e9])
def test_explain_names_the_planted_column(rng, distance):
    detector = fa.IsolationForest().fit(rng.normal(size=(5000, 12)))
    planted = 0.5 * rng.normal(size=(12, 12)) * (1 - np.eye(12)) + distance * np.eye(12)
    parts = detector.explain(planted)
    assert_array_equal(parts.argmax(axis=1), range(12))
    assert_allclose(parts.sum(axis=1), detector.anomaly_score(planted) - 0.5, atol=1e-12)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1.7e9, 1), (0, 1e-9)])
@pytest.mark.parametrize(("rows", "width"), [(20, 1), (50, 3), (1000, 1), (1000, 30), (200_000, 2)])
def test_one_outlier_of_12_sigma_ranks_first(rng, rows, width, shift, scale):
    """Even if it is in one column of many, and no tree has drawn its row."""
    values = rng.normal(size=(rows, width))
    values[7, 0] = 12
    assert fa.IsolationForest().fit_score(values * scale + shift).argmax() == 7


@pytest.mark.parametrize(("rows", "count"), [(100, 2), (1000, 7), (20_000, 2), (20_000, 30)])
@pytest.mark.parametrize("spread", [0, 2])
def test_gross_errors_that_come_in_numbers_rank_first(rng, rows, count, spread):
    values = rng.normal(size=(rows, 28))
    values[:count, 3] = -1e9 * rng.lognormal(0, spread, count)
    scores = fa.IsolationForest().fit_score(values)
    assert scores[:count].min() > scores[count:].max()


def test_a_score_rises_with_the_distance_beyond_the_training_rows(rng):
    detector = fa.IsolationForest().fit(rng.normal(size=(2000, 20)))
    rows = np.zeros((5, 20))
    rows[:, 3] = [0, 4, 9, 100, 1e6]
    assert (np.diff(detector.anomaly_score(rows)) > 0).all()
    assert_array_equal(detector.predict(rows[2:]), -1)


@pytest.mark.parametrize("rows", [40, 6000])
def test_a_constant_column_counts_only_where_it_changes(rng, rows):
    values, new = rng.normal(size=(rows, 3)), rng.normal(size=(50, 3))
    detector = fa.IsolationForest().fit(np.insert(values, 1, 7.0, axis=1))
    padded = np.insert(new, 1, 7.0, axis=1)
    padded[0, 1] = np.nextafter(7, 8)
    without = fa.IsolationForest().fit(values).anomaly_score(new)
    assert_array_equal(detector.anomaly_score(padded)[1:], without[1:])
    assert detector.predict(padded)[0] == -1
    assert detector.explain(padded)[0].argmax() == 1
    assert "'x1'" in detector.notes_[0]


def test_equal_rows_score_one_half_and_any_other_is_flagged():
    detector = fa.IsolationForest().fit(np.ones((50, 2)))
    assert_allclose(detector.anomaly_score(np.ones((60, 2))), 0.5)
    assert_array_equal(detector.predict([[1, 1], [1, 2]]), [1, -1])


@pytest.mark.parametrize(
    ("shape", "rows", "width"),
    [
        ("gaussian", 199, 3),
        ("gaussian", 599, 40),
        ("gaussian", 99, 300),
        ("heavy tails", 59, 100),
        ("heavy tails", 299, 8),
        ("mostly zero", 99, 30),
        ("ties", 199, 10),
    ],
)
def test_alpha_holds_where_the_trees_hold_most_of_the_rows(rng, shape, rows, width):
    rates = [
        fa.IsolationForest(alpha=0.1, random_state=seed)
        .fit(SHAPES[shape](rng, (rows, width)))
        .predict(SHAPES[shape](rng, (500, width)))
        == -1
        for seed in range(40)
    ]
    assert np.mean(rates) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("shape", "width"), [("gaussian", 2), ("heavy tails", 6), ("ties", 3)])
def test_held_out_paths_are_those_of_trees_grown_without_the_row(rng, shape, width):
    values, count = SHAPES[shape](rng, (12, width)), 4000

    def forest(rows, leave_out):
        recipe = Recipe(len(rows), np.arange(width), average_lengths(len(rows)))
        trees, lengths, detours = grow_trees(rows, recipe, count, 1, leave_out)
        return IsolationScorer(
            trees, lengths, RangeFences(*np.outer([-1e300, 1e300, 1], [1] * width))
        ), detours

    def log_scores(model):
        scores = np.empty(len(values))
        model.score(matrix_block(values), scores)
        return np.log2(scores)

    model, detours = forest(values, leave_out=True)
    held_out = log_scores(model) - detours / (count * naive.average_length(12))
    regrown = [log_scores(forest(np.delete(values, row, 0), False)[0])[row] for row in range(12)]
    assert_allclose(held_out, regrown, atol=0.025)
    assert np.abs(log_scores(model) - regrown).max() > 0.08


@pytest.mark.parametrize("shape", ["heavy tails", "mostly zero", "ties"])
@pytest.mark.parametrize(("rows", "width"), [(3, 2), (5, 8), (31, 19), (90, 260), (300, 9)])
def test_each_row_is_left_out_of_the_fences(rng, shape, rows, width):
    values = SHAPES[shape](rng, (rows, width))
    fences, own, held_out = fence_in(values, jobs=2)
    assert_allclose(fences, naive.fences(values, rows))
    assert_allclose(own, [naive.fence_divisor(fences, row) for row in values])
    for row in range(rows):
        without = naive.fences(np.delete(values, row, 0), rows)
        assert held_out[row] == pytest.approx(naive.fence_divisor(without, values[row]))


def test_threads_share_the_fences_of_a_large_table(rng):
    values = rng.standard_cauchy((500, 600))
    assert_allclose(fence_in(values, jobs=2)[0], naive.fences(values, 500))


@pytest.mark.parametrize(("equal", "others"), [(97, 3), (99, 1), (50, 0), (990, 10)])
def test_a_limit_among_equal_rows_does_not_flag_their_copies(equal, others):
    detector = fa.IsolationForest(alpha=0.1).fit(np.append(np.zeros(equal), range(1, others + 1)))
    assert_array_equal(detector.predict([0.0, 1e3]), [1, -1])


def test_alpha_allows_for_columns_that_only_seem_constant(rng):
    def draw(rows):
        return np.hstack([rng.normal(size=(rows, 2)), rng.random((rows, 300)) < 1e-4])

    detector = fa.IsolationForest(alpha=0.04).fit(draw(5000))
    assert np.mean(detector.predict(draw(10_000)) == -1) == pytest.approx(0.04, abs=0.01)


def test_points_outside_two_blobs_are_flagged(rng):
    blobs = 0.3 * rng.normal(size=(200, 2)) + np.repeat([[2], [-2]], 100, axis=0)
    detector = fa.IsolationForest(max_samples=100, threshold=0.5).fit(blobs)
    points = rng.uniform(-4, 4, (1000, 2))
    distance = np.minimum(*(np.linalg.norm(points - centre, axis=1) for centre in (2, -2)))
    assert_array_equal(detector.predict(points[distance > 1.2]), -1)
    assert_array_equal(detector.predict([[2, 2], [-2, -2]]), 1)


def toy_sets(rng):
    def blobs(centres, spread):
        return datasets.make_blobs(255, centers=centres, cluster_std=spread, random_state=0)[0]

    for inliers in (
        blobs([[0, 0], [0, 0]], 0.5),
        blobs([[2, 2], [-2, -2]], 0.5),
        blobs([[2, 2], [-2, -2]], [1.5, 0.3]),
        4 * (datasets.make_moons(255, noise=0.05, random_state=0)[0] - [0.5, 0.25]),
        14 * (rng.random((255, 2)) - 0.5),
    ):
        yield np.vstack([inliers, rng.uniform(-6, 6, (45, 2))])


def test_flags_on_the_toy_sets_agree_with_scikit_learn(rng):
    for values in toy_sets(rng):
        theirs = ensemble.IsolationForest(contamination=0.15, random_state=0).fit_predict(values)
        assert np.mean(fa.IsolationForest(alpha=0.15).fit_predict(values) == theirs) >= 0.94


def assert_ranks_like_scikit_learn(values):
    """Our seeds agree with its seeds as well as those agree with each other."""
    probe = values[:: max(len(values) // 2000, 1)]
    fitted = values[:: max(len(values) // 20_000, 1)]
    theirs = [
        -ensemble.IsolationForest(random_state=seed).fit(fitted).score_samples(probe)
        for seed in range(4)
    ]
    ours = [fa.IsolationForest(random_state=s).fit(values).anomaly_score(probe) for s in range(4)]
    correlations = spearmanr(theirs + ours, axis=1).statistic
    among_theirs = [correlations[pair] for pair in combinations(range(4), 2)]
    assert correlations[:4, 4:].max() >= min(among_theirs)
    assert 1 - correlations[:4, 4:].mean() <= 1.5 * (1 - min(among_theirs))


def test_card_payments_rank_as_in_scikit_learn(cards):
    values, frauds = cards
    assert_ranks_like_scikit_learn(values)
    scores = fa.IsolationForest().fit_score(values)
    assert fa.metrics.roc_auc(frauds, scores) == pytest.approx(0.952, abs=0.01)


@pytest.mark.slow
def test_the_adbench_sets_rank_as_in_scikit_learn(real_data, subtests):
    paths = sorted(real_data.glob("adbench/*.parquet"))
    assert paths
    for path in paths:
        with subtests.test(path.stem):
            features = pq.read_table(path).drop_columns("label")
            assert_ranks_like_scikit_learn(np.column_stack(features.columns))


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"n_estimators": 0}, "n_estimators"),
        ({"max_samples": 1}, "max_samples"),
        ({"max_samples": "all"}, "max_samples"),
        ({"max_samples": 1.5}, "max_samples"),
        ({"max_samples": None}, "max_samples"),
        ({"n_estimators": 100_000, "max_samples": 2000}, "Lower one of them"),
    ],
)
def test_a_bad_parameter_is_named(params, cause):
    with pytest.raises(fa.FastanomError, match=cause):
        fa.IsolationForest(**params).fit(np.arange(3000))


def test_two_rows_are_too_few():
    with pytest.raises(fa.FastanomError, match="needs 3 usable rows"):
        fa.IsolationForest().fit([1.0, 2.0])


def test_parameters_may_be_narrow_numpy_integers(rng):
    values = rng.normal(size=(3000, 2))
    narrow = fa.IsolationForest(np.int8(100), np.int16(4000))
    assert_array_equal(narrow.fit_score(values), fa.IsolationForest(100, 4000).fit_score(values))


@pytest.mark.parametrize(("width", "size"), [(1, 256), (4, 1500), (28, 256), (100, 64)])
def test_sweep_and_walk_explain_alike(rng, width, size):
    values, new = rng.random((1500, width)), rng.normal(0.5, 0.5, (1400, width))
    detector = fa.IsolationForest(7, size).fit(values)
    model, block = detector.model_.scorer.for_kernels, matrix_block(new)
    credits, parts = np.zeros((1400, width + 1)), np.empty(new.shape)
    isolation_credits.sum_by_walking(model, block, credits)
    isolation_credits.share_out(model, block, credits, parts)
    assert_allclose(detector.explain(new), parts, atol=1e-13)
