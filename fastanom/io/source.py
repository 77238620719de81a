"""What every kind of input offers: column names, and its rows in chunks."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from fastanom.errors import FastanomError, unknown
from fastanom.io.arrow import is_numeric, plain_text
from fastanom.io.blocks import slice_block, with_columns
from fastanom.io.csv.options import CsvOptions
from fastanom.kernels.arrays import Floats
from fastanom.kernels.tiles import Block
from fastanom.threads import spans

if TYPE_CHECKING:
    from fastanom.io.timestamps import TimeFormat


class Chunk(NamedTuple):
    """Some consecutive rows of a source, with the columns that a pass asked for."""

    start: int  # position of its first row in the input
    block: Block  # the number columns
    kept: dict[str, pa.Array]  # the kept columns, as they came

    def slice(self, start: int, stop: int) -> "Chunk":
        kept = {name: array[start:stop] for name, array in self.kept.items()}
        return Chunk(self.start + start, slice_block(self.block, start, stop), kept)

    def split(self, size: int) -> Iterator["Chunk"]:
        return (self.slice(*span) for span in spans(self.block.rows, size))


class Request(NamedTuple):
    """The columns that one pass needs. A column may be both a number and kept."""

    numbers: Sequence[str]
    keep: Sequence[str]
    jobs: int
    by_row: bool = False  # each row is worked on alone, so where chunks begin changes nothing
    codes: Sequence[str] = ()  # the kept columns that may come as dictionary arrays
    holds_rows: bool = False  # the results hold their chunks, so a piece must be short
    takes_words: bool = False  # a word in a CSV column of numbers is infinity, and no error

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.numbers, *self.keep]))

    @property
    def chunk_rows(self) -> int:
        """A chunk is long enough to hide Python's overhead, yet fits in the last-level cache."""
        return min(max(2**20 // max(len(self.numbers) + len(self.keep), 1), 2**10), 2**17)

    def spans(self, rows: int) -> Iterator[tuple[int, int]]:
        """Cut rows into chunks. With `by_row` the last ones shrink, so threads finish together."""
        most, start = self.chunk_rows, 0
        least = max(most // 6, min(most, 2**10)) if self.by_row else most
        while left := rows - start:
            size = min(max(left // 3, least) if left >= 2 * least else left, most)
            yield start, start + size
            start += size


# The chunks that one thread takes as a task. They are read only when that thread iterates.
Piece = Iterable[Chunk]


class Source(ABC):
    """An input of any kind: its columns, and its rows in chunks."""

    schema: pa.Schema
    rows: int | None = None  # None if only reading the input can tell
    named = True  # false for a NumPy array, whose columns are called x0, x1 and so on
    incidental: frozenset[str] = frozenset()  # index and partition columns: not scored unless named
    files: Sequence[str] = ()  # the local files behind it, which no output may replace
    file_rows: Sequence[tuple[str, int]] = ()  # each file's name and rows, after a whole pass
    keeps_text = False  # whether its cells are text, from which it parses the numbers
    csv_options: CsvOptions | None = None  # what the files were opened with
    date_order: str | None = None  # DMY, MDY or YMD, if the user gave it

    @abstractmethod
    def pieces(self, request: Request) -> Iterator[Piece]:
        """The rows in order. Where chunks begin must not depend on `request.jobs`."""

    def replayable(self, keep: Sequence[str] = ()) -> "Source":
        """A source with the same rows, for a caller that will read them more than once.

        A stream is copied to a spool. Short or slow files are read once and saved, together with
        the columns in `keep`, which a later pass will ask for.
        """
        return self

    @property
    def names(self) -> list[str]:
        return self.schema.names

    @property
    def decimal_mark(self) -> str:
        """The decimal mark of numbers that are kept as text."""
        return "."

    @property
    def is_stream(self) -> bool:
        """Whether a pass may use the rows up, unless `replayable` is called first."""
        return self.rows is None and not self.files

    @property
    def array_width(self) -> int:
        """The width of an array without column names, or else 0. A fit records it for binding."""
        return 0 if self.named else len(self.names)

    @property
    def notes(self) -> Sequence[str]:
        """Sentences for the user, such as on a line left out. A whole pass completes them."""
        return ()

    def time_format(self, name: str, default: str | None = None) -> "TimeFormat":
        """How to read a column's dates. `default` is the order to take if they do not show one.

        This reads the column until it can tell, so call it once, before a pass.
        """
        from fastanom.io.timestamps import TimeFormat, settle_format

        if self.date_order:
            return TimeFormat(name, self.date_order)
        chunks = (chunk for piece in self.pieces(Request((), [name], 1)) for chunk in piece)
        return settle_format(name, (chunk.kept[name] for chunk in chunks), default)

    def first_values(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """These columns in the first chunk. This uses a stream up."""
        chunks = chain.from_iterable(self.pieces(Request((), names, 1))) if names else ()
        return next((c.kept for c in chunks), dict.fromkeys(names, pa.nulls(0, pa.string())))

    def spells_times(self, name: str) -> bool:
        """Whether a text column holds dates. A reader of text has told that in its schema."""
        from fastanom.io.timestamps import spells_times

        return not self.keeps_text and spells_times(self.first_values([name])[name])

    def numeric_names(self) -> list[str]:
        """The columns that are used when none are named."""
        numeric = (field.name for field in self.schema if is_numeric(field.type))
        return [name for name in numeric if name not in self.incidental]

    def require(self, names: Iterable[str]) -> None:
        present = Counter(self.names)
        for name in names:
            if name not in present:
                raise unknown("column", name, present)
            if present[name] > 1:
                raise FastanomError(f"Several columns are called {name!r}. Rename them.")

    def require_numeric(self, names: Sequence[str]) -> None:
        self.require(names)
        for name in names:
            kind = self.schema.field(name).type
            if not is_numeric(kind) and kind != pa.null():
                raise FastanomError(f"Column {name!r} holds {kind}, not numbers. Leave it out.")


class View(Source):
    """The base of a source that wraps another, and has the same columns and rows."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.schema, self.rows, self.named = source.schema, source.rows, source.named
        self.incidental, self.files = source.incidental, source.files
        self.keeps_text = source.keeps_text
        self.csv_options, self.file_rows = source.csv_options, source.file_rows

    def converted(
        self, request: Request, readers: Mapping[str, Callable[[pa.Array], Floats]]
    ) -> Iterator[Piece]:
        """The wrapped source's pieces, in which these functions make numbers of some columns."""
        places = {name: place for place, name in enumerate(request.numbers) if name in readers}
        further = [name for name in places if name not in request.keep]
        wider = request._replace(
            numbers=[name for name in request.numbers if name not in places],
            keep=[*request.keep, *further],
            codes=[*request.codes, *further],
        )

        def convert(chunk: Chunk) -> Chunk:
            # Every later step would otherwise copy the text out of its views again.
            kept = chunk.kept | {name: plain_text(chunk.kept[name]) for name in further}
            added = {place: readers[name](kept[name]) for name, place in places.items()}
            return Chunk(chunk.start, with_columns(chunk.block, added), kept)

        return (map(convert, piece) for piece in self.source.pieces(wider))

    @property
    def notes(self) -> Sequence[str]:
        return self.source.notes

    def time_format(self, name: str, default: str | None = None) -> "TimeFormat":
        return self.source.time_format(name, default)

    @property
    def decimal_mark(self) -> str:
        return self.source.decimal_mark

    def numeric_names(self) -> list[str]:
        return self.source.numeric_names()

    def require(self, names: Iterable[str]) -> None:
        self.source.require(names)

    def require_numeric(self, names: Sequence[str]) -> None:
        self.source.require_numeric(names)
