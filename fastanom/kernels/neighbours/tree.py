"""A balanced k-d tree over wide leaves (Friedman, Bentley and Finkel, 1977).

Leaf i holds the rows from i * LEAF on. A node covers a run of leaves and halves it, so the
shape follows from the row count and no link is stored. Nodes are numbered in preorder.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Array1D, Array2D, Array3D, Floats, Integers, Matrix
from fastanom.kernels.compile import helper, inline, lean_kernel
from fastanom.kernels.words import signed, unsigned

LEAF = 64  # rows in a leaf: one bit for each in an int64
SKETCHED_COLUMNS = 5  # Narrower rows are compared as fast without sketches.
_PROBES = 48  # rows that are looked at to choose a node's column
ROW_BITS = 0xFFFF_FFFF  # the low half of a key names a row; the high half orders it


class Nodes(NamedTuple):
    column: Integers  # that a node splits
    split: Floats  # rows below it lie mostly on the left; only a hint for where to look first
    low: Matrix  # [node, column]: the box around its rows
    high: Matrix


class Grid(NamedTuple):
    """Maps a row to its sketch: 16-bit integers, two to an int32.

    A value is clamped to [low, high], then cut to a whole number of steps. Clamping never
    lengthens a distance, and cutting adds less than one step a column. So rows within d of each
    other have sketches within d / step + slack, where slack is the length of (1, ..., 1).
    """

    low: Floats
    high: Floats
    per_unit: float  # 1 / step


class Sketches(NamedTuple):
    leaves: Array3D[np.int32]  # [leaf, pair, row]; after the pairs, half the squared length
    low: Array2D[np.int32]  # [node, pair]
    high: Array2D[np.int32]


class Tree(NamedTuple):
    rows: Matrix  # all distinct
    copies: Integers  # how many input rows each stands for
    rank: Array1D[np.int32]  # the lower wins a tie in distance
    nodes: Nodes
    grid: Grid
    sketches: Sketches
    manhattan: bool


class Branch(NamedTuple):
    """A node, and the leaves under it."""

    node: int
    first: int
    stop: int


@inline
def leaf_count(rows: Matrix) -> int:
    return (rows.shape[0] + LEAF - 1) // LEAF


@inline
def children(branch: Branch) -> tuple[Branch, Branch]:
    node, first, stop = branch
    middle = (first + stop) >> 1
    return Branch(node + 1, first, middle), Branch(node + 2 * (middle - first), middle, stop)


@inline
def sketch(grid: Grid, row: Floats, out: Array1D[np.int32]) -> int:
    """Write the row's sketch, and return half its squared length."""
    packed = norm = 0
    for column in range(row.size):
        low, high = grid.low[column], grid.high[column]
        value = min(max(row[column], low), high)
        steps = signed((value - low) * grid.per_unit)
        packed = packed | steps << 16 if column & 1 else steps
        out[column >> 1] = packed
        norm += steps * steps
    return norm >> 1


@lean_kernel
def split_nodes(rows: Matrix, keys: Integers, nodes: Nodes, branches: Array2D[np.int64]) -> None:
    """Order the keys of each branch so that its left child's rows come first."""
    for i in range(branches.shape[0]):
        branch = Branch(branches[i, 0], branches[i, 1], branches[i, 2])
        start, stop = branch.first * LEAF, min(branch.stop * LEAF, keys.size)
        column, centre = _widest_column(rows, keys, start, stop)
        for place in range(unsigned(start), unsigned(stop)):
            row = keys[place] & ROW_BITS
            raw = signed(np.float32(rows[row, column] - centre).view(np.int32))
            keys[place] = (raw ^ (raw >> 31 & 0x7FFF_FFFF)) << 32 | row  # sorts as the float does
        middle = children(branch)[1].first * LEAF
        _select(keys, start, stop, middle)
        nodes.column[branch.node] = column
        nodes.split[branch.node] = rows[keys[middle] & ROW_BITS, column]


