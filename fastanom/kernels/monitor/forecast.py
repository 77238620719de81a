"""Forecasting each row from the two before it, and whitening the error."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array3D, Floats, Matrix
from fastanom.kernels.compile import helper, inline
from fastanom.kernels.monitor.baseline import FARTHEST, clipped
from fastanom.kernels.simd import Vector

CROSS_CLIP = 8.0  # A z-score further out than this says no more about other columns.
_LONGEST_GUESS = 32.0  # rows, after which the guess for a blank stays as it is
# A series' `lags` hold the z-scores of its last two rows, and a doubt for each. A forecast stands
# in for a blank or a spike. The doubt grows with each such guess, and is 0 for a real value.
_LAG_1, _LAG_2, _DOUBT_1, _DOUBT_2, LAG_ROWS = range(5)


class Dynamics(NamedTuple):
    """How z-scores follow from the two before. The last series stands for those not known."""

    own: Array3D[np.float64]  # [series, lag, column]: the weights of a column's own lags
    noise: Matrix  # [series, column]: the standard deviation of the forecast's error
    cross: Array3D[np.float64]  # [lag, from, to]: further weights, in units of the noise
    whiten: Array3D[np.float64]  # symmetric, for: errors, z-scores, and (the last) lasting levels


@inline
def product(vector: Floats, matrix: Matrix, at: int) -> Vector:
    """Eight columns of `vector @ matrix`."""
    total = simd.splat(0.0, 8)
    for row in range(len(matrix)):
        total = simd.fma(simd.splat(vector[row], 8), simd.load(matrix, (row, at), 8), total)
    return total


@inline
def dot(a: Floats, b: Floats) -> float:
    total = simd.splat(0.0, 8)
    for at in range(0, a.size, 8):
        total = simd.fma(simd.load(a, at, 8), simd.load(b, at, 8), total)
    return simd.total(total)


@inline
def add(total: Floats, factor: float, vector: Floats) -> None:
    for at in range(0, total.size, 8):
        added = simd.splat(factor, 8) * simd.load(vector, at, 8)
        simd.store(total, at, simd.load(total, at, 8) + added)


@inline
def forecast(
    dynamics: Dynamics,
    series: int,
    lags: Matrix,
    fresh: bool,
    z: Floats,
    out: Floats,
    error: Floats,
) -> bool:
    """A `fresh` row lacks the two before it, and is expected to lie on the baseline.

    Returns whether every value is finite and no lag is a guess.
    """
    unusual = 0
    for at in range(0, z.size, 8):
        expected, noise = simd.splat(0.0, 8), simd.splat(1.0, 8)
        if not fresh:
            first, second = simd.splat(0.0, 8), simd.splat(0.0, 8)
            for column in range(dynamics.cross.shape[1]):
                lag_1 = clipped(simd.splat(lags[_LAG_1, column], 8), CROSS_CLIP)
                lag_2 = clipped(simd.splat(lags[_LAG_2, column], 8), CROSS_CLIP)
                first = simd.fma(lag_1, simd.load(dynamics.cross, (0, column, at), 8), first)
                second = simd.fma(lag_2, simd.load(dynamics.cross, (1, column, at), 8), second)
            noise = simd.load(dynamics.noise, (series, at), 8)
            expected = noise * (first + second)
            for lag in range(2):
                expected += simd.load(dynamics.own, (series, lag, at), 8) * simd.load(
                    lags, (lag, at), 8
                )
        value = simd.load(z, at, 8)
        simd.store(out, at, expected)
        simd.store(error, at, (value - expected) / noise)
        doubt = simd.load(lags, (_DOUBT_1, at), 8) + simd.load(lags, (_DOUBT_2, at), 8)
        unusual |= simd.bits(value - value != doubt)
    return not unusual


@inline
def whitened(vector: Floats, whiten: Matrix, out: Floats) -> None:
    for at in range(0, out.size, 8):
        simd.store(out, at, product(vector, whiten, at))


@helper
def whiten_with_blanks(
    whiten: Matrix,
    noise: Floats,
    lags: Matrix,
    fresh: bool,
    error: Floats,
    basis: Matrix,
    out: Floats,
) -> int:
    """Whiten the errors that are known, and return the number of blanks.

    Projecting a column's direction out leaves the T² of the other columns. A column whose lags
    were guessed is projected out too, and then put back on its own with a wider deviation.
    """
    blanks = count = 0
    out[:] = 0
    for column in range(len(whiten)):
        if not (np.isnan(error[column]) or _doubt(lags, fresh, column)):
            add(out, error[column], whiten[column])
    for column in range(len(whiten)):
        blank, doubt = np.isnan(error[column]), _doubt(lags, fresh, column)
        if blank or doubt:
            direction = basis[count]
            direction[:] = 0
            add(direction, 1.0, whiten[column])
            for earlier in range(count):
                add(direction, -dot(direction, basis[earlier]), basis[earlier])
            add(direction, 1 / np.sqrt(dot(direction, direction)) - 1, direction)
            wider = max(min(1 + doubt, 1 / noise[column]), 1.0)
            add(out, (0.0 if blank else error[column] / wider) - dot(out, direction), direction)
            blanks, count = blanks + blank, count + 1
    return blanks


@inline
def _doubt(lags: Matrix, fresh: bool, column: int) -> float:
    return 0.0 if fresh else max(lags[_DOUBT_1, column], lags[_DOUBT_2, column])


@inline
def remember(
    lags: Matrix,
    z: Floats,
    expected: Floats,
    error: Floats,
    fresh: bool,
    wild: float,
    hindsight: float,
) -> None:
    """The row becomes the first lag. Its forecast stands in for a blank or a `wild` error."""
    zero, most = simd.splat(0.0, 8), simd.splat(wild, 8)
    for at in range(0, z.size, 8):
        trusted = simd.absolute(simd.load(error, at, 8)) <= most
        before = simd.load(lags, (_DOUBT_1, at), 8)
        doubt = before + simd.splat(FARTHEST if fresh else 1.0, 8)
        last = simd.load(lags, (_LAG_1, at), 8)
        held = zero if fresh else last
        guess = simd.select(doubt > simd.splat(_LONGEST_GUESS, 8), held, simd.load(expected, at, 8))
        value = simd.select(trusted, simd.load(z, at, 8), guess)
        # The step from a guess to a real value would otherwise pass for momentum.
        surprise = simd.select(before > zero, value - simd.load(expected, at, 8), zero)
        simd.store(lags, (_LAG_2, at), last + simd.splat(hindsight, 8) * surprise)
        simd.store(lags, (_LAG_1, at), value)
        simd.store(lags, (_DOUBT_2, at), before)
        simd.store(lags, (_DOUBT_1, at), simd.select(trusted, zero, doubt))
