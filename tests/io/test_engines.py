"""Delta tables, pyarrow datasets, DuckDB queries and PostgreSQL."""

import json
import os
import re
import sys

import deltalake
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import fastanom as fa
from tests.processes import ROOT
from tests.reading import kept, numbers

ZSCORE = ["--method", "zscore", "--columns", "x"]


@pytest.fixture
def table(rng):
    x = rng.normal(size=3000)
    x[[7, 2500]] = 40, 50
    return pa.table({"id": np.arange(3000), "day": np.arange(3000) // 500, "x": x})


@pytest.fixture
def lake(table, tmp_path):
    """A Delta table from which row 7 was deleted."""
    deltalake.write_deltalake(path := tmp_path / "lake", table, partition_by="day")
    deltalake.DeltaTable(path).delete("id = 7")
    return path


def test_a_delta_table_gives_its_live_rows_in_the_same_order_each_time(lake):
    forms = (lake, f"{lake}/", lake.as_uri(), deltalake.DeltaTable(lake))
    first, *others = (kept(form, "id").to_pylist() for form in forms)
    assert sorted(first) == [row for row in range(3000) if row != 7]
    assert others == [first] * 3
    assert len(numbers(deltalake.DeltaTable(lake, version=0))) == 3000


def test_scores_stay_with_their_rows_if_each_scan_has_another_order(
    lake, table, rng, tmp_path, monkeypatch
):
    def scan(self, **options):
        return table.take(rng.permutation(len(table))).to_reader()

    monkeypatch.setattr(deltalake.DeltaTable, "scan", scan)
    fa.score(lake, output := tmp_path / "out.parquet", fa.ZScore(columns=["x"]), keep=["id"])
    highest = pq.read_table(output).sort_by([("score", "descending")])
    assert highest["id"].to_pylist()[:2] == [2500, 7]


@pytest.mark.parametrize("damaged", ["_delta_log/*0.json", "day=5/*.parquet"])
@pytest.mark.parametrize("how", [os.remove, lambda path: path.write_text("{cut")])
def test_a_damaged_delta_table(damaged, how, lake, cli, tmp_path):
    how(next(lake.glob(damaged)))
    found = cli("score", lake, *ZSCORE, "-o", output := tmp_path / "out.csv", status=2)
    assert "Cannot read the Delta table" in found.stderr
    assert not output.exists()


@pytest.mark.parametrize("form", ["parquet", "ipc", "memory"])
def test_a_dataset_gives_the_scores_of_its_table(form, table, tmp_path):
    if form == "memory":
        data = ds.dataset(table)
    else:
        keys = {"partitioning": ["day"], "partitioning_flavor": "hive", "preserve_order": True}
        ds.write_dataset(table, tmp_path, format=form, **keys)
        data = ds.dataset(tmp_path, format=form, partitioning="hive")
    detector = fa.ZScore(columns=["x"])
    for rows in (ds.scalar(True), ds.field("day") > 2):
        expected = detector.fit_score(table.filter(rows))
        assert_array_equal(detector.fit(table.filter(rows)).fit_score(data.filter(rows)), expected)


def test_a_dataset_that_has_lost_a_file(table, tmp_path):
    pq.write_table(table, path := tmp_path / "0.parquet")
    data = ds.dataset(tmp_path)
    path.unlink()
    with pytest.raises(fa.FastanomError, match="Cannot read the dataset"):
        numbers(data)


def test_a_query_joins_json_with_a_database(table, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with duckdb.connect("shop.duckdb") as database:
        database.from_arrow(table).create("sales")
    days = [{"day": day, "open": day > 0} for day in range(6)]
    (tmp_path / "days.json").write_text(json.dumps(days))
    query = (
        "ATTACH 'shop.duckdb' (READ_ONLY); "
        "SELECT id, x FROM shop.sales JOIN 'days.json' USING (day) WHERE open"
    )
    for _ in range(2):  # The second run replaces the first one's output.
        cli("score", "--sql", query, *ZSCORE, "--keep", "id", "--top", 1, "-o", "out.parquet")
    assert pq.read_table("out.parquet")["id"].to_pylist() == [2500]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--sql", "SELEKT 1"], "syntax error"),
        (["--sql", "FROM 'absent.parquet'"], "absent.parquet"),
        (["--sql", "SELECT if(range < 2e6, 1, error('late')) x FROM range(3000000)"], "late"),
        (["--sql", ""], "End it with a SELECT"),
        (["--sql", "SELECT 1 x", "in.parquet"], "the query itself names the files"),
        (["--sql", "SELECT 1 x", "--missing", "?"], "the query itself names the files"),
        ([], "INPUT or --sql"),
    ],
)
def test_a_faulty_query_is_one_message(arguments, cause, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in cli("score", *arguments, *ZSCORE, "-o", "out.csv", status=2).stderr
    assert not os.listdir()


def test_the_output_never_replaces_a_file_that_the_query_reads(table, cli, tmp_path):
    pq.write_table(table.rename_columns(["a", "b", "c"]), path := tmp_path / "in.parquet")
    found = cli("score", "--sql", f"SELECT c AS x FROM '{path}'", *ZSCORE, "-o", path, status=2)
    assert "would be lost" in found.stderr
    assert pq.read_schema(path).names == ["a", "b", "c"]


def test_without_the_extras(lake, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert "[delta]" in cli("score", lake, status=2).stderr
    assert "[sql]" in cli("score", "--sql", "SELECT 1", status=2).stderr


def test_the_manuals_recipe_on_a_postgresql_server(tmp_path, monkeypatch):
    if not (uri := os.environ.get("FASTANOM_POSTGRES")):
        pytest.skip("FASTANOM_POSTGRES does not name an empty database")
    import adbc_driver_postgresql.dbapi as postgres

    (recipe,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATABASE_URL", uri)
    with postgres.connect(uri, autocommit=True) as database, database.cursor() as cursor:
        cursor.execute(
            "CREATE TABLE payments AS SELECT id, 'v' || id % 7 AS vendor, "
            "(CASE id WHEN 1234 THEN 90000 WHEN 5 THEN NULL ELSE 100 + 20 * sin(id) END)"
            "::numeric(12, 2) AS amount, "
            "timestamptz '2024-01-01' + id * interval '17 minutes' AS paid_at "
            "FROM generate_series(1, 5000) AS id"
        )
        try:
            for _ in range(2):
                exec(recipe, {"fa": fa, "pq": pq})
            cursor.execute("SELECT id, why FROM payment_scores ORDER BY score DESC NULLS LAST")
            rows = cursor.fetchall()
        finally:
            cursor.execute("DROP TABLE IF EXISTS payments, payment_scores")
    assert len(rows) == 5000
    assert rows[0][0] == 1234 and rows[0][1].startswith("amount is 90,000")
