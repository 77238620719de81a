"""Words in a column of numbers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter

import fastanom as fa

ROWS = 2000


@pytest.fixture
def frame(rng):
    prices = rng.lognormal(3, 0.4, ROWS).round(2)
    return pd.DataFrame({"a": rng.normal(size=ROWS), "b": rng.normal(size=ROWS), "price": prices})


def changed(frame, name, cells):
    frame = frame.astype({name: object})
    frame.loc[[*cells], name] = [*cells.values()]
    return frame


def in_form(frame, form, folder):
    if form == "objects":
        return frame
    if form == "xlsx":
        with xlsxwriter.Workbook(path := folder / "in.xlsx") as book:
            sheet = book.add_worksheet()
            for place, name in enumerate(frame):
                sheet.write_column(0, place, [name, *frame[name].tolist()])
        return path
    frame.to_csv(path := folder / "in.csv", index=False)
    if form == "csv":
        return path
    return pd.read_csv(path) if form == "text" else pa.table(pd.read_csv(path)).to_reader()


FORMS = ["csv", "xlsx", "objects", "text", "stream"]


@pytest.mark.parametrize("form", FORMS)
def test_a_word_flags_its_row_and_leaves_the_other_cells_numbers(form, frame, tmp_path):
    wrong = changed(frame, "price", {1500: "3.x5", 7: 9000.0})
    fa.fit(frame).save(tmp_path / "clean.model")
    for detector in (None, fa.load(tmp_path / "clean.model")):
        top = fa.score(in_form(wrong, form, tmp_path), detector=detector, explain=1).top
        assert [(entry["row"], entry["reasons"][0]["column"]) for entry in top[:2]] == [
            (1500, "price"),
            (7, "price"),
        ]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("spelling", "every"), [("C{}", 150), ("{}A", 9)])
def test_numbers_among_codes_are_codes(spelling, every, form, frame, rng, tmp_path):
    frame["item"] = rng.integers(85_000, 85_060, ROWS)
    codes = {row: spelling.format(frame["item"][row]) for row in range(300, ROWS, every)}
    inputs = fa.fit(in_form(changed(frame, "item", codes), form, tmp_path)).model_.encoder.inputs
    assert inputs.kinds[inputs.names.index("item")] == "category"


def test_a_repeated_word_beside_a_few_levels_is_a_level(frame, rng, tmp_path):
    frame["rooms"] = rng.choice(["1", "2", "3", "4+"], ROWS, p=[0.3, 0.4, 0.25, 0.05])
    assert fa.score(in_form(frame, "csv", tmp_path)).flagged < 0.02 * ROWS


def test_a_lone_mark_is_a_blank(frame, tmp_path):
    marked = changed(frame, "price", dict.fromkeys(range(0, ROWS, 5), "?"))
    summary = fa.score(in_form(marked, "csv", tmp_path))
    assert summary.missing == {"price": ROWS // 5} and summary.flagged < 0.02 * ROWS


@pytest.mark.parametrize("form", ["csv", "xlsx", "objects"])
def test_without_prepare_one_error_names_all_such_columns(form, frame, tmp_path):
    wrong = changed(changed(frame, "price", {1500: "3.x5"}), "a", {20: "oops"})
    with pytest.raises(fa.FastanomError, match=r"(?=.*'price').*'a' holds .*'oops'"):
        fa.Hotelling().fit(in_form(wrong, form, tmp_path))


def test_a_saved_pass_with_words_does_not_serve_a_method_without_prepare(frame, tmp_path):
    path = in_form(changed(frame, "price", {1500: "3.x5"}), "csv", tmp_path)
    source = fa.open_csv(path).replayable()
    assert np.argmax(fa.Auto().fit_score(source)) == 1500
    with pytest.raises(fa.FastanomError, match="not a number"):
        fa.Hotelling().fit(source)


@pytest.mark.parametrize(("line", "option"), [(1, "--data-row 3"), (ROWS + 1, "--footer-rows 1")])
def test_units_and_footers_are_no_wrong_cells(line, option, frame, tmp_path):
    lines = frame.to_csv(index=False).splitlines()
    lines.insert(line, "metres,metres,euros")
    (path := tmp_path / "in.csv").write_text("\n".join(lines))
    with pytest.raises(fa.FastanomError, match=option):
        fa.score(path)
