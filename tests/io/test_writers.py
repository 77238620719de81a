import csv
import datetime
import os
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.cli import run
from fastanom.io.arrow import take, without_views
from fastanom.io.sources.inputs import open_source
from fastanom.io.writers import output as writers
from fastanom.io.writers.output import check_output, open_writer
from tests.reading import numbers

VIEW = pa.string_view()
LONG = "a text of more than twelve bytes"
COLUMNS = {
    "view": pa.array([LONG, None, "c"], VIEW),
    "views in a list": pa.array([[LONG], None, []], pa.large_list(VIEW)),
    "views in a struct": pa.array([{"a": LONG}, None, {"a": "c"}], pa.struct({"a": VIEW})),
    "map": pa.array([[("k", 1)], None, []], pa.map_(VIEW, pa.int8())),
    "polars category": pa.chunked_array(pl.Series(["a", None, "c"], dtype=pl.Categorical)).chunk(0),
    "dictionary": pa.array(["a", None, "c"], pa.dictionary(pa.int8(), pa.string())),
    "run ends": pa.RunEndEncodedArray.from_arrays([1, 3], ["a", "b"]),
    "nothing": pa.nulls(3),
    "bytes": pa.array([b"\xff", None, b"c"]),
    "uuid": pa.array([uuid.UUID(int=1).bytes, None, uuid.UUID(int=2).bytes], pa.uuid()),
    "decimal": pa.array([Decimal("1.10"), None, Decimal("-2.00")]),
    "time": pa.array([datetime.datetime(2024, 1, 2), None, None], pa.timestamp("ns", "UTC")),
    "half": pa.array([1.5, None, 2]).cast(pa.float16()),
}


def write_all(path, batches):
    with open_writer(path, jobs=2) as write:
        for batch in batches:
            write(batch)
    return path


def read_back(path):
    return pq.read_table(path) if path.suffix == ".parquet" else pa.ipc.open_file(path).read_all()


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("ending", ["parquet", "arrow", "csv"])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_of_any_type_comes_through(name, ending, tmp_path):
    batch = pa.record_batch({"row": [0, 1, 2], name: COLUMNS[name]})
    path = write_all(tmp_path / f"out.{ending}", [batch[:1], batch[1:]])
    if ending == "csv":
        assert [bool(row[1]) for row in csv_rows(path)[1:]] == [
            value is not None for value in batch[name].to_pylist()
        ]
        return
    assert read_back(path).to_pylist() == batch.to_pylist()
    kind = batch[name].type
    if name != "run ends" and (kind == VIEW or without_views(kind) == kind):
        assert read_back(path).schema == batch.schema


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("rows", [[], [2, 0]])
def test_rows_of_any_type_can_be_taken(name, rows):
    batch = pa.record_batch({name: COLUMNS[name]})
    taken = take(batch, np.array(rows, np.int64))
    assert taken.schema == batch.schema
    assert taken.to_pylist() == [batch.to_pylist()[row] for row in rows]


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_dictionaries_may_differ_by_batch(ending, tmp_path):
    words = [[None] * 300_000, [None, None], ["b", "a"], ["c", None], ["a", "d"], ["e"]]
    batches = [pa.record_batch({"w": pa.array(w, "string").dictionary_encode()}) for w in words]
    path = write_all(tmp_path / f"out.{ending}", batches)
    assert read_back(path)["w"].to_pylist() == [word for some in words for word in some]


def test_a_slice_of_views_takes_no_other_rows_into_the_file(tmp_path):
    batch = pa.record_batch({"text": pa.array([LONG, "a private text, left out"], VIEW)})
    assert b"private" not in write_all(tmp_path / "out.arrow", [batch[:1]]).read_bytes()


