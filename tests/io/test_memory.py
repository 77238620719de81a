from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.io.arrow import numbers_of, text_array
from fastanom.io.blocks import block_cutter, take_rows
from fastanom.io.source import Request
from fastanom.io.sources.inputs import open_source
from fastanom.threads import spans
from tests.reading import chunks, kept, numbers

NAMES = list("abcde")
NAN = np.nan


def table_of(values):
    return pa.table(dict(zip(NAMES, values.T.copy(), strict=True)))


def in_batches(values, size):
    return pa.Table.from_batches(table_of(values).to_batches(size))


DOORS = {
    "structured": lambda v: np.rec.fromarrays(
        [*v.T, np.full(len(v), b"odd")], names=[*NAMES, "id"]
    ),
    "big-endian": lambda v: v.astype(">f8"),
    "dict": lambda v: dict(zip(NAMES, v.T, strict=True)),
    "pandas": lambda v: pd.DataFrame(v, columns=NAMES),
    "pandas over C order": lambda v: pd.DataFrame(v, copy=False),
    "pandas reversed": lambda v: pd.DataFrame(v[::-1], copy=False).iloc[::-1],
    "pandas nullable": lambda v: pd.DataFrame(v).astype("Float64"),
    "pandas over Arrow": lambda v: in_batches(v, 9_999).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda v: pl.DataFrame(v, NAMES),
    "polars lazy": lambda v: pl.DataFrame(v, NAMES).lazy(),
    "duckdb": lambda v: duckdb.from_arrow(table_of(v)),
    "table": table_of,
    "record batch": lambda v: table_of(v).to_batches()[0],
    "small chunks": lambda v: in_batches(v, 100),
    "large chunks": lambda v: in_batches(v, 140_001),
    "reader": lambda v: in_batches(v, 5_000).to_reader(),
}


@pytest.mark.parametrize("door", DOORS)
def test_every_container_gives_the_same_numbers(door, rng):
    values = rng.normal(size=(150_000, 5))
    assert_array_equal(numbers(DOORS[door](values)), values)


@pytest.mark.parametrize("door", DOORS)
def test_every_container_gives_a_kept_column_without_any_numbers(door, rng):
    values = rng.normal(size=(20_000, 5))
    source = open_source(DOORS[door](values))
    assert_array_equal(kept(source, source.names[1]), values[:, 1])


@pytest.mark.parametrize("door", ["structured", "pandas", "polars", "table", "large chunks"])
def test_numbers_are_read_in_place(door, rng):
    source = open_source(DOORS[door](rng.normal(size=(150_000, 5))))
    first, second = chunks(source), chunks(source)
    assert [c.block.address.tolist() for c in first] == [c.block.address.tolist() for c in second]


def test_small_chunks_are_read_together(rng):
    assert len(chunks(in_batches(rng.normal(size=(20_000, 5)), 10))) == 1


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 3],
        np.ma.array([1, 2, 3], mask=[False, True, False]),
        pd.Series([1, None, 3], dtype="Int8", name="n"),
        pd.Series([1, None, 3], dtype="category"),
        pd.Series([Decimal(1), pd.NA, 3.0], dtype=object),
        pd.Series(pd.arrays.SparseArray([1, NAN, 3])),
        pl.Series("n", [1, None, 3]),
        pa.array([1, None, 3]),
        pa.chunked_array([[1], [None, 3]]),
        pa.array([1, None, 3]).dictionary_encode(),
        pa.RunEndEncodedArray.from_arrays([1, 2, 3], [1, None, 3]),
        {"n": [1, None, 3]},
    ],
    ids=lambda column: type(column).__name__,
)
def test_one_column_with_a_missing_value(column):
    assert_array_equal(numbers(column), [[1], [NAN], [3]])


@pytest.mark.parametrize(
    "kind",
    [
        *map(pa.type_for_alias, ["bool", "int8", "uint16", "int32", "uint64", "halffloat", "f4"]),
        pa.decimal32(5, 1),
        pa.decimal64(12, 2),
        pa.decimal128(38, 18),
        pa.decimal256(50, 3),
    ],
    ids=str,
)
def test_a_slice_of_any_numeric_type(kind):
    values = [0, 1, None, 1, 1, 0, None] * 5
    array = pa.array(values, pa.float64()).cast(kind)[11:30]
    assert_array_equal(numbers(pa.table({"n": array}))[:, 0], np.array(values[11:30], float))