@lean_kernel
def enclose_nodes(rows: Matrix, nodes: Nodes, branches: Array2D[np.int64]) -> None:
    """Fill in the boxes of the branches, whose children must be done."""
    for i in range(branches.shape[0]):
        branch = Branch(branches[i, 0], branches[i, 1], branches[i, 2])
        for column in range(rows.shape[1]):
            low, high = np.inf, -np.inf
            if branch.stop - branch.first > 1:
                for child in children(branch):
                    low = min(low, nodes.low[child.node, column])
                    high = max(high, nodes.high[child.node, column])
            else:
                for row in range(branch.first * LEAF, min(branch.stop * LEAF, rows.shape[0])):
                    low, high = min(low, rows[row, column]), max(high, rows[row, column])
            nodes.low[branch.node, column], nodes.high[branch.node, column] = low, high


@lean_kernel
def sketch_nodes(tree: Tree, branches: Array2D[np.int64]) -> None:
    """Sketch the boxes of the branches, and the rows of those that are leaves."""
    for i in range(branches.shape[0]):
        node, first, stop = branches[i, 0], branches[i, 1], branches[i, 2]
        sketch(tree.grid, tree.nodes.low[node], tree.sketches.low[node])
        sketch(tree.grid, tree.nodes.high[node], tree.sketches.high[node])
        if stop - first == 1:
            for row in range(first * LEAF, min(stop * LEAF, tree.rows.shape[0])):
                out = tree.sketches.leaves[first, :, row % LEAF]
                out[-1] = sketch(tree.grid, tree.rows[row], out)


@lean_kernel
def find_homes(tree: Tree, queries: Matrix, out: Integers) -> None:
    """The leaf that each query falls into."""
    for query in range(queries.shape[0]):
        branch = Branch(0, 0, leaf_count(tree.rows))
        while branch.stop - branch.first > 1:
            left, right = children(branch)
            branch = left if goes_left(tree.nodes, branch.node, queries, query) else right
        out[query] = branch.first


@inline
def goes_left(nodes: Nodes, node: int, queries: Matrix, query: int) -> bool:
    return queries[query, nodes.column[node]] < nodes.split[node]


@helper
def _widest_column(rows: Matrix, keys: Integers, start: int, stop: int) -> tuple[int, float]:
    """The column in which some evenly spaced rows vary most, and their mean there."""
    step = max((stop - start) // _PROBES, 1)
    probes = (stop - start + step - 1) // step
    widest, best, centre = 0, -1.0, 0.0
    for column in range(rows.shape[1]):
        mean = spread = 0.0
        for place in range(start, stop, step):
            mean += rows[keys[place] & ROW_BITS, column]
        mean /= probes
        for place in range(start, stop, step):
            spread += (rows[keys[place] & ROW_BITS, column] - mean) ** 2
        if spread > best:
            widest, best, centre = column, spread, mean
    return widest, centre


@helper
def _select(keys: Integers, start: int, stop: int, middle: int) -> None:
    """Quickselect on distinct keys, with a partition that has no branch to mispredict."""
    state = start + stop
    while stop - start > 1:
        state = state * 6364136223846793005 + 1442695040888963407
        a = start + ((state >> 1 & ROW_BITS) * (stop - start) >> 32)
        b = start + ((state >> 32 & ROW_BITS) * (stop - start) >> 32)
        c = (start + stop) >> 1
        if (keys[a] < keys[b]) == (keys[b] < keys[c]):
            a = b
        elif (keys[a] < keys[c]) == (keys[c] < keys[b]):
            a = c
        pivot, keys[a] = keys[a], keys[stop - 1]
        below = unsigned(start)
        for place in range(unsigned(start), unsigned(stop - 1)):
            key = keys[place]
            keys[place], keys[below] = keys[below], key
            below += unsigned(key < pivot)
        settled = signed(below)
        keys[stop - 1], keys[settled] = keys[settled], pivot
        if settled >= middle:
            stop = settled
        if settled <= middle:
            start = settled + 1
