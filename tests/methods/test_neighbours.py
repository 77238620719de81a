"""The neighbour search, and what the two detectors that hold their rows share."""

import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components
from sklearn.preprocessing import StandardScaler

import fastanom as fa
from fastanom.io.blocks import matrix_block
from fastanom.io.model_file import DamagedModelError
from fastanom.io.source import Chunk, Request, View
from fastanom.io.sources.memory import ArraySource
from fastanom.limits import memory_limit
from fastanom.methods.neighbours import holding, indexing, search
from fastanom.methods.neighbours.space import standard_space
from fastanom.progress import on_progress
from fastanom.stats.sample import Reservoir
from tests.naive import neighbours as naive
from tests.processes import start

# Whole numbers, so that distances are exact in any order of adding, and ties are true ties.
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size) * 1000,
    "heavy tails": lambda rng, size: np.clip(rng.standard_cauchy(size) * 100, -1e6, 1e6),
    "ties": lambda rng, size: rng.integers(0, 3, size),
    "mostly zero": lambda rng, size: rng.integers(1, 99, size) * (rng.random(size) < 0.1),
    "sorted": lambda rng, size: np.sort(rng.normal(size=size) * 1000, axis=0),
    "offset": lambda rng, size: rng.normal(size=size) * 30 + 1.7e9,
    "far groups": lambda rng, size: (
        rng.normal(size=size) * 9 + 1e6 * rng.integers(0, 2, (size[0], 1))
    ),
}
cases = given(
    shape=st.sampled_from(list(SHAPES)),
    rows=st.sampled_from([1, 2, 63, 64, 65, 200, 700]),
    width=st.sampled_from([1, 2, 3, 5, 8, 13, 40]),
    manhattan=st.booleans(),
    seed=st.integers(0, 999),
)
both = pytest.mark.parametrize("method", ["LocalOutlierFactor", "DBSCAN"])


def draw(shape, rows, width, seed):
    return np.round(SHAPES[shape](np.random.default_rng(seed), (rows, width))) + 0.0


def tree_of(rows, manhattan):
    copies = np.bincount(indexing.find_originals(rows))
    return indexing.build_tree(rows, np.flatnonzero(copies), copies, manhattan, 2)


def assert_nearest(rows, new, k, manhattan):
    tree = tree_of(rows, manhattan)
    queries, order = search.new_queries(tree, new)
    found = search.find_nearest(tree, queries, k)
    originals = np.sort(indexing.find_originals(rows))
    distances, places = naive.nearest(new[order], rows[originals], k, manhattan)
    assert_array_equal(found.distances[:, : len(rows)], distances)
    assert_array_equal(tree.rank[found.rows[:, : len(rows)]], originals[places])
    assert np.isinf(found.distances[:, len(rows) :]).all()


@cases
def test_the_nearest_rows_are_exact_and_the_earlier_wins_a_tie(shape, rows, width, manhattan, seed):
    values = draw(shape, rows + 70, width, seed)
    assert_nearest(values[:rows], values[-140:], (1, 8, 21, 70)[seed % 4], manhattan)


