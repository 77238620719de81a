"""Grow isolation trees, and score rows by walking them (Liu, Ting and Zhou, 2008)."""

import math
from typing import NamedTuple

import numpy as np

from fastanom.kernels import tiles
from fastanom.kernels.arrays import Array1D, Floats, Input2D, Integers, Matrix
from fastanom.kernels.chance import random_bits, random_fraction
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.forests import fences
from fastanom.kernels.forests.fences import Fences
from fastanom.kernels.forests.trees import Trees, find_leaves, set_branch, set_leaf
from fastanom.kernels.tiles import Block

_TILE_ROWS = 248


class Isolation(NamedTuple):
    trees: Trees  # a leaf's number is its place in its tree
    lengths: Floats  # of the path to each node, plus c(the training rows in it)
    fences: Fences


class Recipe(NamedTuple):
    seed: int
    rows: Integers  # that trees draw from
    columns: Integers  # that they may cut
    average_lengths: Floats  # c(0), c(1) and so on, up to c(the rows in a tree)


@kernel
def grow(
    values: Input2D[np.float64], recipe: Recipe, first_tree: int, trees: Trees, lengths: Floats
) -> None:
    size = recipe.average_lengths.size - 1
    max_depth = math.ceil(math.log2(size))
    rows, spare, seen = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size)
    taken, columns = np.zeros(recipe.rows.size, np.bool_), np.empty_like(recipe.columns)
    pending = np.empty((max_depth + 1, 4), np.int64)
    for tree in range(trees.roots.size - 1):
        stream = random_bits(np.uint64(recipe.seed), first_tree + tree + 1)
        _draw_rows(random_bits(stream, 0), recipe.rows, taken, rows)
        for i in range(columns.size):
            columns[i] = recipe.columns[i]
        root, nodes, waiting = trees.roots[tree], 1, 0
        node, start, stop, depth = 0, 0, size, 0
        while True:
            lengths[root + node] = depth + recipe.average_lengths[stop - start]
            column, cut = -1, 0.0
            if stop - start > 1 and depth < max_depth:
                chance = random_bits(stream, node + 1)
                column, cut = _draw_cut(values, rows[start:stop], columns, chance, seen)
            if column >= 0:
                middle = start + _partition(rows[start:stop], seen, cut, spare)
                set_branch(trees, root + node, column, cut, nodes)
                later = pending[waiting]
                later[0], later[1], later[2], later[3] = nodes + 1, middle, stop, depth + 1
                node, stop, depth, nodes, waiting = nodes, middle, depth + 1, nodes + 2, waiting + 1
                continue
            set_leaf(trees, root + node, node)
            if not waiting:
                break
            waiting -= 1
            node, start, stop, depth = pending[waiting]
        trees.roots[tree + 1] = root + nodes


@kernel
def score_by_walking(model: Isolation, block: Block, out: Floats) -> None:
    tile = _tile_for(block)
    trees, totals = model.trees, np.empty(tile.shape[1])
    walking, leaves = np.empty(totals.size, np.int32), np.empty(totals.size, np.int32)
    for start in range(0, block.rows, totals.size):
        count = tiles.gather(block, start, tile)
        fences.measure(model.fences, tile, out[start : start + count])
        for row in range(count):
            totals[row] = 0.0
        for tree in range(trees.roots.size - 1):
            find_leaves(trees, tree, tile, count, walking, leaves)
            lengths = model.lengths[trees.roots[tree] :]
            for row in range(count):
                totals[row] += lengths[np.uint32(leaves[row])]
        finish_scores(model, totals, out[start : start + count])


@helper
def finish_scores(model: Isolation, totals: Floats, out: Floats) -> None:
    """From each row's summed path lengths, and in `out` the divisor that the fences set."""
    usual = (model.trees.roots.size - 1) * model.lengths[0]
    for row in range(out.size):
        out[row] = np.inf if out[row] == np.inf else np.exp2(-totals[row] / (usual * out[row]))


