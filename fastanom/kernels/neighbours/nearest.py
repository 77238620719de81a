"""The k nearest rows of each query."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels import simd_neighbours as more
from fastanom.kernels.arrays import Array2D, Matrix
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.neighbours import walk
from fastanom.kernels.neighbours.distances import distance
from fastanom.kernels.neighbours.tree import LEAF, ROW_BITS, Tree
from fastanom.kernels.neighbours.walk import Packet, Queries, pop_bit
from fastanom.kernels.simd import LANES

_NOBODY = np.iinfo(np.int64).max  # the tag of an empty slot, which loses every tie


class Neighbours(NamedTuple):
    """[query, k], nearest first. A row stands once for each of its copies.

    Where too few are within the bound, the rest are row 0 at an infinite distance.
    """

    distances: Matrix  # reduced, as the search gives them
    rows: Array2D[np.int32]


class Shortlists(NamedTuple):
    """[lane, slot]: the best rows so far, in order. There are k slots, up to whole vectors."""

    reduced: Matrix
    tags: Array2D[np.int64]  # a row's rank in the high half, and the row in the low


@lean_kernel
def find_nearest(
    tree: Tree, packet: Packet, queries: Queries, bound: float, best: Shortlists, out: Neighbours
) -> None:
    k = out.rows.shape[1]
    for start in range(0, queries.rows.shape[0], LEAF):
        count = walk.begin(tree, packet, queries, start, bound, k)
        for lane in range(count):
            for slot in range(best.tags.shape[1]):
                best.reduced[lane, slot], best.tags[lane, slot] = bound, _NOBODY
        branch, lanes = walk.next_branch(packet)
        while lanes:
            lanes = waiting = walk.enter(tree, packet, queries.rows, branch, lanes)
            while (
                waiting
            ):  # The lanes take turns, because each insertion waits for its lane's last.
                turn = waiting
                while turn:
                    lane, turn = pop_bit(turn)
                    row, hits = pop_bit(packet.hits[np.uint64(lane)])
                    packet.hits[np.uint64(lane)] = hits
                    waiting ^= np.int64(hits == 0) << lane
                    row += branch.first * LEAF
                    reduced = distance(queries.rows, start + lane, tree.rows, row, tree.manhattan)
                    _insert(
                        best,
                        np.uint64(lane),
                        reduced,
                        np.int64(tree.rank[np.uint64(row)]) << 32 | row,
                    )
            while lanes:
                lane, lanes = pop_bit(lanes)
                walk.set_bound(tree, packet, lane, best.reduced[lane, k - 1])
            branch, lanes = walk.next_branch(packet)
        for lane in range(count):
            _write_out(tree, best, lane, out, np.uint64(start + lane))


@inline
def _insert(best: Shortlists, lane: int, reduced: float, tag: int) -> None:
    """Shift every slot that the new row beats up by one, without a branch."""
    new = before = simd.splat(reduced, LANES)
    new_tags = tags_before = simd.splat(tag, LANES)
    for slot in range(0, best.tags.shape[1], LANES):
        old = simd.load(best.reduced, (lane, slot), LANES)
        old_tags = simd.load(best.tags, (lane, slot), LANES)
        beaten = (new < old) | ((new == old) & (new_tags < old_tags))
        worse, worse_tags = simd.select(beaten, old, new), simd.select(beaten, old_tags, new_tags)
        shifted, shifted_tags = more.shift_in(before, worse), more.shift_in(tags_before, worse_tags)
        simd.store(best.reduced, (lane, slot), simd.select(beaten, shifted, old))
        simd.store(best.tags, (lane, slot), simd.select(beaten, shifted_tags, old_tags))
        before, tags_before = worse, worse_tags


@inline
def _write_out(tree: Tree, best: Shortlists, lane: int, out: Neighbours, query: int) -> None:
    k, place = np.uint64(out.rows.shape[1]), np.uint64(0)
    for slot in range(out.rows.shape[1]):
        tag, reduced = best.tags[lane, slot], best.reduced[lane, slot]
        row, copies = tag & ROW_BITS, k
        if tag == _NOBODY:
            row, reduced = 0, np.inf
        else:
            copies = np.uint64(tree.copies[row])
        while copies:
            out.distances[query, place], out.rows[query, place] = reduced, row
            place, copies = place + np.uint64(1), copies - np.uint64(1)
            if place == k:
                return
