"""Fills in templates with words and numbers, to make many sentences at once."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Array1D, Input1D, Integers, Matrix
from fastanom.kernels.compile import helper, inline, lean_kernel
from fastanom.kernels.digits.shortest import POWERS_OF_TEN, FloatFormat, shortest
from fastanom.kernels.words import signed

# In a template, one of these bytes and a slot's number stand for that slot. No UTF-8 has them.
WORDS, GROUPED, PLAIN = 0xFD, 0xFE, 0xFF
LONGEST_NUMBER = 32
_ZERO, _MINUS, _POINT, _COMMA, _E = b"0-.,e"
_INFINITY = tuple(b"inf")
Bytes = Array1D[np.uint8]


class Texts(NamedTuple):
    offsets: Input1D[np.int32]
    data: Input1D[np.uint8]


@lean_kernel
def fill(
    texts: Texts, choice: Integers, values: Matrix, steps: Matrix, ends: Integers, out: Bytes
) -> None:
    """Write the template `texts[choice[row]]` for each row, or nothing for a negative choice.

    `values[slot, row]` is a number, or for words their place in `texts`. A number is rounded to
    the power of ten at or below its step, and is written in full if that is 0.
    """
    end = 0
    for row in range(choice.size):
        at = texts.offsets[max(choice[row], 0)]
        while at < texts.offsets[choice[row] + 1]:
            byte = texts.data[at]
            if byte < WORDS:
                out[end] = byte
                at, end = at + 1, end + 1
                continue
            slot = texts.data[at + 1]
            if byte == WORDS:
                place = signed(values[slot, row])
                for letter in range(texts.offsets[place], texts.offsets[place + 1]):
                    out[end] = texts.data[letter]
                    end += 1
            else:
                end = _write_number(values[slot, row], steps[slot, row], byte == GROUPED, out, end)
            at += 2
        ends[row] = end


@lean_kernel
def spread_offsets(offsets: Input1D[np.int32], rows: Integers, out: Array1D[np.int32]) -> None:
    """The offsets of a longer array that has these texts at the rising `rows`, and no others."""
    start = 0
    for place in range(rows.size + 1):
        stop = rows[place] + 1 if place < rows.size else out.size
        run, offset = out[start:stop], offsets[place]
        for at in range(run.size):
            run[at] = offset
        start = stop


@helper
def _write_number(value: float, step: float, grouped: bool, out: Bytes, end: int) -> int:
    digits, exponent = _rounded(abs(value), step) if 0 < abs(value) < np.inf else (0, 0)
    if value < 0 and (digits or value == -np.inf):
        out[end] = _MINUS
        end += 1
    if abs(value) == np.inf:
        out[end], out[end + 1], out[end + 2] = _INFINITY
        return end + 3
    first = exponent + _digit_count(digits) - 1  # the first digit's power of ten
    if -10 < first < 21:
        return _write_digits(digits, exponent, grouped, out, end)
    end = _write_digits(digits, exponent - first, False, out, end)
    out[end], out[end + 1] = _E, _MINUS
    return _write_digits(abs(first), 0, False, out, end + 1 + (first < 0))


@inline
def _rounded(value: float, step: float) -> tuple[int, int]:
    """A positive number as digits and a power of ten."""
    whole, exponent = shortest(value, FloatFormat(53, -1074))
    digits, place = signed(whole), np.floor(np.log10(step))
    if exponent < place < np.inf:
        dropped = signed(place) - exponent
        unit = signed(POWERS_OF_TEN[min(dropped, 18)])
        digits, exponent = (digits + unit // 2) // unit, exponent + dropped
        while digits and digits % 10 == 0:
            digits, exponent = digits // 10, exponent + 1
    return digits, exponent if digits else 0


@helper
def _write_digits(digits: int, exponent: int, grouped: bool, out: Bytes, end: int) -> int:
    """Write digits × 10 ** exponent, from the last digit to the first."""
    last, first = min(exponent, 0), max(exponent + _digit_count(digits) - 1, 0)
    end += first - last + 1 + (last < 0) + grouped * (first // 3)
    at = end
    for power in range(last, first + 1):
        if (power == 0 and last < 0) or (grouped and power > 0 and power % 3 == 0):
            at -= 1
            out[at] = _COMMA if power else _POINT
        at -= 1
        out[at] = _ZERO
        if power >= exponent:
            out[at] += digits % 10
            digits //= 10
    return end


@inline
def _digit_count(digits: int) -> int:
    """`spelling` has a quicker one, but importing it would slow the start of every job."""
    count = 1
    while digits >= signed(POWERS_OF_TEN[count]):
        count += 1
    return count
