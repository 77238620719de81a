"""Sums and cross products of rows, about an origin near them."""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.simd import Vector
from fastanom.kernels.tiles import Block, locate, new_tile, upcoming, value_at

_AHEAD = 8  # A tile may end within a cache line, so the prefetch reaches a line past the next tile.
# A patch holds the products of 4 columns with `_ACROSS` others. Its sums stay in the registers.
_LANES, _ACROSS = (8, 4) if simd.REGISTER_BYTES == 64 else (4, 2)
_PATCH = _LANES * _ACROSS


@kernel
def sum_moments(block: Block, keep: Flags, origin: Floats, mean: Floats, scatter: Matrix) -> int:
    """Count the finite rows that `keep` marks; an empty `keep` marks all.

    Fills an origin, their mean less that origin, and the sum of their centred outer products.
    """
    width = origin.size
    _choose_origin(block, keep, origin)
    tile = new_tile(width + 3, _tile_rows(width))
    patches = new_tile(_patch_at(width + 3, 0), _PATCH)
    sums, places = np.empty(width), np.empty(width, np.int64)
    for column in range(width):
        mean[column] = 0.0
    count = 0
    for start in range(0, block.rows, tile.shape[1]):
        rows = locate(block, start, tile, places)
        padded = (rows + 7) // 8 * 8
        count += rows
        if not _centre(places, padded, origin, tile, sums) or keep.size or rows < padded:
            count -= _drop_rows(tile, rows, keep[start : start + rows], sums)
        for column in range(width):
            mean[column] += sums[column]
        _add_products(tile, padded, patches, block, start + tile.shape[1] + _AHEAD)
    for i in range(width):
        mean[i] /= max(count, 1)
        for j in range(i + 1):
            scatter[i, j] = scatter[j, i] = _product(patches, i, j) - count * mean[i] * mean[j]
    return count


@inline
def _tile_rows(width: int) -> int:
    """About 24 KB, for the first-level cache. An odd count of lines spreads over its sets."""
    return 8 * (max(384 // (width + 1), 13) | 1)


@helper
def _choose_origin(block: Block, keep: Flags, origin: Floats) -> None:
    """The median of the first three rows: near the data, and exactly on a constant column."""
    first = second = third = -1
    for row in range(block.rows):
        usable = keep[row] if keep.size else True
        for column in range(origin.size):
            usable = usable and np.isfinite(value_at(block, row, column))
        if usable:
            first, second, third = (row, row, row) if first < 0 else (second, third, row)
            if first != second:
                break
    for column in range(origin.size):
        origin[column] = 0.0
        if first >= 0:
            a, b = value_at(block, first, column), value_at(block, second, column)
            origin[column] = max(min(a, b), min(max(a, b), value_at(block, third, column)))


@inline
def _centre(places: Integers, rows: int, origin: Floats, tile: Matrix, sums: Floats) -> bool:
    """Subtract the origin and sum each column. True if every value was finite."""
    finite = True
    for column in range(origin.size):
        shift, total = simd.splat(origin[column], 8), simd.splat(0.0, 8)
        for row in range(0, rows, 8):
            centred = simd.read(places[column] + 8 * row, np.float64, 8) - shift
            simd.store(tile, (column, row), centred)
            total += centred
        sums[column] = simd.total(total)
        finite &= np.isfinite(sums[column])
    return finite


@helper
def _drop_rows(tile: Matrix, rows: int, keep: Flags, sums: Floats) -> int:
    """Zero and count the rows that are not kept or not finite. Then sum the columns again."""
    weights = np.zeros(tile.shape[1])
    for row in range(rows):
        weights[row] = keep[row] if keep.size else 1.0
    for column in range(sums.size):
        for row in range(0 if np.isfinite(sums[column]) else rows):
            weights[row] *= np.isfinite(tile[column, row])
    zero = simd.splat(0.0, 8)
    for column in range(sums.size):
        total = zero
        for row in range(0, rows, 8):
            kept = simd.load(weights, row, 8) > zero
            values = simd.select(kept, simd.load(tile, (column, row), 8), zero)
            simd.store(tile, (column, row), values)
            total += values
        sums[column] = simd.total(total)
    dropped = 0
    for row in range(rows):
        dropped += weights[row] == 0
    return dropped


@inline
def _add_products(tile: Matrix, rows: int, patches: Matrix, block: Block, ahead: int) -> None:
    """Add the lower triangle of the products, a patch at a time, and prefetch the rows `ahead`."""
    width, patch = block.address.size, 0
    for i in range(0, width, 4):
        for j in range(0, i + 4, _ACROSS):
            a = b = c = d = simd.splat(0.0, _PATCH)
            # Each patch prefetches two columns, since a narrow block has few patches.
            first = upcoming(block, ahead, tile.shape[1], min(patch, width - 1))
            second = upcoming(block, ahead, tile.shape[1], min(patch + len(patches), width - 1))
            for row in range(0, rows, _LANES):
                simd.prefetch(first + 8 * row)
                simd.prefetch(second + 8 * row)
                across = _columns(tile, j, 1, row)
                a = simd.fma(_columns(tile, i, 0, row), across, a)
                b = simd.fma(_columns(tile, i + 1, 0, row), across, b)
                c = simd.fma(_columns(tile, i + 2, 0, row), across, c)
                d = simd.fma(_columns(tile, i + 3, 0, row), across, d)
            sums = _pair_sums(_pair_sums(a, b), _pair_sums(c, d))
            simd.store(patches, (patch, 0), simd.load(patches, (patch, 0), _PATCH) + sums)
            patch += 1


@inline
def _pair_sums(first: Vector, second: Vector) -> Vector:
    """The sums of neighbouring lanes of the first vector, and then those of the second."""
    even, odd = simd.unzip(first, second)
    return even + odd


@inline
def _two_columns(tile: Matrix, column: int, step: int, row: int) -> Vector:
    first = simd.load(tile, (column, row), _LANES)
    return simd.join(first, simd.load(tile, (column + step, row), _LANES))


@inline
def _four_columns(tile: Matrix, column: int, step: int, row: int) -> Vector:
    first = _two_columns(tile, column, step, row)
    return simd.join(first, _two_columns(tile, column + 2 * step, step, row))


# A few rows of `_ACROSS` columns as one vector. With a step of 0, it repeats one column.
_columns = _four_columns if _ACROSS == 4 else _two_columns


@inline
def _patch_at(i: int, j: int) -> int:
    """The number of the patch that holds the product of two columns, where j <= i."""
    return i // 4 * (i // 4 + 1) * 2 // _ACROSS + j // _ACROSS


@inline
def _product(patches: Matrix, i: int, j: int) -> float:
    parts, total = _LANES // 4, 0.0
    for part in range(parts):
        total += patches[_patch_at(i, j), (i % 4 * _ACROSS + j % _ACROSS) * parts + part]
    return total
