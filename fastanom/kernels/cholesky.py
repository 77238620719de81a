"""A Cholesky factorisation that finds the columns which add nothing."""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.compile import helper, kernel

# A column is dependent when the others leave less than this share of its variance. It is a
# share, so units do not matter, and it lies about 100 times above the rounding noise.
DEPENDENT = 1e-13


@kernel
def factorise(
    covariance: Matrix, order: Integers, lower: Matrix, left: Floats, rank: int, steps: int
) -> int:
    """Add up to `steps` columns to a factor of `rank` columns, and return its new rank.

    Then covariance = lower @ lower.T, with lower[order] triangular. `left` holds the share of
    each column's variance that is still unexplained. `lower` is padded to rows of 8.
    """
    width = order.size
    for column in range(width if rank == 0 else 0):
        order[column] = column
        left[column] = 1.0 if covariance[column, column] > 0 else 0.0
        for k in range(lower.shape[1]):
            lower[column, k] = 0.0
    for step in range(rank, min(rank + steps, width)):
        if not _choose_pivot(order, left, step):
            return step
        pivot = order[step]
        root = np.sqrt(left[pivot] * covariance[pivot, pivot])
        for place in range(step + 1, width):
            column = order[place]
            if covariance[column, column] > 0:
                known = simd.splat(0.0, 8)
                for k in range(0, step, 8):
                    known = simd.fma(
                        simd.load(lower, (column, k), 8), simd.load(lower, (pivot, k), 8), known
                    )
                entry = (covariance[pivot, column] - simd.total(known)) / root
                lower[column, step] = entry
                left[column] -= entry * entry / covariance[column, column]
        lower[pivot, step] = root
    return min(rank + steps, width)


@helper
def _choose_pivot(order: Integers, left: Floats, step: int) -> bool:
    """Bring forward the first column that is safe to divide by, so c = a + b names c, not a."""
    most = 0.0
    for place in range(step, order.size):
        most = max(most, left[order[place]])
    for place in range(step, order.size):
        pivot = order[place]
        if left[pivot] > max(DEPENDENT, 0.5 * most):
            for later in range(place, step, -1):
                order[later] = order[later - 1]
            order[step] = pivot
            return True
    return False
