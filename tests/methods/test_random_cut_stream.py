"""Streams and shingles, as a user meets them."""

import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastanom as fa
from fastanom import progress
from fastanom.io.blocks import matrix_block
from fastanom.io.source import Request
from fastanom.io.sources.inputs import open_source
from fastanom.methods.random_cut.trees import pack
from fastanom.model.fitting import Fitted
from tests.naive import random_cut as naive


def small(**params):
    return fa.RandomCutForest(**{"n_estimators": 40, "max_samples": 64, "shingle_size": 3} | params)


@pytest.fixture
def series(rng):
    values = rng.normal(size=(1500, 2))
    values[[0, 40, 700, 1100, 1101], [1, 0, 1, 0, 1]] = np.nan, np.nan, np.inf, np.nan, np.nan
    return values


def results(detector, data):
    """The scores, limits and parts that the file job would get."""
    source = open_source(data)
    stream = detector.open_stream(source, ())
    steps = list(stream.read(source, (), explain=True))
    detector.adopt(Fitted(stream.model, stream.model))
    sizes = [len(step.scores) for step in steps]
    assert [step.chunk.start for step in steps] == np.cumsum([0, *sizes[:-1]]).tolist()
    limits = np.repeat([step.threshold.limit for step in steps], sizes)
    parts = np.vstack([step.parts(np.arange(len(step.scores))) for step in steps])
    return np.concatenate([step.scores for step in steps]), limits, parts


@pytest.mark.parametrize("width", [1, 2])
def test_shingles_are_rows_of_their_own(rng, monkeypatch, width):
    """The series repeats after 100 rows, so a column has the same scale at every lag."""
    monkeypatch.setattr(Request, "chunk_rows", 7)
    series = np.tile(rng.normal(size=(100, width)) * [1, 50][:width], (3, 1))[:211]
    wide, ours, plain = (
        naive.shingles(series, 12)[11:],
        small(shingle_size=12),
        small(shingle_size=1),
    )
    scores = ours.fit_score(series)
    assert np.isnan(scores[:11]).all()
    assert_allclose(scores[11:], plain.fit_score(wide), rtol=1e-9)
    expected = plain.explain(wide).reshape(-1, 12, width).sum(axis=1)
    assert_allclose(ours.explain(series)[11:], expected, rtol=1e-9)


def test_a_stream_of_shingles_is_one_of_wide_rows(rng):
    series = rng.normal(size=(300, 1))
    ours, wide = small(shingle_size=12), naive.shingles(series, 12)[11:]
    trees = ours.open_stream(open_source(series), ()).model.scorer.trees
    expected = trees.advance(pack(matrix_block(wide), np.ones(12))[0], False, 1)[0]
    assert_array_equal(ours.stream(series)[11:], expected)


def test_only_rows_without_a_shingle_or_with_an_infinity_are_not_learned(series):
    detector = small()
    scores = detector.stream(series)
    assert_array_equal(np.flatnonzero(np.isnan(scores)), [0, 1])
    assert_array_equal(np.flatnonzero(np.isinf(scores)), [700, 701, 702])
    assert (detector.model_.rows, detector.model_.scorer.trees.seen) == (1500, 1495)


@pytest.mark.parametrize("fitted", [False, True])
def test_a_row_is_scored_on_the_cells_that_it_has(rng, fitted):
    rows = rng.normal(size=(6000, 1)) + 0.5 * rng.normal(size=(6000, 4))
    rows[rng.random(rows.shape) < 0.1] = np.nan
    rows[3000], rows[4000] = np.nan, [np.nan, 0, 12, 0]
    detector = small(shingle_size=1, alpha=0.05)
    scores, limits, parts = results(detector.fit(rows[:2000]) if fitted else detector, rows)
    assert_array_equal(np.isnan(scores), np.isnan(rows).all(axis=1))
    assert (np.nanargmax(scores), parts[4000].argmax(), parts[4000, 0]) == (4000, 2, 0)
    assert np.mean((scores > limits)[np.isnan(rows).any(axis=1)]) == pytest.approx(0.05, abs=0.025)