@kernel
def explain(model: Isolation, block: Block, out: Matrix) -> None:
    """Credit each cut's column with what the cut took off the expected length of the path.

    The credits along a path add up to c(n) less its length. They are scaled to the score less 0.5.
    """
    tile = _tile_for(block)
    width, trees = len(tile), model.trees
    usual = (trees.roots.size - 1) * model.lengths[0]
    nodes, divisors = np.empty(tile.shape[1], np.uint32), np.empty(tile.shape[1])
    credits = tiles.new_tile(width, tile.shape[1])
    for start in range(0, block.rows, nodes.size):
        count = tiles.gather(block, start, tile)
        for tree in range(trees.roots.size - 1):
            _credit_cuts(model, tree, tile, nodes[:count], credits)
        fences.measure(model.fences, tile, divisors[:count])
        for row in range(count):
            saved = 0.0
            for column in range(width):
                saved += credits[column, row]
            if divisors[row] > 1:
                per_excess = (usual - saved) / divisors[row]
                for column in range(width):
                    more = per_excess * fences.excess(model.fences, column, tile[column, row])
                    credits[column, row] += more
                    saved += more
            exponent = saved / usual * math.log(2)
            scale = math.log(2) / (2 * usual) * (math.expm1(exponent) / exponent if saved else 1.0)
            for column in range(width):
                out[start + row, column], credits[column, row] = credits[column, row] * scale, 0.0
        tiles.settle_parts(tile, out[start : start + count])


@inline
def _credit_cuts(
    model: Isolation, tree: int, tile: Matrix, nodes: Array1D[np.uint32], credits: Matrix
) -> None:
    root, trees = model.trees.roots[tree], model.trees
    columns, cuts, lefts = trees.column[root:], trees.cut[root:], trees.left[root:]
    lengths = model.lengths[root:]
    for row in range(nodes.size):
        nodes[row] = 0
    moving = True
    while moving:
        moving = False
        for row in range(nodes.size):
            node = nodes[row]
            column = np.uint32(columns[node])
            left = lefts[node] ^ lefts[node] >> 31  # A leaf leads to itself.
            child = np.uint32(left + (tile[column, row] > cuts[node]))
            credits[column, row] += lengths[node] - lengths[child]
            nodes[row] = child
            moving |= child != node


@inline
def _tile_for(block: Block) -> Matrix:
    return tiles.new_tile(block.address.size, min(_TILE_ROWS, block.rows // 8 * 8 + 8))


@inline
def _draw_rows(chance: np.uint64, pool: Integers, taken: Array1D[np.bool_], out: Integers) -> None:
    """Without replacement, by Floyd's method (Bentley and Floyd, 1987)."""
    for i in range(out.size):
        last = pool.size - out.size + i
        pick = int(random_fraction(chance, i) * (last + 1))
        out[i] = last if taken[pick] else pick
        taken[out[i]] = True
    for i in range(out.size):
        taken[out[i]], out[i] = False, pool[out[i]]


@inline
def _draw_cut(
    values: Matrix, rows: Integers, columns: Integers, chance: np.uint64, seen: Floats
) -> tuple[int, float]:
    """A random column that varies among the rows, or -1, and a uniform cut of its range.

    The rows' values in it are left in `seen`.
    """
    for tried in range(columns.size):
        pick = tried + int(random_fraction(chance, tried + 1) * (columns.size - tried))
        column = columns[pick]
        columns[pick], columns[tried] = columns[tried], column
        low, high = np.inf, -np.inf
        for i in range(rows.size):
            seen[i] = value = values[np.uint64(rows[i]), np.uint64(column)]
            low, high = value if value < low else low, value if value > high else high
        if low < high:
            share = random_fraction(chance, 0)
            wide = high - low == np.inf
            cut = low * (1 - share) + high * share if wide else low + share * (high - low)
            return column, cut if cut < high else low
    return -1, 0.0


@inline
def _partition(rows: Integers, values: Floats, cut: float, spare: Integers) -> int:
    lefts = rights = np.uint64(0)
    for i in range(rows.size):
        row, goes_right = rows[i], values[i] > cut
        rows[lefts], spare[rights] = row, row
        lefts, rights = lefts + np.uint64(not goes_right), rights + np.uint64(goes_right)
    for i in range(rights):
        rows[lefts + i] = spare[i]
    return np.int64(lefts)
