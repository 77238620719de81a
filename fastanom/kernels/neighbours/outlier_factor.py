"""The steps of the Local Outlier Factor (Breunig, Kriegel, Ng and Sander, 2000).

Neighbours here have true distances. A training row's own list begins with the row itself.
"""

import math
from typing import NamedTuple

from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.neighbours.distances import distance
from fastanom.kernels.neighbours.nearest import Neighbours
from fastanom.kernels.neighbours.tree import Tree
from fastanom.kernels.words import signed, unsigned

REWORKED = 32


class Reach(NamedTuple):
    k: int
    k_distance: Floats  # of each training row
    cushion: float  # added to each mean reachability distance


@lean_kernel
def densities(lists: Neighbours, first: int, reach: Reach, out: Floats) -> None:
    """Find each row's local reachability density, from the k neighbours from place `first` on."""
    for row in range(out.size):
        total = 0.0
        for place in range(unsigned(first), unsigned(first + reach.k)):
            neighbour = unsigned(lists.rows[row, place])
            total += max(lists.distances[row, place], reach.k_distance[neighbour])
        out[row] = _density(total, reach)


@lean_kernel
def neighbours_densities(
    lists: Neighbours, first: int, k: int, density: Floats, out: Floats
) -> None:
    """Find the mean density of those neighbours. Divided by the row's own, it is the factor."""
    for row in range(out.size):
        total = 0.0
        for place in range(unsigned(first), unsigned(first + k)):
            total += density[unsigned(lists.rows[row, place])]
        out[row] = total / k


class Neighbourhoods(NamedTuple):
    """What the fit knows of each training row's surroundings."""

    lists: Neighbours  # of k + 2 places
    reach: Reach
    widened: Floats  # the (k + 1)-distance
    density: Floats


@lean_kernel
def left_out_factors(tree: Tree, fitted: Neighbourhoods, rows: Integers, out: Floats) -> None:
    """Find the factor that each of these training rows would get from a fit without it.

    Leaving a row out changes its neighbours' densities a little. Where it has more than REWORKED
    neighbours, the change is estimated from that many.
    """
    lists, k = fitted.lists, fitted.reach.k
    step = (k - 1) // REWORKED + 1
    for i in range(rows.size):
        row = rows[i]
        own_total = theirs = before = after = 0.0
        for place in range(1, k + 1):
            neighbour = signed(lists.rows[row, place])
            own_total += _reach_without(tree, fitted, row, place, row)
            theirs += fitted.density[neighbour]
            if (place - 1) % step == 0:
                total, skipped = 0.0, 0
                for onward in range(1, k + 1):
                    skipped |= lists.rows[neighbour, onward] == row
                    total += _reach_without(tree, fitted, neighbour, onward + skipped, row)
                before += fitted.density[neighbour]
                after += _density(total, fitted.reach)
        out[i] = theirs / k * (after / before) / _density(own_total, fitted.reach)


@inline
def _reach_without(tree: Tree, fitted: Neighbourhoods, row: int, place: int, absent: int) -> float:
    """Return the reachability distance from a row to a neighbour, were `absent` left out."""
    apart = fitted.lists.distances[row, unsigned(place)]
    other = unsigned(fitted.lists.rows[row, unsigned(place)])
    if apart >= fitted.widened[other]:
        return apart
    near, far = fitted.reach.k_distance[other], fitted.widened[other]
    reduced = distance(tree.rows, absent, tree.rows, signed(other), tree.manhattan)
    is_neighbour = (reduced if tree.manhattan else math.sqrt(reduced)) <= near
    return max(apart, far if is_neighbour else near)


@inline
def _density(total: float, reach: Reach) -> float:
    return 1 / (total / reach.k + reach.cushion)