def test_blanks_are_filled_to_suit_a_stream_that_has_moved_on(rng):
    rows = rng.normal(size=(8000, 3))
    rows[1000:, 0] += 30
    rows[5000::300, 0] = np.nan
    scores, limits, _ = results(small(shingle_size=1), rows)
    assert (scores > limits)[5000::300].sum() <= 1


def test_a_stream_scales_its_columns(rng):
    rows = rng.normal(size=(1000, 2))
    rows[[150, 900], 1] = 12
    scores = fa.RandomCutForest(30).stream(rows * [2e4, 1e-3])
    assert set(np.argsort(scores)[-2:]) == {150, 900}
    assert_allclose(scores[2:], fa.RandomCutForest(30).stream(rows)[2:], rtol=1e-6)


@pytest.mark.parametrize("first", [5.0, np.nan])
def test_a_column_that_wakes_up_late_drowns_no_other(rng, first):
    rows = rng.normal([0, 5], size=(3000, 2))
    rows[:500, 1], rows[2500, 0] = first, 12
    assert small(shingle_size=1).stream(rows)[1500:].argmax() == 1000


@pytest.mark.parametrize("stop", [10, 64, 100, 700])
@pytest.mark.parametrize("shingle_size", [1, 3])
def test_a_stream_skips_identifiers(series, tmp_path, stop, shingle_size):
    table = pa.table(
        {"a": series[:, 0].copy(), "order_id": np.arange(1500) * 7, "b": series[:, 1].copy()}
    )
    make = partial(small, max_samples=128, shingle_size=shingle_size)
    whole, broken = make(), make()
    scores, _, parts = results(whole, table)
    assert whole.model_.skipped == {"order_id": "identifier"}
    assert_array_equal(scores[70:], make().stream(series)[70:])
    assert not parts[70:, 1].any()
    broken.stream(table[:stop])
    broken.save(tmp_path / "stream.model")
    assert_array_equal(fa.load(tmp_path / "stream.model").stream(table[stop:]), scores[stop:])
    named = make(columns=["a", "order_id"])
    named.stream(table[:200])
    assert named.model_.names == ["a", "order_id"]


def test_a_stream_after_a_fit_blames_a_new_level(rng):
    kinds = rng.choice(["card", "cash"], 3000).astype(object)
    kinds[2500] = "gold"
    table = pa.table({"a": rng.normal(size=3000), "b": rng.normal(size=3000), "kind": kinds})
    detector = small(shingle_size=1, prepare=True).fit(table[:2000])
    scores, limits, parts = results(detector, table[2000:])
    assert scores[500] > limits[500]
    assert detector.model_.encoder.parts_by_input(parts)[500].argmax() == 2


@pytest.mark.parametrize("params", [{}, {"shingle_size": 1, "by": "shop"}])
def test_a_stream_goes_on_with_the_columns_and_groups_of_its_fit(rng, params):
    shop, noise = np.arange(900) % 2, rng.normal(size=(2, 900))
    columns = {"order_id": np.arange(900), "shop": shop, "a": noise[0] + 50 * shop, "b": noise[1]}
    table = pa.table(columns)
    detector = small(**params).fit(table[:800])
    expected = detector.anomaly_score(table)[800]
    assert detector.stream(table[800:])[0] == pytest.approx(expected, rel=1e-12)


def test_a_streaming_job_says_what_it_skipped(rng, tmp_path):
    values = rng.normal(size=(2, 600))
    values[1, 500] = 40
    table = pa.table({"order_id": np.arange(600), "a": values[0], "b": values[1]})
    out, detector = tmp_path / "out.parquet", small(shingle_size=1)
    summary = fa.score(table, out, detector, stream=True, explain=1)
    assert (summary["columns"], summary["skipped"]) == (["a", "b"], {"order_id": "counter"})
    assert pq.read_table(out)["reason_1"][500].as_py() == "b"


@pytest.mark.parametrize("cuts", [[1, 2, 3], [41, 69, 70], [500, 500, 701], range(1, 150)])
def test_calls_and_threads_change_nothing(series, cuts):
    whole, broken = small(n_jobs=3), small(n_jobs=1)
    scores = np.concatenate([broken.stream(part) for part in np.split(series, cuts)])
    assert_array_equal(scores, whole.stream(series))
    assert broken.threshold_ == whole.threshold_


