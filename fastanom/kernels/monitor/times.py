"""The time from each row to the next of its series, and how long values stay unchanged."""

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array3D, Floats, Input1D, Integers, Matrix
from fastanom.kernels.compile import inline, lean_kernel
from fastanom.kernels.simd import Vector
from fastanom.kernels.words import first_bits, pop_bit, signed, unsigned

HOUR, DAY = 3600, 86_400
OCTAVES = 24  # A histogram of waits has a bin for each power of two.
_USUAL_STEP = 362.0  # about 2 ** 8.5: mid-bin, so that a step with some jitter stays in its bin
_GOLDEN = 0.6180339887498949  # The fractional parts of its multiples are evenly spread.


@lean_kernel
def measure_steps(
    series: Integers,
    instants: Input1D[np.float64],
    daylight_saving: bool,
    latest: Floats,
    counts: Integers,
    elapsed: Floats,
    ordinals: Integers,
) -> int:
    """Find each row's time since the last of its series, and its number within the series.

    Both start at 0. A row without a time gets NaN. The result is the first row that goes back
    in time, or -1. `latest` and `counts` carry each series from call to call.
    """
    for row in range(series.size):
        own, now = unsigned(series[row]), instants[row]
        step = 0.0 if np.isnan(latest[own]) else now - latest[own]
        if daylight_saving and not 0 <= step <= HOUR:
            step += _clock_change(latest[own], now)
        if step < 0:
            return row
        elapsed[row], ordinals[row] = step, counts[own]
        counts[own] += 1
        if np.isfinite(now):
            latest[own] = now
        else:
            elapsed[row] = np.nan
    return -1


@inline
def _clock_change(before: float, now: float) -> float:
    """The hour that daylight saving took from this step on a clock without a zone, or added."""
    days, hour = (now + HOUR) // DAY, (now + HOUR) % DAY // HOUR  # counted from 23:00
    weekday, date = (days + 3) % 7, days % 365.2425  # Monday is 0, and so is 1 January.
    # Clocks change in the night to a Sunday or a Friday, in spring and in autumn.
    if hour > 4 or weekday not in (4, 6) or not (45 <= date <= 120 or 240 <= date <= 315):
        return 0.0
    hours = now // HOUR - before // HOUR
    if hours == 0 and now < before:
        return float(HOUR)
    return -float(HOUR) if hours == 2 and now - before < 2 * HOUR else 0.0


@lean_kernel
def pick_rows(series: Integers, ordinals: Integers, shares: Floats, run: int, out: Integers) -> int:
    """List about `shares[series]` of the rows, in runs spread evenly over each series.

    A smaller share picks a subset of what a larger one does. The result is the count.
    """
    count, per_row = 0, 1 / run
    for row in range(series.size):
        turns = np.floor((ordinals[row] + 0.5) * per_row) * _GOLDEN
        out[unsigned(count)] = row
        count += turns - np.floor(turns) < shares[unsigned(series[row])]
    return count


@inline
def count_repeats(values: Vector, moved: bool, last: Floats, repeats: Floats, at: int) -> Vector:
    """For how many times in a row 8 columns have had their values, or 0 for a blank.

    A blank does not end a run, and a row whose time has not `moved` does not lengthen it.
    """
    before, count = simd.load(last, at, 8), simd.load(repeats, at, 8)
    blank, longer = values != values, count + simd.splat(1.0 * moved, 8)
    count = simd.select(values == before, longer, simd.select(blank, count, simd.splat(1.0, 8)))
    simd.store(last, at, simd.select(blank, before, values))
    simd.store(repeats, at, count)
    return simd.select(blank, simd.splat(0.0, 8), count)


@lean_kernel
def count_waits(
    values: Matrix,
    series: Integers,
    steps: Floats,
    last: Matrix,
    repeats: Matrix,
    waits: Array3D[np.float32],
    pauses: Array3D[np.float64],
) -> None:
    """Add to two histograms of each series, by octaves. `steps` is in units of the usual step.

    `waits[series, column, k]` counts the runs of one value that reached 2 ** (k + 1) rows, and
    `pauses[series, :, k]` holds the number and the sum of the steps of about 2 ** (k - 8).
    """
    width = waits.shape[1]
    for row in range(series.size):
        own, step = unsigned(series[row]), steps[row]
        if step > 0:
            octave = _octave(min(step * _USUAL_STEP + 1, 2.0**OCTAVES - 1))
            pauses[own, 0, octave] += 1
            pauses[own, 1, octave] += step
        for first in range(0, width, 8):
            eight = simd.load(values, (row, first), 8)
            runs = count_repeats(eight, step > 0, last[own], repeats[own], first)
            same = signed(simd.bits(runs > simd.splat(1.0, 8))) & first_bits(width - first)
            while same and step > 0:
                lane, same = pop_bit(same)
                count = signed(repeats[own, first + lane])
                if not count & (count - 1) and count < 2**OCTAVES:
                    waits[own, first + lane, _octave(count / 2)] += 1


@inline
def _octave(value: float) -> int:
    return unsigned(63 - signed(simd.leading_zeros(np.uint64(value))))
