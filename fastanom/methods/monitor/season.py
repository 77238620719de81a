"""Learning the baseline: each series' level and spread at each time of its cycle."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.io.aligned import aligned_zeros
from fastanom.kernels.arrays import Array3D, Flags, Integers, Matrix
from fastanom.kernels.monitor.baseline import (
    FARTHEST,
    LEAST_FACTOR,
    Baseline,
    standardise,
    sum_by_slot,
)
from fastanom.kernels.monitor.records import Readings
from fastanom.methods.monitor.readings import (
    likeness,
    means,
    padded,
    quantiles,
    robust_scales,
    take,
)

Table = Array3D[np.float64]
FOLDS = 5  # Each series is cut into so many blocks of time, which are held out in turn.
CLIP = 3.0  # standard deviations
_LEAST_WEIGHT = 0.4  # A pattern that deserves less is mostly noise.
_LEAST_SPREAD = 0.25  # of the usual one
_CLEAR = 5.0  # standard errors, by which one slot must stand out to count on its own
_DAY_SLOTS, _WEEK_SLOTS = 288, 672  # Finer patterns are smoothed to about so many slots.
_COUNT_ODDS = 1.0  # the log of the odds that whole numbers vary as counts do
_TURNS_FOR_SPREAD = 8  # With fewer cycles, a slot's errors are too dependent to show its spread.


class Cycle(NamedTuple):
    period: float = 1.0
    slots: int = 1
    inner: int = 1  # the slots in a shorter cycle within it, as a day is in a week
    origin: float = 0.0  # a time at the middle of a first slot
    turns: float = 0.0  # how many periods the training rows span
    step: float = 1.0  # the usual time between rows
    day: float = 0.0  # the length of a day, if days of the month may stand out

    def lengths(self, turns: float = 0.0) -> list[int]:
        """The slots in the inner and in the whole cycle, if the rows span `turns` of each."""
        lengths = sorted({self.inner, self.slots} - {1})
        return [length for length in lengths if self.turns * self.slots >= turns * length]

    def baseline(self, level: Table, scale: Matrix) -> Baseline:
        return Baseline(level, scale, np.ones(level.shape[1:]), self.origin, self.period)

    def standard(self, series: int, width: int) -> Baseline:
        """The baseline of values that are z-scores already."""
        return self.baseline(np.zeros((series, self.slots, width)), np.ones((series, width)))


def without_each(folds: NDArray[Any]) -> NDArray[Any]:
    """From each fold's sums, make the total without each fold, and last the total of all."""
    total = folds.sum(axis=0, keepdims=True)
    return np.concatenate([total - folds, total])


def for_kernels(baseline: Baseline) -> Baseline:
    zeros: dict[str, Any] = {
        name: padded(getattr(baseline, name)) for name in ("level", "slope", "blur", "growth")
    }
    return baseline._replace(
        scale=padded(baseline.scale, 1), spread=padded(baseline.spread, 1), **zeros
    )


def z_scores(baseline: Baseline, rows: Readings) -> Matrix:
    out = np.empty_like(rows.values)
    standardise(for_kernels(baseline), rows.values, rows.series, rows.clock, out)
    return out[:, : baseline.scale.shape[1]]


