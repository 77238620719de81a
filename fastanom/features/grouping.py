"""Fitting the groups' baselines, as the last step of an encoder."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastanom.features.codes import CodeTable
from fastanom.features.encoder import Encoder
from fastanom.features.group_sample import GroupSample
from fastanom.features.groups import Baselines
from fastanom.features.inputs import NUMBER
from fastanom.features.shrinkage import Estimate, Prior, SortedColumn
from fastanom.features.skew import LogScale
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.groups import FARTHEST
from fastanom.threads import run_all

_ROWS_FOR_CORRELATION = 4096
_SIZE_CLASSES = np.array([0, 1, 3, 7, 15])  # the largest group in each, before that of all others
_GAUSSIAN_TAIL = 2.576  # 1% of Gaussian values lie further from their mean, in σ.


class _Column(NamedTuple):
    scale: LogScale | None
    prior: Prior
    groups: Estimate
    values: Floats  # of the training rows, on that scale
    others: Estimate  # for each of those rows, from the rest of its group


def with_baselines(
    encoder: Encoder, samples: GroupSample, read: Integers, rows: Matrix, prepare: bool, jobs: int
) -> tuple[Encoder, Matrix]:
    """The encoder with baselines, and the residuals that `rows` would have in a fit without them.

    `read` gives the samples' column for each input. The rows end with their groups' codes.
    """
    codes, sizes, sampled = samples.by_size()
    groups = CodeTable(codes).find(rows[:, -1].copy())
    groups[groups < 0] = len(codes)  # One more group, with no rows, stands for any other.
    sizes, places = np.append(sizes, 0), encoder.inputs.places_of(NUMBER)
    transforms = {transform.column: transform for transform in encoder.transforms}

    def survey(place: int) -> _Column:
        ordered, values = SortedColumn(sampled[:, read[place]], sizes), rows[:, place]
        prior, scale = Prior.of(own := ordered.estimate(slice(None)), 1), None
        if place in transforms or (prepare and prior.slope > 0.5 and np.mean(values < 0) < 0.05):
            scale = LogScale(place, _unit(values))
            ordered.values, values = (
                scale.encode(v, False)[0][0] for v in (ordered.values, values)
            )
            prior = Prior.of(own := ordered.estimate(slice(None)), 0)
        return _Column(scale, prior, own, values, ordered.estimate(groups, values))

    columns = run_all(survey, places, jobs)
    table = np.empty((len(sizes), 2 * len(places)))
    residuals, leeways = np.empty((len(rows), len(places))), _leeways(columns)

    def shrink(at: int) -> None:
        _, prior, own, values, others = columns[at]
        table[:, 2 * at], table[:, 2 * at + 1] = prior.baseline(own, leeways[at])
        centres, spreads = prior.baseline(others, leeways[at])
        with np.errstate(over="ignore"):
            residuals[:, at] = ((values - centres) / spreads).clip(-FARTHEST, FARTHEST)

    run_all(shrink, range(len(places)), jobs)
    factors = _tightening(residuals, sizes[groups] - 1)
    table[:, 1::2] *= factors[_SIZE_CLASSES.searchsorted(sizes), None]
    residuals /= factors[_SIZE_CLASSES.searchsorted(sizes[groups] - 1), None]
    transforms |= {column.scale.column: column.scale for column in columns if column.scale}
    baselines = Baselines(np.array(places, np.int64), codes, table)
    in_order = [transforms[place] for place in sorted(transforms)]
    return replace(encoder, transforms=in_order, baselines=baselines), residuals


def _unit(values: Floats) -> float:
    """Where the logarithm sets in: far down, so that it keeps ratios, unless that would put
    ordinary zeros and refunds far from the other values.
    """
    if not len(positive := values[values > 0]):
        return 1.0
    if np.mean(values <= 0) > 0.001:
        return float(np.quantile(positive, 0.5, method="lower"))
    return max(float(np.quantile(positive, 0.01, method="lower")) / 100, 1 / FARTHEST)


def _leeways(columns: list[_Column]) -> Floats:
    """For each amount on a log scale: up to 1, as another one explains more of its variance.

    Such amounts keep a ratio, as a value and its quantity do. Dividing them by unequal spreads
    would make ordinary rows seem to break it, so their spreads stay near the usual ones.
    """
    leeways = np.zeros(len(columns))
    if len(logged := [at for at, column in enumerate(columns) if column.scale]) > 1:
        some = slice(None, None, -(-len(columns[0].values) // _ROWS_FOR_CORRELATION))
        gaps = np.array([(c.values - c.others.median)[some] for c in columns if c.scale])
        gaps = np.nan_to_num(gaps[:, columns[logged[0]].others.count[some] > 0])
        gaps = gaps.clip(-(most := 3 * np.abs(gaps).mean(axis=1, keepdims=True)), most)
        gaps /= np.linalg.norm(gaps, axis=1, keepdims=True).clip(1 / FARTHEST)
        leeways[logged] = np.square(gaps @ gaps.T - np.eye(len(gaps))).max(axis=1)
    return np.minimum(1.5 * leeways, 1)


def _tightening(residuals: Matrix, sizes: Integers) -> Floats:
    """The spreads of small groups err on the wide side. This says by how much, for each class.

    A factor is never above 1, as anomalies among the rows could be what raises it.
    """
    factors, classes = np.ones(len(_SIZE_CLASSES) + 1), _SIZE_CLASSES.searchsorted(sizes)
    for at in range(len(_SIZE_CLASSES)):
        own = np.abs(residuals[classes == at])
        if len(varied := own[own > 0]):
            ratio = np.clip(np.quantile(varied, 0.99) / _GAUSSIAN_TAIL, 0.5, 1)
            factors[at] = ratio ** (len(own) / (len(own) + 200))
    return factors
