"""Each column's part in a row's distance, for the members of `Auto`."""

import numpy as np

from fastanom.kernels.arrays import Array2D, Floats, Integers, Matrix
from fastanom.kernels.auto.views import Features, Singles
from fastanom.kernels.compile import helper, kernel


@kernel
def ellipsoid_parts(
    rows: Features, blank: Array2D[np.bool_], mean: Floats, precision: Matrix, out: Matrix
) -> None:
    """Parts that add up to the T² of each row's columns that are not blank.

    A filled blank follows a wrong value beside it, and would make that value look right.
    """
    marginal, room = np.empty_like(precision), np.empty((3, mean.size))
    for row in range(len(rows)):
        if not blank[row].any():
            _share_by_repairs(rows[row], mean, precision, room, out[row])
            continue
        for j in range(mean.size):
            for k in range(mean.size):
                marginal[j, k] = precision[j, k]
        for column in range(mean.size):
            if blank[row, column]:
                _leave_out(marginal, column)
        _share_by_repairs(rows[row], mean, marginal, room, out[row])


@helper
def _leave_out(precision: Matrix, column: int) -> None:
    """In place: the precision of the other columns (a Schur complement), and zeros here."""
    for j in range(len(precision)):
        if j != column:
            factor = precision[j, column] / precision[column, column]
            for k in range(len(precision)):
                precision[j, k] -= factor * precision[column, k]
            precision[j, column] = 0.0
    precision[column] = 0.0


@helper
def _share_by_repairs(
    row: Singles, mean: Floats, precision: Matrix, room: Matrix, out: Floats
) -> None:
    """The column whose repair would lower T² the most gets that much.

    What is left of T² is shared by what the repair of each other column would then gain.
    """
    width, gradient, gains, diagonal = mean.size, room[0], room[1], room[2]
    gradient[:] = 0.0
    for k in range(width):
        gap, diagonal[k] = row[k] - mean[k], max(precision[k, k], 1e-100)
        for j in range(width):
            gradient[j] += precision[k, j] * gap
    worst, total = 0, 0.0
    for j in range(width):
        gains[j] = gradient[j] ** 2 / diagonal[j]
        total += gradient[j] * (row[j] - mean[j])
        worst = j if gains[j] > gains[worst] else worst
    most, repair, others = gains[worst], gradient[worst] / diagonal[worst], 1e-300
    for j in range(width):
        gains[j] = (gradient[j] - repair * precision[worst, j]) ** 2 / diagonal[j]
        others += gains[j]
    for j in range(width):
        out[j] = gains[j] / others * max(total - most, 0.0)
    out[worst] = most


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
