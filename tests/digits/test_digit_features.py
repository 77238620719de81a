from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastanom as fa
from fastanom.digits import extraction
from tests.naive import digits as naive


def assert_features(values, texts, **options):
    rows = fa.digits.features(values, **options).to_pylist()
    assert len(rows) == len(texts)
    for row, text in zip(rows, texts, strict=True):
        assert row == (pytest.approx(naive.features(text)) if text else dict.fromkeys(row)), text


def spelled(array):
    """Each value's digits and exponent, straight from the extraction."""
    values, offsets, exponents = extraction.extract(
        pa.array(array), 0, extraction.Notation()
    ).spelled()
    text = (values + 48).tobytes().decode("latin-1")
    return [(text[a:b], e) for a, b, e in zip(offsets, offsets[1:], exponents, strict=False)]


@pytest.mark.parametrize(
    ("number", "differences", "counts"),
    [
        (4280387012, 34, "2121100120"),
        (2095513148, 30, "1211120011"),
        (5960120934, 33, "2111111002"),
        (7761929872, 35, "0120001312"),
        (1000000000, 1, "9100000000"),
        ("0012", 2, "2110000000"),
    ],
)
def test_reference_values(number, differences, counts):
    [row] = fa.digits.features([number]).to_pylist()
    assert row["adjacent_diff_sum"] == differences
    assert "".join(str(row[f"count_{digit}"]) for digit in range(10)) == counts


@given(st.lists(st.none() | st.text("0123456789", min_size=1, max_size=40), max_size=70))
def test_strings(texts):
    assert_features(texts, texts)


def test_long_and_extreme_strings(rng):
    texts = ["09" * 300, "7" * 1000, "0123456789" * 30, "", "5"]
    texts += ["".join(rng.choice(list("0123456789"), n)) for n in [*range(1, 140), 255, 256, 257]]
    assert_features(texts, texts)


@given(st.lists(st.none() | st.integers(-(10**45), 10**45) | st.integers(-999, 999), max_size=20))
def test_python_integers(numbers):
    assert_features(numbers, [naive.digits_of(number) for number in numbers])


