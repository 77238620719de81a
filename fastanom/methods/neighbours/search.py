"""Run the kernels of the exact neighbour search on all threads, each with its own workspace."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fastanom import progress
from fastanom.io.aligned import aligned_zeros
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.neighbours import density, nearest
from fastanom.kernels.neighbours import tree as trees
from fastanom.kernels.neighbours.nearest import Lists, Neighbours, Shortlists
from fastanom.kernels.neighbours.tree import LEAF, Tree
from fastanom.kernels.neighbours.walk import Packet, Queries
from fastanom.kernels.simd import LANES
from fastanom.methods.neighbours.space import short_runs
from fastanom.threads import ordered_map, spans

_WORKSPACES = 8  # So many are kept, because making one takes as long as a small search.
_CYCLES_PER_TASK = 5e8
_LONGEST_SINGLE_LIST, _RECENT = 64, 32  # in slots: see `Shortlists`


def take(rows: Matrix, places: Integers) -> Matrix:
    taken = np.empty((len(places), rows.shape[1]))
    for part in short_runs(*taken.shape):
        rows.take(places[part], axis=0, out=taken[part], mode="clip")  # "raise" copies twice.
    return taken


def own_queries(tree: Tree, rows: Integers | None = None) -> Queries:
    """Make queries of the tree's own rows: of all, or of those at these rising places."""
    if rows is None:
        return Queries(tree.rows, np.arange(len(tree.rows)) // LEAF)
    return Queries(take(tree.rows, rows), rows // LEAF)


def new_queries(tree: Tree, rows: Matrix) -> tuple[Queries, Integers]:
    """Make queries of any rows, sorted by their nearest leaf. Also returns each query's row."""
    homes = np.empty(len(rows), np.int64)
    trees.find_homes(tree, rows, homes)
    order = np.argsort(
        (homes * 2**16 // max(len(tree.sketches.leaves), 1)).astype(np.uint16), kind="stable"
    )
    return Queries(take(rows, order), homes[order]), order


def some(queries: Queries, part: slice | Flags) -> Queries:
    return Queries(queries.rows[part], queries.homes[part])


def unreduced(tree: Tree, reduced: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn reduced distances into true ones, in place."""
    return reduced if tree.manhattan else np.sqrt(reduced, out=reduced)


def new_neighbours(queries: int, k: int) -> Neighbours:
    return Neighbours(np.empty((queries, k)), np.empty((queries, k), np.int32))


def find_nearest(
    tree: Tree, queries: Queries, k: int, bound: float = math.inf, out: Neighbours | None = None
) -> Neighbours:
    """Find each query's k nearest rows within a reduced distance, on this thread."""
    out = out or new_neighbours(len(queries.rows), k)
    lists = _shortlists(k, threading.get_ident())
    nearest.find_nearest(tree, _packet(tree), queries, bound, lists, out)
    return out


def own_neighbours(tree: Tree, k: int, jobs: int) -> Neighbours:
    """Find the k nearest rows of each of the tree's own, itself first, with true distances."""
    lists = new_neighbours(len(tree.rows), k)

    def fill(part: slice, queries: Queries) -> None:
        out = Neighbours(lists.distances[part], lists.rows[part])
        unreduced(tree, find_nearest(tree, queries, k, out=out).distances)

    run(fill, tree, own_queries(tree), k, jobs, "Finding neighbours")
    return lists


def distinct_distances(tree: Tree, rows: Integers, k: int, jobs: int) -> Floats:
    """Find the reduced distance from each of these rows to its k-th nearest distinct row.

    If the tree has fewer other rows than k, it is the distance to the farthest.
    """
    single = tree._replace(copies=np.ones_like(tree.copies))
    k, out = min(k, len(tree.rows) - 1), np.empty(len(rows))

    def fill(part: slice, queries: Queries) -> None:
        out[part] = find_nearest(single, queries, k + 1).distances[:, k]

    run(fill, tree, own_queries(tree, rows), k, jobs, "Weighing repeated rows")
    return out


def count_within(tree: Tree, bound: float, enough: int, jobs: int) -> Integers:
    """Count the rows within a reduced distance of each of the tree's rows, up to `enough`."""
    counts = np.full(len(tree.rows), enough)
    cliques = _cliques(tree, bound).parent
    unsure = np.flatnonzero((np.bincount(cliques) < enough).take(cliques))

    def count(part: slice, queries: Queries) -> None:
        found = np.empty(len(queries.rows), np.int64)
        density.count_within(tree, _packet(tree), queries, bound, enough, found)
        counts[unsure[part]] = found

    run(count, tree, own_queries(tree, unsure), enough, jobs, "Finding core rows")
    return counts


def connect_within(tree: Tree, bound: float, jobs: int) -> Integers:
    """Number the sets of rows that are linked by steps within a reduced distance.

    Returns each row's set. The sets are numbered in the order of their first training rows.
    """
    sets = _cliques(tree, bound)

    def link(_: slice, queries: Queries) -> None:
        density.link_within(tree, _packet(tree), queries, bound, sets)

    run(link, tree, own_queries(tree), 1, jobs, "Joining clusters")
    roots, ranks, numbers = sets.parent, tree.rank.copy(), np.empty(len(tree.rows), np.int64)
    density.flatten(roots, ranks)
    firsts = np.flatnonzero(roots == np.arange(len(roots), dtype=np.int32))
    numbers[firsts[np.argsort(ranks[firsts], kind="stable")]] = np.arange(len(firsts))
    return numbers.take(roots)


def run(
    task: Callable[[slice, Queries], None],
    tree: Tree,
    queries: Queries,
    k: int,
    jobs: int,
    stage: str,
) -> None:
    """Split the queries, which find k rows each, and call `task(part, queries)` on all threads."""

    def run_part(span: tuple[int, int]) -> int:
        part = slice(*span)
        task(part, some(queries, part))
        return part.stop

    total = len(queries.rows)
    size = min(task_rows(tree, k), LEAF * (total // (8 * jobs * LEAF) + 4))
    for done in ordered_map(run_part, spans(total, size), jobs):
        progress.report(stage, done, total)


def task_rows(tree: Tree, k: int) -> int:
    """Return how many queries take a small part of a second, even where pruning is poor."""
    count, width = tree.rows.shape
    # The rows that a query visits double with each column, until they are all.
    scanned = min(count, 16 * (LEAF + k) << width)
    cycles = scanned * width / 16 + (LEAF + 8 * k) * (width + k / 16 + 60)
    return LEAF * max(int(_CYCLES_PER_TASK / cycles) // LEAF, 1)


def _cliques(tree: Tree, bound: float) -> density.Sets:
    parent = np.arange(len(tree.rows), dtype=np.int32)
    sets = density.Sets(parent, np.zeros(len(tree.nodes.split), np.bool_))
    density.find_cliques(tree, bound, sets)
    return sets


@lru_cache(_WORKSPACES)
def _shortlists(k: int, thread: int) -> Shortlists:
    if k > _LONGEST_SINGLE_LIST:
        return Shortlists(_lists(_RECENT), _lists(k + _RECENT))
    single = _lists(-(-k // LANES) * LANES)
    return Shortlists(single, single)


def _lists(slots: int) -> Lists:
    return Lists(aligned_zeros((LEAF, slots)), aligned_zeros((LEAF, slots), np.int64))


def _packet(tree: Tree) -> Packet:
    return _packet_of(tree.rows.shape[1], threading.get_ident())


@lru_cache(_WORKSPACES)
def _packet_of(width: int, thread: int) -> Packet:
    floats = aligned_zeros((2 * width + 1, LEAF))
    narrow = aligned_zeros(((width + 1) // 2 + 2, LEAF), np.int32)
    integers = aligned_zeros((11, LEAF), np.int64)
    return Packet(
        tile=floats[:width],
        sketch=narrow[:-1],
        leaf=floats[width:-1],
        fine_limits=floats[-1],
        coarse_limits=narrow[-1],
        homes=integers[0],
        hits=integers[1],
        stack=integers[3:].reshape(2 * LEAF, 4),  # for a home in each lane, or the tree's depth
        state=integers[2],
    )