@given(st.integers(0, 40), st.integers(1, 200), st.sampled_from([0.01, 0.5, 1]), st.integers(1, 70))
def test_nulls_become_nan_wherever_a_chunk_begins(skipped, rows, share, chunk_rows):
    rng = np.random.default_rng(rows)
    values = rng.integers(0, 100, (7, skipped + rows))
    gaps = rng.random(values.shape) < share
    gaps[2] = False
    kinds = ["f8", "f4", "i4", "i8", "u1", "i4", "i4"]
    arrays = [pa.array(v, kind, gap) for v, kind, gap in zip(values, kinds, gaps, strict=True)]
    arrays[-1] = arrays[-1].dictionary_encode()
    cut = block_cutter(pa.record_batch(arrays, list("abcdefg"))[skipped:], 7)
    found = np.concatenate([take_rows(cut(*span)) for span in spans(rows, chunk_rows)])
    assert_array_equal(found, np.where(gaps, NAN, values).T[skipped:])


def test_a_frame_may_mix_numpy_and_arrow_columns():
    frame = pd.DataFrame(np.eye(2), columns=["a", "b"], copy=False)
    frame = frame.assign(c=pd.array([None, 3]), d=[True, False], e=np.array([4, 5], np.longdouble))
    assert_array_equal(numbers(frame), [[1, 0, NAN, 1, 4], [0, 1, 3, 0, 5]])
    assert chunks(frame, keep=["c"])[0].kept["c"].to_pylist() == [None, 3]


@given(st.lists(st.integers(-(10**37), 10**37) | st.integers(-999, 999)), st.integers(-3, 37))
def test_decimals_are_correctly_rounded(unscaled, scale):
    values = [Decimal(f"{number}e{-scale}") for number in unscaled]
    array = pa.array(values, pa.decimal128(38, scale))
    assert numbers_of(array).tolist() == [float(value) for value in values]


@given(st.lists(st.none() | st.text()))
def test_text_arrays(texts):
    assert text_array(texts).equals(pa.array(texts, pa.string()))


def test_a_pandas_index_is_no_feature_but_can_be_kept():
    frame = pd.DataFrame({"id": [7, 9, 4], "a": [1.0, 2.0, 3.0], "when": pd.to_datetime([1, 2, 3])})
    frame = frame.set_index("id")
    for data in (frame, pa.table(frame), pa.table(frame).to_reader()):
        source = open_source(data)
        assert source.numeric_names() == ["a"]
        assert kept(source, "id").to_pylist() == [7, 9, 4]


def test_index_levels_may_share_a_name():
    index = pd.MultiIndex.from_arrays([[1, 2], [3, 4], [5, 6]], names=["k", "k", "id"])
    assert open_source(pd.DataFrame({"a": [1.0, 2.0]}, index)).names == ["a", "id"]


def test_pandas_columns_may_be_numbered():
    assert_array_equal(numbers(pd.DataFrame({5: [1.0], 0: [2.0]}), [0, 5]), [[2, 1]])


def test_a_word_among_pandas_numbers_is_named():
    with pytest.raises(fa.FastanomError, match=r"'a'.*'oops'"):
        numbers(pd.DataFrame({"a": [1.5, "oops", 2], "b": [1, 2, 3]}))


def test_objects_of_mixed_types_are_kept_as_text():
    frame = pd.DataFrame({"id": ["a", "b", 3, None], "n": [1, 2, 3, 4]})
    assert open_source(frame).numeric_names() == ["n"]
    assert kept(frame, "id").to_pylist() == ["a", "b", "3", None]


def test_a_column_of_nothing_is_not_chosen_but_reads_as_missing():
    frame = pd.DataFrame({"a": [None], "b": [1.0]})
    assert open_source(frame).numeric_names() == ["b"]
    assert_array_equal(numbers(frame, ["a", "b"]), [[NAN, 1]])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((2, 2, 2)), "3 dimensions"),
        (np.array([1j]), "Complex data"),
        (np.array(["1"]), "not real numbers"),
        ([[1, 2], [3]], "not a table"),
        ({"a": [1, 2], "b": [3]}, "one length"),
        ({"a": 1}, "list or an array"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "Several columns"),
        (pd.DataFrame({"a": ["x"]}), "no numeric column"),
        (None, "NoneType"),
        ([{"a": 1}], "list is not a table. Give"),
        ([[10**400, 2]], "too large"),
    ],
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises(fa.FastanomError, match=message):
        numbers(data)


