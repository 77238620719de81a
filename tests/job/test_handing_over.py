import datetime as dt
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import fastanom as fa

HOSTILE = ["=1+1", "{=A1}", "@x", "http://example.org", "<r><t>x</t></r>", "007", "é\x01"]


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame({"a": rng.integers(30, size=3000) * 1.0, "b": rng.normal(size=3000)})
    frame.loc[77, "a"], frame.loc[5, ["a", "b"]] = 999, np.nan
    return frame.assign(note=rng.choice(["x", "y"], 3000))


def sheet_of(path):
    sheet = openpyxl.load_workbook(path).active
    header, *rows = sheet.iter_rows()
    return sheet, [{h.value: cell for h, cell in zip(header, row, strict=True)} for row in rows]


@pytest.mark.parametrize("top", [1, 40, 700, 5000])
@pytest.mark.parametrize("jobs", [1, 3])
def test_top_is_the_head_of_a_stable_sort(frame, tmp_path, top, jobs):
    table = pa.table(frame.astype({"note": "category"}))
    for part in range(0, 3000, 300):
        pq.write_table(table[part : part + 300], tmp_path / f"part-{part:04}.parquet")
    detector = fa.ZScore(columns=["a"], n_jobs=jobs).fit(frame)
    inputs, output = str(tmp_path / "part-*"), tmp_path / "top.parquet"
    summary = fa.score(inputs, output, detector, ["note"], explain=1, top=top)
    result, scores = pq.read_table(output), detector.anomaly_score(frame)
    rows = np.argsort(-scores, kind="stable")[: min(top, 2999)]
    assert_array_equal(result["row"], rows)
    assert_array_equal(result["value_1"], frame.a[rows])
    assert result["note"].to_pylist() == frame.note[rows].tolist()
    assert (result["why"].null_count, summary.rows) == (0, 3000)


def test_top_holds_across_chunks_and_with_only_anomalies(rng, tmp_path):
    values = rng.integers(1000, size=700_000) * 1.0
    detector, output = fa.ZScore().fit({"x": values}), tmp_path / "top.arrow"
    fa.score({"x": values}, output, detector, top=2000)
    rows = np.argsort(-detector.anomaly_score({"x": values}), kind="stable")[:2000]
    assert_array_equal(pa.ipc.open_file(output).read_all()["row"], rows)
    values[[9, 600_000]] = 5000, 6000
    fa.score({"x": values}, output, detector, top=2000, only_anomalies=True)
    assert pa.ipc.open_file(output).read_all()["row"].to_pylist() == [600_000, 9]


def test_keep_all_copies_every_column_and_changes_no_score(frame, tmp_path, cli):
    frame.assign(secret=1, score=np.arange(3000) % 7).to_csv(
        path := tmp_path / "in.csv", index=False
    )
    cli("score", path, "-o", tmp_path / "some.parquet", "--exclude", "secret")
    cli("score", path, "-o", tmp_path / "all.parquet", "--exclude", "secret", "--keep-all")
    some, every = (pq.read_table(tmp_path / f"{name}.parquet") for name in ("some", "all"))
    assert every.column_names == ["row", "a", "b", "note", "input_score", "score", "is_anomaly"]
    assert every["score"] == some["score"]


def test_a_review_list_from_a_csv_file(rng, tmp_path, cli):
    lines = [
        f"{row:03};{row % 28 + 1}.02.2024;{rng.uniform(30, 80):.2f};{10**17 + row};{row % 3}"
        for row in range(300)
    ]
    lines[7] = "007;13.02.2024;1234567.5;100000000000000007;1"
    text = "\n".join(["id;paid;amount;card;desk", *lines]).replace(".", ",")
    (tmp_path / "in.csv").write_text(text.replace(",02,2024;", ".02.2024;"))
    options = "--keep-all", "--explain", 2, "--columns", "amount,paid", "--top", 20
    cli("score", tmp_path / "in.csv", "-o", tmp_path / "out.xlsx", *options)
    sheet, rows = sheet_of(tmp_path / "out.xlsx")
    first = {name: cell.value for name, cell in rows[0].items()}
    kept = [first[name] for name in ("row", "id", "paid", "amount", "card", "desk")]
    assert kept == [7, "007", dt.datetime(2024, 2, 13), 1234567.5, "100000000000000007", 1]
    assert (first["is_anomaly"], first["value_1"]) == (True, 1234567.5)
    assert first["expected_1"] == pytest.approx(55, abs=5)
    assert (first["reason_2"], first["value_2"]) == (None, None)  # The date adds next to nothing.
    assert (rows[0]["amount"].number_format, rows[0]["desk"].number_format) == (
        "#,##0.00",
        "General",
    )
    assert [name for name, cell in rows[0].items() if cell.font.bold] == ["amount", "value_1"]
    assert not any(cell.font.bold for cell in rows[-1].values())
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("B2", sheet.dimensions)
    assert len(rows) == 20


