"""Grow classification trees, and count their votes (Breiman, 2001)."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import tiles
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Input1D, Integers, Matrix
from fastanom.kernels.chance import random_bits, random_fraction
from fastanom.kernels.compile import inline, kernel, lean_kernel
from fastanom.kernels.forests import gini, trees
from fastanom.kernels.forests.gini import Cut, Draws, Node, PackedColumn, SplitScratch
from fastanom.kernels.forests.trees import WALK_ROWS, Ranks, Trees, Words
from fastanom.kernels.simd import choose
from fastanom.kernels.tiles import Block
from fastanom.kernels.words import signed

_WORK_PER_CALL = 2**23  # rows times columns tried. A call returns then, so that Ctrl-C works.
PENDING, MIXED, NODES = range(3)  # the places in `GrowingTree.counts`


class VotingForest(NamedTuple):
    """A pure leaf has its class's number. Each tree numbers its mixed leaves on from there."""

    trees: Trees
    shares: Matrix  # [leaf, class]: a row for each class, then one for each mixed leaf
    first_mixed: Integers  # the mixed leaves before each tree, and then all of them
    importances: Floats


class RankedRows(NamedTuple):
    """The training rows, with each value replaced by its rank and the ranks packed into words."""

    words: Array2D[np.uint64]  # [word, row]: ranks, the places of values among the levels
    fields: Array2D[np.uint64]  # the (word, shift, mask) of each column's rank
    levels: Floats  # each column's distinct values, in rising order
    first_level: Integers  # where each column's begin, and then where the last one's end
    labels: Array1D[np.int32]


class TreeRules(NamedTuple):
    seed: int
    max_depth: int
    max_features: int
    min_samples_leaf: int
    random_cuts: bool = False  # Try one random cut of a column, not all. It takes two classes.


class GrowingTree(NamedTuple):
    """One tree while it grows. Each node owns a run of the drawn rows.

    The last draws may have no weight. They follow the cuts, and have no say in them.
    """

    draws: Draws
    nodes: Words  # cut number r of a column lies between its levels r and r + 1
    pending: Array2D[np.int64]  # a stack of (node, start, stop, depth)
    runs: Array2D[np.int64]  # (start, stop) of each node
    mixed: Integers  # the leaves that hold several classes
    gaps: Array2D[np.int64]  # (node, level below, level above) of cuts that skip levels
    middles: Floats  # of those gaps
    counts: Integers  # of the pending nodes, of the mixed leaves and of all nodes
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


@lean_kernel
def grow(
    examples: RankedRows, rules: TreeRules, tree: int, growing: GrowingTree, scratch: SplitScratch
) -> None:
    """Cut pending nodes, depth first, for a short while. Call again until none is left."""
    layout = trees.layout_for(len(examples.fields))
    nodes, pending, counts = growing.nodes, growing.pending, growing.counts
    stream = random_bits(np.uint64(rules.seed), tree)
    gaps, wide_gaps, work = growing.gaps, 0, 0
    while counts[PENDING] and work < _WORK_PER_CALL:
        counts[PENDING] -= 1
        top = counts[PENDING]
        at, start, stop, depth = pending[top, 0], pending[top, 1], pending[top, 2], pending[top, 3]
        draws, growing.runs[at, 0], growing.runs[at, 1] = growing.draws[start:stop], start, stop
        node = _weigh(draws, rules.min_samples_leaf, scratch.totals)
        if node.squares == node.weight * node.weight:
            nodes[at] = trees.leaf(layout, at, signed(gini.class_of(draws[0])))
            continue
        column, cut = 0, Cut(0.0, 0, 0)
        if depth < rules.max_depth and node.rows >= 2 * node.least_rows:
            chance = random_bits(stream, at + 1)
            column, cut = _best_cut(examples, rules, chance, growing.columns, draws, node, scratch)
            work += node.rows * rules.max_features
        if not cut.purity:
            nodes[at] = trees.leaf(layout, at, scratch.totals.size + counts[MIXED])
            growing.mixed[counts[MIXED]] = at
            counts[MIXED] += 1
            continue
        growing.gains[column] += max(cut.purity - node.squares / node.weight, 0.0)
        middle = start + _partition(_column(examples, column), cut.below, draws, scratch.spare)
        left = counts[NODES]
        counts[NODES] += 2
        nodes[at] = trees.branch(layout, column, left, cut.below)
        first = examples.first_level[column]
        gaps[wide_gaps, 0], gaps[wide_gaps, 1], gaps[wide_gaps, 2] = (
            at,
            first + cut.below,
            first + cut.above,
        )
        wide_gaps += cut.above - cut.below > 1
        _push(pending, counts, left + 1, middle, stop, depth + 1)
        _push(pending, counts, left, start, middle, depth + 1)
    _centre_cuts(examples.levels, gaps[:wide_gaps], growing.middles, nodes)


@kernel
def weigh_leaves(draws: Draws, runs: Array2D[np.int64], out: Matrix) -> None:
    """Add to `out[leaf, class]` the weights in each leaf's run of draws."""
    for leaf in range(len(runs)):
        for i in range(runs[leaf, 0], runs[leaf, 1]):
            out[leaf, gini.class_of(draws[i])] += gini.weight_of(draws[i])


@kernel
def mark_cuts(nodes: Words, first_level: Integers, out: Array1D[np.bool_]) -> None:
    """Mark the level below each cut that a node makes."""
    layout = trees.layout_for(first_level.size - 1)
    for node in nodes:
        below = first_level[trees.column_of(layout, node)] + trees.rank_of(layout, node)
        out[first_level[-1] if trees.is_leaf(layout, node) else below] = True


