"""Sources over data that is already in memory."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array
from fastanom.io.blocks import matrix_block
from fastanom.io.source import Chunk, Piece, Request, Source
from fastanom.io.sources.batches import arranged, coalesced, pieces_of

_DOORS = "Give paths, an array of rows × columns, a data frame, or an Arrow table or stream."


class ArraySource(Source):
    """A NumPy array or a SciPy sparse matrix of any numeric dtype. A 1-D array is one column."""

    named = False

    def __init__(self, data: Any) -> None:
        self._sparse = hasattr(data, "tocsr")
        try:
            if self._sparse:
                array = (data.reshape(-1, 1) if data.ndim == 1 else data).tocsr()
            elif hasattr(data, "filled"):  # a masked array
                array = data.astype(np.float64).filled(np.nan)
            else:
                array = np.asarray(data)
            if array.dtype == object:
                array = array.astype(np.float64)
        except TypeError as error:
            raise FastanomError(f"This {type(data).__name__} is not a table. {_DOORS}") from error
        except (ValueError, OverflowError) as error:
            raise FastanomError(
                f"This {type(data).__name__} is not a table: {error}. {_DOORS}"
            ) from error
        if array.dtype.kind == "c":
            raise FastanomError("Complex data not supported. Pass its real and imaginary parts.")
        if array.dtype.kind not in "biuf":
            raise FastanomError(f"The array holds {array.dtype}, not real numbers.")
        if array.ndim == 0:
            raise FastanomError(f"A {type(data).__name__} is not a table. {_DOORS}")
        if array.ndim > 2:
            raise FastanomError(f"The array has {array.ndim} dimensions. Give rows × columns.")
        if not array.dtype.isnative or array.dtype.itemsize > 8:  # Arrow has no such types.
            array = array.astype(np.float64)
        self._matrix = array if array.ndim == 2 else array[:, None]
        self.rows: int = array.shape[0]

    @cached_property
    def schema(self) -> pa.Schema:
        kind = pa.from_numpy_dtype(self._matrix.dtype)
        return pa.schema([(name, kind) for name in self.names])

    @property
    def names(self) -> list[str]:
        return _positional_names(self._matrix.shape[1])

    def numeric_names(self) -> list[str]:
        return self.names

    def require_numeric(self, names: Sequence[str]) -> None:
        if names != self.names:
            self.require(names)

    def pieces(self, request: Request) -> Iterator[Piece]:
        everything = request.numbers == self.names
        places = None if everything else np.array([int(n[1:]) for n in request.numbers], np.int64)

        def read(start: int, stop: int) -> Piece:
            rows = self._matrix[start:stop]
            kept = {name: arrow_array(self._column(rows, int(name[1:]))) for name in request.keep}
            if self._sparse:  # Only this chunk's wanted columns are made dense.
                block = matrix_block((rows if places is None else rows[:, places]).toarray())
            else:
                block = matrix_block(rows, places)
            yield Chunk(start, block, kept)

        return (read(*span) for span in request.spans(self.rows))

    def _column(self, rows: Any, place: int) -> Any:
        return rows[:, [place]].toarray()[:, 0] if self._sparse else rows[:, place]


class TableSource(Source):
    """An Arrow table."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.schema = table.schema
        self.rows = table.num_rows
        self.incidental = index_columns(table.schema)

    def pieces(self, request: Request) -> Iterator[Piece]:
        batches = arranged(self._table, request).to_reader()
        return pieces_of(coalesced(batches, request), request, self.rows)


def index_columns(schema: pa.Schema) -> frozenset[str]:
    """The columns that were the index of a pandas frame."""
    with suppress(ValueError):  # Metadata that is not valid JSON names no index.
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        return frozenset(name for name in index if isinstance(name, str))
    return frozenset()


@lru_cache(maxsize=8)
def _positional_names(width: int) -> list[str]:
    return [f"x{place}" for place in range(width)]
