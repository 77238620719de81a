"""A CSV file's columns as numbers or as kept text."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastanom.errors import FastanomError, listing
from fastanom.io.arrow import arrow_array, numbers_of, text_array
from fastanom.io.csv import cells
from fastanom.io.csv.amounts import Units
from fastanom.io.csv.layout import find_layout
from fastanom.io.csv.options import CsvOptions, SeenUnits, checked
from fastanom.io.csv.parser import Columns, Parser, TextBlock
from fastanom.io.csv.settling import (
    ambiguous_mark,
    column_mark,
    further_samples,
    is_dotted,
    settle_mark,
)
from fastanom.io.csv.text import TextFile, last_rows
from fastanom.io.csv.totals import find_totals, is_suspect, suspect_rows
from fastanom.io.source import Request
from fastanom.io.sources.batches import Batches, coalesced
from fastanom.io.sources.dataset import FileReader
from fastanom.io.sources.files import File, reading
from fastanom.kernels.arrays import Floats
from fastanom.threads import ordered_map

_NO_MARK = "\x01"  # Until the decimal mark is known, a number that has one must fail to parse.
_HEAD_ROWS = 1000
_TAIL_ROWS = 30  # enough to show what a usual row looks like


class _StrayWordError(FastanomError):
    def __init__(self, message: str, place: int) -> None:
        super().__init__(message)
        self.place = place  # of its column


class CsvReader(FileReader):
    """Reads a CSV file, or `content` in its place. The files of one input share `units`."""

    keeps_text = True

    def __init__(
        self, file: File, options: CsvOptions, units: SeenUnits, content: pa.Buffer | None = None
    ) -> None:
        self.file, self._options, self._units = file, checked(options), units
        text = TextFile(file, self._options.encoding, content)
        with reading(file.name):
            layout, samples = find_layout(text, self._options)
        self._layout = layout
        self._parser = Parser(text, layout, self._options.missing)
        self._mark = self._options.decimal or layout.decimal_mark
        self._places = {name: place for place, name in enumerate(layout.names)}
        self._missing_values = self._options.missing_values
        self._totals_rows: int | None = None if self._options.footer_rows != 0 else 0
        further = further_samples(self._texts(layout.unsettled), layout.unsettled)
        types = [
            cells.type_of(further[p]) if p in further else t for p, t in enumerate(layout.types)
        ]
        if layout.separator == "," and self._mark != ",":
            for place, kind in enumerate(types):
                if kind == pa.float64() and is_dotted(further.get(place, samples[place])):
                    types[place] = pa.string()
        self._numeric = [place for place, kind in enumerate(types) if kind == pa.float64()]
        self.schema = pa.schema(zip(layout.names, types, strict=True))
        self._summed = [place for place in self._numeric if place or not layout.has_index]
        top = [list(row) for row in islice(zip(*samples, strict=True), _TAIL_ROWS)][::-1]
        # Read upwards, totals in the first row are a footer.
        suspect = not options.data_row and is_suspect(top, self._summed, self._mark or ".")
        self._suspect_top = top if suspect else []
        # Thousands of files may be open, so keep only the cells that can decide a decimal mark.
        self._samples = {place: further.get(place, samples[place]) for place in self._numeric}
        written = "".join(map("".join, self._samples.values()))
        if not any(mark in written for mark in ".," if mark != self._mark):
            self._samples = {}

    @property
    def incidental(self) -> Iterable[str]:
        return self._layout.names[:1] if self._layout.has_index else ()

    @cached_property
    def decimal_mark(self) -> str | None:
        """The file's decimal mark. If the first lines do not show it, later ones are read."""
        if not self._mark:
            names = {place: self._layout.names[place] for place in self._numeric}
            texts = self._texts(self._numeric)
            self._mark = settle_mark(texts, names, self._layout.separator, self.file.name)
        return self._mark

    def batches(self, request: Request, alone: bool) -> Iterator[Batches]:
        numbers = [self._places[name] for name in request.numbers]
        keep = [self._places[name] for name in request.keep]
        as_text = {*keep, *(p for p in numbers if self.schema.field(p).type == pa.bool_())}
        types = {p: pa.string() if p in as_text else pa.float64() for p in [*numbers, *keep]}

        def read(block: TextBlock) -> pa.RecordBatch:
            if block.is_last:
                block = self._without_totals(block)
            columns = self._parse(block, types)
            arrays = [
                self._numbers(block, place, columns[place], request.takes_words)
                for place in numbers
            ]
            for name, place in zip(request.keep, keep, strict=True):
                kept = self._kept(block, place, columns[place])
                arrays.append(_coded(kept) if name in request.codes else kept)
            if not arrays:
                return pa.record_batch([columns[0]], [""]).select([])
            return pa.record_batch(arrays, [*request.numbers, *request.keep])

        try:
            yield from coalesced(ordered_map(read, self._blocks(), request.jobs), request)
        except _StrayWordError as error:
            others = self._with_words([] if request.takes_words else [*{*numbers} - {error.place}])
            names = [self._layout.names[error.place], *others]
            every = f"The columns {listing(names, len(names))} hold words. " * bool(others)
            raise FastanomError(f"{every}{error}") from None

    def _blocks(self) -> Iterator[TextBlock]:
        """The file's blocks, without the footer rows that the user named."""
        for block in self._parser.blocks():
            yield self._cut(block, self._layout.footer_rows) if block.is_last else block

    def _cut(self, block: TextBlock, rows: int) -> TextBlock:
        found = last_rows(block.text, self._layout.separator, rows)
        text = block.text[: found[0][0]] if found else block.text
        return block._replace(text=text, cut_rows=block.cut_rows + len(found))

    def _texts(self, places: Iterable[int]) -> Iterator[Columns]:
        for columns in map(self._parser.as_text, self._blocks()):
            yield {place: self._unmarked(columns[place]) for place in places}

    def _parse(self, block: TextBlock, types: dict[int, pa.DataType]) -> Columns:
        mark = self._mark or ("." if self._layout.separator == "," else _NO_MARK)
        mark = _NO_MARK if self._has_both_marks else mark
        return self._parser.typed(block, types, mark) or self._parser.as_text(block)

    def _numbers(
        self, block: TextBlock, place: int, column: pa.Array, takes_words: bool = False
    ) -> pa.Array:
        name = self._layout.names[place]
        units = Units(name, self.file.name, self._units.setdefault(name, {}))
        if column.type == pa.float64():
            if self._missing_values:
                column = arrow_array(cells.without(numbers_of(column), self._missing_values))
            if "" not in units.seen:
                units.add_bare(numbers_of(column))
            return column
        column = self._unmarked(column)
        mark, truths = self._mark_of(place, column), self.schema[place].type == pa.bool_()
        values, stray = cells.parse_numbers(
            column, mark, truths, units, self._missing_values, np.inf
        )
        if stray is not None and (not takes_words or self._parser.is_remark(block, stray, column)):
            message = self._stray(block, stray, name, column[stray].as_py().strip(), mark)
            raise _StrayWordError(message, place)
        return arrow_array(values)

    def _with_words(self, places: list[int]) -> list[str]:
        """Those of these columns that hold a word anywhere, so that one message names them all."""
        found, types = set[int](), dict.fromkeys(places, pa.float64())
        with suppress(FastanomError):
            for block in self._blocks() if places else ():
                block = self._without_totals(block) if block.is_last else block
                columns = self._parse(block, types)
                for place in {*places} - found:
                    try:
                        self._numbers(block, place, columns[place])
                    except _StrayWordError:
                        found.add(place)
        return [self._layout.names[place] for place in sorted(found)]

    def _mark_of(self, place: int, column: pa.Array) -> str:
        if not (self._mark or (cells.matches(column, "[.,]").any() and self.decimal_mark)):
            return "."
        sample, mark = self._samples.get(place, ()), self._mark or "."
        own = column_mark(sample, mark)
        if not self._options.decimal and (own is None or self._has_both_marks):
            shown = cells.marks_in(sample, ";")  # With both marks, the separator proves nothing.
            if shown.ambiguous and not shown.decimal:
                raise ambiguous_mark(shown.ambiguous, self.schema[place].name, self.file.name)
        return own or mark

    @cached_property
    def _has_both_marks(self) -> bool:
        marks = {column_mark(sample, self._mark or ".") for sample in self._samples.values()}
        return marks >= {".", ","}

    def _lenient(self, place: int, column: pa.Array) -> Floats:
        """The column as numbers, with NaN for words, so that an unused column cannot stop a job."""
        if column.type == pa.float64():
            return numbers_of(column)
        mark = self._mark or "."
        mark = column_mark(self._samples.get(place, ()), mark) or mark
        return cells.parse_numbers(column, mark, truths=False)[0]

    def _unmarked(self, text: pa.Array) -> pa.Array:
        """The text with null in place of the user's marks for a missing value."""
        if not self._options.missing:
            return text
        marked = pc.is_in(cells.trimmed(text), text_array(self._options.missing))
        return cells.nulled(text, numbers_of(marked) == 1)

    def _kept(self, block: TextBlock, place: int, column: pa.Array) -> pa.Array:
        text = self._unmarked(cells.trimmed(column) if self._layout.padded else column)
        if self._missing_values and place in self._numeric:  # -200 also stands for -200.0.
            text = cells.nulled(text, np.isin(self._lenient(place, text), self._missing_values))
        return cells.nulled(text, cells.blanks(text))

    def _stray(self, block: TextBlock, row: int, name: str, value: str, mark: str) -> str:
        rows = list(self._parser.numbered_rows(block))
        remedy = "Mend that cell, leave the column out, or give --missing if it marks a blank."
        if cells.marks_in([value], self._layout.separator).decimal:
            remedy = f"The decimal mark was taken to be {mark!r}. Mend it, or give --decimal."
        elif row < len(rows):
            remedy += self._parser.advice(block, rows, row)
        where = f"on line {rows[row][0]:,} of" if row < len(rows) else "in"
        return (
            f"Column {name!r} holds {value[:80]!r} {where} {self.file.name}, "
            f"which is not a number. {remedy}"
        )

    def _without_totals(self, last: TextBlock) -> TextBlock:
        """Cut off a line of totals. All columns decide it once, so every pass has the same rows."""
        if self._totals_rows is None:
            count = self._count_totals(last) if self._numeric else 0
            if self._numeric and self._suspect_top:
                self._refuse_totals_on_top(count)
            self._totals_rows = count
        return self._cut(last, self._totals_rows)

    def _values(self, block: TextBlock) -> Floats:
        columns = self._parse(block, dict.fromkeys(self._numeric, pa.float64()))
        found = [self._lenient(place, columns[place]) for place in self._numeric]
        return cells.without(np.array(found).T, self._missing_values)

    def _values_above(self, footer: int) -> Iterator[Floats]:
        return (self._values(self._cut(b, footer) if b.is_last else b) for b in self._blocks())

    def _refuse_totals_on_top(self, footer: int) -> None:
        blocks = filter(len, self._values_above(footer))
        if (start := next(blocks, None)) is None:
            return
        if find_totals(self._suspect_top, start[:1], chain([start[1:]], blocks), on_top=True):
            line, _ = next(chain.from_iterable(map(self._parser.numbered_rows, self._blocks())))
            raise FastanomError(
                f"Line {line:,} of {self.file.name} looks like a line of totals. Give --data-row "
                f"{line + 1} to leave it out, or --data-row {line} if it is a row like the others."
            )

    def _count_totals(self, last: TextBlock) -> int:
        tail = last_rows(last.text, self._layout.separator, _TAIL_ROWS)
        rows = [row for _, row in tail]
        if not rows or any(len(row) != self._layout.width for row in rows):
            return 0
        if not (count := suspect_rows(rows, self._summed, self._mark or ".")):
            return 0
        footer = self._values(last._replace(text=last.text[tail[-count][0] :]))
        if not (totals := find_totals(rows, footer[:count], self._values_above(count))):
            return 0
        line = self._parser.lines_before(last) + len(
            last.text[: tail[-totals.rows][0]].splitlines()
        )
        where = f"Line {line + 1:,} of {self.file.name}"
        if totals.certain:
            note = f"{where} holds totals, and was left out. --footer-rows 0 keeps it."
            self.notes = [*self.notes, note]
        elif not self._options.footer_rows:
            raise FastanomError(
                f"{where} looks like a line of totals. Give --footer-rows {totals.rows} to leave "
                "it out, or --footer-rows 0 if it is a row like the others."
            )
        return int(totals.certain)


def _coded(column: pa.Array) -> pa.Array:
    """Text that repeats, as a dictionary: it is then converted once for each level."""
    head = column[:_HEAD_ROWS]
    repeats = column.type == pa.string() and 2 * len(head.unique()) <= len(head)
    return column.dictionary_encode() if repeats else column