@pytest.mark.parametrize("length", [3640, 3642, 70_000])
def test_counts_widen_before_they_overflow(length):
    texts = pa.chunked_array([["12"] * 140_000, ["09" * (length // 2), "7" * length]])
    found = fa.digits.features(texts)
    assert found["adjacent_diff_sum"].to_pylist()[-3:] == [1, 9 * (length - 1), 0]
    assert found["longest_repeat"].to_pylist()[-3:] == [1, 1, length]


def test_an_integer_too_long_for_str():
    assert fa.digits.features([10**5000])["count_0"].to_pylist() == [5000]


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", ">i4"])
def test_integers_of_every_width(dtype):
    limits = np.iinfo(dtype)
    near_powers = [sign * (10**p + d) for p in range(20) for d in (-1, 0) for sign in (1, -1)]
    numbers = [n for n in [limits.min, limits.max, *near_powers] if limits.min <= n <= limits.max]
    assert_features(np.array(numbers, dtype), [str(abs(number)) for number in numbers])


def every_float16(rng):
    return np.arange(1, 0x7C00, dtype=np.uint16).view(np.float16)


def some_floats(dtype):
    def draw(rng):
        info, bits = np.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
        anywhere = rng.integers(1, info.max.view(bits), 20_000, dtype=bits).view(dtype)
        subnormal = np.arange(1, 2000, dtype=bits).view(dtype)
        twos = np.ldexp(dtype(1), np.arange(info.minexp - info.nmant + 1, info.maxexp))
        powers = range(int(np.log10(info.tiny)), int(np.log10(info.max)))
        rounded = np.array([f"{d}e{p}" for p in powers for d in (1, 2.9, 5, 9.9)], dtype)
        edges = np.concatenate([twos, rounded])
        neighbours = [np.nextafter(edges, dtype(0)), np.nextafter(edges, dtype(np.inf))]
        cents = (rng.integers(1, 10**7, 5000) / 100).astype(dtype)
        return np.concatenate([anywhere, subnormal, edges, *neighbours, cents, [info.max]])

    return draw


@pytest.mark.parametrize("draw", [every_float16, some_floats(np.float32), some_floats(np.float64)])
def test_floats_give_their_shortest_decimal(draw, rng):
    floats = draw(rng)
    for value, (digits, exponent) in zip(floats, spelled(floats), strict=True):
        assert Decimal(f"{digits}e{exponent}") == Decimal(str(value))
        assert digits == naive.digits_of(value)
    result = fa.digits.benford(floats, "first-two")
    expected = naive.benford_digits(floats, "first-two")
    assert result.observed.tolist() == [expected[pair] for pair in range(10, 100)]


def test_float_conventions():
    floats = [0.29, -0.0012, 1200.0, 0.0, -0.0, 2.5e300, 5e-324, np.nan, np.inf, None]
    texts = ["29", "12", "1200", "0", "0", "25", "5", None, None, None]
    assert_features(floats, texts)
    assert_features([*floats, 7, "007", Decimal("1.50"), pd.NA], [*texts, "7", "007", "150", None])
    assert_features(np.array([0.29], np.float32), ["29"])
    assert_features([np.float32(0.29), np.int8(-3)], ["29", "3"])


@pytest.mark.parametrize(
    "kind", [pa.decimal32(9, 2), pa.decimal64(18, 0), pa.decimal128(38, 18), pa.decimal256(76, 5)]
)
@given(data=st.data())
def test_decimals(kind, data):
    most = 10 ** data.draw(st.integers(1, kind.precision)) - 1
    edges = [n for n in (2**63, -(2**63), 2**64, -(2**64), most, -most) if abs(n) <= most]
    unscaled = data.draw(st.lists(st.integers(-most, most) | st.sampled_from(edges), max_size=8))
    array = pa.array([0, None, *(Decimal(f"{n}e-{kind.scale}") for n in unscaled)], kind)
    assert_features(array[1:], [None, *(str(abs(n)) for n in unscaled)])


def test_text_as_people_write_it():
    texts = [" -12 ", "+0.50", ".5", "5.", "59.0", "1.25E-7", "\t", "12345678901234567.890"]
    digits = ["12", "050", "5", "5", "59", "125", None, "12345678901234567890"]
    assert_features(texts, digits)


@pytest.mark.parametrize("word", ["12a4", "1.2.3", "-", ".", "1e", "1e+", "e5", "1 2", "١٢", "nan"])
def test_a_string_that_is_no_number_names_its_row(word):
    with pytest.raises(fa.FastanomError, match=r"row 2 .*is not a number") as error:
        fa.digits.features(np.array(["1", "2", word, "x"]))
    assert repr(word) in str(error.value)


def test_the_row_counts_from_the_start_of_the_input():
    texts = pa.chunked_array([["1"] * 200_000, ["2", "two"]])
    with pytest.raises(fa.FastanomError, match="row 200001 "):
        fa.digits.features(texts)


def test_a_string_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(extraction, "MAX_DIGITS", 5)
    with pytest.raises(fa.FastanomError, match="Row 1 is longer than 5"):
        fa.digits.features(["12345", "123456"])


TEXTS = ["007", None, "4280387012", "12345678901234567890123", "007"]


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["x", *TEXTS])[1:],
        pa.array(["x", *TEXTS], pa.large_string())[1:],
        pa.array(["x", *TEXTS], pa.string_view())[1:],
        pa.array(TEXTS).dictionary_encode(),
        pa.chunked_array([TEXTS[:2], [], TEXTS[2:]], pa.string()),
        pd.Series(TEXTS, index=list("abcde")),
        pd.Series(TEXTS, dtype=object),
        pd.Series(TEXTS, dtype="category"),
        pl.Series(TEXTS),
        pl.Series(TEXTS, dtype=pl.Categorical),
        np.array(TEXTS, dtype=object),
        np.array([text or "" for text in TEXTS]),
        np.array([text or "" for text in TEXTS], dtype="S"),
        np.array([text or "" for text in TEXTS], dtype="T"),
        tuple(TEXTS),
        pd.DataFrame({"only": TEXTS}, index=[5, 4, 3, 2, 9]),
    ],
    ids=lambda values: type(values).__name__,
)
def test_every_container_of_strings(values):
    assert_features(values, TEXTS)


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([120, None, -35], dtype="Int64"),
        pd.Series([120, None, -35]),
        pl.Series([120, None, -35]),
        pl.Series([120, None, -35], dtype=pl.Int128),
        pa.array([9, 120, None, -35], pa.int16())[1:],
        np.ma.array([120, 1, -35], mask=[0, 1, 0]),
        np.array([[120, 1], [np.nan, 1], [-35, 1]])[:, 0],
    ],
    ids=lambda values: type(values).__name__,
)
def test_every_container_of_numbers(values):
    assert_features(values, ["120", None, "35"])


