"""Draw the rows of an extremely randomised tree, and average their targets in its nodes.

A row that a tree leaves out still goes down it, with a weight of 0. So it gets its held-out value
without a second walk.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Array1D, Floats, Integers
from fastanom.kernels.chance import random_bits, random_fraction
from fastanom.kernels.compile import kernel
from fastanom.kernels.forests import gini, trees
from fastanom.kernels.forests.classifier import GrowingTree
from fastanom.kernels.forests.gini import Draws
from fastanom.kernels.words import signed


class Bagging(NamedTuple):
    labels: Array1D[np.int32]
    weights: Integers
    shares: Floats  # for each class: the share of the trees that learn from one of its rows
    codes: Floats  # Rows that share a code are left out of the same trees.
    seed: int


@kernel
def draw(bagging: Bagging, tree: int, out: Draws) -> int:
    """List all the rows, and count them. Those that this tree leaves out come last."""
    stream = random_bits(np.uint64(bagging.seed), -1 - tree)
    drawn = 0
    for row in range(out.size):
        label = bagging.labels[row]
        is_in = random_fraction(stream, int(bagging.codes[row])) < bagging.shares[label]
        place = drawn if is_in else out.size - 1 - (row - drawn)
        out[place] = gini.pack(row, label, bagging.weights[row] * is_in)
        drawn += is_in
    return out.size


@kernel
def average(tree: GrowingTree, targets: Floats, out: Floats, held_out: Floats) -> None:
    """Fill in each node's value: halfway between its parent's and its own rows' mean target.

    The parents' share gives some credit to a row that only nearly reaches a leaf. `held_out` gets
    the leaf's value for each row that was left out, and NaN for the others.
    """
    draws, layout = tree.draws, trees.layout_for(tree.columns.size)
    weights, sums = np.zeros(draws.size + 1), np.zeros(draws.size + 1)
    for i in range(draws.size):
        weight = gini.weight_of(draws[i])
        weights[i + 1] = weights[i] + weight
        sums[i + 1] = sums[i] + weight * targets[gini.position_of(draws[i])]
    for node in range(out.size):
        start, stop = tree.runs[node, 0], tree.runs[node, 1]
        mean = (sums[stop] - sums[start]) / max(weights[stop] - weights[start], 1)
        out[node] = value = (out[node] + mean) / 2 if node else mean
        if trees.is_leaf(layout, tree.nodes[node]):
            for i in range(start, stop):
                held_out[gini.position_of(draws[i])] = np.nan if gini.weight_of(draws[i]) else value
        else:
            left = signed(trees.left_of(layout, tree.nodes[node]))
            out[left] = out[left + 1] = value