@pytest.mark.parametrize("rows", [3000, 500_000], ids=["in memory", "on disk"])
def test_a_stream_is_spooled_for_a_second_pass(rows, rng):
    values = rng.normal(size=(rows, 5))
    source = open_source(in_batches(values, 1_000).to_reader()).replayable()
    assert_array_equal(numbers(source, ["b"]), values[:, 1:2])
    assert_array_equal(numbers(source), values)


def test_a_single_pass_reads_a_stream_as_it_goes(rng):
    batch = table_of(rng.normal(size=(50_000, 5))).to_batches()[0]
    batches = iter([batch] * 100)
    source = open_source(pa.RecordBatchReader.from_batches(batch.schema, batches))
    next(source.pieces(Request(NAMES, (), 1)))
    assert len(list(batches)) == 99


def test_a_spent_reader_is_not_taken_for_an_empty_one(rng):
    reader = table_of(rng.normal(size=(9, 5))).to_reader()
    numbers(reader)
    with pytest.raises(fa.FastanomError, match="second time"):
        numbers(reader)


def test_a_stream_that_fails_is_named():
    def batches():
        yield pa.record_batch({"a": [1.0]})
        raise OSError("the connection was lost")

    reader = pa.RecordBatchReader.from_batches(pa.schema({"a": pa.float64()}), batches())
    with pytest.raises(fa.FastanomError, match=r"Cannot read the RecordBatchReader.*lost"):
        numbers(reader)


@pytest.mark.parametrize("lazy", [False, True])
def test_polars_integers_of_128_bits_are_numbers(lazy):
    frame = pl.DataFrame({"a": [0.5, 1.5], "n": pl.Series([2**100, None], dtype=pl.Int128)})
    assert_array_equal(numbers(frame.lazy() if lazy else frame), [[0.5, 2.0**100], [1.5, NAN]])
    assert_array_equal(numbers(frame["n"]), [[2.0**100], [NAN]])


def test_polars_integers_that_no_decimal_holds_are_text_or_named():
    frame = pl.DataFrame({"a": [0.5], "hash": pl.Series([2**127 - 1], dtype=pl.Int128)})
    assert numbers(frame).tolist() == [[0.5]]
    assert kept(frame, "hash").to_pylist() == [str(2**127 - 1)]
    for data in (frame.lazy(), frame.with_columns(pl.col("hash").implode())):
        with pytest.raises(fa.FastanomError, match="'hash'"):
            numbers(data)


def test_a_lazy_frame_of_a_polars_that_cannot_stream(monkeypatch):
    monkeypatch.delattr(pl.LazyFrame, "collect_batches", raising=False)
    assert numbers(pl.LazyFrame({"a": [1, 2], "k": ["x", "y"]})).tolist() == [[1], [2]]


@pytest.mark.parametrize(
    "form", ["csr_matrix", "csc_array", "coo_array", "dok_array", "lil_matrix"]
)
@pytest.mark.parametrize("dtype", [np.float64, np.int8, np.bool_])
def test_a_sparse_matrix_gives_its_dense_numbers(form, dtype, rng):
    values = (rng.integers(1, 9, (3000, 500)) * (rng.random((3000, 500)) < 0.002)).astype(dtype)
    matrix = getattr(scipy.sparse, form)(values)
    assert len(chunks(matrix)) > 1
    assert_array_equal(numbers(matrix), values)
    assert_array_equal(numbers(matrix, [7, 2]), values[:, [7, 2]])
    assert kept(matrix, "x3").to_pylist() == values[:, 3].tolist()


def test_a_sparse_matrix_is_scored_as_the_dense_one(rng):
    values = rng.normal(size=(500, 4)) * (rng.random((500, 4)) < 0.3)
    sparse = fa.Hotelling().fit_score(scipy.sparse.csr_array(values))
    assert_array_equal(sparse, fa.Hotelling().fit_score(values))
