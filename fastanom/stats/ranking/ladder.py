"""Counting unsorted scores against sorted ones."""

from collections.abc import Iterable

import numpy as np

from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.ranking import WINDOW, Ladder, count_slots, index_rungs, tally_sorted
from fastanom.kernels.sorting import sort


def distinct(parts: Iterable[Floats]) -> tuple[Floats, Integers]:
    """The distinct values of all parts, rising, and how often each occurs."""
    values = np.concatenate([np.empty(0), *map(np.copy, parts)])
    sort(values)
    counts = np.empty(len(values), np.int64)
    size = tally_sorted(values, counts)
    return values[:size], counts[:size]


def ladder_of(rungs: Floats) -> Ladder:
    """The grid spans all but the outermost rungs. It affects the speed only."""
    edge = len(rungs) // 256  # Fewer at the low end, where most normal rows lie.
    places = [min(edge, WINDOW // 2), len(rungs) // 2, -1 - edge]
    spanned = rungs[places] if len(rungs) else np.zeros(3)
    low, middle, high = spanned.clip(-1e300, 1e300).tolist()
    origin = low - (middle - low) / 8
    lowest, highest = np.abs([low - origin, high - origin]).view(np.int64).tolist()
    cell_bits = max(len(rungs).bit_length(), 10)
    shift = max((highest - lowest).bit_length() - cell_bits, 0)
    first_rung = np.empty(((highest - lowest) >> shift) + 2, np.uint32)
    ladder = Ladder(np.append(rungs, np.full(WINDOW, np.nan)), first_rung, origin, lowest, shift)
    index_rungs(ladder)
    return ladder


def slot_count(ladder: Ladder) -> int:
    return 2 * (len(ladder.rungs) - WINDOW) + 1


def count_by_slot(ladder: Ladder, parts: Iterable[Floats]) -> Integers:
    counts = np.zeros(slot_count(ladder), np.int64)
    for scores in parts:
        count_slots(ladder, scores, counts)
    return counts
