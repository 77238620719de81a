"""From Arrow's buffers to the three forms that the digit kernels read."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from fastanom.errors import FastanomError
from fastanom.io.arrow import is_text, stored_values, validity_of
from fastanom.io.column import flat
from fastanom.io.csv import cells
from fastanom.io.csv.amounts import Units, bare_amounts
from fastanom.kernels.arrays import Flags, Floats
from fastanom.kernels.digits import spelling as kernels
from fastanom.kernels.digits.shortest import FloatFormat
from fastanom.kernels.digits.spelling import SPARE, Digits
from fastanom.text import shortened

MAX_DIGITS = 10**8  # in one number, so that its features fit 32 bits
_WORD_DIGITS = 20
_FORMATS = {16: FloatFormat(11, -24), 32: FloatFormat(24, -149), 64: FloatFormat(53, -1074)}


class Notation(NamedTuple):
    """How text writes numbers."""

    mark: str = "."
    as_cells: bool = False  # as in a CSV, where a cell may also be 1,234.50 or NA


class Scaled(NamedTuple):
    """Integers and decimals: magnitudes × 10 ** exponent."""

    magnitudes: NDArray[np.uint64]
    exponent: int


class Binary(NamedTuple):
    floats: Floats
    form: FloatFormat


class Extracted(NamedTuple):
    numbers: Scaled | Binary | Digits
    valid: Flags | None  # None if no row is null
    fractional: bool  # floats or decimals, or text in which some number is written as one

    def spelled(self, width: int | None = None) -> Digits:
        """The digits, with whole numbers padded to `width`."""
        match self.numbers:
            case Scaled(magnitudes, exponent):
                digits = _new_digits(len(magnitudes), len(magnitudes) * _WORD_DIGITS, exponent)
                kernels.spell_integers(magnitudes, digits)
            case Binary(floats, form):
                digits = _new_digits(len(floats), len(floats) * _WORD_DIGITS)
                kernels.spell_floats(floats, form, digits)
            case _:
                digits = self.numbers
        if width is None:
            return digits
        rows = len(digits.exponents)
        padded = _new_digits(rows, digits.offsets[-1] - digits.offsets[0] + rows * width)
        kernels.pad(digits, width, padded)
        return padded

    def present(self, lengths: NDArray[Any]) -> Flags:
        """The rows that are not null, blank, NaN or infinite, from their counts of digits."""
        return lengths > 0 if self.valid is None else (lengths > 0) & self.valid


def pooled(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`. Arrow aligns to cache lines, and keeps its pages from chunk to chunk."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


def has_digits(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return has_digits(kind.value_type)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return is_text(kind) or any(test(kind) for test in tests)


def extract(array: pa.Array, start: int, notation: Notation) -> Extracted:
    """`start` is the place of the array's first row in the input."""
    array = flat(array)
    kind, valid = array.type, validity_of(array) if array.null_count else None
    if is_text(kind):
        digits, fractional = _read_text(array, start, notation)
        return Extracted(digits, valid, fractional)
    if pa.types.is_decimal(kind):
        return Extracted(_read_decimals(array), valid, True)
    if pa.types.is_floating(kind):
        with np.errstate(invalid="ignore"):  # A signalling NaN is missing, like any other.
            floats = stored_values(array, f"f{kind.byte_width}").astype(np.float64, copy=False)
        return Extracted(Binary(floats, _FORMATS[kind.bit_width]), valid, True)
    sign = "i" if pa.types.is_signed_integer(kind) else "u"
    integers = stored_values(array, f"{sign}{kind.byte_width}")
    return Extracted(Scaled(_magnitudes(integers), 0), valid, False)


def _magnitudes(integers: NDArray[Any]) -> NDArray[np.uint64]:
    if integers.dtype.kind == "u":
        return integers.astype(np.uint64, copy=False)
    out = pooled(len(integers), np.int64)
    return np.abs(integers, out, dtype=np.int64).view(np.uint64)  # right for the lowest int64 too


def _read_decimals(array: pa.Array) -> Scaled | Digits:
    size, exponent = array.type.byte_width, -array.type.scale
    if size <= 8:
        return Scaled(_magnitudes(stored_values(array, f"i{size}")), exponent)
    words, magnitudes = stored_values(array, (np.int64, size // 8)), pooled(len(array), np.uint64)
    if kernels.narrow(words, magnitudes):
        return Scaled(magnitudes, exponent)
    digits = _new_digits(len(array), len(array) * words.shape[1] * _WORD_DIGITS, exponent)
    kernels.spell_wide(words.view(np.uint32), digits)
    return digits


def _read_text(array: pa.Array, start: int, notation: Notation) -> tuple[Digits, bool]:
    mark = notation.mark
    digits, fractional, faulty = _spell_text(array, start, mark)
    if faulty is not None and notation.as_cells:
        numbers, faulty = cells.parse_numbers(array, mark, units=Units("", "the input", {}))
        known = bare_amounts(cells.trimmed(cells.nulled(array, np.isnan(numbers))))
        plain = pc.replace_substring_regex(known, f"[^-0-9eE{mark}]", "")
        digits, fractional, _ = _spell_text(plain, start, mark)
    if faulty is not None:
        word = shortened(array[faulty].as_py().rstrip("\0"), 40)
        raise FastanomError(
            f"In row {start + faulty} (from 0), {word!r} is not a number. Give digits, with at "
            f"most a sign, a decimal mark ({mark}) and an exponent."
        )
    return digits, fractional


def _spell_text(array: pa.Array, start: int, mark: str) -> tuple[Digits, bool, int | None]:
    """The digits, whether any number is more than an integer, and the first faulty row."""
    _, offsets, data = array.buffers()
    offset_size = 4 if pa.types.is_string(array.type) else 8
    bounds = np.frombuffer(offsets, f"i{offset_size}", len(array) + 1, array.offset * offset_size)
    size = int(bounds[-1] - bounds[0])
    if size > MAX_DIGITS and (lengths := np.diff(bounds)).max() > MAX_DIGITS:
        raise FastanomError(
            f"Row {start + lengths.argmax()} is longer than {MAX_DIGITS:,} digits. Split it."
        )
    digits, faulty = _new_digits(len(array), size), np.zeros(len(array), np.bool_)
    text = np.frombuffer(data or b"", np.uint8)
    np.copyto(wide_bounds := pooled(len(bounds), np.int64), bounds)
    fractional = kernels.spell_text(text, wide_bounds, ord(mark), digits, faulty)
    if array.null_count:
        faulty &= validity_of(array)
    return digits, fractional, int(faulty.argmax()) if faulty.any() else None


def _new_digits(rows: int, room: int, exponent: int | None = None) -> Digits:
    """Without an `exponent`, the kernel must give each row its own."""
    exponents = pooled(rows, np.int64)
    if exponent is not None:
        exponents.fill(exponent)
    return Digits(pooled(room + 2 * SPARE, np.uint8), pooled(rows + 1, np.int64), exponents)
