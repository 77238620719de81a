"""Find the best cut of one column in one node, by Gini impurity (Breiman et al., 1984).

A side with weight w[k] in class k has the purity sum(w²) / sum(w). The cut that leaves the least
impurity is the one whose two sides have the greatest purity together.

A large node first counts its classes in intervals of values. That bounds the purity of every cut
within each interval, and only the few intervals that may hold the best cut are then sorted.
"""

import math
from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Array1D, Floats, Integers
from fastanom.kernels.chance import random_fraction
from fastanom.kernels.compile import helper, inline
from fastanom.kernels.simd import leading_zeros
from fastanom.kernels.words import signed, unsigned

# A drawn row in one word: its position in the high half, then its class, then its weight.
# For sorting, the rank of its value takes the place of its position.
Draws = Array1D[np.uint64]

TALLY_SIZE = 2**13
_HALF, _QUARTER = np.uint64(32), np.uint64(16)
_LOW_HALF, _LOW_QUARTER = np.uint64(2**32 - 1), np.uint64(2**16 - 1)
_FEWEST_INTERVALS = 14  # A node with room for fewer is sorted whole.
_MOST_DIGIT_BITS = 11
DIGITS = 2**_MOST_DIGIT_BITS
_ROWS_PER_CELL = 3  # With fewer, counting takes longer than the sorting that it saves.


class PackedColumn(NamedTuple):
    """Where one column's ranks lie. Columns share words, so that more of them stay in the cache."""

    words: Array1D[np.uint64]  # of each row
    shift: np.uint64
    mask: np.uint64


class Cut(NamedTuple):
    purity: float  # 0 where there is no cut to make
    below: int  # the ranks on its two sides
    above: int


class Node(NamedTuple):
    rows: int
    weight: int
    squares: int  # the sum of each class's squared weight
    least_rows: int  # on either side of a cut


class _Intervals(NamedTuple):
    """A node's range of ranks in equal parts. The lowest rank, often a tied 0, has its own."""

    base: np.uint64
    shift: np.uint64
    number: int


class SplitScratch(NamedTuple):
    totals: Integers  # the node's weight in each class
    passed: Integers  # the same, left of the current cut
    tally: Integers  # TALLY_SIZE zeros between calls
    bounds: Floats  # of the purity in each interval of values; TALLY_SIZE of them
    digits: Integers  # DIGITS zeros between calls
    keys: Draws
    spare: Draws


@inline
def pack(position: int, label: int, weight: int) -> np.uint64:
    return np.uint64(position) << _HALF | np.uint64(label) << _QUARTER | np.uint64(weight)


@inline
def position_of(draw: np.uint64) -> np.uint64:
    return draw >> _HALF


@inline
def rank_of(draw: np.uint64, column: PackedColumn) -> np.uint64:
    return column.words[position_of(draw)] >> column.shift & column.mask


@inline
def class_of(draw: np.uint64) -> np.uint64:
    return draw >> _QUARTER & _LOW_QUARTER


@inline
def weight_of(draw: np.uint64) -> int:
    return signed(draw & _LOW_QUARTER)


@inline
def cut_by_tally(column: PackedColumn, draws: Draws, node: Node, scratch: SplitScratch) -> Cut:
    """Find the best cut of a column with few distinct values, by counting each class at each."""
    tally, totals, passed = scratch.tally, scratch.totals, scratch.passed
    classes = np.uint64(totals.size)
    for i in range(node.rows):
        first_cell = rank_of(draws[i], column) * classes
        tally[first_cell + class_of(draws[i])] += 2**32 + weight_of(draws[i])  # rows, weight
    best, previous = Cut(0.0, 0, 0), 0
    rows = weight = squares = products = rank = 0
    while rows < node.rows:
        purity, before = _purity(node, rows, weight, squares, products), rows
        squares = products = 0
        for label in range(totals.size):
            cell = np.uint64(rank * totals.size + label)
            count, tally[cell] = tally[cell], 0
            rows, weight = rows + (count >> 32), weight + (count & 2**32 - 1)
            passed[label] = (passed[label] if rank else 0) + (count & 2**32 - 1)
            squares += passed[label] * passed[label]
            products += passed[label] * totals[label]
        if (rows > before) & (purity > best.purity):
            best = Cut(purity, previous, rank)
        previous = rank if rows > before else previous
        rank += 1
    return best


