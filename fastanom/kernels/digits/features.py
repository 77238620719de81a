"""The digit features. Each lane of a vector is a row, and the loop runs along the digits.

Sums are kept in bytes for a stretch of 16 places, which they cannot overflow, and then widened.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Array2D, Floats
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.digits.spelling import Digits
from fastanom.kernels.simd import Vector, fence, stream

LANES = max(simd.REGISTER_BYTES, 32)  # A vector of output fills a cache line.
_LAGS = 5
NAMES = (
    "adjacent_diff_sum",
    *(f"count_{digit}" for digit in range(10)),
    "length",
    *(f"repeats_{lag}" for lag in range(1, _LAGS + 1)),
    "near_repeats",
    "steps_1",
    "steps_2",
    "turning_points",
    "keypad_distance",
    "keypad_neighbours",
    "keypad_lines",
    "longest_distinct",
    "longest_repeat",
    "longest_run",
    "distinct",
)
_DIFF_SUM, _COUNTS, _LENGTH, _REPEATS, _NEAR_REPEATS = map(
    NAMES.index, ("adjacent_diff_sum", "count_0", "length", "repeats_1", "near_repeats")
)
_STEPS_1, _STEPS_2, _TURNS = map(NAMES.index, ("steps_1", "steps_2", "turning_points"))
_KEY_DISTANCE, _KEY_NEIGHBOURS, _KEY_LINES = (
    NAMES.index(f"keypad_{name}") for name in ("distance", "neighbours", "lines")
)
_LONGEST_DISTINCT, _LONGEST_REPEAT, _LONGEST_RUN = (
    NAMES.index(f"longest_{name}") for name in ("distinct", "repeat", "run")
)
_DISTINCT = NAMES.index("distinct")
_SUMS, _FEATURES = _LONGEST_DISTINCT, len(NAMES)

_STRETCH = 16
_HISTORY = 9  # places kept from the last stretch: with ten digits, a tenth must be a repeat
_NONE = 255  # before a row's first digit, and after its last
_ENDINGS = np.repeat(np.array([0, _NONE], np.uint8), _STRETCH)
_N_LOG_N = np.array([n * math.log2(n or 1) for n in range(256)])

# Runs of vectors. They are flat so that the compiler knows where each vector lies.
Bytes = Array1D[np.uint8]
Shorts = Array1D[np.int16]
Longs = Array1D[np.int32]
Totals = Shorts | Longs

# `totals` holds a vector for each feature, then the current streak of each "longest" one.
TOTALS, _TO_STREAK = _FEATURES + 3, _FEATURES - _LONGEST_DISTINCT


class Workspace(NamedTuple):
    """Scratch vectors of LANES rows each. WORKSPACE says how many each field has."""

    window: Bytes  # the digits at each place
    piles: Bytes  # for transposing the digits
    sums: Bytes  # of the current stretch


WORKSPACE = (_HISTORY + _STRETCH, 2 * _STRETCH, _SUMS)


@lean_kernel
def describe(
    digits: Digits, space: Workspace, totals: Shorts, out: Array2D[np.int16], entropy: Floats
) -> int:
    """Fill `out[feature, row]` and `entropy`. Both need room for whole runs of LANES rows.

    Returns the most digits in a row, which tells whether 16 bits were enough.
    """
    return _describe(digits, space, totals, out, entropy)


@lean_kernel
def describe_long(
    digits: Digits, space: Workspace, totals: Longs, out: Array2D[np.int32], entropy: Floats
) -> int:
    return _describe(digits, space, totals, out, entropy)


@inline
def _describe(
    digits: Digits, space: Workspace, totals: Totals, out: Array2D[Any], entropy: Floats
) -> int:
    (window, piles, sums), longest = space, 0
    for row in range(0, digits.exponents.size, LANES):
        _fill(window, _all(_NONE))
        _fill(totals, simd.convert(_all(0), totals))
        first, left = 0, 1
        while left > 0:
            left = _next_stretch(digits, row, first, piles, window)
            _fill(sums, _all(0))
            for place in range(_HISTORY, _HISTORY + min(left, _STRETCH)):
                _count_digits(window, place, sums)
                _count_repeats(window, place, sums, totals)
                _count_steps(window, place, sums, totals)
                _count_keypad(window, place, sums)
            for feature in range(_SUMS):
                widened = simd.convert(_at(sums, feature), totals)
                _put(totals, feature, _at(totals, feature) + widened)
            first, left = first + _STRETCH, left - _STRETCH
        _summarise_counts(totals, first + left, entropy, row)
        longest = max(longest, first + left)
        for feature in range(_FEATURES):
            stream(out, (feature, row), _at(totals, feature))
    fence()
    return longest


@inline
def _next_stretch(digits: Digits, row: int, first: int, piles: Bytes, window: Bytes) -> int:
    """Slide the window on to place `first`. Return how many digits the longest row has left."""
    longest, stop = 0, digits.offsets[row]
    for lane in range(min(LANES, digits.exponents.size - row)):  # Further lanes are never read.
        begin, stop = stop, digits.offsets[np.uint64(row + lane + 1)]
        start = min(begin + first, stop)
        longest = max(longest, stop - start)
        ending = simd.load(_ENDINGS, max(_STRETCH - (stop - start), 0), _STRETCH)
        stretch = simd.load(digits.values, start, _STRETCH) | ending
        simd.store(piles, lane * _STRETCH, stretch)
    for turn in range(4):  # Dealing the bytes into two piles, four times, transposes them.
        source, target = turn % 2 * _STRETCH, (1 - turn % 2) * _STRETCH
        for at in range(_STRETCH // 2):
            even, odd = simd.unzip(_at(piles, source + 2 * at), _at(piles, source + 2 * at + 1))
            _put(piles, target + at, even)
            _put(piles, target + at + _STRETCH // 2, odd)
    for place in range(_HISTORY):
        _put(window, place, _at(window, place + _STRETCH))
    for place in range(_STRETCH):
        _put(window, _HISTORY + place, _at(piles, place))
    return longest


@inline
def _count_digits(window: Bytes, place: int, sums: Bytes) -> None:
    here = _at(window, place)
    _count(sums, _LENGTH, here != _all(_NONE))
    for digit in range(10):
        _count(sums, _COUNTS + digit, here == _all(digit))


@inline
def _count_repeats(window: Bytes, place: int, sums: Bytes, totals: Totals) -> None:
    here = _at(window, place)
    present = here != _all(_NONE)
    gap = _all(_HISTORY + 1)  # back to the same digit
    for lag in range(_HISTORY, 0, -1):
        repeated = present & (here == _at(window, place - lag))
        gap = simd.select(repeated, _all(lag), gap)
        if lag <= _LAGS:
            _count(sums, _REPEATS + lag - 1, repeated)
    _add(sums, _NEAR_REPEATS, gap <= _all(_LAGS), _all(_LAGS + 1) - gap)
    unrepeated = simd.convert(gap, totals) > _at(totals, _LONGEST_DISTINCT + _TO_STREAK)
    _streak(totals, _LONGEST_DISTINCT, unrepeated & present, _only(present, gap))
    _streak(totals, _LONGEST_REPEAT, gap == _all(1), _only(present, _all(1)))


@inline
def _count_steps(window: Bytes, place: int, sums: Bytes, totals: Totals) -> None:
    earlier, before, here = _at(window, place - 2), _at(window, place - 1), _at(window, place)
    pair, triple = _complete(before, here), _complete(earlier, here)
    step = _distance(before, here)
    _add(sums, _DIFF_SUM, pair, step)
    _count(sums, _STEPS_1, step == _all(1))
    _count(sums, _STEPS_2, step == _all(2))
    rose, fell, rises, falls = before > earlier, before < earlier, here > before, here < before
    _count(sums, _TURNS, triple & ((rose & falls) | (fell & rises)))
    goes_on = triple & ((rose & rises) | (fell & falls))
    fresh = simd.select(pair & (rises | falls), _all(2), _only(here != _all(_NONE), _all(1)))
    _streak(totals, _LONGEST_RUN, goes_on, fresh)


@inline
def _count_keypad(window: Bytes, place: int, sums: Bytes) -> None:
    earlier, before, here = _at(window, place - 2), _at(window, place - 1), _at(window, place)
    (x0, y0), (x1, y1), (x2, y2) = _key(earlier), _key(before), _key(here)
    across, down = _distance(x1, x2), _distance(y1, y2)
    moves = _complete(before, here) & (before != here)
    _add(sums, _KEY_DISTANCE, moves, across + down)
    _count(sums, _KEY_NEIGHBOURS, moves & ((across | down) == _all(1)))
    straight = (x0 + x2 == x1 + x1) & (y0 + y2 == y1 + y1)
    _count(sums, _KEY_LINES, moves & straight & (earlier != _all(_NONE)))


@inline
def _summarise_counts(totals: Totals, longest: int, entropy: Floats, row: int) -> None:
    """Work out `distinct` and the entropy from the counts of the digits.

    With f(n) = n log n, length × entropy is f(length) − Σ f(count). Each f is summed from its steps
    f(n) − f(n − 1), which avoids a table lookup in every lane.
    """
    one = simd.convert(_all(1), totals)
    common = _digits_with(totals, one)
    _put(totals, _DISTINCT, common)
    length, level, below = _at(totals, _LENGTH), one, 0.0
    bits = simd.splat(0.0, LANES)
    for n in range(2, longest + 1):
        level, height = level + one, _N_LOG_N[n] if n < _N_LOG_N.size else n * math.log2(n)
        if simd.bits(common >= one):
            common = _digits_with(totals, level)
        rising = simd.convert(length >= level, totals) - common
        bits += simd.convert(rising, np.float64) * simd.splat(height - below, LANES)
        below = height
    length = simd.larger(length, one)
    simd.store(entropy, row, bits / simd.convert(length, np.float64))


@inline
def _digits_with(totals: Totals, at_least: Vector) -> Vector:
    found = at_least - at_least
    for digit in range(10):
        found += simd.convert(_at(totals, _COUNTS + digit) >= at_least, totals)
    return found


@inline
def _key(digit: Vector) -> tuple[Vector, Vector]:
    """The column and row on a telephone's keypad, where 0 is below 8."""
    key = simd.select(digit == _all(0), _all(10), digit - _all(1))
    row = _only(key > _all(2), _all(1)) + _only(key > _all(5), _all(1))
    row += _only(key > _all(8), _all(1))
    return key - row - row - row, row


