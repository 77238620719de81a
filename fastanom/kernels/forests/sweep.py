"""Score hundreds of rows at once, by testing every cut of every tree against all of them.

An isolation tree has few cuts, and a register holds the codes of up to 64 rows, so this is far
quicker than walking the trees. Leaves are numbered from left to right, and each row keeps in one
byte the first leaf that it can still reach. Each step takes one branch node, in preorder.

The byte counts from the first leaf under the current node, modulo 256. So it is 0 for the rows that
reach the node, and for all other rows it is at least the number of leaves on the node's left side.
A step raises the byte to that number in every row above the cut, which moves the rows that go right
and no others.

A tree with more leaves than a byte can count is swept in sections, each with a run of its leaves.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd, tiles
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Integers, Matrix
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.forests import coding, fences, trees
from fastanom.kernels.forests.coding import Codebook
from fastanom.kernels.forests.isolation import Isolation, finish_scores
from fastanom.kernels.tiles import Block
from fastanom.kernels.words import signed

ROWS = 8 * simd.REGISTER_BYTES
SECTIONS_AT_ONCE = 4
PAD = 8  # A row of credits has a multiple of so many columns.
MOST_LEAVES = 256
# A section's other 40 leaves stand for the branches that it cuts off, on both sides of 20 levels.
_RUN_OF_LEAVES = 216
_PREFETCH_ROWS = 64


class Sweep(NamedTuple):
    """The steps of all sections. A section has an entry for each leaf, and one step fewer."""

    starts: Integers  # of each section, and then the end of the last
    plane: Array1D[np.int32]
    code: Array1D[np.int8]  # the highest that goes left
    advance: Array1D[np.uint8]  # from the previous step's first leaf to this one's
    left_leaves: Array1D[np.uint8]
    lengths: Floats  # of the path to each leaf; 0 for a part of the tree that is cut off
    nodes: Integers  # each leaf's place in the forest; 0, a root, for a part that is cut off


class SweepScratch(NamedTuple):
    tile: Matrix
    ranks: Array1D[np.int32]
    codes: Array2D[np.int8]  # [plane, row]
    leaves: Array2D[np.uint8]  # [section, row]
    totals: Floats


def new_sweep(places: int) -> Sweep:
    starts, nodes = np.zeros((2, places), np.int64)
    plane, code = np.zeros(places, np.int32), np.zeros(places, np.int8)
    advance, left_leaves = np.zeros((2, places), np.uint8)
    return Sweep(starts, plane, code, advance, left_leaves, np.zeros(places), nodes)


@lean_kernel
def plan(
    model: Isolation, book: Codebook, under: Integers, pending: Array2D[np.int64], out: Sweep
) -> int:
    """Lay out the steps, and return the number of sections, or 0 if a tree is too deep to sweep.

    `under` is scratch space for each node's count of leaves, and `pending` for MOST_LEAVES × 3.
    """
    roots, layout = model.trees.roots, trees.layout_for(book.first_cut.size - 1)
    sections = 0
    for tree in range(roots.size - 1):
        nodes = model.trees.nodes[roots[tree] : roots[tree + 1]]
        for place in range(nodes.size - 1, -1, -1):
            left = signed(trees.left_of(layout, nodes[place]))
            under[place] = 1 if left == place else under[left] + under[left + 1]
        run = MOST_LEAVES if under[0] <= MOST_LEAVES else _RUN_OF_LEAVES
        for begin in range(0, under[0], run):
            start = out.starts[sections]
            step, leaves, counted = start, 0, 0
            _set(pending[0], (0, 0, -1))
            waiting = 1
            while waiting:
                waiting -= 1
                place, first, parent = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
                if parent >= 0:
                    out.left_leaves[parent] = leaves - out.left_leaves[parent]
                kept = begin - under[place] < first < begin + run
                if under[place] == 1 or not kept:
                    out.lengths[start + leaves] = model.lengths[roots[tree] + place] * kept
                    out.nodes[start + leaves] = (roots[tree] + place) * kept
                    leaves += 1
                    continue
                if step - start == MOST_LEAVES - 1:
                    return 0
                node = nodes[place]
                plane, code = divmod(trees.rank_of(layout, node), coding.CUTS_PER_PLANE)
                out.plane[step] = book.first_plane[trees.column_of(layout, node)] + plane
                out.code[step] = code + coding.LOWEST_CODE
                out.advance[step], out.left_leaves[step], counted = leaves - counted, leaves, leaves
                left = signed(trees.left_of(layout, node))
                _set(pending[waiting], (left + 1, first + under[left], step))
                _set(pending[waiting + 1], (left, first, -1))
                step, waiting = step + 1, waiting + 2
            sections += 1
            out.starts[sections] = start + leaves
    while sections % SECTIONS_AT_ONCE:
        sections += 1
        out.starts[sections] = out.starts[sections - 1] + 1
    return sections


@lean_kernel
def score(
    model: Isolation, book: Codebook, sweep: Sweep, block: Block, scratch: SweepScratch, out: Floats
) -> None:
    (width, tile_rows), sections = scratch.tile.shape, sweep.starts.size - 1
    prefetches = width * ROWS // _PREFETCH_ROWS
    for start in range(0, block.rows, ROWS):
        scores = out[start : start + ROWS]
        for at in range(0, scores.size, tile_rows):
            count = tiles.gather(block, start + at, scratch.tile)
            fences.measure(model.fences, scratch.tile, scores[at : at + count])
            for column in range(width):
                coding.encode(book, column, scratch.tile[column], scratch.ranks, scratch.codes, at)
        totals, asked = scratch.totals[: scores.size], 0
        for row in range(totals.size):
            totals[row] = 0.0
        for first in range(0, sections, SECTIONS_AT_ONCE):
            for i in range(SECTIONS_AT_ONCE):
                simd.store(scratch.leaves, (i, 0), _find_leaves(sweep, first + i, scratch.codes))
                while asked * sections < (first + i + 1) * prefetches:
                    ahead = start + ROWS + asked // width * _PREFETCH_ROWS
                    tiles.prefetch(block, ahead, _PREFETCH_ROWS, asked % width)
                    asked += 1
            _add_lengths(sweep, first, scratch.leaves, totals)
        finish_scores(model, totals, scores)


@lean_kernel
def sum_credits(
    book: Codebook, sweep: Sweep, credits: Matrix, block: Block, scratch: SweepScratch, out: Matrix
) -> None:
    """Add to `out[row]` the `credits[place]` of each of the row's leaves. Both are padded."""
    width, tile_rows = scratch.tile.shape
    for start in range(0, block.rows, ROWS):
        totals = out[start : start + ROWS]
        for at in range(0, len(totals), tile_rows):
            tiles.gather(block, start + at, scratch.tile)
            for column in range(width):
                coding.encode(book, column, scratch.tile[column], scratch.ranks, scratch.codes, at)
        for first in range(0, sweep.starts.size - 1, SECTIONS_AT_ONCE):
            for i in range(SECTIONS_AT_ONCE):
                simd.store(scratch.leaves, (i, 0), _find_leaves(sweep, first + i, scratch.codes))
            _add_credits(sweep.starts[first:], credits, scratch.leaves, totals)


