"""The two radius searches of DBSCAN. Neither stores a neighbourhood."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Flags, Integers
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.neighbours import walk
from fastanom.kernels.neighbours.distances import distance
from fastanom.kernels.neighbours.tree import LEAF, Branch, Tree, branch_of, children, rows_under
from fastanom.kernels.neighbours.walk import HOME, Packet, Queries
from fastanom.kernels.words import first_bits, pop_bit, signed, unsigned


class Sets(NamedTuple):
    """Disjoint sets of rows, which all threads join at once (Anderson and Woll, 1991).

    A parent never comes after its child. So whatever the order of the joins, a set's root is its
    first row.
    """

    parent: Array1D[np.int32]
    united: Flags  # for each node: all its rows are known to be in one set


@lean_kernel
def find_cliques(tree: Tree, bound: float, sets: Sets) -> None:
    """Start the sets: one for each branch whose rows are all within the bound of each other."""
    node = 0
    while node < sets.united.size:
        branch = branch_of(node, tree.rows)
        start, stop = rows_under(branch, tree.rows)
        if distance(tree.nodes.low, node, tree.nodes.high, node, tree.manhattan) <= bound:
            last = node + 2 * (branch.stop - branch.first) - 1
            sets.parent[start:stop], sets.united[node:last], node = start, True, last
        else:
            node += 1


@lean_kernel
def count_within(
    tree: Tree, packet: Packet, queries: Queries, bound: float, enough: int, out: Integers
) -> None:
    """Count the rows within the bound of each query, copies included, and stop at `enough`."""
    for start in range(0, queries.rows.shape[0], LEAF):
        count = walk.begin(tree, packet, queries, start, bound, enough)
        for lane in range(count):
            out[start + lane] = 0
        wanting = first_bits(count)
        branch, lanes = walk.next_branch(packet)
        while lanes and wanting:
            lanes = walk.enter(tree, packet, queries.rows, branch, lanes & wanting)
            while lanes:
                lane, lanes = pop_bit(lanes)
                hits, found = packet.hits[lane], out[start + lane]
                while hits and found < enough:
                    row, hits = pop_bit(hits)
                    row += branch.first * LEAF
                    reduced = distance(queries.rows, start + lane, tree.rows, row, tree.manhattan)
                    found += tree.copies[unsigned(row)] * (reduced <= bound)
                out[start + lane] = min(found, enough)
                wanting &= ~(signed(found >= enough) << lane)
            branch, lanes = walk.next_branch(packet)


@lean_kernel
def link_within(tree: Tree, packet: Packet, queries: Queries, bound: float, sets: Sets) -> None:
    """Join each query's set with those of the earlier rows within the bound.

    The queries are whole leaves of the tree. A branch that is already in a query's set is passed
    over, so the time does not grow with the bound.
    """
    parent = sets.parent
    for start in range(0, queries.rows.shape[0], LEAF):
        walk.begin(tree, packet, queries, start, bound, 4 * LEAF)
        home = queries.homes[start]
        branch, lanes = walk.next_branch(packet)
        while lanes:
            united = branch.first <= home and _is_united(sets, branch)
            if branch.first > home:
                lanes = 0
            elif united:
                lanes = _outside(parent, home * LEAF, lanes, _root(parent, branch.first * LEAF))
            lanes = walk.enter(tree, packet, queries.rows, branch, lanes)
            while lanes:
                lane, lanes = pop_bit(lanes)
                query = home * LEAF + lane
                root = _root(parent, query)
                hits = packet.hits[lane] & first_bits(query - branch.first * LEAF)
                hits &= ~_children(parent, branch.first * LEAF, root)
                while hits:
                    row, hits = pop_bit(hits)
                    row += branch.first * LEAF
                    if _root(parent, row) == root:
                        hits = 0 if united else hits
                    elif distance(tree.rows, query, tree.rows, row, tree.manhattan) <= bound:
                        root = _join(parent, root, row)
            branch, lanes = walk.next_branch(packet)


@lean_kernel
def flatten(parent: Array1D[np.int32], ranks: Array1D[np.int32]) -> None:
    """Make each row's parent its root, and each root's rank the lowest in its set."""
    for row in range(parent.size):
        root = unsigned(parent[unsigned(parent[row])])
        parent[row] = root
        if ranks[row] < ranks[root]:
            ranks[root] = ranks[row]


@inline
def _root(parent: Array1D[np.int32], row: int) -> int:
    above = signed(parent[unsigned(row)])
    while parent[unsigned(above)] != above:
        above = signed(parent[unsigned(above)])
        parent[unsigned(row)] = above  # Any ancestor will do, so a race here is harmless.
    return above


@inline
def _join(parent: Array1D[np.int32], one: int, two: int) -> int:
    while True:
        one, two = _root(parent, one), _root(parent, two)
        low, high = min(one, two), max(one, two)
        if low == high or simd.swap_if(parent, high, high, low):
            return low


@inline
def _outside(parent: Array1D[np.int32], start: int, lanes: int, root: int) -> int:
    """Bit i of `lanes` stands for row `start + i`. Clear those of the rows in the root's set."""
    others, lanes = 0, lanes & ~_children(parent, start, root)
    while lanes:
        lane, lanes = pop_bit(lanes)
        others |= signed(_root(parent, start + lane) != root) << lane
    return others


@inline
def _children(parent: Array1D[np.int32], start: int, root: int) -> int:
    """A bit for each row of a leaf whose parent is the root. A short last leaf gives none."""
    if start + LEAF > parent.size:
        return 0
    return signed(simd.bits(simd.load(parent, start, LEAF) == simd.splat(np.int32(root), LEAF)))


@inline
def _is_united(sets: Sets, branch: Branch) -> bool:
    if branch.node != HOME and sets.united[branch.node]:
        return True
    start = branch.first * LEAF
    root = _root(sets.parent, start)
    if branch.stop - branch.first > 1:
        left, right = children(branch)
        both = sets.united[left.node] and sets.united[right.node]
        united = both and _root(sets.parent, right.first * LEAF) == root
    else:
        united = not _outside(sets.parent, start, first_bits(sets.parent.size - start), root)
    if united and branch.node != HOME:
        sets.united[branch.node] = True
    return united
