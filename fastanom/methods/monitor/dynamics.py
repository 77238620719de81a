"""Learning how z-scores follow from the two rows before, by ridge regression."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from fastanom.io.blocks import matrix_block
from fastanom.kernels.arrays import Array3D, Flags, Floats, Integers, Matrix
from fastanom.kernels.monitor.forecast import CROSS_CLIP, Dynamics
from fastanom.methods.monitor.readings import means, padded, robust_scales
from fastanom.methods.monitor.season import FOLDS, without_each
from fastanom.stats.moments import Moments

# The first two are priors, each with the weight of this many rows.
_POOLED_ROWS = 30  # pulls a series' lag weights towards those of all series
_RIDGE_ROWS = 100  # pulls the weights of the other columns towards 0
_PULL, _PULL_TO_TREND = 3.43, 4.2  # the Dickey-Fuller statistics at about 1%
_SPIKE = 5.0  # standard deviations of a forecast's error
_FEWEST_ROWS = 10
# A random walk may lie so many times as far from its baseline as it has so far: in a row that has
# no forecast, and before that counts as a fault in the levels.
_WANDERING = 4, 30
_LEAST_CARRY = 0.25  # Few rows prove no pull, but lags that weigh less than this make no walk.
_LEVEL_SHRINKAGE = 0.1  # of that of the errors, as the levels keep tighter relations
_LEAST_NOISE, _LEAST_VARIANCE = 1e-6, 1e-4


def fit_dynamics(
    z: Matrix, series: Integers, follows: Flags, folds: Integers, sparse: Flags, trends: Flags
) -> list[Dynamics]:
    """Fit the dynamics once without each fold, and last with all rows.

    The rows are sorted by series and time. `follows` marks those one step after the row above.
    `sparse` and `trends` mark each [series, column] that is mostly one value, or has a trend.
    """
    count, cells = len(sparse), series * FOLDS + folds

    def fit_own() -> tuple[Array3D[np.float64], Array3D[np.float64], list[Matrix]]:
        lags = _lags(z, follows)
        own, noise = _own_lags(z, lags, cells, np.where(trends, _PULL_TO_TREND, _PULL))
        errors = z - own[-1, series, 0] * lags[0] - own[-1, series, 1] * lags[1]
        return own, noise, [errors, *lags]

    # A spike would weaken the weights of the lags, so it becomes a blank for a second fit.
    z = np.where(np.abs(z) > CROSS_CLIP, np.nan, z)
    errors, before, _ = fit_own()[2]
    # A switch or a setting mostly stays as it was. Its steps are all its noise, and no spikes.
    stays = means(np.where(np.isnan(z + before), np.nan, z == before), series, count) > 0.75
    most = np.where(sparse | stays, np.inf, _SPIKE * robust_scales(errors, series, count))
    z[np.abs(errors) > most[series]] = np.nan
    own, noise, (errors, *lags) = fit_own()

    table = np.hstack([errors / noise[-1, series], *lags, z])
    parts = [table[folds == fold] for fold in range(FOLDS)]
    sizes = without_each(np.array([np.count_nonzero(part == part, axis=0) for part in parts]))
    moments = [Moments.of_block(matrix_block(np.where(part == part, part, 0))) for part in parts]
    grams = [_scatter(moments[:fold] + moments[fold + 1 :]) for fold in range(FOLDS + 1)]
    # With few rows for their columns, the correlations are drawn towards 0.
    shares = _LEAST_VARIANCE + (z.shape[1] / np.maximum(sizes[-1], 1)) ** 2
    wanders = np.mean(random_walks(own[-1]), axis=0) >= 0.5
    # With one series, all folds share the weights and the ratios of the columns' noise. Otherwise
    # the folds would blur a tight relation between the columns.
    if count == 1:
        own[:] = own[-1]
        noise[:] = noise[-1] * np.exp(np.log(noise / noise[-1]).mean(axis=2, keepdims=True))
        noise[:FOLDS] /= np.sqrt(1 + 4 / len(z))  # The two weights have seen the held-out rows.
    strides = np.median(noise, axis=1) * np.sqrt(len(z) / count)
    return [
        Dynamics(
            own[f],
            noise[f],
            *_cross(
                grams[f], sizes[f], shares, wanders | trends.any(axis=0), wanders.sum(), strides[f]
            ),
        )
        for f in range(FOLDS + 1)
    ]


def random_walks(own: Array3D[np.float64]) -> Flags:
    """Which [series, column] has shown no pull back to its baseline, given `Dynamics.own`."""
    return np.abs(own.sum(axis=1) - 1) < 1e-9


def _scatter(parts: list[Moments]) -> Matrix:
    """The scatter of these folds around their own mean, so the held-out fold does not leak in."""
    total = reduce(Moments.merge, parts, Moments())
    return total.covariance * (total.count - 1)


def for_kernels(dynamics: Dynamics) -> Dynamics:
    own, noise, cross, whiten = dynamics
    return Dynamics(padded(own), padded(noise, 1), padded(cross), padded(whiten))


def _lags(z: Matrix, follows: Flags) -> tuple[Matrix, Matrix]:
    first = np.where(follows[:, None], np.roll(z, 1, axis=0), np.nan)
    return first, np.where(follows[:, None], np.roll(first, 1, axis=0), np.nan)


def _own_lags(
    z: Matrix, lags: tuple[Matrix, Matrix], cells: Integers, pulls: Matrix
) -> tuple[Array3D[np.float64], Array3D[np.float64]]:
    """Regress each column of each series on its own lags, without each fold and with all rows.

    Returns the weights [fold, series, lag, column] and the noise [fold, series, column].
    """
    # y is the value, and a and b are its lags. Their sums of products are named alike.
    known, count = ~np.isnan(z + lags[0] + lags[1]), len(pulls)
    y, a, b = (np.where(known, table, 0) for table in (z, *lags))
    pairs = (known, np.ones(1)), (a, a), (a, b), (b, b), (a, y), (b, y), (y, y)
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    sums = np.zeros((count * FOLDS, len(pairs), z.shape[1]))
    for place, pair in enumerate(pairs):
        sums[cells[starts], place] = np.add.reduceat(np.multiply(*pair), starts)
    sums = without_each(sums.reshape(count, FOLDS, len(pairs), -1).swapaxes(0, 1))
    pooled = sums.sum(axis=1, keepdims=True)
    pooled /= np.maximum(pooled[:, :, :1], 1)
    all_rows = sums[:, :, 0].sum(axis=1, keepdims=True)
    enough = all_rows >= _FEWEST_ROWS
    size, aa, ab, bb, ay, by, _ = leaning = np.moveaxis(sums + _POOLED_ROWS * pooled, 2, 0)
    aa, bb = aa * (1 + 1e-9) + 1e-9, bb * (1 + 1e-9) + 1e-9
    free = np.array([bb * ay - ab * by, aa * by - ab * ay]) / (aa * bb - ab**2)
    # A column that has not shown a pull back to its baseline may wander: its weights add up to 1.
    first = (ay - by - ab + bb) / (aa - 2 * ab + bb)
    walk = np.array([first, 1 - first])
    # The pooled prior reuses these rows, so it adds no evidence.
    margin = 1 + pulls**2 / np.maximum(np.minimum(size, all_rows) - 3, 1)
    wanders = _mean_square(walk, leaning) < margin * _mean_square(free, leaning)
    weights = enough * np.where(wanders & (free.sum(axis=0) > _LEAST_CARRY), walk, free)
    noise = np.where(enough, _mean_square(weights, np.moveaxis(sums + 2 * pooled, 2, 0)) ** 0.5, 1)
    return np.moveaxis(weights, 0, 2), np.maximum(noise, _LEAST_NOISE)


def _mean_square(weights: NDArray[np.float64], sums: NDArray[np.float64]) -> Array3D[np.float64]:
    (first, second), (size, aa, ab, bb, ay, by, yy) = weights, sums
    squares = yy + first * (first * aa + 2 * second * ab - 2 * ay) + second * (second * bb - 2 * by)
    return np.maximum(squares, 0) / np.maximum(size, 1)


def _cross(
    gram: Matrix, sizes: Integers, shares: Floats, wanders: Flags, walks: int, strides: Floats
) -> tuple[Array3D[np.float64], Array3D[np.float64]]:
    """The ridge weights and the whitening matrices, from the scatter of [errors, lags, z].

    `wanders` marks the columns with a walk or a trend, of which `walks` are the former. `strides`
    has each column's noise times the root of a series' rows.
    """
    width = len(gram) // 4
    errors, lags, z = slice(width), slice(width, 3 * width), slice(3 * width, None)
    ridge = _RIDGE_ROWS * np.eye(2 * width)
    # Of a column that wanders, only the last change counts. Its level would fit by chance.
    usable = np.eye(2 * width) - np.tile(np.diag(wanders / 2), (2, 2))
    products = usable @ gram[lags, lags] @ usable
    weights = np.linalg.solve(products + ridge, usable @ gram[lags, errors])
    mix = np.vstack([np.eye(width), -weights])
    rest = mix.T @ gram[: 3 * width, : 3 * width] @ mix
    of_errors = _whitener(rest, sizes[errors], shares[errors])
    of_levels = _whitener(gram[z, z], sizes[z], shares[z] * _LEVEL_SHRINKAGE)
    # Some mixes of the columns move so slowly that the rows have not shown their range. Others are
    # tight although each column in them wanders (Johansen, 1991).
    mixes, speeds, _ = np.linalg.svd(of_levels * strides @ np.linalg.inv(of_errors))
    is_slow = speeds < 2 * _PULL * np.sqrt(walks)  # the Dickey-Fuller test, for any mix
    wider = (symmetric(of_levels @ mixes / np.where(is_slow, by, 1)) for by in _WANDERING)
    return np.array(np.split(weights, 2)), np.array([of_errors, *wider])


def symmetric(whiten: Matrix) -> Matrix:
    """The symmetric matrix, as the kernels need, that gives the same T²."""
    vectors, values, _ = np.linalg.svd(whiten)
    return vectors * values @ vectors.T


def _whitener(scatter: Matrix, sizes: Integers, shares: Floats) -> Matrix:
    root = np.sqrt(np.maximum(sizes, 1))
    covariance = scatter / root / root[:, None]
    variances = covariance.diagonal()
    added = np.where(variances > _LEAST_VARIANCE**2, shares * variances, 1)
    values, vectors = np.linalg.eigh(covariance + np.diag(added))
    return vectors / np.sqrt(np.maximum(values, added.min())) @ vectors.T