@pytest.mark.parametrize("stop", [1, 30, 64, 900, 1101])
@pytest.mark.parametrize("fitted", [False, True])
def test_a_saved_stream_goes_on_as_an_unbroken_one(series, tmp_path, stop, fitted):
    broken, whole = (small().fit(series[::-7]) if fitted else small() for _ in range(2))
    expected = results(whole, series)
    broken.stream(series[:stop])
    broken.save(tmp_path / "stream.model")
    for twin in (fa.load(tmp_path / "stream.model"), pickle.loads(pickle.dumps(broken))):
        for found, wanted in zip(results(twin, series[stop:]), expected, strict=True):
            assert_array_equal(found, wanted[stop:])
        assert twin.threshold_ == whole.threshold_


def test_a_stream_follows_on_from_the_fitted_rows(series):
    detector = small().fit(series[:600])
    expected = detector.anomaly_score(series[598:601])[-1]
    assert detector.stream(series[600:610])[0] == pytest.approx(expected, rel=1e-12)


def test_chunks_change_no_score_limit_or_reason(series, monkeypatch):
    expected = results(small(), series)
    complete = ~np.isnan(naive.shingles(series, 3)).any(axis=1)
    assert_allclose(expected[2].sum(axis=1)[complete], expected[0][complete], rtol=1e-12)
    monkeypatch.setattr(Request, "chunk_rows", 37)
    for found, wanted in zip(results(small(), series), expected, strict=True):
        assert_array_equal(found, wanted)


def test_alpha_is_the_rate_along_a_stream(rng):
    detector, data = small(alpha=0.02, shingle_size=1), rng.standard_t(4, (12_000, 3))
    scores, limits, _ = results(detector, data)
    assert not (scores > limits)[:49].any()
    assert np.mean(scores > limits) == pytest.approx(0.02, rel=0.2)
    assert np.mean(detector.predict(rng.standard_t(4, (9000, 3))) < 0) == pytest.approx(
        0.02, rel=0.3
    )


@pytest.mark.parametrize("rows", [60, 256, 330])
def test_alpha_is_the_rate_after_a_short_stream(rng, rows):
    rates = []
    for _ in range(25):
        detector = fa.RandomCutForest(25, alpha=0.05)
        detector.stream(rng.normal(size=(rows, 3)))
        rates.append(np.mean(detector.predict(rng.normal(size=(400, 3))) < 0))
    assert np.mean(rates) == pytest.approx(0.05, rel=0.3)


def test_a_stream_too_short_for_alpha_says_so(series):
    for alpha, flag in ((None, -1), (0.001, 1)):
        detector = small(alpha=alpha, shingle_size=1)
        detector.stream(series[:30])
        assert "too few" in detector.notes_[0]
        assert_array_equal(detector.predict([[1e6, 0], [np.inf, 0]]), [flag, -1])


def test_a_number_is_the_limit_from_the_first_row(series):
    assert_array_equal(results(small(threshold=9), series)[1], 9)


def test_a_stream_forgets(rng):
    scores = small().stream(np.append(rng.normal(size=2000), rng.normal(30, size=4000)))
    assert np.nanargmax(scores) in (2000, 2001, 2002)
    assert scores[-500:].mean() == pytest.approx(scores[1500:2000].mean(), rel=0.2)


def test_an_interrupted_call_leaves_no_trace(series):
    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    detector, fresh = small().fit(series), small()
    for learner in (detector, fresh):
        before = pickle.dumps(learner)
        with progress.on_progress(interrupt), pytest.raises(KeyboardInterrupt):
            learner.stream(series)
        assert pickle.dumps(learner) == before


def test_a_twin_with_another_limit_streams_alone(series):
    detector = small().fit(series)
    before = pickle.dumps(detector)
    detector.with_limit(5).stream(series[:20])
    assert pickle.dumps(detector) == before