@pytest.mark.parametrize("ending", ["PARQUET", "Feather", "arrows", "CSV", "tsv", "csv.gz"])
@pytest.mark.parametrize("rows", [0, 70_000])
def test_scores_come_back_to_the_bit(ending, rows, tmp_path, rng):
    scores = np.r_[rng.lognormal(0, 30, rows), np.inf][-rows or 1 :]
    batch = pa.record_batch({"row": np.arange(rows), "score": scores, "is_anomaly": scores > 1})
    path = write_all(tmp_path / f"out.{ending}", [batch[:10], batch[10:]])
    assert open_source(path).names == batch.schema.names
    expected = np.column_stack([np.arange(rows), scores, scores > 1])
    assert_array_equal(numbers(path, batch.schema.names).reshape(-1, 3), expected)


def test_text_never_becomes_a_formula(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "-1\n=2"]
    harmless = ["007", "-5", "+4912", "-1.5e-3", "-1.234,5", "a=b", 'say "hi",\nthen go', "é"]
    text = pa.array(formulas + harmless)
    columns = {"=name": text, "-1": text.dictionary_encode(), "n": [-1.5] * len(text)}
    header, *rows = csv_rows(write_all(tmp_path / "out.csv", [pa.record_batch(columns)]))
    assert header == ["'=name", "-1", "n"]
    assert rows == [[cell, cell, "-1.5"] for cell in [f"'{f}" for f in formulas] + harmless]


def test_nested_values_are_json_in_csv(tmp_path):
    batch = pa.record_batch({"tags": [{"a": [1, None]}]})
    assert csv_rows(write_all(tmp_path / "out.csv", [batch]))[1] == ['{"a": [1, null]}']


@pytest.mark.parametrize("ending", ["parquet", "arrow", "csv"])
def test_a_failed_run_leaves_what_was_there(ending, tmp_path):
    (path := tmp_path / f"out.{ending}").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), open_writer(path) as write:
        write(pa.record_batch({"a": np.zeros(300_000)}))
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_type_that_parquet_lacks_is_a_message(tmp_path):
    batch = pa.record_batch({"a": pa.array([(1, 2, 3)], pa.month_day_nano_interval())})
    with pytest.raises(fa.FastanomError, match="another format"):
        write_all(tmp_path / "out.parquet", [batch])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.xlsx", "End it in"), ("out.parquet.gz", "End it in"), ("in.csv", "also an input")],
)
def test_an_output_is_checked_before_any_work(name, message, tmp_path):
    (tmp_path / "in.csv").write_text("a\n1\n")
    with pytest.raises(fa.FastanomError, match=message):
        check_output(tmp_path / name, open_source(tmp_path))


def frame_with(kept):
    return pd.DataFrame({"a": np.random.default_rng(0).normal(size=len(kept)), "k": kept})


MONTHS = pd.Series(pd.period_range("2020", periods=200, freq="M")).where(np.arange(200) != 1)


@pytest.mark.parametrize("only_anomalies", [False, True])
@pytest.mark.parametrize("ending", ["parquet", "arrow"])
@pytest.mark.parametrize(
    "kept", [pd.cut(np.r_[np.nan, 1:200], 3), MONTHS.astype("category")], ids=["bins", "periods"]
)
def test_pandas_reads_back_its_categories(kept, ending, only_anomalies, tmp_path):
    frame, path = frame_with(kept), tmp_path / f"out.{ending}"
    fa.score(frame, path, fa.Hotelling(alpha=0.2), ["k"], only_anomalies=only_anomalies)
    written = read_back(path).to_pandas()
    assert len(written) > 10
    assert (
        written["k"]
        .astype(object)
        .equals(frame["k"].astype(object)[written["row"]].set_axis(written.index))
    )


