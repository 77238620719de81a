"""`Auto`: the detector, its scorer, and how it finds held-out scores."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, Self

import numpy as np

from fastanom.errors import TooFewRowsError, check_flag
from fastanom.estimator import parameters
from fastanom.features.encoder import LevelTable
from fastanom.io.blocks import matrix_block
from fastanom.io.rows import one_or_many
from fastanom.kernels.arrays import Array2D, Floats, Integers, Matrix
from fastanom.kernels.tiles import Block
from fastanom.methods.auto.ensemble import MOST_COLUMNS_TOGETHER, Ensemble, Weights
from fastanom.methods.auto.nearest import NearestRows
from fastanom.methods.notes import constant_columns
from fastanom.model.detector import Detector
from fastanom.model.protocols import Fit, Method, ScoreByLevel, Scorer, Training
from fastanom.records import record
from fastanom.stats.apart import Gap

# A row scores the larger of two: the fine ellipsoid alone, or the coarse one plus the density.
_WEIGHTS = Weights(fine=0.7, coarse=0.45, density=0.55)
# Rows that are each judged against their own group form one cloud, which suits the fine ellipsoid.
_WEIGHTS_IN_GROUPS = Weights(fine=1.0, coarse=0.25, density=0.25)
_MOST_COLUMNS = 10_000
_FITTED_ROWS, _HELD_ROWS, _MOST_VALUES = 2**12, 2**15, 2**22
_FOLDS = 5


@record
class AutoScorer(Scorer):
    ensemble: Ensemble
    nearest: NearestRows | None = None

    # A typical row scores 1, and lies about 3 deviations from the centre. The rows of an uncommon
    # level lie a small gap beyond the others, and are not odd for that.
    gap = Gap(offset=2.0, for_many=2.5)

    def score(self, block: Block, out: Floats) -> None:
        self.ensemble.score(block, out)
        if self.nearest:
            self.nearest.score(block, scores := np.empty(block.rows))
            out[:] = _blend(out, scores)

    def by_level(self, tables: Sequence[LevelTable]) -> ScoreByLevel | None:
        return None if self.nearest else self.ensemble.by_level(tables)

    def explain(self, block: Block, out: Matrix) -> None:
        self.explain_filled(block, out, np.zeros(out.shape, np.bool_))

    def explain_filled(self, block: Block, out: Matrix, blank: Array2D[np.bool_]) -> None:
        scores = self.ensemble.explain(block, out, blank)
        if self.nearest:
            found = self.nearest.score(block, theirs := np.empty(block.rows))
            np.copyto(out, self.nearest.parts(found, block.rows), where=(theirs > scores)[:, None])
            scores = _blend(scores, theirs)
        _share_out(scores, out)

    def explain_own(self, block: Block, scores: Floats) -> Matrix:
        """Explain training rows. Each finds itself at distance 0, so take one more neighbour."""
        assert self.nearest
        parts = np.empty((block.rows, block.address.size))
        theirs = scores > self.ensemble.explain(block, parts, np.zeros(parts.shape, np.bool_))
        found = self.nearest.look_up(block, 1)
        np.copyto(parts, self.nearest.parts(found, block.rows), where=theirs[:, None])
        _share_out(scores, parts)
        return parts

    @classmethod
    def from_state(cls, state: Self, width: int) -> Self:
        state.ensemble.check(width)
        if state.nearest:
            state.nearest.check(width)
        return state

    def details(self, names: Sequence[str], limit: float) -> dict[str, Any]:
        members = ["fine ellipsoid", "coarse ellipsoid", "density"]
        details = {"members": members, "centres": len(self.ensemble.density.shares)}
        if self.nearest:
            held = int(self.nearest.held.copies.sum())
            details |= {"members": [*members, "nearest rows"], "held_rows": held}
        return details

    def task_rows(self, rows: int | None, jobs: int) -> int | None:
        return self.nearest.task_rows(rows, jobs) if self.nearest else None


@parameters
class Auto(Detector):
    """The default detector: an ensemble that takes a table as it is, and needs no tuning.

    A typical row scores about 1. Each further 1 is about a standard deviation by which the row
    lies farther out than that.

    Parameters:
        clean: Say that the training rows are all normal. A row is then also compared with the
            nearest of them, which finds more. The model then holds up to 32,768 of those rows.

    `fastanom.Detector` describes the other parameters. Here `prepare` is true by default.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(1000, 3))
        >>> Auto().fit(rows).predict([[0, 0, 0], [0, 9, 0]]).tolist()
        [1, -1]
    """

    clean: bool = False
    _: KW_ONLY
    prepare: bool = True

    method = "auto"
    scorer_type = AutoScorer

    def _method(self) -> Method:
        clean = check_flag("clean", self.clean)
        weights = _WEIGHTS_IN_GROUPS if self.by is not None and one_or_many(self.by) else _WEIGHTS
        return Method(
            partial(_fit, weights, clean),
            most_columns=_MOST_COLUMNS,
            refits_for_lone_rows=True,
            checks_cells=True,
            is_clean=clean,
        )


def _blend(ensemble: Floats, nearest: Floats) -> Floats:
    """A geometric mean, in which the nearest rows count for seven eighths."""
    return nearest * np.sqrt(np.sqrt(np.sqrt(ensemble / nearest)))


def _share_out(scores: Floats, parts: Matrix) -> None:
    """Scale each row's parts, in place, so that they add up to its score."""
    parts += 1e-300
    parts /= parts.sum(axis=1)[:, None]
    parts *= scores[:, None]


