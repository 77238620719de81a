"""Squared Mahalanobis distances, by a forward solve on many rows at once."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.simd import Vector
from fastanom.kernels.tiles import Block, gather, new_tile, prefetch, settle_parts, settle_scores

PANEL = 4  # columns solved together
BROKEN = 1e12  # what a row scores for each exact relation of the training rows that it breaks
_ROWS = 32 if simd.REGISTER_BYTES == 64 else 8  # PANEL vectors of these stay in registers
_TILE_ROWS = 32


class Factor(NamedTuple):
    """A mean and a Cholesky factor, in the form that the solve uses. With d = x - mean:

        z[j] = scale[j] * d[free[j]] - sum(lower[j, k] * z[k] for k < j)

    and T² is the sum of z². The free columns are padded to whole panels with a scale of 0.
    Each bound column is constant or follows from the free ones: d[bound[b]] = relation[b] @ z.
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
    distances_of(block, factor, out)


@helper
def distances_of(block: Block, factor: Factor, out: Floats) -> None:
    width = factor.mean.size
    tile, z = new_tile(width, _TILE_ROWS), new_tile(factor.free.size + 1, _TILE_ROWS)
    zero, last = simd.splat(0.0, _ROWS), factor.free.size
    for start in range(0, block.rows, _TILE_ROWS):
        count = gather(block, start, tile)
        finite = factor.bound.size == 0
        for row in range(0, count, _ROWS):
            distance = _solve(tile, row, factor, z, block, start)
            total = distance
            for b in range(factor.bound.size):
                total += _penalty(tile, row, factor, z, b, distance)
            finite &= simd.bits(total - total != zero) == 0
            if count == _TILE_ROWS:
                simd.store(out, start + row, total)
            else:
                simd.store(z, (last, row), total)
                for rest in range(row, min(row + _ROWS, count)):
                    out[start + rest] = z[last, rest]
        if not finite:
            settle_scores(tile, width, out[start : start + count])


@kernel
def explain(block: Block, factor: Factor, precision: Floats, out: Matrix) -> None:
    """With g = inverse(covariance) @ d: d * g, or g² / precision where that is given."""
    width, size = factor.mean.size, factor.free.size
    rank = width - factor.bound.size
    tile, z, parts = (
        new_tile(width, _TILE_ROWS),
        new_tile(size, _TILE_ROWS),
        new_tile(width, _TILE_ROWS),
    )
    for start in range(0, block.rows, _TILE_ROWS):
        count = gather(block, start, tile)
        for row in range(0, count, _ROWS):
            distance = _solve(tile, row, factor, z, block, start)
            for b in range(factor.bound.size):
                simd.store(
                    parts, (factor.bound[b], row), _penalty(tile, row, factor, z, b, distance)
                )
            for j in range(rank - 1, -1, -1):  # The backward solve, in place.
                solved = simd.load(z, (j, row), _ROWS)
                for k in range(j + 1, rank if factor.lower.size else 0):
                    solved = _take(factor.lower[k, j], simd.load(z, (k, row), _ROWS), solved)
                simd.store(z, (j, row), solved)
                column = factor.free[j]
                gradient = solved * simd.splat(factor.scale[j], _ROWS)
                if precision.size:
                    other = gradient / simd.splat(precision[column], _ROWS)
                else:
                    other = _centred(tile, row, factor, column)
                simd.store(parts, (column, row), gradient * other)
        for row in range(count):
            for column in range(width):
                out[start + row, column] = parts[column, row]
        settle_parts(tile, out[start : start + count])


@inline
def _solve(tile: Matrix, row: int, factor: Factor, z: Matrix, block: Block, start: int) -> Vector:
    """Whiten `_ROWS` rows of the tile into `z`, and return their squared lengths."""
    lower, width = factor.lower, factor.mean.size
    ahead = start + _TILE_ROWS * (1 + 64 // (width + 4))
    distance = simd.splat(0.0, _ROWS)
    for j in range(0, factor.free.size, PANEL):
        if row == 0:
            for column in range(j, min(j + PANEL, width)):
                prefetch(block, ahead, _TILE_ROWS, column)
        a, b = _scaled(tile, row, factor, j), _scaled(tile, row, factor, j + 1)
        c, d = _scaled(tile, row, factor, j + 2), _scaled(tile, row, factor, j + 3)
        if lower.size:
            for k in range(j):
                known = simd.load(z, (k, row), _ROWS)
                a = _take(lower[j, k], known, a)
                b = _take(lower[j + 1, k], known, b)
                c = _take(lower[j + 2, k], known, c)
                d = _take(lower[j + 3, k], known, d)
            b = _take(lower[j + 1, j], a, b)
            c = _take(lower[j + 2, j + 1], b, _take(lower[j + 2, j], a, c))
            d = _take(lower[j + 3, j + 1], b, _take(lower[j + 3, j], a, d))
            d = _take(lower[j + 3, j + 2], c, d)
        simd.store(z, (j, row), a)
        simd.store(z, (j + 1, row), b)
        simd.store(z, (j + 2, row), c)
        simd.store(z, (j + 3, row), d)
        distance = simd.fma(d, d, simd.fma(c, c, simd.fma(b, b, simd.fma(a, a, distance))))
    return distance


@inline
def _penalty(tile: Matrix, row: int, factor: Factor, z: Matrix, b: int, distance: Vector) -> Vector:
    residual = _centred(tile, row, factor, factor.bound[b])
    zero, one = simd.splat(0.0, _ROWS), simd.splat(1.0, _ROWS)
    if factor.tolerance[b] == 0:
        return simd.select(residual != zero, simd.splat(BROKEN, _ROWS), zero)
    for k in range(factor.relation.shape[1]):
        residual = _take(factor.relation[b, k], simd.load(z, (k, row), _ROWS), residual)
    residual = residual / simd.splat(factor.tolerance[b], _ROWS)
    # Rounding grows with the distance from the mean, so the tolerance does too.
    return simd.select(residual * residual > one + distance, simd.splat(BROKEN, _ROWS), zero)


@inline
def _centred(tile: Matrix, row: int, factor: Factor, column: int) -> Vector:
    mean = factor.mean[np.uint64(column)]
    return simd.load(tile, (column, row), _ROWS) - simd.splat(mean, _ROWS)


@inline
def _scaled(tile: Matrix, row: int, factor: Factor, j: int) -> Vector:
    return _centred(tile, row, factor, factor.free[j]) * simd.splat(factor.scale[j], _ROWS)


@inline
def _take(weight: float, values: Vector, rest: Vector) -> Vector:
    """rest - weight * values"""
    return simd.fma(simd.splat(-weight, _ROWS), values, rest)
