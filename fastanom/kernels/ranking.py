"""Ranking metrics that sort only the anomalies' scores, and count the other scores between them."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Floats, Input1D, Integers
from fastanom.kernels.compile import helper, inline, kernel

Values = Input1D[np.float64]

WINDOW = 8  # levels that are compared at once
_TILE = 256


@kernel
def split_classes(labels: Values, scores: Values, out: Floats) -> tuple[int, int, int]:
    """Put the negatives' scores at the front of `out` and the positives' at its back.

    Returns how many there are of each, and how many rows have no score.
    `out` must have room for every row.
    """
    front, back, unscored = 0, out.size - 1, 0
    for first in range(0, scores.size, 16):
        if first + 16 <= scores.size:
            values = simd.load(scores, first, 16)
            negative = simd.load(labels, first, 16) == simd.splat(0.0, 16)
            if simd.bits(negative & (values == values)) == 2**16 - 1:
                simd.store(out, front, values)
                front += 16
                continue
        for row in range(first, min(first + 16, scores.size)):
            label, score = labels[np.uint64(row)], scores[np.uint64(row)]
            scored = score == score
            out[np.uint64(front)] = out[np.uint64(back)] = score
            front += scored & (label == 0)
            back -= scored & (label == 1)
            unscored += not scored
    return front, out.size - 1 - back, unscored


class ScoreIndex(NamedTuple):
    """Distinct scores in rising order, called levels, with a table to find a score's place.

    A score falls in slot 2i + 1 if it equals level i, and in slot 2i if it lies between that level
    and the one before. The table's cells are logarithmic in `score - origin`, as the bits of a
    float are.
    """

    levels: Floats  # followed by WINDOW NaNs
    first_level: Array1D[np.uint32]  # in each cell of the table, and then the level count
    origin: float
    lowest_bits: int
    shift: int


@kernel
def fill_index(index: ScoreIndex) -> None:
    """Fill in `first_level` from the levels."""
    levels, first_level = index.levels[:-WINDOW], index.first_level
    first_level[:] = 0
    for level in range(levels.size):
        first_level[_cell(index, levels[level]) + np.uint32(1)] += 1
    total = 0
    for cell in range(first_level.size):
        total += first_level[cell]
        first_level[cell] = total


@kernel
def count_slots(index: ScoreIndex, scores: Values, counts: Integers) -> None:
    """Add each score to the count of its slot."""
    slots = np.empty(_TILE, np.uint32)
    for first in range(0, scores.size, _TILE):
        tile = scores[first : first + _TILE]
        _find_slots(index, tile, slots)
        for i in range(tile.size):
            counts[slots[i]] += 1


@kernel
def group_by_slot(index: ScoreIndex, scores: Values, out: Floats, starts: Integers) -> None:
    """Copy the scores in order of their slots. `starts` gets each slot's start, then the end."""
    slots = np.empty(scores.size, np.uint32)
    ends = np.zeros(starts.size, np.int64)
    for first in range(0, scores.size, _TILE):
        _find_slots(index, scores[first : first + _TILE], slots[first:])
    for i in range(scores.size):
        ends[slots[i]] += 1
    total = 0
    for slot in range(starts.size):
        starts[slot], ends[slot], total = total, total, total + ends[slot]
    for i in range(scores.size):
        out[np.uint64(ends[slots[i]])] = scores[i]
        ends[slots[i]] += 1


@helper
def _find_slots(index: ScoreIndex, scores: Values, slots: Array1D[np.uint32]) -> None:
    levels, first_level = index.levels, index.first_level
    for i in range(scores.size):  # On its own, this loop is vectorised.
        slots[i] = _cell(index, scores[i])
    for i in range(scores.size):
        level = np.uint64(first_level[slots[i]])
        left = np.uint64(first_level[slots[i] + np.uint32(1)]) - level
        while left > np.uint64(WINDOW):
            half = left >> np.uint64(1)
            level += half * np.uint64(levels[level + half] < scores[i])
            left -= half
        lower = simd.load(levels, level, WINDOW) < simd.splat(scores[i], WINDOW)
        level += np.uint64(simd.count(lower))
        slots[i] = level + level + np.uint64(levels[level] == scores[i])


@inline
def _cell(index: ScoreIndex, score: float) -> np.uint32:
    bits = max(int(np.float64(score - index.origin).view(np.int64)), index.lowest_bits)
    return np.uint32(min((bits - index.lowest_bits) >> index.shift, index.first_level.size - 2))


@kernel
def tally_sorted(values: Floats, counts: Integers) -> int:
    """Move the distinct values to the front, count each, and return how many there are."""
    place = count = 0
    for i in range(values.size):
        value = values[i]
        last = i + 1 == values.size or values[i + 1] != value
        count += 1
        values[np.uint64(place)], counts[np.uint64(place)] = value, count
        place += last
        count *= not last
    return place


class Band(NamedTuple):
    """The counts of the rows whose scores lie in one range."""

    levels: Floats  # the positives' distinct scores, rising
    positives: Integers  # on each level
    negatives: Integers  # in each slot
    positives_from: int  # the count in this band and all higher ones
    negatives_from: int


@kernel
def sweep(band: Band, review_cost: float, miss_cost: float) -> tuple[int, float, float, float]:
    """Try each level in turn as the lowest score to flag.

    Returns four figures. The first is twice the number of pairs in which a negative outranks one of
    the band's positives, where a tie counts half. The others are the sum of those positives'
    precisions, the lowest cost relative to flagging nothing, and the highest level with that cost.
    """
    inversions, precisions, lowest, cheapest = 0, 0.0, np.inf, np.nan
    caught, false_alarms = band.positives_from, band.negatives_from
    for i in range(band.levels.size):
        found, tied = band.positives[i], band.negatives[2 * i + 1]
        false_alarms -= band.negatives[2 * i]
        inversions += found * (2 * false_alarms - tied)
        precisions += found * (caught / (caught + false_alarms))
        cost = (caught + false_alarms) * review_cost - caught * miss_cost
        if cost <= lowest and band.levels[i] > -np.inf:  # No threshold lies below -inf.
            lowest, cheapest = cost, band.levels[i]
        caught, false_alarms = caught - found, false_alarms - tied
    return inversions, precisions, lowest, cheapest
