"""Reduce each value's first or last two digits to one small code, for the Benford tests.

A code is `SLOTS` × the value's decimal places + its slot. Codes of leading digits have no places.
"""

import numpy as np

from fastanom.kernels.arrays import Array1D, Input1D, Integers
from fastanom.kernels.compile import helper, inline, kernel, lean_kernel
from fastanom.kernels.digits.shortest import LARGEST_AMOUNT, POWERS_OF_TEN, FloatFormat, shortest
from fastanom.kernels.digits.spelling import Digits, digit_count
from fastanom.kernels.simd import choose, high_product
from fastanom.kernels.words import signed

Codes = Array1D[np.uint16]

# The slots from 0 to 99 are pairs of digits. A value with only the digit d is in ZERO + d.
ZERO, MISSING, SLOTS = 100, 110, 128
MOST_PLACES = 31
_DOUBLE = signed(53)  # bits of precision. Numba would compile a helper again for a literal.
CODES = SLOTS * (MOST_PLACES + 1)


def _pair_scale(biased_exponent: int) -> float:
    """The power of ten that takes floats with this exponent to between 10 and 200."""
    return float(f"1e{1 - ((biased_exponent - 1023) * 1262611 >> 22)}")


_PAIR_SCALES = np.array([_pair_scale(biased) for biased in range(2048)])
_RECIPROCALS = np.uint64(2**64 - 1) // POWERS_OF_TEN


@lean_kernel
def code_integers(magnitudes: Input1D[np.uint64], exponent: int, last: bool, codes: Codes) -> None:
    for row in range(codes.size):
        codes[row] = _code(magnitudes[row], exponent, last, _DOUBLE)


@lean_kernel
def code_float_ends(floats: Input1D[np.float64], form: FloatFormat, codes: Codes) -> None:
    """Code the last two digits. Amounts of up to three places take a quick, vectorised loop."""
    largest = LARGEST_AMOUNT if form.precision == 53 else 0.0
    for row in range(codes.size):
        value = abs(floats[row])
        whole, places = np.rint(value * 1000), 3.0
        is_amount = (value <= largest) & (whole / 1000 == value)
        for _ in range(3):
            tenth = np.rint(whole * 0.1)
            divides = 10 * tenth == whole
            whole, places = choose(divides, tenth, whole), choose(divides, places - 1, places)
        code = whole - 100 * np.floor((whole + 0.5) * 0.01) + SLOTS * places
        code = choose((whole < 10) & (places == 0), ZERO + whole, code)
        codes[row] = np.int32(choose(is_amount, code, float(MISSING)))
    for row in range(codes.size):
        if codes[row] == MISSING and abs(floats[row]) < np.inf:
            digits, exponent = shortest(abs(floats[row]), form)
            codes[row] = _code(digits, exponent, True, form.precision)


@kernel
def code_float_starts(floats: Input1D[np.float64], form: FloatFormat, codes: Codes) -> None:
    """Code the first two digits. One multiplication shows them, unless they are near a change."""
    # The margin covers the rounding of the value and of the scaling, and what counts as noise.
    margin = max(2.0 ** (10 - form.precision), 2e-4)
    smallest_normal = 2.0 ** (form.lowest + form.precision)
    doubtful, count = np.empty(codes.size, np.uint32), np.uint64(0)
    for row in range(codes.size):
        value = abs(floats[row])
        scaled = value * _PAIR_SCALES[np.float64(value).view(np.uint64) >> np.uint64(52)]
        scaled = choose(scaled >= 100, scaled * 0.1, scaled)
        plain = (abs(scaled - np.rint(scaled)) > margin) & (value >= smallest_normal)
        codes[row] = choose(plain, np.int64(scaled), choose(value == 0, ZERO, MISSING))
        doubtful[count] = row
        count += np.uint64((value > 0) & (value < np.inf) & (not plain))
    for row in doubtful[:count]:
        digits, exponent = shortest(abs(floats[row]), form)
        codes[row] = _code(digits, exponent, False, form.precision)


