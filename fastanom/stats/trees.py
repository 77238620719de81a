"""The trees that both forests store, seen from Python. `kernels.forests.trees` has the format."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Integers
from fastanom.kernels.forests.trees import Trees, Words, field_bits

MAX_TREES = 100_000


class Fields(NamedTuple):
    column: Integers  # in a leaf, the number of columns
    left: Integers  # in a leaf, its own place
    rank: Integers  # of the cut; in a leaf, its number


def unpack(nodes: Words, width: int) -> Fields:
    bits = field_bits(width)
    column, left, low = (part.view(np.int64) for part in (nodes >> 2 * bits, nodes >> bits, nodes))
    return Fields(column, left & 2**bits - 1, np.where(column == width, low, ~low) & 2**bits - 1)


def offsets(sizes: ArrayLike) -> Integers:
    """Where runs of these sizes begin, and then where the last one ends."""
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


def check_trees(trees: Trees, width: int) -> Integers:
    """Every walk stays in its tree and ends in a leaf. Returns each tree's highest leaf number."""
    roots, nodes, cuts, first_cut = trees
    expect(2 <= roots.size <= MAX_TREES + 1, "its trees are too few or too many")
    expect(_are_offsets(roots, nodes.size), "its trees do not hold its nodes")
    expect(first_cut.size == width + 1 and _are_offsets(first_cut, cuts.size), "its cuts are amiss")
    counts, falls = np.diff(first_cut), np.flatnonzero(cuts[1:] < cuts[:-1]) + 1
    expect(np.isfinite(cuts).all() and np.isin(falls, first_cut).all(), "its cuts are out of order")
    expect(counts.max() < 2 ** min(field_bits(width), 30), "its cuts are too many")
    highest = []
    for root, end in pairwise(roots):
        column, left, rank = unpack(nodes[root:end], width)
        parents, leaves = np.flatnonzero(column < width), np.flatnonzero(column == width)
        expect(end - root == 2 * parents.size + 1 == 2 * leaves.size - 1, "a tree is misshapen")
        expect((rank[parents] < counts[column[parents]]).all(), "a node's cut is not there")
        expect((left[leaves] == leaves).all(), "a leaf leads elsewhere")
        paired = np.array_equal(np.sort(left[parents]), np.arange(1, end - root, 2))
        expect(paired and (left[parents] > parents).all(), "a tree is tangled")
        highest.append(rank[leaves].max())
    return np.array(highest)


def _are_offsets(starts: Integers, size: int) -> bool:
    return starts[0] == 0 and starts[-1] == size and bool((starts[:-1] <= starts[1:]).all())
