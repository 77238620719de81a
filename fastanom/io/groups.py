"""An input's rows split by a label, in one pass, so that each group can be read by itself."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.column import number_groups
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Piece, Request, Source
from fastanom.io.spool import Spool
from fastanom.kernels.arrays import Matrix
from fastanom.threads import spans

MAX_GROUPS = 1000
BUFFER_BYTES = 2**25  # A shorter input never reaches the disk.

Label = str | None


@contextmanager
def split(rows: Rows, by: str) -> Iterator[dict[Label, Rows]]:
    """Yield the rows of each label, as text and in order. Rows without one come last, as None."""
    rows.source.require([by])
    with closing(Spool("the groups", BUFFER_BYTES)) as spool:
        groups: dict[Label, _Group] = defaultdict(lambda: _Group(rows.names, spool))

        def work(chunk: Chunk) -> tuple[int, list[tuple[Label, int]]]:
            values, sizes = _sorted_by_label(chunk, by)
            return spool.write(values.data), sizes

        for offset, sizes in rows.map(work, "Grouping", keep=[by]):
            for label, size in sizes:
                groups[label].add(offset, size)
                offset += 8 * len(rows.names) * size
            _check_count(len(groups), by)
        yield {label: rows._replace(source=groups[label]) for label in sorted(groups, key=_order)}


class _Group(Source):
    """Rows of float64, in segments of the spool."""

    rows: int

    def __init__(self, names: Sequence[str], spool: Spool) -> None:
        self.schema, self.rows = pa.schema([(name, pa.float64()) for name in names]), 0
        self._spool, self._offsets, self._starts = spool, array("q"), array("q", [0])

    def add(self, offset: int, rows: int) -> None:
        self.rows += rows
        self._offsets.append(offset)
        self._starts.append(self.rows)

    def pieces(self, request: Request) -> Iterator[Piece]:
        places = np.array([self.schema.get_field_index(name) for name in request.numbers])

        def read(start: int, stop: int) -> Piece:
            yield Chunk(start, matrix_block(self._read(start, stop), places), {})

        size = request._replace(numbers=self.names).chunk_rows
        return (read(*span) for span in spans(self.rows, size))

    def _read(self, start: int, stop: int) -> Matrix:
        values = np.empty((stop - start, len(self.schema)))
        for segment in range(
            bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)
        ):
            first, last = self._starts[segment : segment + 2]
            low, high = max(start, first), min(stop, last)
            offset = self._offsets[segment] + (low - first) * values[0].nbytes
            self._spool.read(offset, values[low - start : high - start].data)
        return values


def _sorted_by_label(chunk: Chunk, by: str) -> tuple[Matrix, list[tuple[Label, int]]]:
    """The chunk's rows, and each label with the length of its run."""
    try:
        distinct, places = number_groups(chunk.kept[by])
        labels = distinct[: MAX_GROUPS + 1].cast(pa.string()).to_pylist()
    except (pa.ArrowException, FastanomError) as error:
        raise FastanomError(
            f"Cannot group by {by!r}, which holds {chunk.kept[by].type}. Choose another column."
        ) from error
    _check_count(len(labels), by)
    codes = places.astype(np.uint16)
    values = take_rows(chunk.block, codes.argsort(kind="stable"))
    return values, list(zip(labels, np.bincount(codes).tolist(), strict=True))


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
