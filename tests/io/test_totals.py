import json
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.io.csv import text as csv_text
from fastanom.io.sources.inputs import open_source
from tests.reading import kept, numbers

NET = np.round(np.random.default_rng(0).normal(1000, 30, 200), 2)
TAX = np.round(np.random.default_rng(1).normal(0, 300, 200), 2)
ROWS = [f"shop {row % 7},2024-01-{row % 28 + 1:02},{NET[row]},{TAX[row]}\n" for row in range(200)]
SUMS = {"net": f"{NET.sum():.2f}", "tax": f"{TAX.sum():.2f}", "near": f"{NET.sum() + 0.07:.2f}"}


@pytest.fixture(params=[2**22, 2**11], ids=["one block", "several"])
def ending(request, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_text, "_BLOCK_BYTES", request.param)

    def save(last):
        text = "vendor,date,net,tax\n" + "".join(ROWS) + last.format(**SUMS)
        (tmp_path / "in.csv").write_text(text)
        return tmp_path / "in.csv"

    return save


@pytest.mark.parametrize(
    "last",
    [
        ",,{net},",
        ",,,{tax}",
        "NA,NA,{net},NA",
        ",,{near},\r\n",
        "Total,,{net},{tax}\n",
        "Summe:,,{net},12.5\n" + ",,,\n" * 5000,
        '"Grand total, May",2024-02-01,${net},{tax}',
    ],
    ids=lambda last: last[:20],
)
def test_totals_are_left_out_with_a_note(last, ending):
    source = open_source(path := ending(last))
    assert len(kept(source, "vendor")) == 200
    assert_array_equal(numbers(source), np.c_[NET, TAX])
    (note,) = source.notes
    assert note.startswith(f"Line 202 of {path} holds totals")
    assert len(numbers(fa.open_csv(path, footer_rows=0))) == 201


@pytest.mark.parametrize(
    ("last", "rows"),
    [
        ("All vendors,All days,{net},{tax}", 1),
        ("All,2024-02-01,{net},3", 1),
        ("Total,,5,6", 1),
        ("Yhteensä,,{net},{tax}", 1),
        ("\nTotal,,{net},\nAverage,,1000,\n", 2),
    ],
)
def test_what_may_be_totals_is_named(last, rows, ending):
    with pytest.raises(fa.FastanomError, match=rf"Line {201 + rows} .*--footer-rows {rows} "):
        numbers(ending(last))
    assert_array_equal(numbers(fa.open_csv(ending(last), footer_rows=rows)), np.c_[NET, TAX])


@pytest.mark.parametrize(
    "last", ["Total,2024-02-01,990,3", ",,250000,", "Total Wine,,990,", "shop 1,2024-02-01,{net},3"]
)
def test_a_real_last_row_stays(last, ending):
    source = open_source(ending(last))
    assert len(numbers(source)) == 201
    assert not source.notes


def test_a_lone_column_that_ends_in_its_sum(tmp_path):
    (path := tmp_path / "in.csv").write_text("net\n" + "\n".join(map(str, [*NET, SUMS["net"]])))
    with pytest.raises(fa.FastanomError, match=r"Line 202 .*--footer-rows 1 "):
        numbers(path)


def test_totals_above_other_full_rows(tmp_path):
    rows = "".join(f"shop {row % 7},{net}\n" for row, net in enumerate(NET))
    footer = f"Total,{SUMS['net']}\nCount,200\nMean,1000\n"
    (path := tmp_path / "in.csv").write_text("vendor,net\n" + rows + footer)
    with pytest.raises(fa.FastanomError, match=r"Line 202 .*--footer-rows 3 "):
        numbers(path)


def test_a_sum_beside_an_index(tmp_path):
    rows = "".join(f"{row},{net}\n" for row, net in enumerate([*NET, SUMS["net"]]))
    (path := tmp_path / "in.csv").write_text(",net\n" + rows)
    with pytest.raises(fa.FastanomError, match=r"Line 202 .*--footer-rows 1 "):
        numbers(path)


def test_the_advice_for_a_rule_above_the_totals_counts_both(ending):
    with pytest.raises(fa.FastanomError, match=r"'---' on line 202 .*--footer-rows 2\."):
        numbers(ending("---,---,---,---\nTotal,,{net},"))


def test_small_counts_that_meet_their_sum_stay(tmp_path):
    (path := tmp_path / "in.csv").write_text("id,n\n" + "a,1\nb,-1\n" * 20 + "c,1\n,1\n")
    assert len(numbers(path)) == 42


def test_the_summary_has_the_note(ending):
    summary = fa.score(ending(",,{net},"), detector=fa.Hotelling())
    assert summary.rows == 200
    assert "holds totals" in json.dumps(summary.notes)


@pytest.mark.parametrize("last", ["", "Total,,{net},{tax}"])
@pytest.mark.parametrize("first", ["Total,,{net},{tax}", ",,{net},", "All shops,All days,{net},3"])
def test_totals_in_the_first_row_are_named(first, last, ending):
    header, rows = (path := ending(last)).read_text().split("\n", 1)
    path.write_text(f"{header}\n\n{first.format(**SUMS)}\n{rows}")
    open_with = partial(fa.open_csv, path, footer_rows=1 if last else None)
    with pytest.raises(fa.FastanomError, match=r"Line 3 .*--data-row 4 .*--data-row 3 "):
        numbers(open_with())
    assert_array_equal(numbers(open_with(data_row=4)), np.c_[NET, TAX])
    assert len(numbers(open_with(data_row=3))) == 201


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("values", [[50, 30, 15, 5], [600, 300, 200, 100], [1e6, *NET]])
def test_a_sorted_table_has_no_totals(values, step, tmp_path):
    rows = [f"shop {n},city {n},{value}\n" for n, value in enumerate(values[::step])]
    (path := tmp_path / "in.csv").write_text("shop,city,net\n" + "".join(rows))
    assert len(numbers(path)) == len(values)
