"""The shortest decimal that gives a float back: Schubfach (Giulietti, 2020).

Narrower floats arrive widened to float64, with the `FloatFormat` that they had.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.compile import helper, inline
from fastanom.kernels.simd import choose, high_product

POWERS_OF_TEN = np.array([10**power for power in range(20)], np.uint64)
# Whole floats below this keep their trailing zeros, as they do in Python's `repr`.
_WRITTEN_OUT = 1e16
_LOWEST_POWER, _HIGHEST_POWER = -292, 324
LARGEST_AMOUNT = 999_999_999_999.999  # of 15 digits


class FloatFormat(NamedTuple):
    precision: int  # bits of the significand
    lowest: int  # the smallest positive value is 2 ** lowest


def _leading_bits(power: int) -> tuple[int, int]:
    """The top 128 bits of 10 ** power, rounded up, as two words."""
    above, below = (10**power, 1) if power >= 0 else (1, 10**-power)
    binary_exponent = above.bit_length() - 1 if power >= 0 else -below.bit_length()
    return divmod(-(-(above << 1200) // (below << (1073 + binary_exponent))), 2**64)


_SCALES = np.array([_leading_bits(p) for p in range(_LOWEST_POWER, _HIGHEST_POWER + 1)], np.uint64)


@inline
def shortest(value: float, form: FloatFormat) -> tuple[np.uint64, int]:
    """A finite value above 0 as digits and a power of ten: 0.29 is 29, -2; 500.0 is 500, 0."""
    # Most data is amounts. At most one decimal of 15 digits rounds to a float64, so try that.
    thousandths = np.rint(value * 1000)
    if form.precision == 53 and value <= LARGEST_AMOUNT and thousandths / 1000 == value:
        digits, exponent = _without_zeros(np.uint64(np.int64(thousandths)), -3, 2)
        return _without_zeros(digits, exponent, 1)
    return _any_shortest(value, form)


@helper
def _any_shortest(value: float, form: FloatFormat) -> tuple[np.uint64, int]:
    digits, exponent = _schubfach(value, form)
    if digits % np.uint64(10) == 0:
        digits, exponent = _without_zeros(digits, exponent, 8)
        digits, exponent = _without_zeros(digits, exponent, 4)
        digits, exponent = _without_zeros(digits, exponent, 2)
        digits, exponent = _without_zeros(digits, exponent, 1)
    restored = max(exponent, 0) if value < _WRITTEN_OUT else 0
    return digits * POWERS_OF_TEN[np.uint64(restored)], exponent - restored


@inline
def _schubfach(value: float, form: FloatFormat) -> tuple[np.uint64, int]:
    """The names follow the paper: the value is c × 2 ** q, and the result about s × 10 ** k."""
    c, q = _binary(value, form)
    lower_is_closer = (c == 1 << (form.precision - 1)) & (q > form.lowest)
    k = (q * 1262611 - 524031 * lower_is_closer) >> 22  # floor(log10(the interval's width))
    shift = q + ((-k * 1741647) >> 19) + 1  # the second term is floor(log2(10 ** -k))
    # The value and the ends of its rounding interval, in quarters of 10 ** k.
    middle = _scale(4 * c << shift, -k)
    lower = _scale((4 * c - 2 + lower_is_closer) << shift, -k) + (c & 1)
    upper = _scale((4 * c + 2) << shift, -k) - (c & 1)

    s = middle >> 2
    below_fits, above_fits = lower <= 4 * s, 4 * s + 4 <= upper
    above_is_nearer = middle + (s & 1) > 4 * s + 2
    nearest = s + choose(below_fits != above_fits, above_fits, above_is_nearer)
    # The interval holds at most one multiple of ten, which is then a digit shorter.
    tens = int(np.int64(np.uint64(s) // np.uint64(10)))
    below_fits, above_fits = lower <= 40 * tens, 40 * tens + 40 <= upper
    shorter = (below_fits != above_fits) & (s >= 10)
    return np.uint64(choose(shorter, tens + above_fits, nearest)), k + shorter


@inline
def _binary(value: float, form: FloatFormat) -> tuple[int, int]:
    """The significand and exponent that the value has in its own format."""
    bits = int(np.float64(value).view(np.int64))
    biased = bits >> 52
    significand = (bits & (2**52 - 1)) | (2**52 if biased else 0)
    exponent = max(biased, 1) - 1075
    own_exponent = max(exponent + 53 - form.precision, form.lowest)
    return significand >> (own_exponent - exponent), own_exponent


@inline
def _scale(number: int, power: int) -> int:
    """The top word of `number` times the leading bits of 10 ** power, made odd if inexact."""
    row, word = np.uint64(power - _LOWEST_POWER), np.uint64(number)
    carried = high_product(_SCALES[row, 1], word)
    fraction = _SCALES[row, 0] * word + carried
    whole = np.int64(high_product(_SCALES[row, 0], word)) + (fraction < carried)
    return whole | (fraction > np.uint64(1))


@inline
def _without_zeros(digits: np.uint64, exponent: int, zeros: int) -> tuple[np.uint64, int]:
    quotient = digits // POWERS_OF_TEN[zeros]
    divides = quotient * POWERS_OF_TEN[zeros] == digits
    return choose(divides, quotient, digits), exponent + zeros * divides
