from decimal import ROUND_HALF_UP, Context, Decimal

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from fastanom.io.arrow import text_array
from fastanom.model.reasons.sentences import Figures, Words, filled, spread


def spelled(values, *options):
    slots = {"x": Figures(np.array(values, float), *options)}
    return filled(len(values), [(True, "{x}")], slots).to_pylist()


@given(st.lists(st.floats(allow_nan=False), max_size=30))
def test_a_number_in_full_reads_back_the_same(values):
    assert [float(text) for text in spelled(values, 0.0, False)] == values


@given(st.floats(-1e15, 1e15), st.integers(-9, 12))
def test_rounding_and_grouping_are_those_of_python(value, place):
    unit = Decimal(1).scaleb(place)
    exact = Decimal(repr(value)).quantize(unit, ROUND_HALF_UP, Context(50))
    assert spelled([value], 2 * 10.0**place) == [f"{exact.normalize() + 0:,f}" if exact else "0"]


def test_only_extreme_numbers_get_an_exponent():
    expected = ["1,000,000,000,000", "0.00000001", "1.5e300", "-1e-12", "-inf"]
    assert spelled([1e12, 1e-8, 1.5e300, -1e-12, -np.inf]) == expected


@given(st.lists(st.text(), min_size=3, max_size=3))
def test_the_first_case_wins_and_words_stay_as_they_are(texts):
    cases = [(np.array([1, 0, 0], bool), "{w}{w}!"), (np.array([1, 1, 0], bool), "é {w}")]
    result = filled(3, cases, {"w": Words.of(text_array(texts), np.array([2, 0, 1]))})
    result.validate(full=True)
    assert result.to_pylist() == [f"{texts[2]}{texts[2]}!", f"é {texts[0]}", None]


def test_spread_puts_nulls_between():
    columns = {"a": pa.array(["x", None, "yy"]), "b": pa.array([1.0, 2.0, 3.0])}
    result = spread(columns, np.array([0, 2, 3]), 5)
    assert result["a"].to_pylist() == ["x", None, None, "yy", None]
    assert result["b"].to_pylist() == [1, None, 2, 3, None]
