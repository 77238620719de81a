"""Columns of text that are made from templates, without any Python for each row."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.io.arrow import arrow_array, stored_values, text_array, validity_of
from fastanom.kernels import templates
from fastanom.kernels.arrays import Flags, Floats, Integers


class Figures(NamedTuple):
    """A number for each row. It is rounded to the power of ten at or below `step`, if any."""

    values: Floats
    step: Floats | float = 0.0
    grouped: bool = True  # as in 1,000,000


class Words:
    """A text for each row, which is empty until it is set."""

    def __init__(self, rows: int) -> None:
        self.tables, self.places = [_EMPTY], np.zeros(rows, np.int64)

    def set(self, rows: Any, texts: pa.Array, places: Any = None) -> "Words":
        """Give some rows the texts at `places`, or else all the texts in order."""
        places = np.arange(len(texts)) if places is None else places
        self.places[rows] = places + sum(map(len, self.tables))
        self.tables.append(texts)
        return self

    @classmethod
    def of(cls, texts: pa.Array, places: Integers) -> "Words":
        return cls(len(places)).set(slice(None), texts, places)


Cases = Sequence[tuple[Flags | bool, str]]
_EMPTY = text_array([""])


def filled(rows: int, cases: Cases, slots: Mapping[str, Figures | Words]) -> pa.Array:
    """For each row, the template of the first case that holds, with each `{slot}` filled in.

    A row is null if no case holds. Users' text belongs in the slots, and never in a template.
    """
    choice = np.full(rows, -1)
    for place in reversed(range(len(cases))):
        choice[cases[place][0]] = place
    styles = tuple((name, _style(slot)) for name, slot in slots.items())
    tables = [_compiled(tuple(template for _, template in cases), styles)]
    values, steps = np.empty((len(slots), rows)), np.zeros((len(slots), rows))
    for place, slot in enumerate(slots.values()):
        if isinstance(slot, Words):
            values[place] = slot.places + sum(map(len, tables))
            tables += slot.tables
        else:
            values[place], steps[place] = slot.values, slot.step
    texts = _texts_of(pa.concat_arrays(tables))
    lengths = np.diff(texts.offsets)
    words = [place for place, (_, style) in enumerate(styles) if style == templates.WORDS]
    room = int(lengths[: len(cases)].max()) + len(slots) * templates.LONGEST_NUMBER
    # A template may name a slot twice.
    out = np.empty(2 * (rows * room + int(lengths[values[words].astype(int)].sum())), np.uint8)
    offsets = np.zeros(rows + 1, np.int64)
    templates.fill(texts, choice, values, steps, offsets[1:], out)
    stored = offsets.astype(np.int32), out[: offsets[-1]].copy()
    valid = arrow_array(choice >= 0).buffers()[1]
    return pa.Array.from_buffers(pa.string(), rows, [valid, *map(pa.py_buffer, stored)])


def spread(columns: Mapping[str, pa.Array], rows: Integers, size: int) -> dict[str, pa.Array]:
    """Spread text or float64 columns over the rising `rows` of `size` rows, with null elsewhere."""
    present, result = np.zeros(size, np.bool_), {}
    present[rows] = True
    all_valid = arrow_array(present).buffers()[1]
    for name, array in columns.items():
        valid = all_valid
        if array.null_count:
            present[rows] = validity_of(array)
            valid = arrow_array(present).buffers()[1]
        if array.type == pa.string():
            texts, offsets = _texts_of(array), np.empty(size + 1, np.int32)
            templates.spread_offsets(texts.offsets, rows, offsets)
            stored: list[Any] = [offsets, texts.data]
        else:
            stored = [np.zeros(size)]
            stored[0][rows] = stored_values(array, np.float64)
        result[name] = pa.Array.from_buffers(array.type, size, [valid, *map(pa.py_buffer, stored)])
    return result


def _style(slot: Figures | Words) -> int:
    if isinstance(slot, Words):
        return templates.WORDS
    return templates.GROUPED if slot.grouped else templates.PLAIN


@lru_cache(maxsize=64)
def _compiled(texts: tuple[str, ...], styles: tuple[tuple[str, int], ...]) -> pa.Array:
    marks = {name.encode(): bytes([style, place]) for place, (name, style) in enumerate(styles)}
    coded = [re.sub(rb"\{(\w+)\}", lambda slot: marks[slot[1]], text.encode()) for text in texts]
    stored = np.cumsum([0, *map(len, coded)], dtype=np.int32), b"".join(coded)
    return pa.Array.from_buffers(pa.string(), len(coded), [None, *map(pa.py_buffer, stored)])


def _texts_of(array: pa.Array) -> templates.Texts:
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
    return templates.Texts(ends, np.frombuffer(data or b"", np.uint8))
