"""Walk the tree with a packet of up to LEAF queries, each in a vector lane of its own.

A node's box is thus tested against all of them at once, and a leaf is read once for all. A search
calls `begin`, then passes each branch from `next_branch` to `enter`, and measures the rows that
`enter` lets through. It calls `set_bound` whenever it can narrow a query's radius.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Integers, Matrix
from fastanom.kernels.compile import helper, inline
from fastanom.kernels.neighbours import distances
from fastanom.kernels.neighbours.tree import (
    LEAF,
    SKETCHED_COLUMNS,
    Branch,
    Tree,
    children,
    goes_left,
    leaf_count,
    sketch,
)
from fastanom.kernels.words import first_bits, pop_bit, signed, unsigned

HOME = -1  # replaces the node number of a query's own leaf, which is searched first
_ROUNDING = 1 + 1e-10  # covers the rounding of a sum over 100,000 columns, in any order
_UNDERFLOW = 1e-300
# The fine filter takes as long as so many exact distances to lay out a leaf, and to scan it once.
_HITS_PER_LEAF, _HITS_PER_SCAN = 32, 4
_MANHATTAN, _EUCLIDEAN = cast(tuple[bool, bool], (np.True_, np.False_))  # Numba types these once.
_DEPTH, _CREDIT, _GUIDE = range(3)  # the places in `Packet.state`


class Queries(NamedTuple):
    """Rows to search around, sorted by the leaf that each falls into."""

    rows: Matrix
    homes: Integers  # the leaf that each falls into


class Packet(NamedTuple):
    """One thread's workspace."""

    tile: Matrix  # [column, lane]
    sketch: Array2D[np.int32]  # [pair, lane], laid out like a leaf's
    leaf: Matrix  # [column, row]: the current leaf, for the fine filter
    fine_limits: Floats
    coarse_limits: Array1D[np.int32]
    homes: Integers
    hits: Integers  # for each lane, a bit for each row of the current leaf that may be within reach
    stack: Array2D[np.int64]  # branches to visit, each with its lanes
    state: Integers


@helper
def begin(tree: Tree, packet: Packet, queries: Queries, start: int, bound: float, k: int) -> int:
    """Load the queries from `start` on, and return how many. Each expects to find about k rows."""
    count, width = min(LEAF, queries.rows.shape[0] - start), tree.rows.shape[1]
    # Each row that the coarse filter lets through uses up credit. Where sketches cannot tell
    # near rows apart, the credit runs out, and the fine filter takes over.
    packet.state[_CREDIT] = LEAF * (2 * LEAF + 8 * k) if width >= SKETCHED_COLUMNS else -1
    packet.state[_DEPTH], packet.state[_GUIDE] = 0, start + count // 2
    _transpose(queries.rows, start, count, packet.tile)
    for lane in range(count):
        packet.homes[lane] = queries.homes[start + lane]
        set_bound(tree, packet, lane, bound)
        if _is_coarse(packet):
            out = packet.sketch[:, lane]
            out[-1] = sketch(tree.grid, queries.rows[start + lane], out)
    if tree.rows.shape[0]:
        lanes = first_bits(count)
        _push(packet, Branch(0, 0, leaf_count(tree.rows)), lanes)
        while lanes:
            home = packet.homes[simd.lowest_bit(lanes)]
            _push(packet, Branch(HOME, home, home + 1), lanes & _at_home(packet, home))
            lanes &= ~_at_home(packet, home)
    return count


@inline
def set_bound(tree: Tree, packet: Packet, lane: int, bound: float) -> None:
    """Let the lane skip all rows beyond this reduced distance."""
    limit = bound * _ROUNDING + _UNDERFLOW
    packet.fine_limits[unsigned(lane)] = limit
    if _is_coarse(packet):
        slack = 1.001 * tree.rows.shape[1]
        if tree.manhattan:
            steps = limit * tree.grid.per_unit + slack
        else:
            steps = (math.sqrt(limit) * tree.grid.per_unit + math.sqrt(slack)) ** 2
        packet.coarse_limits[unsigned(lane)] = np.int32(min(steps + 1, 2.0**31 - 1))


@inline
def next_branch(packet: Packet) -> tuple[Branch, int]:
    """Pop a branch, with the lanes that reached its parent. With no lanes, the walk is over."""
    depth = packet.state[_DEPTH] - 1
    if depth < 0:
        return Branch(0, 0, 0), 0
    packet.state[_DEPTH] = depth
    top, stack = unsigned(depth), packet.stack
    return Branch(stack[top, 0], stack[top, 1], stack[top, 2]), stack[top, 3]