def test_a_model_file_holds_no_forgotten_row(tmp_path):
    detector = fa.RandomCutForest(2, 8, time_decay=100)
    detector.stream(np.append(np.arange(8) + 0.123, np.zeros(8)))
    detector.save(tmp_path / "stream.model")
    scorer = fa.load(tmp_path / "stream.model").model_.scorer
    assert not scorer.trees.forest.corners.any() and not scorer.opening.size


def test_new_parameters_wait_for_a_new_fit(series):
    detector = small().fit(series)
    expected = detector.anomaly_score(series)
    detector.set_params(shingle_size=50, max_samples=9, n_estimators=1)
    assert_array_equal(detector.anomaly_score(series), expected)
    assert_array_equal(detector.stream(series), small().fit(series).stream(series))


def test_the_taxi_events_rank_high(real_data):
    table = pq.read_table(real_data / "nyc_taxi.parquet")
    window = table["in_window"].to_numpy()
    events = (np.cumsum(np.diff(window, prepend=0) == 1) * window)[500:]
    scores = fa.RandomCutForest(shingle_size=48, columns=["value"]).stream(table)[500:]
    assert len(set(events[scores > np.quantile(scores, 0.98)]) - {0}) >= 3


def test_the_command_line_streams_and_resumes(cli, rng, tmp_path):
    values = rng.normal(size=(900, 2))
    values[700, 1] = 40
    table = pa.table({"id": np.arange(900), "a": values[:, 0].copy(), "b": values[:, 1].copy()})
    model, out = tmp_path / "stream.model", tmp_path / "out.parquet"
    for name, part in (("first", table[:500]), ("second", table[500:])):
        pq.write_table(part, tmp_path / f"{name}.parquet")
    shared = ("--stream", "--keep", "id", "--explain", 1, "-o", out, "--json")
    method = ("--method", "random-cut-forest", "--param", "shingle_size=4")
    first = cli("score", tmp_path / "first.parquet", *method, "--save-model", model, *shared)
    assert json.loads(first.stdout)["unscored"] == 3
    cli("score", tmp_path / "second.parquet", "--model", model, *shared)
    written = pq.read_table(out).to_pydict()
    assert_array_equal(written["score"], fa.RandomCutForest(shingle_size=4).stream(values)[500:])
    assert written["id"] == list(range(500, 900))
    assert written["reason_1"][200:204] == ["b"] * 4


def test_the_file_job_scores_shingles_in_batch(series, tmp_path):
    summary = fa.score(series, tmp_path / "out.parquet", small(), explain=1)
    written = pq.read_table(tmp_path / "out.parquet")
    assert_array_equal(written["score"], small().fit_score(series))
    assert summary["unscored"] == 2
    assert written["reason_1"][700:703].to_pylist() == ["x1"] * 3


@pytest.mark.parametrize("use", ["fit", "stream"])
@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"n_estimators": 0}, "n_estimators"),
        ({"max_samples": 0.5}, "max_samples"),
        ({"shingle_size": "day"}, "shingle_size"),
        ({"time_decay": -1}, "time_decay"),
        ({"max_samples": 60_000, "shingle_size": 1000}, "GiB"),
    ],
)
def test_a_bad_parameter_is_named(series, use, params, cause):
    with pytest.raises(fa.FastanomError, match=cause):
        getattr(small(**params), use)(series)


def test_a_series_shorter_than_its_shingle(series):
    detector = small(shingle_size=10)
    with pytest.raises(fa.FastanomError, match="too few for one shingle"):
        detector.fit(series[:9])
    assert np.isnan(detector.stream(series[:9])).all()
    with pytest.raises(fa.NotFittedError, match="no row to learn"):
        detector.anomaly_score(series)


def test_shingles_saved_by_release_0_3_keep_their_scores():
    folder = Path(__file__).parents[1] / "models/shingles"
    detector, rows = fa.load(folder / "format-2.model"), pq.read_table(folder / "rows.parquet")
    assert_allclose(detector.anomaly_score(rows), rows["score"], rtol=1e-8)
    assert_allclose(detector.stream(rows), rows["streamed"], rtol=1e-8)
