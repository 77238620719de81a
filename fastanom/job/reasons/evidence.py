"""What the reasons for some rows need from their chunk.

A chunk has few flagged rows, and wording them costs mostly Python's overhead. So a job gathers the
evidence of many chunks, and words it all at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.features.codes import as_text
from fastanom.features.inputs import CATEGORY
from fastanom.io.arrow import take
from fastanom.io.blocks import take_rows
from fastanom.kernels.arrays import Array1D, Flags, Floats, Integers, Matrix
from fastanom.model.model import Model, Scored

_NO_TEXTS = pa.nulls(0, pa.string())


class Timing(NamedTuple):
    """What `Monitor` adds for each row."""

    expected: Matrix  # for each input, at the row's time
    kinds: Array1D[np.int8]
    pauses: Floats  # since the row before
    dated: Flags  # The pause is in seconds, and not in the units of a number column.

    def is_a(self, kind: str) -> Flags:
        from fastanom.methods.monitor.incidents import KINDS  # Other jobs start without it.

        return self.kinds == KINDS.index(kind)


class Evidence(NamedTuple):
    values: Matrix  # the rows of the block of inputs
    parts: Matrix  # of each feature in the score
    flagged: Flags
    texts: dict[str, pa.Array]  # the text inputs, and the keys of the groups
    timing: Timing | None

    @classmethod
    def of(cls, model: Model, scored: Scored, rows: Integers) -> "Evidence":
        inputs, kept, timing = model.encoder.inputs, scored.chunk.kept, None
        names = [*(inputs.names[place] for place in inputs.places_of(CATEGORY)), *inputs.keys]
        texts = {
            name: as_text(take(kept[name], rows)).cast(pa.string()) if len(rows) else _NO_TEXTS
            for name in names
        }
        if events := scored.events:
            dated = np.full(len(rows), events.is_dated)
            pauses = events.readings.elapsed[rows]
            timing = Timing(events.expected(rows), events.kinds[rows], pauses, dated)
        values, flagged = (
            take_rows(scored.chunk.block, rows),
            scored.scores[rows] > scored.threshold.limit,
        )
        return cls(values, scored.parts(rows), flagged, texts, timing)

    @classmethod
    def joined(cls, pieces: Sequence["Evidence"]) -> "Evidence":
        values, parts, flagged, texts, timings = zip(*pieces, strict=True)
        return cls(
            np.concatenate(values),
            np.concatenate(parts),
            np.concatenate(flagged),
            {name: pa.concat_arrays([own[name] for own in texts]) for name in texts[0]},
            timings[0] and Timing(*map(np.concatenate, zip(*timings, strict=True))),
        )

    def row(self, place: int) -> "Evidence":
        one = slice(place, place + 1)
        texts = {name: array[one] for name, array in self.texts.items()}
        timing = self.timing and Timing._make(array[one] for array in self.timing)
        return Evidence(self.values[one], self.parts[one], self.flagged[one], texts, timing)
