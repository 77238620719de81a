"""Random cut trees (Guha et al., 2016), and inserting, forgetting and scoring a row in one.

A tree has one slot for each row that it may hold. Slot k has room for the inner node 2k, called a
fork, and for the leaf 2k + 1. A node without mass is free. A tree's first node is its top, and the
root is the top's left child, so that the root has a parent like any other node.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Array2D, Array3D, Floats, Integers, Matrix
from fastanom.kernels.chance import random_fraction
from fastanom.kernels.compile import helper, inline
from fastanom.kernels.simd import Vector, larger, smaller
from fastanom.kernels.words import signed

PAD = 8  # Rows are padded with zeros to a multiple of this, on every machine, so sums agree.
_SMALLEST = 5e-324


class CutForest(NamedTuple):
    parent: Array1D[np.uint32]
    children: Array2D[np.uint32]
    column: Array1D[np.uint32]
    cut: Floats  # values up to and including it go left
    mass: Array1D[np.int32]  # rows below the node; equal rows share a leaf
    span: Floats  # the sum of the sides of the node's bounding box
    corners: Array3D[np.float64]  # for each slot: its inner node's two corners, and its leaf's row
    priorities: Matrix  # a max-heap for each tree; the row with the highest is forgotten first
    leaves: Array2D[np.uint32]  # the leaf of each of those rows
    seen: Integers  # the rows that each tree has been offered
    seeds: Array1D[np.uint64]


@inline
def top_of(forest: CutForest, tree: int) -> int:
    return 2 * tree * forest.priorities.shape[1]


@inline
def parent_of(forest: CutForest, node: int) -> int:
    return signed(forest.parent[node])


@inline
def child_of(forest: CutForest, node: int, side: int) -> int:
    return signed(forest.children[node, side])


@inline
def sibling_of(forest: CutForest, node: int) -> int:
    fork = parent_of(forest, node)
    return child_of(forest, fork, int(child_of(forest, fork, 0) == node))


@inline
def is_leaf(node: int) -> bool:
    return node & 1 == 1


@inline
def low_corner(node: int, column: int) -> tuple[int, int, int]:
    return node >> 1, 2 * (node & 1), column


@inline
def high_corner(node: int, column: int) -> tuple[int, int, int]:
    return node >> 1, 1 + (node & 1), column


@inline
def gap(values: Vector, low: Vector, high: Vector) -> Vector:
    """Return how far each value lies outside its interval."""
    return larger(low, values) - smaller(high, values)


@inline
def collusion(forest: CutForest, node: int, child: int) -> float:
    """Return the rows displaced per row removed, if a new row is removed with all below `child`."""
    return (forest.mass[node] - forest.mass[child]) / (forest.mass[child] + 1)


@inline
def displacement(forest: CutForest, top: int, row: Floats, parts: Floats) -> float:
    """Return the row's collusive displacement, averaged over all the cuts that could insert it.

    Unless `parts` is empty, each outcome is also added there, under the column of the cut that
    decides it.
    """
    if not forest.mass[top]:
        return 0.0
    return displacement_below(forest, child_of(forest, top, 0), 0.0, row, parts)


@helper
def displacement_below(
    forest: CutForest, node: int, colluding: float, row: Floats, parts: Floats
) -> float:
    """Go on from a node that the row has reached. `colluding` is the highest `collusion` so far."""
    score, reaching, blamed = 0.0, 1.0, 0
    while True:
        distance = _distance(forest, node, row)
        # Only a leaf has no span, and a row that equals it joins it.
        parting = reaching * (distance / max(forest.span[node] + distance, _SMALLEST))
        reaching -= parting
        outcome = parting * max(forest.mass[node], colluding)
        score += outcome
        if parts.size:
            if forest.mass[node] < colluding:
                parts[blamed] += outcome
            elif distance > 0:
                _share_by_gaps(forest, node, row, distance, outcome, parts)
        if is_leaf(node):
            break
        child = child_towards(forest, node, row)
        ratio = collusion(forest, node, child)
        blamed = forest.column[node] if ratio > colluding else blamed
        colluding, node = max(ratio, colluding), child
    if parts.size:
        parts[blamed] += reaching * colluding
    return score + reaching * colluding


@helper
def insert(forest: CutForest, top: int, row: Floats, seed: np.uint64, near: int) -> int:
    """Insert a row (algorithm 2), and return its leaf. Free nodes are sought from `near` on."""
    if not forest.mass[top]:
        forest.children[top, 0], forest.parent[top + 1] = top + 1, top
        return _plant(forest, top, top + 1, row)
    node, draw = child_of(forest, top, 0), 2
    while True:
        distance = _distance(forest, node, row)
        if random_fraction(seed, draw) < distance / (forest.span[node] + distance):
            break
        if is_leaf(node):
            _add_mass(forest, top, node, 1)
            return node
        node, draw = child_towards(forest, node, row), draw + 1
    leaf = _free_node(forest, top, near | 1)
    fork = _free_node(forest, top, parent_of(forest, leaf))
    column, cut = _draw_cut(forest, node, row, random_fraction(seed, 1) * distance)
    forest.column[fork], forest.cut[fork] = column, cut
    return _attach(forest, top, node, fork, leaf, row)


@inline
def _attach(forest: CutForest, top: int, node: int, fork: int, leaf: int, row: Floats) -> int:
    """Put `fork` in the place of `node`. Its children become that node and the row's new leaf."""
    _replace(forest, node, fork)
    side = int(row[forest.column[fork]] > forest.cut[fork])
    forest.children[fork, side], forest.children[fork, 1 - side] = leaf, node
    forest.parent[leaf] = forest.parent[node] = fork
    forest.mass[fork] = forest.mass[node]
    _plant(forest, top, leaf, row)
    fit_box(forest, fork)
    _fit_boxes_above(forest, top, fork)
    return leaf


