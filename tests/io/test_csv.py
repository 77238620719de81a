import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.io.csv import text as csv_text
from fastanom.io.sources.inputs import open_csv, open_source
from tests.reading import chunks, kept, numbers

NAN = np.nan
CLEAN = "id,amount,count\nk7,1.5,3\nk8,-1234.25,\nk9,0.125,5\n"
VALUES = [[1.5, 3], [-1234.25, NAN], [0.125, 5]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " ").replace(" \n", " NA\n"),
    "aligned": " id    amount count\n k7      1.5     3 \r\n k8 -1234.25    NA\n k9    0.125     5",
    "aligned under a title": "May\n\nid amount count\nk7  1,5 3\nk8 -1234,25 NA\nk9 0,125 5",
    "currency in front": 'id,amount,count\nk7,£1.50,3\nk8,"(£1,234.25)",\nk9,£0.125,5\n',
    "currency behind": "id;amount;count\nk7;1,50 €;3\nk8;1.234,25- €;\nk9;0,125\u00a0€;5\n",
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "empty rows": ",,\n" + CLEAN.replace("\n", '\n,,\n"", ,\n,\n'),
    "title": "Payments, May 2024\n\n" + CLEAN,
    "title in cells": "Payments;;\nRows:;3;\n;;\n" + GERMAN,
    "title as full as the header": "Made,by,us\n\n" + CLEAN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "Excel's hint at an odd separator": "sep=^\n" + CLEAN.replace(",", "^"),
    "Excel's hint with a backslash": "sep=\\t\n" + CLEAN.replace(",", "\t"),
    "a wrong hint": "sep=,\n" + GERMAN,
    "a hint above a title": "sep=^\nPayments\n" + CLEAN.replace(",", "^"),
    "two tiers of names": ",Q1,\n" + CLEAN,
    "many empty lines first": "\n" * 150 + GERMAN,
    "many empty rows first": "\ufeff" + ";;\r\n" * 20_000 + GERMAN,
    "more title than table": "".join(f"Title {line}\n" for line in range(25)) + CLEAN,
    "padded": CLEAN.replace(",", " ,  ").replace("\n", " \n"),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "quoted decimal commas": 'id,amount,count\nk7,"1,5",3\nk8,"-1234,25",\nk9,"0,125",5\n',
    "grouped": CLEAN.replace("-1234.25", '"-1,234.25"'),
    "grouped by points": GERMAN.replace("1234", "1.234"),
    "grouped by spaces": GERMAN.replace("-1234", "−1\u202f234"),
    "word for missing": CLEAN.replace("25,\n", "25,N/a\n"),
    "separator after each line": CLEAN.replace("\n", ",\n"),
    "separator after each row": CLEAN.replace("\n", ",\n").replace("count,", "count"),
    "separator after the header": CLEAN.replace("count", "count,"),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="in.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_text, "_BLOCK_BYTES", 500)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_result(form, saved):
    source = open_source(saved(FORMS[form]))
    assert source.names == ["id", "amount", "count"]
    assert_array_equal(numbers(source), VALUES)
    assert kept(source, "id").to_pylist() == ["k7", "k8", "k9"]
    assert_array_equal(numbers(source, ["count"]), np.array(VALUES)[:, 1:])


