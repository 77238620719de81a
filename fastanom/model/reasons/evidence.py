"""What the reasons for some rows need from their chunk.

A chunk has few flagged rows, and explaining them costs mostly Python's overhead. So a job gathers
the evidence of many chunks, and then finds the parts and the words for all of it at once.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.features.codes import as_text
from fastanom.features.inputs import CATEGORY
from fastanom.io.arrow import take
from fastanom.io.blocks import take_rows
from fastanom.kernels.arrays import Flags, Integers, Matrix
from fastanom.model.model import Context, Model, Scored

_NO_TEXTS = pa.nulls(0, pa.string())


class Evidence(NamedTuple):
    values: Matrix  # the rows of the block of inputs
    parts: Matrix  # of each input in the score. It has no columns while `parts_of` is set.
    flagged: Flags
    texts: dict[str, pa.Array]  # the text inputs, and the keys of the groups
    context: Context | None
    parts_of: Callable[[Matrix], Matrix] | None

    @classmethod
    def of(cls, model: Model, scored: Scored, rows: Integers) -> "Evidence":
        inputs, kept = model.encoder.inputs, scored.chunk.kept
        names = [*(inputs.names[place] for place in inputs.places_of(CATEGORY)), *inputs.keys]
        texts = {
            name: as_text(take(kept[name], rows)).cast(pa.string()) if len(rows) else _NO_TEXTS
            for name in names
        }
        context = scored.context(rows) if scored.context else None
        values = context.values if context else take_rows(scored.chunk.block, rows)
        flagged = scored.scores[rows] > scored.threshold.limit
        parts_of = None if context else scored.parts_of
        parts = np.empty((len(rows), 0)) if parts_of else scored.parts(rows)
        return cls(values, parts, flagged, texts, context, parts_of)

    @classmethod
    def joined(cls, pieces: Sequence["Evidence"]) -> "Evidence":
        values, parts, flagged, texts, contexts, parts_of = zip(*pieces, strict=True)
        return cls(
            np.concatenate(values),
            np.concatenate(parts),
            np.concatenate(flagged),
            {name: pa.concat_arrays([own[name] for own in texts]) for name in texts[0]},
            contexts[0] and Context(*map(np.concatenate, zip(*contexts, strict=True))),
            parts_of[0],
        )

    def with_parts(self) -> "Evidence":
        if not self.parts_of:
            return self
        return self._replace(parts=self.parts_of(self.values), parts_of=None)

    def take(self, rows: Integers) -> "Evidence":
        texts = {name: take(array, rows) for name, array in self.texts.items()}
        context = self.context and Context._make(array[rows] for array in self.context)
        arrays = self.values[rows], self.parts[rows], self.flagged[rows]
        return Evidence(*arrays, texts, context, self.parts_of)