@inline
def cut_by_sorting(
    column: PackedColumn, draws: Draws, node: Node, scratch: SplitScratch, best: Cut
) -> Cut:
    """Return the column's best cut if that beats `best`, and else `best`."""
    keys, totals, passed = scratch.keys, scratch.totals, scratch.passed
    lowest, highest = _fill_keys(column, draws, keys)
    if lowest == highest:
        return best
    intervals = _intervals(lowest, highest, node.rows, totals.size)
    count = (
        _keep_candidates(intervals, node, scratch, best.purity)
        if intervals.number > 1
        else node.rows
    )
    if count > 1:
        _radix_sort(keys, count, lowest, highest, scratch.spare, scratch.digits)
    interval = rows = weight = squares = products = -1
    below = signed(lowest)
    for i in range(count):
        if signed(_interval_of(keys[i], intervals)) != interval:
            interval = signed(_interval_of(keys[i], intervals))
            rows, weight, squares, products = _pass_intervals(interval, scratch)
        above, purity = signed(keys[i] >> _HALF), _purity(node, rows, weight, squares, products)
        if (below != above) & (purity > best.purity):
            best = Cut(purity, below, above)
        label, more = class_of(keys[i]), weight_of(keys[i])
        squares += more * (2 * passed[label] + more)
        products += more * totals[label]
        passed[label] += more
        rows, weight, below = rows + 1, weight + more, above
    for cell in range((intervals.number + 1) * totals.size if intervals.number > 1 else 0):
        scratch.tally[cell] = 0
    return best


@inline
def cut_at_random(
    column: PackedColumn,
    levels: Floats,
    draws: Draws,
    node: Node,
    scratch: SplitScratch,
    chance: np.uint64,
) -> Cut:
    """Rate one random cut of a column with these distinct values, for two classes.

    Half of the cuts are uniform over the node's ranks, which suits a crowded range. The others are
    uniform over its values, which soon sets far ones apart.
    """
    keys, totals = scratch.keys, scratch.totals
    lowest, highest = _fill_keys(column, draws[: node.rows], keys)
    fraction = random_fraction(chance, 0)
    below = signed(lowest) + int(fraction * signed(highest - lowest))
    if random_fraction(chance, 1) < 0.5:
        value = levels[lowest] * (1 - fraction) + levels[highest] * fraction
        below = np.searchsorted(levels, value, "right") - 1
    rows = weight = ones = 0
    for i in range(node.rows):
        goes_left = signed(keys[i] >> _HALF) <= below
        more = weight_of(keys[i]) * goes_left
        rows, weight = rows + goes_left, weight + more
        ones += more * signed(class_of(keys[i]))
    zeros = weight - ones
    squares, products = zeros * zeros + ones * ones, zeros * totals[0] + ones * totals[1]
    return Cut(_purity(node, rows, weight, squares, products), below, below + 1)


@inline
def _fill_keys(column: PackedColumn, draws: Draws, keys: Draws) -> tuple[np.uint64, np.uint64]:
    """Copy the draws with ranks in place of positions. Return the lowest and the highest rank."""
    lowest, highest = np.uint64(2**32), np.uint64(0)
    for i in range(draws.size):
        rank = rank_of(draws[i], column)
        keys[i] = rank << _HALF | draws[i] & _LOW_HALF
        lowest, highest = min(lowest, rank), max(highest, rank)
    return lowest, highest


