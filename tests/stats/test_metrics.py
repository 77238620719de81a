import math
import tempfile
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastanom as fa
from fastanom.stats.confusion import Costs
from fastanom.stats.ranking import Ranking, bands
from fastanom.stats.ranking import ranking as ranking_module

SHAPES = {
    "normal": lambda rng, labels: rng.normal(size=len(labels)) + labels,
    "ties": lambda rng, labels: (rng.normal(size=len(labels)) + labels).round(1),
    "mostly zero": lambda rng, labels: rng.random(len(labels)) * (rng.random(len(labels)) < 0.05),
    "sorted": lambda rng, labels: np.sort(rng.standard_cauchy(len(labels))),
    "constant": lambda rng, labels: np.full(len(labels), 7.0),
    "offset": lambda rng, labels: 1.7e9 + 1e-5 * (rng.normal(size=len(labels)) + labels),
}
AWKWARD = st.sampled_from([-np.inf, -1e308, -1.0, -0.0, 0.0, 5e-324, 1.0, 2.0, 1e308, np.inf])
LABELLED = st.lists(st.tuples(st.booleans(), AWKWARD), max_size=60).map(
    lambda rows: tuple(map(np.array, zip((False, 1.0), (True, 2.0), *rows, strict=True)))
)


def cheapest_by_trial(labels, scores, review, miss):
    """The least cost of any threshold, and the fewest flags that reach it."""
    trials = (scores > threshold for threshold in [-np.inf, *np.unique(scores)])
    return min((f.sum() * review + (labels & ~f).sum() * miss, f.sum()) for f in trials)


@pytest.fixture
def small_runs(monkeypatch):
    """Makes a few thousand rows take the path of many millions."""
    monkeypatch.setattr(ranking_module, "RUN_ROWS", 2**13)
    monkeypatch.setattr(ranking_module, "MOST_LEVELS", 2**11)
    monkeypatch.setattr(bands, "BAND_ROWS", 2**9)


@pytest.mark.parametrize("rate", [0.002, 0.5, 0.99])
@pytest.mark.parametrize("shape", SHAPES)
def test_areas_match_scikit_learn_whole_and_in_chunks(rng, small_runs, shape, rate):
    labels = rng.random(50_000) < rate
    scores = SHAPES[shape](rng, labels)
    expected = (
        reference.roc_auc_score(labels, scores),
        reference.average_precision_score(labels, scores),
    )
    whole = fa.metrics.roc_auc(labels, scores), fa.metrics.average_precision(labels, scores)
    assert whole == pytest.approx(expected, rel=1e-12)
    with Ranking() as ranking:
        for rows in np.array_split(np.arange(len(labels)), 13):
            ranking.add(labels[rows].astype(float), scores[rows])
        assert (ranking.roc_auc(), ranking.average_precision()) == pytest.approx(whole, rel=1e-13)
        best = fa.metrics.best_threshold(labels, scores, review_cost=1, miss_cost=1 / rate)
        assert ranking.best_threshold(Costs(1.0, 1 / rate)) == best
        assert best.cost == pytest.approx(ranking.curve().cost(Costs(1, 1 / rate)).min())


@given(LABELLED)
def test_bands_give_the_figures_of_one_band(rows):
    def figures():
        ranking = Ranking.of(*(np.tile(column, 40) for column in rows))
        return (
            ranking.roc_auc(),
            ranking.average_precision(),
            *ranking.best_threshold(Costs(1, 2))[:2],
        )

    whole = figures()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking_module, "MOST_LEVELS", 0)
        patch.setattr(bands, "BAND_ROWS", 2**7)
        assert figures() == pytest.approx(whole, rel=1e-13)


@given(LABELLED)
def test_infinities_and_signed_zeros_rank_like_their_order(rows):
    labels, scores = rows
    ranks = np.unique(scores, return_inverse=True)[1]
    assert fa.metrics.roc_auc(labels, scores) == pytest.approx(
        reference.roc_auc_score(labels, ranks)
    )
    assert fa.metrics.average_precision(labels, scores) == pytest.approx(
        reference.average_precision_score(labels, ranks)
    )


