"""One input made of files, whose columns may differ in order and in type."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import (
    arrow_array,
    decoded,
    is_numeric,
    is_span,
    is_text,
    numbers_of,
    text_array,
    validity_of,
)
from fastanom.io.source import Piece, Request, Source
from fastanom.io.sources.batches import (
    Batches,
    LazyBatches,
    bundles,
    coalesced,
    joined,
    loaded,
    pieces_of,
)
from fastanom.io.sources.files import File, reading
from fastanom.io.sources.memory import index_columns
from fastanom.io.sources.schemas import common_schema, common_type, decode_names, partition_types
from fastanom.threads import ordered_map

_BUNDLE_BYTES = 2**21  # Smaller files are read whole, several at a time.
_MOST_NOTES = 5


class FileReader(ABC):
    """Reads one file of an input. Each format has its own subclass."""

    file: File
    schema: pa.Schema
    rows: int | None = None  # None if only reading the file can tell
    keeps_text = False  # whether kept columns come as text, but for durations and times of day
    notes: Sequence[str] = ()  # for `Source.notes`

    @abstractmethod
    def batches(self, request: Request, alone: bool) -> Iterator[Batches]:
        """The rows in order. `alone` says that too few other files can keep the threads busy."""

    @property
    def incidental(self) -> Iterable[str]:
        return index_columns(self.schema)

    @property
    def decimal_mark(self) -> str | None:
        return None


class FileSource(Source):
    """The files' rows, one file after another, under one schema."""

    def __init__(self, readers: Sequence[FileReader]) -> None:
        self.readers = readers
        self._layouts = _one_of_each_layout(readers)
        self._keys = partition_types(reader.file.partition for reader in readers)
        for reader in self._layouts:
            with reading(reader.file.name):
                decode_names(reader.schema)
        schemas = [reader.schema for reader in self._layouts]
        self.schema = common_schema(schemas, self._keys, several=len(readers) > 1)
        counts = [reader.rows for reader in readers if reader.rows is not None]
        self.rows = sum(counts) if len(counts) == len(readers) else None
        self.incidental = frozenset(self._keys).union(*(p.incidental for p in self._layouts))
        self.keeps_text = all(reader.keeps_text for reader in self._layouts)
        self.files = [reader.file.info.path for reader in readers if reader.file.is_local]
        self._places = {reader: place for place, reader in enumerate(readers)}
        self.file_rows: list[tuple[str, int]] = [(r.file.name, r.rows or 0) for r in readers]

    @property
    def decimal_mark(self) -> str:
        marks = {mark: reader.file.name for reader in self.readers if (mark := reader.decimal_mark)}
        if len(marks) > 1:
            raise FastanomError(
                f"{marks['.']} has decimal points, but {marks[',']} has decimal commas. "
                "Read them one at a time."
            )
        return next(iter(marks), ".")

    @property
    def notes(self) -> Sequence[str]:
        notes = [note for reader in self.readers for note in reader.notes]
        more = f"There are {len(notes) - _MOST_NOTES:,} more such notes on the input's files."
        return notes if len(notes) <= _MOST_NOTES else [*notes[:_MOST_NOTES], more]

    def numeric_names(self) -> list[str]:
        if set(self.schema.types) == {pa.null()}:
            raise FastanomError(
                f"{self.readers[0].file.name} has column names, but no rows of data."
            )
        return super().numeric_names()

    def require(self, names: Iterable[str]) -> None:
        names = list(names)
        super().require(names)
        for reader in self._layouts:
            present = {*reader.schema.names, *reader.file.partition}
            if missing := [name for name in names if name not in present]:
                raise FastanomError(
                    f"{reader.file.name} has no column {missing[0]!r}, which other files of the "
                    "input have. Leave out that column or that file."
                )

    def require_numeric(self, names: Sequence[str]) -> None:
        self.require(names)
        for reader in self._layouts:
            types = self._keys | dict(zip(reader.schema.names, reader.schema.types, strict=True))
            for name in names:
                if not is_numeric(types[name]) and types[name] != pa.null():
                    raise FastanomError(
                        f"Column {name!r} of {reader.file.name} holds {types[name]}, not numbers. "
                        "Leave it out."
                    )

    def pieces(self, request: Request) -> Iterator[Piece]:
        self.require(request.columns)
        return pieces_of(self.batches(request), request)

    def batches(self, request: Request) -> Iterator[Batches]:
        several, share = len(self.readers) > 1, partial(bundle_share, request=request)
        kinds = {name: self.kept_type(name) for name in request.keep}

        def read(reader: FileReader, request: Request) -> Iterator[Batches]:
            rows = 0
            for batch in self._read(reader, request, kinds):
                rows += batch.num_rows
                yield batch
            self.file_rows[self._places[reader]] = reader.file.name, rows

        def read_whole(readers: list[FileReader]) -> list[pa.RecordBatch]:
            serial = request._replace(jobs=1)
            stream = chain.from_iterable(read(reader, serial) for reader in readers)
            return list(joined(list(loaded(stream))))

        for small, readers in groupby(self.readers, lambda reader: several and share(reader) < 1):
            if small:
                for batches in ordered_map(read_whole, bundles(readers, share), request.jobs):
                    yield from coalesced(batches, request)
            else:
                for reader in readers:
                    yield from read(reader, request)

    def _read(
        self, reader: FileReader, request: Request, kinds: dict[str, pa.DataType]
    ) -> Iterator[Batches]:
        """One file's batches, with partition keys added and kept columns cast to `kinds`."""
        alone = len(self.readers) < request.jobs
        if not self._keys and len(self._layouts) == 1 and not self._widened(reader, request):
            return reader.batches(request, alone)
        stored = set(reader.schema.names)
        own = request._replace(
            numbers=[name for name in request.numbers if name in stored],
            keep=[name for name in request.keep if name in stored],
            codes=[name for name in request.codes if name in stored],
        )

        def conformed(batch: Batches) -> Batches:
            if isinstance(batch, LazyBatches):
                return batch._replace(batches=map(conformed, batch.batches))
            found = iter(batch.columns)
            names = [*request.numbers, *request.keep]
            columns = [next(found) if n in stored else self._key(reader, n, batch) for n in names]
            for place, name in enumerate(request.keep, len(request.numbers)):
                if name not in request.codes or not _is_coded_text(columns[place].type):
                    columns[place] = self._kept(reader, name, columns[place], kinds[name])
            return pa.record_batch(columns, names) if names else batch

        return map(conformed, reader.batches(own, alone))

    def _widened(self, reader: FileReader, request: Request) -> bool:
        return any(reader.schema.field(n).type != self.schema.field(n).type for n in request.keep)

    def _key(self, reader: FileReader, name: str, batch: pa.RecordBatch) -> pa.Array:
        """A column that repeats the value that the file's folder gives to a partition key."""
        value, kind, rows = reader.file.partition[name], self._keys[name], batch.num_rows
        if value is None:
            return pa.nulls(rows, kind)
        if kind == pa.int64():
            return arrow_array(np.full(rows, int(value)))
        return text_array([value]).take(arrow_array(np.zeros(rows, np.int8)))

    def kept_type(self, name: str) -> pa.DataType:
        """The one type that a column has in the output."""
        holders = [reader for reader in self._layouts if name in reader.schema.names]
        types = [reader.schema.field(name).type for reader in holders]
        as_text = any(reader.keeps_text for reader in holders) and not all(map(is_span, types))
        if as_text or (types and common_type(types) is None):
            return pa.string()
        return self.schema.field(name).type

    def _kept(self, reader: FileReader, name: str, column: pa.Array, kind: pa.DataType) -> pa.Array:
        if column.type == kind:
            return column
        if pa.types.is_decimal(column.type) and kind == pa.float64():
            return arrow_array(numbers_of(column), validity_of(column))
        try:
            return (column if pa.types.is_dictionary(kind) else decoded(column)).cast(kind)
        except pa.ArrowException as error:
            raise FastanomError(
                f"Column {name!r} of {reader.file.name} holds {column.type}, which does not fit "
                f"the {kind} that the other files need ({error}). Leave out that column or file."
            ) from error


def _is_coded_text(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and is_text(kind.value_type)


def bundle_share(reader: FileReader, request: Request) -> float:
    """How much of a bundle of small files this file fills."""
    return max(reader.file.info.size / _BUNDLE_BYTES, (reader.rows or 0) / request.chunk_rows)


def _one_of_each_layout(readers: Sequence[FileReader]) -> list[FileReader]:
    """One reader for each distinct schema, so that thousands of like files are checked once."""
    layouts: dict[object, FileReader] = {}
    for reader in readers:
        likeness = (
            reader.schema.serialize().to_pybytes(),
            reader.keeps_text,
            *reader.file.partition,
        )
        reader.schema = layouts.setdefault(likeness, reader).schema
    return list(layouts.values())
