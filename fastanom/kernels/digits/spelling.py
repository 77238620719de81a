"""Numbers of any kind, spelled out as decimal digits. Signs and decimal marks are dropped."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Flags, Floats, Input1D, Input2D, Integers
from fastanom.kernels.compile import helper, inline, kernel, lean_kernel
from fastanom.kernels.digits.shortest import POWERS_OF_TEN, FloatFormat, shortest
from fastanom.kernels.simd import leading_zeros

SPARE = 16  # bytes at each end of `Digits.values`, so that vectors may overshoot a row
_GROUP = np.uint64(10**8)
_FOUR_DIGITS = (np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10).astype(np.uint8)
_ZERO, _PLUS, _MINUS, _SPACE, _E = b"0+- e"
_LARGEST_EXPONENT = 10**9


class Digits(NamedTuple):
    """Row i is `values[offsets[i] : offsets[i + 1]]` × 10 ** `exponents[i]`; empty if missing."""

    values: Array1D[np.uint8]
    offsets: Integers
    exponents: Integers


@inline
def digit_count(number: np.uint64) -> int:
    """Count the decimal digits. Zero has one."""
    odd = number | np.uint64(1)
    at_least = (64 - leading_zeros(odd)) * 1233 >> 12  # 1233 / 4096 is log10(2)
    return at_least + (odd >= POWERS_OF_TEN[np.uint64(at_least)])


@lean_kernel
def narrow(words: Input2D[np.int64], magnitudes: Array1D[np.uint64]) -> bool:
    """Take the magnitudes of integers of two or four words. Return False if one passes 64 bits."""
    misfit = 0
    for row in range(magnitudes.size):
        sign = words[row, 0] >> 63
        misfit |= words[row, 1] ^ sign
        if words.shape[1] == 4:
            misfit |= (words[row, 2] ^ sign) | (words[row, 3] ^ sign)
        magnitudes[row] = abs(words[row, 0])
    return misfit == 0


# Numbers are spelled from the last row to the first, in whole groups of eight digits.
# The leading zeros that this leaves before a row are overwritten by the next.


@lean_kernel
def spell_integers(magnitudes: Input1D[np.uint64], out: Digits) -> None:
    out.offsets[-1] = end = out.values.size - SPARE
    for row in range(magnitudes.size - 1, -1, -1):
        out.offsets[row] = end = _spell(magnitudes[row], out.values, end)


@lean_kernel
def spell_floats(floats: Input1D[np.float64], form: FloatFormat, out: Digits) -> None:
    out.offsets[-1] = end = out.values.size - SPARE
    for row in range(floats.size - 1, -1, -1):
        value, digits, exponent = abs(floats[row]), np.uint64(0), 0
        if value < np.inf:
            if value > 0:
                digits, exponent = shortest(value, form)
            end = _spell(digits, out.values, end)
        out.offsets[row], out.exponents[row] = end, exponent


@kernel
def spell_wide(limbs: Input2D[np.uint32], out: Digits) -> None:
    """Spell signed integers of any width by long division. Their lowest 32 bits come first."""
    rest = np.empty(limbs.shape[1], np.uint64)
    out.offsets[-1] = end = out.values.size - SPARE
    for row in range(len(limbs) - 1, -1, -1):
        negative = carry = np.int64(limbs[row, -1]) >> 31
        for limb in range(rest.size):
            carry += np.int64(limbs[row, limb]) ^ (negative * 0xFFFFFFFF)
            rest[limb], carry = carry & 0xFFFFFFFF, carry >> 32
        top = rest.size - 1
        while True:
            while top > 1 and not rest[top]:
                top -= 1
            if top == 1:
                break
            remainder = np.uint64(0)
            for limb in range(top, -1, -1):
                dividend = remainder << np.uint64(32) | rest[limb]
                rest[limb], remainder = dividend // _GROUP, dividend % _GROUP
            _write_eight(remainder, out.values, end)
            end -= 8
        out.offsets[row] = end = _spell(rest[1] << np.uint64(32) | rest[0], out.values, end)


@lean_kernel
def spell_text(
    text: Input1D[np.uint8], bounds: Input1D[np.int64], mark: int, out: Digits, faulty: Flags
) -> bool:
    """Spell each string, and tell whether any has a decimal mark or an exponent.

    Blank and faulty rows get no digits.
    """
    out.offsets[0] = end = SPARE
    fractional = False
    for row in range(faulty.size):
        start, stop = bounds[row], bounds[row + 1]
        count, exponent = stop - start, 0
        if count > 16 or start + 16 > text.size or not _copy_digits(text, start, count, out, end):
            count, exponent, is_integer = _parse(text, start, stop, mark, out.values, end)
            faulty[row] = count < 0
            fractional |= count > 0 and not is_integer
        end += max(count, 0)
        out.offsets[row + 1], out.exponents[row] = end, exponent
    return fractional


@lean_kernel
def pad(digits: Digits, width: int, out: Digits) -> None:
    """Give whole numbers leading zeros, up to `width` digits."""
    out.offsets[0] = end = SPARE
    for row in range(digits.exponents.size):
        start, count = digits.offsets[row], digits.offsets[row + 1] - digits.offsets[row]
        zeros = max(width - count, 0) if count and digits.exponents[row] == 0 else 0
        for done in range(0, zeros, 16):
            simd.store(out.values, end + done, simd.splat(np.uint8(0), 16))
        for done in range(0, count, 16):
            simd.store(out.values, end + zeros + done, simd.load(digits.values, start + done, 16))
        end += zeros + count
        out.offsets[row + 1], out.exponents[row] = end, digits.exponents[row]


@lean_kernel
def evaluate(digits: Digits, out: Floats) -> None:
    """Each row's magnitude, to about 15 digits. It may overflow to infinity."""
    for row in range(out.size):
        value, surplus = 0.0, 0
        for digit in digits.values[digits.offsets[row] : digits.offsets[row + 1]]:
            if value < 1e20:
                value = 10 * value + digit
            else:
                surplus += 1
        out[row] = value * 10.0 ** float(digits.exponents[row] + surplus) if value else 0.0