@given(LABELLED, st.integers(0, 4), st.integers(0, 12))
def test_best_threshold_is_the_cheapest_of_all(rows, review, miss):
    labels, scores = rows
    best = fa.metrics.best_threshold(labels, scores, review_cost=review, miss_cost=miss)
    total, flagged = cheapest_by_trial(labels, scores, review, miss)
    assert best.cost == total / len(labels)
    assert (scores > best.threshold).sum() == best.confusion.flagged == flagged


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_scorers_rate_a_perfect_detector_1_where_1_marks_an_anomaly(rng, name):
    labels = (np.arange(600) % 50 == 0).astype(int)
    rows = rng.normal(size=(600, 2)) + np.outer(labels, [30, 0])
    options = {"scoring": getattr(fa.metrics, f"{name}_scorer"), "cv": StratifiedKFold(3)}
    for estimator in (fa.ZScore(), make_pipeline(StandardScaler(), fa.ZScore())):
        assert cross_val_score(estimator, rows, labels, **options).tolist() == [1, 1, 1]
    search = GridSearchCV(fa.ZScore(), {"columns": [[1], [0]]}, **options).fit(rows, labels)
    assert (search.best_params_, search.best_score_) == ({"columns": [0]}, 1)


def test_flagging_nothing_or_everything_can_be_best():
    labels, scores = [1, 0, 0, 1], [1.0, 2.0, 3.0, 4.0]
    nothing = fa.metrics.best_threshold(labels, scores, review_cost=5, miss_cost=1)
    everything = fa.metrics.best_threshold(labels, scores, review_cost=1, miss_cost=50)
    assert nothing[:2] == (math.inf, 0.5)
    assert everything[:2] == (-math.inf, 1.0)
    assert math.isnan(nothing.confusion.precision)


@pytest.mark.parametrize("shape", SHAPES)
def test_curves_match_scikit_learn_and_their_thresholds_give_their_points(rng, shape):
    labels = rng.random(500) < 0.2
    scores = SHAPES[shape](rng, labels)
    roc = fa.metrics.roc_curve(labels, scores)
    expected = reference.roc_curve(labels, scores, drop_intermediate=False)
    np.testing.assert_allclose(roc[:2], expected[:2])
    precision, recall, thresholds = fa.metrics.precision_recall_curve(labels, scores)
    np.testing.assert_allclose(
        (precision, recall), reference.precision_recall_curve(labels, scores)[:2]
    )
    np.testing.assert_allclose((scores[labels] > thresholds[:, None]).mean(axis=1), recall)
    np.testing.assert_array_equal(thresholds[::-1], roc.thresholds)


def test_a_thinned_curve_is_small_exact_and_keeps_the_area(rng, small_runs):
    labels = rng.random(60_000) < 0.3
    scores = SHAPES["normal"](rng, labels)
    ranking = Ranking.of(labels, scores)
    curve = ranking.curve(points=100)
    assert len(curve.thresholds) < 1000
    flags = scores > curve.thresholds[:, None]
    np.testing.assert_array_equal(curve.true_positives, flags[:, labels].sum(axis=1))
    np.testing.assert_array_equal(curve.flagged, flags.sum(axis=1))
    assert curve.flagged[0] == 0
    area = np.trapezoid(curve.recall, curve.false_positive_rate)
    assert area == pytest.approx(ranking.roc_auc(), abs=1e-3)


def test_confusion_matches_scikit_learn_from_scores_or_flags(rng):
    labels = rng.random(1000) < 0.2
    scores = SHAPES["ties"](rng, labels)
    flags = scores > 1.0
    outcome = fa.metrics.confusion(labels, scores, 1.0)
    assert outcome == fa.metrics.confusion(labels, flags)
    np.testing.assert_array_equal(outcome.matrix, reference.confusion_matrix(labels, flags))
    for name in ("accuracy", "precision", "recall", "f1"):
        expected = getattr(reference, f"{name}_score")(labels, flags)
        assert getattr(outcome, name) == pytest.approx(expected)


def test_rows_without_a_score_or_a_label_are_left_out_and_counted():
    labels, scores = [1, 0, 1, None, 0, None], [3.0, 1.0, np.nan, 9.0, 3.0, np.nan]
    assert fa.metrics.roc_auc(labels, scores) == 0.75
    assert fa.metrics.confusion(labels, scores, 2).left_out == 3
    ranking = fa.metrics.rank(labels, scores)
    assert (ranking.unscored, ranking.unlabelled) == (2, 1)


