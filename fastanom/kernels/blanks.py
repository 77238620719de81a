"""The one rule for rows that are not complete: fill their blanks, then make scores comparable."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.tiles import LARGEST, Block, locate, new_tile, prefetch
from fastanom.kernels.words import pop_bit, signed, unsigned

# These stand in the place of a row's count of blanks.
UNSCORED, INFINITE = -1, -2
_FARTHEST = 1e100  # in standard deviations, so that no product overflows
_TILE_ROWS = _LANES = 32
_FEWEST_FOR_VECTORS = 16  # blanks in a row


class Conditional(NamedTuple):
    """A Gaussian, in the form that gives the distribution of some columns given the others."""

    mean: Floats
    std: Floats  # 0 for a constant column
    precision: Matrix  # the inverse correlation, padded to rows of 8; empty if there is none


@kernel
def is_finite(block: Block) -> bool:
    """Whether the block has neither a blank nor an infinite value."""
    width = block.address.size
    tile, places = new_tile(width, _TILE_ROWS), np.empty(width, np.int64)
    probe = zero = simd.splat(0.0, _TILE_ROWS)
    for start in range(0, block.rows, _TILE_ROWS):
        locate(block, start, tile, places)
        for column in range(width):
            prefetch(block, start + 4 * _TILE_ROWS, _TILE_ROWS, column)
            probe = simd.fma(simd.read(places[column], np.float64, _TILE_ROWS), zero, probe)
    return not simd.bits(probe != zero)  # Zero times a value is zero only if that is finite.


@kernel
def fill(model: Conditional, most: int, noise: Floats, rows: Matrix, blanks: Integers) -> None:
    """Replace each blank by its expected value given the rest of its row, and count the blanks.

    With standard normal `noise` for each blank, draw the blank from its distribution instead.
    A row with more than `most` blanks, or with an infinite value, becomes the mean.
    """
    width = model.mean.size
    padded = (width + 7) // 8 * 8
    known, places = np.zeros(padded), np.empty(width, np.int64)
    drawn, solved = np.empty(width), np.empty(width)
    inverse_std = np.empty(width)
    for column in range(width):
        inverse_std[column] = 1 / model.std[column] if model.std[column] > 0 else 0.0
    # A row has room for a whole vector past its end. An odd count of lines suits the cache.
    factor = new_tile(width + 1 if model.precision.size else 0, (padded + _LANES) | 8)
    used = 0  # of the noise
    for row in range(len(rows)):
        values = rows[row]
        count, infinite = _standardise(values, model.mean, inverse_std, known, places)
        if count > most or infinite:
            blanks[row] = UNSCORED if count > most else INFINITE
            for column in range(width):
                values[column] = model.mean[column]
            continue
        varying = 0
        for blank in range(count):
            column = unsigned(places[blank])
            values[column], places[varying] = model.mean[column], column
            varying += model.std[column] > 0
        for blank in range(varying):
            drawn[blank] = noise[unsigned(used + blank)] if noise.size else 0.0
        used += varying
        if model.precision.size:
            _solve_forward(model.precision, known, places[:varying], factor, solved)
            _solve_backward(factor, solved, drawn[:varying])
        for blank in range(varying):
            column = unsigned(places[blank])
            values[column] = min(
                max(values[column] + model.std[column] * drawn[blank], -LARGEST), LARGEST
            )
        blanks[row] = varying


@inline
def _standardise(
    values: Floats, mean: Floats, inverse_std: Floats, known: Floats, places: Integers
) -> tuple[int, bool]:
    """Put z-scores in `known`, with 0 for a blank. List and count the blanks' places."""
    infinite = False
    for column in range(values.size):
        z = (values[column] - mean[column]) * inverse_std[column]
        known[column] = min(max(z, -_FARTHEST), _FARTHEST) if z == z else 0.0
        infinite |= abs(values[column]) == np.inf
    count = 0
    for first in range(0, values.size, 64):
        mask = 0
        for lane in range(min(64, values.size - first)):
            mask |= signed(np.isnan(values[unsigned(first + lane)])) << lane
        while mask:
            lane, mask = pop_bit(mask)
            places[count] = first + lane
            count += 1
    return count, infinite


