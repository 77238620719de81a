"""Learning the views of each column: its value, its normal score and its rarity."""

import math
from statistics import NormalDist

import numpy as np

from fastanom.io.blocks import matrix_block
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.auto import views as kernels
from fastanom.kernels.auto.views import EDGE, Features, Singles, Views
from fastanom.kernels.tiles import LARGEST, Block
from fastanom.stats.trees import offsets

FEWEST_ROWS = 3  # No knot, common value or centre in a model stands for fewer training rows.

_NORMAL = NormalDist()
_CHANGE = 1e9  # A constant column is 1 away once it changes by a billionth of its size.
_MOST_COMMON, _LEAST_COMMON_SHARE = 8, 0.005
_RARITY_WEIGHT = 1.2


def learn_views(rows: Matrix, sample: Matrix, knots: int) -> tuple[Views, Features]:
    """The views, and the features of `rows`. Each of the three views has a variance of about 1.

    `sample` holds `rows` and perhaps more, which tell a rare value from one that never occurs.
    """
    count, width = rows.shape
    ordered = np.ascontiguousarray(rows.T)
    ordered.sort()
    centre = ordered[:, count // 2].copy()
    with np.errstate(over="ignore"):
        gaps = ordered - centre[:, None]
        scale = _scales(gaps, centre, sample)
        z = (gaps * scale[:, None]).clip(-EDGE, EDGE).astype(np.float32)
    shares = [_NORMAL.cdf(score) for score in np.linspace(-3, 3, knots)]
    inset = min(FEWEST_ROWS - 1, (count - 1) // 2)
    ranks = (count * np.array(shares)).astype(int).clip(inset, count - 1 - inset)
    places, scores, common, rarities = zip(*(_describe(own, ranks) for own in z), strict=True)
    # Dividing by the range suits a bounded column, and by the deviation a heavy tail.
    spread = np.sqrt(z.std(axis=1, dtype=float) * (z[:, -1] - z[:, 0]))
    views = Views(
        centre,
        scale,
        np.divide(1, spread, out=np.ones(width), where=spread > 0).astype(np.float32),
        offsets(np.array([*map(len, places)])),
        np.concatenate(places),
        np.concatenate(scores, dtype=np.float32),
        offsets(np.array([*map(len, common)])),
        np.concatenate(common),
        np.concatenate(rarities, dtype=np.float32),
    )
    features = features_of(views, matrix_block(rows))
    parts = np.split(features, [width, 2 * width, 3 * width], axis=1)[1:]
    # The floor keeps one column with common values from making up a whole view.
    floors, weights = (1e-9, 1e-9, 0.4 * width), (1, 1, _RARITY_WEIGHT)
    stored = views.slope, views.normal_scores, views.rarities
    for part, floor, weight, own in zip(parts, floors, weights, stored, strict=True):
        factor = weight / math.sqrt(part.var(axis=0).sum() + floor)
        part *= factor
        own *= factor
    return views, features


def features_of(views: Views, block: Block) -> Features:
    features = np.empty((block.rows, len(views.centre) + len(owners_of(views))), np.float32)
    kernels.place(block, views, features)
    return features


def owners_of(views: Views) -> Integers:
    """The column of each feature of the three views."""
    columns = np.arange(len(views.centre))
    return np.concatenate([columns, columns, columns[np.diff(views.first_common) > 0]])


def select_views(views: Views, chosen: Flags) -> Views:
    """The views of some columns."""
    knots, common = np.diff(views.first_knot), np.diff(views.first_common)
    return Views(
        views.centre[chosen],
        views.scale[chosen],
        views.slope[chosen],
        offsets(knots[chosen]),
        views.knots[chosen.repeat(knots)],
        views.normal_scores[chosen.repeat(knots)],
        offsets(common[chosen]),
        views.common[chosen.repeat(common)],
        views.rarities[chosen.repeat(common)],
    )


def check_views(views: Views, width: int) -> None:
    expect(len(views.centre) == len(views.scale) == len(views.slope) == width, "a view is amiss")
    for first, least, *lists in (
        (views.first_knot, 1, views.knots, views.normal_scores),
        (views.first_common, 0, views.common, views.rarities),
    ):
        counted = len(first) == width + 1 and first[0] == 0 and (np.diff(first) >= least).all()
        expect(counted and all(len(own) == first[-1] for own in lists), "a view is misshapen")
    expect(all(np.isfinite(own).all() for own in views), "a view is not finite")


def _scales(gaps: Matrix, centre: Floats, sample: Matrix) -> Floats:
    """1 over each column's median gap from its centre, among the values that have a gap."""
    sizes = np.sort(np.abs(gaps))
    ties = np.count_nonzero(sizes == 0, axis=1)
    typical = sizes[np.arange(len(sizes)), (ties + sizes.shape[1] - 1) // 2]
    for column in np.flatnonzero(typical == 0):
        others = np.abs(sample[:, column] - centre[column])
        change = max(abs(centre[column]), 1e-30) / _CHANGE
        typical[column] = np.median(others[others > 0]) if others.any() else change
    return 1 / typical.clip(1 / LARGEST * 4, LARGEST)


def _describe(ordered: Singles, ranks: Integers) -> tuple[Singles, Floats, Singles, Floats]:
    """One column's knots and their normal scores, and its common values and their rarities."""
    count = len(ordered)
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > 1e-30)  # of runs of equal values
    sizes = np.diff(starts, append=count)
    runs = starts.searchsorted(ranks, "right") - 1
    # Where the outermost knots fall on a heap of equal values, the values beyond get one too.
    below, above = starts[runs[0]], count - starts[runs[-1]] - sizes[runs[-1]]
    beyond = [below // 2] * int(sizes[runs[0]] > below)
    beyond += [count - 1 - above // 2] * int(sizes[runs[-1]] > above)
    runs = np.array(sorted({*runs, *starts.searchsorted(beyond, "right") - 1}))
    scores = [*map(_NORMAL.inv_cdf, ((starts[runs] + sizes[runs] / 2) / count).tolist())]

    least = max(_LEAST_COMMON_SHARE * count, FEWEST_ROWS - 1)
    common = np.flatnonzero((sizes > least) & (sizes < count))
    common = common[np.argsort(-sizes[common], kind="stable")[:_MOST_COMMON]]
    # An uncommon value is taken to be as rare as the commonest that has no place in the list.
    others = max(np.delete(sizes, common).max(initial=0), least)
    rarities = np.sqrt(-2 * np.log(np.append(sizes[common], min(others, count)) / count))
    return (
        ordered[starts[runs]],
        np.array(scores),
        ordered[starts[common]],
        rarities[:-1] - rarities[-1],
    )
