import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fastanom as fa
from fastanom.io.source import View
from fastanom.io.sources.memory import ArraySource
from fastanom.stats.columns import cells, quantiles
from tests.naive import columns as naive

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "sorted": lambda rng, n: np.sort(rng.normal(size=n)),
    "falling": lambda rng, n: -np.arange(n) * 0.1,
    "constant": lambda rng, n: np.full(n, 0.1),
    "few values": lambda rng, n: rng.integers(-2, 4, n) * 9.99,
    "prices": lambda rng, n: rng.lognormal(2, 1, n).round(2),
    "mostly zero": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.1),
    "half zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.45),
    "offset": lambda rng, n: 1.7e9 + rng.normal(size=n) * 1e-4,
    "two far halves": lambda rng, n: rng.random(n) + 1e9 * (np.arange(n) >= n // 2),
    "every magnitude": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-320, 150, n),
    "probabilities": lambda rng, n: np.where(np.arange(n) % 2, rng.random(n) ** 400, 1.0),
    "gaps": lambda rng, n: np.where(np.arange(n) % 3 == 1, np.nan, rng.normal(size=n)),
    "late start": lambda rng, n: np.where(np.arange(n) < n // 2, np.nan, 1e12 + rng.random(n)),
}


class Counted(View):
    """Gives small chunks, and counts the passes over them."""

    passes = 0

    def pieces(self, request):
        self.passes += 1
        whole = self.source.pieces(request)
        return ([part] for piece in whole for chunk in piece for part in chunk.split(5000))


def every_shape(rng, rows):
    return np.column_stack([shape(rng, rows) for shape in SHAPES.values()])


def assert_equals_numpy(values, data=None, method="linear", levels=()):
    data = values if data is None else data
    table = fa.column_stats(data, quantiles=levels, quantile_method=method)
    for row, column in zip(table.to_pylist(), values.T, strict=True):
        expected = naive.stats(column, method, levels)
        assert {name: row[name] for name in expected} == expected
        present = column[~np.isnan(column)]
        size = np.abs(present).max() or 1.0
        centred = (present - expected["median"]) / size
        assert row["std"] == pytest.approx(centred.std() * size, rel=1e-11, abs=1e-320)
        assert row["mean"] == pytest.approx(present.mean(), rel=0, abs=1e-14 * size + 1e-320)


@pytest.fixture
def tight_memory(monkeypatch):
    """What billions of rows meet: the values near each answer are too many to hold."""
    monkeypatch.setattr(quantiles, "HELD_ROWS", 0)
    monkeypatch.setattr(cells, "MOST_VALUES", 0)
    monkeypatch.setattr(cells, "PARTS", 16)


@pytest.mark.parametrize("rows", [1, 2, 3, 10, 1001, 20_000, 70_001])
@pytest.mark.parametrize("method", ["linear", "weibull"])
def test_equals_numpy(rng, rows, method):
    assert_equals_numpy(every_shape(rng, rows), method=method, levels=[0, 0.001, 0.3, 0.99, 1])


def test_equals_numpy_when_memory_forces_more_passes(rng, tight_memory):
    values = every_shape(rng, 30_000)
    source = Counted(ArraySource(values))
    assert_equals_numpy(values, source, levels=[0.01])
    assert 3 < source.passes < 40


numbers = st.floats(-1e300, 1e300) | st.sampled_from([0.0, -0.0, 1.0, 0.1, math.nan])