@inline
def _streak(totals: Totals, feature: int, goes_on: Vector, fresh: Vector) -> None:
    """Lengthen the streak where it goes on, begin it at `fresh` elsewhere, and keep the longest."""
    longer = _at(totals, feature + _TO_STREAK) + simd.convert(_all(1), totals)
    streak, best = simd.select(goes_on, longer, simd.convert(fresh, totals)), _at(totals, feature)
    _put(totals, feature + _TO_STREAK, streak)
    _put(totals, feature, simd.larger(streak, best))


@inline
def _count(sums: Bytes, feature: int, where: Vector) -> None:
    _add(sums, feature, where, _all(1))


@inline
def _add(sums: Bytes, feature: int, where: Vector, amount: Vector) -> None:
    _put(sums, feature, _at(sums, feature) + _only(where, amount))


@inline
def _complete(first: Vector, last: Vector) -> Vector:
    return (first | last) != _all(_NONE)


@inline
def _distance(a: Vector, b: Vector) -> Vector:
    return simd.select(a > b, a - b, b - a)


@inline
def _only(where: Vector, values: Vector) -> Vector:
    return simd.select(where, values, _all(0))


@inline
def _fill(array: Bytes | Totals, vector: Vector) -> None:
    for index in range(array.size // LANES):
        _put(array, index, vector)


@inline
def _at(array: Bytes | Totals, index: int) -> Vector:
    return simd.load(array, index * LANES, LANES)


@inline
def _put(array: Bytes | Totals, index: int, vector: Vector) -> None:
    simd.store(array, index * LANES, vector)


@inline
def _all(value: int) -> Vector:
    return simd.splat(np.uint8(value), LANES)
