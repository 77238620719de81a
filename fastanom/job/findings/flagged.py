"""Flagged rows with their causes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.io.arrow import decoded, take
from fastanom.job.results import OutputColumns
from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.codes import combine_codes
from fastanom.model.model import Model, Scored
from fastanom.model.reasons import causes
from fastanom.model.reasons.evidence import Evidence

KINDS = (*causes.KINDS, "repeat")
REPEAT = KINDS.index("repeat")


class Flagged(NamedTuple):
    """Some flagged rows, in input order."""

    rows: Integers  # in the input
    scores: Floats
    faults: Integers  # the column and the kind, as `column * len(KINDS) + kind`
    groups: Floats  # the code of the group that the value was measured against, or 0
    evidence: Evidence
    kept: list[pa.Array]  # the columns of `keep`

    @classmethod
    def of(cls, model: Model, scored: Scored, places: Integers, keep: Sequence[str]) -> "Flagged":
        """Collect the rows at `places`. `with_causes` adds their causes later, many at once."""
        rows, evidence = scored.chunk.start + places, Evidence.of(model, scored, places)
        kept = [decoded(take(scored.chunk.kept[name], places)) for name in keep]
        return cls(rows, scored.scores[places], 0 * rows, np.zeros(len(rows)), evidence, kept)

    def with_causes(self, layout: OutputColumns) -> "Flagged":
        evidence, groups = self.evidence.with_parts(), np.zeros(len(self.rows))
        columns, kinds = causes.causes_of(layout.explainer, evidence)
        if layout.repeats:
            is_repeat = layout.repeats.earlier_rows(self.rows) >= 0
            columns[is_repeat], kinds[is_repeat] = 0, REPEAT
        if layout.model.encoder.inputs.keys:
            np.fmax(evidence.values[:, -1], 0, out=groups, where=kinds <= causes.LAST_BY_GROUP)
        return self._replace(faults=columns * len(KINDS) + kinds, groups=groups, evidence=evidence)

    @classmethod
    def joined(cls, pieces: Sequence["Flagged"]) -> "Flagged":
        *arrays, evidence, kept = zip(*pieces, strict=True)
        rows, scores, faults, groups = map(np.concatenate, arrays)
        columns = [*map(pa.concat_arrays, zip(*kept, strict=True))]
        return cls(rows, scores, faults, groups, Evidence.joined(evidence), columns)

    def take(self, places: Integers) -> "Flagged":
        arrays = self.rows[places], self.scores[places], self.faults[places], self.groups[places]
        kept = [take(column, places) for column in self.kept]
        return Flagged(*arrays, self.evidence.take(places), kept)

    @property
    def causes(self) -> Floats:
        """A code for each row's fault and group together."""
        combine_codes(codes := self.faults.astype(np.float64), self.groups)
        return codes


def ranks_within(keys: Floats | Integers, values: Floats) -> Integers:
    """Rank the values of each key from 0, the lowest first. Ties go to the earlier value."""
    order, ranks = np.lexsort([values, keys]), np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return ranks
