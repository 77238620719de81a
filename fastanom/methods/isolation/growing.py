"""Grow the trees of an Isolation Forest on all threads."""

import math
from typing import NamedTuple

import numpy as np

from fastanom import progress
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.forests import isolation_growth
from fastanom.kernels.forests.isolation_growth import Grown, GrowthScratch, Recipe
from fastanom.kernels.forests.trees import Trees
from fastanom.stats.trees import PlainTrees, offsets, pack_trees
from fastanom.threads import ordered_map, spans

_ROWS_PER_CALL = 2**14


def average_lengths(most: int) -> Floats:
    """Return c(0) to c(most), where c(n) = 2H(n) - 2 is the mean path length among n rows."""
    return np.append([0.0, 0.0], np.cumsum(2 / np.arange(2, most + 1)))


class Growth(NamedTuple):
    trees: Trees
    lengths: Floats  # of the path to each node
    detours: Floats  # what leaving each row out adds to its paths, if that was asked for


def grow_trees(values: Matrix, recipe: Recipe, count: int, jobs: int, leave_out: bool) -> Growth:
    """Grow `count` trees on finite values. The result does not depend on `jobs`."""
    (rows, width), size = values.shape, recipe.average_lengths.size - 1
    step = math.ceil(count / math.ceil(count * size / _ROWS_PER_CALL))
    detours = np.zeros(rows * leave_out)

    def grow(span: tuple[int, int]) -> Grown:
        first, trees = span[0], span[1] - span[0]
        taken, pending = np.zeros(rows, np.bool_), np.empty((64, 4), np.int64)
        scratch = GrowthScratch(
            taken, recipe.columns.copy(), np.empty(size, np.int64), np.empty(size), pending
        )
        (column, child), (cut, lengths) = (
            np.empty((2, trees * 2 * size), kind) for kind in (np.int32, np.float64)
        )
        out = Grown(np.empty(trees, np.int64), column, cut, child, lengths, np.zeros(detours.size))
        isolation_growth.grow(values, recipe, first, scratch, out)
        return out

    groups = []
    for group in ordered_map(grow, spans(count, step), jobs):
        groups.append([group.sizes, *(part[: group.sizes.sum()].copy() for part in group[1:5])])
        detours += group.detours
        progress.report("Growing trees", min(len(groups) * step, count), count)
    sizes, column, cut, child, lengths = map(np.concatenate, zip(*groups, strict=True))
    trees = pack_trees(PlainTrees(offsets(sizes), column, cut, child), width)
    return Growth(trees, lengths, detours)
