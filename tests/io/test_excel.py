import json
import subprocess
import sys
from datetime import date, datetime

import numpy as np
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.io.sources.inputs import open_source
from fastanom.io.timestamps import is_time
from tests.reading import kept, numbers

NAN = np.nan


@pytest.fixture
def book(tmp_path):
    def save(**sheets):
        path = tmp_path / "in.XLSX"
        with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as workbook:
            for name, rows in sheets.items():
                sheet = workbook.add_worksheet(name.lstrip("_"))
                for place, row in enumerate(rows):
                    sheet.write_row(place, 1, row)
        return path

    return save


def test_cells_keep_their_values(book):
    values = [1e-12, 1234.123456789012, -1e300, 5]
    days = [date(2024, 2, day) for day in range(1, 5)]
    times = [datetime(2024, 2, 1, hour) for hour in range(4)]
    columns = [["007", 'a "b", c', None, "x"], values, [True, False, None, True], days, times]
    source = open_source(
        book(Pay=[["id", "net\n(EUR)", "ok", "day", "at"], *zip(*columns, strict=True)])
    )
    assert source.names == ["id", "net (EUR)", "ok", "day", "at"]
    assert_array_equal(numbers(source, ["net (EUR)", "ok"]).T, [values, [1, 0, NAN, 1]])
    assert kept(source, "id").to_pylist() == columns[0]
    for name, moments in [("day", days), ("at", times)]:
        assert is_time(source.schema.field(name).type)
        assert kept(source, name).to_pylist() == list(map(str, moments))


def test_titles_totals_marks_and_amounts_are_as_in_csv(book):
    rows = [["a", 10.5, "£1.50"], ["b", 20, "(£2.00)"], ["c", "?", 3], ["d", 30.25, "?"]]
    top = [[], ["Payments"], [], ["shop", "net", "fee"]]
    path = book(Pay=[*top, *rows, [], ["Total", 60.75, 2.5]])
    with pytest.raises(fa.FastanomError, match=r"'net' holds '\?' on line 7 .*--missing"):
        numbers(path)
    source = fa.open_excel(path, missing="?")
    assert_array_equal(numbers(source), [[10.5, 1.5], [20, -2], [NAN, 3], [30.25, NAN]])
    assert source.notes[0].startswith("Line 10 of")


def test_real_numbers_among_text_with_decimal_commas(book):
    rows = [["1.234,50", 1.234], [1.234, 2], ["0,25", 3], ["7,5", 4], ["1.250", 5]]
    found = numbers(book(Pay=[["typed", "real"], *rows]))
    assert_array_equal(found.T, [[1234.5, 1.234, 0.25, 7.5, 1250], [1.234, 2, 3, 4, 5]])


def test_a_comma_among_words_is_no_decimal_mark(book):
    rows = [[note, "2.125"] for note in ("see", "lines", "1,5", "of", "the", "bill")]
    assert numbers(book(Pay=[["note", "typed"], *rows])).tolist() == [[2.125]] * 6


def test_choosing_a_sheet(book):
    path = book(Empty=[], May=[["a"], [5]], _1=[["a"], [6]])
    assert numbers(source := open_source(path)).tolist() == [[5]]
    assert "Only sheet 'May'" in source.notes[0]
    for sheet, value in [("May", 5), (2, 5), ("3", 6), ("1", 6)]:
        assert numbers(source := fa.open_excel(path, sheet=sheet)).tolist() == [[value]]
        assert not source.notes
    for sheet, message in [("may", "Did you mean 'May'"), (0, "no sheet 0"), (1, "no data in")]:
        with pytest.raises(fa.FastanomError, match=message):
            fa.open_excel(path, sheet=sheet)


def test_a_cover_sheet_is_passed_over(book):
    assert numbers(book(Cover=[["Payments"], ["in euros"]], May=[["a"], [5]])).tolist() == [[5]]


def test_a_damaged_workbook(book):
    path = book(Pay=[["a"], [1]])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(fa.FastanomError, match=r"Cannot read .*in\.XLSX as a workbook"):
        open_source(path)


def test_without_the_extra(book, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(fa.FastanomError, match=r"pip install .*\[excel\]"):
        open_source(book(Pay=[["a"], [1]]))


@pytest.mark.slow
def test_the_command_line_needs_no_dataframe_library(book):
    path = book(Notes=[["text"]], Pay=[["a"], [1], [-200], ["?"], [2], [4]])
    options = ["--sheet", "2", "--missing", "-200", "--missing", "?", "--json"]
    command = [sys.executable, "-X", "importtime", "-m", "fastanom", "score", path, *options]
    done = subprocess.run([*command, "--method", "zscore"], capture_output=True, text=True)
    assert json.loads(done.stdout)["missing"] == {"a": 2}
    assert not {"pandas", "polars"} & set(done.stderr.split())