def test_a_workbook_asks_for_a_verdict_and_holds_what_the_model_read(frame, tmp_path):
    table = frame.assign(verdict=frame.b > 0, memo="unread")
    detector = fa.ZScore(columns=["a", "verdict"], by="note")
    fa.score(table, tmp_path / "out.xlsx", detector, top=5)
    sheet, rows = sheet_of(tmp_path / "out.xlsx")
    assert [*rows[0]][:7] == ["verdict", "why", "row", "a", "note", "input_verdict", "score"]
    assert (rows[0]["verdict"].value, rows[0]["why"].value[:8]) == (None, "a is 999")
    (drop_down,) = sheet.data_validations.dataValidation
    assert (drop_down.formula1, str(drop_down.sqref)) == ('"anomaly,fine"', "A2:A6")
    assert ("Method", "zscore, by note") in [row[:2] for row in sheet.parent["Findings"].values]


def test_top_has_reasons_unless_they_are_declined(frame, tmp_path, cli):
    frame.to_parquet(path := tmp_path / "in.parquet")
    cli("score", path, "--top", 50, "-o", output := tmp_path / "top.parquet")
    assert pq.read_table(output)["why"].null_count == 0
    cli("score", path, "--top", 50, "--explain", 0, "-o", output)
    assert pq.read_table(output).column_names == ["row", "score", "is_anomaly"]


def test_a_sheet_is_sorted_and_holds_each_type(tmp_path):
    noon = dt.datetime(2024, 5, 6, 12, tzinfo=dt.UTC)
    table = pa.table(
        {
            "x": [1, None, np.inf, 2, 3, 2, 2.5],
            "=name": HOSTILE,
            "small": pa.array([12.3] * 7, pa.float32()),
            "at": pa.array([noon] * 7, pa.timestamp("ms", "Europe/Oslo")),
            "old": [dt.date(1850, 1, 2)] * 7,
            "big": [2**60] * 7,
            "tags": [["a"]] * 7,
        }
    )
    fa.score(table, tmp_path / "out.xlsx", fa.ZScore(columns=["x"]), explain=1, keep_all=True)
    _, rows = sheet_of(tmp_path / "out.xlsx")
    assert [row["row"].value for row in rows] == [2, 0, 4, 6, 3, 5, 1]
    assert [rows[0][name].value for name in ("x", "score", "why")] == [
        "inf",
        "inf",
        "x is infinite.",
    ]
    others = [rows[0][name].value for name in ("small", "at", "old", "big", "tags")]
    assert others == [12.3, dt.datetime(2024, 5, 6, 14), "1850-01-02", str(2**60), '["a"]']
    texts = {row["row"].value: row["=name"].value.replace("_x0001_", "\x01") for row in rows}
    assert texts == dict(enumerate(HOSTILE))
    stored = zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml")
    assert b"</f>" not in stored
    assert b"hyperlink" not in stored


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_and_times_of_day_are_real_ones_in_a_sheet(unit, tmp_path):
    spans = [dt.timedelta(seconds=2113), dt.timedelta(days=3), None, dt.timedelta(seconds=-2113)]
    clocks = [dt.time(0, 35, 13), dt.time(23, 59), None, dt.time(12)]
    table = {
        "x": [1.0, 2, 3, 50],
        "span": pa.array(spans, pa.duration(unit)),
        "clock": pa.array(clocks, pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)),
        "lap": pa.array([1500, 0, -59_999, 61_001], pa.duration("ms")),
    }
    fa.score(pa.table(table), tmp_path / "out.xlsx", fa.ZScore(), keep=["span", "clock", "lap"])
    names = "row", "span", "clock", "lap"
    rows = sorted([row[name].value for name in names] for row in sheet_of(tmp_path / "out.xlsx")[1])
    assert [row[1] for row in rows] == [*spans[:3], "-0:35:13"]
    assert [row[2] for row in rows] == clocks
    assert (rows[0][3], rows[2][3]) == (dt.timedelta(seconds=1.5), "-0:00:59.999")


