"""The minimum covariance determinant, by FastMCD (Rousseeuw and Van Driessen, 1999).

The columns must have been screened, so that none is constant or dependent.
"""

import math
from typing import NamedTuple

import numpy as np

from fastanom import progress
from fastanom.io.blocks import matrix_block
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels import concentration, mahalanobis
from fastanom.kernels.arrays import Array2D, Flags, Floats, Matrix
from fastanom.kernels.concentration import Regularizer
from fastanom.kernels.mahalanobis import Factor
from fastanom.methods.hotelling.ellipsoid import Ellipsoid
from fastanom.stats.concentration import unset_factor
from fastanom.stats.distributions import chi2_quantile, chi2_tail
from fastanom.stats.moments import Moments
from fastanom.stats.sample import among_lowest
from fastanom.threads import ordered_map, spans

_RANDOM_STARTS_FROM = 0.25  # With less trimmed, the start from all the rows is as good.
_REWEIGHTED_SHARE = 0.975
_MAX_STEPS = 100
_STARTS, _GROUPS, _CANDIDATES = 500, 5, 10  # as in the paper
_STAGE = "Trimming"

Supports = Array2D[np.bool_]


class McdFit(NamedTuple):
    """A mean and a covariance, and the rows that they come from."""

    factor: Factor
    covariance: Matrix
    log_determinant: float
    support: Flags
    consistency: float  # the factor that the support's own covariance was multiplied by


def fast_mcd(
    values: Matrix, trim: float, start: Ellipsoid, floor: Floats, seed: int, jobs: int
) -> McdFit:
    """Fit the best 1 - `trim` of the rows. No variance falls below its `floor`."""
    rows, width = values.shape
    size = max(math.ceil((1 - trim) * rows - 1e-9), math.ceil((rows + width + 1) / 2))
    regularizer = Regularizer(consistency_factor(size / rows, width), floor, 1 / start.precision)
    steps = _Concentration(regularizer, jobs)
    if trim < _RANDOM_STARTS_FROM:
        return steps.c_steps(values, size, start.factor)
    best = steps.c_steps(values, size, steps.best_start(values, size / rows, seed))
    support = steps.distances(values, best.factor) <= chi2_quantile(width, 1 - _REWEIGHTED_SHARE)
    reweighted = regularizer._replace(consistency=consistency_factor(_REWEIGHTED_SHARE, width))
    return _Concentration(reweighted, jobs).estimate(moments_of(values, support, jobs), support)


def consistency_factor(share: float, width: int) -> float:
    """The factor from the covariance of the central `share` of Gaussian rows to that of all."""
    if share >= 1:
        return 1.0
    return share / (1 - chi2_tail(width + 2, chi2_quantile(width, 1 - share)))


def moments_of(values: Matrix, support: Flags, jobs: int) -> Moments:
    def of_chunk(chunk: Chunk) -> Moments:
        return Moments.of_block(chunk.block, support[chunk.start :][: chunk.block.rows])

    total = Moments()
    for part in Rows.of(values, jobs).map(of_chunk, _STAGE):
        total.merge(part)
    return total


class _Concentration(NamedTuple):
    """A C-step refits on the rows nearest to the last fit, which lowers the determinant."""

    regularizer: Regularizer
    jobs: int

    def estimate(self, moments: Moments, support: Flags) -> McdFit:
        factor, covariance = unset_factor(moments.mean), moments.covariance
        log_determinant = concentration.factor_regularized(covariance, self.regularizer, factor)
        return McdFit(factor, covariance, log_determinant, support, self.regularizer.consistency)

    def distances(self, values: Matrix, factor: Factor) -> Floats:
        rows = Rows.of(values, self.jobs)
        return rows.fill(lambda block, out: mahalanobis.score(block, factor, out), _STAGE)

    def c_steps(self, values: Matrix, size: int, start: Factor) -> McdFit:
        """Refit on the `size` nearest rows until they settle. Each step runs on all threads."""
        best = McdFit(start, np.empty((0, 0)), np.inf, np.empty(0, np.bool_), 1.0)
        for _ in range(_MAX_STEPS):
            support = among_lowest(self.distances(values, best.factor), size)
            if np.array_equal(support, best.support):
                break
            step = self.estimate(moments_of(values, support, self.jobs), support)
            if step.log_determinant >= best.log_determinant:  # Ties and the floors could cycle.
                break
            best = step
        return best

    def best_start(self, values: Matrix, share: float, seed: int) -> Factor:
        """Try many random starts on small groups of rows, and the best ones on more and more."""
        rng, (total, width) = np.random.default_rng(seed), values.shape
        group = max(300, 5 * width)
        values = values[rng.choice(total, min(total, 3 * _GROUPS * group), replace=False)]
        groups = min(_GROUPS, max(len(values) // group, 1))
        merged = values[: _GROUPS * group]
        found = []
        for rows in np.array_split(np.arange(len(merged)), groups):
            starts = rng.permuted(np.tile(rows - rows[0] <= width, (_STARTS // groups, 1)), axis=1)
            best = self.select_candidates(merged[rows], share, starts, steps=2)
            found.append(np.pad(best, ((0, 0), (rows[0], len(merged) - 1 - rows[-1]))))
        candidates = self.select_candidates(merged, share, np.concatenate(found), steps=2)
        candidates = np.pad(candidates, ((0, 0), (0, len(values) - len(merged))))
        if len(values) < total:  # The winner goes on with all rows, so a few steps decide it.
            candidates = self.select_candidates(values, share, candidates, steps=6)[:2]
        support = self.select_candidates(values, share, candidates, _MAX_STEPS)[0]
        return self.estimate(moments_of(values, support, self.jobs), support).factor

    def select_candidates(
        self, values: Matrix, share: float, supports: Supports, steps: int
    ) -> Supports:
        """The supports with the least determinants after some C-steps, the best first."""
        block, width = matrix_block(values), values.shape[1]
        size, objective = round(share * len(values)), np.empty(len(supports))
        at_once = min(max(2**31 // (values.size * width), 1), steps)  # so that Ctrl-C works soon

        def work(span: tuple[int, int]) -> int:
            part, room = slice(*span), (unset_factor(np.empty(width)), np.empty((width, width)))
            concentration.c_steps(
                block, size, at_once, self.regularizer, *room, supports[part], objective[part]
            )
            return span[1]

        batch = min(max(2**26 // (values.size * width * at_once), 1), 25)
        for _ in range(0, steps, at_once):
            for done in ordered_map(work, spans(len(supports), batch), self.jobs):
                progress.report(_STAGE, done, len(supports))
        return supports[np.argsort(objective, kind="stable")[:_CANDIDATES]]