@helper
def forget(forest: CutForest, top: int, leaf: int) -> None:
    """Remove one row from a leaf (algorithm 1)."""
    _add_mass(forest, top, leaf, -1)
    fork = parent_of(forest, leaf)
    if not forest.mass[leaf] and fork != top:
        sibling = sibling_of(forest, leaf)
        _replace(forest, fork, sibling)
        forest.mass[fork] = 0
        _fit_boxes_above(forest, top, sibling)


@inline
def _add_mass(forest: CutForest, top: int, node: int, mass: int) -> None:
    while node != top:
        forest.mass[node] += mass
        node = parent_of(forest, node)
    forest.mass[top] += mass


@helper
def fit_box(forest: CutForest, node: int) -> bool:
    """Make an inner node's box the smallest around its children's. Say whether that changed it."""
    corners = forest.corners
    left, right = child_of(forest, node, 0), child_of(forest, node, 1)
    sides = moved = simd.splat(0.0, PAD)
    for first in range(0, corners.shape[2], PAD):
        low, high = box(corners, left, first)
        other_low, other_high = box(corners, right, first)
        low, high = smaller(low, other_low), larger(high, other_high)
        old_low, old_high = box(corners, node, first)
        simd.store(corners, low_corner(node, first), low)
        simd.store(corners, high_corner(node, first), high)
        sides += high - low
        moved += simd.absolute(low - old_low) + simd.absolute(high - old_high)
    forest.span[node] = simd.total(sides)
    return simd.bits(moved != simd.splat(0.0, PAD)) != 0


@inline
def _fit_boxes_above(forest: CutForest, top: int, node: int) -> None:
    node = parent_of(forest, node)
    while node != top and fit_box(forest, node):
        node = parent_of(forest, node)


@inline
def box(corners: Array3D[np.float64], node: int, first: int) -> tuple[Vector, Vector]:
    low = simd.load(corners, low_corner(node, first), PAD)
    return low, simd.load(corners, high_corner(node, first), PAD)


@inline
def _distance(forest: CutForest, node: int, row: Floats) -> float:
    """Return the Manhattan distance from the row to the node's box."""
    gaps = simd.splat(0.0, PAD)
    for first in range(0, row.size, PAD):
        low, high = box(forest.corners, node, first)
        gaps += gap(simd.load(row, first, PAD), low, high)
    return simd.total(gaps)


@inline
def _share_by_gaps(
    forest: CutForest, node: int, row: Floats, distance: float, outcome: float, parts: Floats
) -> None:
    for first in range(0, row.size, PAD):
        low, high = box(forest.corners, node, first)
        shares = gap(simd.load(row, first, PAD), low, high) / simd.splat(distance, PAD)
        simd.store(parts, first, simd.load(parts, first, PAD) + shares * simd.splat(outcome, PAD))


@inline
def child_towards(forest: CutForest, node: int, row: Floats) -> int:
    return child_of(forest, node, int(row[forest.column[node]] > forest.cut[node]))


@inline
def _draw_cut(forest: CutForest, node: int, row: Floats, place: float) -> tuple[int, float]:
    """Lay the gaps between the row and the box end to end, and return the cut at `place`."""
    chosen, cut = 0, 0.0
    for column in range(row.size):
        start = min(row[column], forest.corners[high_corner(node, column)])
        end = max(row[column], forest.corners[low_corner(node, column)])
        if start < end:
            # Rounding must not put the cut on the gap's end, which belongs to the right side.
            chosen, cut = column, start + place if start + place < end else start
            place -= end - start
            if place < 0:
                break
    return chosen, cut


@inline
def _replace(forest: CutForest, old: int, new: int) -> None:
    above = forest.parent[old]
    forest.children[above, int(forest.children[above, 0] != old)] = new
    forest.parent[new] = above


@inline
def _plant(forest: CutForest, top: int, leaf: int, row: Floats) -> int:
    for first in range(0, row.size, PAD):
        simd.store(forest.corners, low_corner(leaf, first), simd.load(row, first, PAD))
    _add_mass(forest, top, leaf, 1)
    return leaf


@inline
def _free_node(forest: CutForest, top: int, start: int) -> int:
    """Find the next free fork or leaf, whichever `start` is. The search wraps around the tree."""
    node, end = start, top + 2 * forest.priorities.shape[1]
    while forest.mass[node]:
        node = node + 2 if node + 2 < end else top + (node & 1)
    return node