@inline
def _solve_forward(
    precision: Matrix, known: Floats, places: Integers, factor: Matrix, solved: Floats
) -> None:
    """Gaussian elimination on the precision among the blank columns, and on -precision @ known.

    `factor` gets the rows of the result, with the inverse of each pivot on its diagonal.
    Its last row is room for the multipliers.
    """
    multipliers = factor[len(factor) - 1]
    for i in range(places.size):
        column, pull = unsigned(places[i]), simd.splat(0.0, 8)
        for k in range(0, known.size, 8):
            pull = simd.fma(simd.load(precision, (column, k), 8), simd.load(known, k, 8), pull)
        rest = -simd.total(pull)
        for k in range(i):
            multipliers[k] = -factor[k, i] * factor[k, k]
            rest += multipliers[k] * solved[k]
        _eliminate(precision[column], places, multipliers, i, factor)
        factor[i, i] = 1 / max(factor[i, i], 0.5)  # It is at least 1, but for rounding.
        solved[i] = rest


@inline
def _eliminate(row: Floats, places: Integers, multipliers: Floats, i: int, factor: Matrix) -> None:
    """Row `i` of `factor` becomes `row[places]` plus multiples of the rows above it."""
    if places.size < _FEWEST_FOR_VECTORS:
        for j in range(unsigned(i), unsigned(places.size)):
            entry = row[unsigned(places[j])]
            for k in range(i):
                entry += multipliers[k] * factor[k, j]
            factor[i, j] = entry
        return
    for first in range(i - i % 8, places.size, _LANES):  # Whole cache lines load faster.
        simd.store(factor, (i, first), simd.splat(0.0, _LANES))
        for j in range(unsigned(first), unsigned(min(first + _LANES, places.size))):
            factor[i, j] = row[unsigned(places[j])]
        entries = simd.load(factor, (i, first), _LANES)
        for k in range(i):
            above = simd.load(factor, (k, first), _LANES)
            entries = simd.fma(simd.splat(multipliers[k], _LANES), above, entries)
        simd.store(factor, (i, first), entries)


@inline
def _solve_backward(factor: Matrix, solved: Floats, drawn: Floats) -> None:
    """Substitute back, in place of the noise. The result has the blanks' distribution."""
    for step in range(drawn.size):
        i = unsigned(drawn.size - 1 - step)
        rest = solved[i]
        for j in range(drawn.size - step, drawn.size):
            rest -= factor[i, unsigned(j)] * drawn[unsigned(j)]
        drawn[i] = rest * factor[i, i] + drawn[i] * np.sqrt(factor[i, i])


@kernel
def make_comparable(blanks: Integers, quantiles: Matrix, scores: Floats) -> None:
    """Move each score to the same quantile among complete rows, where there are `quantiles`.

    `quantiles[k]` are the rising scores of rows with k blanks. Its last row serves for more.
    """
    for row in range(scores.size):
        score = scores[row]
        if blanks[row] > 0 and quantiles.size:
            own = quantiles[unsigned(min(blanks[row], len(quantiles) - 1))]
            score = _interpolate(score, own, quantiles[0])
        score = score if score <= LARGEST else LARGEST  # Finite values can overflow.
        scores[row] = score if blanks[row] >= 0 else np.nan if blanks[row] == UNSCORED else np.inf


@helper
def _interpolate(x: float, xs: Floats, ys: Floats) -> float:
    """The broken line through the points, extended beyond its ends."""
    left = 0
    for point in range(1, xs.size - 1):
        left += xs[point] <= x
    slope = (ys[left + 1] - ys[left]) / (xs[left + 1] - xs[left])
    return ys[left] + slope * (x - xs[left])
