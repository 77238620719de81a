"""Open whatever the user passes as one column of numbers, without changing their digits."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fastanom.digits.conversion import as_labels, as_numbers
from fastanom.digits.extraction import Extracted, Notation, extract, has_digits
from fastanom.errors import FastanomError, listing
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Source
from fastanom.io.sources.dataset import FileSource
from fastanom.io.sources.inputs import open_source
from fastanom.io.sources.memory import TableSource
from fastanom.threads import thread_count

Result = TypeVar("Result")


class NumberColumn(NamedTuple):
    source: Source
    name: str
    notation: Notation
    jobs: int

    def extract(self, array: pa.Array, start: int) -> Extracted:
        try:
            return extract(array, start, self.notation)
        except FastanomError as error:
            raise FastanomError(f"Column {self.name!r}: {error}") from error

    def map(
        self, work: Callable[[Extracted, Chunk], Result], stage: str, keep: Sequence[str] = ()
    ) -> Iterator[Result]:
        """Yield `work(numbers, chunk)` in input order. An empty input gives one empty chunk."""

        def run(chunk: Chunk) -> Result:
            return work(self.extract(chunk.kept[self.name], chunk.start), chunk)

        self.source.require(keep)
        kept = list(dict.fromkeys([self.name, *keep]))
        rows, empty = Rows(self.source, [], self.jobs), True
        for result in rows.map(run, stage, kept):
            empty = False
            yield result
        if empty:
            yield run(rows.empty_chunk(kept))


def open_column(
    values: Any, column: str | None, n_jobs: int | None, **beside: Any
) -> tuple[NumberColumn, dict[str, str]]:
    """Open the numbers. Also return the column name of each argument in `beside` that is given.

    Such an argument is a column's name or, beside plain values, one entry for each value.
    """
    beside = {what: given for what, given in beside.items() if given is not None}
    if column is None and not _is_data(values):
        source, name, names = _plain_source(values, beside), "values", {k: k for k in beside}
    else:
        source, names = open_source(values), beside
        if unnamed := [what for what, given in beside.items() if not isinstance(given, str)]:
            raise FastanomError(f"With a table or a file, {unnamed[0]} must be a column's name.")
        name = _only_column(source, list(names.values())) if column is None else column
        source = _with_exact_objects(values, name) or source
    source.require([name, *names.values()])
    if not has_digits(kind := source.schema.field(name).type):
        raise FastanomError(f"Column {name!r} holds {kind}. Give numbers, or strings of digits.")
    notation = Notation(source.decimal_mark, as_cells=isinstance(source, FileSource))
    return NumberColumn(source, name, notation, thread_count(n_jobs)), names


def _is_data(values: Any) -> bool:
    if hasattr(values, "__arrow_c_stream__"):
        return not isinstance(values, pa.ChunkedArray) and len(getattr(values, "shape", ())) != 1
    if isinstance(values, list | tuple):  # Text in a list is digits, unless `column` is given.
        return bool(values) and isinstance(values[0], os.PathLike)
    return isinstance(values, str | os.PathLike | Source | Mapping)


def _only_column(source: Source, taken: list[str]) -> str:
    names = [name for name in source.names if name not in (*source.incidental, *taken)]
    if len(names) != 1:
        raise FastanomError(
            f"Name the column that holds the numbers (column=, or --column): {listing(names)}."
        )
    return names[0]


def _with_exact_objects(data: Any, name: str) -> Source | None:
    """Reopen a column of Python objects, as giving them all one type can change their digits."""
    columns = {str(key): column for key, column in data.items()} if hasattr(data, "items") else {}
    if name not in columns or getattr(columns[name], "dtype", np.dtype(object)) != np.dtype(object):
        return None
    return open_source(columns | {name: as_numbers(columns[name])})


def _plain_source(values: Any, beside: dict[str, Any]) -> Source:
    arrays = {"values": as_numbers(values)}
    arrays |= {what: as_labels(given, what) for what, given in beside.items()}
    for what, array in arrays.items():
        if len(array) != len(arrays["values"]):
            raise FastanomError(
                f"There are {len(arrays['values']):,} values, but {what} has {len(array):,} "
                "entries. Give one for each value."
            )
    return TableSource(pa.Table.from_arrays(list(arrays.values()), list(arrays)))
