"""From a method's fit to a model that scores: its rules for cells, and its calibration."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastanom.features.cells import WRONG, CellCheck, Rules
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.model.calibration import Calibration, cell_floors, quantiles_by_blanks
from fastanom.model.model import Model
from fastanom.model.protocols import Fit, Plan
from fastanom.model.training import Prepared
from fastanom.stats import thresholds
from fastanom.stats.apart import apart_limit


class Calibrated(NamedTuple):
    """A model that lacks only its limit, and what it says of each sampled row."""

    model: Model
    held_out: Floats
    own: Floats | None  # None if the limit is a fixed one, and the method did not give them
    wrong: Flags  # The row has a wrong cell, or stands apart even without the floors.


def calibrated(plan: Plan, prepared: Prepared, found: Fit, rows: int) -> Calibrated:
    encoder, sample, training, skipped, *_ = prepared
    encoder = replace(encoder, gaussian=found.gaussian or encoder.gaussian)
    calibration = replace(
        Calibration.none(), degrees=found.degrees, width=int(np.count_nonzero(encoder.gaussian.std))
    )
    unset = thresholds.fixed(np.inf, np.empty(0))
    has_floors = plan.settings.prepare or bool(encoder.transforms)
    rules = Rules.of(encoder, sample.values) if has_floors and plan.method.checks_cells else Rules()
    model = Model(encoder, found.scorer, calibration, unset, rows, skipped, [], rules=rules)
    held_out, own = found.held_out.copy(), None if found.own is None else found.own.copy()
    masked = training.masked_rows
    if training.has_blanks:
        model = _with_blanks(plan, prepared, model, held_out, own)
    # The method saw these rows without their gross cells, so to it they are new rows.
    for scores in (held_out, own) if masked.size else ():
        if scores is not None:
            scores[masked] = _scores(model, sample.values[masked], plan)
    if not found.explain_own and (own is None or training.has_blanks or not encoder.is_plain):
        is_fixed = plan.conventional_limit is not None and plan.settings.rule is None
        own = None if is_fixed else _scores(model, sample.values, plan)
        if model.by_level and own is not None:  # Rows that tie at the limit must do so to the bit.
            np.copyto(held_out, own, where=np.isclose(held_out, own, rtol=1e-4))
    if not has_floors:
        return Calibrated(model, held_out, own, np.zeros(len(held_out), np.bool_))

    check = CellCheck(encoder, rules, training=True)
    surprises = Rows.of(sample.values, plan.settings.jobs).fill(check.fill, "Checking cells")
    wrong = surprises >= max(WRONG, np.nextafter(np.median(surprises), np.inf))
    usual = _usual(model, np.where(wrong, np.nan, held_out))
    wrong |= ~usual & ~np.isnan(held_out)  # The floors may fill the gap below these rows.
    steps, floors = cell_floors(held_out[usual], plan.conventional_limit or 0)
    calibration = replace(model.calibration, surprises=steps, floors=floors)
    for scores in (held_out, own):
        if scores is not None:
            calibration.raise_to_floors(surprises, scores)
    return Calibrated(replace(model, calibration=calibration), held_out, own, wrong)


def _with_blanks(
    plan: Plan, prepared: Prepared, model: Model, held_out: Floats, own: Floats | None
) -> Model:
    """Learn how blanks lower the scores, and correct these for it, in place."""
    training, calibration = prepared.training, model.calibration
    blanks: Integers = np.isnan(training.unfilled)[:, training.gaussian.std > 0].sum(axis=1)
    if not calibration.degrees and plan.conventional_limit is None:
        usual, alpha = _usual(model, held_out), plan.settings.alpha or thresholds.DEFAULT_ALPHA
        usual[training.masked_rows] = False
        quantiles = quantiles_by_blanks(held_out[usual], blanks[usual], alpha)
        calibration = replace(calibration, quantiles=quantiles)
    for scores in (held_out, own):
        if scores is not None:
            unknown = np.isnan(scores)
            calibration.make_comparable(scores, blanks)
            scores[unknown] = np.nan
    return replace(model, calibration=calibration)


def _usual(model: Model, scores: Floats) -> Flags:
    """The rows that have a score and do not stand apart."""
    return scores <= apart_limit(scores[np.isfinite(scores)], model.scorer.gap)


def _scores(model: Model, values: Matrix, plan: Plan) -> Floats:
    jobs = plan.settings.jobs
    rows = Rows.of(values, jobs)._replace(task_rows=model.task_rows(len(values), jobs))
    return rows.fill(model.score_block, "Setting the limit")
