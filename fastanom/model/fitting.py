"""The one fit: scan the rows, prepare the features, run the method, calibrate, set the limit."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.io.blocks import matrix_block
from fastanom.io.rows import Rows
from fastanom.io.source import Source
from fastanom.kernels.arrays import Flags, Floats
from fastanom.model.calibration import Calibration, quantiles_by_blanks, rare_floors
from fastanom.model.limit import choose_threshold, threshold_notes
from fastanom.model.lone import with_lone_rows
from fastanom.model.model import KnownScores, Model
from fastanom.model.profiling import profile_of
from fastanom.model.protocols import Fit, Plan
from fastanom.model.scan import Mask, Scan
from fastanom.model.training import Prepared, prepare
from fastanom.stats import thresholds
from fastanom.stats.apart import Gap, apart_limit
from fastanom.stats.thresholds import DEFAULT_ALPHA

_log = logging.getLogger(__name__)
_LONG_PASS_VALUES = 2**24


class Fitted(NamedTuple):
    model: Model  # for new rows
    own_model: Model  # for the training input itself, whose rows score lower than new ones
    scan: Scan | None = None


def fit(plan: Plan, source: Source, left_out: Iterable[str], mask: Mask | None) -> Fitted:
    scan = Scan(plan, source, left_out).read_whole(source, mask)
    # Free the memory that Arrow kept from reading, for the method to use.
    if scan.rows * scan.inputs.width > _LONG_PASS_VALUES:
        pa.default_memory_pool().release_unused()
    return learn(scan, source, mask)


def learn(scan: Scan, source: Source | None = None, mask: Mask | None = None) -> Fitted:
    """Finish a fit. Without a `source` to read again, the scan's sample stands for its rows."""
    plan, prepared = scan.plan, prepare(scan, source, mask)
    encoder, sample, training, skipped, _ = prepared
    found = plan.method.fit(training)
    if found.gaussian:
        encoder = replace(encoder, gaussian=found.gaussian)
    calibration, held_out, own = _calibrate(plan, prepared, found)
    unset = thresholds.fixed(np.inf, np.empty(0))
    model = Model(encoder, found.scorer, calibration, unset, scan.rows, skipped, [])
    if not found.explain_own and (own is None or training.has_blanks or not encoder.is_plain):
        own = None if _has_fixed_limit(plan) else _sample_scores(model, prepared)
    # A method that holds only a sample scores the other training rows as new ones. If those are the
    # majority, the held-out scores also set the limit for the training input.
    is_full = len(scan.reservoir.sample().positions) == scan.reservoir.capacity
    mostly_new = found.explain_own and is_full and scan.rows > 2 * len(held_out)
    own_for_limit = held_out if own is None or mostly_new else own
    lone = found.lone
    if plan.method.keeps_scales:
        held_out, lone = with_lone_rows(plan.method, training, held_out)
    gap, conventional = found.scorer.gap, _conventional_limit(plan)
    threshold = choose_threshold(
        plan.settings, gap, held_out, own_for_limit, found.rule, conventional, lone
    )
    notes = [*scan.notes(), *found.notes, *threshold_notes(threshold, own_for_limit, plan.settings)]
    for note in notes:
        _log.info("%s", note)
    model, known = replace(model, threshold=threshold, notes=notes), None
    model = replace(model, profile=profile_of(scan, prepared, held_out, threshold.limit))
    if own is not None and (found.explain_own or len(own) == scan.rows):
        complete = not training.has_blanks
        known = KnownScores(sample.positions, own, found.clusters, complete, found.explain_own)
    # The training input cannot have drifted from itself, so its model needs no profile.
    own_model = replace(model, threshold=threshold.for_own_rows(), profile=None, known=known)
    return Fitted(model, own_model, scan)


def _conventional_limit(plan: Plan) -> float | None:
    return None if plan.settings.asks_for_rate else plan.method.conventional_limit


def _has_fixed_limit(plan: Plan) -> bool:
    """Whether the fit can skip scoring the training rows, as their limit is a fixed one."""
    return _conventional_limit(plan) is not None and plan.settings.rule is None


def _calibrate(
    plan: Plan, prepared: Prepared, found: Fit
) -> tuple[Calibration, Floats, Floats | None]:
    """The calibration, and the method's held-out and own scores under it."""
    encoder, sample, training, *_ = prepared
    varying = np.count_nonzero((found.gaussian or training.gaussian).std)
    calibration = replace(Calibration.none(), degrees=found.degrees, width=int(varying))
    if not (training.has_blanks or plan.settings.prepare or encoder.transforms):
        return calibration, found.held_out, found.own
    scores = np.array([found.held_out, found.held_out if found.own is None else found.own])
    unknown = np.isnan(scores)
    if training.has_blanks:
        blanks = np.isnan(training.unfilled)[:, training.gaussian.std > 0].sum(axis=1)
        if not found.degrees and _conventional_limit(plan) is None:
            usual, alpha = _usual(scores[0], found.scorer.gap), plan.settings.alpha
            by_blanks = quantiles_by_blanks(scores[0, usual], blanks[usual], alpha or DEFAULT_ALPHA)
            calibration = replace(calibration, quantiles=by_blanks)
        for own in scores:
            calibration.make_comparable(own, blanks)
        scores[unknown] = np.nan
    block = matrix_block(sample.values)
    chances = encoder.with_rare_blanks(block, encoder.encode(block, training=True).chances)
    usual = _usual(scores[0], found.scorer.gap)
    least = np.minimum.reduce([np.ones(block.rows), *chances.values()])
    distinct, floors = rare_floors(least[usual], scores[0, usual])
    floors[0] = max(floors[0], np.nextafter(_conventional_limit(plan) or 0, np.inf))
    calibration = replace(calibration, chances=distinct, floors=floors)
    if chances:
        for own in scores:
            calibration.raise_to_floors(chances, own)
    return calibration, scores[0], None if found.own is None else scores[1]


def _usual(scores: Floats, gap: Gap) -> Flags:
    """The rows that have a score and do not stand apart."""
    return scores <= apart_limit(scores[np.isfinite(scores)], gap)


def _sample_scores(model: Model, prepared: Prepared) -> Floats:
    values, jobs = prepared.sample.values, prepared.training.settings.jobs
    rows = Rows.of(values, jobs)._replace(task_rows=model.task_rows(len(values), jobs))
    return rows.fill(model.score_block, "Setting the limit")
