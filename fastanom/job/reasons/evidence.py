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
from fastanom.kernels.arrays import Flags, Integers, Matrix
from fastanom.model.model import Context, Model, Scored

_NO_TEXTS = pa.nulls(0, pa.string())


class Evidence(NamedTuple):
    values: Matrix  # the rows of the block of inputs
    parts: Matrix  # of each feature in the score
    flagged: Flags
    texts: dict[str, pa.Array]  # the text inputs, and the keys of the groups
    context: Context | None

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
        return cls(values, scored.parts(rows), flagged, texts, context)

    @classmethod
    def joined(cls, pieces: Sequence["Evidence"]) -> "Evidence":
        values, parts, flagged, texts, contexts = zip(*pieces, strict=True)
        return cls(
            np.concatenate(values),
            np.concatenate(parts),
            np.concatenate(flagged),
            {name: pa.concat_arrays([own[name] for own in texts]) for name in texts[0]},
            contexts[0] and Context(*map(np.concatenate, zip(*contexts, strict=True))),
        )

    def take(self, rows: Integers) -> "Evidence":
        texts = {name: take(array, rows) for name, array in self.texts.items()}
        context = self.context and Context._make(array[rows] for array in self.context)
        return Evidence(self.values[rows], self.parts[rows], self.flagged[rows], texts, context)