def test_gzip(saved):
    whole = gzip.compress(GERMAN.encode())
    assert_array_equal(numbers(saved(whole, "in.CSV.gz")), VALUES)
    with pytest.raises(fa.FastanomError, match=r"cut\.csv\.gz"):
        numbers(saved(whole[:-12], "cut.csv.gz"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1.5\n\n2\n", [1.5, 2]),
        ("x,\n1.5,\n2,\n", [1.5, 2]),
        ("x\n1,5\n2,25\n", [1.5, 2.25]),
        ("x\n1\n2\n3,5\n", [1, 2, 3.5]),
        ("x\n1,5\n2,25\n3\n", [1.5, 2.25, 3]),
        ("x\n1\n2,25\n3\n", [1, 2.25, 3]),
        ("Title\n\nx\n1\n2\n", [1, 2]),
        ("id,x\n\nk,NA\n\nl,1\n\nm,2\n", [NAN, 1, 2]),
        ("sep=;\nx\n1\n", [1]),
        ("pay\n1 200\n3 400\n", [1200, 3400]),
        ("net pay\n1 200\n900\n", [1200, 900]),
        ("x\nNA\n1\n", [NAN, 1]),
        ("0\n1.5\n2.0\n", [1.5, 2]),
        ("x\nTRUE\nfalse\n", [1, 0]),
        ("x\n1e3\n-inf\n+2\n", [1000, -np.inf, 2]),
        ("tags,x\na;b,1\nc;d,2\n", [1, 2]),
        ('x,note\n1,5" nail\n2,it\'s\n3,"a\nb"\n', [1, 2, 3]),
        ('x, note\n1,  "Smith, J" \n 2, b\n', [1, 2]),
        ("x,note\n1,text\0\n2,b\n", [1, 2]),
        ('x,note\n1,"' + "{a,b}," * 50_000 + '"\n2,b\n', [1, 2]),
        ("x,note\n,a\n2,b\n", [NAN, 2]),
        ("x,day\n1,01.02.2024\n2,2024-02-03\n", [1, 2]),
        ("x,note\n1," + "long " * 100_000 + "\n2,b\n", [1, 2]),
    ],
    ids=lambda case: repr(case)[:30],
)
def test_one_numeric_column(text, expected, saved):
    assert_array_equal(numbers(saved(text)), np.array(expected)[:, None])


@pytest.mark.parametrize(
    ("separator", "late", "value"),
    [(",", "1.5", 1.5), (",", "", NAN), (";", "1,5", 1.5), (";", "1.5", 1.5), (",", '"1,5"', 1.5)],
)
def test_what_first_appears_late(separator, late, value, saved, small_blocks):
    rows = [["a", "b", "c"], *[["1", "2", ""]] * 1000, ["1", late, "9"]]
    found = numbers(saved("\n".join(separator.join(row) for row in rows)))
    assert_array_equal(found, [*[[1, 2, NAN]] * 1000, [1, value, 9]])


def test_a_float_after_a_million_rows(saved):
    found = numbers(saved("a,b\n" + "10,20\n" * 1_000_000 + "1.5,\n"))
    assert len(found) == 1_000_001
    assert_array_equal(found[-2:], [[10, 20], [1.5, NAN]])


@pytest.mark.parametrize("before", [0, 2, 700])
@pytest.mark.parametrize("word", ["oops", "TRUE", "12 kg", "(-5)", "1.2.3"])
def test_a_stray_word_is_named_with_its_column_and_line(word, before, saved, small_blocks):
    text = "Title\na,b,note\n" + '1,2.5,"two\nlines"\n\n' * before + f"1,{word},x\n1,2.5,x\n"
    with pytest.raises(fa.FastanomError) as raised:
        numbers(saved(text))
    assert f"Column 'b' holds {word!r} on line {3 + 3 * before:,} of " in str(raised.value)
    assert len(numbers(saved(text), ["a"])) == before + 2


@pytest.mark.parametrize("start", [["?"] * 300, ["oops", *[""] * 300]])
def test_numbers_that_start_late_are_not_taken_for_text(start, saved, small_blocks):
    cells = [*start, *map(str, range(50))]
    with pytest.raises(fa.FastanomError, match=r"Column 'b' holds .* on line 2 "):
        numbers(saved("a,b\n" + "".join(f"1,{cell}\n" for cell in cells)))


def test_a_table_of_text_keeps_its_first_row(saved):
    assert kept(saved(",name\na,b\nc,d\n"), "name").to_pylist() == ["b", "d"]


def test_a_late_value_after_the_last_name_is_refused(saved):
    with pytest.raises(fa.FastanomError, match=r"Line 202 .* has 3 cells, but the header has 2"):
        numbers(saved("a,b,\n" + "1,2,\n" * 200 + "1,2,3\n"))


def test_a_header_alone(saved):
    with pytest.raises(fa.FastanomError, match="no rows"):
        numbers(saved("a,b\n"))
    assert not chunks(saved("a,b\n"), ["a"])


