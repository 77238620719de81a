"""The best cut of one column in one node, by Gini impurity (Breiman et al., 1984).

A side with weight w[k] in class k has the purity sum(w²) / sum(w). The cut that leaves the least
impurity is the one whose two sides have the greatest purity together.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Array1D, Array2D, Integers
from fastanom.kernels.compile import helper, inline
from fastanom.kernels.words import signed

# A drawn row in one word: its position in the high half, then its class, then its weight.
# For sorting, the rank of its value takes the place of its position.
Draws = Array1D[np.uint64]

TALLY_SIZE = 2**13
_HALF, _QUARTER = np.uint64(32), np.uint64(16)
_LOW_HALF, _LOW_QUARTER = np.uint64(2**32 - 1), np.uint64(2**16 - 1)
_FEW = 24  # rows that are quicker to sort by insertion than by radix
_MOST_DIGIT_BITS = 11


class Column(NamedTuple):
    """Where one column's ranks lie. Columns share words, so that more of them stay in the cache."""

    words: Array2D[np.uint64]  # [row, word]
    word: np.uint64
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


class Scratch(NamedTuple):
    totals: Integers  # the node's weight in each class
    passed: Integers  # the same, left of the cut in hand
    tally: Integers  # TALLY_SIZE zeros between calls
    keys: Draws
    spare: Draws


@inline
def pack(position: int, label: int, weight: int) -> np.uint64:
    return np.uint64(position) << _HALF | np.uint64(label) << _QUARTER | np.uint64(weight)


@inline
def rank_of(draw: np.uint64, column: Column) -> np.uint64:
    return column.words[draw >> _HALF, column.word] >> column.shift & column.mask


@inline
def class_of(draw: np.uint64) -> np.uint64:
    return draw >> _QUARTER & _LOW_QUARTER


@inline
def weight_of(draw: np.uint64) -> int:
    return signed(draw & _LOW_QUARTER)


@inline
def cut_by_tally(column: Column, draws: Draws, node: Node, scratch: Scratch) -> Cut:
    """For a column with few distinct values: count each class at each value."""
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
def cut_by_sorting(column: Column, draws: Draws, node: Node, scratch: Scratch) -> Cut:
    keys, totals, passed = scratch.keys, scratch.totals, scratch.passed
    lowest, highest = np.uint64(2**32), np.uint64(0)
    for i in range(node.rows):
        rank = rank_of(draws[i], column)
        keys[i] = rank << _HALF | draws[i] & _LOW_HALF
        lowest, highest = min(lowest, rank), max(highest, rank)
    best = Cut(0.0, 0, 0)
    if lowest == highest:
        return best
    if node.rows <= _FEW:
        _insertion_sort(keys, node.rows)
    else:
        _radix_sort(keys, node.rows, lowest, highest, scratch.spare, scratch.tally)
    for i in range(passed.size):
        passed[i] = 0
    weight = squares = products = 0
    for i in range(node.rows - 1):
        label, more = class_of(keys[i]), weight_of(keys[i])
        squares += more * (2 * passed[label] + more)
        products += more * totals[label]
        passed[label] += more
        weight += more
        below, above = signed(keys[i] >> _HALF), signed(keys[i + 1] >> _HALF)
        purity = _purity(node, i + 1, weight, squares, products)
        if (below != above) & (purity > best.purity):
            best = Cut(purity, below, above)
    return best


@inline
def _purity(node: Node, rows: int, weight: int, squares: int, products: int) -> float:
    """From the left side's sums. `products` sums its weight times the node's, class by class."""
    left, right = float(weight), float(node.weight - weight)
    purity = (squares * right + (node.squares - 2 * products + squares) * left) / (left * right)
    return purity if min(rows, node.rows - rows) >= node.least_rows else 0.0


@inline
def _insertion_sort(keys: Draws, count: int) -> None:
    """Each key meets all before it, so that no branch depends on their order."""
    for i in range(1, count):
        key = keys[i]
        for j in range(i):
            key, keys[j] = max(key, keys[j]), min(key, keys[j])
        keys[i] = key


@helper
def _radix_sort(
    keys: Draws, count: int, lowest: np.uint64, highest: np.uint64, spare: Draws, tally: Integers
) -> None:
    """By rank, lowest digit first, with digits of about as many values as there are keys."""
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
    length = 0
    while value >> length:
        length += 1
    return length
