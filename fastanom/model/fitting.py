"""The one fit: scan the rows, prepare the features, run the method, calibrate, set the limit."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from fastanom.io.source import Source
from fastanom.model.limit import choose_threshold, threshold_notes
from fastanom.model.lone import with_lone_rows
from fastanom.model.model import KnownScores, Model
from fastanom.model.profiling import profile_of
from fastanom.model.protocols import Plan
from fastanom.model.scan import Mask, Scan
from fastanom.model.scores import calibrated
from fastanom.model.training import prepare

_log = logging.getLogger(__name__)
_LONG_PASS_VALUES = 2**24


class Fitted(NamedTuple):
    model: Model  # for new rows
    own_model: Model  # for the training input itself, whose rows score lower than new ones
    scan: Scan | None = None


def fit(plan: Plan, source: Source, left_out: Iterable[str], mask: Mask | None) -> Fitted:
    scan = Scan(plan, source, left_out).read(source, mask)
    # Free the memory that Arrow kept from reading, for the method to use.
    if scan.rows * scan.inputs.width > _LONG_PASS_VALUES:
        pa.default_memory_pool().release_unused()
    return learn(scan, source, mask)


def learn(scan: Scan, source: Source | None = None, mask: Mask | None = None) -> Fitted:
    """Finish a fit. Without a `source` to read again, the scan's sample stands for its rows."""
    plan, prepared = scan.plan, prepare(scan, source, mask)
    sample, training = prepared.sample, prepared.training
    found = plan.method.fit(training)
    model, held_out, own, own_wrong = calibrated(plan, prepared, found, scan.rows)
    # A method that holds only a sample scores the other training rows as new ones. If those are the
    # majority, the held-out scores also set the limit for the training input.
    is_full = len(scan.reservoir.sample().positions) == scan.reservoir.capacity
    mostly_new = found.explain_own and is_full and scan.rows > 2 * len(held_out)
    own_for_limit = held_out if own is None or mostly_new else own
    lone = found.lone
    if plan.method.refits_for_lone_rows:
        held_out, lone = with_lone_rows(plan.method, training, held_out)
    wrong = own_wrong.copy()
    wrong[[] if lone is None else lone] = True
    threshold = choose_threshold(
        plan.settings,
        found.scorer.gap,
        held_out,
        own_for_limit,
        found.rule,
        plan.conventional_limit,
        wrong,
        own_wrong,
    )
    notes = [*found.notes, *threshold_notes(threshold, own_for_limit, plan.settings)]
    for note in notes:
        _log.info("%s", note)
    model, known = replace(model, threshold=threshold, notes=notes), None
    model = replace(model, profile=profile_of(scan, prepared, held_out, threshold.limit))
    if own is not None and (found.explain_own or len(own) == scan.rows):
        complete = not sample.has_blanks
        known = KnownScores(sample.positions, own, found.clusters, complete, found.explain_own)
    # The training input cannot have drifted from itself, so its model needs no profile.
    own_model = replace(
        model, threshold=threshold.for_own_rows(), profile=None, is_own=True, known=known
    )
    return Fitted(model, own_model, scan)