def test_a_long_quoted_cell_at_the_start_of_a_row(saved, small_blocks):
    note = "line\r" * 300
    assert kept(saved(f'note,a\r"{note}",1\rb,2\r'), "note").to_pylist() == [note, "b"]


def test_kept_cells_are_their_text_even_when_also_numbers(saved):
    ids = ["007", "12345678901234567890123", "1.50", "NA"]
    (chunk,) = chunks(saved("id,a\n" + "".join(f"{i},1\n" for i in ids) + ",1\n"), keep=["id"])
    assert chunk.kept["id"].to_pylist() == [*ids, None]
    assert chunk.block.address.size == 2


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("a;b\n1.234;2\n", "'1.234' in column 'a'.*--decimal", {"decimal": ","}, [[1234, 2]]),
        ('a,b\n"1,234",2\n', "'1,234' in column 'a'.*--decimal", {"decimal": "."}, [[1234, 2]]),
        ("1.5,2\n3,4\n", "--header-row", {"header_row": 0}, [[1.5, 2], [3, 4]]),
        ("0\n1\n2\n", "--header-row", {"header_row": 0}, [[0], [1], [2]]),
        ("0,\n1,2\n", "--header-row", {"header_row": 0}, [[0, NAN], [1, 2]]),
        ("c,\nd,2\ne,3\n", "--header-row", {"header_row": 0}, [[NAN], [2], [3]]),
        ("k,,5\nl,1,2\nm,3,4", "--header-row", {"header_row": 0}, [[NAN, 5], [1, 2], [3, 4]]),
        ("k,u,\nl,v,2\nm,w,3", "--header-row", {"header_row": 0}, [[NAN], [2], [3]]),
        ("id,a,,\nk,,u,v\nl,1,,\nm,2,,", "--header-row", {"header_row": 1}, [[NAN], [1], [2]]),
        (
            'a,b,c\n1.250,2.500,"0,25"',
            "'1.250' in .*--decimal",
            {"decimal": ","},
            [[1250, 2500, 0.25]],
        ),
        ("land,2023,2024\nx,1,2\n", "--header-row", {"header_row": 1}, [[1, 2]]),
        ("made,by us\na,b\n1,2\n3,4", "--header-row 2", {"header_row": 2}, [[1, 2], [3, 4]]),
        (",Q1,Q2\nid,a,b\nk,1,2\nl,3,4", "--header-row 2", {"header_row": 2}, [[1, 2], [3, 4]]),
        ("a b\n1 200\n", "'1 200' may be.*--separator", {"separator": " "}, [[1, 200]]),
        (" a  b\n301 452\n", "'301 452' may be.*--separator", {"separator": " "}, [[301, 452]]),
        ("T\na b\n1 200\n3 400", "may be.*--separator", {"separator": " "}, [[1, 200], [3, 400]]),
        ("lat;eur\n50.600;0,25", "'50.600' in .*--decimal", {"decimal": "."}, [[50.6, 0.25]]),
        ("n;eur\n50.600;0,25", "'50.600' in .*--decimal", {"decimal": ","}, [[50600, 0.25]]),
        ('a,b\n"$1,234",2\n', "'.1,234' in .*--decimal", {"decimal": "."}, [[1234, 2]]),
        ("t,a\nTS,C\n,Avg\n" + "x,1\n" * 5, "--data-row 4", {"data_row": 4}, [[1]] * 5),
        ("a,b\n1,2\n3,4\nThe end", "--footer-rows 1", {"footer_rows": 1}, [[1, 2], [3, 4]]),
        ("a,b\n1,2\n?,4\n", "'\\?' on line 3.*--missing", {"missing": "?"}, [[1, 2], [NAN, 4]]),
        ("net pay\n1 200\n", "'1 200' may be.*--separator", {"separator": ";"}, [[1200]]),
        ("é,b\n1,2\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, [[1, 2]]),
        ("a,b\n1,2\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, [[1, 2]]),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, [[1, 2]]),
    ],
)
def test_an_ambiguous_form_names_its_option(text, message, options, expected, saved):
    with pytest.raises(fa.FastanomError, match=message):
        numbers(saved(text))
    assert_array_equal(numbers(open_csv(saved(text), **options)), expected)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (b"1", "Line 202 .* has 1 cells, but the header has 2"),
        (b"1,x,3", "Line 202 .* has 3 cells"),
        (b'1,"open\n2,x\n', "never closed"),
        (b'1,"stray\n2,x\n3,"stray\n', "never closed"),
        (b'1,"stray\n2,x\n3,"quoted"\n4,"stray\n', "never closed"),
        (b"1,\xe9", "--encoding"),
    ],
)
def test_a_faulty_row_is_never_skipped(last, message, saved, small_blocks):
    with pytest.raises(fa.FastanomError, match=message):
        chunks(saved(b"a,b\n" + b"1.5,x\n" * 200 + last), keep=["b"])


