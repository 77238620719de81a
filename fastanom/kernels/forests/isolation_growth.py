"""Grow isolation trees (Liu, Ting and Zhou, 2008, algorithm 2), and leave each row out of them.

A cut that is uniform over some rows' range is also uniform over the range of all but one of them,
unless it sets that one apart. So down to the cut that isolates a row, the tree could as well have
been grown without that row. To leave the row out, only the rest of its path is drawn again.
"""

import math
from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array1D, Array2D, Flags, Floats, Input2D, Integers, Matrix
from fastanom.kernels.chance import random_bits, random_fraction
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.forests import trees
from fastanom.kernels.words import signed, unsigned

_ANY = signed(-1)  # stands for any column. Numba would compile a helper again for each literal.


class Recipe(NamedTuple):
    """What all the trees of a forest are grown by."""

    seed: int
    columns: Integers  # that trees may cut
    average_lengths: Floats  # c(0), c(1) and so on, up to c(the rows in a tree)


class Grown(NamedTuple):
    """A group of trees. Their nodes are laid out as in `stats.trees.PlainTrees`."""

    sizes: Integers  # of each tree
    column: Array1D[np.int32]
    cut: Floats
    child: Array1D[np.int32]  # a leaf holds its own place
    lengths: Floats
    detours: Floats  # what leaving each row out adds to its paths; empty unless it is asked for


class GrowthScratch(NamedTuple):
    taken: Flags  # one for each row of the values, all false between trees
    columns: Integers
    rows: Integers  # this and the next have a place for each row in a tree
    values: Floats
    pending: Array2D[np.int64]  # a stack of (node, start, stop, depth)


@lean_kernel
def grow(
    values: Input2D[np.float64], recipe: Recipe, first: int, scratch: GrowthScratch, out: Grown
) -> None:
    """Grow the trees numbered from `first`. Each node owns a run of the tree's rows."""
    size = scratch.rows.size
    max_depth, root, average = math.ceil(math.log2(size)), 0, recipe.average_lengths
    stretch = average[size] / max(average[size - 1], 1.0)  # makes up for the row left out
    for tree in range(out.sizes.size):
        stream = random_bits(np.uint64(recipe.seed), first + tree + 1)
        _draw_rows(random_bits(stream, 0), scratch.taken, scratch.rows)
        for i in range(recipe.columns.size):
            scratch.columns[i] = recipe.columns[i]
        node, start, stop, depth, nodes, waiting = 0, 0, size, 0, 1, 0
        while True:
            rows, column, cut = scratch.rows[start:stop], -1, 0.0
            chance = random_bits(stream, node + 1)
            if rows.size > 1 and depth < max_depth:
                column, cut = _draw_cut(values, rows, _ANY, chance, scratch)
            out.column[root + node], out.cut[root + node] = column, cut
            out.lengths[root + node] = length = depth + average[rows.size]
            if column >= 0:
                out.child[root + node] = nodes
                middle, later = start + _partition(rows, cut, scratch), scratch.pending[waiting]
                later[0], later[1], later[2], later[3] = nodes + 1, middle, stop, depth + 1
                for side in range(2 if out.detours.size else 0):
                    if (stop - middle if side else middle - start) == 1:
                        alone, others = (rows[-1], rows[:-1]) if side else (rows[0], rows[1:])
                        steps, beside = _redraw(
                            values, alone, others, column, max_depth - depth, chance, scratch
                        )
                        redrawn = (depth + steps + average[beside]) * stretch
                        out.detours[alone] += redrawn - (depth + 1)
                node, stop, depth, nodes, waiting = nodes, middle, depth + 1, nodes + 2, waiting + 1
                continue
            out.child[root + node] = node
            # Leaving a row out must not lengthen its path. If it did, a threshold set among
            # equal rows would flag every new copy of them.
            detour = min((depth + average[rows.size - 1]) * stretch - length, 0.0)
            for i in range(rows.size if out.detours.size else 0):
                out.detours[unsigned(rows[i])] += detour * (rows.size > 1)
            if not waiting:
                break
            waiting -= 1
            later = scratch.pending[waiting]
            node, start, stop, depth = later[0], later[1], later[2], later[3]
        out.sizes[tree] = nodes
        root += nodes


@inline
def _redraw(
    values: Matrix,
    row: int,
    others: Integers,
    column: int,
    most: int,
    chance: np.uint64,
    scratch: GrowthScratch,
) -> tuple[int, int]:
    """Follow a row through up to `most` new cuts of the others, the first of them in `column`.

    Returns the number of cuts, and of the others that are still beside the row.
    """
    depth = 0
    while others.size > 1 and depth < most:
        column, cut = _draw_cut(values, others, column, random_bits(chance, -1 - depth), scratch)
        if column < 0:
            break
        lefts = _partition(others, cut, scratch)
        right = values[row, column] > cut
        others = others[simd.choose(right, lefts, 0) : simd.choose(right, others.size, lefts)]
        depth, column = depth + 1, _ANY
    return depth, others.size


@inline
def _draw_rows(chance: np.uint64, taken: Flags, out: Integers) -> None:
    """Draw a tree's rows without replacement, by Floyd's method."""
    for i in range(out.size):
        last = taken.size - out.size + i
        pick = int(random_fraction(chance, i) * (last + 1))
        out[i] = simd.choose(taken[pick], last, pick)
        taken[out[i]] = True
    for i in range(out.size):
        taken[out[i]] = False


@inline
def _draw_cut(
    values: Matrix, rows: Integers, first: int, chance: np.uint64, scratch: GrowthScratch
) -> tuple[int, float]:
    """Draw a column that varies among the rows, and a uniform cut of its range.

    The column `first` is tried before the others. If none varies, the column is -1. The rows'
    values in the column are left in `scratch.values`.
    """
    for tried in range(-1 if first >= 0 else 0, scratch.columns.size):
        column = first if tried < 0 else trees.draw_column(scratch.columns, tried, chance)
        low, high = np.inf, -np.inf
        for i in range(rows.size):
            scratch.values[i] = value = values[np.uint64(rows[i]), np.uint64(column)]
            low, high = value if value < low else low, value if value > high else high
        if low < high:
            share = random_fraction(chance, scratch.columns.size)
            overflows = high - low == np.inf
            cut = low * (1 - share) + high * share if overflows else low + share * (high - low)
            return column, cut if cut < high else low
    return -1, 0.0


@inline
def _partition(rows: Integers, cut: float, scratch: GrowthScratch) -> int:
    """Move the rows left of the cut to the front, and count them."""
    lefts = np.uint64(0)
    for i in range(rows.size):
        rows[i], rows[lefts] = rows[lefts], rows[i]
        lefts += np.uint64(scratch.values[i] <= cut)
    return signed(lefts)