def test_a_sentence_in_a_csv_file_is_no_formula(tmp_path):
    table = {"=cmd": [1.0, 2, 3] * 30 + [99]}
    fa.score(table, tmp_path / "out.csv", fa.ZScore(), explain=1, top=1)
    (row,) = pyarrow.csv.read_csv(tmp_path / "out.csv").to_pylist()
    assert (row["why"], row["reason_1"]) == ("'=cmd is 99; it is usually 1 to 3.", "'=cmd")


def test_what_a_sheet_cannot_hold_is_refused_and_the_old_file_stays(tmp_path):
    fa.score({"x": [1, 2, 4]}, output := tmp_path / "out.xlsx", fa.ZScore())
    old = output.read_bytes()
    long, detector = pa.table({"x": np.arange(2**20) % 9}), fa.ZScore()
    with pytest.raises(fa.FastanomError, match=r"1,048,575 rows.*--top"):
        fa.score(long, output, detector)
    assert not detector.__sklearn_is_fitted__()
    with pytest.raises(fa.FastanomError, match="--top"):
        fa.score(long.to_reader(), output, detector.fit(long[:99]))
    with pytest.raises(fa.FastanomError, match=r"'note'.*32,767 characters"):
        fa.score({"x": [1], "note": ["x" * 40_000]}, output, detector, keep_all=True)
    assert ([*tmp_path.iterdir()], output.read_bytes()) == ([output], old)
    fa.score(long, output, detector, only_anomalies=True)
    assert sheet_of(output)[1] == []


def test_annotate_keeps_the_index_of_a_filtered_frame(frame):
    detector = fa.Auto().fit(frame)
    some = frame[frame.b > -1][::-1].assign(score="mine")
    some = pd.concat([some, frame.loc[[77, 77, 5]].assign(score="mine")])
    before, result = some.copy(), detector.annotate(some, explain=1)
    pd.testing.assert_frame_equal(some, before)
    pd.testing.assert_frame_equal(result[["a", "b", "note"]], some[["a", "b", "note"]])
    assert_array_equal(result["score"], detector.anomaly_score(some))
    assert (result["input_score"] == "mine").all()
    assert result["why"][77].str.startswith("a is 999; it is usually").all()


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, lambda f: pa.table(f).to_batches()[0]],
)
@pytest.mark.parametrize("rows", [0, 100])
def test_annotate_returns_the_kind_of_frame_that_it_was_given(frame, convert, rows):
    detector, given = fa.Hotelling().fit(frame), convert(frame[:100])[:rows]
    result = detector.annotate(given, explain=0)
    assert type(result) is type(given)
    table = pa.table(result.collect() if isinstance(result, pl.LazyFrame) else result)
    assert table.column_names == ["a", "b", "note", "score", "is_anomaly"]
    assert table["score"].to_pylist() == detector.detect(frame[:rows])["score"].to_pylist()


def test_a_pandas_frame_with_an_empty_row_can_be_filtered_by_its_flags(frame):
    result = fa.ZScore(threshold=9).fit(frame).annotate(frame)
    assert result[result.is_anomaly].index.tolist() == [77]
    assert result.is_anomaly[5] is pd.NA


def test_annotate_says_what_to_do_with_an_array(rng):
    detector = fa.ZScore().fit(values := rng.normal(size=(50, 2)))
    with pytest.raises(fa.FastanomError, match=r"not ndarray.*pandas.DataFrame\(array\)"):
        detector.annotate(values)
    assert list(detector.annotate(pd.DataFrame(values), 0)) == [0, 1, "score", "is_anomaly"]


def test_summaries_and_detectors_show_briefly_and_escape_names(frame):
    detector = fa.ZScore(columns=["<b>a"])
    assert "not fitted" in detector._repr_html_()
    summary = fa.score(frame.rename(columns={"a": "<b>a"}), None, detector)
    assert repr(summary) == "<Summary: 1 of 3,000 rows flagged by zscore, 1 standing apart>"
    assert "&lt;b&gt;a is 999; it is usually" in summary._repr_html_()
    assert "3,000 rows" in detector._repr_html_()
    assert "<b>a" not in summary._repr_html_() + detector._repr_html_()