@pytest.mark.parametrize(
    "options", [{"encoding": "utf-9"}, {"separator": ";;"}, {"decimal": "x"}, {"header_row": -1}]
)
def test_a_wrong_option_is_refused(options, saved):
    with pytest.raises(fa.FastanomError, match=repr(*options.values())):
        open_csv(saved(CLEAN), **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,b\n1,2\n3,4\n" + "".join(f"Note {n},x\n" for n in range(9)), {"footer_rows": 9}),
        ("a;b\n1;2\n3;4\n\nMade by us, in May\n\n", {"footer_rows": 1}),
        ("Title\nMay\n1,2\n3,4\n", {"header_row": 0, "data_row": 3}),
        ("sep=;\n1;2\n3;4\n", {"header_row": 0}),
    ],
)
def test_lines_that_are_left_out_decide_nothing(text, options, saved):
    assert numbers(open_csv(saved(text), **options)).tolist() == [[1, 2], [3, 4]]


def test_a_quoted_cell_before_a_blank_between_spaces(saved):
    source = open_csv(saved('city a b\n"New York"  3\nRome 1 2\n'), separator=" ")
    assert_array_equal(numbers(source), [[NAN, 3], [1, 2]])


@pytest.mark.parametrize(("missing", "last"), [(None, -200), (np.int64(-200), NAN)])
def test_no_mark_or_a_numpy_one(missing, last, saved):
    assert_array_equal(numbers(open_csv(saved("a\n1\n-200\n"), missing=missing)), [[1], [last]])


def test_what_pandas_writes(tmp_path):
    pd.DataFrame([[NAN, NAN], [1.5, 2.5]]).to_csv(path := tmp_path / "frame.csv")
    assert_array_equal(numbers(path), [[NAN, NAN], [1.5, 2.5]])


@pytest.mark.parametrize(
    ("top", "names"), [(",Report\na,b\n", ["a", "b"]), ("a,\n", ["a", "column_2"])]
)
def test_names_beside_empty_cells(top, names, saved):
    source = open_source(saved(top + "0.5,0\n1.5,1\n2.5,2\n"))
    assert source.names == names
    assert_array_equal(numbers(source), [[0.5, 0], [1.5, 1], [2.5, 2]])


@pytest.mark.parametrize("row", ["k,oops,1", "k,pending,pending", "k,pending,unknown"])
def test_stray_words_are_no_second_tier_of_names(row, saved):
    with pytest.raises(fa.FastanomError, match=r"'a' holds .* on line 2"):
        numbers(saved(f",a,b\n{row}\n" + "k,0.5,1\n" * 20))


def test_the_decimal_mark_is_told(saved):
    assert open_source(saved(GERMAN)).decimal_mark == ","
    assert open_source(saved("a;b\n1;2\n")).decimal_mark == "."


@given(
    st.lists(st.tuples(st.floats(), st.text('ab,;"\n\r é', max_size=12)), min_size=3, max_size=60),
    st.sampled_from(",;\t"),
)
def test_blocks_end_between_rows_whatever_is_quoted(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("n", "note"), *rows])
    (path := tmp_path_factory.mktemp("csv") / "in.csv").write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_text, "_BLOCK_BYTES", 37)
        source = open_csv(path, decimal=".")
        assert_array_equal(numbers(source, ["n"])[:, 0], [number for number, _ in rows])
        assert kept(source, "note").to_pylist() == [note or None for _, note in rows]


