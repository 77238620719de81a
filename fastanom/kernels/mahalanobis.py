"""Squared Mahalanobis distances, by a forward solve on many rows at once."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array2D, Floats, Integers, Matrix
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.simd import Vector
from fastanom.kernels.tiles import (
    CACHE_LINE,
    LARGEST,
    Block,
    locate,
    new_tile,
    upcoming,
)

PANEL = 4  # columns solved together
BROKEN = 1e12  # what a row scores for each exact relation of the training rows that it breaks
_ROWS = 32 if simd.REGISTER_BYTES == 64 else 8  # PANEL vectors of these stay in registers
_FETCH_EACH_STEP = _ROWS > 8  # A step on fewer rows is too short to hide a prefetch.
_AHEAD = 32  # rows beyond the next tile

Lines = Array2D[np.int64]


class Factor(NamedTuple):
    """A mean and a Cholesky factor, in the form that the solve uses. With d = x - mean:

        z[j] = scale[j] * d[free[j]] + sum(lower[j, k] * z[k] for k < j)

    and T² is the sum of z². The free columns are padded to whole panels with a scale of 0.
    Each bound column is constant or follows from the free ones: d[bound[b]] + relation[b] @ z = 0.
    """

    mean: Floats
    free: Integers
    scale: Floats
    lower: Matrix  # empty for a diagonal covariance
    bound: Integers
    relation: Matrix
    tolerance: Floats  # how far each bound column may stray by rounding


@kernel
def score(block: Block, factor: Factor, out: Floats) -> None:
    width, last = factor.mean.size, factor.free.size
    tile, z, places = _new_tile(width), new_tile(last + 1, _ROWS), np.empty(width, np.int64)
    lines = _cache_lines(block)
    for start in range(0, block.rows, tile.shape[1]):
        count = locate(block, start, tile, places)
        for row in range(0, count, _ROWS):
            distance = _solve(places, row, factor, z, lines, start + tile.shape[1] + row + _AHEAD)
            total = distance
            for b in range(factor.bound.size):
                total += _penalty(places, row, factor, z, b, distance)
            if row + _ROWS <= count:
                simd.store(out, start + row, total)
            else:
                simd.store(z, (last, 0), total)
                for rest in range(count - row):
                    out[start + row + rest] = z[last, rest]


@kernel
def explain(block: Block, factor: Factor, precision: Floats, out: Matrix) -> None:
    """With g = inverse(covariance) @ d: d * g, or g² / precision where that is given."""
    width = factor.mean.size
    rank = width - factor.bound.size
    tile, places = _new_tile(width), np.empty(width, np.int64)
    z, parts = new_tile(factor.free.size, _ROWS), new_tile(width, _ROWS)
    lines = _cache_lines(block)
    for start in range(0, block.rows, tile.shape[1]):
        count = locate(block, start, tile, places)
        finite = factor.bound.size == 0
        for row in range(0, count, _ROWS):
            distance = _solve(places, row, factor, z, lines, start + tile.shape[1] + row + _AHEAD)
            finite &= _all_finite(distance)
            for b in range(factor.bound.size):
                simd.store(
                    parts, (factor.bound[b], 0), _penalty(places, row, factor, z, b, distance)
                )
            _solve_backward(factor.lower, z)
            for j in range(rank):
                column = factor.free[j]
                gradient = simd.load(z, (j, 0), _ROWS) * simd.splat(factor.scale[j], _ROWS)
                if precision.size:
                    other = gradient / simd.splat(precision[column], _ROWS)
                else:
                    other = _centred(places, row, factor, column)
                simd.store(parts, (column, 0), gradient * other)
            for done in range(min(_ROWS, count - row)):
                for column in range(width):
                    out[np.uint64(start + row + done), column] = parts[column, done]
        if not finite:
            for row in range(start, start + count):  # Huge values can overflow.
                for column in range(width):
                    part = out[row, column]
                    out[row, column] = (
                        LARGEST if np.isnan(part) else min(max(part, -LARGEST), LARGEST)
                    )


@helper
def _new_tile(width: int) -> Matrix:
    """About 14 KB, so that it shares the first-level cache with `z` and the factor."""
    return new_tile(width, 32 * max(64 // (width + 2), 1))


@helper
def _cache_lines(block: Block) -> Lines:
    """For each cache line of the first `_ROWS` rows: its address, and the bytes from row to row."""
    each = 8 * _ROWS // CACHE_LINE
    lines = np.empty((each * block.address.size, 2), np.int64)
    for line in range(len(lines)):
        column = line // each
        lines[line, 0] = upcoming(block, 0, _ROWS, column) + CACHE_LINE * (line % each)
        lines[line, 1] = block.stride[column]
    return lines


@inline
def _fetch(lines: Lines, line: int, start: int) -> int:
    place = np.uint64(min(line, len(lines) - 1))
    simd.prefetch(lines[place, 0] + start * lines[place, 1])
    return line + 1


@inline
def _solve(
    places: Integers, row: int, factor: Factor, z: Matrix, lines: Lines, ahead: int
) -> Vector:
    """Whiten `_ROWS` rows into `z`, and return their squared lengths.

    Fetches the rows `ahead` meanwhile, a line at a time: a burst would stall the arithmetic.
    """
    lower, panels = factor.lower, factor.free.size // PANEL
    steps = PANEL * panels * (panels - 1) // 2 if _FETCH_EACH_STEP and lower.size else 0
    burst = -((steps - len(lines)) // max(panels, 1))  # the lines that the steps leave over
    distance, line = simd.splat(0.0, _ROWS), 0
    for panel in range(panels):
        j = PANEL * panel
        for _ in range(burst):
            line = _fetch(lines, line, ahead)
        a, b = _scaled(places, row, factor, j), _scaled(places, row, factor, j + 1)
        c, d = _scaled(places, row, factor, j + 2), _scaled(places, row, factor, j + 3)
        if lower.size:
            for k in range(j):
                if _FETCH_EACH_STEP:
                    line = _fetch(lines, line, ahead)
                known = simd.load(z, (k, 0), _ROWS)
                a = _add(lower[j, k], known, a)
                b = _add(lower[j + 1, k], known, b)
                c = _add(lower[j + 2, k], known, c)
                d = _add(lower[j + 3, k], known, d)
            b = _add(lower[j + 1, j], a, b)
            c = _add(lower[j + 2, j + 1], b, _add(lower[j + 2, j], a, c))
            d = _add(lower[j + 3, j + 1], b, _add(lower[j + 3, j], a, d))
            d = _add(lower[j + 3, j + 2], c, d)
        simd.store(z, (j, 0), a)
        simd.store(z, (j + 1, 0), b)
        simd.store(z, (j + 2, 0), c)
        simd.store(z, (j + 3, 0), d)
        distance = simd.fma(d, d, simd.fma(c, c, simd.fma(b, b, simd.fma(a, a, distance))))
    return distance


@inline
def _solve_backward(lower: Matrix, z: Matrix) -> None:
    """In place. A solved panel stays in registers while it is added to the columns before it."""
    for panel in range(len(lower) // PANEL):
        j = max(len(lower) - PANEL * (panel + 1), 0)  # The max spares checks for negative places.
        d = simd.load(z, (j + 3, 0), _ROWS)
        c = _add(lower[j + 3, j + 2], d, simd.load(z, (j + 2, 0), _ROWS))
        b = _add(lower[j + 3, j + 1], d, simd.load(z, (j + 1, 0), _ROWS))
        b = _add(lower[j + 2, j + 1], c, b)
        a = _add(lower[j + 3, j], d, simd.load(z, (j, 0), _ROWS))
        a = _add(lower[j + 1, j], b, _add(lower[j + 2, j], c, a))
        simd.store(z, (j, 0), a)
        simd.store(z, (j + 1, 0), b)
        simd.store(z, (j + 2, 0), c)
        for k in range(j):
            rest = _add(lower[j + 1, k], b, _add(lower[j, k], a, simd.load(z, (k, 0), _ROWS)))
            simd.store(z, (k, 0), _add(lower[j + 3, k], d, _add(lower[j + 2, k], c, rest)))


@inline
def _penalty(
    places: Integers, row: int, factor: Factor, z: Matrix, b: int, distance: Vector
) -> Vector:
    residual = _centred(places, row, factor, factor.bound[b])
    zero, one = simd.splat(0.0, _ROWS), simd.splat(1.0, _ROWS)
    broken, kept = simd.splat(BROKEN, _ROWS), residual * zero  # NaN for a value that is not finite
    if factor.tolerance[b] == 0:
        return simd.select(residual != zero, broken, zero) + kept
    for k in range(factor.relation.shape[1]):
        residual = _add(factor.relation[b, k], simd.load(z, (k, 0), _ROWS), residual)
    residual = residual / simd.splat(factor.tolerance[b], _ROWS)
    # Rounding grows with the distance from the mean, so the tolerance does too.
    return simd.select(residual * residual > one + distance, broken, zero) + kept


@inline
def _all_finite(squares: Vector) -> bool:
    return simd.count(squares < simd.splat(np.inf, _ROWS)) == _ROWS


@inline
def _centred(places: Integers, row: int, factor: Factor, column: int) -> Vector:
    values = simd.read(places[np.uint64(column)] + 8 * row, np.float64, _ROWS)
    return values - simd.splat(factor.mean[np.uint64(column)], _ROWS)


@inline
def _scaled(places: Integers, row: int, factor: Factor, j: int) -> Vector:
    return _centred(places, row, factor, factor.free[j]) * simd.splat(factor.scale[j], _ROWS)


@inline
def _add(weight: float, values: Vector, rest: Vector) -> Vector:
    return simd.fma(simd.splat(weight, _ROWS), values, rest)
