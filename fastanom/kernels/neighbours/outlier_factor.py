"""The steps of the Local Outlier Factor (Breunig, Kriegel, Ng and Sander, 2000).

Neighbours here have true distances. A training row's own list begins with the row itself.
"""

import math
from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.neighbours.distances import distance
from fastanom.kernels.neighbours.nearest import Neighbours
from fastanom.kernels.neighbours.tree import Tree


class Reach(NamedTuple):
    k: int
    k_distance: Floats  # of each training row
    cushion: float  # added to each mean reachability distance


@lean_kernel
def densities(lists: Neighbours, first: int, reach: Reach, out: Floats) -> None:
    """The local reachability density of each row, from the k places in its list from `first` on."""
    for row in range(out.size):
        total = 0.0
        for place in range(np.uint64(first), np.uint64(first + reach.k)):
            neighbour = np.uint64(lists.rows[row, place])
            total += max(lists.distances[row, place], reach.k_distance[neighbour])
        out[row] = _density(total, reach)


@lean_kernel
def neighbours_densities(
    lists: Neighbours, first: int, k: int, density: Floats, out: Floats
) -> None:
    """The mean density of the same neighbours. Over the row's own, it is the outlier factor."""
    for row in range(out.size):
        total = 0.0
        for place in range(np.uint64(first), np.uint64(first + k)):
            total += density[np.uint64(lists.rows[row, place])]
        out[row] = total / k


@lean_kernel
def left_out_factors(
    tree: Tree, lists: Neighbours, reach: Reach, widened: Floats, rows: Integers, out: Floats
) -> None:
    """The factor that each of these training rows would get, as a new row, from all the others.

    The lists have k + 2 places, and `widened` is the (k + 1)-distance of each training row.
    """
    for i in range(rows.size):
        row = rows[i]
        own_total = theirs = 0.0
        for place in range(1, reach.k + 1):
            neighbour = lists.rows[row, place]
            k_distance = _k_distance_without(tree, reach, widened, neighbour, row)
            own_total += max(lists.distances[row, place], k_distance)
            total, skipped = 0.0, 0
            for onward in range(1, reach.k + 1):
                if lists.rows[neighbour, onward] == row:
                    skipped = 1
                other = lists.rows[neighbour, onward + skipped]
                k_distance = _k_distance_without(tree, reach, widened, other, row)
                total += max(lists.distances[neighbour, onward + skipped], k_distance)
            theirs += _density(total, reach)
        out[i] = theirs / reach.k / _density(own_total, reach)


@inline
def _k_distance_without(tree: Tree, reach: Reach, widened: Floats, row: int, absent: int) -> float:
    reduced = distance(tree.rows, absent, tree.rows, np.int64(row), tree.manhattan)
    apart = reduced if tree.manhattan else math.sqrt(reduced)
    near, far = reach.k_distance[row], widened[row]
    return far if apart <= near else near


@inline
def _density(total: float, reach: Reach) -> float:
    return 1 / (total / reach.k + reach.cushion)
