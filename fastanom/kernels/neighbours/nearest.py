"""The k nearest rows of each query."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array2D, Matrix
from fastanom.kernels.compile import helper, inline, lean_kernel
from fastanom.kernels.neighbours import walk
from fastanom.kernels.neighbours.distances import distance
from fastanom.kernels.neighbours.tree import LEAF, ROW_BITS, Tree
from fastanom.kernels.neighbours.walk import Packet, Queries
from fastanom.kernels.simd import LANES
from fastanom.kernels.words import pop_bit, signed, unsigned

_NOBODY = np.iinfo(np.int64).max  # the tag of an empty slot, which loses every tie


class Neighbours(NamedTuple):
    """Each query's k nearest rows, nearest first. A row is listed once for each of its copies.

    Where too few rows are within the bound, the rest of the list is row 0 at an infinite distance.
    """

    distances: Matrix  # reduced, as the search gives them
    rows: Array2D[np.int32]


class Lists(NamedTuple):
    """A list of rows for each lane, as [lane, slot], in order of distance and then of tag."""

    reduced: Matrix
    tags: Array2D[np.int64]  # a row's rank in the high half, and the row in the low


class Shortlists(NamedTuple):
    """The nearest rows found so far. A new row is inserted into `recent`.

    For a small k, `best` is the same list. For a large k, insertion would be slow, so `recent` is
    short and is merged into `best` whenever it is full.
    """

    recent: Lists
    best: Lists


@lean_kernel
def find_nearest(
    tree: Tree, packet: Packet, queries: Queries, bound: float, lists: Shortlists, out: Neighbours
) -> None:
    """Fill in each query's nearest rows among those within the reduced distance `bound`."""
    k, (recent, best) = out.rows.shape[1], lists
    merges = recent.tags.shape[1] < k
    for start in range(0, queries.rows.shape[0], LEAF):
        count = walk.begin(tree, packet, queries, start, bound, k)
        for lane in range(count):
            _clear(best, lane, bound)
            if merges:
                _clear(recent, lane, bound)
        branch, lanes = walk.next_branch(packet)
        while lanes:
            lanes = waiting = walk.enter(tree, packet, queries.rows, branch, lanes)
            turn = 0
            while waiting:  # Lanes take turns, as insertions in one lane cannot overlap.
                lane, turn = pop_bit(turn or waiting)
                row, hits = pop_bit(packet.hits[unsigned(lane)])
                packet.hits[unsigned(lane)] = hits
                waiting ^= signed(hits == 0) << lane
                row += branch.first * LEAF
                reduced = distance(queries.rows, start + lane, tree.rows, row, tree.manhattan)
                _insert(recent, lane, reduced, _tag(tree, row))
                if merges and recent.tags[lane, -1] != _NOBODY:
                    _merge(lists, lane, k)
            while lanes:
                lane, lanes = pop_bit(lanes)
                walk.set_bound(tree, packet, lane, best.reduced[lane, k - 1])
            branch, lanes = walk.next_branch(packet)
        for lane in range(count):
            if merges:
                _merge(lists, lane, k)
            _write_out(tree, best, lane, out, unsigned(start + lane))


@lean_kernel
def add_gaps(tree: Tree, queries: Matrix, neighbours: Array2D[np.int32], out: Matrix) -> None:
    """Add each column's part in the reduced distances from each query to its neighbours."""
    for query in range(queries.shape[0]):
        for row in neighbours[query]:
            for column in range(queries.shape[1]):
                gap = queries[query, column] - tree.rows[unsigned(row), column]
                out[query, column] += abs(gap) if tree.manhattan else gap * gap


@inline
def _tag(tree: Tree, row: int) -> int:
    return signed(tree.rank[unsigned(row)]) << 32 | row


@inline
def _clear(lists: Lists, lane: int, bound: float) -> None:
    for slot in range(lists.tags.shape[1]):
        lists.reduced[lane, slot], lists.tags[lane, slot] = bound, _NOBODY


@helper
def _merge(lists: Shortlists, lane: int, k: int) -> None:
    recent, best = lists
    distances, tags, old = best.reduced[lane], best.tags[lane], k - 1
    for new in range(recent.tags.shape[1] - 1, -1, -1):
        reduced, tag = recent.reduced[lane, new], recent.tags[lane, new]
        while old >= 0:
            other, other_tag = distances[unsigned(old)], tags[unsigned(old)]
            if other < reduced or (other == reduced and other_tag <= tag):
                break
            distances[unsigned(old + new + 1)], tags[unsigned(old + new + 1)] = other, other_tag
            old -= 1
        distances[old + new + 1], tags[old + new + 1] = reduced, tag
    _clear(recent, lane, distances[k - 1])


@inline
def _insert(lists: Lists, lane: int, reduced: float, tag: int) -> None:
    """Shift every slot that the new row beats up by one, without a branch."""
    new = before = simd.splat(reduced, LANES)
    new_tags = tags_before = simd.splat(tag, LANES)
    for slot in range(0, lists.tags.shape[1], LANES):
        old = simd.load(lists.reduced, (lane, slot), LANES)
        old_tags = simd.load(lists.tags, (lane, slot), LANES)
        beaten = (new < old) | ((new == old) & (new_tags < old_tags))
        worse, worse_tags = simd.select(beaten, old, new), simd.select(beaten, old_tags, new_tags)
        shifted, shifted_tags = simd.shift_in(before, worse), simd.shift_in(tags_before, worse_tags)
        simd.store(lists.reduced, (lane, slot), simd.select(beaten, shifted, old))
        simd.store(lists.tags, (lane, slot), simd.select(beaten, shifted_tags, old_tags))
        before, tags_before = worse, worse_tags


@inline
def _write_out(tree: Tree, best: Lists, lane: int, out: Neighbours, query: int) -> None:
    k, place = unsigned(out.rows.shape[1]), unsigned(0)
    for slot in range(out.rows.shape[1]):
        tag, reduced = best.tags[lane, slot], best.reduced[lane, slot]
        row, copies = tag & ROW_BITS, k
        if tag == _NOBODY:
            row, reduced = 0, np.inf
        else:
            copies = unsigned(tree.copies[row])
        while copies:
            out.distances[query, place], out.rows[query, place] = reduced, row
            place, copies = place + unsigned(1), copies - unsigned(1)
            if place == k:
                return