def test_codes_with_an_underscore_are_text(saved):
    assert numbers(saved("month,a\n2024_01,1\n2024_02,2\n")).tolist() == [[1], [2]]


@pytest.mark.parametrize("start", ["pending,1\n", "pending,1\nunknown,1\n"])
def test_a_long_run_of_few_words_does_not_hide_a_numeric_column(start, saved):
    text = "a,b\n" + start * 200 + "".join(f"{i}.5,1\n" for i in range(900))
    with pytest.raises(fa.FastanomError, match="'a' holds 'pending' on line 2"):
        numbers(saved(text))


@pytest.mark.parametrize(("first", "word"), [("0", "oops"), ("2020-01-01", "-")])
def test_a_stray_word_below_an_unnamed_index_is_no_header(first, word, saved):
    text = f",shop,a\n{first},v,{word}\n" + f"{first},u,0.5\n" * 20
    with pytest.raises(fa.FastanomError, match=f"'a' holds '{word}' on line 2"):
        numbers(saved(text))


def test_units_that_repeat_are_not_offered_as_names(saved):
    path = saved("at,n,t1,t2\nTS,RN,C,C\n,,Avg,Avg\n" + "2024-01-01,1,2.5,3\n" * 9)
    with pytest.raises(fa.FastanomError, match=r"--data-row 4\.$"):
        numbers(path)
    assert_array_equal(numbers(open_csv(path, data_row=4)), [[1, 2.5, 3]] * 9)


def test_a_column_may_show_its_own_decimal_mark(saved):
    path = saved("lat;eur;n\n50.6;0,25;1.250\n50.600;1,5;900\n7.25;2;12\n")
    assert_array_equal(numbers(path, ["lat", "eur"]), [[50.6, 0.25], [50.6, 1.5], [7.25, 2]])
    with pytest.raises(fa.FastanomError, match=r"'1.250' in column 'n'.*--decimal"):
        numbers(path, ["n"])
    assert_array_equal(numbers(open_csv(path, decimal=","))[0], [50.6, 0.25, 1250])


def test_aligned_columns_with_quotes(saved, small_blocks):
    path = saved("name    a\n" + '"x  y"   1.25\n  z     40\n' * 100)
    source = open_csv(path, separator=" ")
    assert_array_equal(numbers(source)[:, 0], [1.25, 40] * 100)
    assert kept(source, "name").to_pylist() == ["x  y", "z"] * 100


def test_pandas_writes_a_blank_between_two_spaces(tmp_path):
    values = [[1.5, NAN, 3], [4, 5, 6], [7, 8, 9]]
    pd.DataFrame(values, columns=list("abc")).to_csv(path := tmp_path / "in.csv", sep=" ")
    assert_array_equal(numbers(open_csv(path, separator=" ")), values)


def test_one_column_from_pandas_keeps_its_blank_rows(tmp_path, small_blocks):
    values = np.where(np.arange(1000) % 10 % 9 == 0, NAN, np.arange(1000) / 8)
    pd.DataFrame({"x": values}).to_csv(path := tmp_path / "in.csv", index=False)
    assert_array_equal(numbers(path)[:, 0], values)
    assert len(kept(path, "x")) == 1000
    path.write_text('x\n""\n1\n""\noops\n2\n')
    with pytest.raises(fa.FastanomError, match="'oops' on line 5"):
        numbers(path)


@pytest.mark.parametrize("mark", [".", ","])
def test_the_users_marks_for_missing(mark, saved, small_blocks):
    rows = "u;1.5;?\n" * 150 + "v;-200.0;3\n" * 150 + " ? ;-200;?\n"
    source = open_csv(saved(f"shop;a;b\n{rows}".replace(".", mark)), missing=["?", -200])
    assert_array_equal(numbers(source), [[1.5, NAN]] * 150 + [[NAN, 3]] * 150 + [[NAN, NAN]])
    assert kept(source, "shop").to_pylist() == ["u"] * 150 + ["v"] * 150 + [None]
    assert kept(source, "a").null_count == 151


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[
            (cell, 12.5)
            for cell in ("£12.50", "12.50 EUR", "USD12.50", "R$ 12.5", "12.5 kr", "12.5%")
        ],
        *[
            (cell, -40)
            for cell in ("(40.00)", "40.00-", "-$40", "$-40", "$ (40.0)", "(40%)", "- 40")
        ],
        ("CHF 1'200.-", 1200),
    ],
)
def test_amounts(cell, value, saved):
    assert_array_equal(numbers(saved(f"a,b\n{cell},1\n0,2\n,3\n"))[:, 0], [value, 0, NAN])


