"""Random cut trees as the paper defines them: nested tuples, and sets of rows."""

import math
from typing import NamedTuple

import numpy as np


class Node(NamedTuple):
    rows: np.ndarray
    column: int | None = None
    cut: float | None = None
    children: tuple = ()


def cut_from_the_top(rows, rng):
    """Definition 1."""
    sides = np.ptp(rows, axis=0)
    if not sides.any():
        return Node(rows)
    column = rng.choice(len(sides), p=sides / sides.sum())
    cut = rng.uniform(rows[:, column].min(), rows[:, column].max())
    left = rows[:, column] <= cut
    return Node(rows, column, cut, tuple(cut_from_the_top(rows[s], rng) for s in (left, ~left)))


def trees_of(detector):
    """A detector's trees, from nothing but their links, cuts and leaves."""
    forest, width = detector.model_.scorer.trees.forest, detector.model_.scorer.trees.width

    def read(node):
        if node % 2:
            return Node(np.tile(forest.corners[node // 2, -1, :width], (forest.mass[node], 1)))
        children = tuple(read(child) for child in forest.children[node])
        rows = np.vstack([child.rows for child in children])
        return Node(rows, forest.column[node], forest.cut[node], children)

    return [read(root) for root in forest.children[:: 2 * forest.priorities.shape[1], 0]]


def without(node, row):
    """The tree after one copy of the row is forgotten."""
    if not node.children:
        return Node(node.rows[1:])
    side = int(row[node.column] > node.cut)
    children = [without(c, row) if s == side else c for s, c in enumerate(node.children)]
    if not len(children[side].rows):
        return children[1 - side]
    return node._replace(rows=np.vstack([c.rows for c in children]), children=tuple(children))


def insertions(node, row):
    """Each way in which the row can enter: its chance, and the cuts above its leaf.

    A cut is its column, the rows on the new row's side of it, and the rows on the other.
    """
    low, high = node.rows.min(axis=0), node.rows.max(axis=0)
    sides = np.maximum(high, row) - np.minimum(low, row)
    if not sides.any():
        yield 1.0, []
        return
    for column, gap in enumerate(np.abs(row - np.clip(row, low, high))):
        yield gap / sides.sum(), [(column, 1, len(node.rows))]
    if node.children:
        side = int(row[node.column] > node.cut)
        near, far = node.children[side], node.children[1 - side]
        for chance, cuts in insertions(near, row):
            above = (node.column, len(near.rows) + 1, len(far.rows))
            yield chance * (high - low).sum() / sides.sum(), [above, *cuts]


def parts(trees, row):
    """The expected collusive displacement, by the column of the cut that gives it."""
    total = np.zeros(len(row))
    for tree in trees:
        for chance, cuts in insertions(tree, row):
            if cuts:  # The new cut wins a tie, and otherwise the highest.
                new = cuts[-1:] if cuts[-1][1] == 1 else []
                column, removed, displaced = max(new + cuts, key=lambda cut: cut[2] / cut[1])
                total[column] += chance * displaced / removed
    return total / len(trees)


def depths(node):
    return [1 + depth for child in node.children for depth in depths(child)] or [0] * len(node.rows)


def reservoir(count, capacity, decay, rng):
    """The places in a stream of a weighted sample without replacement, drawn one by one."""
    weights = [math.exp(decay * place) for place in range(count)]
    return rng.choice(count, capacity, replace=False, p=np.divide(weights, sum(weights)))


def shingles(series, size):
    padded = np.vstack([np.full((size - 1, series.shape[1]), np.nan), series])
    return np.array([padded[place : place + size].ravel() for place in range(len(series))])