@pytest.mark.parametrize("manhattan", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_deep_trees_and_far_queries_are_exact(shape, manhattan):
    values = draw(shape, 5000, 9, seed=1)
    far = values[:20] + np.round(np.random.default_rng(2).normal(size=(20, 9)) * 1e5)
    assert_nearest(values, np.vstack([values[:100], far]), 5, manhattan)


@pytest.mark.parametrize("manhattan", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_wide_rows_are_exact(shape, manhattan):
    values = draw(shape, 600, 193, seed=1)
    assert_nearest(values[:570], values[-60:], 9, manhattan)


@pytest.mark.parametrize("manhattan", [False, True])
def test_the_corners_of_a_wide_grid_overflow_no_sketch(rng, manhattan):
    corners = rng.choice([0.0, 1.0], (200, 300))
    corners[:2] = [[0], [1]]
    assert_nearest(corners, corners[:70], 200, manhattan)


@cases
def test_counts_and_links_within_a_radius_are_exact(shape, rows, width, manhattan, seed):
    values = draw(shape, rows, width, seed)
    tree = tree_of(values, manhattan)
    reduced = naive.reduced_distances(tree.rows, tree.rows, manhattan)
    bound = float(np.quantile(reduced, (0.005, 0.02, 0.3)[seed % 3], method="higher"))
    within = reduced <= bound
    counts = search.count_within(tree, bound, 12, 3)
    assert_array_equal(counts, np.minimum(within @ tree.copies, 12))
    by_rank = np.argsort(tree.rank)
    _, sets = connected_components(within[np.ix_(by_rank, by_rank)])
    assert_array_equal(search.connect_within(tree, bound, 3)[by_rank], sets)


def test_each_row_is_matched_with_its_first_copy(rng):
    rows = rng.integers(0, 40, (200_000, 3)).astype(np.float64)
    _, first, inverse = np.unique(rows @ [1600, 40, 1], return_index=True, return_inverse=True)
    assert_array_equal(indexing.find_originals(rows), first[inverse])


@both
def test_standardize_is_a_standard_scaler(method, rng):
    rows, new = rng.normal(size=(2, 400, 4)) * [1e-6, 1, 1e6, 0] + [0, 1e3, 0, 0.1]
    scaler, make = StandardScaler().fit(rows), getattr(fa, method)
    expected = (
        make(standardize=False).fit(scaler.transform(rows)).anomaly_score(scaler.transform(new))
    )
    assert_allclose(make().fit(rows).anomaly_score(new), expected, rtol=1e-9)


@both
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("scale", [1e-290, 1e290])
def test_units_whose_squares_do_not_fit_change_no_score(method, rng, standardize, scale):
    rows, detector = rng.normal(size=(300, 6)), getattr(fa, method)(standardize=standardize)
    assert_allclose(detector.fit_score(rows * scale), detector.fit_score(rows), rtol=1e-5)


@both
def test_the_largest_floats_can_be_fitted(method, rng):
    rows = rng.normal(size=(300, 6))
    rows[:2, 0] = 1.7e308, -1.7e308
    scores = getattr(fa, method)().fit_score(rows)
    assert np.isfinite(scores).all()
    assert set(np.argsort(scores)[-2:]) == {0, 1}


@both
def test_a_table_of_one_repeated_row_flags_only_other_rows(method):
    detector = getattr(fa, method)().fit(np.tile([0.0, -0.0, 3.0], (500, 1)))
    assert_array_equal(detector.predict([[-0.0, 0.0, 3.0], [0.0, 0.0, 3.001]]), [1, -1])


@both
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_explain_shares_the_score_out_by_the_gaps_to_the_neighbours(method, metric, rng):
    rows, new = rng.normal(size=(300, 6)), rng.normal(size=(50, 6)) * 2
    detector = getattr(fa, method)(metric=metric, standardize=False).fit(rows)
    k, power = (1 if method == "DBSCAN" else 20), (1 if metric == "manhattan" else 2)
    held = rows[detector.core_sample_indices_] if method == "DBSCAN" else rows
    near = held[naive.nearest(new, held, k, metric == "manhattan")[1]]
    parts = (np.abs(new[:, None] - near) ** power).sum(axis=1)
    expected = parts / parts.sum(axis=1)[:, None] * detector.anomaly_score(new)[:, None]
    assert_allclose(detector.explain(new), expected, rtol=1e-12)


@both
def test_max_samples_fits_on_a_sample_and_scores_the_rest_as_new(method, rng, monkeypatch):
    monkeypatch.setattr(Request, "chunk_rows", 700)
    rows, make = rng.normal(size=(5000, 3)), getattr(fa, method)
    detector = make(max_samples=800, alpha=0.05)
    reservoir = Reservoir(3, 800, seed=0)
    reservoir.add(reservoir.draw(Chunk(0, matrix_block(rows), {})))
    held = reservoir.sample().positions
    twin = make(alpha=0.05).fit(rows[held])
    expected = twin.anomaly_score(rows)
    expected[held] = twin.fit_score(rows[held])
    assert len(held) == 800
    assert_array_equal(detector.fit_score(rows), expected)
    assert np.mean(detector.fit_predict(rows) < 0) == pytest.approx(0.05, abs=0.02)


class Passing(View):
    def pieces(self, request):
        return self.source.pieces(request)


@both
@pytest.mark.parametrize("length_known", [True, False])
def test_an_input_beyond_memory_is_refused_with_the_remedy(method, length_known, rng, monkeypatch):
    monkeypatch.setattr(holding, "memory_limit", lambda: 500_000)
    monkeypatch.setattr(Request, "chunk_rows", 500)
    source, done = Passing(ArraySource(rng.normal(size=(50_000, 3)))), [0]
    source.rows = source.rows if length_known else None
    with (
        on_progress(lambda stage, rows, total: done.append(rows)),
        pytest.raises(fa.FastanomError, match="Set max_samples"),
    ):
        getattr(fa, method)().fit(source)
    assert max(done) <= (0 if length_known else 2000)
    assert getattr(fa, method)(max_samples=500).fit(source).model_.rows == 50_000


@pytest.mark.parametrize("name", ["box/memory.max", "memory/box/memory.limit_in_bytes"])
def test_a_container_limits_the_memory(tmp_path, name):
    (tmp_path / "groups").write_text("0::/box/job\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text("1000000\n")
    assert memory_limit(str(tmp_path), str(tmp_path / "groups")) == 1_000_000


@both
def test_a_fit_reports_progress_and_an_interrupted_one_changes_nothing(method, rng):
    rows, stages = rng.normal(size=(3000, 3)), []
    detector = getattr(fa, method)()
    with on_progress(lambda stage, done, total: stages.append(stage)):
        before = detector.fit(rows).anomaly_score(rows)
    longest = "Finding core rows" if method == "DBSCAN" else "Finding neighbours"
    assert stages.count(longest) > 3

    def interrupt(stage, done, total):
        if stage == longest:
            raise KeyboardInterrupt

    with on_progress(interrupt), pytest.raises(KeyboardInterrupt):
        detector.fit(rows + 5)
    assert_array_equal(detector.anomaly_score(rows), before)


@both
@pytest.mark.parametrize(
    "params",
    [{"metric": "cosine"}, {"standardize": "yes"}, {"max_samples": 0}, {"max_samples": 0.5}],
)
def test_a_bad_parameter_is_named(method, params, rng):
    with pytest.raises(fa.FastanomError, match=next(iter(params))):
        getattr(fa, method)(**params).fit(rng.normal(size=(50, 2)))


LONG_FIT = """
import signal, sys, numpy as np, fastanom as fa
signal.signal(signal.SIGINT, signal.default_int_handler)
rows = np.random.default_rng(0).random((400_000, 24))
detector = getattr(fa, sys.argv[1])(standardize=True).fit(rows[:100])
with fa.on_progress(lambda stage, done, total: print(stage, flush=True)):
    try:
        detector.fit(rows)
    except KeyboardInterrupt:
        print("interrupted with", detector.model_.rows)
"""


@both
@pytest.mark.slow
def test_ctrl_c_ends_a_long_fit(method):
    with start("-c", LONG_FIT, method) as process:
        try:
            assert any(line.startswith(("Finding", "Choosing")) for line in process.stdout)
            process.send_signal(signal.SIGINT)
            output = process.stdout.read().splitlines()
        finally:
            process.kill()
    assert output[-1] == "interrupted with 100"
    assert len(output) < 100  # of thousands of steps


def test_a_long_table_is_standardized_in_parts(rng):
    rows = rng.normal(size=(200_000, 3)) * [1, 100, 1e-3] + 5
    assert_allclose(standard_space(rows).place(rows), StandardScaler().fit_transform(rows), 0, 1e-9)


def cut_short(record):
    """Every record that differs from this one by an array without its last entry on some axis."""
    for name, value in record._asdict().items():
        if isinstance(value, np.ndarray):
            changes = [np.delete(value, -1, axis) for axis in range(value.ndim)]
        else:
            changes = cut_short(value) if hasattr(value, "_fields") else []
        yield from (record._replace(**{name: change}) for change in changes)


@both
def test_a_model_with_any_array_cut_short_is_refused(method, rng):
    scorer = getattr(fa, method)().fit(rng.normal(size=(300, 6))).model_.scorer
    scorer.from_state(scorer.state(), 6)
    damaged = list(cut_short(scorer.state()))
    assert len(damaged) >= 6
    for broken in damaged:
        with pytest.raises(DamagedModelError):
            scorer.from_state(broken, 6)
