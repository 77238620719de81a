"""Grow classification trees on bootstrap samples, and count their votes (Breiman, 2001)."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import tiles
from fastanom.kernels.arrays import Array2D, Floats, Input1D, Integers, Matrix
from fastanom.kernels.chance import random_bits, random_fraction
from fastanom.kernels.compile import inline, kernel
from fastanom.kernels.forests import gini
from fastanom.kernels.forests.gini import Cut, Draws, Node, Ranks, Scratch
from fastanom.kernels.forests.trees import Indices, Trees, find_leaves, set_branch, set_leaf
from fastanom.kernels.tiles import Block

_WORK_PER_CALL = 2**23  # rows times columns tried, so that Ctrl-C is heard
_TILE_ROWS = 248


class Examples(NamedTuple):
    ranks: Ranks  # [row, column]: the value's place among its column's levels
    levels: Floats  # each column's distinct values, in rising order
    first_level: Integers  # where each column's begin, and then where the last one's end
    labels: Indices


class Rules(NamedTuple):
    seed: int
    max_depth: int
    max_features: int
    min_samples_leaf: int


class Sapling(NamedTuple):
    """A tree as it grows. Each node owns a run of the draws."""

    tree: int
    draws: Draws
    nodes: Trees  # `roots[1]` counts the nodes so far
    pending: Array2D[np.int64]  # a stack of (node, start, stop, depth)
    mixed: Array2D[np.int64]  # (start, stop) of each leaf that holds several classes
    counts: Integers  # of `pending` and of `mixed`
    columns: Integers  # in the order that they were last tried
    gains: Floats  # the impurity that each column has removed


@kernel
def bootstrap(labels: Input1D[np.int32], seed: int, tree: int, out: Draws) -> int:
    """Draw as many rows as there are, with replacement. List and count the distinct ones."""
    stream = random_bits(random_bits(np.uint64(seed), tree), 0)
    weights = np.zeros(labels.size, np.uint8)
    for draw in range(labels.size):
        weights[np.uint64(random_fraction(stream, draw) * labels.size)] += 1
    count = 0
    for row in range(labels.size):
        out[count] = gini.pack(row, labels[row], weights[row])
        count += weights[row] > 0
    return count


@kernel
def grow(examples: Examples, rules: Rules, sapling: Sapling, scratch: Scratch) -> None:
    """Cut pending nodes, depth first, for a short while. Call again until none is left.

    A leaf of one class has that class's number. Mixed leaves are numbered on from the classes.
    """
    nodes, pending, counts = sapling.nodes, sapling.pending, sapling.counts
    stream = random_bits(np.uint64(rules.seed), sapling.tree)
    work = 0
    while counts[0] and work < _WORK_PER_CALL:
        counts[0] -= 1
        top = counts[0]
        at, start, stop, depth = pending[top, 0], pending[top, 1], pending[top, 2], pending[top, 3]
        draws = sapling.draws[start:stop]
        node = _weigh(draws, rules.min_samples_leaf, scratch.totals)
        if node.squares == node.weight * node.weight:
            set_leaf(nodes, at, np.int64(gini.class_of(draws[0])))
            continue
        column, cut = 0, Cut(0.0, 0, 0)
        if depth < rules.max_depth and node.rows >= 2 * node.least_rows:
            chance = random_bits(stream, at + 1)
            column, cut = _best_cut(examples, rules, chance, sapling.columns, draws, node, scratch)
            work += node.rows * rules.max_features
        if not cut.purity:
            set_leaf(nodes, at, scratch.totals.size + counts[1])
            sapling.mixed[counts[1], 0], sapling.mixed[counts[1], 1] = start, stop
            counts[1] += 1
            continue
        sapling.gains[column] += max(cut.purity - node.squares / node.weight, 0.0)
        middle = start + _partition(examples.ranks, column, cut.below, draws, scratch.spare)
        left = nodes.roots[1]
        nodes.roots[1] += 2
        set_branch(nodes, at, column, _midpoint(examples, column, cut), left)
        _push(pending, counts, left + 1, middle, stop, depth + 1)
        _push(pending, counts, left, start, middle, depth + 1)


@kernel
def weigh_leaves(draws: Draws, runs: Array2D[np.int64], out: Matrix) -> None:
    """Add to `out[leaf, class]` the weights in each leaf's run of draws."""
    for leaf in range(len(runs)):
        for i in range(runs[leaf, 0], runs[leaf, 1]):
            out[leaf, gini.class_of(draws[i])] += gini.weight_of(draws[i])


