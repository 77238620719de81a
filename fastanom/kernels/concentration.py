"""Concentration steps (Rousseeuw and Van Driessen, 1999): refit on the rows that fit best."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Array2D, Flags, Floats, Matrix
from fastanom.kernels.cholesky import DEPENDENT, factorise
from fastanom.kernels.compile import helper, kernel, nested
from fastanom.kernels.mahalanobis import Factor, score
from fastanom.kernels.moments import sum_moments
from fastanom.kernels.tiles import Block

_factorise, _score, _sum_moments = nested(factorise), nested(score), nested(sum_moments)


class Regularizer(NamedTuple):
    """What keeps a trimmed covariance from collapsing where all the rows do vary."""

    consistency: float  # the factor that makes up for the trimming
    floor: Floats  # the least variance of each column, before that factor
    spare: Floats  # the variance that a column gets back if trimming made it dependent
    ridge: float = 0.0  # the share of each variance, or of 1 if that is more, that is added to it
    shrinkage: float = 0.0  # the share of each correlation that is taken off


@kernel
def factor_regularized(covariance: Matrix, regularizer: Regularizer, factor: Factor) -> float:
    """Regularize the covariance in place, fill in its factor, and return its log-determinant."""
    width = regularizer.floor.size
    order, left = np.empty(width, np.int64), np.empty(width)
    lower = np.empty((width, (width + 7) // 8 * 8))
    for i in range(width):
        variance = max(covariance[i, i], regularizer.floor[i])
        variance += regularizer.ridge * max(covariance[i, i], 1.0)
        for j in range(width):
            covariance[i, j] *= regularizer.consistency * (1 - regularizer.shrinkage)
        covariance[i, i] = regularizer.consistency * variance
    least = DEPENDENT  # Any more than the factor needs would hide the rows that stray.
    for _ in range(width + 8):
        rank = _factorise(covariance, order, lower, left, 0, width)
        if rank == width:
            break
        least = min(4 * least, 1e-9)
        for place in range(rank, width):
            column = order[place]
            covariance[column, column] += max(
                regularizer.spare[column], least * covariance[column, column]
            )
    log_determinant = 0.0
    for j in range(width):
        root = lower[order[j], j]
        factor.free[j], factor.scale[j] = order[j], 1 / root
        for k in range(j):
            factor.lower[j, k] = -lower[order[j], k] / root
        log_determinant += 2 * np.log(root)
    return log_determinant


_factor_regularized = nested(factor_regularized)


@kernel
def c_steps(
    block: Block,
    count: int,
    steps: int,
    regularizer: Regularizer,
    factor: Factor,
    covariance: Matrix,
    supports: Array2D[np.bool_],
    out: Floats,
) -> None:
    """Take each support through up to `steps` steps, and fill in its log-determinant.

    `factor` and `covariance` are left with the fit of the last support.
    """
    width = regularizer.floor.size
    offset, distances = np.empty(width), np.empty(block.rows)
    for subset in range(len(supports)):
        for step in range(steps + 1):
            rows = _sum_moments(block, supports[subset], factor.mean, offset, covariance)
            for i in range(width):
                factor.mean[i] += offset[i]
                for j in range(width):
                    covariance[i, j] /= max(rows - 1, 1)
            out[subset] = _factor_regularized(covariance, regularizer, factor)
            if step == steps:
                break
            _score(block, factor, distances)
            if not _keep_nearest(distances, count, supports[subset]):
                break


@helper
def _keep_nearest(distances: Floats, count: int, keep: Flags) -> bool:
    """Mark the `count` nearest rows, the earlier of equal ones. True if that changes the marks."""
    # Distances are not negative, so their bits order as they do. Counting has no branches.
    bits = distances.view(np.int64)
    limit, below = 0, 0
    for bit in range(62, -1, -1):
        trial, under = limit | (1 << bit), 0
        for row in range(bits.size):
            under += bits[row] < trial
        if under <= count:
            limit, below = trial, under
        if under == count:
            break
    changed = False
    for row in range(bits.size):
        tied = (bits[row] == limit) & (below < count)
        below += tied
        near = (bits[row] < limit) | tied
        changed |= near != keep[row]
        keep[row] = near
    return changed