@kernel
def rerank(nodes: Words, first_level: Integers, unused_before: Integers) -> None:
    """Renumber each node's cut among the cuts that are in use.

    `unused_before` counts, for each level, the unused cuts before it.
    """
    layout = trees.layout_for(first_level.size - 1)
    for i in range(nodes.size):
        first = first_level[trees.column_of(layout, nodes[i])]
        rank = trees.rank_of(layout, nodes[i]) * (not trees.is_leaf(layout, nodes[i]))
        nodes[i] += np.uint64(unused_before[first + rank] - unused_before[first])


@kernel
def rank_block(cuts: Trees, block: Block, out: Ranks) -> bool:
    """Rank a block's values among the cuts. Returns False if a value is not finite."""
    tile = trees.tile_for(block)
    for start in range(0, block.rows, WALK_ROWS):
        count = tiles.gather(block, start, tile)
        for row in range(0, count, 8):
            if tiles.nonfinite_rows(tile, len(tile), row):
                return False
        trees.rank_rows(cuts, tile, out[start : start + count])
    return True


@kernel
def vote(forest: VotingForest, first: int, end: int, ranks: Ranks, out: Matrix) -> None:
    """Add to `out[row, class]` the class's share of the row's leaf, for some of the trees."""
    rows, classes = out.shape
    room, leaves = np.empty((2, WALK_ROWS), np.uint64), np.empty(rows, np.uint64)
    for tree in range(first, end):
        trees.find_leaves(forest.trees, tree, ranks, room, leaves)
        for row in range(rows):
            if leaves[row] < classes:
                out[row, leaves[row]] += 1
            else:
                mixed = leaves[row] + np.uint64(forest.first_mixed[tree])
                for label in range(classes):
                    out[row, label] += forest.shares[mixed, label]


@inline
def _column(examples: RankedRows, column: int) -> PackedColumn:
    fields = examples.fields
    return PackedColumn(examples.words[fields[column, 0]], fields[column, 1], fields[column, 2])


@inline
def _weigh(draws: Draws, least_rows: int, totals: Integers) -> Node:
    for label in range(totals.size):
        totals[label] = 0
    rows = 0
    for i in range(draws.size):
        totals[gini.class_of(draws[i])] += gini.weight_of(draws[i])
        rows += gini.weight_of(draws[i]) > 0
    weight = squares = 0
    for label in range(totals.size):
        weight, squares = weight + totals[label], squares + totals[label] * totals[label]
    return Node(rows, weight, squares, least_rows)


@inline
def _best_cut(
    examples: RankedRows,
    rules: TreeRules,
    chance: np.uint64,
    columns: Integers,
    draws: Draws,
    node: Node,
    scratch: SplitScratch,
) -> tuple[int, Cut]:
    """Try `max_features` random columns, and more while none of them can be cut."""
    chosen, best = 0, Cut(0.0, 0, 0)
    for tried in range(columns.size):
        if tried >= rules.max_features and best.purity:
            break
        column = trees.draw_column(columns, tried, chance)
        levels = examples.levels[examples.first_level[column] : examples.first_level[column + 1]]
        ranks, cells = _column(examples, column), levels.size * scratch.totals.size
        if rules.random_cuts:
            cut = gini.cut_at_random(
                ranks, levels, draws, node, scratch, random_bits(chance, ~tried)
            )
        elif cells <= min(8 * node.rows, 64 + node.rows // 4, gini.TALLY_SIZE):
            cut = gini.cut_by_tally(ranks, draws, node, scratch)
        else:
            cut = gini.cut_by_sorting(ranks, draws, node, scratch, best)
        if cut.purity > best.purity:
            chosen, best = column, cut
    return chosen, best


@inline
def _partition(column: PackedColumn, below: int, draws: Draws, spare: Draws) -> int:
    """Move the draws left of a cut to the front, in their order, and count them."""
    lefts = rights = np.uint64(0)
    for i in range(draws.size):
        draw = draws[i]
        goes_left = gini.rank_of(draw, column) <= np.uint64(below)
        draws[lefts], spare[rights] = draw, draw
        lefts, rights = lefts + np.uint64(goes_left), rights + np.uint64(not goes_left)
    for i in range(rights):
        draws[lefts + i] = spare[i]
    return signed(lefts)


@inline
def _centre_cuts(levels: Floats, gaps: Array2D[np.int64], middles: Floats, nodes: Words) -> None:
    """Move each cut to the middle of the gap between the node's values on its two sides.

    All gaps are bisected in step, because nearly every probe misses the cache.
    """
    widest = 0
    for i in range(len(gaps)):
        middles[i] = levels[gaps[i, 1]] / 2 + levels[gaps[i, 2]] / 2
        widest = max(widest, gaps[i, 2] - gaps[i, 1])
    while widest > 1:
        for i in range(len(gaps)):
            at, below, above = gaps[i, 0], gaps[i, 1], gaps[i, 2]
            probe = (below + above) >> 1
            rises = levels[probe] <= middles[i]
            gaps[i, 1], gaps[i, 2] = choose(rises, probe, below), choose(rises, above, probe)
            nodes[at] -= np.uint64(gaps[i, 1] - below)
        widest -= widest >> 1


@inline
def _push(
    pending: Array2D[np.int64], counts: Integers, node: int, start: int, stop: int, depth: int
) -> None:
    top = counts[PENDING]
    pending[top, 0], pending[top, 1], pending[top, 2], pending[top, 3] = node, start, stop, depth
    counts[PENDING] += 1
