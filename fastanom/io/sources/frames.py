"""Sources made of separate columns: pandas frames, structured arrays and dictionaries.

Converting a frame to Arrow takes longer than scoring it, so numbers are read where they lie.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array, is_numeric, single
from fastanom.io.blocks import KIND_OF_DTYPE, columns_block, slice_block
from fastanom.io.source import Chunk, Piece, Request, Source
from fastanom.io.sources.batches import coalesced, pieces_of
from fastanom.io.sources.objects import first_values, holds_objects, non_numbers, to_arrow


class ColumnSource(Source):
    def __init__(self, names: Sequence[Any], columns: Sequence[Any], rows: int) -> None:
        self._names, self._columns = [str(name) for name in names], columns
        self._by_name = dict(zip(self._names, columns, strict=True))
        self._converted: dict[str, pa.ChunkedArray] = {}
        self.rows: int = rows

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(name, self._type(name)) for name in self._names])

    @property
    def names(self) -> list[str]:
        return self._names

    def numeric_names(self) -> list[str]:
        chosen = (name for name in self._names if name not in self.incidental)
        return [n for n in chosen if _has_number_dtype(self._by_name[n]) or self._holds_numbers(n)]

    def require_numeric(self, names: Sequence[str]) -> None:
        distinct = len(self._by_name) == len(self._names)
        doubtful = [n for n in names if not (distinct and _has_number_dtype(self._by_name.get(n)))]
        if not doubtful:
            return
        self.require(doubtful)
        mixed = (n for n in doubtful if not is_numeric(self._type(n)) and self._holds_numbers(n))
        firsts = ((name, non_numbers(self._by_name[name])[:1]) for name in mixed)
        if faults := [f"Column {n!r} holds numbers, but also {w[0]!r}." for n, w in firsts if w]:
            raise FastanomError(f"{' '.join(faults)} Mend such a value, or leave its column out.")
        super().require_numeric(doubtful)

    def pieces(self, request: Request) -> Iterator[Piece]:
        numbers = [self._by_name[name] for name in request.numbers]
        if not all(map(_is_plain, numbers)):
            names = [*request.numbers, *request.keep]
            arrays = [*map(self._arrow_numbers, request.numbers), *map(self._arrow, request.keep)]
            return pieces_of(coalesced(pa.table(arrays, names).to_reader(), request), request)
        in_place = all(column.dtype in KIND_OF_DTYPE for column in numbers)
        whole = columns_block(numbers, self.rows) if in_place else None
        kept = {name: self._arrow(name) for name in request.keep}

        def read(start: int, stop: int) -> Piece:
            if whole is None:
                block = columns_block([column[start:stop] for column in numbers], stop - start)
            else:
                block = slice_block(whole, start, stop)
            yield Chunk(start, block, {n: single(c[start:stop]) for n, c in kept.items()})

        return (read(*span) for span in request.spans(self.rows))

    def _arrow_numbers(self, name: str) -> pa.Array | pa.ChunkedArray:
        column = self._by_name[name]
        if not _is_plain(column):
            return self._arrow(name)
        fits = column.dtype.isnative and column.itemsize <= 8
        return arrow_array(column if fits else column.astype(np.float64))

    def _holds_numbers(self, name: str) -> bool:
        """A column with a stray word among its numbers counts, so it is refused, not skipped."""
        column = self._by_name[name]
        if is_numeric(self._type(name)):
            return True
        if not holds_objects(column):
            return False
        present = first_values(column)
        return bool(present) and 2 * len(non_numbers(present)) <= len(present)

    def _type(self, name: str) -> pa.DataType:
        column = self._by_name[name]
        if _is_plain(column):
            return pa.float64() if column.itemsize > 8 else pa.from_numpy_dtype(column.dtype)
        if holds_objects(column) and {type(value) for value in first_values(column)} == {str}:
            return pa.string()
        return self._arrow(name).type

    def _arrow(self, name: str) -> pa.ChunkedArray:
        if name not in self._converted:
            try:
                array = to_arrow(self._by_name[name])
            except UnicodeEncodeError as error:
                raise FastanomError(
                    f"Column {name!r} holds {error.object[:80]!a}, which is not valid Unicode "
                    "(it has a lone surrogate). Mend that value, or drop the column."
                ) from error
            self._converted[name] = (
                pa.chunked_array([array]) if isinstance(array, pa.Array) else array
            )
        return self._converted[name]


def frame_source(frame: Any) -> ColumnSource:
    """Open a pandas frame. Its index is never a feature, but its named levels can be kept."""
    names = frame.columns.tolist()
    columns = [c.values if isinstance(c.dtype, np.dtype) else c.array for _, c in frame.items()]
    taken = [*names, *frame.index.names]
    levels = [name for name in frame.index.names if name is not None and taken.count(name) == 1]
    columns += [frame.index.get_level_values(name).array for name in levels]
    source = ColumnSource(names + levels, columns, len(frame))
    source.incidental = frozenset(map(str, levels))
    return source


def mapping_source(columns: Mapping[Any, Any]) -> ColumnSource:
    try:
        lengths = {len(column) for column in columns.values()}
    except TypeError:
        lengths = set()
    # Text, mappings and sets have a length too, but they are not columns.
    if len(lengths) != 1 or any(isinstance(c, str | Mapping | Set) for c in columns.values()):
        raise FastanomError("Give each column as a list or an array, and all of one length.")
    return ColumnSource(list(columns), list(columns.values()), lengths.pop())


def _is_plain(column: Any) -> bool:
    """Whether it is a NumPy array of numbers."""
    return type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind in "biuf"


def _has_number_dtype(column: Any) -> bool:
    """Whether NumPy or pandas calls it numeric. Asking them saves a conversion to Arrow."""
    kind = getattr(getattr(column, "dtype", None), "kind", "O")
    return kind in "biuf" and column.ndim == 1