@given(arrays(float, st.integers(0, 70), elements=numbers), st.floats(0, 1), st.booleans())
def test_any_column_equals_numpy_held_or_counted(column, level, weibull):
    values, method = np.append(column, 1.0)[:, None], "weibull" if weibull else "linear"
    assert_equals_numpy(values, method=method, levels=[round(level, 4)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantiles, "HELD_ROWS", 0)
        assert_equals_numpy(values, method=method, levels=[round(level, 4)])
        patch.setattr(cells, "MOST_VALUES", 0)
        patch.setattr(cells, "PARTS", 2)
        assert_equals_numpy(values, method=method, levels=[round(level, 4)])


def test_ordinary_sorted_and_tied_columns_take_two_passes(rng):
    names = ["normal", "cauchy", "sorted", "constant", "few values", "mostly zero", "half zero"]
    values = np.column_stack([SHAPES[name](rng, 200_000) for name in names])
    source = Counted(ArraySource(values))
    assert_equals_numpy(values, source)
    assert source.passes == 1 + 2  # The first is a look at one chunk.


def test_one_more_pass_settles_ordinary_columns_that_are_too_long_to_hold(rng, monkeypatch):
    monkeypatch.setattr(cells, "MOST_VALUES", 0)
    monkeypatch.setattr(cells, "PARTS", 512)
    values = rng.standard_t(4, (300_000, 3)).astype(np.float32).astype(float)
    source = Counted(ArraySource(values))
    assert_equals_numpy(values, source)
    assert source.passes == 1 + 3


def test_memory_does_not_grow_with_the_rows(rng, monkeypatch):
    monkeypatch.setattr(cells, "MOST_VALUES", 20_000)
    peaks = []
    for rows in (70_000, 100_000, 800_000):
        source = Counted(ArraySource(SHAPES["two far halves"](rng, rows)))
        tracemalloc.start()
        fa.column_stats(source, n_jobs=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize("rows", [90, pytest.param(13_000, marks=pytest.mark.slow)])
def test_more_columns_than_one_pass_takes(rng, rows):
    assert_equals_numpy(rng.standard_t(3, (rows, quantiles.MOST_COLUMNS + 3)))


@pytest.mark.parametrize("rows", [50, 140_000])
def test_every_layout_gives_the_same_table(rng, tmp_path, rows):
    values = rng.integers(-1000, 1000, (rows, 5)).astype(float)
    table = pa.table({f"x{i}": column for i, column in enumerate(values.T)})
    pq.write_table(table, tmp_path / "in.parquet")
    expected = fa.column_stats(values, n_jobs=1)
    layouts = [np.asfortranarray(values), values.astype(np.float32), values.astype(np.int16)]
    for data in [*layouts, table, tmp_path / "in.parquet"]:
        assert fa.column_stats(data, n_jobs=3).equals(expected)
    stream = pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(999)))
    assert_equals_numpy(values, stream)


def test_mean_and_std_are_accurate_at_an_offset_and_at_extreme_scales(rng):
    column = 1.7e9 + rng.normal(size=3000)
    exact = [Fraction(value) for value in column]
    mean = sum(exact) / len(exact)
    std = math.sqrt(sum((value - mean) ** 2 for value in exact) / len(exact))
    for factor in (1.0, 2.0**990, 2.0**-1000):
        [row] = fa.column_stats(column * factor).to_pylist()
        assert row["mean"] == float(mean) * factor
        assert row["std"] == pytest.approx(std * factor, rel=1e-13, abs=0)


@pytest.mark.parametrize("rows", [9, 20_001, 70_001])
def test_infinities_count_as_values(rng, rows):
    values = rng.normal(size=(rows, 3))
    values[0], values[1, 1], values[:, 2] = np.inf, -np.inf, np.inf
    one, both, only = fa.column_stats(values).to_pylist()
    assert (one["count"], one["mean"], one["max"]) == (rows, np.inf, np.inf)
    assert one["mad"] == np.median(np.abs(values[:, 0] - np.median(values[:, 0])))
    assert both["q3"] == np.sort(values[:, 1])[(rows - 1) * 3 // 4]
    assert np.isnan([one["std"], both["mean"], only["mad"]]).all()
    assert (both["min"], only["min"], only["median"]) == (-np.inf, np.inf, np.inf)


@pytest.mark.parametrize("rows", [0, 3, 70_000])
def test_a_column_without_values_has_null_figures(rows):
    [row] = fa.column_stats(pa.table({"a": pa.nulls(rows, pa.float64())})).to_pylist()
    figures = ["mean", "std", "min", "q1", "median", "q3", "max", "mad"]
    assert list(row) == ["column", "count", "missing", *figures]
    assert row == {"column": "a", "count": 0, "missing": rows} | dict.fromkeys(figures)


def test_an_input_that_changes_between_passes_is_refused(rng):
    values = rng.normal(size=(70_000, 1))

    class Changing(Counted):
        def pieces(self, request):
            values[:] += 100 * (self.passes == 2)
            return super().pieces(request)

    with pytest.raises(fa.FastanomError, match="'x0' changed while it was read"):
        fa.column_stats(Changing(ArraySource(values)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantiles": [99]}, "from 0 to 1"),
        ({"quantiles": ["half"]}, "from 0 to 1"),
        ({"quantiles": np.linspace(0, 1, 2000)}, "up to 1,001"),
        ({"quantile_method": "wiebull"}, "Did you mean 'weibull'"),
        ({"columns": ["x7"]}, "no column 'x7'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(fa.FastanomError, match=message):
        fa.column_stats(np.ones((3, 2)), **options)


def test_boston(real_data):
    [row] = fa.column_stats(real_data / "boston.parquet", columns=["CRIM"]).to_pylist()
    expected = {"mean": 3.613523557312254, "std": 8.59304135129577, "median": 0.25651}
    expected |= {"mad": 0.22145, "q1": 0.082045, "q3": 3.6770825}
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-12)


def test_cards(cards):
    assert_equals_numpy(cards[0][:, ::4])