@pytest.mark.parametrize("table", [dict, pd.DataFrame])
def test_a_frame_keeps_every_digit_of_a_long_integer(table):
    data = table({"n": [7**40, None, 12], "who": list("aba")})
    assert_features(data, [str(7**40), None, "12"], column="n")
    assert fa.digits.benford(data, by="who").groups["count"].to_pylist() == [2, 0]


def test_a_long_list_of_strings():
    found = fa.digits.features(["007", None] * 70_000)["count_0"]
    assert found.to_pylist() == [2, None] * 70_000


def test_width_pads_whole_numbers():
    assert_features([12, -7, 123456, None], ["0012", "0007", "123456", None], width=4)
    assert_features(["12", "1.5"], ["0" * 38 + "12", "15"], width=40)
    assert_features([12.0, 0.29], ["0012", "29"], width=4)


def test_no_rows_and_only_nulls():
    assert fa.digits.features([]).schema == fa.digits.features([1]).schema
    assert_features(np.array([], np.int64), [])
    assert_features(pa.nulls(2), [None, None])


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (5, {}, "must be a list or an array"),
        (np.ones((2, 2)), {}, "Give one column"),
        ([True], {}, "holds bool"),
        ([[1, 2]], {}, "is not a number"),
        ([1], {"width": 0}, "width must be"),
        (pa.table({"a": [1], "b": [2]}), {}, "Name the column"),
        (pa.table({"amount": [1]}), {"column": "amont"}, "Did you mean 'amount'"),
    ],
)
def test_bad_arguments(values, options, message):
    with pytest.raises(fa.FastanomError, match=message):
        fa.digits.features(values, **options)


def test_chunks_and_threads_change_nothing(rng, tmp_path):
    numbers = rng.integers(0, 10 ** rng.integers(1, 19, 300_000))
    pq.write_table(pa.table({"n": numbers}), tmp_path / "n.parquet", row_group_size=70_001)
    whole = fa.digits.features(numbers, n_jobs=1)
    assert fa.digits.features(tmp_path / "n.parquet", n_jobs=3).equals(whole)
    assert fa.digits.features(numbers[-3:]).equals(whole.slice(len(numbers) - 3))


def test_a_detector_takes_the_features(rng):
    numbers = np.append(rng.integers(10**9, 10**10, 2000), 7777777777)
    assert fa.ZScore().fit_score(fa.digits.features(numbers)).argmax() == 2000


def test_bytes_are_text_and_paths_are_files(tmp_path):
    assert_features([b"0012", b"7"], ["0012", "7"])
    pq.write_table(pa.table({"n": [120]}), path := tmp_path / "numbers.parquet")
    assert_features([path], ["120"])


def test_a_kept_column_may_be_a_bare_name(tmp_path):
    table, path = pa.table({"id": [4], "n": [12]}), tmp_path / "out.parquet"
    fa.digits.write_features(table, path, column="n", keep="id")
    assert pq.read_table(path)["id"].to_pylist() == [4]


def test_text_that_is_no_number_names_its_column():
    with pytest.raises(fa.FastanomError, match=r"'vendor'.*'v' is not a number"):
        fa.digits.features(pa.table({"vendor": ["v"]}))