@inline
def enter(tree: Tree, packet: Packet, queries: Matrix, branch: Branch, lanes: int) -> int:
    """Queue a node's children, or scan a leaf and return the lanes that have `hits` in it."""
    if tree.manhattan:  # A constant gives each metric inner loops of its own.
        return _enter(tree, packet, queries, branch, lanes, _MANHATTAN)
    return _enter(tree, packet, queries, branch, lanes, _EUCLIDEAN)


@inline
def _enter(
    tree: Tree, packet: Packet, queries: Matrix, branch: Branch, lanes: int, manhattan: bool
) -> int:
    is_leaf = branch.stop - branch.first == 1
    if branch.node != HOME:
        if is_leaf:
            lanes &= ~_at_home(packet, branch.first)
        if _is_coarse(packet):
            lanes = distances.coarse_box(
                tree.sketches, branch.node, packet.sketch, packet.coarse_limits, lanes, manhattan
            )
        else:
            lanes = distances.fine_box(
                tree.nodes, branch.node, packet.tile, packet.fine_limits, lanes, manhattan
            )
    if not lanes:
        return 0
    if is_leaf and _is_coarse(packet):
        return _scan_coarse(tree, packet, branch.first, lanes, manhattan)
    if is_leaf:
        return _scan_fine(tree, packet, branch.first, lanes, manhattan)
    near, far = children(branch)
    if not goes_left(tree.nodes, branch.node, queries, packet.state[_GUIDE]):
        near, far = far, near
    _push(packet, far, lanes)
    _push(packet, near, lanes)
    return 0


@inline
def _scan_fine(tree: Tree, packet: Packet, leaf: int, lanes: int, manhattan: bool) -> int:
    count = min(LEAF, tree.rows.shape[0] - leaf * LEAF)
    _transpose(tree.rows, leaf * LEAF, count, packet.leaf)
    found = 0
    while lanes:
        lane, lanes = pop_bit(lanes)
        limit = packet.fine_limits[unsigned(lane)]
        sums = distances.fine_rows(packet.leaf, packet.tile, lane, manhattan)
        hits = distances.within(sums, simd.splat(limit, LEAF))
        found |= _keep(packet, lane, hits & first_bits(count))
    return found


@inline
def _scan_coarse(tree: Tree, packet: Packet, leaf: int, lanes: int, manhattan: bool) -> int:
    present = first_bits(tree.rows.shape[0] - leaf * LEAF)
    found, credit = 0, _HITS_PER_LEAF + _HITS_PER_SCAN * simd.count_bits(lanes)
    while lanes:
        a, lanes = pop_bit(lanes)
        b, lanes = pop_bit(lanes or 1 << a)
        c, lanes = pop_bit(lanes or 1 << a)
        d, lanes = pop_bit(lanes or 1 << a)
        hits = distances.coarse_rows(
            tree.sketches.leaves[leaf], packet.sketch, packet.coarse_limits, (a, b, c, d), manhattan
        )
        found |= _keep(packet, a, hits[0] & present) | _keep(packet, b, hits[1] & present)
        found |= _keep(packet, c, hits[2] & present) | _keep(packet, d, hits[3] & present)
    lanes = found
    while lanes:
        lane, lanes = pop_bit(lanes)
        credit -= simd.count_bits(packet.hits[unsigned(lane)])
    packet.state[_CREDIT] += credit
    return found


@inline
def _keep(packet: Packet, lane: int, hits: int) -> int:
    packet.hits[unsigned(lane)] = hits
    return signed(hits != 0) << lane


@inline
def _is_coarse(packet: Packet) -> bool:
    return packet.state[_CREDIT] >= 0


@inline
def _at_home(packet: Packet, leaf: int) -> int:
    return signed(simd.bits(simd.load(packet.homes, 0, LEAF) == simd.splat(leaf, LEAF)))


@inline
def _push(packet: Packet, branch: Branch, lanes: int) -> None:
    top, stack = unsigned(packet.state[_DEPTH]), packet.stack
    stack[top, 0], stack[top, 1], stack[top, 2] = branch
    stack[top, 3] = lanes
    packet.state[_DEPTH] += 1


@inline
def _transpose(rows: Matrix, start: int, count: int, tile: Matrix) -> None:
    for first in range(0, count, 8):
        for column in range(rows.shape[1]):
            for row in range(8):
                tile[column, unsigned(first + row)] = rows[
                    unsigned(start + min(first + row, count - 1)), column
                ]
