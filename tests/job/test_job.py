import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score, roc_auc_score

import fastanom as fa
from fastanom.io.source import Request

FEATURES = ["a", "b", "c"]


@pytest.fixture
def table(rng):
    values, labels = rng.normal(size=(3, 3000)), np.arange(3000) % 100 == 7
    values[1, labels] += 4
    columns = dict(zip(FEATURES, values, strict=True))
    return pa.table(
        {"id": np.arange(3000) + 500, "city": ["Oslo"] * 3000, **columns, "fraud": labels * 1}
    )


@pytest.fixture
def path(table, tmp_path):
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=700)
    return tmp_path / "in.parquet"


@pytest.mark.parametrize(
    ("ending", "read"),
    [("parquet", pq.read_table), ("arrow", pa.feather.read_table), ("csv", pa.csv.read_csv)],
)
def test_the_output_and_summary(path, table, tmp_path, monkeypatch, ending, read):
    monkeypatch.setattr(Request, "chunk_rows", 128)
    output = tmp_path / f"out.{ending}"
    summary = fa.score(path, output, fa.RobustHotelling(), keep=["id"], label="fraud", explain=2)
    result, scores = read(output), fa.RobustHotelling(columns=FEATURES).fit_score(path)
    kinds = ("reason", "value", "expected", "contribution")
    reasons = ["why", *(f"{kind}_{place}" for place in (1, 2) for kind in kinds)]
    assert result.column_names == ["row", "id", "fraud", "score", "is_anomaly", *reasons]
    assert_array_equal(result["row"], np.arange(3000))
    assert_array_equal(result["id"], table["id"])
    assert_array_equal(result["score"], scores)
    assert_array_equal(result["is_anomaly"], scores > summary.threshold)
    assert_array_equal(result["contribution_1"].is_valid(), result["is_anomaly"])
    assert summary.method == "robust-hotelling"
    assert summary.columns == FEATURES
    assert summary.skipped == {"id": "kept", "city": "not numeric", "fraud": "label"}
    assert (summary.rows, summary.unscored, summary.flagged) == (3000, 0, 30)
    assert summary.roc_auc == pytest.approx(roc_auc_score(table["fraud"], scores), rel=1e-12)
    assert summary.average_precision == pytest.approx(
        average_precision_score(table["fraud"], scores), rel=1e-12
    )
    assert [row["row"] for row in summary.top] == list(np.argsort(-scores)[:25])
    assert summary.top[0]["kept"]["id"] == summary.top[0]["row"] + 500
    assert json.loads(json.dumps(summary)) == summary


def test_reasons_are_the_largest_contributions(path, table, tmp_path):
    detector = fa.Hotelling(columns=FEATURES).fit(table)
    fa.score(path, tmp_path / "out.parquet", detector, explain=9, only_anomalies=True)
    result = pq.read_table(tmp_path / "out.parquet")
    assert_array_equal(result["row"], np.flatnonzero(detector.predict(table) < 0))
    parts = detector.explain(table, kind="reconstruction")[result["row"].to_numpy()]
    assert result.column_names[-1] == "contribution_3"
    for place in range(3):
        assert_array_equal(
            result[f"reason_{place + 1}"], np.array(FEATURES)[np.argsort(-parts)[:, place]]
        )
        assert_array_equal(result[f"contribution_{place + 1}"], -np.sort(-parts)[:, place])


def test_a_low_value_can_be_the_reason(table):
    row = pa.table({"a": [2.0], "b": [0.0], "c": [-9.0]})
    summary = fa.score(row, None, fa.ZScore(columns=FEATURES).fit(table), explain=1)
    (reason,) = summary.top[0]["reasons"]
    assert (reason["column"], reason["contribution"]) == ("c", pytest.approx(-9, rel=0.05))
    assert summary.column_rates == {"a": 0, "b": 0, "c": 1}


def test_blanks_are_counted_by_column(table):
    holed = table.set_column(3, "b", pa.array(table["b"].to_numpy(), mask=np.arange(3000) < 11))
    summary = fa.score(holed, label="fraud", exclude=["id"])
    assert (summary.unscored, summary.missing, summary.positives) == (0, {"b": 11}, 30)


def test_normal_only_fits_on_the_normal_rows(table):
    normal = table.filter(table["fraud"].to_numpy() == 0).select(FEATURES)
    detector = fa.fit(table, fa.Hotelling(), label="fraud", exclude=["id"], normal_only=True)
    assert_allclose(detector.covariance_, fa.Hotelling().fit(normal).covariance_, rtol=1e-12)


def test_normal_only_on_the_card_data(real_data):
    path, options = (
        real_data / "creditcard.parquet",
        {"exclude": ["Time", "Amount"], "label": "Class"},
    )
    summary = fa.score(path, None, fa.Hotelling(), normal_only=True, **options)
    assert summary.roc_auc == pytest.approx(0.9574, abs=1e-4)
    assert summary.average_precision == pytest.approx(0.515, abs=1e-3)


def test_input_columns_named_like_results_are_not_lost(table, tmp_path):
    clashing = table.rename_columns(["row", "Score", *FEATURES, "input_row"])
    fa.score(clashing, tmp_path / "out.parquet", keep=["row", "Score", "input_row"])
    result = pq.read_table(tmp_path / "out.parquet")
    assert result.column_names == [
        "row",
        "input_input_row",
        "input_Score",
        "input_row",
        "score",
        "is_anomaly",
    ]
    assert result["input_input_row"] == table["id"]


def test_no_rows_give_an_output_with_its_columns(table, tmp_path):
    detector = fa.Hotelling(columns=FEATURES).fit(table)
    summary = fa.score(table[:0], tmp_path / "out.parquet", detector, keep=["city"], explain=1)
    assert summary.rows == 0
    assert pq.read_schema(tmp_path / "out.parquet").names[:3] == ["row", "city", "score"]