def test_metrics_follow_rows_added_after_they_were_asked_for():
    with Ranking() as ranking:
        ranking.add(np.array([0.0, 1.0]), np.array([1.0, 2.0]))
        assert ranking.roc_auc() == 1
        ranking.add(np.array([1.0, 0.0]), np.array([0.0, -1.0]))
        assert ranking.roc_auc() == 0.75


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        pa.array,
        pd.Series,
        pl.Series,
        lambda v: pa.chunked_array([v[:2], v[2:]]),
        lambda v: pd.Series(v, index=[9, 3, 5, 1]).to_frame("value"),
        lambda v: np.array(v, np.float32).repeat(2)[::2],
        lambda v: np.array(v)[:, None],
    ],
)
def test_any_single_column_will_do(wrap):
    assert fa.metrics.roc_auc(wrap([False, False, True, True]), wrap([1, 4, 3, 8])) == 0.75


@pytest.mark.parametrize(
    ("labels", "scores", "message"),
    [
        ([0, 0], [1, 2], "0 labels of 1 and 2 of 0"),
        ([0, 1], [1, np.nan], "0 labels of 1 and 1 of 0"),
        (np.empty(0), np.empty(0), "both classes"),
        ([0, 1, 2], [1, 2, 3], "the value 2"),
        ([0, 1, 2], [1, 2, np.nan], "the value 2"),
        ([-1, 1], [1, 2], "the value -1"),
        ([0, 1], [1, 2, 3], "2 labels and 3 scores"),
        ([0, 1], np.ones((2, 2)), "one column, not 2"),
        (pa.table({"label": ["no", "yes"]}), [1, 2], "labels hold string"),
        (["no", "yes"], [1, 2], "labels hold text"),
    ],
)
def test_bad_labels_and_scores_are_named(labels, scores, message):
    with pytest.raises(fa.FastanomError, match=message):
        fa.metrics.roc_auc(labels, scores)


def test_bad_costs_thresholds_and_flags_are_named():
    with pytest.raises(fa.FastanomError, match="miss cost"):
        fa.metrics.best_threshold([0, 1], [1, 2], review_cost=1, miss_cost=-1)
    with pytest.raises(fa.FastanomError, match="threshold must be a number"):
        fa.metrics.confusion([0, 1], [1, 2], math.nan)
    with pytest.raises(fa.FastanomError, match="takes flags"):
        fa.metrics.confusion([0, 1], [1, -1])


def test_a_missing_temporary_folder_is_named(small_runs, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with Ranking() as ranking, pytest.raises(fa.FastanomError, match="TMPDIR"):
        ranking.add(np.zeros(10_000), np.zeros(10_000))


@pytest.mark.parametrize("shape", ["normal", "mostly zero"])
def test_memory_does_not_grow_with_balanced_rows(rng, small_runs, shape):
    def peak(chunks):
        tracemalloc.start()
        with Ranking(n_jobs=1) as ranking:
            for _ in range(chunks):
                labels = rng.integers(2, size=10_000).astype(float)
                ranking.add(labels, SHAPES[shape](rng, labels))
            ranking.roc_auc()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)  # Loads the kernels.
    bytes_per_row = (peak(40) - peak(8)) / 320_000
    assert bytes_per_row < 1.5  # Even the rarer class alone would take 4.


def test_confusion_of_many_rows_compares_in_float64_and_checks_every_label(rng):
    labels, scores = rng.integers(0, 2, 600_000), rng.choice(np.float32([0.1, 0.05]), 600_000)
    expected = reference.confusion_matrix(labels, scores.astype(float) > 0.1)
    np.testing.assert_array_equal(fa.metrics.confusion(labels, scores, 0.1).matrix, expected)
    labels[-1] = 2
    with pytest.raises(fa.FastanomError, match="the value 2"):
        fa.metrics.confusion(labels, scores, 0.1)
    with pytest.raises(fa.FastanomError, match="both classes"):
        fa.metrics.confusion([], [], 0.1)
