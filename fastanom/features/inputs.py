"""The columns that a model reads, and their way into one block of numbers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.features.codes import group_codes, level_codes
from fastanom.features.spans import seconds_of_spans, spells_spans
from fastanom.io.arrow import holds_text, is_numeric, is_span, zone_of
from fastanom.io.blocks import with_columns
from fastanom.io.model_file import expect
from fastanom.io.rows import Columns, Rows, bind_columns, choose_columns, column_names, one_or_many
from fastanom.io.source import Chunk, Piece, Request, Source, View
from fastanom.kernels.arrays import Floats
from fastanom.records import record

if TYPE_CHECKING:
    from fastanom.io.timestamps import TimeFormat

NUMBER, CATEGORY, TIME, DURATION = "number", "category", "time", "duration"


@record
class Inputs:
    """A model's input columns.

    In a block of them, a category is its code and a time is its seconds by the wall clock. A
    duration is its seconds, and so is a time of day.
    With `keys`, the block ends with one further column: the code of each row's group.
    """

    names: list[str]
    kinds: list[str]
    date_orders: list[str]  # DMY or the like, for times that were text; else empty
    array_width: int  # of the NumPy array that was fitted; 0 for named data
    numeric: list[str]  # the number columns before any was skipped, to bind an array by place
    keys: list[str] = field(default_factory=list)  # the columns of `by`, which are no features
    zones: dict[str, str] = field(default_factory=dict)  # Later batches keep these clocks.
    takes_words: bool = False  # A word in a number column is a wrong cell, and is read as infinity.
    optional: list[str] = field(default_factory=list)  # These are blank if an input lacks them.

    @classmethod
    def of_numbers(cls, names: Sequence[str], array_width: int) -> "Inputs":
        count = len(names)
        return cls([*names], [NUMBER] * count, [""] * count, array_width, [*names])

    @property
    def width(self) -> int:
        """The number of columns in a block, without the groups' codes."""
        return len(self.names)

    @property
    def needed(self) -> list[str]:
        """Every column that must be read: the inputs, and then the keys."""
        return [*self.names, *self.keys]

    def places_of(self, kind: str) -> list[int]:
        return [place for place, own in enumerate(self.kinds) if own == kind]

    def select(self, places: Sequence[int]) -> "Inputs":
        def chosen(items: list[Any]) -> list[Any]:
            return items and [items[place] for place in places]

        return replace(
            self,
            names=chosen(self.names),
            kinds=chosen(self.kinds),
            date_orders=chosen(self.date_orders),
        )

    def names_in(self, source: Source) -> Sequence[str]:
        """What this source calls the columns. Columns without names bind by place."""
        source = self._lenient(source)
        if self.kinds.count(NUMBER) < len(self.kinds) or (self.keys and not self.array_width):
            if not source.named:
                raise FastanomError("The model reads text, times or groups. Give it named columns.")
            source.require(self.names)
            source.require_numeric([self.names[place] for place in self.places_of(NUMBER)])
            return self.names
        if not source.named and len(self.names) < len(self.numeric) == len(source.names):
            return [source.names[self.numeric.index(name)] for name in self.names]
        return bind_columns(source, self.names, self.array_width)

    def keys_in(self, source: Source) -> Sequence[str]:
        """What this source calls the keys."""
        if self.keys and self.array_width:
            return bind_columns(source, self.needed, self.array_width)[len(self.names) :]
        source.require(self.keys)
        return self.keys

    def rows(self, source: Source, jobs: int) -> Rows:
        """The source's rows as blocks of these columns. Chunks also keep text, times and keys."""
        names, source = self.names_in(source), self._lenient(source)
        if self.kinds.count(NUMBER) < len(self.kinds):
            source = _AsNumbers(source, self)
        if self.keys:
            source = _WithGroups(source, self.keys_in(source))
        return Rows(source, names, jobs)

    def reads_words(self, source: Source) -> bool:
        """Whether an infinite number from this source is likely to stand for a word."""
        texts = {field.name for field in source.schema if holds_text(field.type)}
        numbers = (self.names[place] for place in self.places_of(NUMBER))
        return self.takes_words and (source.keeps_text or not texts.isdisjoint(numbers))

    def _lenient(self, source: Source) -> Source:
        if source.named and (absent := [n for n in self.optional if n not in source.names]):
            source = _WithBlanks(source, absent)
        if self.takes_words and source.named:
            return _taking_words(source, [self.names[place] for place in self.places_of(NUMBER)])
        return source

    def check(self) -> None:
        count = len(self.names)
        expect(0 < count == len(self.kinds) == len(self.date_orders), "its columns are misshapen")
        expect({*self.kinds} <= {NUMBER, CATEGORY, TIME, DURATION}, "a column is of no known kind")
        if self.array_width:
            places = [int(name.removeprefix("x")) for name in self.needed]
            expect(0 <= min(places) <= max(places) < self.array_width, "its columns are wrong")


