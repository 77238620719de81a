"""What the robust ellipsoids of `Auto` and `RobustHotelling` share: C-steps, and their floors."""

import math

import numpy as np

from fastanom.io.blocks import matrix_block
from fastanom.kernels import concentration, mahalanobis
from fastanom.kernels.arrays import Flags, Floats, Matrix
from fastanom.kernels.concentration import Regularizer
from fastanom.kernels.mahalanobis import PANEL, Factor


def variance_floors(values: Matrix, medians: Floats) -> Floats:
    """The least variance of each column that is mostly one value, as trimming would leave it none.

    With that variance, another value scores about as high as a Gaussian value that is as rare.
    """
    floors, others = np.zeros(len(medians)), values != medians
    shares = np.count_nonzero(others, axis=0) / len(values)
    for column in np.flatnonzero((shares > 0) & (shares < 0.5)):
        gaps = values[others[:, column], column] - medians[column]
        floors[column] = np.mean(gaps * gaps) / (-2 * math.log(shares[column] / 2))
    return floors


def concentrate(
    values: Matrix, support: Flags, steps: int, regularizer: Regularizer
) -> tuple[Floats, Matrix, Floats]:
    """Fit the rows in `support`, and refit `steps` times on as many of the nearest rows.

    Returns the mean, the covariance and each row's squared distance.
    """
    block, width, size = matrix_block(values), values.shape[1], int(support.sum())
    factor, covariance = unset_factor(np.empty(width)), np.empty((width, width))
    concentration.c_steps(
        block, size, steps, regularizer, factor, covariance, support[None], np.empty(1)
    )
    mahalanobis.score(block, factor, squares := np.empty(len(values)))
    return factor.mean, covariance, squares


def unset_factor(mean: Floats) -> Factor:
    """Room for a factor of full rank, which a kernel fills in."""
    size, nothing = -(-len(mean) // PANEL) * PANEL, np.empty((0, 0))
    free, bound = np.zeros(size, np.int64), np.empty(0, np.int64)
    return Factor(mean, free, np.zeros(size), np.zeros((size, size)), bound, nothing, np.empty(0))
