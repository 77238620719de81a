"""Each column's part in a row's distance, for the members of `Auto`."""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array2D, Floats, Integers, Matrix
from fastanom.kernels.auto.views import Features, Singles
from fastanom.kernels.compile import helper, inline, kernel
from fastanom.kernels.tiles import new_tile

LANES = 32  # The rows of a precision matrix are padded with zeros to a multiple of so many.


@kernel
def ellipsoid_parts(
    features: Features,
    rows: Integers,
    first: int,
    blank: Array2D[np.bool_],
    mean: Floats,
    precision: Matrix,
    out: Matrix,
) -> None:
    """Parts that add up to the T² of each of these rows' columns from `first` that are not blank.

    A filled blank follows a wrong value beside it, and would make that value look right.
    """
    width, padded = precision.shape
    marginal, room = new_tile(width, padded), new_tile(5, padded)
    _invert_diagonal(precision, room[3])
    for row in rows:
        blanks, values, parts = blank[row, first:], features[row, first:], out[row, first:]
        count = 0
        for column in range(width):
            room[0, column] = values[column] - mean[column]
            count += blanks[column]
        if not count:
            _share_by_repairs(precision, room, 3, parts)
            continue
        for j in range(width):
            for k in range(width):
                marginal[j, k] = precision[j, k]
        for column in range(width):
            if blanks[column]:
                _leave_out(marginal, column)
        _invert_diagonal(marginal, room[4])
        _share_by_repairs(marginal, room, 4, parts)


@helper
def _invert_diagonal(precision: Matrix, out: Floats) -> None:
    for column in range(len(precision)):
        out[column] = 1 / max(precision[column, column], 1e-100)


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
def _share_by_repairs(precision: Matrix, room: Matrix, inverses: int, out: Floats) -> None:
    """The column whose repair would lower T² the most gets that much.

    What is left of T² is shared by what the repair of each other column would then gain.
    `room[0]` has the gaps from the mean, and `room[inverses]` 1 over the precision's diagonal.
    """
    width, padded = precision.shape
    gradient, gains = 1, 2  # further rows of `room`
    total = others = simd.splat(0.0, LANES)
    for first in range(0, padded, LANES):
        own = simd.splat(0.0, LANES)
        for k in range(width):
            own = simd.fma(
                simd.splat(room[0, k], LANES), simd.load(precision, (k, first), LANES), own
            )
        total = simd.fma(own, simd.load(room, (0, first), LANES), total)
        simd.store(room, (gradient, first), own)
        simd.store(room, (gains, first), own * own * simd.load(room, (inverses, first), LANES))
    worst, most = 0, 0.0
    for j in range(width):
        worst, most = simd.choose(room[gains, j] > most, j, worst), max(most, room[gains, j])
    repair = simd.splat(room[gradient, worst] * room[inverses, worst], LANES)
    for first in range(0, padded, LANES):
        own = simd.load(room, (gradient, first), LANES)
        own -= repair * simd.load(precision, (worst, first), LANES)
        own *= own * simd.load(room, (inverses, first), LANES)
        simd.store(room, (gains, first), own)
        others += own
    left, whole = max(simd.total(total) - most, 0.0), simd.total(others) + 1e-300
    for j in range(width):
        out[j] = room[gains, j] / whole * left
    out[worst] = most


@kernel
def density_parts(
    features: Features,
    rows: Integers,
    centres: Matrix,
    shares: Floats,
    bandwidth: float,
    owners: Integers,
    out: Matrix,
) -> None:
    """Add the squared gaps to `centres[feature, centre]`, each weighted as it adds to the density.

    The centres have the last of the `features`. They are padded to a multiple of `LANES`.
    """
    count, pull = len(shares), np.empty(len(shares))
    for row in rows:
        values = features[row, features.shape[1] - len(owners) :]
        for first in range(0, count, LANES):
            squares = simd.splat(bandwidth, LANES)
            for feature in range(len(owners)):
                gaps = _gaps(values, centres, feature, first)
                squares = simd.fma(gaps, gaps, squares)
            simd.store(pull, first, squares)
        least = pull[0]
        for centre in range(count):
            least = min(least, pull[centre])
        for centre in range(count):
            pull[centre] = shares[centre] * (least / pull[centre]) ** 4
        for first in range(0, count, LANES):
            weights = simd.load(pull, first, LANES)
            for feature in range(len(owners)):
                gaps = _gaps(values, centres, feature, first)
                out[row, np.uint64(owners[feature])] += simd.total(weights * gaps * gaps)


@inline
def _gaps(values: Singles, centres: Matrix, feature: int, first: int) -> simd.Vector:
    value = simd.splat(np.float64(values[feature]), LANES)
    return value - simd.load(centres, (feature, first), LANES)