def test_an_accountants_zero_and_bare_numbers_fit_any_currency(saved):
    assert_array_equal(numbers(saved("a,b\n $5.00 ,1\n $-   ,2\n7,3\n"))[:, 0], [5, 0, 7])


@pytest.mark.parametrize(("first", "last"), [("£1.50", "$2"), ("1 EUR", "2 USD"), ("0.5", "12%")])
def test_mixed_units_are_refused(first, last, saved, small_blocks):
    start, end = "a,b\n" + f"{first},1\n" * 300, f"{last},1\n"
    for paths in (saved(start + end), [saved(start, "1.csv"), saved("a,b\n" + end, "2.csv")]):
        with pytest.raises(fa.FastanomError, match="Column 'a' mixes units") as raised:
            numbers(paths)
        assert repr(first) in str(raised.value)
        assert repr(last) in str(raised.value)
        assert len(numbers(paths, ["b"])) == 301


def test_codes_are_no_amounts(saved):
    assert open_source(saved("id,a\nINV1001,1\nINV1002,2\n")).numeric_names() == ["a"]


def test_digits_of_amounts(saved):
    amounts = np.round(np.random.default_rng(0).lognormal(5, 2, 500), 2)
    path = saved("a;b\n" + "".join(f"{amount:.2f} EUR;1\n" for amount in amounts))
    found, expected = fa.digits.benford(path, column="a"), fa.digits.benford(amounts)
    assert_array_equal(found.mad, expected.mad)


@pytest.mark.parametrize(
    ("cells", "separators"),
    [
        (["192.168.100.123"], ",;"),
        ([f"192.168.100.{n}" for n in range(90, 200)], ",;"),
        (["1.200.300", "1.200.301", "1.210.100", "1.20.3", "2.0.1"], ",;"),
        (["1.200.300", "1.200.301"], ","),
        (["555.123.456", "555.124.789", "", "555.125.111"], ","),
        (["5551234567", "555 123 456", "+15551234", "(555) 123-4567", "+49 170 1234567"], ",;"),
    ],
)
def test_addresses_versions_and_phone_numbers_are_text(cells, separators, saved):
    for separator in separators:
        path = saved(f"code{separator}a\n" + "".join(f"{c}{separator}1.5\n" for c in cells))
        assert numbers(path).tolist() == [[1.5]] * len(cells)


def test_millions_grouped_by_points_are_numbers(saved):
    assert numbers(saved("a;b\n1.200.300;1\n2.000.000.000;2\n"))[:, 0].tolist() == [1200300, 2e9]
    assert numbers(saved('a,b\n1.200.300,"0,5"\n')).tolist() == [[1200300, 0.5]]
    assert numbers(open_csv(saved("a,b\n1.200.300,1\n"), decimal=",")).tolist() == [[1200300, 1]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("c0 c1\n3533 \n 4884.91", [[3533, NAN], [NAN, 4884.91]]),
        ("May\nid a b\nk 1 2\nl  4\nm 5 \n", [[1, 2], [NAN, 4], [5, NAN]]),
        ("a b c\n" + "1.5 2 3\n 2 \n" * 99, [[1.5, 2, 3], [NAN, 2, NAN]] * 99),
        (" a b\n0  106\n1 7 \n", [[NAN, 106], [7, NAN]]),
        (" a bb\n10  5\n 3 20\n", [[10, 5], [3, 20]]),
        ("a b\n 26\n302 231\n", [[NAN, 26], [302, 231]]),
        ("net pay\n  900\n  800\n1 200\n", [[900], [800], [1200]]),
        ("net pay\n 900\n 800\n", [[900], [800]]),
    ],
)
def test_blanks_between_spaces_need_no_option(text, expected, saved):
    assert_array_equal(numbers(saved(text)), expected)