@lean_kernel
def code_digits(digits: Digits, last: bool, codes: Codes) -> None:
    for row in range(codes.size):
        start, stop = digits.offsets[row], digits.offsets[row + 1]
        while start + 1 < stop and digits.values[start] == 0:
            start += 1
        # A number that is too long for a word keeps only its first two and last two digits.
        number, head = np.uint64(0), stop if stop - start <= 18 else start + 2
        for place in range(start, head):
            number = np.uint64(10) * number + digits.values[place]
        for place in range(max(head, stop - 2), stop):
            number = np.uint64(10) * number + digits.values[place]
        code = _code(number, digits.exponents[row], last, _DOUBLE)
        codes[row] = code if start < stop else MISSING


@lean_kernel
def count_codes(codes: Input1D[np.uint16], counts: Integers) -> None:
    for row in range(codes.size):
        counts[codes[row]] += 1


@kernel
def total_by_key(keys: Integers, counts: Integers, groups: int) -> int:
    """Sum the counts of equal keys (group × CODES + code), in place. Returns how many are left."""
    ends = np.zeros(groups + 1, np.int64)
    for key in keys:
        ends[np.uint64(key // CODES + 1)] += 1
    for group in range(groups):
        ends[group + 1] += ends[group]
    by_group = np.empty(keys.size, np.int64)  # each entry is count × CODES + code
    for entry in range(keys.size):
        group = keys[entry] // CODES
        by_group[np.uint64(ends[np.uint64(group)])] = counts[entry] * CODES + keys[entry] % CODES
        ends[np.uint64(group)] += 1
    totals, size, start = np.zeros(CODES, np.int64), 0, 0
    for group in range(groups):
        first = size
        for packed in by_group[start : ends[group]]:
            code = packed % CODES
            keys[np.uint64(size)] = group * CODES + code
            size += totals[code] == 0
            totals[code] += packed // CODES
        for entry in range(first, size):
            counts[entry], totals[keys[entry] % CODES] = totals[keys[entry] % CODES], 0
        start = ends[group]
    return size


@helper
def _without_noise(digits: np.uint64, exponent: int, precision: int) -> tuple[np.uint64, int]:
    """Round off what float arithmetic added, so that 0.30000000000000004 becomes 0.3.

    A value within a few ulps of whole cents, or of a short decimal, is that decimal. Cents get
    more slack, because a difference of amounts keeps the rounding errors of its larger terms.
    """
    count, to_cents = digit_count(digits), -2 - exponent
    few_ulps = digits * 2.0 ** (2 - precision)
    cent = POWERS_OF_TEN[min(to_cents, 19)]  # in units of the last digit
    cancelled = min(digits * 1e-6, cent * 1e-5) if precision == _DOUBLE else 0.0
    to_short = min(count - (precision - 5) // 4, to_cents)  # A short float64 has 12 digits.
    for dropped, slack in ((to_cents, max(few_ulps, cancelled)), (to_short, few_ulps)):
        if 0 < dropped <= min(count, 18):
            unit = POWERS_OF_TEN[dropped]
            rest = digits % unit
            if 0 < min(rest, unit - rest) <= min(slack, unit / 20):
                digits, exponent = (
                    digits // unit + np.uint64(unit - rest < rest),
                    exponent + dropped,
                )
                while exponent < 0 and not digits % np.uint64(10):
                    digits, exponent = digits // np.uint64(10), exponent + 1
                break
    return digits, exponent


@inline
def _code(digits: np.uint64, exponent: int, last: bool, precision: int) -> int:
    """Code the number `digits` × 10 ** `exponent`, which came from a float of this precision."""
    if exponent < -2 and (precision < _DOUBLE or POWERS_OF_TEN[12] <= digits < POWERS_OF_TEN[18]):
        digits, exponent = _without_noise(digits, exponent, precision)
    single = ZERO + np.int64(digits)
    if last:
        pair = digits % np.uint64(100)
        if exponent > 0:
            pair = pair % np.uint64(10) * np.uint64(10 if exponent == 1 else 0)
        short = (digits == 0) | ((digits < 10) & (exponent == 0))
        return choose(short, single, np.int64(pair) + SLOTS * min(max(-exponent, 0), MOST_PLACES))
    surplus = np.uint64(max(digit_count(digits) - 2, 0))
    pair = high_product(digits, _RECIPROCALS[surplus])  # the quotient, or one less
    pair += np.uint64(digits - pair * POWERS_OF_TEN[surplus] >= POWERS_OF_TEN[surplus])
    return choose(digits < 10, single, np.int64(pair))
