"""A source with a 0/1 label column, which is read as numbers whatever the format."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array, is_numeric
from fastanom.io.blocks import matrix_block, slice_columns, take_rows
from fastanom.io.source import Chunk, Piece, Request, Source, View
from fastanom.kernels.arrays import Floats


class Labelled(View):
    """With `normal_only`, each row that is not labelled 0 reads as missing, so a fit drops it."""

    def __init__(self, source: Source, label: str, normal_only: bool = False) -> None:
        source.require([label])
        if not is_numeric(kind := source.schema.field(label).type):
            raise FastanomError(f"The label {label!r} holds {kind}. {_REMEDY}")
        super().__init__(source)
        self._label, self._normal_only = label, normal_only

    def pieces(self, request: Request) -> Iterator[Piece]:
        if not self._normal_only and self._label not in request.keep:
            return self.source.pieces(request)
        pieces = self.source.pieces(request._replace(numbers=[*request.numbers, self._label]))
        return (map(self._detach_label, piece) for piece in pieces)

    def _detach_label(self, chunk: Chunk) -> Chunk:
        width = chunk.block.address.size - 1
        labels = take_rows(slice_columns(chunk.block, width, width + 1))[:, 0]
        self._check(labels, chunk.start)
        block, kept = slice_columns(chunk.block, 0, width), chunk.kept
        if self._normal_only:
            values = take_rows(block)
            values[labels != 0] = np.nan
            block = matrix_block(values)
        if isinstance(array := kept.get(self._label), pa.Array) and not is_numeric(array.type):
            known = ~np.isnan(labels)  # A CSV file keeps its columns as text.
            kept = kept | {self._label: arrow_array((labels == 1).astype(np.int8), known)}
        return Chunk(chunk.start, block, kept)

    def _check(self, labels: Floats, start: int) -> None:
        if (odd := np.flatnonzero((labels != 0) & (labels != 1) & ~np.isnan(labels))).size:
            raise FastanomError(
                f"The label {self._label!r} is {labels[odd[0]]:g} in row {start + odd[0]:,}. {_REMEDY}"
            )


_REMEDY = "Labels are 0 for a normal row and 1 for an anomaly."