@pytest.mark.parametrize(
    ("kept", "cells"),
    [
        (MONTHS, ["2020-01", "", "2020-03"]),
        (MONTHS.astype("category"), ["2020-01", "", "2020-03"]),
        (np.array([-60, "NaT", *range(198)], "m8[s]"), ["-60s", "", "0s"]),
    ],
)
def test_periods_and_durations_keep_their_meaning_in_csv(kept, cells, tmp_path):
    fa.score(frame_with(kept), tmp_path / "out.csv", fa.Hotelling(), ["k"])
    assert [row[1] for row in csv_rows(tmp_path / "out.csv")[1:4]] == cells


@pytest.mark.parametrize("other", ["b", 1])
def test_a_lone_surrogate_is_named_with_its_column(other, tmp_path):
    frame = frame_with(pd.Series([other] * 199 + ["a\ud800"], dtype=object))
    with pytest.raises(fa.FastanomError, match=r"Column 'k' holds 'a\\ud800'"):
        fa.score(frame, tmp_path / "out.parquet", fa.Hotelling(columns=["a"]), ["k"])
    assert not list(tmp_path.iterdir())


def test_a_tilde_stands_for_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_all("~/out.csv", [pa.record_batch({"a": [1]})])
    assert csv_rows(tmp_path / "out.csv") == [["a"], ["1"]]
    with pytest.raises(fa.FastanomError, match="also an input"):
        check_output("~/out.csv", open_source(tmp_path))


def duckdb_of_ipc(opener):
    """DuckDB reads Arrow's formats through pyarrow, unless an extension is downloaded."""
    return lambda path: duckdb.from_arrow(opener(path).read_all())


CSV_READERS = (pd.read_csv, pl.read_csv, duckdb.read_csv)
READERS = {
    "parquet": (pd.read_parquet, pl.read_parquet, duckdb.read_parquet),
    "arrow": (pd.read_feather, pl.read_ipc, duckdb_of_ipc(pa.ipc.open_file)),
    "arrows": (
        lambda path: pa.ipc.open_stream(path).read_pandas(),
        pl.read_ipc_stream,
        duckdb_of_ipc(pa.ipc.open_stream),
    ),
    "csv": CSV_READERS,
    "csv.gz": CSV_READERS,
    "csv.zst": CSV_READERS[1:],  # pandas needs a further package for it
}


