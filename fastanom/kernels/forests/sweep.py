"""Score hundreds of rows at once, by putting every cut of every tree to all of them.

An isolation tree has few cuts, and a register holds the codes of up to 64 rows, so this is far
quicker than to walk. Each row carries a label of one byte, at first 0. Step i gives the label i + 1
to the rows that are in its node and go right, and the others keep theirs. After a tree's last step,
a row's label names its leaf. A tree with more steps than there are labels is swept in sections.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd, tiles
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Integers
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.forests import coding, fences, trees
from fastanom.kernels.forests.coding import Codebook
from fastanom.kernels.forests.isolation import Isolation, finish_scores
from fastanom.kernels.tiles import Block

ROWS = 8 * simd.REGISTER_BYTES
SECTIONS_AT_ONCE = 4
_MOST_STEPS = 255
_TILE_VALUES = 2**14


class Sweep(NamedTuple):
    """Sections of steps. Each begins with a place for label 0, which is not a step."""

    starts: Integers  # of each section, and then the end of the last
    plane: Array1D[np.int32]
    code: Array1D[np.int8]  # the highest that goes left
    label: Array1D[np.int8]  # of the rows in the step's node
    lengths: Floats  # of the leaf that each label ends in; 0 if the leaf is in another section


@kernel
def plan(model: Isolation, book: Codebook, out: Sweep) -> int:
    """Lay out the steps and count the sections, or return -1 if there is no room.

    A section holds a run of a tree's branches, after all their ancestors.
    """
    roots, nodes = model.trees.roots, model.trees.nodes
    layout = trees.layout_for(book.first_cut.size - 1)
    parent, label = np.full(nodes.size, -1), np.zeros(nodes.size, np.uint8)
    stepped_in, path = np.full(nodes.size, -1), np.empty(_MOST_STEPS + 1, np.int64)
    section, end = -1, 0
    for tree in range(roots.size - 1):
        root = roots[tree]
        section += 1
        out.starts[section], out.lengths[end], end = end, model.lengths[root], end + 1
        for place in range(root, roots[tree + 1]):
            if trees.is_leaf(layout, nodes[place]):
                continue
            missing = _ancestry(place, parent, stepped_in, section, path)
            if end + missing - out.starts[section] > _MOST_STEPS + 1:
                section += 1
                out.starts[section], end = end, end + 1
                missing = _ancestry(place, parent, stepped_in, section, path)
            if (
                missing > _MOST_STEPS
                or end + missing + roots.size + SECTIONS_AT_ONCE > out.plane.size
            ):
                return -1
            start = out.starts[section]
            for i in range(missing - 1, -1, -1):
                at, node = path[i], nodes[path[i]]
                left = root + np.int64(trees.left_of(layout, node))
                plane, code = divmod(trees.rank_of(layout, node), coding.CUTS_PER_PLANE)
                out.plane[end] = book.first_plane[trees.column_of(layout, node)] + plane
                out.code[end], out.label[end] = code + coding.LOWEST_CODE, label[at]
                stepped_in[at], label[left], label[left + 1] = section, label[at], end - start
                end += 1
            for child in range(left, left + 2):
                parent[child], ends = place, trees.is_leaf(layout, nodes[child])
                out.lengths[start + label[child]] = model.lengths[child] if ends else 0.0
    sections = -(-(section + 1) // SECTIONS_AT_ONCE) * SECTIONS_AT_ONCE
    for empty in range(section + 1, sections + 1):
        out.starts[empty], end = end, end + 1
    return sections


@kernel
def score(model: Isolation, book: Codebook, sweep: Sweep, block: Block, out: Floats) -> None:
    width, tile_rows = block.address.size, ROWS
    while tile_rows > 32 and tile_rows * width > _TILE_VALUES:
        tile_rows //= 2
    tile, ranks = tiles.new_tile(width, tile_rows), np.empty(tile_rows, np.int32)
    codes = tiles.new_tile(book.first_plane[width], ROWS // 8).view(np.int8)
    labels = tiles.new_tile(SECTIONS_AT_ONCE, ROWS // 8).view(np.int8)
    totals = np.empty(ROWS)
    for start in range(0, block.rows, ROWS):
        scores = out[start : start + ROWS]
        for at in range(0, scores.size, tile_rows):
            count = tiles.gather(block, start + at, tile)
            fences.measure(model.fences, tile, scores[at : at + count])
            for column in range(width):
                tiles.prefetch(block, start + at + tile_rows, tile_rows, column)
                coding.encode(book, column, tile[column, :count], ranks, codes, at)
        _sum_lengths(sweep, codes, labels, totals[: scores.size])
        finish_scores(model, totals, scores)


@helper
def _sum_lengths(
    sweep: Sweep, codes: Array2D[np.int8], labels: Array2D[np.int8], totals: Floats
) -> None:
    """Tree after tree, as a walk adds them, so that both give the same bits."""
    for row in range(totals.size):
        totals[row] = 0.0
    for first in range(0, sweep.starts.size - 1, SECTIONS_AT_ONCE):
        for i in range(SECTIONS_AT_ONCE):
            simd.store(labels, (i, 0), _labels(sweep, first + i, codes))
        a, b = sweep.lengths[sweep.starts[first] :], sweep.lengths[sweep.starts[first + 1] :]
        c, d = sweep.lengths[sweep.starts[first + 2] :], sweep.lengths[sweep.starts[first + 3] :]
        for row in range(totals.size):
            total = totals[row] + a[np.uint8(labels[0, row])] + b[np.uint8(labels[1, row])]
            totals[row] = total + c[np.uint8(labels[2, row])] + d[np.uint8(labels[3, row])]


@inline
def _labels(sweep: Sweep, section: int, codes: Array2D[np.int8]) -> simd.Vector:
    labels, start = simd.splat(np.int8(0), ROWS), sweep.starts[section]
    for fresh in range(1, sweep.starts[section + 1] - start):
        step = np.uint64(start + fresh)
        here = labels == simd.splat(sweep.label[step], ROWS)
        right = simd.load(codes, (sweep.plane[step], 0), ROWS) > simd.splat(sweep.code[step], ROWS)
        labels = simd.select(here & right, simd.splat(np.int8(fresh), ROWS), labels)
    return labels


@inline
def _ancestry(
    node: int, parent: Integers, stepped_in: Integers, section: int, path: Integers
) -> int:
    """List a node and those of its ancestors that have no step in the section. Count them."""
    count = 0
    while node >= 0 and stepped_in[node] != section and count < path.size:
        path[count], node = node, parent[node]
        count += 1
    return count
