"""The last step of a fit: profile the sampled rows, part by part, and judge each batch of them."""

from dataclasses import replace

import numpy as np

from fastanom.features.categories import Category
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.histograms import NEAR_ZERO, place_cuts
from fastanom.model.batches import Batches
from fastanom.model.drift import Excerpt, Profile
from fastanom.model.history import History
from fastanom.model.parts import Parts
from fastanom.model.scan import Scan
from fastanom.model.training import Prepared
from fastanom.stats.order import medians_of, sorted_columns

_CUTS, _ROWS_FOR_CUTS = 32, 2048
_FAR = 0.25  # of a column's range
_RUNS, _VALUES_IN_RUNS = 32, 2**17
_MOST_PARTS, _FEWEST_ROWS_OF_A_PART = 512, 50
_STRETCHES = 8  # A median that rises from each to the next does so by chance once in 40,320.
_DWELLS = 0.25  # If neighbours are equal this often, the column may be constant for a batch.


def profile_of(
    scan: Scan, prepared: Prepared, scores: Floats | None = None, limit: float = np.nan
) -> Profile:
    """`scores` are those that the sampled rows would get as new rows, or NaN."""
    clock, batches = scan.batches(prepared.sample.positions)
    names, profile = prepared.encoder.inputs.names, _with_cuts(scan, prepared, batches is not None)
    rows, stops, sizes = _cut_parts(batches, prepared, scan.rows)
    values = prepared.sample.values[rows]
    has_order = batches is not None or scan.plan.method.is_for_series
    of_rows = batches.of_rows[rows] if batches else np.zeros_like(rows)
    inertia, dwells = _likeness_of_neighbours(values, np.flatnonzero(np.diff(of_rows) <= 1))

    counts = profile.count(values, np.ones(len(rows)), stops)
    # Rows that are blank throughout were never sampled.
    empty = counts[:, : len(names)].sum(axis=2) * (1 / max(prepared.filled, NEAR_ZERO) - 1)
    counts[:, : len(names), -1] += empty
    total = counts.sum(axis=0)
    profile = replace(
        profile,
        counts=total[:, :-1].copy(),
        blank_shares=total[:, -1] / total.sum(axis=1),
        blank_rows=len(rows),
        inertia=inertia,
        free=np.union1d(profile.free, _trending(values, profile)) if has_order else profile.free,
    )

    flags = np.full(len(rows), np.nan) if scores is None else np.heaviside(scores[rows] - limit, 0)
    by_part = np.split(values, stops[:-1])
    parts = Parts.of(profile, by_part, counts, sizes, flags)
    ranges = parts.ranges(profile, has_order)
    history = History(ranges, limit, dwells, clock, batches and batches.volume())
    if batches:
        failures = dict(batches.unusual_sizes())
        for part in parts.suspects():
            batch, own = int(of_rows[stops[part] - max(len(by_part[part]), 1)]), by_part[part]
            ranges = parts.without(part).ranges(profile, has_order)
            others = replace(history, ranges=ranges, volume=batches.volume(without=batch))
            weights = np.full(len(own), sizes[part] / max(len(own), 1))
            excerpt = Excerpt(own, weights, times=np.full(len(own), np.nan))
            drift = replace(profile, history=others).reasons(excerpt, names).values()
            if why := next(
                iter(drift), others.why_many_flags(parts.flagged[part], parts.scored[part])
            ):
                failures.setdefault(batch, why)
        failed = {
            str(batches.labels[batch]): why.replace(
                f"earlier {batches.unit}", f"other {batches.unit}"
            )
            for batch, why in sorted(failures.items())
        }
        history = replace(history, failed=failed)
    return replace(profile, history=history)