@inline
def _intervals(lowest: np.uint64, highest: np.uint64, rows: int, classes: int) -> _Intervals:
    most = min(int(4 * math.sqrt(rows)), min(rows // _ROWS_PER_CELL, TALLY_SIZE) // classes - 2)
    if most < _FEWEST_INTERVALS:
        return _Intervals(np.uint64(0), np.uint64(63), 1)
    bits = _bit_length(signed(highest - lowest) // most)
    base = signed(lowest) + 1 - (1 << bits)
    return _Intervals(
        np.uint64(base << 32), np.uint64(32 + bits), (signed(highest) - base >> bits) + 1
    )


@inline
def _interval_of(key: np.uint64, intervals: _Intervals) -> np.uint64:
    return key - intervals.base >> intervals.shift


@inline
def _keep_candidates(intervals: _Intervals, node: Node, scratch: SplitScratch, floor: float) -> int:
    """Keep only the keys of the intervals that may hold or border the best cut, and count them.

    The tally is left holding the rows and the weight of each class before each interval.
    """
    keys, tally, classes = scratch.keys, scratch.tally, scratch.totals.size
    for i in range(node.rows):
        first_cell = (_interval_of(keys[i], intervals) + np.uint64(1)) * np.uint64(classes)
        tally[first_cell + class_of(keys[i])] += 2**32 + weight_of(keys[i])
    for interval in range(intervals.number):
        rows, weight, squares, products = _pass_intervals(interval, scratch)
        floor = max(floor, _purity(node, rows, weight, squares, products))
        scratch.bounds[interval] = _bound(interval, weight, node, scratch)
        for cell in range(unsigned(interval * classes), unsigned((interval + 1) * classes)):
            tally[cell + unsigned(classes)] += tally[cell]
    scratch.bounds[0] = -1.0  # There is no cut within it.
    count, floor = np.uint64(0), floor * (1 - 1e-12)  # Rounding must not drop the best.
    for i in range(node.rows):
        keys[count] = key = keys[i]
        count += np.uint64(scratch.bounds[_interval_of(key, intervals)] >= floor)
    return signed(count)


@inline
def _pass_intervals(intervals: int, scratch: SplitScratch) -> tuple[int, int, int, int]:
    """Put the first intervals on the left of the cut, and return the sums that `_purity` takes."""
    counts = squares = products = 0
    for label in range(scratch.totals.size):
        count = scratch.tally[unsigned(intervals * scratch.totals.size + label)]
        scratch.passed[label] = weight = count & 2**32 - 1
        counts, squares = counts + count, squares + weight * weight
        products += weight * scratch.totals[label]
    return counts >> 32, counts & 2**32 - 1, squares, products


@inline
def _bound(interval: int, left: int, node: Node, scratch: SplitScratch) -> float:
    """Return an upper bound on the purity of any cut in or beside the interval.

    If each class's weight on the left is d[k] above its proportional share, a cut adds sum(d²) × (1
    / left + 1 / right) to the node's purity.
    """
    classes, whole, more, squares = scratch.totals.size, float(node.weight), 0, 0.0
    cells = scratch.tally[unsigned((interval + 1) * classes) :]
    for label in range(classes):
        more += cells[label] & 2**32 - 1
    for label in range(classes):
        share, own = scratch.totals[label] * (1 / whole), cells[label] & 2**32 - 1
        surplus = scratch.passed[label] - left * share
        squares += max(surplus + own * (1 - share), (more - own) * share - surplus) ** 2
    sides = min(left * (whole - left), (left + more) * (whole - left - more))
    return node.squares / whole + squares * whole / sides


@inline
def _purity(node: Node, rows: int, weight: int, squares: int, products: int) -> float:
    """Work out a cut's purity from the sums of its left side.

    `products` sums, over the classes, the weight on the left times the weight in the node.
    """
    left, right = float(weight), float(node.weight - weight)
    purity = (squares * right + (node.squares - 2 * products + squares) * left) / (left * right)
    return purity if min(rows, node.rows - rows) >= node.least_rows else 0.0


@helper
def _radix_sort(
    keys: Draws, count: int, lowest: np.uint64, highest: np.uint64, spare: Draws, tally: Integers
) -> None:
    """Sort the keys by rank, lowest digit first. A digit has about as many values as the keys."""
    bits = _bit_length(signed(highest - lowest))
    passes = -(-bits // min(_bit_length(count), _MOST_DIGIT_BITS))
    digit_bits = -(-bits // passes)
    base, mask = lowest << _HALF, np.uint64((1 << digit_bits) - 1)
    source, target = keys, spare
    for done in range(passes):
        shift = np.uint64(32 + done * digit_bits)
        for i in range(count):
            tally[source[i] - base >> shift & mask] += 1
        start = 0
        for digit in range(1 << digit_bits):
            tally[digit], start = start, start + tally[digit]
        for i in range(count):
            digit = source[i] - base >> shift & mask
            target[np.uint64(tally[digit])] = source[i]
            tally[digit] += 1
        for digit in range(1 << digit_bits):
            tally[digit] = 0
        source, target = target, source
    for i in range(count if passes % 2 else 0):
        keys[i] = spare[i]


@inline
def _bit_length(value: int) -> int:
    return 64 - leading_zeros(value)
