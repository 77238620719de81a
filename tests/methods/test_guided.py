import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesClassifier

import fastanom as fa
from fastanom.features.row_codes import row_codes
from fastanom.io.blocks import matrix_block
from fastanom.io.source import Request
from fastanom.methods.guided.likeness import Lesson, fit_likeness
from fastanom.model.protocols import Settings

KNOWN = np.array([1.5, -1.5, 1.5, 0, 0, 0])  # Auto sees nothing strange there.
NEW = np.array([0, 0, 0, 0, 6, -6])


def near(rng, centre, count, spread=0.2):
    return centre + rng.normal(size=(count, 6)) * np.where(centre, spread, 1)


def with_known_kind(rng, rows=3000, anomalies=90, labelled=10):
    values, labels = rng.normal(size=(rows, 6)), np.full(rows, np.nan)
    values[:anomalies], labels[:labelled] = near(rng, KNOWN, anomalies), 1
    return values, labels


def flagged(detector, rows):
    return np.mean(detector.predict(rows) < 0)


@pytest.fixture(scope="module")
def training():
    values, labels = with_known_kind(np.random.default_rng(0))
    labels[np.argsort(-fa.Auto().fit_score(values))[:20]] = 0
    return values, labels


@pytest.fixture(scope="module")
def guided(training):
    return fa.Guided().fit(*training)


def test_trees_give_the_mean_of_the_leaves_that_a_plain_walk_reaches(rng):
    rows = rng.normal(size=(600, 4))
    targets, codes = 1.0 * (rows[:, 0] * rows[:, 1] > 1), row_codes(matrix_block(rows))
    lesson = Lesson(rows, codes, 1 + 5 * targets, targets[None], 100, 3)
    ((forest, held_out),) = fit_likeness(lesson, Settings())
    (roots, column, cut, child), new = forest.trees, rng.normal(size=(400, 4))

    def walk(row, root):
        node = root
        while column[node] >= 0:
            node = root + child[node] + (row[column[node]] > cut[node])
        return forest.values[node]

    found = forest.predict(matrix_block(new))
    expected = [np.mean([walk(row, root) for root in roots[:-1]]) for row in new[:30]]
    assert_allclose(found[:30], expected, atol=1e-12)
    peer = ExtraTreesClassifier(min_samples_leaf=5, class_weight="balanced", random_state=0)
    assert np.corrcoef(found, peer.fit(rows, targets).predict_proba(new)[:, 1])[0, 1] > 0.9
    assert fa.metrics.roc_auc(targets, held_out) > 0.97


@pytest.mark.parametrize(("labelled", "least"), [(1, 0.3), (10, 0.7)])
def test_a_few_known_anomalies_find_their_like(rng, labelled, least):
    figures = []
    for _ in range(4):
        (values, labels), new = with_known_kind(rng, labelled=labelled), with_known_kind(rng)[0]
        scores = [kind().fit(values, labels).anomaly_score(new) for kind in (fa.Auto, fa.Guided)]
        figures.append([fa.metrics.average_precision(np.arange(3000) < 90, s) for s in scores])
    auto, ours = np.mean(figures, axis=0)
    assert auto < 0.1 and ours > least


def test_all_rows_like_the_known_anomalies_are_flagged_and_few_others(guided, rng):
    assert flagged(guided, near(rng, KNOWN, 500)) > 0.8
    assert 0.004 < flagged(guided, rng.normal(size=(8000, 6))) < 0.025


def test_a_kind_that_was_never_labelled_is_still_flagged(rng):
    values, labels = with_known_kind(rng, anomalies=300)
    values[-30:] = near(rng, NEW, 30, 1)
    detector = fa.Guided()
    assert np.mean(detector.fit_predict(values, labels)[-30:] < 0) > 0.9
    assert flagged(detector, near(rng, -NEW, 200, 1)) > 0.9


def test_a_new_kind_that_fills_the_tail_without_a_gap_is_flagged(rng):
    rates = []
    for _ in range(3):
        values, labels = with_known_kind(rng, anomalies=300)
        values[-24:] = near(rng, np.array([0, 0, 0, 3, 3, -3]), 24, 1)
        rates.append(np.mean(fa.Guided().fit_predict(values, labels)[-24:] < 0))
    assert np.mean(rates) > 0.7


def test_ordinary_columns_do_not_hide_that_a_row_is_like_the_cleared_ones(rng):
    values, labels = rng.normal(size=(3200, 30)), np.where(np.arange(3000) < 10, 0, np.nan)
    values[:25, 0], values[3000:, 0] = rng.normal(10, 0.5, 25), rng.normal(10, 0.5, 200)
    assert flagged(fa.Guided().fit(values[:3000], labels), values[3000:]) < 0.2


def test_a_wrong_cell_is_still_flagged_and_blamed(guided, rng):
    rows = rng.normal(size=(200, 6))
    rows[:, 4] = 7
    assert flagged(guided, rows) > 0.95
    assert (guided.explain(rows).argmax(axis=1) == 4).mean() > 0.95
    rows[:, 4] = 1e9
    assert guided.anomaly_score(rows).min() > guided.anomaly_score(near(rng, KNOWN, 200)).max()


def test_reasons_name_the_columns_that_make_a_row_like_the_known_ones(guided, rng):
    rows = near(rng, KNOWN, 200)
    parts = guided.explain(rows)
    assert_allclose(parts.sum(axis=1), guided.anomaly_score(rows))
    assert (parts.argmax(axis=1) < 3).mean() > 0.95


