"""Text as codes, and a hash table that numbers the distinct codes."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Floats, Input1D, Integers
from fastanom.kernels.chance import random_bits
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.words import signed, unsigned

UNKNOWN, BLANK = -1, -2  # in the place of a code's number
_ZERO, _POINT, _SPACE = b"0. "
_CACHED_SLOTS, _AHEAD = 2**14, 16  # A larger table is asked for so many rows ahead.


class Slots(NamedTuple):
    """An open-addressing table. Its size is a power of two, and at most half of it is in use."""

    numbers: Array1D[np.int32]  # for each slot; UNKNOWN where it is free
    codes: Floats  # for each number


@lean_kernel
def hash_texts(offsets: Input1D[np.int64], text: Input1D[np.uint8], out: Floats) -> None:
    """A 52-bit hash of each text, which a float holds exactly. Model files rely on it.

    Spaces at either end do not count. Nor does a fraction of only zeros, since some programs
    write 7 as "7.0". An empty text gets NaN.
    """
    address = np.int64(text.ctypes.data)
    for row in range(out.size):
        start, stop = _without_padding(text, offsets[row], offsets[row + 1])
        if stop - start > 2:
            stop = _before_empty_fraction(text, start, stop)
        state = np.uint64(stop - start)
        for at in range(start, stop, 8):
            size, word = min(stop - at, 8), np.uint64(0)
            if at + 8 <= text.size:
                word = simd.lane(simd.read(address + at, np.uint64, 1), 0)
                word &= ~np.uint64(0) >> np.uint64(64 - 8 * size)
            else:
                for byte in range(size):
                    word |= np.uint64(text[at + byte]) << np.uint64(8 * byte)
            state = random_bits(word, signed(state))
        out[row] = signed(state >> np.uint64(12)) if start < stop else np.nan


@inline
def _without_padding(text: Input1D[np.uint8], start: int, stop: int) -> tuple[int, int]:
    while start < stop and text[unsigned(stop - 1)] == _SPACE:
        stop -= 1
    while start < stop and text[unsigned(start)] == _SPACE:
        start += 1
    return start, stop


@inline
def _before_empty_fraction(text: Input1D[np.uint8], start: int, stop: int) -> int:
    last = stop - 1
    while last > start and text[unsigned(last)] == _ZERO:
        last -= 1
    return last if text[unsigned(last)] == _POINT and start < last < stop - 1 else stop


@lean_kernel
def combine_codes(codes: Floats, others: Floats) -> None:
    """Replace each code by a hash of it and the other, or by NaN if either is NaN."""
    for row in range(codes.size):
        if np.isnan(codes[row] + others[row]):
            codes[row] = np.nan
        else:
            first = random_bits(np.uint64(signed(codes[row])), 0)
            codes[row] = signed(random_bits(first, signed(others[row])) >> np.uint64(12))


@lean_kernel
def number_codes(
    codes: Input1D[np.float64], slots: Slots, count: int, most: int, out: Integers
) -> int:
    """Look up each code's number. New codes get the next ones, up to `most` in all.

    `count` numbers are in use before, and the result says how many are after.
    """
    for row in range(codes.size):
        if slots.numbers.size > _CACHED_SLOTS and row + 2 * _AHEAD < codes.size:
            _prefetch(slots, codes[row + 2 * _AHEAD], codes[row + _AHEAD])
        code = codes[row]
        if np.isnan(code):
            out[row] = BLANK
            continue
        slot = _find(slots, code)
        if slots.numbers[slot] == UNKNOWN and count < most:
            slots.numbers[slot], slots.codes[count] = count, code
            count += 1
        out[row] = slots.numbers[slot]
    return count


@inline
def _prefetch(slots: Slots, later: float, sooner: float) -> None:
    """Ask for one code's slot, and for the code that another's slot points to."""
    mask = slots.numbers.size - 1
    simd.prefetch(np.int64(slots.numbers.ctypes.data) + 4 * (_whole(later) & mask))
    number = slots.numbers[unsigned(_whole(sooner) & mask)]
    simd.prefetch(np.int64(slots.codes.ctypes.data) + 8 * number)


@inline
def _whole(code: float) -> int:
    return signed(code if code >= 0 else 0.0)


@inline
def _find(slots: Slots, code: float) -> int:
    """The slot that holds the code, or the free one where it belongs."""
    mask = slots.numbers.size - 1
    slot = signed(code) & mask
    while True:
        number = slots.numbers[unsigned(slot)]
        if number == UNKNOWN or slots.codes[unsigned(number)] == code:
            return unsigned(slot)
        slot = (slot + 1) & mask
