"""Columns of text that are made from templates, without any Python for each row."""

import re
from collections.abc import Mapping, Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import _compute  # `pyarrow.compute` would add 20 ms to the start of every job.

from fastanom.io.arrow import arrow_array, stored_values, text_array, text_layout, validity_of
from fastanom.kernels.arrays import Flags, Floats, Integers

Cases = Sequence[tuple[Flags | bool, str]]


class Figures(NamedTuple):
    """A number for each row. It is rounded to the power of ten at or below `step`, if any."""

    values: Floats
    step: Floats | float = 0.0
    grouped: bool = True  # as in 1,000,000

    def texts(self, rows: Integers) -> pa.Array:
        values = self.values[rows]
        with np.errstate(all="ignore"):
            power = np.floor(np.log10(np.broadcast_to(self.step, self.values.shape)[rows]))
            up, down = 10 ** np.maximum(-power, 0), 10 ** np.maximum(power, 0)
            steps, is_rounded = values * up / down, np.isfinite(power)
            rounded = np.where(is_rounded, np.rint(steps) * down / up, values) + 0.0  # not -0
            # Arrow would give these an exponent, and floats would round those wrongly.
            is_extreme = (np.abs(rounded) >= 1e10) | ((np.abs(rounded) < 1e-6) & (values != 0))
            is_close = ~(np.abs(np.abs(steps) % 1 - 0.5) > 1e-15 * np.abs(steps))
        slow = np.flatnonzero(is_extreme | (is_rounded & (is_close | (np.abs(power) > 22))))
        quick = _call("cast", arrow_array(rounded), options=_compute.CastOptions(pa.string()))
        words = Words.of(quick, np.arange(len(rows)))
        if self.grouped:
            large = np.flatnonzero(np.abs(rounded) >= 1000)
            words.set(large, _grouped(words.texts(large)))
        pairs = zip(values[slow].tolist(), power[slow].tolist(), strict=True)
        words.set(slow, text_array([_spelled(*pair, self.grouped) for pair in pairs]))
        return words.texts(np.arange(len(rows)))


class Words:
    """A text for each row, which is empty until it is set."""

    def __init__(self, rows: int) -> None:
        self.tables, self.places = [text_array([""])], np.zeros(rows, np.int64)

    def set(self, rows: Any, texts: pa.Array, places: Any = None) -> "Words":
        """Give some rows the texts at `places`, or else all the texts in order."""
        places = np.arange(len(texts)) if places is None else places
        self.places[rows] = places + sum(map(len, self.tables))
        self.tables.append(texts)
        return self

    @classmethod
    def of(cls, texts: pa.Array, places: Integers) -> "Words":
        return cls(len(places)).set(slice(None), texts, places)

    def or_else(self, figures: Figures) -> "Figures | Words":
        """These words, and the figures in the rows that have none."""
        if len(unset := np.flatnonzero(self.places == 0)) == len(self.places):
            return figures
        return Words.of(self.texts(np.arange(len(self.places))), np.arange(len(self.places))).set(
            unset, figures.texts(unset)
        )

    def texts(self, rows: Integers, valid: Flags | None = None) -> pa.Array:
        return _call("take", pa.concat_arrays(self.tables), arrow_array(self.places[rows], valid))


def filled(rows: int, cases: Cases, slots: Mapping[str, Figures | Words]) -> pa.Array:
    """For each row, the template of the first case that holds, with each `{slot}` filled in.

    A row is null if no case holds. Users' text belongs in the slots, and never in a template.
    """
    result, skip_nulls = Words(rows), _compute.JoinOptions("replace")
    for holds, template in cases:
        if len(chosen := np.flatnonzero(holds & (result.places == 0))):
            names = re.split(r"\{(\w+)\}", template)  # Every second one is a slot's.
            parts = [*text_array([*names, ""])]  # The last is put between the others.
            parts[1:-1:2] = [slots[name].texts(chosen) for name in names[1::2]]
            joined = _call("binary_join_element_wise", *parts, options=skip_nulls)
            if len(names) > 1:
                result.set(chosen, joined)
            else:
                result.set(chosen, text_array(names), 0)
    return result.texts(np.arange(rows), result.places > 0)


def spread(columns: Mapping[str, pa.Array], rows: Integers, size: int) -> dict[str, pa.Array]:
    """Spread text or float64 columns over the rising `rows` of `size` rows, with null elsewhere.

    Arrow's `take` does the same, but several times slower where few rows have a value.
    """
    present, result = np.zeros(size, np.bool_), {}
    runs = np.diff(rows, prepend=-1, append=size)  # how often each text's offset is repeated
    for name, array in columns.items():
        present[rows] = validity_of(array)
        if array.type == pa.string():
            starts, letters = text_layout(array)
            stored = [starts.repeat(runs), letters]
        else:
            stored = [np.zeros(size)]
            stored[0][rows] = stored_values(array, np.float64)
        valid = arrow_array(present).buffers()[1]
        result[name] = pa.Array.from_buffers(array.type, size, [valid, *map(pa.py_buffer, stored)])
    return result


def _call(function: str, *arguments: Any, options: Any = None) -> Any:
    return _compute.call_function(function, arguments, options)


def _grouped(texts: pa.Array) -> pa.Array:
    """Put commas into numbers of up to ten digits, one in each round."""
    comma = _compute.ReplaceSubstringOptions(r"^(-?\d+)(\d{3})", r"\1,\2")
    for _ in range(3):
        texts = _call("replace_substring_regex", texts, options=comma)
    return texts


def _spelled(value: float, power: float, grouped: bool) -> str:
    """One number, rounded in decimal. Only a huge or a tiny one gets an exponent."""
    if not np.isfinite(value):
        return str(value)
    exact = Decimal(repr(value))
    if exact.adjusted() - 17 < power < np.inf:
        exact = exact.quantize(Decimal(f"1e{power:.0f}"), ROUND_HALF_UP)
    exact = exact.normalize() + 0
    if -10 < exact.adjusted() < 21:
        return format(exact, ",f" if grouped else "f")
    return f"{exact.normalize():e}".replace("+", "")