def _fit(weights: Weights, clean: bool, training: Training) -> Fit:
    values, order = training.values, training.priorities.argsort()
    count, width = values.shape
    if count < 3:
        raise TooFewRowsError(f"Auto needs at least 3 usable rows, and the input has {count}.")
    most = max(_MOST_VALUES // width, 8 * MOST_COLUMNS_TOGETHER)
    # With so many rows, a row's own part in the fit no longer shows in its score.
    enough = 1000 + 50 * min(width, MOST_COLUMNS_TOGETHER)
    fitted = order[: min(max(_FITTED_ROWS, enough), most)]
    drawn = training._replace(values=training.tamed()).with_sparse_columns_drawn()
    scorer = AutoScorer(Ensemble.fit(drawn[fitted], drawn, weights))
    own = held_out = training.score(scorer)
    if len(fitted) < enough:
        held_out = _cross_fit(values, drawn, fitted, own, weights)
    same = np.flatnonzero(np.diff(scorer.ensemble.views.first_knot) == 1).tolist()
    notes = constant_columns(training.names, [j for j in same if np.ptp(values[:, j]) == 0])
    if not clean:
        return Fit(scorer, held_out, own, notes)
    held = order[: min(_HELD_ROWS, most)]
    nearest, theirs, theirs_held_out = NearestRows.fit(training, held)
    scorer = AutoScorer(scorer.ensemble, nearest)
    held_out, others = _blend(held_out, theirs_held_out), order[len(held) :]
    own[held], own[others] = _blend(own[held], theirs), training.score(scorer, values[others])
    return Fit(scorer, held_out, own, notes, explain_own=scorer.explain_own)


def _cross_fit(
    values: Matrix, drawn: Matrix, fitted: Integers, own: Floats, weights: Weights
) -> Floats:
    """Score each fitted row by an ensemble that was fitted without it."""
    held_out = own.copy()
    if len(values) >= 2 * len(fitted):  # The other rows are held out, and are enough.
        held_out[fitted] = np.nan
        return held_out
    for fold in np.array_split(np.arange(len(fitted)), min(_FOLDS, len(fitted))):
        rows, scores = drawn[np.delete(fitted, fold)], np.empty(len(fold))
        Ensemble.fit(rows, rows, weights).score(matrix_block(values[fitted[fold]]), scores)
        held_out[fitted[fold]] = scores
    return held_out
