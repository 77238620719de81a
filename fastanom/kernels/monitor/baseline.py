"""What each series usually reads at each time of its cycle, and the sums that this comes from."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array3D, Floats, Input1D, Integers, Matrix
from fastanom.kernels.compile import helper, inline, kernel, lean_kernel
from fastanom.kernels.simd import Vector
from fastanom.kernels.words import signed, unsigned

FARTHEST = 1e100  # in standard deviations, so that no square overflows
LEAST_FACTOR = 0.1  # on the variance, where the level is near 0


class Baseline(NamedTuple):
    """The cycle is cut into equal slots. The last series stands for all that are not known."""

    level: Array3D[np.float64]  # [series, slot, column], at the middle of the slot
    scale: Matrix  # [series, column]: the standard deviation around the level
    spread: Matrix  # [slot, column]: a factor on the scale
    origin: float  # the middle of a first slot
    period: float
    # These have no rows if the baseline is the same in every cycle.
    middle: Floats = np.empty(0)  # [series]: the time for which `level` holds
    slope: Matrix = np.empty((0, 0))  # [series, column]: the trend, per unit of time
    # The standard deviations by which the level may be off, per unit of time from the middle.
    blur: Matrix = np.empty((0, 0))
    # [series, 2, column]: a and b of a factor a + b × level on the variance; or no rows for none
    growth: Array3D[np.float64] = np.empty((0, 0, 0))


Place = tuple[int, int, float, float]


@inline
def place_in_time(baseline: Baseline, series: int, clock: float) -> Place:
    """The slots before and after a time, how far it is from one to the other, and from `middle`."""
    slots, turns = len(baseline.spread), (clock - baseline.origin) / baseline.period
    place = (turns - np.floor(turns)) * slots if np.isfinite(turns) else 0.0
    before = min(signed(place), slots - 1)
    after = before + 1 if before + 1 < slots else 0
    since = clock - baseline.middle[series] if baseline.middle.size and np.isfinite(turns) else 0.0
    return unsigned(before), unsigned(after), place - before, since


@inline
def usual(
    baseline: Baseline, series: int, place: Place, column: int, values: Vector
) -> tuple[Vector, Vector]:
    """The level of 8 columns, and the standard deviation by which to judge these values."""
    before, after, share = place[0], place[1], simd.splat(place[2], 8)
    level = simd.load(baseline.level, (series, before, column), 8)
    level += share * (simd.load(baseline.level, (series, after, column), 8) - level)
    if baseline.middle.size:
        level += simd.splat(place[3], 8) * simd.load(baseline.slope, (series, column), 8)
    spread = simd.load(baseline.spread, (before, column), 8)
    spread += share * (simd.load(baseline.spread, (after, column), 8) - spread)
    if baseline.growth.size:
        # A count's low side is the narrower, so it gets the variance of a level on the way down.
        lower = simd.select(values < level, level + simd.splat(0.6, 8) * (values - level), level)
        factor = simd.load(baseline.growth, (series, 0, column), 8)
        factor += lower * simd.load(baseline.growth, (series, 1, column), 8)
        spread *= simd.sqrt(simd.larger(simd.splat(LEAST_FACTOR, 8), factor))
    return level, spread * simd.load(baseline.scale, (series, column), 8)


@inline
def z_score(baseline: Baseline, series: int, place: Place, column: int, values: Vector) -> Vector:
    level, scale = usual(baseline, series, place, column, values)
    return clipped((values - level) / scale, FARTHEST)


@inline
def clipped(values: Vector, most: float) -> Vector:
    """NaN stays NaN."""
    return simd.smaller(simd.splat(most, 8), simd.larger(simd.splat(-most, 8), values))


@lean_kernel
def standardise(
    baseline: Baseline, values: Matrix, series: Integers, clock: Input1D[np.float64], out: Matrix
) -> None:
    for row in range(series.size):
        own = unsigned(series[row])
        place = place_in_time(baseline, own, clock[row])
        for column in range(0, values.shape[1], 8):
            eight = simd.load(values, (row, column), 8)
            simd.store(out, (row, column), z_score(baseline, own, place, column, eight))


@lean_kernel
def sum_by_slot(
    baseline: Baseline,
    values: Matrix,
    series: Integers,
    clock: Input1D[np.float64],
    most: float,
    tables: Integers,
    sums: Array3D[np.float64],
    counts: Array3D[np.float64],
) -> None:
    """Add each value's z-score, clipped at `most`, to the nearest slot of its row's table."""
    zero, one = simd.splat(0.0, 8), simd.splat(1.0, 8)
    for row in range(series.size):
        own = unsigned(series[row])
        place = place_in_time(baseline, own, clock[row])
        slot = place[0] if place[2] < 0.5 else place[1]
        for column in range(0, values.shape[1], 8):
            eight = simd.load(values, (row, column), 8)
            z = clipped(z_score(baseline, own, place, column, eight), most)
            cell, known = (unsigned(tables[row]), slot, column), z == z
            simd.store(sums, cell, simd.load(sums, cell, 8) + simd.select(known, z, zero))
            simd.store(counts, cell, simd.load(counts, cell, 8) + simd.select(known, one, zero))


@lean_kernel
def group_sums(values: Matrix, groups: Integers, sums: Matrix, counts: Matrix) -> None:
    """Add up and count each [group, column]'s values that are not blank."""
    for row in range(groups.size):
        own, total, count = values[row], sums[groups[row]], counts[groups[row]]
        for column in range(own.size):
            total[column] += 0.0 if np.isnan(own[column]) else own[column]
            count[column] += not np.isnan(own[column])


@kernel
def group_quantiles(
    values: Matrix, rows: Integers, starts: Integers, share: float, fewest: int, out: Matrix
) -> None:
    """A quantile of each column in each group, whose rows are `rows[starts[g] : starts[g + 1]]`.

    Between two values it is the point nearest to 0. A group with too few values gets NaN.
    """
    held = np.empty(rows.size)
    for group in range(len(out)):
        for column in range(out.shape[1]):
            count = 0
            for row in rows[starts[group] : starts[group + 1]]:
                held[unsigned(count)] = value = values[unsigned(row), column]
                count += value == value
            place = share * max(count - 1, 0)
            low = high = _select(held[:count], int(place)) if count >= fewest else np.nan
            if place > int(place) and count >= fewest:
                high = held[int(place) + 1 : count].min()
            out[group, column] = high if high < 0 else 0.0 if low < 0 else low


@helper
def _select(values: Floats, rank: int) -> float:
    """Quickselect. Afterwards no value before `rank` is higher, and none after it is lower."""
    start, stop = signed(0), values.size
    while stop - start > 1:
        a, b, c = values[start], values[(start + stop) // 2], values[stop - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        cut = _move_lower_first(values, start, stop, pivot)
        if cut == start:  # The pivot is the lowest value, so its copies go first.
            cut = _move_lower_first(values, start, stop, np.nextafter(pivot, np.inf))
            if rank < cut or cut == start:
                break
        start, stop = (start, cut) if rank < cut else (cut, stop)
    return values[rank]


@inline
def _move_lower_first(values: Floats, start: int, stop: int, pivot: float) -> int:
    cut = start
    for place in range(start, stop):
        value = values[unsigned(place)]
        values[unsigned(place)], values[unsigned(cut)] = values[unsigned(cut)], value
        cut += value < pivot
    return cut
