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
ROW_BITS = 0xFFFF_FFFF  # The low half of a key is a row's number, and the high half orders it.


class Nodes(NamedTuple):
    column: Integers  # that a node splits
    split: Floats  # tells which child to search first; no result depends on it
    low: Matrix  # [node, column]: the box around its rows
    high: Matrix


class Quantizer(NamedTuple):
    """Maps a row to its sketch, which is a 16-bit integer for each column, two to an int32.

    A value is clamped to [low, high], then rounded down to a whole number of steps. Clamping never
    lengthens a distance, and rounding adds less than one step a column. So rows within d of each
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
    grid: Quantizer
    sketches: Sketches
    manhattan: bool


class TreeInput(NamedTuple):
    """The rows that a tree is built from."""

    rows: Matrix
    copies: Integers
    keys: Integers  # one for each row that the tree is to hold
    spare: Integers  # room for as many keys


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
def branch_of(node: int, rows: Matrix) -> Branch:
    branch = Branch(0, 0, leaf_count(rows))
    while branch.node != node:
        left, right = children(branch)
        branch = left if node < right.node else right
    return branch


@inline
def rows_under(branch: Branch, rows: Matrix) -> tuple[int, int]:
    return branch.first * LEAF, min(branch.stop * LEAF, rows.shape[0])


@inline
def sketch(grid: Quantizer, row: Floats, out: Array1D[np.int32]) -> int:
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
def grow_nodes(tree: Tree, given: TreeInput, first: int, last: int) -> None:
    """Order the keys under each node so that its left child's come first, and fill in the leaves.

    The parent of the `first` node must be done.
    """
    nodes, (rows, copies, keys, spare) = tree.nodes, given
    for node in range(first, last):
        branch, low, high = branch_of(node, tree.rows), nodes.low[node], nodes.high[node]
        start, stop = rows_under(branch, tree.rows)
        if branch.stop - branch.first > 1:  # Its box is not yet needed, and serves as scratch.
            column = nodes.column[node] = _widest_column(rows, keys[start:stop], low, high)
            middle = children(branch)[1].first * LEAF - start
            row = _halve(rows[:, column], low[column], keys[start:stop], spare[start:stop], middle)
            nodes.split[node] = rows[row, column]
            continue
        for column in range(low.size):
            low[column], high[column] = np.inf, -np.inf
        for place in range(unsigned(start), unsigned(stop)):
            row = unsigned(keys[place] & ROW_BITS)
            tree.rank[place], tree.copies[place] = row, copies[row]
            for column in range(low.size):
                value = tree.rows[place, column] = rows[row, column]
                low[column], high[column] = min(low[column], value), max(high[column], value)


@lean_kernel
def enclose_nodes(rows: Matrix, nodes: Nodes) -> None:
    """Work out the boxes of the inner nodes from those of the leaves."""
    for node in range(nodes.split.size - 1, -1, -1):
        branch = branch_of(node, rows)
        left, right = children(branch)
        for column in range(rows.shape[1] if branch.stop - branch.first > 1 else 0):
            low, high = nodes.low[:, column], nodes.high[:, column]
            low[node] = min(low[left.node], low[right.node])
            high[node] = max(high[left.node], high[right.node])


@lean_kernel
def sketch_nodes(tree: Tree, first: int, last: int) -> None:
    """Sketch the boxes of these nodes, and the rows of those that are leaves."""
    for node in range(first, last):
        branch = branch_of(node, tree.rows)
        sketch(tree.grid, tree.nodes.low[node], tree.sketches.low[node])
        sketch(tree.grid, tree.nodes.high[node], tree.sketches.high[node])
        if branch.stop - branch.first == 1:
            for row in range(*rows_under(branch, tree.rows)):
                out = tree.sketches.leaves[branch.first, :, row % LEAF]
                out[-1] = sketch(tree.grid, tree.rows[row], out)


@lean_kernel
def find_homes(tree: Tree, queries: Matrix, out: Integers) -> None:
    """Find each query's home: the leaf that it falls into."""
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
def _widest_column(rows: Matrix, keys: Integers, mean: Floats, spread: Floats) -> int:
    """Find the column in which a sample of the rows varies most, and fill in their `mean`."""
    probes, widest = keys[:: max(keys.size // _PROBES, 1)], 0
    for column in range(mean.size):
        mean[column] = spread[column] = 0.0
    for key in probes:
        for column in range(mean.size):
            mean[column] += rows[unsigned(key & ROW_BITS), column]
    for column in range(mean.size):
        mean[column] /= probes.size
    for key in probes:
        for column in range(mean.size):
            spread[column] += (rows[unsigned(key & ROW_BITS), column] - mean[column]) ** 2
    for column in range(mean.size):
        widest = column if spread[column] > spread[widest] else widest
    return widest


@helper
def _halve(values: Floats, centre: float, keys: Integers, spare: Integers, middle: int) -> int:
    """Move the `middle` lowest rows to the front by quickselect, and return the next row."""
    for place in range(keys.size):
        row = keys[place] & ROW_BITS
        raw = signed(np.float32(values[unsigned(row)] - centre).view(np.int32))
        keys[place] = (raw ^ (raw >> 31 & 0x7FFF_FFFF)) << 32 | row  # sorts as the float does
    start, stop, state, below = 0, keys.size, keys[0], _partition(keys, signed(0), spare)
    while True:
        start, stop = (below, stop) if below <= middle else (start, below)
        state, size = state * 6364136223846793005 + 1442695040888963407, stop - start
        a = keys[start + ((state >> 1 & ROW_BITS) * size >> 32)]
        b = keys[start + ((state >> 32 & ROW_BITS) * size >> 32)]
        pivot = min(a, b) if middle - start < stop - middle else max(a, b)
        below = start + _partition(keys[start:stop], pivot, spare)
        if below == middle:
            return pivot & ROW_BITS


@helper
def _partition(keys: Integers, pivot: int, spare: Integers) -> int:
    """Move the keys below the pivot to the front, and count them. No branch can be mispredicted."""
    below = 0
    for place in range(keys.size):
        key = keys[unsigned(below)] = spare[unsigned(place - below)] = keys[unsigned(place)]
        below += key < pivot
    for place in range(keys.size - below):
        keys[unsigned(below + place)] = spare[place]
    return below
