"""The search for the rows whose covariance has the least determinant."""

from typing import NamedTuple

import numpy as np

from fastanom import progress
from fastanom.io.blocks import matrix_block
from fastanom.io.rows import Rows
from fastanom.kernels import concentration
from fastanom.kernels.arrays import Array2D, Flags, Floats, Matrix
from fastanom.kernels.concentration import Guard
from fastanom.methods.ellipsoid import Ellipsoid
from fastanom.stats.moments import Moments
from fastanom.stats.sample import among_lowest
from fastanom.threads import ordered_map, spans

_MAX_STEPS = 100
_MANY_ROWS = 8192  # Above this, most steps look only at the rows near the boundary.
_STARTS, _GROUPS, _FINALISTS = 500, 5, 10
_STAGE = "Trimming"

Subsets = Array2D[np.bool_]


class Trimmed(NamedTuple):
    ellipsoid: Ellipsoid
    log_determinant: float
    kept: Flags


def moments_of(values: Matrix, kept: Flags, jobs: int) -> Moments:
    total = Moments()
    rows = Rows.of(values, jobs)
    for part in rows.map(
        lambda c: Moments.of_block(c.block, kept[c.start :][: c.block.rows]), _STAGE
    ):
        total.merge(part)
    return total


class Search(NamedTuple):
    """Over columns that, taken on all rows, are neither constant nor dependent."""

    guard: Guard
    jobs: int

    def fit(self, moments: Moments, kept: Flags) -> Trimmed:
        factor = Ellipsoid.blank(moments.mean).factor
        covariance = moments.covariance
        log_determinant = concentration.factor_guarded(covariance, self.guard, factor)
        return Trimmed(Ellipsoid(factor, covariance), log_determinant, kept)

    def refit(self, values: Matrix, kept: Flags) -> Trimmed:
        return self.fit(moments_of(values, kept, self.jobs), kept)

    def distances(self, values: Matrix, ellipsoid: Ellipsoid) -> Floats:
        return Rows.of(values, self.jobs).fill(ellipsoid.score, _STAGE)

    def concentrate(self, values: Matrix, count: int, start: Ellipsoid, core: Moments) -> Trimmed:
        """Refit on `core` and the `count` nearest rows, until they stay the same."""
        best = Trimmed(start, np.inf, np.empty(0, np.bool_))
        margin = min(count, len(values) - count, len(values) // 24)
        for _ in range(_MAX_STEPS):
            distances = self.distances(values, best.ellipsoid)
            kept = among_lowest(distances, count)
            if np.array_equal(kept, best.kept):
                break
            if len(values) > _MANY_ROWS and margin:
                kept = among_lowest(distances, count - margin)
                edge = np.flatnonzero(among_lowest(distances, count + margin) & ~kept)
                inner = moments_of(values, kept, self.jobs).merge(core)
                step = self.concentrate(values.take(edge, axis=0), margin, best.ellipsoid, inner)
                kept[edge] = step.kept
            else:
                step = self.fit(moments_of(values, kept, self.jobs).merge(core), kept)
            if step.log_determinant >= best.log_determinant:  # Ties and guards could cycle.
                break
            best = step._replace(kept=kept)
        return best

    def best_start(self, values: Matrix, share: float, seed: int) -> Ellipsoid:
        """FastMCD: many random starts on small groups of rows, and the best on more and more."""
        rng, (total, width) = np.random.default_rng(seed), values.shape
        group = max(300, 5 * width)
        values = values[rng.choice(total, min(total, 3 * _GROUPS * group), replace=False)]
        groups = min(_GROUPS, max(len(values) // group, 1))
        merged = values[: _GROUPS * group]
        found = []
        for rows in np.array_split(np.arange(len(merged)), groups):
            starts = rng.permuted(np.tile(rows - rows[0] <= width, (_STARTS // groups, 1)), axis=1)
            best = self._refine(merged[rows], share, starts, steps=2)
            found.append(np.pad(best, ((0, 0), (rows[0], len(merged) - 1 - rows[-1]))))
        finalists = self._refine(merged, share, np.concatenate(found), steps=2)
        finalists = np.pad(finalists, ((0, 0), (0, len(values) - len(merged))))
        if len(values) < total:  # The winner goes on with all rows, so a few steps settle it.
            finalists = self._refine(values, share, finalists, steps=6)[:2]
        return self.refit(values, self._refine(values, share, finalists, _MAX_STEPS)[0]).ellipsoid

    def _refine(self, values: Matrix, share: float, subsets: Subsets, steps: int) -> Subsets:
        """The best of the subsets after some steps, best first."""
        block, width = matrix_block(values), values.shape[1]
        count, objective = round(share * len(values)), np.empty(len(subsets))
        burst = min(max(2**31 // (values.size * width), 1), steps)  # steps in a short kernel call

        def work(span: tuple[int, int]) -> int:
            part, factor = slice(*span), Ellipsoid.blank(np.empty(width)).factor
            concentration.refine(
                block, count, burst, self.guard, factor, subsets[part], objective[part]
            )
            return span[1]

        batch = min(max(2**26 // (values.size * width * burst), 1), 25)
        for _ in range(0, steps, burst):
            for done in ordered_map(work, spans(len(subsets), batch), self.jobs):
                progress.report(_STAGE, done, len(subsets))
        return subsets[np.argsort(objective, kind="stable")[:_FINALISTS]]
