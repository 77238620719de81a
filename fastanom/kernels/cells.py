"""The tails of a column's values, and the surprise of each cell under them, in nats."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd, tiles
from fastanom.kernels.arrays import Array2D, Floats, Input1D, Integers, Matrix
from fastanom.kernels.compile import helper, inline, kernel, lean_kernel
from fastanom.kernels.tiles import Block
from fastanom.kernels.words import first_bits, pop_bit, signed, unsigned

NONE = -1  # in the place of a column
_PLAUSIBLE = 9.0  # nats. A value that is less surprising than this helps to shape its tail.
_INNER_SHARE, _OUTER_SHARE, _FEWEST_BEYOND = 0.25, 0.01, 3
_LEAST_SHAPE = 0.05
_DETACHED = 1.25  # times the distance from the median to the 95% quantile
_NEARER, _FEWEST_IN_A_TAIL = 0.4, 10
_MOST_STEPS = 20
_TILE_ROWS, _LANES = 128, 32


class Checks(NamedTuple):
    """Each check judges one figure of a row: a cell, or the amount by which it misses a relation.

    The figure is a weighted sum of columns. If the check names a column of levels, the figure is
    then measured from the centre of the row's level, in that level's spreads.
    """

    first_term: Integers  # Check i has the terms from first_term[i] up to first_term[i + 1].
    columns: Integers  # of each term
    weights: Floats
    # [check]: its column of levels, its first level, their number, and its column of caps
    links: Array2D[np.int64]
    centres: Floats  # of each level. A check's own have two NaN before them and one after.
    spreads: Floats
    ordinary: Matrix  # [check]: the least and the greatest figure that need no closer look
    signs: Matrix  # [check]: the least surprise of a negative figure, of 0, and of a positive one
    first_population: Integers
    populations: Matrix  # [population]: its least and greatest figure, its lower and upper tail


@lean_kernel
def before_cluster(ordered: Input1D[np.float64], most: float, least_gap: float) -> int:
    """How many rising values lie before a far cluster of up to the share `most` of them.

    The gap before a cluster is wide beside the spread of the rest. As a ratio of distances from the
    median, it is also wide beside the cluster's own spread, which a heavy tail's never is.
    """
    size = int(most * ordered.size)
    detached = _DETACHED * (1 + 20 / ordered.size)  # Few values leave wide gaps by chance.
    while size > _OUTER_SHARE / 2 * ordered.size:
        rest = ordered.size - size
        centre = ordered[rest // 2]
        usual = ordered[rest - 1 - rest // 20] - centre
        edge = ordered[rest - 1 - size // 8] - centre + least_gap
        low, high = ordered[rest + size // 4] - centre, ordered[rest + 3 * size // 4] - centre
        # A larger cluster is likelier to be a part of the table, so it must lie farther out.
        spreads = 1 + 2 * size / (most * ordered.size)
        if low - edge > detached * usual and low > edge * (high / low) ** spreads:
            while ordered[rest - 1] - centre > (edge + low) / 2:
                rest -= 1
            while ordered[rest] - centre <= (edge + low) / 2:
                rest += 1
            return rest
        size = size * 5 // 6
    return ordered.size


@lean_kernel
def fit_tail(ordered: Input1D[np.float64], least_scale: float) -> tuple[float, float, float, float]:
    """A generalised Pareto tail for rising values: its start, surprise there, scale and shape.

    The last hundredth may be gross. So the fit begins without them, and takes back those that it
    finds plausible until none is left (a forward search, after Atkinson, 1994).
    """
    trusted = kept = ordered.size - max(int(_OUTER_SHARE * ordered.size), 1)
    for _ in range(_MOST_STEPS):
        start, surprise, scale, shape = _pickands(ordered, kept, least_scale)
        reach = np.expm1(shape * (_PLAUSIBLE - surprise)) / shape
        before = kept
        while kept < ordered.size and ordered[kept] <= start + reach * scale:
            kept += 1
        if kept == before:
            break
    # A real tail is often longer than its inner quantiles say. The nearer values in it show that.
    first = trusted
    while first and ordered[first - 1] > start:
        first -= 1
    while first < ordered.size and ordered[first] <= start:
        first += 1
    if ordered.size - first >= _FEWEST_IN_A_TAIL:
        excess = ordered[first + int(_NEARER * (ordered.size - first))] - start
        scale = max(scale, excess * shape / ((1 - _NEARER) ** -shape - 1))
    return start, surprise, scale, shape


@helper
def _pickands(
    ordered: Input1D[np.float64], count: int, least_scale: float
) -> tuple[float, float, float, float]:
    """The tail of the first `count` values, from three of their quantiles (Pickands, 1975)."""
    outer = min(max(_OUTER_SHARE, _FEWEST_BEYOND / count), _INNER_SHARE / 2)
    ratio = np.sqrt(_INNER_SHARE / outer)
    low = ordered[int((1 - _INNER_SHARE) * (count - 1))]
    middle = ordered[int((1 - outer * ratio) * (count - 1))]
    high = ordered[int((1 - outer) * (count - 1))]
    growth = (high - middle + least_scale) / (middle - low + least_scale)
    shape = min(max(np.log(growth) / np.log(ratio), -1.0), 1.0) + 1e-6
    scale = (high - middle) * shape / (1 - ratio**-shape)
    # Few values say little about a tail, and ties make it look shorter than a uniform one.
    doubt = 10 / count
    scale = max(scale, (high - ordered[count // 2]) * (2 * _OUTER_SHARE + doubt), least_scale)
    return high, -np.log(outer), scale, max(shape, _LEAST_SHAPE + doubt)


@lean_kernel
def find_bins(values: Input1D[np.float64], edges: Floats, blank: int, out: Integers) -> None:
    """Count the rising `edges` that each value reaches. A blank gets `blank`."""
    for start in range(0, values.size, _TILE_ROWS):
        some, below = values[start : start + _TILE_ROWS], out[start : start + _TILE_ROWS]
        below[:], size = 0, edges.size
        while size > 1:  # Each step is taken for many rows, so that none waits for its last one.
            half = size // 2
            for row in range(some.size):
                below[row] += half * (edges[unsigned(below[row] + half - 1)] <= some[row])
            size -= half
        for row in range(some.size):
            reached = below[row] + (edges[unsigned(below[row])] <= some[row])
            below[row] = blank if np.isnan(some[row]) else reached


@kernel
def surprises(block: Block, checks: Checks, out: Matrix) -> None:
    """Raise `out[row, check]` to each surprise. With one column, `out` gets each row's worst.

    Nearly all figures are ordinary, so vectors pick out the few that are worked out.
    """
    width, links, ordinary = block.address.size, checks.links, checks.ordinary
    tile, places = tiles.new_tile(width, _TILE_ROWS), np.empty(width, np.int64)
    figures = tiles.new_tile(1, _TILE_ROWS)[0]
    for start in range(0, block.rows, _TILE_ROWS):
        count = tiles.locate(block, start, tile, places)
        for check in range(np.uint64(len(links))):
            if check < width:
                tiles.prefetch(block, start + _TILE_ROWS, _TILE_ROWS, check)
            found = _figures(checks, check, places, figures)
            low = simd.splat(ordinary[check, 0], _LANES)
            high = simd.splat(ordinary[check, 1], _LANES)
            for first in range(0, count, _LANES):
                some = simd.read(found + 8 * first, np.float64, _LANES)
                odd = signed(simd.bits((some < low) | (some > high))) & first_bits(count - first)
                while odd:
                    lane, odd = pop_bit(odd)
                    surprise = _surprise(checks, check, _value(found, first + lane))
                    if links[check, 3] != NONE:
                        surprise = min(surprise, _value(places[links[check, 3]], first + lane) ** 2)
                    row, column = start + first + lane, min(signed(check), out.shape[1] - 1)
                    out[row, column] = max(out[row, column], surprise)


@kernel
def blank_surprises(block: Block, of_blanks: Floats, out: Floats) -> None:
    """Raise each row's `out` to `of_blanks[column]`, for each column in which it is blank."""
    width = block.address.size
    tile, places = tiles.new_tile(width, _TILE_ROWS), np.empty(width, np.int64)
    for start in range(0, block.rows, _TILE_ROWS):
        count = tiles.locate(block, start, tile, places)
        for column in range(width):
            for first in range(0, count, _LANES):
                values = simd.read(places[column] + 8 * first, np.float64, _LANES)
                blanks = signed(simd.bits(values != values)) & first_bits(count - first)
                while blanks:
                    lane, blanks = pop_bit(blanks)
                    out[start + first + lane] = max(out[start + first + lane], of_blanks[column])


