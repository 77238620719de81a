"""Code each value for the sweep by its rank: the number of its column's cuts that lie below it.

A code is one byte. So a column has one plane of codes for every 255 of its cuts, and each plane
holds the rank among its own cuts.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Integers
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.words import signed

Counts = Array1D[np.int32]

CUTS_PER_PLANE = 255
LOWEST_CODE = -128  # AVX2 compares signed bytes only.
WINDOW = 4  # cuts that a value is compared with at once
BUCKETS_PER_CUT = 8


class Codebook(NamedTuple):
    """The sorted cuts, with a table of buckets that leads from a value to the cuts near it."""

    cuts: Floats  # each column's in rising order, and then WINDOW infinities
    first_cut: Integers  # where each column's begin, and then where the last one's end
    first_plane: Integers  # likewise
    below: Counts  # BUCKETS_PER_CUT for each of `cuts`: the cuts in lower buckets


class _Buckets(NamedTuple):
    """A map from values to buckets that keeps their order. It is logarithmic in the tails."""

    centre: float
    spread: float
    shift: int
    first: int
    last: int


@lean_kernel
def fill_buckets(book: Codebook) -> None:
    """Fill in `below`, from zeros. A value's rank lies between its bucket's entry and the next."""
    for column in range(book.first_cut.size - 1):
        cuts, below = _column_tables(book, column)
        buckets = _buckets(cuts)
        for i in range(cuts.size - WINDOW):
            below[_bucket(buckets, cuts[i]) + 1] += 1
        for bucket in range(1, below.size):
            below[bucket] += below[bucket - 1]


@inline
def encode(
    book: Codebook, column: int, values: Floats, ranks: Counts, codes: Array2D[np.int8], at: int
) -> None:
    """Write one column's planes of `codes[plane, at + row]`. `ranks` is room to work in."""
    cuts, below = _column_tables(book, column)
    if cuts.size > WINDOW:
        _look_up_ranks(cuts, below, values, ranks)
    for plane in range(book.first_plane[column], book.first_plane[column + 1]):
        skipped, out = (plane - book.first_plane[column]) * CUTS_PER_PLANE, codes[plane, at:]
        for row in range(values.size):
            rank = max(np.int32(ranks[row] - skipped), np.int32(0))
            out[row] = min(rank, np.int32(CUTS_PER_PLANE)) + LOWEST_CODE


@inline
def _look_up_ranks(cuts: Floats, below: Counts, values: Floats, out: Counts) -> None:
    buckets = _buckets(cuts)
    for row in range(values.size):
        out[row] = _bucket(buckets, values[row])
    for row in range(values.size):
        value, bucket = values[row], np.uint32(out[row])
        rank = np.uint32(below[bucket])
        passed = simd.lowest_bit(
            ~simd.bits(simd.load(cuts, rank, WINDOW) < simd.splat(value, WINDOW))
        )
        out[row] = rank + passed
        if passed == WINDOW:
            out[row] = _search(cuts, signed(rank) + WINDOW, below[bucket + 1], value)


@inline
def _column_tables(book: Codebook, column: int) -> tuple[Floats, Counts]:
    start, stop = book.first_cut[column], book.first_cut[column + 1]
    return book.cuts[start:stop], book.below[start * BUCKETS_PER_CUT : stop * BUCKETS_PER_CUT]


@inline
def _buckets(cuts: Floats) -> _Buckets:
    last = max(cuts.size - WINDOW - 1, 0)
    centre, spread = cuts[last // 2], cuts[last - last // 4] - cuts[last // 4]
    lowest, highest = _key(centre, spread, cuts[0]), _key(centre, spread, cuts[last])
    count = cuts.size * BUCKETS_PER_CUT - 2
    # This is the least shift that fits the cuts into the buckets. Halving avoids an overflow.
    shift = 65 - simd.leading_zeros(((highest >> 1) - (lowest >> 1)) // (count - 1) | 1)
    return _Buckets(centre, spread, shift, lowest >> shift, count)


@inline
def _key(centre: float, spread: float, value: float) -> int:
    """Return an integer that rises with the value, by the same amount for each doubling."""
    distance = np.float64(abs(value - centre) + spread).view(np.int64)
    size = signed(distance - np.float64(spread).view(np.int64))
    return -size if value < centre else size


@inline
def _bucket(buckets: _Buckets, value: float) -> int:
    key = _key(buckets.centre, buckets.spread, value)
    return min(max((key >> buckets.shift) - buckets.first, 0), buckets.last)


@inline
def _search(cuts: Floats, start: int, stop: int, value: float) -> int:
    """Bisect for the first cut from `start` on that is not below the value, or else `stop`."""
    size = stop - start + 1
    while size > 1:
        half = size >> 1
        start += half * (cuts[np.uint64(start + half - 1)] < value)
        size -= half
    return start