def choose_inputs(
    source: Source, columns: Columns, left_out: Iterable[str], prepare: bool
) -> tuple[Inputs, dict[str, str]]:
    """The columns to read for a fit, and why any that looked usable was passed over.

    They are the given `columns`, or else the numbers, and with `prepare` also text and times.
    """
    left_out = {*left_out}
    if not source.named or (columns is None and not prepare):
        names = choose_columns(source, columns, left_out)
        return Inputs.of_numbers(names, source.array_width), {}
    numeric, passed_over = {*source.numeric_names()}, left_out | source.incidental
    if columns is None:
        names = [name for name in source.names if name not in passed_over]
    else:
        names = column_names(source, columns)
        source.require(names)
    if prepare:
        numeric = _numbers_among_words(source, names, numeric)
    found: dict[str, tuple[str, str]] = {}
    skipped = {}
    for name in names:
        try:
            kind = (NUMBER, "") if name in numeric else _kind_of(source, name)
        except FastanomError as error:
            if columns is not None:
                raise
            skipped[name] = str(error)
        else:
            if kind or columns is not None:
                found[name] = kind or (NUMBER, "")  # `require_numeric` refuses it below.
    if not found:
        choose_columns(source, columns, left_out)  # This raises the error that says why.
    kinds, orders = map(list, zip(*found.values(), strict=True))
    numbers = [name for name, (kind, _) in found.items() if kind == NUMBER]
    (_taking_words(source, numbers) if prepare else source).require_numeric(numbers)
    times = [name for name, (kind, _) in found.items() if kind == TIME]
    zones = {name: zone_of(source.schema.field(name).type) for name in times}
    return Inputs([*found], kinds, orders, 0, numbers, zones=zones, takes_words=prepare), skipped


def choose_keys(source: Source, by: Columns, columns: Columns) -> list[str]:
    """The names of the columns that `by` gives."""
    if by is None or not one_or_many(by):
        return []
    source.require(keys := column_names(source, by))
    if columns is not None and (both := [n for n in column_names(source, columns) if n in keys]):
        raise FastanomError(f"{both[0]!r} is a key of the groups, so leave it out of the columns.")
    return keys


def _kind_of(source: Source, name: str) -> tuple[str, str] | None:
    """The kind of a column that is not among the numbers, and the order of its dates."""
    from fastanom.io.timestamps import is_time

    source.require([name])
    stored = source.schema.field(name).type
    if is_numeric(stored) and source.keeps_text and name not in source.incidental:
        return CATEGORY, ""  # codes, most of which pass for numbers
    is_text = holds_text(stored)
    if is_time(stored) or (is_text and source.spells_times(name)):
        return TIME, source.time_format(name).order or ""
    if is_span(stored) or (is_text and spells_spans(source.first_values([name])[name])):
        return DURATION, ""
    return (CATEGORY, "") if is_text else None


