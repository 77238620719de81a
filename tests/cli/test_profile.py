import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import fastanom as fa
from fastanom.io import groups

RULES = {"zscore": fa.ZScore, "modified_zscore": fa.ModifiedZScore, "tukey": fa.Tukey}


@pytest.fixture
def table(rng):
    rows = 3000
    amount = rng.lognormal(size=rows)
    amount[::50], amount[1] = np.nan, np.inf
    return pa.table(
        {
            "amount": amount,
            "refund": rng.exponential(size=rows) * (rng.random(rows) < 0.1),
            "fee": np.full(rows, -1.234567e-15),
            "shop": pa.array(rng.choice(["10", "9", "b", None], rows)),
        }
    )


@pytest.fixture
def path(table, tmp_path):
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=700)
    return tmp_path / "in.parquet"


def profile(cli, *arguments):
    return json.loads(cli("profile", *arguments, "--json").stdout)


def assert_describes(records, table):
    for record, stats in zip(records, fa.column_stats(table).to_pylist(), strict=True):
        assert record["column"] == stats.pop("column")
        finite = {name: figure for name, figure in stats.items() if np.isfinite(figure)}
        assert {name: record[name] for name in finite} == pytest.approx(finite, rel=1e-12, abs=0)
        values = table[record["column"]].to_numpy()
        for name, rule in RULES.items():
            detector = rule().fit(values)
            flagged = detector.anomaly_score(values) > detector.threshold_
            assert record[f"outliers_{name}"] == flagged.sum()
        assert sum(record["histogram"]) == record["count"]


def test_figures_and_outlier_counts_are_those_of_the_library(cli, path, table):
    summary = profile(cli, path)
    assert (summary["rows"], summary["skipped"]) == (3000, ["shop"])
    assert_describes(summary["columns"], table)


def test_the_histogram_spans_the_fences_and_holds_the_tails(cli, path, table):
    record, values = profile(cli, path)["columns"][0], table["amount"].to_numpy()
    span = np.nanmin(values), fa.Tukey().fit(values).upper_bounds_[0]
    assert (record["histogram_low"], record["histogram_high"]) == span
    assert record["histogram"] == np.histogram(values.clip(*span), 10, span)[0].tolist()


@pytest.mark.parametrize("buffer", [1000, 2**25])
def test_by_describes_each_group_alone(cli, path, table, monkeypatch, buffer):
    monkeypatch.setattr(groups, "BUFFER_BYTES", buffer)
    summary = profile(cli, path, "--by", "shop")
    assert summary["rows"] == 3000
    assert [record["group"] for record in summary["columns"][::3]] == ["9", "10", "b", None]
    for label in ("9", "10", "b", None):
        own = table.filter([shop == label for shop in table["shop"].to_pylist()])
        assert_describes([r for r in summary["columns"] if r["group"] == label], own)


def test_a_nan_label_is_a_missing_one(cli, tmp_path):
    table = pa.table({"x": [1, 2, 3, 4], "g": pa.array([0.1, np.nan, None, 0.1], pa.float32())})
    pq.write_table(table, tmp_path / "in.parquet")
    records = profile(cli, tmp_path / "in.parquet", "--by", "g")["columns"]
    assert [(record["group"], record["count"]) for record in records] == [("0.1", 2), (None, 2)]


def test_groups_that_span_many_chunks(cli, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "BUFFER_BYTES", 2**20)
    labels = (rng.random(1_300_000) < 0.1).astype(np.int8)
    table = pa.table({"x": rng.normal(size=len(labels)) + labels, "Class": labels})
    pq.write_table(table, tmp_path / "in.parquet")
    records = profile(cli, tmp_path / "in.parquet", "--by", "Class")["columns"]
    for label, record in enumerate(records):
        assert_describes([record], table.filter(labels == label).select(["x"]))
    assert [record["group"] for record in records] == ["0", "1"]


def test_thousands_of_groups_of_all_sizes(cli, rng, tmp_path):
    keys = rng.permutation(np.repeat(np.arange(3000), rng.zipf(2, 3000).clip(max=300)))
    values = rng.normal(size=(2, len(keys))).round(1)
    values[rng.random(values.shape) < 0.1] = np.nan
    table = pa.table({"x": values[0], "y": values[1], "key": keys})
    pq.write_table(table, tmp_path / "in.parquet")
    records = profile(cli, tmp_path / "in.parquet", "--by", "key")["columns"]
    assert [record["group"] for record in records[::2]] == [str(key) for key in range(3000)]
    frame = table.to_pandas().groupby("key")
    for figure in ("count", "median", "max"):
        found = np.array([record[figure] for record in records], float).reshape(-1, 2)
        np.testing.assert_allclose(found, frame.agg(figure), atol=1e-12)
    shown = cli("profile", tmp_path / "in.parquet", "--by", "key").stdout
    assert "first 100 of 3,000 groups" in shown
    assert f"{len(keys):,}" in shown


def test_the_table_fits_80_columns_and_shows_names_as_text(cli, table, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    renamed = table.rename_columns(["[red]a\x1b[2J", "a_refund_with_a_long_name", "fee", "shop"])
    pq.write_table(renamed, tmp_path / "in.parquet")
    text = cli("profile", tmp_path / "in.parquet", "--by", "shop", "--quantiles", "0.99").stdout
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert all(part in text for part in ("[red]a", "shop = b", "shop is missing", "p99", "█"))
    assert text.count("-1.235e-15") == 4 * 7  # No figure is cut in two.


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_output_file(cli, path, tmp_path, ending):
    output = tmp_path / f"out.{ending}"
    records = profile(cli, path, "-o", output, "--exclude", "fee")["columns"]
    written = (pq.read_table if ending == "parquet" else pyarrow.csv.read_csv)(output)
    assert written["column"].to_pylist() == ["amount", "refund"]
    assert written["median"].to_pylist() == [record["median"] for record in records]
    assert written["histogram_9"].to_pylist() == [record["histogram"][9] for record in records]


def test_a_csv_with_decimal_commas(cli, tmp_path):
    (tmp_path / "in.csv").write_text("shop;amount\n007;1,5\n007;2,5\n8;\n")
    records = profile(cli, tmp_path / "in.csv", "--by", "shop")["columns"]
    assert [(r["group"], r["median"], r["missing"]) for r in records] == [
        ("007", 2, 0),
        ("8", None, 1),
    ]


@pytest.mark.parametrize("options", [[], ["--by", "shop"]])
def test_no_rows(cli, table, tmp_path, options):
    pq.write_table(table[:0], tmp_path / "in.parquet")
    assert profile(cli, tmp_path / "in.parquet", *options)["columns"][0]["count"] == 0
    assert "amount" in cli("profile", tmp_path / "in.parquet", *options).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--by", "shpo"], "Did you mean 'shop'"),
        (["--columns", "shop"], "not numbers"),
        (["--quantiles", "high"], "--quantiles takes numbers"),
        (["--quantile-method", "nearest"], "no quantile method"),
    ],
)
def test_mistakes(cli, path, options, message):
    assert message in cli("profile", path, *options, status=2).stderr


def test_the_input_is_not_overwritten(cli, path, table):
    assert "also an input" in cli("profile", path, "-o", path, status=2).stderr
    assert pq.read_table(path).num_rows == table.num_rows


def test_boston(cli, real_data):
    [record] = profile(cli, real_data / "boston.parquet", "--columns", "CRIM")["columns"]
    assert [record[f"outliers_{name}"] for name in RULES] == [8, 160, 66]
