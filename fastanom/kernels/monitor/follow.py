"""Following series row by row, from a value to its score.

A tile of rows goes through one short loop after another, so that the processor overlaps its rows.
"""

from typing import NamedTuple

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.arrays import Array2D, Array3D, Floats, Integers, Matrix
from fastanom.kernels.compile import helper, inline, lean_kernel
from fastanom.kernels.monitor.baseline import (
    Baseline,
    place_in_time,
    usual,
    z_score,
)
from fastanom.kernels.monitor.forecast import (
    Dynamics,
    add,
    dot,
    forecast,
    product,
    remember,
    whiten_with_blanks,
    whitened,
)
from fastanom.kernels.monitor.records import (
    GAP,
    HIGHER,
    LONG_PAUSE,
    LOWER,
    NOISE,
    SHIFT,
    SPIKE,
    STUCK,
    WINDOW,
    Limits,
    Readings,
    Verdicts,
)
from fastanom.kernels.monitor.times import count_repeats
from fastanom.kernels.words import signed, unsigned

_LONE_CAP, _LASTING_CAP = 0.75, 4.0  # on a row's T² in the window, in units of `Limits.high`
_SHOWS = 2.0  # standard deviations
_BENDS = 4.0  # Real trends bend, so the window allows for so many times their variance.

# The places in `Memory.totals`, `Memory.columns`, `Tile.columns` and `Tile.totals`.
_KNOWN_LAGS, _LAST_SQUARED, _HIGH_ROWS, _NEXT_PLACE, _EXCESS_SUM, _LEVEL_SUM, TOTALS = range(7)
_LAST, _REPEATS, _WINDOW_SUM, COLUMNS = range(4)
_Z, _OVERDUE, _BLUR, _FORECAST, _ERROR, _WHITE, _SLOW, _LEVEL, TILE_COLUMNS = range(9)
_SQUARED, _SLOW_SQUARED, _LEVEL_EXCESS, _CAP, _FRESH, _KIND, TILE_TOTALS = range(7)


class Memory(NamedTuple):
    """All that is carried from row to row, for each series. It starts as zeros."""

    lags: Array3D[np.float64]
    columns: Array3D[np.float64]
    totals: Matrix
    window: Array3D[np.float32]  # [series, place, column]: whitened errors
    excess: Array3D[np.float64]  # [series, place, of the errors or the levels]: T² less the typical


class Tile(NamedTuple):
    """Room for a few rows on their way."""

    rows: Integers
    columns: Array3D[np.float64]
    totals: Matrix
    basis: Matrix  # a row for each column


@lean_kernel
def follow(
    baseline: Baseline,
    dynamics: Dynamics,
    limits: Limits,
    readings: Readings,
    first: int,
    last: int,
    memory: Memory,
    tile: Tile,
    out: Verdicts,
) -> None:
    """Score the rows of the series from `first` to `last`, in order."""
    count, is_blurred = 0, baseline.middle.size > 0
    for row in range(readings.series.size):
        tile.rows[count] = row
        count += (first <= readings.series[row]) & (readings.series[row] <= last)
        if count == tile.rows.size or row == readings.series.size - 1:
            _compare_with_baseline(baseline, limits, readings, memory, tile, count)
            _compare_with_forecast(dynamics, limits, readings, memory, tile, count, is_blurred)
            _judge(dynamics, limits, readings, memory, tile, count, is_blurred, out)
            if out.expected.size:
                _expect(baseline, readings, tile, count, out)
            count = 0


@inline
def _locate(readings: Readings, tile: Tile, place: int, known: int) -> tuple[int, int, int]:
    """The row at a place in the tile, its series, and which of the `known` ones judges it."""
    row = unsigned(tile.rows[place])
    return row, unsigned(readings.series[row]), unsigned(min(readings.series[row], known - 1))