def test_a_batch_without_anomalies_is_still_scored(table):
    summary = fa.score(table[8:107], None, fa.Hotelling(columns=FEATURES).fit(table), label="fraud")
    assert (summary.rows, summary.roc_auc) == (99, None)
    assert "one class" in summary.notes[-1]


def test_a_stream_that_can_be_read_once_is_fitted_and_scored(table):
    options = {"label": "fraud", "exclude": ["id"]}
    assert fa.score(table.to_reader(100), **options).roc_auc == fa.score(table, **options).roc_auc


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": ["Citty"]}, "no column 'Citty'. Did you mean 'city'"),
        ({"exclude": ["nope"]}, "no column 'nope'"),
        ({"label": "id"}, "'id' is 500 in row 0"),
        ({"label": "city"}, "is 'Oslo' in row 0"),
        ({"label": "fraud", "detector": fa.Hotelling(columns=["a", "fraud"])}, "is the label"),
        ({"exclude": ["a"], "detector": fa.Hotelling(columns=["a"])}, "is excluded"),
        ({"normal_only": True}, "needs a label"),
        ({"stream": True}, "random cut forest"),
        ({"explain": -1}, "explain"),
        ({"label": np.zeros(3000)}, "label takes a column's name"),
        ({"detector": "hotelling"}, "not one of fastanom's detectors"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_old_output(path, tmp_path, options, cause):
    output = tmp_path / "out.parquet"
    pq.write_table(earlier := pa.table({"row": [0], "score": [1.0]}), output)
    with pytest.raises(fa.FastanomError, match=cause):
        fa.score(path, output, **options)
    assert pq.read_table(output) == earlier
    assert sorted(tmp_path.iterdir()) == [path, output]


def test_the_input_is_never_overwritten(path, tmp_path):
    before = path.read_bytes()
    (tmp_path / "link.parquet").symlink_to(path)
    for data, options in (
        (path, {"output": path}),
        (path, {"output": tmp_path / "link.parquet"}),
        (tmp_path, {"output": path}),
        (path, {"report": path}),
    ):
        with pytest.raises(fa.FastanomError, match="also an input"):
            fa.score(data, **options)
    assert path.read_bytes() == before


def test_progress_goes_to_the_callback_and_nothing_is_printed(path, capfd):
    calls = []
    with fa.on_progress(lambda *call: calls.append(call)):
        fa.score(path, label="fraud")
    assert ("Fitting", 3000, 3000) in calls
    assert ("Scoring", 3000, 3000) in calls
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("ids", [[2**63 + 1, 7], [10**22 + 1, None], [2**60 + 1, 0.5], [10**90, 1]])
def test_long_python_integers_keep_their_digits(table, tmp_path, ids):
    data = {"id": ids, "a": [0.0, 1.0]}
    fa.score(data, tmp_path / "out.parquet", fa.ZScore(columns=["a"]).fit(table), keep="id")
    assert int(pq.read_table(tmp_path / "out.parquet")["id"][0].as_py()) == ids[0]


def test_columns_that_pandas_numbered_can_be_named_by_number(table):
    frame = table.to_pandas().set_axis(range(6), axis=1)
    summary = fa.score(frame, keep=[0], label=5, exclude=None)
    assert summary.skipped == {"0": "kept", "5": "label"}


def test_a_batch_that_has_no_labels_yet_is_still_scored(table):
    summary = fa.score(table.set_column(5, "fraud", pa.nulls(3000)), label="fraud")
    assert (summary.rows, summary.roc_auc) == (3000, None)


def test_a_report_does_not_replace_a_data_file(path, table):
    with pytest.raises(fa.FastanomError, match="names a data file"):
        fa.score(table, report=path)
    assert pq.read_table(path) == table


@pytest.mark.parametrize(
    ("data", "output", "cause"),
    [
        ("", None, "path is empty"),
        ({"a": {0: 5.0, 1: 7.0}}, None, "as a list or an array"),
        ({"a": [5.0, 7.0]}, fa.Hotelling(), "not a path"),
        ({"a": [5.0, 7.0]}, "o" * 300 + ".csv", "Cannot write"),
    ],
)
def test_what_is_no_input_or_no_output_is_refused(data, output, cause):
    with pytest.raises(fa.FastanomError, match=cause):
        fa.score(data, output)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: fa.Hotelling(columns=[False, True]).fit(x), "mask"),
        (lambda x: fa.Hotelling(columns=slice(2)).fit(x), "slice"),
        (lambda x: fa.Hotelling().fit(x).anomaly_score(x[0]), r"pass \[row\]"),
        (lambda x: fa.Hotelling().fit(x * [1, np.nan, 1]), "missing or infinite in 'x1'"),
        (lambda x: fa.Hotelling(alpha=5e-324).fit(x), "smallest alpha"),
        (lambda x: fa.Moments().merge(fa.Hotelling().fit(x)), "not with a Hotelling"),
        (lambda x: fa.score(x, exclude=["x0", "x1", "x2"]), "excluded"),
    ],
)
def test_a_mistaken_call_names_its_cause(rng, call, cause):
    with pytest.raises(fa.FastanomError, match=cause):
        call(rng.normal(size=(200, 3)))


@pytest.mark.parametrize("columns", [{"x1"}, {"x1": 0}.keys(), np.int64(1), range(1, 2)])
def test_any_collection_of_columns_is_saved(rng, tmp_path, columns):
    fa.Hotelling(columns=columns).fit(rng.normal(size=(200, 3))).save(tmp_path / "m")
    assert list(fa.load(tmp_path / "m").feature_names_in_) == ["x1"]
