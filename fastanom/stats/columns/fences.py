"""Three rules that judge each column alone, as one model: a middle and a scale for each column."""

import math
from typing import NamedTuple

import numpy as np

from fastanom.io.model_file import expect
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.columns import univariate
from fastanom.kernels.columns.univariate import Ruler
from fastanom.kernels.tiles import LARGEST, Block
from fastanom.stats.columns.moments import ColumnMoments
from fastanom.stats.columns.quantiles import Answers

Z_LIMIT, MODIFIED_Z_LIMIT, TUKEY_LIMIT = 3.0, 3.5, 1.5

# Of a Gaussian: its MAD in standard deviations, and that in mean absolute deviations.
_MAD_PER_STD = 0.6745
_STD_PER_MEAN_DEVIATION = 1.253314


class Fences(NamedTuple):
    ruler: Ruler

    def check(self, width: int) -> None:
        low, high, scale = self.ruler
        expect(low.size == high.size == scale.size == width, "it does not match its columns")
        expect(np.isfinite(self.ruler).all(), "it holds a figure that is not finite")
        expect((low <= high).all() and (scale >= 0).all(), "its fences are inside out")

    def bounds(self, limit: float) -> tuple[Floats, Floats]:
        """The values, for each column, below and above which a score exceeds `limit`."""
        low, high, scale = self.ruler
        with np.errstate(over="ignore"):
            reach = np.where((scale == 0) & (limit >= univariate.CHANGED), np.inf, limit * scale)
            return low - reach, high + reach

    def cuts(self, limit: float) -> Matrix:
        """Columns × 2, exactly: the least value that is not flagged, and the next that is."""
        cuts = np.empty((2, len(self.ruler.scale)))
        univariate.least_above(self.ruler, math.nextafter(-limit, -math.inf), cuts[0])
        univariate.least_above(self.ruler, limit, cuts[1])
        return cuts.T

    def count_flags(self, block: Block, limit: float) -> Integers:
        return _tally(block, self.ruler, limit)[0]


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
            return _tally(chunk.block, shares, np.inf)[1]

        some = rows._replace(names=[rows.names[column] for column in columns.tolist()])
        out[columns] = sum(some.map(work, "Measuring ties"))
    return out


def _tally(block: Block, ruler: Ruler, limit: float) -> tuple[Integers, Floats]:
    flagged, totals = np.zeros(len(ruler.scale), np.int64), np.zeros(len(ruler.scale))
    univariate.tally(block, ruler, limit, flagged, totals)
    return flagged, totals
