"""The label column of a job, which is read as numbers whatever the format."""

from collections.abc import Iterator

import numpy as np

from fastanom.io.arrow import arrow_array, is_numeric
from fastanom.io.source import Chunk, Piece, Request, Source, View
from fastanom.model.scan import Mask
from fastanom.stats.labels import labels_in


def not_anomalies(source: Source, label: str) -> Mask:
    """The rows that are not known to be anomalies: those labelled 0, and those without a label."""
    source.require([label])
    return Mask(label, lambda chunk: labels_in(chunk, label) != 1)


class Labelled(View):
    """A source whose label column is checked, and converted to numbers if it is text."""

    def __init__(self, source: Source, label: str) -> None:
        source.require([label])
        super().__init__(source)
        self._label = label

    def pieces(self, request: Request) -> Iterator[Piece]:
        pieces = self.source.pieces(request)
        return (map(self._labelled, p) for p in pieces) if self._label in request.keep else pieces

    def _labelled(self, chunk: Chunk) -> Chunk:
        labels = labels_in(chunk, self._label)
        if is_numeric(chunk.kept[self._label].type):
            return chunk
        numbers = arrow_array((labels == 1).astype(np.int8), ~np.isnan(labels))
        return chunk._replace(kept=chunk.kept | {self._label: numbers})
