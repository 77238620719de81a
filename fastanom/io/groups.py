"""Splits an input's rows into parts in one pass, so that each part can be read by itself."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
import pyarrow as pa

from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Piece, Request, Source
from fastanom.io.spool import Spool
from fastanom.kernels.arrays import Integers, Matrix
from fastanom.threads import spans

BUFFER_BYTES = 2**25  # A shorter input never reaches the disk.


class Part(Source):
    """Rows of float64, in segments of the spool."""

    rows: int

    def __init__(self, names: Sequence[str], spool: Spool) -> None:
        self.schema, self.rows = pa.schema([(name, pa.float64()) for name in names]), 0
        self._spool, self._offsets, self._starts = spool, list[int](), [0]

    def add(self, offset: int, rows: int) -> None:
        self.rows += rows
        self._offsets.append(offset)
        self._starts.append(self.rows)

    def pieces(self, request: Request) -> Iterator[Piece]:
        places = np.array([self.schema.get_field_index(name) for name in request.numbers])

        def read(start: int, stop: int) -> Piece:
            yield Chunk(start, matrix_block(self.read(start, stop), places), {})

        size = request._replace(numbers=self.names).chunk_rows
        return (read(*span) for span in spans(self.rows, size))

    def read(self, start: int, stop: int) -> Matrix:
        values, starts = np.empty((stop - start, len(self.schema))), self._starts
        for segment in range(bisect_right(starts, start) - 1, bisect_left(starts, stop)):
            low, high = max(start, starts[segment]), min(stop, starts[segment + 1])
            offset = self._offsets[segment] + (low - starts[segment]) * values[0].nbytes
            self._spool.read(offset, values[low - start : high - start].data)
        return values


@contextmanager
def split(
    rows: Rows, names: Sequence[str], parts_of: Callable[[Chunk], Integers]
) -> Iterator[list[Part]]:
    """Yield the parts in the order of their numbers. `names` are for the blocks' columns."""
    with closing(Spool("the groups", BUFFER_BYTES)) as spool:
        parts: dict[int, Part] = defaultdict(lambda: Part(names, spool))

        def work(chunk: Chunk) -> tuple[int, Integers]:
            numbers = parts_of(chunk)
            values = take_rows(chunk.block, numbers.argsort(kind="stable"))
            return spool.write(values.data), np.bincount(numbers)

        for offset, sizes in rows.map(work, "Grouping"):
            for number in np.flatnonzero(sizes).tolist():
                parts[number].add(offset, size := int(sizes[number]))
                offset += 8 * len(names) * size
        yield [parts[number] for number in sorted(parts)]
