"""Codes: hashes that stand for text, so that it can be sampled, counted and merged as numbers."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import (
    arrow_array,
    decoded,
    for_each_level,
    numbers_of,
    spell_utc,
    text_array,
    text_layout,
    validity_of,
)
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.codes import UNKNOWN, Slots, combine_codes, hash_texts, number_codes
from fastanom.text import MISSING

_LEAST_ROOM = 1024  # In a sparse table the first slot nearly always decides, which is predictable.


def codes_of(array: pa.Array) -> Floats:
    """The code of each value's text, so that 7 and "7.0" share one. A blank of any kind is NaN."""
    return for_each_level(array, _codes)


def _codes(array: pa.Array) -> Floats:
    if array.null_count == len(array):
        return np.full(len(array), np.nan)
    array = decoded(array)
    if pa.types.is_floating(array.type):  # Arrow would spell a long number with an exponent.
        values = numbers_of(array)
        whole = (values == np.rint(values)) & (np.abs(values) < 2**63)
        codes = codes_of(arrow_array(np.where(whole, values, 0).astype(np.int64), whole))
        if (others := ~(whole | np.isnan(values))).any():
            codes[others] = _hashes(as_text(array))[others]
    else:
        codes = _hashes(array.cast(pa.large_binary()) if _is_bytes(array) else as_text(array))
    if array.null_count:
        codes[~validity_of(array)] = np.nan
    return codes


def level_codes(array: pa.Array) -> Floats:
    """Like `codes_of`, but NA and NULL are blanks, as one file spells out what another leaves."""
    return for_each_level(array, _level_codes)


def _level_codes(array: pa.Array) -> Floats:
    codes = codes_of(array)
    codes[_missing_words().find(codes) >= 0] = np.nan
    return codes


@cache
def _missing_words() -> "CodeTable":
    """None is left out, as it is often a real level."""
    return CodeTable(codes_of(text_array([word for word in MISSING if word not in ("", "None")])))


def _hashes(texts: pa.Array) -> Floats:
    """Each text's hash. True and TRUE, as CSV files spell a boolean, get that of true."""
    codes = _exact_hashes(texts)
    for usual, *others in _truth_codes():
        for other in others:
            if (found := codes == other).any():
                codes[found] = usual
    return codes


@cache
def _truth_codes() -> Matrix:
    words = text_array(["true", "True", "TRUE", "false", "False", "FALSE"])
    return _exact_hashes(words).reshape(2, 3)


def _exact_hashes(texts: pa.Array) -> Floats:
    codes, (starts, letters) = np.empty(len(texts)), text_layout(texts)
    hash_texts(starts.astype(np.int64, copy=False), letters, codes)
    return codes


def group_codes(keys: Sequence[pa.Array]) -> Floats:
    """One code for each row's combination of keys. It is NaN where any of them is blank."""
    codes = codes_of(keys[0])
    for key in keys[1:]:
        combine_codes(codes, codes_of(key))
    return codes


def codes_in(chunk: Chunk, by: Sequence[str]) -> Floats:
    """Each row's group. The rows with a blank key, or with no key at all, are group 0."""
    if not by:
        return np.zeros(chunk.block.rows)
    return np.fmax(group_codes([chunk.kept[name] for name in by]), 0)


def as_text(array: pa.Array) -> pa.Array:
    """The values as plain Arrow text. Bytes that are no text, as in a UUID, are spelled in hex."""
    array = spell_utc(decoded(array))
    try:
        return array if array.type == pa.string() else array.cast(pa.large_string())
    except pa.ArrowException as error:
        if _is_bytes(array):
            return text_array([value.hex() if value else None for value in array.to_pylist()])
        raise FastanomError(f"Values of type {array.type} cannot serve as categories.") from error


def _is_bytes(array: pa.Array) -> bool:
    return "binary" in str(array.type)


class CodeTable:
    """Numbers the distinct codes from 0, in the order in which they were first added."""

    def __init__(self, codes: Floats | None = None) -> None:
        self._slots, self._count = Slots(np.full(1, UNKNOWN, np.int32), np.empty(0)), 0
        if codes is not None:
            self.add(codes)

    def __len__(self) -> int:
        return self._count

    @property
    def codes(self) -> Floats:
        return self._slots.codes[: self._count]

    def find(self, codes: Floats) -> Integers:
        """Each code's number: UNKNOWN if it was never added, and BLANK for NaN."""
        numbers = np.empty(len(codes), np.int64)
        number_codes(codes, self._slots, self._count, self._count, numbers)
        return numbers

    def add(self, codes: Floats, most: int = 2**30) -> Integers:
        """Like `find`, but new codes get numbers until the table holds `most`."""
        most = min(most, self._count + len(codes))
        if most > len(self._slots.codes):
            held, room = self.codes, max(1 << (most - 1).bit_length(), _LEAST_ROOM)
            self._slots = Slots(np.full(2 * room, UNKNOWN, np.int32), np.empty(room))
            number_codes(held, self._slots, 0, len(held), np.empty(len(held), np.int64))
        numbers = np.empty(len(codes), np.int64)
        self._count = number_codes(codes, self._slots, self._count, most, numbers)
        return numbers
