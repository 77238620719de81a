"""Fitting the groups' baselines, as the last step of an encoder."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.errors import TooFewRowsError, listing
from fastanom.features.codes import CodeTable
from fastanom.features.encoder import Encoder
from fastanom.features.group_sample import GroupSample
from fastanom.features.groups import Baselines
from fastanom.features.marginal import Marginal
from fastanom.features.quantities import Quantity
from fastanom.features.shrinkage import Estimate, Prior, SortedColumn
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.groups import FARTHEST
from fastanom.threads import run_all

_FEWEST_ROWS, _MOST_ROWS, _MOST_CORRELATED = 30, 8192, 256  # for figures of many groups together
_RELATED, _CLOSELY_RELATED = 0.7, 0.9  # correlations of two amounts that keep a ratio
_WIDE = 0.3  # as the spread of a logarithm
_SIZE_CLASSES = np.array([2, 4, 7, 15])  # the largest group in each, before that of all others
_GAUSSIAN_MEDIAN, _GAUSSIAN_TAIL = 0.674, 2.576  # 50% and 1% of values lie beyond so many σ.


class _Column(NamedTuple):
    sampled: Floats  # the groups' samples, one after the other
    values: Floats  # of the training rows
    groups: Estimate
    others: Estimate  # for each training row, from the rest of its group
    quantity: Quantity  # whose scale all these are on


def with_baselines(
    encoder: Encoder,
    samples: GroupSample,
    read: Integers,
    rows: Matrix,
    prepare: bool,
    jointly: bool,
    jobs: int,
) -> tuple[Encoder, Matrix]:
    """The encoder with baselines, and the residuals that `rows` would have in a fit without them.

    `read` gives the samples' column for each input. The rows end with their groups' codes.
    `jointly` says that the method judges the columns together.
    """
    codes, sizes, stored = samples.by_size()
    if not len(codes):
        raise TooFewRowsError(f"No row has a value in {listing(encoder.inputs.keys)} to group by.")
    groups = CodeTable(codes).find(rows[:, -1].copy())
    groups[groups < 0] = len(codes)  # One more group, with no rows, stands for any other.
    sizes, places = np.append(sizes, 0), [own.column for own in encoder.quantities]

    def survey(sampled: Floats, values: Floats, quantity: Quantity) -> _Column:
        ordered = SortedColumn(sampled, sizes)
        own, others = ordered.estimate(slice(None)), ordered.estimate(groups, values)
        return _Column(sampled, values, own, others, quantity)

    def on_scale(quantity: Quantity, unit: float) -> _Column:
        scaled, place = replace(quantity, unit=unit), quantity.column
        both = stored[:, read[place]], rows[:, place]
        sampled, values = (scaled.encode(own)[0][0] for own in both)
        return survey(sampled, values, scaled)

    def logged(at: int) -> _Column:
        return on_scale(columns[at].quantity, _unit(columns[at].values))

    columns = run_all(lambda quantity: on_scale(quantity, 0.0), encoder.quantities, jobs)
    usual = np.empty((len(sizes), 2 * len(places)))
    for at, column in enumerate(columns):
        usual[:, 2 * at], usual[:, 2 * at + 1] = column.groups.least, column.groups.most
    amounts = [
        at
        for at, c in enumerate(columns)
        if prepare and not c.quantity.dawn and np.mean(c.values < 0) < 0.05
    ]
    logs = dict(zip(amounts, run_all(logged, amounts, jobs), strict=True))
    skewed = [bool(own.unit) for own in encoder.quantities]
    chosen = {at for at in amounts if skewed[at] or _is_proportional(columns[at])}
    # A ratio shows only where both of its amounts are on a log scale.
    wide = {at: logs[at] for at in amounts if _varies_by_factors(logs[at])}
    chosen |= {*_partners(wide, _CLOSELY_RELATED)}
    chosen |= {at for at, partner in _partners(logs, _RELATED).items() if partner in chosen}
    columns = [logs[at] if at in chosen else column for at, column in enumerate(columns)]
    partners = _partners({at: logs[at] for at in sorted(chosen)}, _RELATED)
    table = np.empty((len(sizes), 2 * len(places)))
    residuals, pooled = (np.empty((len(own), len(places))) for own in (rows, _some(rows)))

    def shrink(at: int) -> None:
        sampled, values, own, others, quantity = columns[at]
        if related := at in partners:
            # The ratio of two medians is a poor stand-in for the median of the ratios.
            theirs = columns[partners[at]]
            with np.errstate(invalid="ignore"):
                total = survey(sampled + theirs.sampled, values + theirs.values, quantity)
                ratio = survey(sampled - theirs.sampled, values - theirs.values, quantity)
            own = own.centred_by(total.groups, ratio.groups)
            others = others.centred_by(total.others, ratio.others)
        prior = Prior.of(own, most_slope=not quantity.unit)
        table[:, 2 * at], table[:, 2 * at + 1] = prior.baseline(own, related)
        centres, spreads = prior.baseline(others, related)
        with np.errstate(over="ignore"):
            # The prior has not seen the rows without a key, which may be unlike all groups.
            lone = (np.abs(values - centres) / spreads)[(others.size == 0) & ~np.isnan(values)]
            if len(lone) >= _FEWEST_ROWS:
                widening = np.clip(np.median(lone) / _GAUSSIAN_MEDIAN, 1, FARTHEST)
                table[-1, 2 * at + 1] *= widening
                spreads[others.size == 0] *= widening
            residuals[:, at] = ((values - centres) / spreads).clip(-FARTHEST, FARTHEST)
            pooled[:, at] = (_some(values) - table[-1, 2 * at]) / table[-1, 2 * at + 1]

    run_all(shrink, range(len(places)), jobs)
    classes = _SIZE_CLASSES.searchsorted(sizes)[groups]
    factors = _tightening(residuals, classes)
    if jointly:
        factors = np.maximum(factors, _blurring(residuals, classes, pooled))
    table[:, 1::2] *= factors[_SIZE_CLASSES.searchsorted(sizes), None]
    residuals /= factors[classes, None]
    scaled = {column.quantity.column: column.quantity for column in columns}
    described = [scaled.get(own.column, own) for own in encoder.columns]
    marginals = [Marginal.of(np.sort(own[~np.isnan(own)])) for own in _some(residuals).T]
    baselines = Baselines(np.array(places, np.int64), codes, table, usual, marginals)
    return replace(encoder, columns=described, baselines=baselines), residuals


def _is_proportional(column: _Column) -> bool:
    """Whether the spread within a group grows with its level, so that groups differ by a factor."""
    return Prior.of(column.groups, most_slope=1).slope > 0.5


def _varies_by_factors(logs: _Column) -> bool:
    """Whether an amount is always positive, and its groups span a factor of two or more."""
    spreads = _some(logs.others.spread[logs.others.size > 3])
    return bool(len(spreads) and np.median(spreads) > _WIDE and not (logs.values <= 0).any())


def _unit(values: Floats) -> float:
    """Where the logarithm sets in. A small unit keeps ratios, but makes zeros and refunds odd."""
    if not len(positive := values[values > 0]):
        return 1.0
    if np.mean(values <= 0) > 0.001:
        return float(np.quantile(positive, 0.5, method="lower"))
    return max(float(np.quantile(positive, 0.01, method="lower")) / 100, 1 / FARTHEST)


def _partners(logs: dict[int, _Column], least: float) -> dict[int, int]:
    """For each of these amounts that rises with another, as a value with its quantity: that one."""
    if len(logged := [*logs]) < 2:
        return {}
    rows = _some(np.flatnonzero(logs[logged[0]].others.size))
    gaps = np.nan_to_num([(own.values - own.others.median)[rows] for own in logs.values()])
    most = 3 * np.abs(gaps).sum(axis=1, keepdims=True) / max(len(rows), 1)
    gaps = gaps.clip(-most, most)  # so that a few anomalies cannot make or break a relation
    gaps /= np.linalg.norm(gaps, axis=1, keepdims=True).clip(1 / FARTHEST)
    correlations = zip(logged, gaps @ gaps.T - np.eye(len(gaps)), strict=True)
    return {at: logged[own.argmax()] for at, own in correlations if own.max() > least}


def _tightening(residuals: Matrix, classes: Integers) -> Floats:
    """A factor for each size class that narrows its spreads, as small groups overstate them.

    A factor is never above 1, as anomalies among the rows could be what raises it.
    """
    factors = np.ones(len(_SIZE_CLASSES) + 1)
    for at in range(len(_SIZE_CLASSES)):
        own = np.abs(_some(residuals[classes == at]))
        if len(varied := own[own > 0]):
            ratio = np.clip(np.quantile(varied, 0.99) / _GAUSSIAN_TAIL, 0.5, 1)
            factors[at] = ratio ** (len(own) / (len(own) + 200))
    return factors


def _blurring(residuals: Matrix, classes: Integers, pooled: Matrix) -> Floats:
    """A rough baseline blurs how columns move together. This is how far out that puts each class.

    Distances are Mahalanobis's, as multiples of those in large groups. `pooled` are the residuals
    of some rows as if their groups were new, for where too few really are.
    """
    usual = np.nan_to_num(_some(residuals[classes >= np.median(classes)])).clip(-3, 3)
    usual = usual[:, : min(len(usual) // 10, _MOST_CORRELATED)]
    covariance = usual.T @ usual / len(usual)
    precision = np.linalg.inv(covariance + 1e-3 * np.diag(covariance.diagonal().clip(0.1)))

    def distance(rows: Matrix) -> float:
        rows = np.nan_to_num(rows[:, : len(precision)]).clip(-3, 3)
        return math.sqrt(np.quantile((rows @ precision * rows).sum(axis=1), 0.95) + 0.1)

    parts = [_some(residuals[classes == at]) for at in range(len(_SIZE_CLASSES))]
    parts[0] = parts[0] if len(parts[0]) >= _FEWEST_ROWS else pooled
    distances = np.zeros(len(parts) + 1)
    for at in reversed(range(len(parts))):
        # A class with too few rows to tell is blurred at least as much as the next larger one.
        distances[at] = distance(parts[at]) if len(parts[at]) >= _FEWEST_ROWS else distances[at + 1]
    return distances / distance(usual)


def _some(rows: NDArray[Any]) -> NDArray[Any]:
    return rows[:: len(rows) // _MOST_ROWS + 1]
