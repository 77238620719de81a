"""Scoring rows as if each were inserted, in trees that do not change.

Rows that reach the same leaf pass the same boxes. So the rows are first sorted into a tree's
leaves, and then climb from there to the root side by side, one to a vector lane. The boxes grow
on the way, so a column in which they hold every lane is dropped for the rest of the climb.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Matrix
from fastanom.kernels.compile import inline, kernel, lean_kernel
from fastanom.kernels.random_cut.tree import (
    PAD,
    Forest,
    box,
    collusion,
    displacement,
    gap,
    high_corner,
    is_leaf,
    larger,
    low_corner,
    smaller,
    top_of,
)
from fastanom.kernels.simd import Vector
from fastanom.kernels.tiles import new_tile

_LANES = 2 * simd.LANES

Places = Array1D[np.uint32]


@kernel
def add_scores(forest: Forest, rows: Matrix, width: int, scores: Floats) -> None:
    """Add each row's `displacement` in every tree."""
    count, nodes = len(rows), 2 * forest.lots.shape[1]
    columns = np.empty((width, count + 8))
    for i in range(count):
        for column in range(width):
            columns[column, i] = rows[i, column]
    # A node's rows lie in one of the two orders, and its children's in the other.
    orders = np.empty((2, count), np.uint32)
    waiting = np.empty((nodes, 4), np.int64)
    colluding = np.empty(nodes)  # the most that each node's ancestors give
    lanes = new_tile(rows.shape[1], _LANES)
    for tree in range(len(forest.lots)):
        top = top_of(forest, tree)
        root = np.int64(forest.children[top, 0])
        for i in range(count):
            orders[0, i] = i
        colluding[root - top] = 0
        depth = _push(waiting, 0, root, 0, 0, count if forest.mass[top] else 0)
        while depth:
            depth -= 1
            node, side = waiting[depth, 0], waiting[depth, 1]
            start, stop = waiting[depth, 2], waiting[depth, 3]
            members = orders[side, start:stop]
            if is_leaf(node):
                for first in range(0, members.size, _LANES):
                    group = members[first : first + _LANES]
                    _fill_lanes(rows, group, width, lanes)
                    simd.store(lanes, (0, 0), _climb(forest, top, node, colluding, lanes, width))
                    for lane in range(group.size):
                        scores[group[lane]] += lanes[0, lane]
                continue
            values = columns[forest.column[node]]
            middle = start + _split(values, forest.cut[node], members, orders[1 - side, start:stop])
            for branch in range(2):
                child = np.int64(forest.children[node, branch])
                colluding[child - top] = max(colluding[node - top], collusion(forest, node, child))
                begin, end = (middle, stop) if branch else (start, middle)
                depth = _push(waiting, depth, child, 1 - side, begin, end)


@lean_kernel
def add_parts(forest: Forest, rows: Matrix, parts: Matrix) -> None:
    for tree in range(len(forest.lots)):
        for i in range(len(rows)):
            displacement(forest, top_of(forest, tree), rows[i], parts[i])


@inline
def _push(
    waiting: Array2D[np.int64], depth: int, node: int, side: int, start: int, stop: int
) -> int:
    waiting[depth, 0], waiting[depth, 1] = node, side
    waiting[depth, 2], waiting[depth, 3] = start, stop
    return depth + (start < stop)


@inline
def _split(values: Floats, cut: float, members: Places, out: Places) -> int:
    """Put the members that go left first in `out`, and count them."""
    left, right = 0, members.size - 1
    for member in members:
        out[np.uint64(left)] = out[np.uint64(right)] = member
        goes_right = values[member] > cut
        left += 1 - goes_right
        right -= goes_right
    return left


@inline
def _fill_lanes(rows: Matrix, members: Places, width: int, lanes: Matrix) -> None:
    """Transpose the members' rows, four by four. The last member fills any spare lanes."""
    last = members.size - 1
    for lane in range(0, _LANES, 4):
        a, b = members[np.uint64(min(lane, last))], members[np.uint64(min(lane + 1, last))]
        c, d = members[np.uint64(min(lane + 2, last))], members[np.uint64(min(lane + 3, last))]
        for column in range(0, width, 4):
            even_ab, odd_ab = simd.unzip(_four(rows, a, column), _four(rows, b, column))
            even_cd, odd_cd = simd.unzip(_four(rows, c, column), _four(rows, d, column))
            first, third = simd.unzip(even_ab, even_cd)
            second, fourth = simd.unzip(odd_ab, odd_cd)
            simd.store(lanes, (column, lane), first)
            simd.store(lanes, (column + 1, lane), second)
            simd.store(lanes, (column + 2, lane), third)
            simd.store(lanes, (column + 3, lane), fourth)


@inline
def _four(rows: Matrix, row: int, column: int) -> Vector:
    return simd.load(rows, (row, column), 4)


@inline
def _climb(
    forest: Forest, top: int, node: int, colluding: Floats, lanes: Matrix, width: int
) -> Vector:
    """The lanes' expected displacements. A box that holds a row leaves its score just as it is."""
    zero = simd.splat(0.0, _LANES)
    scores = simd.splat(colluding[node - top], _LANES)
    while node != top:
        distance = _distances(forest, node, lanes, width)
        if not simd.bits(distance > zero):
            break
        parting = distance / (distance + simd.splat(forest.span[node], _LANES))
        outcome = simd.splat(max(forest.mass[node], colluding[node - top]), _LANES)
        scores += simd.select(distance > zero, parting, zero) * (outcome - scores)
        node = np.int64(forest.parent[node])
    return scores


@inline
def _distances(forest: Forest, node: int, lanes: Matrix, width: int) -> Vector:
    """The sum of `gap`s. Multiplying by one moves half of the work off the busy adders."""
    one = simd.splat(float(np.sign(forest.mass[node])), _LANES)  # The compiler must not know it.
    distance = simd.splat(0.0, _LANES)
    minus_one = distance - one
    for column in range(width):
        values = simd.load(lanes, (column, 0), _LANES)
        low = simd.splat(forest.corners[low_corner(node, column)], _LANES)
        high = simd.splat(forest.corners[high_corner(node, column)], _LANES)
        gaps = simd.fma(smaller(high, values), minus_one, larger(low, values))
        distance = simd.fma(gaps, one, distance)
    return distance
