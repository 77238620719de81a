"""Durations, merged cells and errors, as XlsxWriter writes them and as LibreOffice saves them."""

import shutil
import subprocess
import zipfile
from datetime import datetime, time, timedelta

import numpy as np
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.io.sources.inputs import open_source
from tests.reading import kept, numbers

ROWS = 200
MINUTES = np.random.default_rng(0).integers(2 * 60, 9 * 60, ROWS).tolist()
MINUTES[77] = 245 * 60
NAMES = ["team", "worked", "as clock", "start", "rate", "day"]


def write_timesheet(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        span, clock, day = (
            book.add_format({"num_format": style}) for style in ("[h]:mm", "hh:mm", "d/m/yy")
        )
        sheet.merge_range(0, 0, 0, 5, "Hours in May")
        for place, name in enumerate(NAMES):
            sheet.merge_range(1, place, 2, place, name)
        for row, minutes in enumerate(MINUTES):
            if not row % 50:
                sheet.merge_range(3 + row, 0, 52 + row, 0, f"team {row // 50}")
            sheet.write_number(3 + row, 1, minutes / 1440, span)
            sheet.write_number(3 + row, 2, minutes / 1440, clock)
            sheet.write_number(3 + row, 3, (360 + row) / 1440, clock)
            sheet.write_formula(
                3 + row, 4, f"=1/{row % 100}", None, 1 / (row % 100 or np.inf) or "#DIV/0!"
            )
            sheet.write_datetime(3 + row, 5, datetime(2024, 5, 1 + row % 9), day)
        sheet.write(3 + ROWS, 0, "Total")
        sheet.write_number(3 + ROWS, 1, sum(MINUTES) / 1440, span)
    return path


@pytest.fixture(scope="module", params=["XlsxWriter", "LibreOffice"])
def timesheet(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sheets")
    path = write_timesheet(folder / "hours.xlsx")
    if request.param == "XlsxWriter":
        return path
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    command = ["soffice", f"-env:UserInstallation={(folder / 'profile').as_uri()}", "--headless"]
    command += ["--convert-to", "xlsx", "--outdir", folder / "saved", path]
    subprocess.run(command, check=True, capture_output=True)
    return folder / "saved/hours.xlsx"


def test_durations_and_times_of_day_keep_their_types(timesheet):
    source = open_source(timesheet)
    assert source.names == NAMES
    for name in ("worked", "as clock"):
        assert kept(source, name).to_pylist() == [timedelta(minutes=m) for m in MINUTES]
    assert kept(source, "start").to_pylist() == [time(6 + r // 60, r % 60) for r in range(ROWS)]
    assert kept(source, "day")[0].as_py() == "2024-05-01"
    assert "holds totals" in source.notes[0]


def test_a_shift_of_245_hours_is_flagged(timesheet):
    summary = fa.score(timesheet, exclude=["as clock", "rate"], explain=1)
    assert (summary.top[0]["row"], summary.top[0]["reasons"][0]["column"]) == (77, "worked")
    assert summary.top[0]["score"] > summary.threshold


def test_a_merged_label_is_in_every_row_that_it_covers(timesheet):
    assert kept(timesheet, "team").to_pylist() == [f"team {row // 50}" for row in range(ROWS)]


def test_errors_are_blanks(timesheet):
    assert np.flatnonzero(np.isnan(numbers(timesheet, ["rate"]))).tolist() == [0, 100]


@pytest.mark.parametrize("error", [b"#SPILL!", b"#CALC!"])
def test_the_errors_of_array_formulas_are_blanks_too(error, tmp_path):
    old, new = write_timesheet(tmp_path / "old.xlsx"), tmp_path / "new.xlsx"
    with zipfile.ZipFile(old) as parts, zipfile.ZipFile(new, "w") as changed:
        for name in parts.namelist():
            changed.writestr(name, parts.read(name).replace(b"#DIV/0!", error))
    assert_array_equal(numbers(new, ["rate"]), numbers(old, ["rate"]))


def test_errors_in_a_csv_file_are_blanks(tmp_path):
    (path := tmp_path / "in.csv").write_text("a,b\n1,x\n#DIV/0!,x\n#NAME?,x\n#WERT!,x\n2,#1!\n")
    assert_array_equal(numbers(path).ravel(), [1, np.nan, np.nan, np.nan, 2])


def test_a_word_among_durations_is_named(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "in.xlsx") as book:
        span = book.add_format({"num_format": "[h]:mm"})
        book.add_worksheet().write_column(0, 0, ["worked", 0.25, "ill", 0.5, 0.125], span)
    with pytest.raises(fa.FastanomError, match="'worked' holds 'ill' on line 3"):
        kept(path, "worked")
    assert kept(fa.open_excel(path, missing="ill"), "worked").null_count == 1


def test_a_workbook_that_is_only_read_is_not_written_as_another_format(tmp_path):
    with pytest.raises(fa.FastanomError, match="Cannot tell in which format"):
        fa.score([1.0, 2, 3], tmp_path / "out.xlsm", fa.ZScore())


def test_a_text_that_is_too_long_in_utf_16_is_refused(tmp_path):
    rows = {"x": [1.0, 2, 3], "note": ["😀" * 20_000, "", ""]}
    with pytest.raises(fa.FastanomError, match="more than a cell holds"):
        fa.score(rows, tmp_path / "out.xlsx", fa.ZScore(), keep=["note"])
