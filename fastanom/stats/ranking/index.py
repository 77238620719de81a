"""Count unsorted scores between sorted ones, which are called levels."""

from collections.abc import Iterable

import numpy as np

from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.ranking import WINDOW, ScoreIndex, count_slots, fill_index, tally_sorted


def distinct(parts: Iterable[Floats]) -> tuple[Floats, Integers]:
    """Return the distinct values of all parts in rising order, and how often each occurs."""
    values = np.concatenate([np.empty(0), *map(np.copy, parts)])
    values.sort()
    counts = np.empty(len(values), np.int64)
    size = tally_sorted(values, counts)
    return values[:size], counts[:size]


def index_of(levels: Floats) -> ScoreIndex:
    """Index the levels. The table leaves out the outermost, or a few gross ones would use it up."""
    edge = len(levels) // 256  # The low end leaves out fewer, as most normal rows lie there.
    places = [min(edge, WINDOW // 2), len(levels) // 2, -1 - edge]
    spanned = levels[places] if len(levels) else np.zeros(3)
    low, middle, high = spanned.clip(-1e300, 1e300).tolist()
    origin = low - (middle - low) / 8
    lowest, highest = np.abs([low - origin, high - origin]).view(np.int64).tolist()
    cell_bits = max(len(levels).bit_length(), 10)
    shift = max((highest - lowest).bit_length() - cell_bits, 0)
    first_level = np.empty(((highest - lowest) >> shift) + 2, np.uint32)
    index = ScoreIndex(
        np.append(levels, np.full(WINDOW, np.nan)), first_level, origin, lowest, shift
    )
    fill_index(index)
    return index


def slot_count(index: ScoreIndex) -> int:
    return 2 * (len(index.levels) - WINDOW) + 1


def count_by_slot(index: ScoreIndex, parts: Iterable[Floats]) -> Integers:
    counts = np.zeros(slot_count(index), np.int64)
    for scores in parts:
        count_slots(index, scores, counts)
    return counts