@inline
def _spell(number: np.uint64, values: Array1D[np.uint8], end: int) -> int:
    """Write the digits so that they finish at `end`, and return where they begin."""
    upper = number // _GROUP
    _write_eight(number % _GROUP, values, end)
    if upper >= _GROUP:
        _write_eight(upper // _GROUP, values, end - 16)
        upper %= _GROUP
    _write_eight(upper, values, end - 8)
    return end - digit_count(number)


@inline
def _write_eight(number: np.uint64, values: Array1D[np.uint8], end: int) -> None:
    high = np.uint32(number) // np.uint32(10_000)
    low = np.uint32(number) - high * np.uint32(10_000)
    simd.store(values, end - 8, simd.load(_FOUR_DIGITS, (high, 0), 4))
    simd.store(values, end - 4, simd.load(_FOUR_DIGITS, (low, 0), 4))


@inline
def _copy_digits(text: Input1D[np.uint8], start: int, count: int, out: Digits, end: int) -> bool:
    """Copy a short string of digits in one step. Return False if it holds anything else."""
    digits = simd.load(text, start, 16) - simd.splat(np.uint8(_ZERO), 16)
    simd.store(out.values, end, digits)
    others = np.int64(simd.bits(digits > simd.splat(np.uint8(9), 16)))
    return not others & ((1 << count) - 1)


@helper
def _parse(
    text: Input1D[np.uint8], at: int, stop: int, mark: int, values: Array1D[np.uint8], end: int
) -> tuple[int, int, bool]:
    """Parse one number, and write its digits from `end` on.

    Returns their count (-1 if it is no number), the exponent, and whether it is an integer.
    """
    while at < stop and text[at] <= _SPACE:
        at += 1
    while at < stop and text[stop - 1] <= _SPACE:
        stop -= 1
    if at == stop:
        return 0, 0, True
    at += text[at] == _PLUS or text[at] == _MINUS
    count, point = 0, -1
    while at < stop:
        character = text[np.uint64(at)]
        if _ZERO <= character <= _ZERO + 9:
            values[np.uint64(end + count)] = character - _ZERO
            count += 1
        elif character == mark and point < 0:
            point = count
        else:
            break
        at += 1
    places = count - point if point >= 0 else 0
    if places == 1 and count > 1 and at == stop and values[end + count - 1] == 0:
        return count - 1, 0, False  # "59.0" is how many programs write a whole float
    power, well_formed = _parse_exponent(text, at, stop) if at < stop else (0, True)
    return count if count and well_formed else -1, power - places, point < 0 and at == stop


@inline
def _parse_exponent(text: Input1D[np.uint8], at: int, stop: int) -> tuple[int, bool]:
    if text[at] | 32 != _E or at + 1 == stop:  # The bit makes a capital small.
        return 0, False
    sign, power = text[at + 1], 0
    first = at + 1 + (sign == _PLUS or sign == _MINUS)  # noqa: SIM109
    for place in range(first, stop):
        if not _ZERO <= text[place] <= _ZERO + 9:
            return 0, False
        power = min(10 * power + int(text[place]) - _ZERO, _LARGEST_EXPONENT)
    return -power if sign == _MINUS else power, first < stop
