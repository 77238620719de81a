"""Score rows as if each were inserted, without changing the trees.

Rows that reach the same leaf pass the same boxes. So the rows are first sorted into a tree's
leaves, and then climb from there towards the root together, one to a vector lane.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Matrix
from fastanom.kernels.compile import helper, inline, lean_kernel
from fastanom.kernels.random_cut.tree import (
    PAD,
    CutForest,
    box,
    child_of,
    collusion,
    displacement,
    high_corner,
    is_leaf,
    low_corner,
    parent_of,
    top_of,
)
from fastanom.kernels.simd import Vector, larger, smaller
from fastanom.kernels.tiles import store_transposed
from fastanom.kernels.words import pop_bit, signed, unsigned

GROUP = 2 * simd.LANES  # rows that climb together

Places = Array1D[np.uint32]


class Sorted(NamedTuple):
    """Rows sorted into one tree."""

    order: Places
    spare: Places
    visits: Array2D[np.int64]  # each node that has rows, and where they start and stop in `order`
    colluding: Floats  # for each node, the highest collusion on the way down to it


class ScoreScratch(NamedTuple):
    sort: Sorted
    columns: Matrix  # the rows as [column, row], without the padding columns
    lanes: Matrix  # a group of rows, as [column, lane]
    bounds: Matrix  # the corners of the group's box


@lean_kernel
def add_scores(forest: CutForest, rows: Matrix, scratch: ScoreScratch, scores: Floats) -> None:
    """Add each row's `displacement` in every tree."""
    sort, columns, lanes, bounds = scratch
    order, width = sort.order, len(columns)
    for i in range(len(rows)):
        for column in range(width):
            columns[column, i] = rows[i, column]
    for tree in range(len(forest.priorities)):
        top = top_of(forest, tree)
        for visit in range(_sort_into_leaves(forest, top, columns, sort)):
            node, start, stop = sort.visits[visit]
            for first in range(start, stop if is_leaf(node) else start, GROUP):
                group = order[first : min(first + GROUP, stop)]
                _enclose(rows, group, bounds)
                _fill_lanes(rows, group, width, lanes)
                for upcoming in order[first + GROUP : min(first + 2 * GROUP, stop)]:
                    _prefetch(rows[upcoming])
                simd.store(lanes, (0, 0), _climb(forest, top, node, sort.colluding, lanes, bounds))
                for lane in range(group.size):
                    scores[group[lane]] += lanes[0, lane]


@lean_kernel
def add_parts(forest: CutForest, rows: Matrix, parts: Matrix) -> None:
    for tree in range(len(forest.priorities)):
        for i in range(len(rows)):
            displacement(forest, top_of(forest, tree), rows[i], parts[i])


@helper
def _sort_into_leaves(forest: CutForest, top: int, columns: Matrix, sort: Sorted) -> int:
    """Fill in `sort`, and count the visits."""
    order, spare, visits, colluding = sort
    for i in range(order.size):
        order[i] = i
    root = child_of(forest, top, 0)
    visits[0, 0], visits[0, 1], visits[0, 2], colluding[root - top] = root, 0, order.size, 0
    done, found = 0, int(forest.mass[top] > 0)
    while done < found:
        node, start, stop = visits[done, 0], visits[done, 1], visits[done, 2]
        done += 1
        _prefetch(forest.corners[low_corner(node, 0)[:2]])
        if is_leaf(node):
            continue
        _prefetch(forest.corners[high_corner(node, 0)[:2]])
        middle = _split(columns[forest.column[node]], forest.cut[node], order, start, stop, spare)
        for side, (begin, end) in enumerate(((start, middle), (middle, stop))):
            child = child_of(forest, node, side)
            colluding[child - top] = max(colluding[node - top], collusion(forest, node, child))
            visits[found, 0], visits[found, 1], visits[found, 2] = child, begin, end
            found += begin < end
    return found