@kernel
def vote(trees: Trees, shares: Matrix, block: Block, out: Matrix) -> bool:
    """Add to `out[row, class]` each tree's `shares[leaf, class]`. False if a value is not finite.

    A large tree fills the cache, so each tree meets all the rows before the next one does.
    """
    width, count = block.address.size, -(-block.rows // _TILE_ROWS)
    stack = tiles.new_tile(count * width, min(_TILE_ROWS, -(-block.rows // 8) * 8))
    for i in range(count):
        tile = stack[i * width : (i + 1) * width]
        for row in range(0, tiles.gather(block, i * _TILE_ROWS, tile), 8):
            if tiles.nonfinite_rows(tile, width, row):
                return False
    walking, leaves = np.empty(stack.shape[1], np.int32), np.empty(stack.shape[1], np.int32)
    for tree in range(trees.roots.size - 1):
        for i in range(count):
            votes = out[i * _TILE_ROWS : (i + 1) * _TILE_ROWS]
            find_leaves(trees, tree, stack[i * width :], len(votes), walking, leaves)
            for label in range(shares.shape[1]):
                for row in range(len(votes)):
                    votes[row, label] += shares[np.uint32(leaves[row]), label]
    return True


@inline
def _weigh(draws: Draws, least_rows: int, totals: Integers) -> Node:
    for label in range(totals.size):
        totals[label] = 0
    for i in range(draws.size):
        totals[gini.class_of(draws[i])] += gini.weight_of(draws[i])
    weight = squares = 0
    for label in range(totals.size):
        weight, squares = weight + totals[label], squares + totals[label] * totals[label]
    return Node(draws.size, weight, squares, least_rows)


@inline
def _best_cut(
    examples: Examples,
    rules: Rules,
    chance: np.uint64,
    columns: Integers,
    draws: Draws,
    node: Node,
    scratch: Scratch,
) -> tuple[int, Cut]:
    """Try `max_features` random columns, and more while none of them can be cut."""
    chosen, best = 0, Cut(0.0, 0, 0)
    for tried in range(columns.size):
        if tried >= rules.max_features and best.purity:
            break
        pick = tried + int(random_fraction(chance, tried) * (columns.size - tried))
        column = columns[pick]
        columns[pick], columns[tried] = columns[tried], column
        levels = examples.first_level[column + 1] - examples.first_level[column]
        if levels * scratch.totals.size <= min(8 * node.rows, gini.TALLY_SIZE):
            cut = gini.cut_by_tally(examples.ranks, column, draws, node, scratch)
        else:
            cut = gini.cut_by_sorting(examples.ranks, column, draws, node, scratch)
        if cut.purity > best.purity:
            chosen, best = column, cut
    return chosen, best


@inline
def _partition(ranks: Ranks, column: int, below: int, draws: Draws, spare: Draws) -> int:
    """Move the draws left of a cut to the front, in their order, and count them."""
    lefts = rights = np.uint64(0)
    for i in range(draws.size):
        draw = draws[i]
        goes_left = ranks[gini.position_of(draw), np.uint64(column)] <= below
        draws[lefts], spare[rights] = draw, draw
        lefts, rights = lefts + np.uint64(goes_left), rights + np.uint64(not goes_left)
    for i in range(rights):
        draws[lefts + i] = spare[i]
    return np.int64(lefts)


@inline
def _midpoint(examples: Examples, column: int, cut: Cut) -> float:
    first = examples.first_level[column]
    low, high = examples.levels[first + cut.below], examples.levels[first + cut.above]
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@inline
def _push(
    pending: Array2D[np.int64], counts: Integers, node: int, start: int, stop: int, depth: int
) -> None:
    top = counts[0]
    pending[top, 0], pending[top, 1], pending[top, 2], pending[top, 3] = node, start, stop, depth
    counts[0] += 1
