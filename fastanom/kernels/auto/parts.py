"""Each column's part in a row's distance, for the members of `Auto`."""

import numpy as np

from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.auto.views import Features
from fastanom.kernels.compile import kernel


@kernel
def ellipsoid_parts(rows: Features, mean: Floats, precision: Matrix, out: Matrix) -> None:
    """Parts that add up to T².

    The column whose repair would lower T² the most gets that much. What is left of T² is shared
    by what the repair of each other column would then gain.
    """
    width = mean.size
    gradient, gains = np.empty(width), np.empty(width)
    for row in range(len(rows)):
        gradient[:] = 0.0
        for k in range(width):
            gap = rows[row, k] - mean[k]
            for j in range(width):
                gradient[j] += precision[k, j] * gap
        worst, total = 0, 0.0
        for j in range(width):
            gains[j] = gradient[j] ** 2 / precision[j, j]
            total += gradient[j] * (rows[row, j] - mean[j])
            worst = j if gains[j] > gains[worst] else worst
        most, repair, others = gains[worst], gradient[worst] / precision[worst, worst], 1e-300
        for j in range(width):
            gains[j] = (gradient[j] - repair * precision[worst, j]) ** 2 / precision[j, j]
            others += gains[j]
        for j in range(width):
            out[row, j] = gains[j] / others * max(total - most, 0.0)
        out[row, worst] = most


@kernel
def density_parts(
    rows: Features, centres: Matrix, shares: Floats, bandwidth: float, owners: Integers, out: Matrix
) -> None:
    """The squared gaps to `centres[feature, centre]`, each weighted as it adds to the density."""
    count, pull = len(shares), np.empty(len(shares))
    for row in range(len(rows)):
        pull[:] = bandwidth
        for feature in range(len(owners)):
            for centre in range(count):
                pull[centre] += (rows[row, feature] - centres[feature, centre]) ** 2
        least = pull.min()
        for centre in range(count):
            pull[centre] = shares[centre] * (least / pull[centre]) ** 4
        out[row] = 0.0
        for feature in range(len(owners)):
            part = 0.0
            for centre in range(count):
                part += pull[centre] * (rows[row, feature] - centres[feature, centre]) ** 2
            out[row, owners[feature]] += part