@pytest.mark.parametrize("ending", READERS)
def test_other_tools_read_categories_that_first_appear_late(ending, tmp_path):
    codes = np.arange(200_000, dtype=np.int32) // 100_000
    names = [["b", "a"], ["a", "c"], ["d", "b"]]
    batches = [pa.record_batch({"k": pa.DictionaryArray.from_arrays(codes, n)}) for n in names]
    path = str(write_all(tmp_path / f"out.{ending}", batches))
    for reader in READERS[ending]:
        found = pl.DataFrame(pa.table(reader(path)))["k"].cast(pl.String)
        assert found.equals(pl.Series(np.ravel(names)).gather(np.arange(600_000) // 100_000))


@pytest.mark.parametrize("ending", ["parquet", "arrow", "arrows", "csv"])
def test_other_tools_read_a_column_of_any_type(ending, tmp_path):
    batch = pa.record_batch(COLUMNS).drop_columns(["half"])  # DuckDB has no such floats.
    path = str(write_all(tmp_path / f"out.{ending}", [batch[:1], batch[1:]]))
    for reader in READERS[ending]:
        assert reader(path).shape == batch.shape


def test_an_arrow_file_keeps_the_order_of_categories(tmp_path):
    frame = frame_with(pd.Categorical(["low", "high"] * 50, ["low", "mid", "high"], ordered=True))
    fa.score(frame, tmp_path / "out.arrow", fa.ZScore(), ["k"])
    assert pd.read_feather(tmp_path / "out.arrow")["k"].equals(frame["k"])


@pytest.mark.parametrize("other_columns", [["a", "b"], ["b", "a", "new"], ["a"]])
@pytest.mark.parametrize("shared", [[], ["score"]])
def test_a_file_like_the_inputs_is_never_replaced(other_columns, shared, tmp_path):
    for name, columns in (("day1", other_columns), ("day2", ["a", "b"])):
        pq.write_table(pa.table({c: [1.0] for c in columns + shared}), tmp_path / f"{name}.parquet")
    with pytest.raises(fa.FastanomError, match=r"day1\.parquet .* looks like an input"):
        check_output(tmp_path / "day1.parquet", open_source(tmp_path / "day2.parquet"))


def test_a_csv_file_like_the_inputs_is_known_by_the_same_options(tmp_path):
    for name in ("day1.csv", "day2.csv"):
        (tmp_path / name).write_text("Größe;Maß\n1;2\n", encoding="cp1252")
    with pytest.raises(fa.FastanomError, match="looks like an input"):
        check_output(tmp_path / "day1.csv", fa.open_csv(tmp_path / "day2.csv", encoding="cp1252"))


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize(
    "command",
    [
        "score --method zscore --keep count,score",
        "score --method zscore",
        "profile",
        "digits features --column amount --keep amount,count,score",
        "digits benford --column amount",
        "digits benford --column amount --by count",
    ],
)
def test_a_command_replaces_its_own_output_but_not_an_input(command, ending, tmp_path, rng):
    table = pa.table({"amount": rng.integers(1, 10**6, 300), "count": [1, 2] * 150})
    days = [tmp_path / f"day{n}.{ending}" for n in (1, 2)]
    for day in days:
        write_all(day, table.append_column("score", [rng.random(300)]).to_batches())
    before = days[0].read_bytes()

    def status(output):
        return run([*command.split(), "-o", str(output), str(days[1])])

    assert [status(tmp_path / f"out.{ending}") for _ in range(2)] == [0, 0]
    assert (status(days[0]), days[0].read_bytes()) == (2, before)


def test_running_out_of_memory_is_one_message(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(writers._WRITERS, "csv", lambda *_: pa.allocate_buffer(2**62))
    pq.write_table(pa.table({"a": [1.0, 2, 4]}), tmp_path / "in.parquet")
    arguments = ["profile", str(tmp_path / "in.parquet"), "-o", str(tmp_path / "out.csv")]
    assert cli(*arguments, status=2).stderr.count("Out of memory") == 1
    assert os.listdir(tmp_path) == ["in.parquet"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("day1.csv", b"a,b,caf\xe9\n1,2,3\n"),
        ("day1.csv", b"1,2\n3,4\n"),
        ("day1.csv.gz", b"a,b\n1,2\n"),
        ("day1.parquet", b"PAR1, cut short"),
        ("day1.xlsx", b"locked"),
    ],
)
def test_a_file_that_cannot_be_read_is_never_replaced(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "day2.csv").write_text("a,b\n1,2\n")
    with pytest.raises(fa.FastanomError, match=f"{name} .* may be an input"):
        check_output(tmp_path / name, open_source(tmp_path / "day2.csv"), sheet=True)


@pytest.mark.parametrize("ending", ["csv", "tsv.gz", "parquet", "arrow", "arrows", "xlsx"])
def test_an_empty_file_and_any_earlier_output_are_replaced(ending, tmp_path, rng):
    table = pa.table({str(year): rng.normal(size=50) for year in range(2015, 2025)})
    (path := tmp_path / f"out.{ending}").touch()
    sizes = [0]
    for only_anomalies in (True, False, True):  # The first output has no rows.
        detector = fa.ZScore(threshold=100)
        fa.score(table, path, detector, table.column_names[1:], only_anomalies=only_anomalies)
        sizes.append(path.stat().st_size)
    assert sizes[0] < sizes[1] < sizes[2] > sizes[3]


def test_an_output_whose_path_is_not_utf8(tmp_path):
    with pytest.raises(fa.FastanomError, match="not UTF-8"):
        fa.score(np.arange(9.0), tmp_path / os.fsdecode(b"caf\xe9.csv"))
    assert not list(tmp_path.iterdir())
