"""A source with a 0/1 label column, which is read as numbers whatever the format."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fastanom.io.arrow import arrow_array, is_numeric
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.source import Chunk, Piece, Request, Source, View
from fastanom.stats.labels import labels_in, wrong_type


class Labelled(View):
    """With `normal_only`, each row that is not labelled 0 reads as missing, so a fit drops it."""

    def __init__(self, source: Source, label: str, normal_only: bool = False) -> None:
        source.require([label])
        if not is_numeric(kind := source.schema.field(label).type) and kind != pa.null():
            raise wrong_type(label, kind)
        super().__init__(source)
        self._label, self._normal_only = label, normal_only

    def pieces(self, request: Request) -> Iterator[Piece]:
        keep = list(dict.fromkeys([*request.keep, self._label]))
        pieces = self.source.pieces(request._replace(keep=keep))
        return (map(self._labelled, piece) for piece in pieces)

    def _labelled(self, chunk: Chunk) -> Chunk:
        labels = labels_in(chunk, self._label)
        if self._normal_only:
            values = take_rows(chunk.block)
            values[labels != 0] = np.nan
            return chunk._replace(block=matrix_block(values))
        if is_numeric(chunk.kept[self._label].type):
            return chunk
        numbers = arrow_array((labels == 1).astype(np.int8), ~np.isnan(labels))
        return chunk._replace(kept=chunk.kept | {self._label: numbers})