def _with_cuts(scan: Scan, prepared: Prepared, has_batches: bool) -> Profile:
    """A profile that has its bins, but no counts yet."""
    encoder, sample, training, *_ = prepared
    inputs, width = encoder.inputs, sample.values.shape[1]
    # A label may only seem to be running because the table is sorted by it. If it has many
    # levels, the batches show how many new ones to expect.
    labels = [own for own in encoder.transforms if isinstance(own, Category)]
    levels = [own for own in labels if own.width or (has_batches and len(own.codes) > _CUTS)]
    if scan.groups:
        levels.append(Category.of(len(inputs.names), scan.groups.level_counts()))
    ordered, last = sorted_columns(sample.values[training.subsample(_ROWS_FOR_CUTS)])
    place_cuts(ordered, cuts := np.full((width, _CUTS), np.inf))
    # Further cuts set apart the negative values, and those well beyond all that were seen.
    low, high = ordered[:, 0], ordered[np.arange(width), last]
    with np.errstate(over="ignore", invalid="ignore"):
        far = np.where(low < high, [low - _FAR * (high - low), high + _FAR * (high - low)], np.inf)
    zero = np.where((far[0] < 0) & (far[1] > 0), -NEAR_ZERO, np.inf)
    cuts = np.sort(np.column_stack([cuts, *far, zero]))
    free = np.array([*encoder.running, *range(len(inputs.names), width)], np.int64)
    cuts[[*free, *(level.column for level in levels)]] = np.inf
    return Profile(cuts, cuts[:0], np.empty(0), 0, cuts[:0], levels, free, inputs.keys)


def _cut_parts(
    batches: Batches | None, prepared: Prepared, total: int
) -> tuple[Integers, Integers, Floats]:
    """The sampled rows in the order of their parts, where each part stops, and its input rows."""
    if batches is None or not (batches.of_rows >= 0).any():
        width = prepared.sample.values.shape[1]
        rows = prepared.training.subsample(max(_VALUES_IN_RUNS // width, _ROWS_FOR_CUTS))
        runs = min(max(len(rows) // _FEWEST_ROWS_OF_A_PART, 1), _RUNS)
        return rows, np.arange(1, runs + 1) * len(rows) // runs, np.full(runs, total / runs)
    rows = batches.of_rows.argsort(kind="stable")[np.count_nonzero(batches.of_rows < 0) :]
    sampled = np.bincount(batches.of_rows[rows], minlength=len(batches.sizes))
    least = max(len(rows) // _MOST_PARTS, _FEWEST_ROWS_OF_A_PART)
    # Small batches are joined: those that begin in one stretch of `least` rows form one part.
    stretches = np.minimum((sampled.cumsum() - sampled) // least, max(len(rows) // least - 1, 0))
    parts = np.unique(stretches, return_inverse=True)[1]
    stops = np.bincount(parts[batches.of_rows[rows]], minlength=parts[-1] + 1).cumsum()
    return rows, stops, np.bincount(parts, batches.sizes).astype(np.float64)


def _likeness_of_neighbours(values: Matrix, places: Integers) -> tuple[Matrix, Flags]:
    """`Profile.inertia`, which is a correlation here, and `History.dwells`.

    `places` are the rows whose next row belongs to the same batch, or to the next batch.
    """
    places = places[:: len(places) * values.shape[1] * 4 // _VALUES_IN_RUNS + 1]
    if len(places) < 2:
        return np.zeros((2, values.shape[1])), np.zeros(values.shape[1], np.bool_)
    one, following = values[places], values[places + 1]
    distant = np.roll(one, len(one) // 2, axis=0)
    median = medians_of(one[:: len(one) // 256 + 1])

    def changes(other: Matrix) -> Matrix:
        crosses = ((one > median) != (other > median)) | ((one < median) != (other < median))
        marks = [crosses, np.isnan(one) != np.isnan(other), (one < other) | (one > other)]
        return np.count_nonzero(marks, axis=1)

    near, far = changes(following), changes(distant)
    likeness = (1 - (near + 2 * np.sqrt(far)) / np.maximum(far, 1)).clip(0) * (far > 0)
    return likeness[:2], likeness[2] > _DWELLS


def _trending(values: Matrix, profile: Profile) -> Integers:
    """The numbers that rose or fell throughout, as a meter does. They will go on."""
    if len(values) < 2 * _STRETCHES:
        return np.empty(0, np.int64)
    stretches = np.array_split(values[:: len(values) // _ROWS_FOR_CUTS + 1], _STRETCHES)
    medians = np.array([medians_of(stretch) for stretch in stretches])
    trends = (medians[1:] > medians[:-1]).all(axis=0) | (medians[1:] < medians[:-1]).all(axis=0)
    return np.setdiff1d(np.flatnonzero(trends), [level.column for level in profile.levels])