@inline
def _find_leaves(sweep: Sweep, section: int, codes: Array2D[np.int8]) -> simd.Vector:
    leaves, counted = simd.splat(np.uint8(0), ROWS), 0
    for step in range(np.uint64(sweep.starts[section]), np.uint64(sweep.starts[section + 1] - 1)):
        counted += sweep.advance[step]
        leaves -= simd.splat(sweep.advance[step], ROWS)
        least = simd.splat(sweep.left_leaves[step], ROWS)
        right = simd.load(codes, (sweep.plane[step], 0), ROWS) > simd.splat(sweep.code[step], ROWS)
        leaves = simd.select(right, simd.larger(leaves, least), leaves)
    return leaves + simd.splat(np.uint8(counted), ROWS)


@inline
def _add_lengths(sweep: Sweep, first: int, leaves: Array2D[np.uint8], totals: Floats) -> None:
    """Add the path lengths of four sections. Adding in a walk's order gives a walk's bits."""
    a, b = sweep.lengths[sweep.starts[first] :], sweep.lengths[sweep.starts[first + 1] :]
    c, d = sweep.lengths[sweep.starts[first + 2] :], sweep.lengths[sweep.starts[first + 3] :]
    for row in range(totals.size):
        total = totals[row] + a[leaves[0, row]] + b[leaves[1, row]]
        totals[row] = total + c[leaves[2, row]] + d[leaves[3, row]]


@inline
def _add_credits(starts: Integers, credits: Matrix, leaves: Array2D[np.uint8], out: Matrix) -> None:
    a, b, c, d = starts[0], starts[1], starts[2], starts[3]
    for row in range(len(out)):
        places = a + leaves[0, row], b + leaves[1, row], c + leaves[2, row], d + leaves[3, row]
        for column in range(0, out.shape[1], PAD):
            total = simd.load(out, (row, column), PAD)
            for place in places:
                total += simd.load(credits, (place, column), PAD)
            simd.store(out, (row, column), total)


@inline
def _set(entry: Integers, fields: tuple[int, int, int]) -> None:
    """Store a node, its first leaf, and its parent's step if it is a right child, or else -1."""
    entry[0], entry[1], entry[2] = fields
