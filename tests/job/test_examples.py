import json
import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest

import fastanom as fa


@pytest.fixture
def may(rng, tmp_path):
    """Payments with a column of each kind. The first 40 are odd, and half of those are frauds."""
    rows = 2000
    table = pd.DataFrame(
        {
            "vendor": rng.integers(100, 110, rows),
            "code": rng.choice(["007", "012", "A9"], rows),
            "amount": rng.lognormal(4, 0.5, rows),
            "weight": rng.normal(20, 3, rows).astype(np.float32),
            "score": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows)),
            "urgent": rng.random(rows) < 0.3,
            "paid": pd.Timestamp("2024-05-01", tz="Europe/Berlin")
            + pd.to_timedelta(rng.integers(0, 30 * 86_400, rows), "s"),
        }
    )
    table.loc[:19, "amount"] *= 300
    table.loc[20:39, "weight"] += 30
    table.to_parquet(tmp_path / "may.parquet")
    return tmp_path / "may.parquet"


def review(path, verdict_of):
    """Fill in the verdicts, and return the rows of the list."""
    book = openpyxl.load_workbook(path)
    header, *lines = book.worksheets[0].iter_rows()
    rows = [line[[cell.value for cell in header].index("row")].value for line in lines]
    for line, row in zip(lines, rows, strict=True):
        line[0].value = verdict_of(row)
    book.save(path)
    return rows


def frauds(row):
    return " Anomaly" if 20 <= row < 40 else "fine"


def top_rows(data, folder, **options):
    fa.score(data, folder / "top.parquet", fa.Guided(by="vendor"), **options)
    return pd.read_parquet(folder / "top.parquet")["row"].tolist()


@pytest.mark.parametrize("program", ["openpyxl", pytest.param("soffice", marks=pytest.mark.slow)])
def test_cleared_rows_do_not_come_back_from_a_saved_workbook(may, tmp_path, program):
    fa.score(may, book := tmp_path / "review.xlsx", fa.Auto(by="vendor"), top=100)
    cleared = [row for row in review(book, frauds) if frauds(row) == "fine"]
    if program == "soffice":
        if not shutil.which(program):
            pytest.skip("LibreOffice is not installed")
        options = f"-env:UserInstallation={tmp_path.as_uri()}/profile", "--convert-to", "xlsx"
        subprocess.run([program, *options, "--outdir", tmp_path / "saved", book], check=True)
        book = tmp_path / "saved" / book.name
    ranked = top_rows(may, tmp_path, examples=book, top=2000)
    assert {*ranked[-len(cleared) :]} == {*cleared}
    assert len({*ranked[:25]} & {*range(20, 40)}) >= 19


def test_rounds_add_up_on_the_command_line(may, tmp_path, cli):
    seen, earlier = [], []
    for name in ("1.xlsx", "2.xlsx", "3.xlsx"):
        result = cli("score", may, "--top", "15", "-o", tmp_path / name, "--json", *earlier)
        summary = json.loads(result.stdout)
        seen += review(tmp_path / name, lambda row: "fine")
        earlier += ["--examples", str(tmp_path / name)]
    assert len({*seen}) == 45
    assert (summary["method"], summary["details"]["cleared_rows"]) == ("guided", 30)


def test_examples_need_not_be_in_the_input(may, tmp_path):
    table = pd.read_parquet(may)
    examples = table[:30].assign(verdict=[0] * 10 + [None] * 10 + [1] * 10)
    detector = fa.fit(table[40:], examples=examples)
    flags = detector.predict(table[10:40]) < 0
    assert isinstance(detector, fa.Guided) and flags[20:].all() and flags[:10].mean() < 0.4


def test_a_cleared_repeat_is_not_flagged_again(may, tmp_path):
    table = pd.read_parquet(may).iloc[[*range(40, 2000), 50, 60]].reset_index(drop=True)
    examples = table[-1:].assign(verdict="fine")
    fa.score(table, tmp_path / "out.parquet", unique=["vendor", "amount"], examples=examples)
    assert pd.read_parquet(tmp_path / "out.parquet")["is_anomaly"][-2:].tolist() == [True, False]


def test_an_unknown_word_is_named_with_its_row(may, tmp_path):
    fa.score(may, book := tmp_path / "review.xlsx", top=50)
    review(book, lambda row: "maybe" if row == 17 else None)
    with pytest.raises(fa.FastanomError, match=r"'maybe' in row 17 of .*review.xlsx"):
        fa.score(may, examples=book)


def test_two_verdicts_on_one_row_are_named(may, tmp_path):
    for name, verdict in {"1.xlsx": "fine", "2.xlsx": "anomaly"}.items():
        fa.score(may, tmp_path / name, top=50)
        review(tmp_path / name, lambda row, verdict=verdict: verdict if row == 17 else "fine")
    with pytest.raises(fa.FastanomError, match=r"two verdicts.* row 17 .*2.xlsx.* row 17 .*1.xlsx"):
        fa.score(may, examples=[tmp_path / "1.xlsx", tmp_path / "2.xlsx"])


def test_equal_rows_of_the_input_may_get_different_verdicts(may):
    table = pd.read_parquet(may)
    examples = table.iloc[[0, 0]].assign(verdict=["fine", "anomaly"])
    assert fa.fit(table, examples=examples.assign(row=[0, 7])).predict(table[:1]) == -1
    with pytest.raises(fa.FastanomError, match=r"two verdicts.* row 1 .* row 0 "):
        fa.fit(table, examples=examples)


def test_unusable_examples_say_what_to_give(may, tmp_path):
    fa.score(may, tmp_path / "list.csv", top=50)
    with pytest.raises(fa.FastanomError, match="no column 'verdict'"):
        fa.fit(may, examples=tmp_path / "list.csv")
    examples = pd.read_csv(tmp_path / "list.csv").assign(verdict="fine")
    with pytest.raises(fa.FastanomError, match=r"'amount'.*keep_all"):
        fa.fit(may, examples=examples)
    with pytest.raises(fa.FastanomError, match="Auto cannot learn from examples"):
        fa.score(may, None, fa.Auto(), examples=examples)
    with pytest.raises(fa.FastanomError, match="Only a new fit"):
        fa.score(may, None, fa.fit(may, fa.Guided()), examples=examples)


def test_the_output_never_replaces_the_verdicts(may, tmp_path):
    fa.score(may, book := tmp_path / "review.xlsx", top=5)
    with pytest.raises(fa.FastanomError, match="also an input"):
        fa.score(may, book, examples=book, top=5)