@helper
def _compare_with_baseline(
    baseline: Baseline, limits: Limits, readings: Readings, memory: Memory, tile: Tile, count: int
) -> None:
    """Find the z-scores, and each stuck value's run as a multiple of its limit."""
    for place in range(count):
        row, series, known = _locate(readings, tile, place, len(limits.step))
        slots, moved = (
            place_in_time(baseline, known, readings.clock[row]),
            readings.elapsed[row] > 0,
        )
        last, repeats = memory.columns[series, _LAST], memory.columns[series, _REPEATS]
        for at in range(0, last.size, 8):
            values = simd.load(readings.values, (row, at), 8)
            simd.store(tile.columns, (place, _Z, at), z_score(baseline, known, slots, at, values))
            runs = count_repeats(values, moved, last, repeats, at)
            most = simd.load(limits.repeats, (known, at), 8)
            is_common = values == simd.load(limits.common, (known, at), 8)
            most = simd.select(is_common, simd.splat(np.inf, 8), most)
            overdue = simd.select(runs > most, runs / most, simd.splat(0.0, 8))
            if baseline.middle.size:
                blur = simd.splat(slots[3], 8) * simd.load(baseline.blur, (known, at), 8)
                simd.store(tile.columns, (place, _BLUR, at), blur)
            simd.store(tile.columns, (place, _OVERDUE, at), overdue)


@helper
def _compare_with_forecast(
    dynamics: Dynamics,
    limits: Limits,
    readings: Readings,
    memory: Memory,
    tile: Tile,
    count: int,
    is_blurred: bool,
) -> None:
    """Whiten the errors and the z-scores, and find their T²."""
    width = len(tile.basis)
    for place in range(count):
        row, series, known = _locate(readings, tile, place, len(limits.step))
        lags, totals, own = memory.lags[series], memory.totals[series], tile.columns[place]
        elapsed, step = readings.elapsed[row], limits.step[known]
        totals[_KNOWN_LAGS] = 1 if elapsed > LONG_PAUSE * step else totals[_KNOWN_LAGS] + 1
        fresh, blanks = totals[_KNOWN_LAGS] <= 2, 0
        whiten, noise, white = dynamics.whiten[signed(fresh)], dynamics.noise[known], own[_WHITE]
        if forecast(dynamics, known, lags, fresh, own[_Z], own[_FORECAST], own[_ERROR]):
            whitened(own[_ERROR], whiten, white)
            whitened(own[_Z], dynamics.whiten[-1], own[_LEVEL])
        else:
            blanks = whiten_with_blanks(whiten, noise, lags, fresh, own[_ERROR], tile.basis, white)
            whiten = dynamics.whiten[-1]
            whiten_with_blanks(whiten, noise, lags, True, own[_Z], tile.basis, own[_LEVEL])
        if elapsed > 1.5 * step and not fresh:
            # The error grows with time as a random walk does, up to the series' own spread.
            factor = 1.0
            for column in range(width):
                factor = min(factor, noise[column])
            add(white, max(np.sqrt(step / elapsed), factor) - 1, white)
        if is_blurred:
            _allow_for_blur(dynamics, known, fresh, own)
        for_blanks = blanks * limits.typical / width if blanks else 0.0
        squared = dot(white, white) + for_blanks

        # One high row alone is a spike, and must not raise the scores of the rows after it.
        high = squared > limits.high
        lasting = totals[_LAST_SQUARED] > max(limits.high, squared / 4)
        spike = high & (not lasting) & (not fresh)
        wild, hindsight = limits.wild if spike else np.inf, 0.0 if fresh else limits.hindsight
        remember(lags, own[_Z], own[_FORECAST], own[_ERROR], fresh, wild, hindsight)
        # High rows are flagged by themselves. Only a long run of them is to linger in the window.
        totals[_HIGH_ROWS] = totals[_HIGH_ROWS] + 1 if high else 0.0
        most = limits.spike_cap * totals[_HIGH_ROWS] ** 2 if high else np.inf
        cap = min(limits.high * (_LASTING_CAP if lasting else _LONE_CAP), most)
        totals[_LAST_SQUARED], found = squared, tile.totals[place]
        found[_SQUARED] = np.nan if blanks == width else squared
        found[_SLOW_SQUARED] = dot(own[_SLOW], own[_SLOW]) + for_blanks if is_blurred else squared
        level = min(dot(own[_LEVEL], own[_LEVEL]) + for_blanks, limits.high * _LASTING_CAP, most)
        found[_LEVEL_EXCESS] = 0.0 if fresh or blanks == width else level - limits.typical
        found[_CAP], found[_FRESH] = 0.0 if fresh or blanks == width else cap, fresh
        found[_KIND] = SHIFT if high and lasting else SPIKE


