"""Counts the flagged rows of each cause, and keeps a few of them, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastanom.features.codes import CodeTable
from fastanom.io.blocks import with_columns
from fastanom.job.findings.flagged import KINDS, Flagged, ranks_within
from fastanom.job.findings.sharing import surprise
from fastanom.kernels.arrays import Flags, Floats, Integers
from fastanom.model.model import Model, Scored
from fastanom.stats.sample import Reservoir, Sample

_MOST_CAUSES = 2**20  # Groups that first have a flag after so many are only counted together.
_MOST_CELLS = 2**20  # in the examples, and in each of the two samples
_EXAMPLES, _SAMPLED, _USUAL_ROWS = 256, 1024, 8192  # The first two are for each fault.
_FEW_GROUPS = 3
_GOLDEN = (5**0.5 - 1) / 2  # The fractions of its multiples are spread evenly, with no period.


class Finding(NamedTuple):
    rows: int
    example: int  # its highest row, as a place in the rows that are held
    sample: Integers  # likewise: all its rows, or a uniform sample of them
    group: float  # the code of its group; 0 if it has none, or has several


class Gathering:
    """`draw` from each chunk on any thread, `add` in input order, and at last `close`."""

    def __init__(self, model: Model, rows: int | None) -> None:
        width = len(model.names) + bool(model.encoder.inputs.keys)
        self._room = max(_MOST_CELLS // (width + len(model.encoder.owners)), 2 * _EXAMPLES)
        self._fault_rows = np.zeros(width * len(KINDS), np.int64)
        self._causes, self._cause_rows = CodeTable(), np.zeros(0, np.int64)
        self._held: list[Flagged] = []
        self._waiting = 0
        self._reservoir = Reservoir(width + 1, min(_USUAL_ROWS, self._room), 0, usable_only=False)
        self._reservoir.cutoff = min(1.0, self._reservoir.likely_cutoff(rows or 0))

    def draw(self, scored: Scored, flags: Flags) -> Sample:
        """Rows for the sample that findings are compared with. Each ends with its flag."""
        block = scored.chunk.block
        block = with_columns(block, {block.address.size: flags.astype(np.float32)})
        return self._reservoir.draw(scored.chunk._replace(block=block))

    def add(self, flagged: Flagged | None, drawn: Sample) -> None:
        self._reservoir.add(drawn)
        if not (flagged and len(flagged.rows)):
            return
        np.add.at(self._fault_rows, flagged.faults, 1)
        numbers = self._causes.add(flagged.causes, _MOST_CAUSES)
        if (room := len(self._cause_rows)) < len(self._causes):
            self._cause_rows = np.pad(self._cause_rows, (0, 2 * len(self._causes) - room))
        np.add.at(self._cause_rows, numbers[numbers >= 0], 1)
        self._held.append(flagged)
        self._waiting += len(flagged.rows)
        if self._waiting > 2 * self._room:
            held, is_example, is_sampled = self._chosen()
            self._held, self._waiting = [held.take(np.flatnonzero(is_example | is_sampled))], 0

    def close(self, limit: float) -> tuple[Flagged, Sample, list[Finding]] | None:
        """The rows that are held, a sample of the unflagged rows, and the findings."""
        if not self._held:
            return None
        values, positions, priorities, _ = self._reservoir.sample()
        is_usual = values[:, -1] == 0
        usual = Sample(values[is_usual, :-1], positions[is_usual], priorities[is_usual])
        held, is_example, is_sampled = self._chosen()
        examples, sampled = np.flatnonzero(is_example), np.flatnonzero(is_sampled)
        examples = examples[np.argsort(-held.scores[examples], kind="stable")]
        rows = np.append(self._cause_rows, 1)[self._causes.find(held.causes)]
        findings = []
        for fault in {*held.faults[examples].tolist()}:
            own, sample = (places[held.faults[places] == fault] for places in (examples, sampled))
            findings += self._by_group(held, own, rows[own], sample, usual.values[:, -1], limit)
        return held, usual, findings

    def _chosen(self) -> tuple[Flagged, Flags, Flags]:
        """The held rows, and which are examples or sampled. The others can never become so."""
        held = Flagged.joined(self._held)
        highest = np.flatnonzero(ranks_within(held.causes, -held.scores) == 0)
        is_example = np.zeros(len(held.rows), np.bool_)
        is_example[highest] = self._first(held.faults[highest], -held.scores[highest], _EXAMPLES)
        return held, is_example, self._first(held.faults, held.rows * _GOLDEN % 1, _SAMPLED)

    def _first(self, faults: Integers, values: Floats, most: int) -> Flags:
        """Mark the lowest values of each fault. Where room is short, the faults share it evenly."""
        ranks = ranks_within(faults, values)
        marks = ranks < most
        if np.count_nonzero(marks) > self._room:
            marks[np.lexsort([values, ranks])[self._room :]] = False
        return marks

    def _by_group(
        self,
        held: Flagged,
        examples: Integers,
        rows: Integers,
        sample: Integers,
        usual_groups: Floats,
        limit: float,
    ) -> Iterator[Finding]:
        """Split one fault into findings. `examples` has each group's highest row, highest first.

        A group is a finding of its own if it has far more than its share of the rows, or is one
        of a few that are far graver than the rest. A fault that is spread over groups is said once.
        """
        total, groups = int(self._fault_rows[held.faults[examples[0]]]), held.groups[examples]
        excess = held.scores[examples] - limit
        is_own = excess / 2 > (excess[_FEW_GROUPS] if len(excess) > _FEW_GROUPS else -np.inf)
        if not is_own.all():
            numbers = CodeTable(groups).find(usual_groups.copy())
            usual_rows = np.bincount(numbers[numbers >= 0], minlength=len(groups))
            is_own |= surprise(rows, total, usual_rows, len(usual_groups)) > 0
        for example, count, group in zip(
            examples[is_own], rows[is_own], groups[is_own], strict=True
        ):
            yield Finding(int(count), example, sample[held.groups[sample] == group], group)
        if not is_own.all():
            first, count = is_own.argmin(), total - int(rows[is_own].sum())
            others = sample[~np.isin(held.groups[sample], groups[is_own])]
            yield Finding(count, examples[first], others, groups[first] * (count == rows[first]))
