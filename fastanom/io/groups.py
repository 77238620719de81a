"""An input's rows split by a label, in one pass, so that each group can be read by itself."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import decoded, numbers_of
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Piece, Request, Source
from fastanom.kernels.arrays import Matrix
from fastanom.threads import spans

MAX_GROUPS = 1000
BUFFER_BYTES = 2**25  # Rows wait in memory up to this size, and a shorter input never leaves it.

Label = str | None


@contextmanager
def split(rows: Rows, by: str) -> Iterator[dict[Label, Rows]]:
    """Yield the rows of each label, as text and in order. Rows without one come last, as None."""
    rows.source.require([by])
    # The file has no name, so it goes away however the process ends.
    with tempfile.SpooledTemporaryFile(BUFFER_BYTES) as file:
        lock = threading.Lock()
        groups: dict[Label, _Group] = defaultdict(lambda: _Group(rows.names, file, lock))
        waiting = 0
        for parts in rows.map(lambda chunk: _split_chunk(chunk, by), "Grouping", keep=[by]):
            for label, values in parts:
                groups[label].waiting.append(values)
                waiting += values.nbytes
            _check_count(len(groups), by)
            if waiting > BUFFER_BYTES:
                waiting = 0
                for group in groups.values():
                    group.write()
        for group in groups.values():
            group.write()
        yield {label: rows._replace(source=groups[label]) for label in sorted(groups, key=_order)}


class _Group(Source):
    """Rows of float64, in segments of a file that all groups share."""

    rows: int

    def __init__(self, names: Sequence[str], file: IO[bytes], lock: threading.Lock) -> None:
        self.schema, self.rows = pa.schema([(name, pa.float64()) for name in names]), 0
        self.waiting: list[Matrix] = []
        self._file, self._lock = file, lock
        self._segments: list[tuple[int, int, int]] = []  # offset, first row, row past the last

    def write(self) -> None:
        first, offset = self.rows, self._file.tell()
        try:
            for values in self.waiting:
                self._file.write(values.data)
                self.rows += len(values)
            self._file.flush()
        except OSError as error:
            raise FastanomError(
                f"Cannot copy the groups to {tempfile.gettempdir()}: {error.strerror or error}. "
                "Set TMPDIR to a folder with more room."
            ) from error
        self._segments.append((offset, first, self.rows))
        self.waiting = []

    def pieces(self, request: Request) -> Iterator[Piece]:
        places = np.array([self.schema.get_field_index(name) for name in request.numbers])

        def read(start: int, stop: int) -> Piece:
            yield Chunk(start, matrix_block(self._read(start, stop), places), {})

        size = request._replace(numbers=self.names).chunk_rows
        return (read(*span) for span in spans(self.rows, size))

    def _read(self, start: int, stop: int) -> Matrix:
        values = np.empty((stop - start, len(self.schema)))
        for offset, first, last in self._segments:
            low, high = max(start, first), min(stop, last)
            if low < high:
                with self._lock:
                    self._file.seek(offset + (low - first) * values[0].nbytes)
                    self._file.readinto(values[low - start : high - start])  # type: ignore[attr-defined]
        return values


def _split_chunk(chunk: Chunk, by: str) -> list[tuple[Label, Matrix]]:
    try:
        encoded = decoded(chunk.kept[by]).dictionary_encode(null_encoding="encode")
        _check_count(len(encoded.dictionary), by)
        labels = encoded.dictionary.cast(pa.string()).to_pylist()
    except pa.ArrowException as error:
        raise FastanomError(
            f"Cannot group by {by!r}, which holds {chunk.kept[by].type}. Choose another column."
        ) from error
    codes = numbers_of(encoded.indices).astype(np.uint16)
    values = take_rows(chunk.block, codes.argsort(kind="stable"))
    ends = [0, *np.bincount(codes, minlength=len(labels)).cumsum()]
    return [(label, values[a:b]) for label, (a, b) in zip(labels, pairwise(ends), strict=True)]


def _check_count(groups: int, by: str) -> None:
    if groups > MAX_GROUPS:
        raise FastanomError(
            f"Column {by!r} has more than {MAX_GROUPS:,} different values, which is the most "
            "groups there can be. Group by a column with fewer."
        )


def _order(label: Label) -> tuple[int, float, str]:
    """Numbers by their size, then text, then None."""
    if label is None:
        return 2, 0, ""
    with suppress(ValueError):
        if not np.isnan(number := float(label)):
            return 0, number, label
    return 1, 0, label