@helper
def _allow_for_blur(dynamics: Dynamics, series: int, fresh: bool, own: Matrix) -> None:
    """Shrink the whitened errors by as much as a wrong trend could have added to them.

    The forecast takes over some of the level's error from the lags, and so removes it. What is left
    is the same in each row, so it weighs `WINDOW` times as much in the window's mean.
    """
    one = simd.splat(1.0, 8)
    for at in range(0, own.shape[1], 8):
        left = blur = simd.load(own, (_BLUR, at), 8)
        if not fresh:
            lags = simd.load(dynamics.own, (series, 0, at), 8)
            lags += simd.load(dynamics.own, (series, 1, at), 8)
            left = blur * (one - lags) / simd.load(dynamics.noise, (series, at), 8)
        white, level = simd.load(own, (_WHITE, at), 8), simd.load(own, (_LEVEL, at), 8)
        in_window = simd.splat(_BENDS * WINDOW, 8) * left * left
        simd.store(own, (_WHITE, at), white / simd.sqrt(one + left * left))
        simd.store(own, (_SLOW, at), white / simd.sqrt(one + in_window))
        simd.store(own, (_LEVEL, at), level / simd.sqrt(one + blur * blur))


@helper
def _judge(
    dynamics: Dynamics,
    limits: Limits,
    readings: Readings,
    memory: Memory,
    tile: Tile,
    count: int,
    is_blurred: bool,
    out: Verdicts,
) -> None:
    """The score is the highest of the four statistics, or that of a gap or a stuck value."""
    for place in range(count):
        row, series, known = _locate(readings, tile, place, len(limits.step))
        own, found = tile.columns[place], tile.totals[place]
        score, kind = found[_SQUARED], signed(found[_KIND])
        slow = own[_SLOW if is_blurred else _WHITE]
        shift, noise, level = _slide(memory, series, slow, found, limits.typical)
        if out.statistics.size:
            out.statistics[row, 0], out.statistics[row, 1] = score, shift
            out.statistics[row, 2], out.statistics[row, 3] = noise, level
        by_shift = limits.offsets[0] + limits.gains[0] * shift
        by_noise = limits.offsets[1] + limits.gains[1] * noise
        by_level = limits.offsets[2] + limits.gains[2] * level
        by_window = simd.choose(by_shift > by_noise, by_shift, by_noise)
        lasting = simd.choose((by_shift > by_noise) | (2 * shift > noise), SHIFT, NOISE)
        # Noise raises the levels too, so they must be far ahead to count as a shift.
        in_level = (by_level > score) & (by_level > 2 * by_window)
        by_window = simd.choose(by_level > by_window, by_level, by_window)
        in_window = by_window > score
        kind = simd.choose(in_level, SHIFT, simd.choose(in_window, lasting, kind))
        score = simd.choose(in_window, by_window, score)

        stuck = infinite = 0
        for at in range(0, own.shape[1], 8):
            stuck |= simd.bits(simd.load(own, (_OVERDUE, at), 8) > simd.splat(0.0, 8))
            sizes = simd.absolute(simd.load(readings.values, (row, at), 8))
            infinite |= simd.bits(sizes == simd.splat(np.inf, 8))
        if infinite:
            score = np.inf
        elif readings.waited[row] > limits.pause[known]:
            score, kind = _event(limits, readings.waited[row] / limits.pause[known], score), GAP
        elif stuck:
            kind = STUCK
            for overdue in own[_OVERDUE]:
                score = _event(limits, overdue, score)
        out.scores[row], out.kinds[row] = score, kind
        if out.parts.size:
            whiten = dynamics.whiten[-1 if in_level else signed(found[_FRESH])]
            white = memory.columns[series, _WINDOW_SUM] if in_window else own[_WHITE]
            white = own[_LEVEL] if in_level else white
            _explain(kind, whiten, white, memory.window[series], own[_OVERDUE], out.parts[row])
            if kind == SHIFT and in_window:
                out.kinds[row] = _direction(whiten, white, own[_Z], out.parts[row])


