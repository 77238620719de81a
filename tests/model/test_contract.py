"""The promises of every detector. They are checked for each one in the catalog."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastanom as fa
from fastanom.catalog import METHODS
from fastanom.io.source import Request

DETECTORS = {
    **{method: (path.rpartition(".")[2], {}) for method, path in METHODS.items()},
    "auto-clean": ("Auto", {"clean": True}),
    "diagonal": ("Hotelling", {"covariance": "diagonal"}),
    "mcd": ("RobustHotelling", {"trim": 0.5}),
}
NAMES = list("abcde")


@pytest.fixture(params=DETECTORS, scope="module")
def make(request):
    name, params = DETECTORS[request.param]
    return lambda **more: getattr(fa, name)(**params, **more)


@pytest.fixture(scope="module")
def values():
    """Whole numbers, so that every dtype and format holds them exactly."""
    rng = np.random.default_rng(1)
    mixing = np.eye(5) + 0.3 * rng.normal(size=(5, 5))
    return np.round(rng.normal(size=(1203, 5)) @ mixing * 1000)


@pytest.fixture(scope="module")
def fitted(make, values):
    return make().fit(table(values))


@pytest.fixture
def small_chunks(monkeypatch):
    return lambda rows: monkeypatch.setattr(Request, "chunk_rows", rows)


def table(values, names=NAMES):
    return pa.table(list(np.ascontiguousarray(values.T)), names=names)


def test_scores_are_the_same_in_every_form_of_input(fitted, values, tmp_path):
    arrow = table(values)
    pq.write_table(arrow, tmp_path / "x.parquet", row_group_size=250)
    pa.feather.write_feather(arrow, tmp_path / "x.arrow")
    pa.csv.write_csv(arrow, tmp_path / "x.csv")
    forms = {
        "fortran": np.asfortranarray(values),
        "strided": np.repeat(np.repeat(values, 2, axis=0), 3, axis=1)[::2, ::3],
        "reversed": values[::-1, ::-1].copy()[::-1, ::-1],
        **{dtype: values.astype(dtype) for dtype in ("f4", "i8", "i4", "i2", ">f8")},
        "list": values.tolist(),
        "arrow": arrow,
        "chunked": pa.Table.from_batches(arrow.to_batches(max_chunksize=7)),
        "stream": arrow.to_reader(max_chunksize=100),
        "pandas": pd.DataFrame(values, columns=NAMES, index=np.arange(len(values))[::-1] * 3),
        "polars": pl.DataFrame(values, schema=NAMES, orient="row"),
        **{path.name: path for path in tmp_path.iterdir()},
    }
    expected = fitted.anomaly_score(values)
    assert expected.dtype == np.float64
    for name, form in forms.items():
        assert_array_equal(fitted.anomaly_score(form), expected, err_msg=name)


def test_a_score_does_not_depend_on_its_batch(fitted, values, rng):
    expected, order = fitted.anomaly_score(values), rng.permutation(len(values))
    assert_array_equal(fitted.anomaly_score(values[order]), expected[order])
    for size in (0, 1, 2, 9, 33, 65):
        assert_array_equal(fitted.anomaly_score(values[5 : 5 + size]), expected[5 : 5 + size])
    assert_array_equal(fitted.anomaly_score(np.tile(values[3], (1000, 1))), expected[3])


def test_chunks_and_threads_change_no_score(fitted, values, small_chunks):
    scores, parts = fitted.anomaly_score(values), fitted.explain(values)
    for jobs, rows in ((1, 100), (3, 37)):
        small_chunks(rows)
        twin = pickle.loads(pickle.dumps(fitted)).set_params(n_jobs=jobs)
        assert_array_equal(twin.anomaly_score(values), scores)
        assert_array_equal(twin.explain(values), parts)


def test_threads_change_no_model(make, values, small_chunks, tmp_path):
    small_chunks(100)
    for jobs in (1, 4):
        make(n_jobs=jobs).fit(values).save(tmp_path / f"{jobs}.model")
    assert (tmp_path / "1.model").read_bytes() == (tmp_path / "4.model").read_bytes()


def test_scoring_changes_neither_detector_nor_data(make, values):
    data = values.copy()
    detector = make().fit(data)
    before = pickle.dumps(detector)
    for method in ("anomaly_score", "detect", "p_value", "explain", "predict"):
        getattr(detector, method)(data)
    assert_array_equal(data, values)
    data[:] = 0  # The fit must not be a view of the user's array.
    assert pickle.dumps(detector) == before


def test_only_an_empty_row_goes_unscored(fitted, values):
    holed = values[:40].copy()
    holed[3] = holed[39, 4] = holed[7, 2] = holed[9, :4] = holed[11, 0] = np.nan
    holed[7, 1], holed[11, 3] = np.inf, 1e7
    complete, empty = ~np.isnan(holed).any(axis=1), np.isnan(holed).all(axis=1)
    for data in (holed, pa.table(pd.DataFrame(holed, columns=NAMES))):  # NaN, and null
        scores, result, parts = (
            getattr(fitted, method)(data) for method in ("anomaly_score", "detect", "explain")
        )
        assert_array_equal(np.isnan(scores), empty)
        assert_array_equal(scores[complete], fitted.anomaly_score(values[:40])[complete])
        assert scores[7] == np.inf and scores[11] > fitted.threshold_
        assert scores[39] == fitted.anomaly_score(holed[39:])[0]
        for column in ("score", "is_anomaly"):
            assert_array_equal(result[column].is_null(), empty)
        assert_array_equal(np.isnan(fitted.p_value(data)), empty)
        assert_array_equal(np.isnan(parts).all(axis=1), empty)
        assert parts[39, 4] == 0 or fitted.prepare  # which makes a rare blank a reason
        assert parts[11].argmax() == 3 and parts[7].argmax() == 1
        with pytest.raises(fa.FastanomError, match="Row 3 has too many missing values"):
            fitted.predict(data)


def test_alpha_holds_with_many_blanks_and_favours_no_rows(make, rng):
    mixing = np.eye(8) + 0.4 * rng.normal(size=(8, 8))

    def draw(rows):
        drawn = rng.normal(size=(rows, 8)) @ mixing
        return np.where(rng.random(drawn.shape) < [0] + [0.34] * 7, np.nan, drawn)

    new = draw(12_000)
    flags = make(alpha=0.05).fit(draw(5000)).predict(new) < 0
    blanks = np.isnan(new).sum(axis=1)
    assert flags.mean() == pytest.approx(0.05, rel=0.3)
    for rows in (blanks <= 1, blanks >= 4):
        assert flags[rows].mean() == pytest.approx(0.05, rel=0.45)


def test_running_columns_do_not_count(make, rng):
    def day(first):
        measured = {"a": rng.normal(size=2000), "b": rng.normal(size=2000)}
        return {
            "order_id": first + np.arange(2000),
            "month": np.full(2000, first // 2000),
        } | measured

    detector = make(alpha=0.01).fit(day(2000))
    summary = fa.score(day(4000), None, detector)
    assert [name for name, role in summary.roles.items() if role != "running"] == ["a", "b"]
    assert summary.flagged_rate < 0.025


def test_an_unseen_level_is_flagged_for_its_column(make, rng, tmp_path):
    def draw(rows):
        return {
            "carrier": rng.choice(["AA", "UA", "DL"], rows, p=[0.5, 0.3, 0.2]).astype(object),
            "plane": np.char.add("N", rng.zipf(1.3, rows).astype(str)).astype(object),
            "delay": rng.normal(size=rows),
            "distance": rng.normal(size=rows),
        }

    make(prepare=True, alpha=0.02).fit(draw(3000)).save(tmp_path / "m")
    detector, new = fa.load(tmp_path / "m"), draw(3000)
    new["carrier"][0], new["delay"][0], new["distance"][0], new["plane"][0] = "ZZ", 0, 0, "N1"
    new["plane"][1:500] = np.char.add("X", np.arange(499).astype(str))
    flags = detector.predict(new) < 0
    assert flags[0]
    assert detector.feature_names_in_[np.abs(detector.explain(new)[0]).argmax()] == "carrier"
    assert flags[1:500].mean() < 0.15
    assert flags[500:].mean() < 0.04


def test_another_alpha_needs_no_new_fit(make, fitted, values):
    stricter, before = fitted.with_alpha(0.1), fitted.threshold_
    assert stricter.alpha == 0.1 and fitted.threshold_ == before
    assert np.mean(stricter.p_value(values * 1.3) <= 0.1) == np.mean(
        stricter.predict(values * 1.3) < 0
    )
    new = np.random.default_rng(1).normal(size=(3, 3000, 4))
    rate = np.mean(make().fit(new[0]).with_alpha(0.1).predict(new[1]) < 0)
    assert rate == pytest.approx(0.1, rel=0.25)


def test_infinite_values_are_flagged_and_finite_ones_get_finite_scores(fitted, values):
    rows = values[:6].copy()
    rows[0, 1], rows[1, 3], rows[2] = np.inf, -np.inf, np.inf
    rows[3], rows[4], rows[5] = 1.7e308, [1.7e308, -1.7e308, 1e200, 0, 0], 5e-324
    assert_array_equal(fitted.predict(rows[:3]), -1)
    assert np.isfinite(fitted.anomaly_score(rows[3:])).all()
    assert not np.isnan(fitted.explain(rows)).any()
    assert fitted.predict(rows[3:4]) == -1


def test_empty_and_infinite_rows_stay_out_of_the_fit(make, values):
    extended = np.vstack([values, [[np.nan] * 5, [np.inf] * 5, [-np.inf] * 5]])
    clean, detector = make().fit(values), make().fit(extended)
    assert_allclose(detector.anomaly_score(values), clean.anomaly_score(values), rtol=1e-9)
    assert_array_equal(make().fit_score(extended)[-3:], [np.nan, np.inf, np.inf])


@pytest.mark.parametrize(("shift", "scale"), [(1.7e9, 1), (0, 1e-9)])
def test_offsets_and_units_change_no_ranking(make, rng, shift, scale):
    data = rng.normal(size=(600, 3))
    data[77] = 12
    plain, moved = make().fit_score(data), make().fit_score(data * scale + shift)
    assert plain.argmax() == moved.argmax() == 77
    assert spearmanr(plain, moved).statistic > 0.98


def test_the_methods_agree(fitted, values):
    rows = values * 1.5
    scores, result = fitted.anomaly_score(rows), fitted.detect(rows)
    flags = scores > fitted.threshold_
    assert 0 < flags.sum() < len(rows)
    assert result.column_names == ["score", "is_anomaly"]
    assert_array_equal(result["score"], scores)
    assert_array_equal(result["is_anomaly"], flags)
    assert_array_equal(fitted.predict(rows), np.where(flags, -1, 1))
    assert_array_equal(fitted.decision_function(rows) < 0, flags)
    assert_array_equal(fitted.score_samples(rows), -scores)
    assert (np.diff(fitted.p_value(rows)[np.argsort(scores)]) <= 0).all()


@pytest.mark.parametrize(
    ("rows", "width", "degrees", "repeats"),
    [(6000, 4, 1000, 1), (6000, 4, 2, 1), (119, 3, 1000, 25), (299, 40, 1000, 8)],
    ids=["clean", "heavy-tailed", "small", "wide"],
)
def test_alpha_is_the_rate_for_new_rows(make, rng, rows, width, degrees, repeats):
    rates = []
    for _ in range(repeats):
        detector = make(alpha=0.05).fit(rng.standard_t(degrees, (rows, width)))
        rates.append(
            np.mean(detector.predict(rng.standard_t(degrees, (8000 // repeats, width))) < 0)
        )
    assert np.mean(rates) == pytest.approx(0.05, rel=0.3)


def test_the_training_rows_have_their_own_limit(make, rng):
    flags = make(alpha=0.05).fit_predict(rng.normal(size=(400, 30))) < 0
    assert flags.mean() == pytest.approx(0.05, abs=0.011)


def test_a_flag_is_a_p_value_within_alpha(make, values):
    detector = make(alpha=0.03).fit(values)
    assert_array_equal(detector.p_value(values * 1.3) <= 0.03, detector.predict(values * 1.3) < 0)


def test_a_number_wins_over_alpha(make, values):
    assert make(alpha=0.2, threshold=0.75).fit(values).threshold_ == 0.75


def test_an_alpha_that_the_rows_cannot_resolve_is_refused(make, values):
    with pytest.raises(fa.FastanomError, match=r"smallest alpha.* 0\.005"):
        make(alpha=0.001).fit(values[:199])


def test_a_small_table_works_by_default(make, values):
    rows = np.vstack([values[:30, :2], [[90_000, -90_000]]])
    assert make().fit_predict(rows)[-1] == -1


def test_explain_names_the_planted_column(fitted, values):
    planted = np.tile(np.median(values, axis=0), (5, 1)) + np.diag(9 * values.std(axis=0))
    assert_array_equal(fitted.explain(planted).argmax(axis=1), np.arange(5))


def test_columns_bind_by_name(fitted, values):
    assert list(fitted.feature_names_in_) == NAMES
    assert fitted.n_features_in_ == 5
    shuffled = table(values).select([4, 2, 0, 1, 3]).append_column("extra", [["x"] * len(values)])
    assert_array_equal(fitted.anomaly_score(shuffled), fitted.anomaly_score(values))
    with pytest.raises(fa.FastanomError, match="no column 'b'"):
        fitted.anomaly_score(shuffled.drop_columns("b"))
    with pytest.raises(fa.FastanomError, match=r"4 numeric columns.* 5"):
        fitted.anomaly_score(values[:, :4])


def test_chosen_columns_are_the_only_ones_used(make, values):
    expected = make().fit_score(values[:, [3, 1]])
    assert_array_equal(make(columns=["d", "b"]).fit_score(table(values)), expected)
    assert_array_equal(make(columns=[3, 1]).fit_score(values), expected)


def test_a_flat_array_is_one_column(make, values):
    assert_array_equal(make().fit_score(values[:, 0]), make().fit_score(values[:, :1]))


def test_a_constant_column_that_changes_is_flagged(make, values):
    data = np.column_stack([values[:, :3], np.full(len(values), 0.1)])
    detector, row = make().fit(data), np.append(np.median(values[:, :3], axis=0), 0.1)
    assert_array_equal(detector.predict(np.array([row, row + np.array([0, 0, 0, 0.05])])), [1, -1])


def test_models_survive_files_and_pickles(fitted, values, tmp_path):
    fitted.save(tmp_path / "saved.model")
    for twin in (fa.load(tmp_path / "saved.model"), pickle.loads(pickle.dumps(fitted))):
        assert type(twin) is type(fitted)
        assert twin.get_params() == fitted.get_params()
        assert twin.threshold_ == fitted.threshold_
        for method in ("anomaly_score", "p_value", "explain"):
            assert_array_equal(getattr(twin, method)(values), getattr(fitted, method)(values))


def test_the_file_job_gives_the_same_answers(make, fitted, values, tmp_path):
    pq.write_table(table(values), tmp_path / "in.parquet", row_group_size=500)

    def job(detector):
        return fa.score(tmp_path / "in.parquet", tmp_path / "out.parquet", detector, explain=2)

    job(fitted)
    assert pq.read_table(
        tmp_path / "out.parquet", columns=["score", "is_anomaly"]
    ) == fitted.detect(values)
    summary, written = job(make()), pq.read_table(tmp_path / "out.parquet")
    assert_allclose(written["score"], make().fit_score(values), rtol=1e-9)
    assert_array_equal(written["is_anomaly"], make().fit_predict(values) < 0)
    assert summary["flagged"] == len(values) - written["reason_2"].null_count > 0


def test_fitting_on_normal_rows_scores_them_all(make, values, tmp_path):
    labels = np.arange(len(values)) % 4 == 0
    data = table(values + 30_000 * labels[:, None]).append_column("y", [labels])
    summary = fa.score(data, None, make(), label="y", normal_only=True)
    assert (summary["unscored"], summary["caught"]) == (0, labels.sum())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.empty((0, 3)), "no rows"),
        (pa.table({"name": ["a", "b"]}), "no numeric column|at least 3 usable rows"),
        (np.full((50, 2), np.nan), "missing"),
        (np.zeros((4, 3, 2)), "dimensions"),
    ],
)
def test_unusable_input_names_its_cause(make, data, cause):
    with pytest.raises(fa.FastanomError, match=cause):
        make().fit(data)


@pytest.mark.parametrize(
    "params",
    [{"alpha": 0}, {"alpha": "1%"}, {"threshold": "wild"}, {"n_jobs": 0}, {"threshold": np.nan}],
)
def test_a_bad_parameter_is_named(make, values, params):
    with pytest.raises(fa.FastanomError, match=next(iter(params))):
        make(**params).fit(values)


def test_an_unfitted_detector_says_so(make, values):
    with pytest.raises(fa.NotFittedError, match="not fitted"):
        make().anomaly_score(values)


def test_it_works_inside_scikit_learn(make, values):
    labels = np.arange(300) % 15 == 0
    data = values[:300] * np.where(labels, 8, 1)[:, None]
    pipeline = make_pipeline(StandardScaler(), clone(make()))
    search = GridSearchCV(
        pipeline,
        {f"{pipeline.steps[1][0]}__alpha": [0.02, 0.1]},
        scoring=lambda fit, x, y: roc_auc_score(y, -fit.decision_function(x)),
        cv=2,
        error_score="raise",
    )
    assert search.fit(data, labels).best_score_ > 0.95


def test_the_training_rows_score_as_they_would_later(make, values):
    detector = make()
    own, later = detector.fit_score(values), detector.anomaly_score(values)
    holds_rows = detector.method in ("knn", "lof") or getattr(detector, "clean", False)
    assert np.array_equal(own, later) != holds_rows


def test_no_fitted_attribute_is_there_before_the_fit(make):
    detector = make()
    for name in [name for name in dir(detector) if name.endswith("_") and name[0] != "_"]:
        with pytest.raises(fa.NotFittedError, match="not fitted"):
            getattr(detector, name)


def test_by_judges_each_row_against_its_own_group(make, values, tmp_path):
    group = np.arange(len(values)) % 3
    shifted = values + 10**5 * group[:, None]
    shifted[3] = shifted[4]  # It is ordinary for another group.
    rows = table(shifted).append_column("key", pa.array(np.array(list("xyz"))[group]))
    detector = make(by="key")
    assert detector.fit_score(rows).argmax() == 3
    assert [*detector.feature_names_in_] == NAMES
    assert detector.explain(rows).shape == values.shape
    detector.save(tmp_path / "model.fa")
    for twin in (fa.load(tmp_path / "model.fa"), pickle.loads(pickle.dumps(detector))):
        assert_array_equal(twin.anomaly_score(rows), detector.anomaly_score(rows))
