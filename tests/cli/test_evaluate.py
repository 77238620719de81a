import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics as reference

import fastanom as fa

COSTS = ("--review-cost", 1, "--miss-cost", 20)


@pytest.fixture
def scores_file(tmp_path):
    def write(**columns):
        pq.write_table(pa.table(columns), tmp_path / "scores.parquet", row_group_size=700)
        return tmp_path / "scores.parquet"

    return write


@pytest.fixture
def labelled(rng):
    labels = (rng.random(3000) < 0.05).astype(int)
    return pa.table({"a": rng.normal(size=3000) + 3 * labels, "b": rng.random(3000), "y": labels})


@pytest.mark.parametrize("ending", ["parquet", "arrow", "csv"])
def test_it_rates_what_score_wrote(cli, tmp_path, labelled, ending):
    path, detector = tmp_path / f"scores.{ending}", fa.Hotelling(alpha=0.03)
    summary = fa.score(labelled, path, detector, label="y")
    result = json.loads(cli("evaluate", path, "--label", "y", *COSTS, "--json").stdout)
    labels, scores = labelled["y"].to_numpy(), detector.anomaly_score(labelled)
    assert result["roc_auc"] == pytest.approx(reference.roc_auc_score(labels, scores))
    assert result["average_precision"] == pytest.approx(summary.average_precision)
    flags = scores > summary.threshold
    assert result["confusion"]["f1"] == pytest.approx(reference.f1_score(labels, flags))
    assert result["confusion"]["false_negatives"] == (labels & ~flags).sum()
    best = fa.metrics.best_threshold(labels, scores, review_cost=1, miss_cost=20)
    assert result["best_threshold"]["threshold"] == best.threshold
    assert result["best_threshold"]["cost"] == best.cost <= result["confusion"]["cost"]


def test_infinite_and_missing_scores_survive_a_csv(cli, tmp_path, labelled):
    batch = pa.table({"a": [np.inf, None, 0.0], "y": [True, True, False]})
    fa.score(batch, tmp_path / "s.csv", fa.Hotelling(columns=["a"]).fit(labelled), label="y")
    result = json.loads(cli("evaluate", tmp_path / "s.csv", "--label", "y", "--json").stdout)
    assert (result["unscored"], result["roc_auc"], result["confusion"]["f1"]) == (1, 1, 1)


def test_the_printed_threshold_gives_the_printed_flags(cli, scores_file, rng):
    path = scores_file(y=rng.integers(2, size=500), score=1 + 1e-9 * rng.random(500))
    costs = ("--review-cost", 1, "--miss-cost", 2.05)
    shown = cli("evaluate", path, "--label", "y", *costs).stdout
    threshold = shown.split("flag scores above")[1].split()[0]
    again = cli("evaluate", path, "--label", "y", *costs, "--threshold", threshold, "--json")
    result = json.loads(again.stdout)
    assert result["confusion"]["flagged"] == result["best_threshold"]["flagged"] > 0


def test_rows_without_a_score_or_label_are_counted(cli, scores_file):
    path = scores_file(
        y=[1, 0, 1, None, 0],
        score=[np.inf, 1.0, None, 5.0, 3.0],
        is_anomaly=[True, False, None, True, True],
    )
    result = json.loads(cli("evaluate", path, "--label", "y", "--json").stdout)
    assert [result[key] for key in ("rows", "unscored", "unlabelled", "roc_auc")] == [5, 1, 1, 1]
    assert (result["confusion"]["flagged"], result["confusion"]["precision"]) == (2, 0.5)
    assert "1 unscored, 1 unlabelled" in cli("evaluate", path, "--label", "y").stdout


def test_flagging_nothing_is_said_and_is_a_number_in_json(cli, scores_file):
    path, costs = scores_file(y=[0, 1], score=[1.0, 2.0]), ("--review-cost", 9, "--miss-cost", 1)
    assert "flag nothing" in cli("evaluate", path, "--label", "y", *costs).stdout
    result = json.loads(cli("evaluate", path, "--label", "y", *costs, "--json").stdout)
    assert result["best_threshold"]["threshold"] > 1e308
    assert "confusion" not in result


def test_labels_on_only_the_top_rows_give_a_usable_threshold(cli, scores_file):
    scores = np.arange(5000.0)
    labels = np.where(scores >= 4800, (scores % 4 == 0) * 1.0, np.nan)
    path = scores_file(y=labels, score=scores, is_anomaly=scores > 4000)
    result = json.loads(cli("evaluate", path, "--label", "y", *COSTS, "--json").stdout)
    assert np.count_nonzero(scores > result["best_threshold"]["threshold"]) == 200
    cover, lower = result["notes"]
    assert "200 of 5,000 rows" in cover and "lower still" in lower


def test_it_rates_the_verdicts_of_a_review_list(cli, scores_file):
    path = scores_file(verdict=["Anomaly", "fine", None, "anomaly "], score=[4.0, 3, 2, 1])
    result = json.loads(cli("evaluate", path, "--label", "verdict", "--json").stdout)
    assert (result["positives"], result["unlabelled"], result["roc_auc"]) == (2, 1, 0.5)


def test_a_file_of_flagged_rows_only_is_pointed_out(cli, tmp_path, labelled):
    path = tmp_path / "flagged.parquet"
    fa.score(labelled, path, fa.Hotelling(alpha=0.1), label="y", only_anomalies=True)
    assert "--only-anomalies" in cli("evaluate", path, "--label", "y").stdout


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": [0, 0], "score": [1, 2]}, (), "both classes"),
        ({"y": [0, 1, 2], "score": [1, 2, 3]}, (), "'y' is 2 in row 2"),
        ({"y": ["no", "yes"], "score": [1, 2]}, (), "1 or true for an anomaly"),
        ({"Y": [0, 1], "score": [1, 2]}, (), "Did you mean 'Y'"),
        ({"y": [0, 1], "amount": [1, 2]}, (), "no column 'score'"),
        ({"y": [0, 1], "score": [1, 2], "is_anomaly": [1, -1]}, (), "is_anomaly"),
        ({"y": [0, 1], "score": [1, 2]}, ("--miss-cost", 5), "Give both"),
        ({"y": [0, 1], "score": [1, 2]}, ("--miss-cost", "inf", "--review-cost", 1), "miss cost"),
        ({"y": [0, 1], "score": [1, 2]}, ("--threshold", "nan"), "must be a number"),
        ({"y": [0, 1], "score": [0, 1]}, ("--label", "score"), "not a label"),
    ],
)
def test_mistakes_are_named(cli, scores_file, columns, options, message):
    result = cli("evaluate", scores_file(**columns), "--label", "y", *options, status=2)
    assert message in result.stderr


@pytest.mark.parametrize("spelling", [("0", "1"), ("false", "TRUE"), ("0,0", "1,0")])
def test_a_label_that_was_kept_from_a_csv_file_can_be_rated(cli, tmp_path, labelled, spelling):
    data, path = tmp_path / "in.csv", tmp_path / "scores.parquet"
    rows = (f"{round(100 * row['a'])};{spelling[row['y']]}\n" for row in labelled.to_pylist())
    data.write_text("a;y\n" + "".join(rows))
    fa.score(data, path, fa.Hotelling(), keep=["y"])
    result = json.loads(cli("evaluate", path, "--label", "y", "--json").stdout)
    expected = reference.roc_auc_score(labelled["y"], pq.read_table(path)["score"])
    assert result["roc_auc"] == pytest.approx(expected)
    assert result["roc_auc"] == fa.score(data, None, fa.Hotelling(), label="y").roc_auc