@helper  # Inlined, this and `_allow_for_blur` would halve the speed of rows that skip them.
def _direction(whiten: Matrix, white: Floats, z: Floats, parts: Floats) -> int:
    """SHIFT if the most blamed column shows it in this row, or else which way it has leaned."""
    blamed = 0
    for column in range(len(whiten)):
        blamed = column if parts[column] > parts[blamed] else blamed
    if dot(white, whiten[blamed]) > 0:
        return SHIFT if z[blamed] > _SHOWS else HIGHER
    return SHIFT if z[blamed] < -_SHOWS else LOWER


@inline
def _event(limits: Limits, overdue: float, score: float) -> float:
    least = limits.event * (1 + np.log2(overdue))
    return score if score > least else least


@inline
def _slide(
    memory: Memory, series: int, white: Floats, found: Floats, typical: float
) -> tuple[float, float, float]:
    """Put a row in the window, with its T² cut to its cap. With a cap of 0 it counts for nothing.

    Returns the T² of the window's mean error, and the mean excess T² of its errors and its levels.
    """
    squared, cap = found[_SLOW_SQUARED], found[_CAP]
    totals, sums = memory.totals[series], memory.columns[series, _WINDOW_SUM]
    place, size = unsigned(totals[_NEXT_PLACE]), simd.splat(0.0, 8)
    weight = simd.splat(np.sqrt(cap / squared) if squared > cap else 1.0, 8)
    for at in range(0, white.size, 8):
        old = simd.convert(simd.load(memory.window, (series, place, at), 8), np.float64)
        new = simd.convert(weight * simd.load(white, at, 8), np.float32)
        total = simd.load(sums, at, 8) + (simd.convert(new, np.float64) - old)
        simd.store(memory.window, (series, place, at), new)
        simd.store(sums, at, total)
        size = simd.fma(total, total, size)
    excess = min(squared, cap) - typical if cap else 0.0
    held = memory.excess[series, place]
    totals[_EXCESS_SUM] += excess - held[0]
    totals[_LEVEL_SUM] += found[_LEVEL_EXCESS] - held[1]
    held[0], held[1] = excess, found[_LEVEL_EXCESS]
    totals[_NEXT_PLACE] = totals[_NEXT_PLACE] + 1 if totals[_NEXT_PLACE] < WINDOW - 1 else 0.0
    shift = simd.total(size) * (1 / WINDOW**2)
    return shift, totals[_EXCESS_SUM] * (1 / WINDOW), totals[_LEVEL_SUM] * (1 / WINDOW)


@inline
def _explain(
    kind: int,
    whiten: Matrix,
    white: Floats,
    window: Array2D[np.float32],
    overdue: Floats,
    out: Floats,
) -> None:
    """Each column's part in the statistic, of which `white` is the whitened error."""
    for at in range(0, out.size, 8):
        total = simd.splat(0.0, 8)
        if kind == STUCK:
            total = simd.load(overdue, at, 8)
        elif kind == NOISE:  # The whitening is symmetric, so each entry belongs to its column.
            for place in range(WINDOW):
                error = simd.convert(simd.load(window, (place, at), 8), np.float64)
                total = simd.fma(error, error, total)
        elif kind != GAP:  # This is how much would go if the column alone were put right.
            for column in range(len(whiten)):
                weights = simd.load(whiten, (column, at), 8)
                total = simd.fma(weights, weights, total)
            pull = product(white, whiten, at)
            total = pull * pull / total
        simd.store(out, at, total)


@helper
def _expect(baseline: Baseline, readings: Readings, tile: Tile, count: int, out: Verdicts) -> None:
    """The forecast, or the baseline where the forecast has followed a shift or a stuck value."""
    for place in range(count):
        row, _, known = _locate(readings, tile, place, len(baseline.scale))
        slots, kind = place_in_time(baseline, known, readings.clock[row]), out.kinds[row]
        for at in range(0, out.expected.shape[1], 8):
            level, scale = usual(baseline, known, slots, at, simd.splat(np.inf, 8))
            if kind in (SPIKE, NOISE, GAP):
                level += scale * simd.load(tile.columns, (place, _FORECAST, at), 8)
            simd.store(out.expected, (row, at), level)
