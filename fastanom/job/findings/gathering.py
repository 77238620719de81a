"""Counts the flagged rows of each cause, and holds a few of them, in bounded memory.

A fault is a column and a kind, such as "amount is low". A cause is a fault in one group.
A fault's rows that stand apart are counted separately from its other rows. If they all score far
higher, they make a finding of their own, so that ordinary flags do not swell its count.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastanom.features.codes import CodeTable
from fastanom.job.findings.flagged import KINDS, REPEAT, Flagged, ranks_within
from fastanom.job.findings.sharing import surprise
from fastanom.kernels.arrays import Flags, Floats, Integers
from fastanom.model.model import Model

MOST_CELLS = 2**20  # the most cells that the examples, or any one sample, may hold
_MOST_CAUSES = 2**20  # Later causes are counted only in their fault's total.
_EXAMPLES, _SAMPLED = 256, 1024  # for each fault
_FEW_GROUPS = 3
_LARGE = 0.1  # A group with this share of a fault's rows may get its own finding.
_FAR_GRAVER = 2  # times as far above the threshold
_GOLDEN = (5**0.5 - 1) / 2  # The fractions of its multiples are spread evenly, with no period.


class Finding(NamedTuple):
    rows: int
    example: int  # its highest row, as a place among the held rows
    sample: Integers  # the places of all its rows, or of a uniform sample of them
    group: float  # the code of its group; 0 if it has none, or has several


class Gathering:
    """Counts each fault in two slots: 2 × fault + 1 if a row stands apart, or else 2 × fault."""

    def __init__(self, model: Model) -> None:
        width, self._apart = len(model.names), model.threshold.apart
        self._room = max(MOST_CELLS // (2 * width), 2 * _EXAMPLES)
        self._fault_rows = np.zeros(2 * width * len(KINDS), np.int64)
        self._mildest = np.full(len(self._fault_rows), np.inf)  # each fault's least score
        self._causes, self._cause_rows = CodeTable(), np.zeros(0, np.int64)
        self._held: list[Flagged] = []
        self._waiting = 0

    def add(self, flagged: Flagged) -> None:
        is_apart = (flagged.scores > self._apart) & (flagged.faults != REPEAT)
        flagged = flagged._replace(faults=2 * flagged.faults + is_apart)
        np.add.at(self._fault_rows, flagged.faults, 1)
        np.minimum.at(self._mildest, flagged.faults, flagged.scores)
        numbers = self._causes.add(flagged.causes, _MOST_CAUSES)
        if (room := len(self._cause_rows)) < len(self._causes):
            self._cause_rows = np.pad(self._cause_rows, (0, 2 * len(self._causes) - room))
        np.add.at(self._cause_rows, numbers[numbers >= 0], 1)
        self._held.append(flagged)
        self._waiting += len(flagged.rows)
        if self._waiting > 2 * self._room:
            self._held, self._waiting = [self._trimmed()], 0

    def close(self, limit: float, usual_groups: Floats) -> tuple[Flagged, list[Finding]] | None:
        """The held rows, and the findings. `usual_groups` are those of some unflagged rows."""
        if not self._fault_rows.any():
            return None
        held = self._trimmed()
        excess, gravest = held.scores - limit, np.zeros(len(self._fault_rows))
        np.maximum.at(gravest, held.faults, excess)
        joins = (self._mildest[held.faults | 1] - limit) / _FAR_GRAVER <= gravest[held.faults & ~1]
        twins = held._replace(faults=held.faults ^ 1)
        rows = np.maximum(self._rows_of(held), 1) + joins * self._rows_of(twins)
        totals = self._fault_rows[held.faults] + joins * self._fault_rows[twins.faults]
        held = held._replace(faults=np.where(joins, held.faults & ~1, held.faults))
        examples, sampled = map(np.flatnonzero, self._chosen(held))
        examples = examples[np.argsort(-excess[examples], kind="stable")]
        findings: list[Finding] = []
        for fault in {*held.faults[examples].tolist()}:
            own, sample = (places[held.faults[places] == fault] for places in (examples, sampled))
            # A few groups that are far graver than the others get findings of their own.
            fourth = excess[own[_FEW_GROUPS]] if len(own) > _FEW_GROUPS else -np.inf
            is_named = (excess[own] / _FAR_GRAVER > fourth) & (held.scores[own] > self._apart)
            is_named |= _are_crowded(held.groups[own], rows[own], totals[own[0]], usual_groups)
            findings += _split(held.groups, own, is_named, rows[own], totals[own[0]], sample)
        return held._replace(faults=held.faults // 2), findings

    def _rows_of(self, flagged: Flagged) -> Integers:
        return np.append(self._cause_rows, 0)[self._causes.find(flagged.causes)]

    def _trimmed(self) -> Flagged:
        held = Flagged.joined(self._held)
        return held.take(np.flatnonzero(np.logical_or(*self._chosen(held))))

    def _chosen(self, held: Flagged) -> tuple[Flags, Flags]:
        """Mark the examples and the sampled rows. The others can never be chosen later."""
        highest = np.flatnonzero(ranks_within(held.causes, -held.scores) == 0)
        is_example = np.zeros(len(held.rows), np.bool_)
        is_example[highest] = self._first(held.faults[highest], -held.scores[highest], _EXAMPLES)
        return is_example, self._first(
            held.faults, np.mod(held.rows * _GOLDEN, 1.0, dtype=np.float64), _SAMPLED
        )

    def _first(self, faults: Integers, values: Floats, most: int) -> Flags:
        """Mark the lowest values of each fault. Where room is short, the faults share it evenly."""
        ranks = ranks_within(faults, values)
        marks = ranks < most
        if np.count_nonzero(marks) > self._room:
            marks[np.lexsort([values, ranks])[self._room :]] = False
        return marks


def _are_crowded(groups: Floats, rows: Integers, total: int, usual: Floats) -> Flags:
    """Which groups have a large part of a fault's rows, and far more than their share."""
    numbers = CodeTable(groups).find(usual)
    usual_rows = np.bincount(numbers[numbers >= 0], minlength=len(groups))
    return (rows >= _LARGE * total) & (surprise(rows, total, usual_rows, len(usual)) > 0)


def _split(
    groups: Floats,
    examples: Integers,
    is_named: Flags,
    rows: Integers,
    total: int,
    sample: Integers,
) -> Iterator[Finding]:
    """A finding for each named group of a fault, and one for all its other groups."""
    for example, count in zip(examples[is_named], rows[is_named].tolist(), strict=True):
        yield Finding(count, example, sample[groups[sample] == groups[example]], groups[example])
    if not is_named.all():
        first, count = is_named.argmin(), int(total - rows[is_named].sum())
        others = sample[~np.isin(groups[sample], groups[examples[is_named]])]
        yield Finding(
            count, examples[first], others, groups[examples[first]] * (count == rows[first])
        )
