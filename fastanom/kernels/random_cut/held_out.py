"""Find what a tree's own rows would score if they were new to it, without changing the tree."""

from fastanom.kernels import simd
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.random_cut.tree import (
    PAD,
    CutForest,
    box,
    child_of,
    child_towards,
    collusion,
    displacement_below,
    gap,
    is_leaf,
    parent_of,
    sibling_of,
    top_of,
)


@lean_kernel
def leave_out(
    forest: CutForest,
    tree: int,
    rows: Matrix,
    members: Integers,
    colluding: Floats,
    others: Matrix,
    rise: Floats,
) -> None:
    """Find the `rise` in each member's score when it is left out of the tree.

    `colluding`, which has an entry for each node, and the box `others` are scratch space.
    """
    top = top_of(forest, tree)
    # Displacements grow with the rows in the tree, and a new row meets one more of them.
    growth = members.size / max(members.size - 1, 1)
    for place, member in enumerate(members):
        row, node, inside, without = rows[member], child_of(forest, top, 0), 0.0, 0.0
        while not is_leaf(node):
            child, colluding[node - top] = child_towards(forest, node, row), without
            inside = max(inside, collusion(forest, node, child))
            without, node = max(without, forest.mass[node] / forest.mass[child] - 1), child
        if forest.mass[node] == 1 and members.size > 1:
            without = _without_leaf(forest, top, node, row, colluding, others)
        rise[place] = growth * without - inside


@inline
def _without_leaf(
    forest: CutForest, top: int, leaf: int, row: Floats, colluding: Floats, others: Matrix
) -> float:
    """Return the row's displacement in the tree as it would be without the row's leaf."""
    node, sibling = parent_of(forest, leaf), sibling_of(forest, leaf)
    score = displacement_below(forest, sibling, colluding[node - top], row, row[:0])
    for first in range(0, row.size, PAD):
        low, high = box(forest.corners, sibling, first)
        simd.store(others, (0, first), low)
        simd.store(others, (1, first), high)
    while parent_of(forest, node) != top:
        distance, span = _widen(others, forest, sibling_of(forest, node), row)
        if not distance:
            break
        node = parent_of(forest, node)
        outcome = max(forest.mass[node] - 1, colluding[node - top])
        score += distance / (span + distance) * (outcome - score)
    return score


@inline
def _widen(corners: Matrix, forest: CutForest, node: int, row: Floats) -> tuple[float, float]:
    """Stretch a box around the node's. Returns its distance from the row, and its span."""
    gaps = sides = simd.splat(0.0, PAD)
    for first in range(0, row.size, PAD):
        low, high = box(forest.corners, node, first)
        low = simd.smaller(low, simd.load(corners, (0, first), PAD))
        high = simd.larger(high, simd.load(corners, (1, first), PAD))
        simd.store(corners, (0, first), low)
        simd.store(corners, (1, first), high)
        gaps += gap(simd.load(row, first, PAD), low, high)
        sides += high - low
    return simd.total(gaps), simd.total(sides)