@inline
def _split(values: Floats, cut: float, order: Places, start: int, stop: int, spare: Places) -> int:
    """Move the rows that go left to the front, keeping their order. Return where they end."""
    right = np.uint64(0)
    for place in range(np.uint64(start), np.uint64(stop)):
        row = order[place]
        order[place - right] = spare[right] = row
        right += np.uint64(values[row] > cut)
    middle = np.uint64(stop) - right
    for place in range(right):
        order[middle + place] = spare[place]
    return signed(middle)


@inline
def _prefetch(row: Floats) -> None:
    for offset in range(0, 8 * row.size, 64):
        simd.prefetch(signed(row.ctypes.data) + offset)


@inline
def _enclose(rows: Matrix, group: Places, bounds: Matrix) -> None:
    for first in range(0, rows.shape[1], PAD):
        low, high = simd.splat(np.inf, PAD), simd.splat(-np.inf, PAD)
        for member in group:
            values = simd.load(rows, (member, first), PAD)
            low, high = smaller(low, values), larger(high, values)
        simd.store(bounds, (0, first), low)
        simd.store(bounds, (1, first), high)


@inline
def _fill_lanes(rows: Matrix, group: Places, width: int, lanes: Matrix) -> None:
    """Transpose the group's rows, four by four. Spare lanes hold any rows."""
    last = group.size - 1
    for lane in range(0, group.size, 4):
        a, b = group[np.uint64(min(lane, last))], group[np.uint64(min(lane + 1, last))]
        c, d = group[np.uint64(min(lane + 2, last))], group[np.uint64(min(lane + 3, last))]
        for column in range(0, width, 4):
            upper = _four(rows, a, column), _four(rows, b, column)
            lower = _four(rows, c, column), _four(rows, d, column)
            store_transposed(upper + lower, lanes, column, lane)


@inline
def _four(rows: Matrix, row: int, column: int) -> Vector:
    return simd.load(rows, (row, column), 4)


@inline
def _climb(
    forest: CutForest, top: int, node: int, colluding: Floats, lanes: Matrix, bounds: Matrix
) -> Vector:
    """Return the lanes' expected displacements. It stops at the first box that holds them all."""
    zero = simd.splat(0.0, GROUP)
    scores = simd.splat(colluding[node - top], GROUP)
    while node != top:
        distance, outside = _distances(forest, node, lanes, bounds)
        if not outside:
            break
        parting = distance / (distance + simd.splat(forest.span[node], GROUP))
        outcome = simd.splat(max(forest.mass[node], colluding[node - top]), GROUP)
        scores += simd.select(distance > zero, parting, zero) * (outcome - scores)
        node = parent_of(forest, node)
    return scores


@inline
def _distances(forest: CutForest, node: int, lanes: Matrix, bounds: Matrix) -> tuple[Vector, bool]:
    """Return the distance from each lane to the node's box, and whether any lies outside it."""
    distance, outside = simd.splat(0.0, GROUP), False
    # The adders are the bottleneck. Multiplying by a 1 that the compiler cannot see through
    # moves these sums to the multiply-add units.
    one = simd.splat(float(np.sign(forest.mass[node])), GROUP)
    minus_one = distance - one
    for base in range(0, len(lanes), 64):
        exceeded = _exceeded_columns(forest, node, bounds, base)
        outside |= exceeded != 0
        while exceeded:
            place, exceeded = pop_bit(exceeded)
            column = unsigned(base + place)
            values = simd.load(lanes, (column, 0), GROUP)
            start = smaller(simd.splat(forest.corners[high_corner(node, column)], GROUP), values)
            end = larger(simd.splat(forest.corners[low_corner(node, column)], GROUP), values)
            distance = simd.fma(simd.fma(start, minus_one, end), one, distance)
    return distance, outside


@inline
def _exceeded_columns(forest: CutForest, node: int, bounds: Matrix, base: int) -> int:
    """Return a bit for each of 64 columns from `base`, set if the group reaches past the box."""
    exceeded = np.uint64(0)
    for first in range(base, min(base + 64, bounds.shape[1]), PAD):
        low, high = box(forest.corners, node, first)
        below = simd.load(bounds, (0, first), PAD) < low
        above = simd.load(bounds, (1, first), PAD) > high
        exceeded |= simd.bits(below | above) << np.uint64(first - base)
    return signed(exceeded)
