"""Slow and obvious twins of the forests' kernels, on float64 values and nested tuples."""

from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastanom.stats.trees import unpack_trees


class Leaf(NamedTuple):
    number: int


class Branch(NamedTuple):
    column: int
    cut: float
    left: "Branch | Leaf"
    right: "Branch | Leaf"


def nested(trees):
    """Each stored tree as its root."""

    def build(root, place):
        column, cut, child = (field[root + place].item() for field in plain[1:])
        if column < 0:
            return Leaf(child)
        return Branch(column, cut, build(root, child), build(root, child + 1))

    plain = unpack_trees(trees)
    return [build(root, 0) for root in plain.roots[:-1]]


def walk(node, row):
    while isinstance(node, Branch):
        node = node.right if row[node.column] > node.cut else node.left
    return node.number


def visits(node, values, rows, depth=0):
    """Every node, with its depth and the rows that reach it."""
    yield node, depth, rows
    if isinstance(node, Branch):
        right = values[rows, node.column] > node.cut
        yield from visits(node.left, values, rows[~right], depth + 1)
        yield from visits(node.right, values, rows[right], depth + 1)


def average_length(n):
    harmonic = sum(Fraction(1, i) for i in range(1, n))
    return float(2 * harmonic - Fraction(2 * (n - 1), n))


def fences(values, rows):
    """(low, high, unit), with the margin of so many rows."""
    share, most = 0.5 + 32 / rows, max(int(rows**0.5 / 4), 1)

    def high_edge(falling):
        gaps = [
            place
            for place in range(2, most + 1)
            if falling[place - 1] - falling[place] > share * (falling[place] - falling[-1 - most])
        ]
        return falling[max(gaps) if gaps else 1]

    def fence(rising):
        low, high = -high_edge(-rising), high_edge(rising[::-1])
        if low >= high or rows < 32:
            low, high = rising[0], rising[-1]
        return low - share * (high - low), high + share * (high - low), (high - low) / 8

    return np.transpose([fence(column) for column in np.sort(values.T)])


def fence_divisor(fences, row):
    divisor = 1.0
    for value, low, high, unit in zip(row, *(part.tolist() for part in fences), strict=True):
        if not low <= value <= high:
            divisor += min(max(low - value, value - high) / unit, 2**20) if unit else 2**20
    return divisor


def isolation_scores(model, values):
    roots, scores = nested(model.trees), []
    lengths = [model.lengths[a:b].tolist() for a, b in pairwise(model.trees.roots)]
    usual = len(roots) * lengths[0][0]
    for row in values.tolist():
        total = 0.0
        for root, of_leaf in zip(roots, lengths, strict=True):
            total += of_leaf[walk(root, row)]
        scores.append(2 ** (-total / (usual * fence_divisor(model.fences, row))))
    return np.array(scores)


def isolation_credits(root, training, row):
    """For a tree of all the training rows: what each column's cuts take off the expected path."""
    credits, node = np.zeros(len(row)), root
    while isinstance(node, Branch):
        right = row[node.column] > node.cut
        beside = training[(training[:, node.column] > node.cut) == right]
        credits[node.column] += average_length(len(training)) - 1 - average_length(len(beside))
        node, training = node.right if right else node.left, beside
    return credits


def class_shares(forest, values):
    classes = forest.shares.shape[1]
    total = np.zeros((len(values), classes))
    for root, first_mixed in zip(nested(forest.trees), forest.first_mixed, strict=False):
        leaves = np.array([walk(root, row) for row in values.tolist()])
        total += forest.shares[np.where(leaves < classes, leaves, leaves + first_mixed)]
    return total / (len(forest.trees.roots) - 1)


def impurity(labels, weights):
    """Gini impurity times the weight."""
    totals = np.bincount(labels, weights)
    return totals.sum() * (1 - ((totals / totals.sum()) ** 2).sum())


def impurity_after(right, labels, weights):
    return sum(impurity(labels[side], weights[side]) for side in (right, ~right))


def least_impurity(values, labels, weights, least_rows):
    """Over every cut of every column. Infinite where there is none to make."""
    sides = (column > level for column in values.T for level in np.unique(column)[:-1])
    allowed = (right for right in sides if least_rows <= right.sum() <= len(right) - least_rows)
    return min((impurity_after(right, labels, weights) for right in allowed), default=np.inf)