def test_a_usual_value_is_said_to_be_like_the_known_anomalies(guided):
    table = pa.table([*np.array([0.9 * KNOWN, NEW]).T], [f"x{i}" for i in range(6)])
    alike, strange = guided.annotate(table)["why"].to_pylist()
    assert alike.endswith("in a row like the known anomalies.") and "usually" in strange


@pytest.mark.parametrize("labels", [None, [None] * 3000])
def test_without_verdicts_it_is_auto(training, labels):
    values = training[0]
    ours, auto = fa.Guided().fit(values, labels), fa.Auto().fit(values)
    assert_array_equal(ours.anomaly_score(values), auto.anomaly_score(values))
    assert ours.threshold_ == auto.threshold_


def test_cleared_rows_lower_their_like_and_no_others(rng):
    values, labels = rng.normal(size=(3000, 6)), np.full(3000, np.nan)
    values[:25], labels[:10] = near(rng, NEW, 25), 0
    detector, like = fa.Guided().fit(values, labels), near(rng, NEW, 200)
    assert flagged(fa.Auto().fit(values), like) > 0.95
    assert flagged(detector, like) < 0.1
    assert flagged(detector, near(rng, -NEW, 200)) > 0.95
    assert flagged(detector, 100 * like) == 1  # That is far more than was cleared.
    assert_array_equal(detector.anomaly_score(values[:10]), 0)


def test_known_anomalies_may_be_known_by_a_level_or_a_blank(rng):
    def draw(rows):
        shop = rng.choice(list("abcdefgh"), rows)
        note = np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows))
        table = pd.DataFrame({"shop": shop, "note": note, "amount": rng.lognormal(4, 1, rows)})
        return table, (shop == "c") & np.isnan(note)

    (table, truth), (new, expected) = draw(3000), draw(3000)
    table["fraud"] = np.where(truth & (truth.cumsum() <= 15), "Anomaly", None)
    detector = fa.Guided().fit(table, "fraud")
    assert [*detector.feature_names_in_] == ["shop", "note", "amount"]
    assert fa.metrics.average_precision(expected, detector.anomaly_score(new)) > 0.9


@pytest.mark.parametrize("verdicts", [(1, np.nan), (1, 0), (np.nan, 0)])
@pytest.mark.parametrize(("shape", "least"), [((3000, 6), 0.04), ((299, 40), 0.02)])
def test_alpha_is_the_rate_for_new_rows(rng, verdicts, shape, least):
    """Half of the trees give noisier scores than all, so a small table errs on the low side."""
    rates = []
    for _ in range(4):
        values = rng.normal(size=shape)
        labels = np.where(np.arange(len(values)) < 30, *verdicts)
        detector = fa.Guided(alpha=0.05).fit(values, labels)
        rates.append(flagged(detector, rng.normal(size=(2000, shape[1]))))
    assert least < np.mean(rates) < 0.065


def test_the_rows_that_it_learned_from_are_rated_as_held_out(rng):
    table = pd.DataFrame(rng.normal(size=(1500, 6))).assign(y=rng.random(1500) < 0.1)
    summary = fa.score(pd.concat([table, table]), None, detector := fa.Guided(), label="y")
    assert summary.roc_auc == pytest.approx(0.5, abs=0.08)
    assert fa.metrics.roc_auc(table["y"], detector.anomaly_score(table)) > 0.9


def test_every_known_anomaly_of_a_long_file_reaches_the_fit(rng, tmp_path):
    values, rows = rng.normal(size=(400_000, 6)), np.arange(20) * 19_001
    values[rows] = near(rng, KNOWN, 20)
    table = pa.table([*values.T, np.isin(np.arange(400_000), rows)], [*"abcdef", "y"])
    pq.write_table(table, tmp_path / "long.parquet", row_group_size=50_000)
    detector = fa.fit(tmp_path / "long.parquet", fa.Guided(), label="y")
    assert detector.details().items() >= {"known_anomalies": 20, "cleared_rows": 399_980}.items()
    assert flagged(detector, near(rng, KNOWN, 200)) > 0.8


def test_threads_chunks_files_and_pickles_change_nothing(guided, training, monkeypatch, tmp_path):
    values = training[0].copy()
    values[5, 1], values[6], values[7, 2] = np.nan, np.nan, np.inf
    scores, parts = guided.anomaly_score(values), guided.explain(values)
    assert np.isfinite(scores[5]) and np.isnan(scores[6]) and scores[7] == np.inf
    guided.save(tmp_path / "first.model")
    monkeypatch.setattr(Request, "chunk_rows", 37)
    fa.Guided(n_jobs=3).fit(*training).save(tmp_path / "again.model")
    assert (tmp_path / "first.model").read_bytes() == (tmp_path / "again.model").read_bytes()
    for twin in (fa.load(tmp_path / "first.model"), pickle.loads(pickle.dumps(guided))):
        assert_array_equal(twin.anomaly_score(values), scores)
        assert_array_equal(twin.explain(values), parts)
        assert twin.drift(values).equals(guided.drift(values))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1] * 99, "100 rows and 99 labels"),
        ([0] * 7 + [-1] * 93, "-1 in row 7"),
        (["fine", "maybe"] * 50, "'maybe' in row 1"),
        ([1] * 100, "Every row is a known anomaly"),
        ("fraud", "no column 'fraud'"),
    ],
)
def test_bad_labels_are_named(rng, labels, message):
    with pytest.raises(fa.FastanomError, match=message):
        fa.Guided().fit(rng.normal(size=(100, 2)), labels)