def rough_baseline(
    sample: Readings, cycle: Cycle, series: int, width: int
) -> tuple[Baseline, Flags]:
    """A first baseline from a sample's medians: by series, then by slot in each cycle.

    Also marks each [series, column] that is mostly one value, as rainfall is. Only its other values
    can show a scale, so they must not be taken for outliers.
    """
    values = np.where(np.isinf(sample.values), np.nan, sample.values)[:, :width]
    centre = np.nan_to_num(quantiles(values, sample.series, series))
    rest, level = values - centre[sample.series], centre[:, None].repeat(cycle.slots, axis=1)
    places = np.nan_to_num(sample.clock - cycle.origin) / cycle.period * cycle.slots
    for slots in cycle.lengths():
        cells = sample.series * slots + np.rint(places).astype(np.int64) % slots
        medians = np.nan_to_num(quantiles(rest, cells, series * slots, fewest=2))
        rest -= medians[cells]
        level += np.tile(medians.reshape(series, slots, -1), (1, cycle.slots // slots, 1))
    scale = robust_scales(rest, sample.series, series)
    sparse = means(np.where(np.isnan(rest), rest, rest == 0), sample.series, series) > 0.75
    if sparse.any():
        scale = np.where(sparse, np.sqrt(means(rest**2, sample.series, series)), scale)
    return cycle.baseline(level, _usable(scale, level)), sparse


def _usable(scale: Matrix, level: Table) -> Matrix:
    """A constant gets a scale just above its rounding error, so that any change is far out."""
    return np.fmax(scale, np.maximum(1e-12 * np.abs(level).max(axis=1), 1e-100))


class SlotSums:
    """Sums of clipped z-scores around a rough baseline, by block of time, series and slot."""

    def __init__(self, rough: Baseline) -> None:
        self._rough, self._padded = rough, for_kernels(rough)
        self._tables = aligned_zeros((2, FOLDS * len(rough.scale), *self._padded.spread.shape))

    def add(self, rows: Readings, folds: Integers) -> None:
        tables = folds * len(self._rough.scale) + rows.series
        sum_by_slot(self._padded, rows.values, rows.series, rows.clock, CLIP, tables, *self._tables)

    def levels(self, lengths: list[int]) -> tuple[Table, int]:
        """[fold, series, slot, column]: the levels without each fold, and last with all rows.

        Also the fewest slots after which they repeat.
        """
        level, scale = self._rough.level, self._rough.scale
        out, slots = np.empty((FOLDS + 1, *level.shape)), 1
        for column in range(level.shape[2]):
            sums, counts = self._tables[..., column].reshape(2, FOLDS, *level.shape[:2]).copy()
            centre, unit = level[:, :, column].mean(axis=1, keepdims=True), scale[:, column, None]
            sums += counts * ((level[:, :, column] - centre) / unit)
            profile, used = _shrunk_means(sums, counts, lengths)
            out[..., column], slots = centre + unit * profile, max(slots, used)
        return out, slots


def _shrunk_means(sums: Table, counts: Table, lengths: list[int]) -> tuple[Table, int]:
    """Build up the means of [fold, series, slot] from ever finer effects.

    First come the series' centres, then for each cycle the pattern that all series share and each
    one's own. An effect is weighted by how well it foretells the held-out folds, so a cycle that
    is not there drops out. The second result is the length of the longest that stays.
    """
    series, slots = sums.shape[1:]
    rest, sizes = without_each(sums), without_each(counts)
    fitted, used = np.zeros_like(rest), 1

    def effect_by(length: int, shared: bool, span: int = 1) -> tuple[Table, Table]:
        """The mean of what is left in each slot, over `span` slots around it, and its rows."""
        tables = np.array([rest - sizes * fitted, sizes]).reshape(2, FOLDS + 1, series, -1, length)
        tables = tables.sum(axis=(2, 3) if shared else 3).reshape(2, FOLDS + 1, -1, length)
        total, size = reduce(
            np.add, (np.roll(tables, by, -1) for by in range(-(span // 2), span // 2 + 1))
        )
        return np.tile(total / np.maximum(size, 1), slots // length), np.tile(size, slots // length)

    fitted += effect_by(1, shared=False)[0]
    for length in lengths:
        for shared in (True, False)[: min(series, 2)]:
            span = length // (_DAY_SLOTS if length == lengths[0] else _WEEK_SLOTS)
            effect = effect_by(length, shared, span)[0]
            held = effect[:FOLDS]
            agreement = (held * (sums - counts * fitted[:FOLDS])).sum(axis=(1, 2))
            size = (held**2 * counts).sum(axis=(1, 2))
            if size.sum() > 1e-6:
                weight = agreement.sum() / size.sum()
                error = np.std(agreement - weight * size, ddof=1) * FOLDS**0.5 / size.sum()
                if weight > max(4 * error, _LEAST_WEIGHT):
                    fitted, used = fitted + min(weight, 1) * effect, length
        # One sharp peak is too small a part of the whole cycle to pass that test.
        effect, rows = effect_by(length, shared=False)
        if (clear := np.abs(effect[-1]) * np.sqrt(rows[-1]) > _CLEAR).any():
            fitted, used = fitted + clear * effect, length
    return fitted, used


def fit_baselines(
    sums: SlotSums, rough: Baseline, sparse: Flags, cycle: Cycle, runs: Readings, folds: Integers
) -> tuple[Baseline, Matrix]:
    """The baseline of all rows, and the z-scores of `runs` under those without their fold."""
    levels, slots = sums.levels(cycle.lengths())
    series, width = rough.scale.shape
    spreads, z = np.ones((FOLDS + 1, cycle.slots, width)), np.empty((len(folds), width))
    places = [np.flatnonzero(folds == fold) for fold in range(FOLDS)]

    def held_out(scale: Matrix) -> Matrix:
        for level, spread, rows in zip(levels, spreads, places, strict=False):
            own = rough._replace(level=level, scale=scale, spread=spread)
            z[rows] = z_scores(own, take(runs, rows))
        return z

    rough = rough._replace(growth=_growth(runs, held_out(rough.scale), rough.scale))
    factors = np.where(sparse, 1, robust_scales(held_out(rough.scale), runs.series, series))
    scale = _usable(rough.scale * np.nan_to_num(factors, nan=1), levels[-1])
    if lengths := cycle.lengths(_TURNS_FOR_SPREAD):
        sizes, flat = np.abs(z * (rough.scale / scale)[runs.series]), np.zeros_like(folds)
        by_slot = SlotSums(cycle.standard(1, width))
        by_slot.add(runs._replace(values=padded(sizes), series=flat), folds)
        found, spread_slots = by_slot.levels(lengths)
        usual = means(np.minimum(sizes, CLIP), flat, 1)
        spreads = np.where(usual > 0.1, found[:, 0] / np.fmax(usual, 0.1), 1).clip(_LEAST_SPREAD)
        slots = max(slots, spread_slots)
    period = cycle.period * slots / cycle.slots
    level, spread = levels[-1, :, :slots], spreads[-1, :slots]
    return rough._replace(level=level, scale=scale, spread=spread, period=period), held_out(scale)


def _growth(runs: Readings, z: Matrix, scale: Matrix) -> Table:
    """`Baseline.growth`. The variance of a count is in proportion to its level.

    Few rows seldom tell that from a constant variance, so the two are mixed by their odds.
    """
    groups, (count, width) = runs.series, scale.shape
    values = runs.values[:, :width]
    is_count = ~((values < 0) | (values > np.floor(values))).any(axis=0)
    if not is_count.any():
        return np.empty((0, 0, 0))
    levels = np.where(np.abs(z) < FARTHEST, values, np.nan) - z * scale[groups]
    centres, z = np.fmax(means(levels, groups, count), LEAST_FACTOR), z.clip(-4, 4)
    ratios = np.maximum(levels / centres[groups], LEAST_FACTOR)
    constant, growing = (np.fmax(means(z**2 / by, groups, count), 1e-12) for by in (1, ratios))
    gains = np.log(constant / growing) - np.nan_to_num(means(np.log(ratios), groups, count))
    log_odds = _COUNT_ODDS + np.bincount(groups, minlength=count) @ gains / 2
    # A count that stays near its last value, as a stock or a meter does, is of another kind.
    shares = (1 + np.tanh(log_odds / 2)) / 2 * is_count * (likeness(z, groups, count) < 0.5)
    return np.stack([1 - shares, shares / centres], axis=1)
