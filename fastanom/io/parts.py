"""One input made of files, whose columns may differ in order and in type."""

from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa

from fastanom.io.batches import Part, Run, chunks, evenly
from fastanom.io.source import Piece, Request, Source


class FileSource(Source):
    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self.schema = parts[0].schema
        self.rows = sum(part.rows or 0 for part in parts)
        self.files = [part.file.info.path for part in parts if part.file.is_local]

    def pieces(self, request: Request) -> Iterator[Piece]:
        start = 0
        for part in self._parts:
            for run in part.runs(request, len(self._parts) < request.jobs):
                yield chunks(start, run.batches, request)
                start += run.rows