def _numbers_among_words(source: Source, names: Sequence[str], numeric: set[str]) -> set[str]:
    """The number columns, with text that is numbers but for a few words, and without codes."""
    if source.keeps_text:  # Its reader has found the numbers, and one parse serves all columns.
        firsts = source.first_values([name for name in names if name in numeric])
    else:
        texts = (field.name for field in source.schema if holds_text(field.type))
        firsts = {name: source.first_values([name])[name] for name in texts if name in names}
    if not firsts:
        return numeric
    from fastanom.io.words import are_codes, are_numbers

    codes = {name for name, text in firsts.items() if name in numeric and are_codes(text)}
    return numeric - codes | {name for name in firsts.keys() - numeric if are_numbers(firsts[name])}


def _taking_words(source: Source, numbers: Sequence[str]) -> Source:
    with suppress(FastanomError):
        if not source.keeps_text:
            source.require_numeric(numbers)
            return source
    from fastanom.io.words import TakingWords

    return TakingWords(source)


class _AsNumbers(View):
    """A source whose text and times can be asked for as numbers."""

    def __init__(self, source: Source, inputs: Inputs) -> None:
        times = inputs.places_of(TIME)
        if times and source.is_stream:
            source = source.replayable()  # Finding the dates' order would use a stream up.
        super().__init__(source)
        self._convert: dict[str, Callable[[pa.Array], Floats]] = {
            inputs.names[place]: level_codes for place in inputs.places_of(CATEGORY)
        }
        for place in inputs.places_of(DURATION):
            self._convert[inputs.names[place]] = partial(seconds_of_spans, inputs.names[place])
        for place in times:
            from fastanom.io.timestamps import seconds_of

            form = source.time_format(inputs.names[place], inputs.date_orders[place] or None)
            form = form._replace(zone=inputs.zones.get(inputs.names[place], ""))
            self._convert[inputs.names[place]] = partial(seconds_of, form=form)

    def pieces(self, request: Request) -> Iterator[Piece]:
        return self.converted(request, self._convert)


class _WithBlanks(View):
    """A source with further columns, which are blank."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        super().__init__(source)
        self._added = names
        self.schema = pa.schema([*source.schema, *((name, pa.null()) for name in names)])

    def require(self, names: Iterable[str]) -> None:
        self.source.require(self._present(names))

    def require_numeric(self, names: Sequence[str]) -> None:
        self.source.require_numeric(self._present(names))

    def time_format(self, name: str, default: str | None = None) -> "TimeFormat":
        return (Source if name in self._added else View).time_format(self, name, default)

    def pieces(self, request: Request) -> Iterator[Piece]:
        places = [at for at, name in enumerate(request.numbers) if name in self._added]
        numbers, keep, codes = map(self._present, (request.numbers, request.keep, request.codes))
        narrower = request._replace(numbers=numbers, keep=keep, codes=codes)

        def extend(chunk: Chunk) -> Chunk:
            rows = chunk.block.rows
            block = with_columns(chunk.block, dict.fromkeys(places, np.full(rows, np.nan)))
            blanks = dict.fromkeys(self._added, pa.nulls(rows, pa.string()))
            return Chunk(chunk.start, block, chunk.kept | blanks)

        return (map(extend, piece) for piece in self.source.pieces(narrower))

    def _present(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._added]


class _WithGroups(View):
    """A source whose blocks end with the code of each row's group."""

    def __init__(self, source: Source, keys: Sequence[str]) -> None:
        super().__init__(source)
        self._keys = keys
        for name in keys:
            if pa.types.is_nested(kind := source.schema.field(name).type):
                raise FastanomError(
                    f"Cannot group by {name!r}, which holds {kind}. Choose another."
                )

    def pieces(self, request: Request) -> Iterator[Piece]:
        further = [name for name in self._keys if name not in request.keep]
        wider = request._replace(keep=[*request.keep, *further], codes=[*request.codes, *further])

        def extend(chunk: Chunk) -> Chunk:
            codes = group_codes([chunk.kept[name] for name in self._keys])
            return chunk._replace(block=with_columns(chunk.block, {len(request.numbers): codes}))

        return (map(extend, piece) for piece in self.source.pieces(wider))
