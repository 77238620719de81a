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
    numbers_of,
    text_array,
    validity_of,
)
from fastanom.io.source import Piece, Request, Source
from fastanom.io.sources.batches import Run, batches_of, bundles, joined, pieces_of, runs_of
from fastanom.io.sources.files import File
from fastanom.io.sources.memory import index_columns
from fastanom.io.sources.recording import Recording, stays_in_memory
from fastanom.io.sources.schemas import common_schema, common_type, partition_types
from fastanom.threads import ordered_map, run_all

_BUNDLE_BYTES = 2**21  # Smaller files are read whole, several at a time.


class Part(ABC):
    """One file of an input."""

    file: File
    schema: pa.Schema
    rows: int | None = None  # None where only reading can tell
    keeps_text = False  # kept columns come as text, whatever the schema says

    @abstractmethod
    def runs(self, request: Request, alone: bool) -> Iterator[Run]:
        """`alone` says that there are too few other files to keep the threads busy."""

    @property
    def incidental(self) -> Iterable[str]:
        return index_columns(self.schema)

    @property
    def decimal_mark(self) -> str | None:
        return None


class FileSource(Source):
    """Unless `once`, a pass over CSV, small files or few rows is recorded for those after it."""

    once = False

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._layouts = _one_of_each_layout(parts)
        self._keys = partition_types(part.file.partition for part in parts)
        schemas = [part.schema for part in self._layouts]
        self.schema = common_schema(schemas, self._keys, several=len(parts) > 1)
        self._recording: Recording | None = None
        self._has_room = True
        counts = [part.rows for part in parts if part.rows is not None]
        self.rows = sum(counts) if len(counts) == len(parts) else None
        self.incidental = frozenset(self._keys).union(*(p.incidental for p in self._layouts))
        self.files = [part.file.info.path for part in parts if part.file.is_local]

    @property
    def decimal_mark(self) -> str:  # type: ignore[override]
        marks = {mark: part.file.name for part in self._parts if (mark := part.decimal_mark)}
        if len(marks) > 1:
            raise FastanomError(
                f"{marks['.']} has decimal points, but {marks[',']} has decimal commas. "
                "Read them one at a time."
            )
        return next(iter(marks), ".")

    def numeric_names(self) -> list[str]:
        if set(self.schema.types) == {pa.null()}:
            raise FastanomError(
                f"{self._parts[0].file.name} has column names, but no rows of data."
            )
        return super().numeric_names()

    def require(self, names: Iterable[str]) -> None:
        names = list(names)
        super().require(names)
        for part in self._layouts:
            present = {*part.schema.names, *part.file.partition}
            if missing := [name for name in names if name not in present]:
                raise FastanomError(
                    f"{part.file.name} has no column {missing[0]!r}, which other files of the "
                    "input have. Leave out that column or that file."
                )

    def require_numeric(self, names: Sequence[str]) -> None:
        self.require(names)
        for part in self._layouts:
            types = self._keys | dict(zip(part.schema.names, part.schema.types, strict=True))
            for name in names:
                if not is_numeric(types[name]) and types[name] != pa.null():
                    raise FastanomError(
                        f"Column {name!r} of {part.file.name} holds {types[name]}, not numbers. "
                        "Leave it out."
                    )

    def pieces(self, request: Request) -> Iterator[Piece]:
        self.require(request.columns)
        return pieces_of(self._quickest_runs(request), request)

    def _quickest_runs(self, request: Request) -> Iterable[Run]:
        if self._recording and self._recording.serves(request):
            for part in self._parts:
                if part.file.is_local:
                    part.file.require_unchanged()
            return self._recording.runs(request)
        if self.once or not self._has_room:
            return self._runs(request)
        further = [name for name in self.kept_later if name not in request.keep]
        wider = request._replace(keep=[*request.keep, *further])  # Last, where no chunk looks.
        if self._is_short(wider):
            read = run_all(lambda run: list(batches_of([run])), self._runs(wider), request.jobs)
            return list(self._recorded(chain.from_iterable(read), wider))
        if all(part.keeps_text or _share(part, request) < 1 for part in self._parts):
            return self._recorded(batches_of(self._runs(wider)), wider)
        return self._runs(request)

    def _is_short(self, request: Request) -> bool:
        """Text and decimals take more than 8 bytes a value, so they never count as short."""
        if self.rows is None or not stays_in_memory(8 * self.rows * len(request.columns)):
            return False
        kinds = [self.schema.field(name).type for name in request.numbers]
        return all(map(pa.types.is_primitive, [*kinds, *map(self._kept_type, request.keep)]))

    def _recorded(self, batches: Iterable[pa.RecordBatch], request: Request) -> Iterator[Run]:
        recording: Recording | None = Recording(request)
        for batch in batches:
            if recording and not recording.add(batch):
                recording, self._has_room = None, False
            yield Run(len(batch), batch)
        self._recording = recording

    def _runs(self, request: Request) -> Iterator[Run]:
        several, share = len(self._parts) > 1, partial(_share, request=request)
        kinds = {name: self._kept_type(name) for name in request.keep}

        def read_whole(parts: list[Part]) -> list[pa.RecordBatch]:
            serial = request._replace(jobs=1)
            runs = (run for part in parts for run in self._read(part, serial, kinds))
            return list(joined(list(batches_of(runs))))

        for small, parts in groupby(self._parts, lambda part: several and share(part) < 1):
            if small:
                for batches in ordered_map(read_whole, bundles(parts, share), request.jobs):
                    yield from runs_of(batches, request)
            else:
                for part in parts:
                    yield from self._read(part, request, kinds)

    def _read(self, part: Part, request: Request, kinds: dict[str, pa.DataType]) -> Iterator[Run]:
        alone = len(self._parts) < request.jobs
        if not self._keys and len(self._layouts) == 1 and not self._widened(part, request):
            return part.runs(request, alone)
        stored = set(part.schema.names)
        own = request._replace(
            numbers=[name for name in request.numbers if name in stored],
            keep=[name for name in request.keep if name in stored],
        )

        def conformed(batch: pa.RecordBatch) -> pa.RecordBatch:
            found = iter(batch.columns)
            names = [*request.numbers, *request.keep]
            columns = [next(found) if n in stored else self._key(part, n, batch) for n in names]
            for place, name in enumerate(request.keep, len(request.numbers)):
                columns[place] = self._kept(part, name, columns[place], kinds[name])
            return pa.record_batch(columns, names) if names else batch

        return (
            Run(rows, conformed(read) if isinstance(read, pa.RecordBatch) else map(conformed, read))
            for rows, read in part.runs(own, alone)
        )

    def _widened(self, part: Part, request: Request) -> bool:
        return any(part.schema.field(n).type != self.schema.field(n).type for n in request.keep)

    def _key(self, part: Part, name: str, batch: pa.RecordBatch) -> pa.Array:
        """A partition key's column."""
        value, kind, rows = part.file.partition[name], self._keys[name], batch.num_rows
        if value is None:
            return pa.nulls(rows, kind)
        if kind == pa.int64():
            return arrow_array(np.full(rows, int(value)))
        return text_array([value]).take(arrow_array(np.zeros(rows, np.int8)))

    def _kept_type(self, name: str) -> pa.DataType:
        """The one type that a column has in the output."""
        holders = [part for part in self._layouts if name in part.schema.names]
        types = [part.schema.field(name).type for part in holders]
        if any(part.keeps_text for part in holders) or (types and common_type(types) is None):
            return pa.string()
        return self.schema.field(name).type

    def _kept(self, part: Part, name: str, column: pa.Array, kind: pa.DataType) -> pa.Array:
        if column.type == kind:
            return column
        if pa.types.is_decimal(column.type) and kind == pa.float64():
            return arrow_array(numbers_of(column), validity_of(column))
        try:
            return (column if pa.types.is_dictionary(kind) else decoded(column)).cast(kind)
        except pa.ArrowException as error:
            raise FastanomError(
                f"Column {name!r} of {part.file.name} holds {column.type}, which does not fit the "
                f"{kind} that the other files need ({error}). Leave out that column or that file."
            ) from error


def _share(part: Part, request: Request) -> float:
    """How much of a bundle it fills."""
    return max(part.file.info.size / _BUNDLE_BYTES, (part.rows or 0) / request.chunk_rows)


def _one_of_each_layout(parts: Sequence[Part]) -> list[Part]:
    """Thousands of files mostly have one schema, which they then share and is checked once."""
    layouts: dict[object, Part] = {}
    for part in parts:
        likeness = (part.schema.serialize().to_pybytes(), part.keeps_text, *part.file.partition)
        part.schema = layouts.setdefault(likeness, part).schema
    return list(layouts.values())
