"""A source with a 0/1 label column, which is read as numbers whatever the format."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array, is_numeric
from fastanom.io.blocks import matrix_block, slice_columns, take_rows
from fastanom.io.source import Chunk, Piece, Request, Source, View
from fastanom.stats.confusion import LABEL_RULE, not_binary


class Labelled(View):
    """With `normal_only`, each row that is not labelled 0 reads as missing, so a fit drops it."""

    def __init__(self, source: Source, label: str, normal_only: bool = False) -> None:
        source.require([label])
        if not is_numeric(kind := source.schema.field(label).type) and kind != pa.null():
            raise FastanomError(f"The label {label!r} holds {kind}. {LABEL_RULE}")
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
        if (odd := not_binary(labels)).size:
            row = chunk.start + int(np.argmax(labels == odd[0]))
            raise FastanomError(
                f"The label {self._label!r} is {odd[0]:g} in row {row:,}. {LABEL_RULE}"
            )
        block, kept = slice_columns(chunk.block, 0, width), chunk.kept
        if self._normal_only:
            values = take_rows(block)
            values[labels != 0] = np.nan
            block = matrix_block(values)
        if isinstance(array := kept.get(self._label), pa.Array) and not is_numeric(array.type):
            known = ~np.isnan(labels)  # A CSV file keeps its columns as text.
            kept = kept | {self._label: arrow_array((labels == 1).astype(np.int8), known)}
        return Chunk(chunk.start, block, kept)