@inline
def _value(address: int, row: int) -> float:
    return simd.lane(simd.read(address + 8 * row, np.float64, 1), 0)


@inline
def _figures(checks: Checks, check: int, places: Integers, room: Floats) -> int:
    """The address of a tile's figures. Those of a cell by itself stay where they are."""
    first_term, columns, weights, links, centres, spreads = checks[:6]
    first, stop = unsigned(first_term[check]), unsigned(first_term[check + 1])
    by, first_level, last = links[check, 0], links[check, 1] + 2, links[check, 2]
    found = places[unsigned(columns[first])]
    for row in range(0, _TILE_ROWS if stop - first > 1 or weights[first] != 1 else 0, _LANES):
        figures = simd.splat(0.0, _LANES)
        for term in range(first, stop):
            values = simd.read(places[unsigned(columns[term])] + 8 * row, np.float64, _LANES)
            figures = simd.fma(simd.splat(weights[term], _LANES), values, figures)
        simd.store(room, row, figures)
        found = signed(room.ctypes.data)
    levels = places[unsigned(max(by, 0))]
    for row in range(_TILE_ROWS if by != NONE else 0):
        at = unsigned(first_level + min(signed(_value(levels, row)), last))
        room[row] = (_value(found, row) - centres[at]) / spreads[at]
    return found if by == NONE else signed(room.ctypes.data)


@helper
def _surprise(checks: Checks, check: int, figure: float) -> float:
    """The first population whose range holds the figure judges it. The last one holds all."""
    table = checks.populations
    at = last = checks.first_population[check + 1] - 1
    for other in range(last - 1, checks.first_population[check] - 1, -1):
        if table[other, 0] <= figure and figure <= table[other, 1]:
            at = other
    by_sign = checks.signs[check, signed(figure >= 0) + signed(figure > 0)]
    return max(by_sign, _in_tail(-figure, table, at, 2), _in_tail(figure, table, at, 6))


@inline
def _in_tail(value: float, table: Matrix, row: int, first: int) -> float:
    start, surprise = table[row, first], table[row, first + 1]
    scale, shape = table[row, first + 2], table[row, first + 3]
    if value <= start:
        return 0.0
    return surprise + np.log1p(min(shape * (value - start) / scale, 1e300)) / shape
