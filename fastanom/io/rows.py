"""Chosen columns of a source, and the one loop that works through them on all threads."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, takewhile
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom import progress
from fastanom.errors import FastanomError, listing
from fastanom.io.blocks import matrix_block
from fastanom.io.source import Chunk, Piece, Request, Source
from fastanom.io.sources.memory import ArraySource
from fastanom.kernels.tiles import Block
from fastanom.threads import ordered_map

Result = TypeVar("Result")
Columns = Sequence[str | int] | str | int | None
_Values = NDArray[np.float64]  # Spelled out in a nested function, it would be built on each call.


class Rows(NamedTuple):
    source: Source
    names: Sequence[str]  # the number columns, in the order that blocks hold them
    jobs: int
    task_rows: int | None = None  # the most rows in one call of slow work, so that Ctrl-C works

    @classmethod
    def of(cls, values: _Values, jobs: int) -> "Rows":
        source = ArraySource(values)
        return cls(source, source.names, jobs)

    def map(
        self,
        work: Callable[[Chunk], Result],
        stage: str,
        keep: Sequence[str] = (),
        by_row: bool = False,
        codes: Sequence[str] = (),
        holds_rows: bool = False,
    ) -> Iterator[Result]:
        """Yield `work(chunk)` in input order, while other threads read and work ahead.

        The columns in `keep` and `codes` arrive in `chunk.kept`. One that is only in `codes` comes
        as a dictionary array wherever that is quicker, and otherwise as it is.
        Set `holds_rows` if a result is as large as its chunk.
        """
        codes = [name for name in codes if name not in keep]
        request = Request(self.names, [*keep, *codes], self.jobs, by_row, codes, holds_rows)
        pieces = self.source.pieces(request)
        if size := self.task_rows:
            pieces = ([part] for piece in pieces for chunk in piece for part in chunk.split(size))
        stopped = False

        def work_through(piece: Piece) -> list[tuple[int, Result]]:
            return [(c.block.rows, work(c)) for c in takewhile(lambda _: not stopped, piece)]

        done, finished = 0, ordered_map(work_through, pieces, self.jobs)
        try:
            for rows, result in chain.from_iterable(finished):
                yield result
                done += rows
                progress.report(stage, done, self.source.rows)
        finally:
            stopped = True
            finished.close()

    def collect(self, fill: Callable[[Chunk, _Values], object], stage: str, *shape: int) -> _Values:
        """One array with an entry of `shape` for each row, which `fill(chunk, out)` writes."""
        whole = None if self.source.rows is None else np.empty((self.source.rows, *shape))

        def work(chunk: Chunk) -> _Values:
            rows = chunk.block.rows
            out = np.empty((rows, *shape)) if whole is None else whole[chunk.start :][:rows]
            fill(chunk, out)
            return out

        parts = list(self.map(work, stage, by_row=True))
        return np.concatenate([np.empty((0, *shape)), *parts]) if whole is None else whole

    def fill(self, kernel: Callable[[Block, _Values], object], stage: str, *shape: int) -> _Values:
        """`collect`, for a function that needs only the numbers."""
        return self.collect(lambda chunk, out: kernel(chunk.block, out), stage, *shape)

    def empty_chunk(self, keep: Sequence[str]) -> Chunk:
        kept = {name: pa.nulls(0, self.source.schema.field(name).type) for name in keep}
        return Chunk(0, matrix_block(np.empty((0, len(self.names)))), kept)


def choose_columns(source: Source, columns: Columns, never: Iterable[str] = ()) -> list[str]:
    """The columns given by name or by place, or else every numeric one but `never`."""
    if columns is None:
        left_out = set(never)
        names = [name for name in source.numeric_names() if name not in left_out]
        if not names:
            found = f"The columns are {listing(source.names)}." if source.names else "It has none."
            if source.numeric_names():
                found = "Each one is excluded, kept or the label."
            raise FastanomError(f"The input has no numeric column to score. {found}")
    else:
        names = column_names(source, columns)
    source.require_numeric(names)
    return names


def column_names(source: Source, columns: Columns) -> list[str]:
    """The names of the columns that are given by name or by place."""
    names = [_name(source, column) for column in one_or_many(columns)]
    if not names:
        raise FastanomError("The list of columns is empty. Name at least one.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise FastanomError(f"Name each column once: {listing(twice)} is repeated.")
    return names


def bind_columns(source: Source, names: Sequence[str], array_width: int) -> Sequence[str]:
    """This source's names for the columns of a fit. Without names, columns bind by place.

    `array_width` is the width of the NumPy array that was fitted, or 0 for named data.
    """
    if source.named and (not array_width or set(names) <= set(source.names)):
        source.require_numeric(names)
        return names
    found = source.numeric_names()
    expected = array_width or len(names)
    if len(found) != expected:
        remedy = "Columns without names bind by place, so give the same ones in the same order."
        if (len(found), source.rows) == (1, expected):
            remedy = "A flat array is one column. For one row, pass [row]."
        raise FastanomError(
            f"The input has {len(found)} numeric columns, but the fit had {expected}. {remedy}"
        )
    if not array_width:
        return found
    return [found[int(name.removeprefix("x"))] for name in names] if source.named else names


def one_or_many(names: Any) -> list[Any]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _name(source: Source, column: object) -> str:
    if isinstance(column, bool | np.bool_ | slice):
        raise FastanomError(f"columns takes names or places, not a mask or a slice: {column}.")
    if not isinstance(column, int | np.integer):
        return str(column)
    if str(column) in source.names:  # pandas numbers its columns by default
        return str(column)
    if not 0 <= column < len(source.names):
        raise FastanomError(f"There is no column {column}: the input has {len(source.names)}.")
    return source.names[column]
