"""Three rules that judge each column alone, as one model: a middle and a scale for each column."""

import math
from typing import NamedTuple

import numpy as np

from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.columns import univariate
from fastanom.kernels.columns.univariate import Ruler
from fastanom.kernels.tiles import LARGEST, Block
from fastanom.stats.columns.moments import ColumnMoments
from fastanom.stats.columns.quantiles import Answers

Z_LIMIT, MODIFIED_Z_LIMIT, TUKEY_LIMIT = 3.0, 3.5, 1.5

# A Gaussian's MAD in standard deviations, and its standard deviation in mean absolute deviations.
_MAD_PER_STD = 0.6745
_STD_PER_MEAN_DEVIATION = 1.253314


def bounds(ruler: Ruler, limit: float) -> tuple[Floats, Floats]:
    """The values, for each column, below and above which a score exceeds `limit`."""
    low, high, scale = ruler
    with np.errstate(over="ignore"):
        reach = np.where((scale == 0) & (limit >= univariate.CHANGED), np.inf, limit * scale)
        return low - reach, high + reach


def cuts(ruler: Ruler, limit: float) -> Matrix:
    """For each column, the least float that is not flagged, and the first flagged one above it."""
    found = np.empty((2, len(ruler.scale)))
    univariate.least_above(ruler, math.nextafter(-limit, -math.inf), found[0])
    univariate.least_above(ruler, limit, found[1])
    return found.T


class Robust(NamedTuple):
    """A ruler from quantiles. Where ties leave it no scale, the mean deviation stands in."""

    ruler: Ruler
    per_mean_deviation: float

    @property
    def tied(self) -> np.typing.NDArray[np.bool_]:
        return self.ruler.scale == 0

    def completed(self, mean_deviation: Floats) -> Ruler:
        with np.errstate(over="ignore"):
            scale = np.where(self.tied, self.per_mean_deviation * mean_deviation, self.ruler.scale)
        return self.ruler._replace(scale=np.minimum(scale, LARGEST))


def z_score(moments: ColumnMoments) -> Ruler:
    return Ruler(moments.mean, moments.mean, moments.std)


def modified_z_score(found: Answers) -> Robust:
    with np.errstate(over="ignore"):
        ruler = Ruler(found.median, found.median, found.mad / _MAD_PER_STD)
    return Robust(ruler, _STD_PER_MEAN_DEVIATION)


def tukey(found: Answers) -> Robust:
    q1, q3 = found.quantiles[:2]
    with np.errstate(over="ignore"):
        return Robust(Ruler(q1, q3, q3 - q1), 2 * _MAD_PER_STD * _STD_PER_MEAN_DEVIATION)


def mean_deviation(rows: Rows, moments: ColumnMoments, median: Floats, *rules: Robust) -> Floats:
    """The mean absolute deviation from the median, of the columns that a rule needs it for."""
    tied = np.any([rule.tied for rule in rules], axis=0)
    columns = np.flatnonzero(tied & (moments.low < moments.high))
    out = np.zeros(len(median))
    if len(columns):
        shares = Ruler(median[columns], median[columns], moments.count[columns].astype(np.float64))

        def work(chunk: Chunk) -> Floats:
            return tally(chunk.block, shares, np.inf)[1]

        some = rows._replace(names=[rows.names[column] for column in columns.tolist()])
        out[columns] = sum(some.map(work, "Measuring ties"))
    return out


def tally(block: Block, ruler: Ruler, limit: float) -> tuple[Integers, Floats]:
    """For each column, the count of scores above `limit`, and the sum of the finite scores."""
    flagged, totals = np.zeros(len(ruler.scale), np.int64), np.zeros(len(ruler.scale))
    univariate.tally(block, ruler, limit, flagged, totals)
    return flagged, totals
