"""Helpers for `Readings`: rows with their series, their place in it, and their time step."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanom.io.aligned import aligned_zeros
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.monitor.baseline import group_quantiles, group_sums
from fastanom.kernels.monitor.records import Readings
from fastanom.kernels.monitor.times import pick_rows


def joined(parts: Iterable[Readings]) -> Readings:
    return Readings(*map(np.concatenate, zip(*parts, strict=True)))


def take(readings: Readings, rows: Integers) -> Readings:
    return Readings._make(array.take(rows, axis=0) for array in readings)


def by_series(readings: Readings) -> Readings:
    return take(readings, readings.series.argsort(kind="stable"))


def pick(readings: Readings, shares: Floats, run: int = 1) -> Readings:
    """Take the given share of each series' rows, in runs that are spread evenly over it."""
    rows = np.empty(len(readings.series), np.int64)
    return take(readings, rows[: pick_rows(readings.series, readings.ordinals, shares, run, rows)])


def padded(array: NDArray[Any], fill: float = 0) -> NDArray[Any]:
    """An aligned copy whose last axis is a multiple of 8 long, as the kernels need."""
    *outer, width = array.shape
    out = aligned_zeros((*outer, width + -width % 8))
    out[..., :width], out[..., width:] = array, fill
    return out


def grown(array: NDArray[Any], length: int, fill: float = 0) -> NDArray[Any]:
    """The array with room for at least `length` series. It doubles, so it seldom moves."""
    if length <= len(array):
        return array
    larger = aligned_zeros((max(length, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if fill:
        larger[len(array) :] = fill
    return larger


def quantiles(
    values: Matrix, groups: Integers, count: int, share: float = 0.5, fewest: int = 1
) -> Matrix:
    """A quantile for each [group, column]. A group with fewer than `fewest` values gets NaN."""
    starts = np.append(0, np.bincount(groups, minlength=count).cumsum())
    out = np.empty((count, values.shape[1]))
    group_quantiles(
        np.ascontiguousarray(values), groups.argsort(kind="stable"), starts, share, fewest, out
    )
    return out


def means(values: Matrix, groups: Integers, count: int) -> Matrix:
    """The mean of each [group, column], ignoring blanks. A group without values gets NaN."""
    sums, sizes = np.zeros((2, count, values.shape[1]))
    group_sums(np.ascontiguousarray(values, np.float64), groups, sums, sizes)
    return sums / np.where(sizes, sizes, np.nan)


def robust_scales(values: Matrix, groups: Integers, count: int) -> Matrix:
    """A standard deviation around 0 for each [group, column], robust to a tenth of outliers."""
    return quantiles(np.abs(values), groups, count, 0.9) / 1.645


def likeness(errors: Matrix, groups: Integers, count: int) -> Matrix:
    """The correlation of each [group, column]'s errors with those one row earlier, at least 0."""
    products = means(errors * np.roll(errors, 1, axis=0), groups, count)
    return np.nan_to_num(products / np.fmax(means(errors**2, groups, count), 1e-300)).clip(0, 1)
