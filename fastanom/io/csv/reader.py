"""A CSV file as a part of an input. Clean blocks take one call of Arrow's parser."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array, single, validity_of
from fastanom.io.csv import cells
from fastanom.io.csv.layout import SAMPLE_LINES, find_layout
from fastanom.io.csv.options import CsvOptions, checked
from fastanom.io.csv.settling import settle_mark, settle_types
from fastanom.io.csv.text import Text, blocks, rows_of, unpadded, wrong_encoding
from fastanom.io.source import Request
from fastanom.io.sources.batches import Batches, coalesced
from fastanom.io.sources.dataset import FileReader
from fastanom.io.sources.files import File, reading
from fastanom.kernels.arrays import Flags
from fastanom.threads import ordered_map

Block = tuple[int, Text]  # its place among the file's blocks, and its text

_NO_MARK = "\x01"  # Until the decimal mark is known, a number that has one must fail to parse.
# Arrow is faster on pieces that stay in the cache, but pays for each column of each piece.
_PARSER_BYTES, _COLUMN_BYTES = 2**19, 2**13


class CsvReader(FileReader):
    keeps_text = True

    def __init__(self, file: File, options: CsvOptions) -> None:
        self.file, self._options = file, checked(options)
        with reading(file.name):
            self._layout = find_layout(file, self._options)
        self._mark = self._options.decimal or self._layout.decimal_mark
        self._places = {name: place for place, name in enumerate(self._layout.names)}
        self._surplus = range(len(self._layout.names), self._layout.width)  # must stay empty
        types = dict(enumerate(self._layout.types))
        types |= settle_types(map(self._parse_any, self._blocks()), self._layout.unsettled)
        self.schema = pa.schema(zip(self._layout.names, types.values(), strict=True))

    @property
    def incidental(self) -> Iterable[str]:
        return self._layout.names[:1] if self._layout.has_index else ()

    @cached_property
    def decimal_mark(self) -> str | None:
        """Where the first lines do not show it, this reads on until some do."""
        if not self._mark:
            numeric = {p: f.name for p, f in enumerate(self.schema) if f.type == pa.float64()}
            texts = map(self._parse_any, self._blocks())
            self._mark = settle_mark(texts, numeric, self._layout.separator, self.file.name)
        return self._mark

    def batches(self, request: Request, alone: bool) -> Iterator[Batches]:
        numbers = [self._places[name] for name in request.numbers]
        keep = [self._places[name] for name in request.keep]
        as_text = {*keep, *(p for p in numbers if self.schema.field(p).type == pa.bool_())}
        types = {p: pa.string() if p in as_text else pa.float64() for p in [*numbers, *keep]}

        def read(block: Block) -> pa.RecordBatch:
            columns = self._parse_clean(block, types) or self._parse_any(block)
            arrays = [self._numbers(block, place, columns[place]) for place in numbers]
            arrays += [self._kept(columns[place]) for place in keep]
            if not arrays:
                return pa.record_batch([columns[0]], [""]).select([])
            return pa.record_batch(arrays, [*request.numbers, *request.keep])

        return coalesced(ordered_map(read, self._blocks(), request.jobs), request)

    def _blocks(self) -> Iterator[Block]:
        separator, skip = self._layout.separator, self._layout.header_bytes
        texts = blocks(self.file, self._options.encoding, separator, skip)
        return enumerate(map(unpadded, texts) if self._layout.padded else texts)

    def _parse_clean(self, block: Block, types: dict[int, pa.DataType]) -> dict[int, pa.Array]:
        """The wanted columns, or none if the block needs a closer look."""
        mark = self._mark or ("." if self._layout.separator == "," else _NO_MARK)
        checked_types = types | dict.fromkeys(self._surplus, pa.null())
        convert = pyarrow.csv.ConvertOptions(
            column_types={str(place): kind for place, kind in checked_types.items()},
            include_columns=[str(place) for place in checked_types],
            null_values=cells.MISSING,
            decimal_point=mark,
        )
        piece_bytes = max(_PARSER_BYTES, _COLUMN_BYTES * len(types))
        with suppress(pa.ArrowInvalid):
            columns = self._parse(block[1], convert, piece_bytes) if types else {}
            if columns and not _empty_rows(columns.values()).any():
                return columns
        return {}

    def _parse_any(self, block: Block) -> dict[int, pa.Array]:
        """Every column as text, without the rows whose cells are all empty."""
        text, separator = block[1], self._layout.separator

        def on_uneven(row: Any) -> str:
            return "error" if row.text.strip(f'{separator} \t"') else "skip"

        convert = pyarrow.csv.ConvertOptions(default_column_type=pa.string())
        try:
            text.decode()
            columns = self._parse(text, convert, len(text) + 1, on_uneven)
        except UnicodeError as error:
            raise wrong_encoding(self.file, self._options.encoding) from error
        except pa.ArrowInvalid as error:
            raise self._uneven(block, str(error)) from error
        if self._surplus and not _empty_rows(columns[place] for place in self._surplus).all():
            raise self._uneven(block, "a row has a value under no name")
        empty = _empty_rows(columns.values())
        filled = arrow_array(~empty)
        return {p: c.filter(filled) for p, c in columns.items()} if empty.any() else columns

    def _parse(
        self, text: Text, convert: Any, piece_bytes: int, on_uneven: Any = None
    ) -> dict[int, pa.Array]:
        names = [str(place) for place in range(self._layout.width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=piece_bytes, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self._layout.separator,
                newlines_in_values=b'"' in text,
                invalid_row_handler=on_uneven,
            ),
            convert,
        )
        columns = map(single, table.combine_chunks().columns)
        return dict(zip(map(int, table.schema.names), columns, strict=True))

    def _numbers(self, block: Block, place: int, column: pa.Array) -> pa.Array:
        if column.type == pa.float64():
            return column
        marked = not self._mark and cells.matches(column, "[.,]").any()
        mark = (self.decimal_mark if marked else self._mark) or "."
        values, stray = cells.parse_numbers(column, mark, self.schema[place].type == pa.bool_())
        if stray is None:
            return arrow_array(values)
        raise self._stray(block, stray, place, column[stray].as_py().strip(), mark)

    def _kept(self, column: pa.Array) -> pa.Array:
        text = cells.trimmed(column) if self._layout.padded else column
        return cells.nulled(text, cells.blanks(text))

    def _stray(self, block: Block, row: int, place: int, value: str, mark: str) -> FastanomError:
        line, neighbours = next(islice(self._numbered_rows(block), row, None), (0, []))
        remedy = "Mend that cell, or leave the column out."
        if cells.marks_in([value], self._layout.separator).decimal:
            remedy = f"The decimal mark was taken to be {mark!r}. Mend it, or give --decimal."
        elif 0 < line <= SAMPLE_LINES and not any(map(cells.looks_numeric, neighbours)):
            remedy += f" If that line holds the column names, give --header-row {line}."
        where = f"on line {line:,} of" if line else "in"
        return FastanomError(
            f"Column {self._layout.names[place]!r} holds {value[:80]!r} {where} {self.file.name}, "
            f"which is not a number. {remedy}"
        )

    def _uneven(self, block: Block, cause: str) -> FastanomError:
        layout = self._layout
        for line, row in self._numbered_rows(block):
            if len(row) != layout.width or any(row[len(layout.names) :]):
                expected = layout.width if len(row) != layout.width else len(layout.names)
                return FastanomError(
                    f"Line {line:,} of {self.file.name} has {len(row)} cells, but the header has "
                    f"{expected}. Mend that line, or give --separator (taken to be "
                    f"{layout.separator!r}) or --header-row (taken to be {layout.header_lines})."
                )
        return FastanomError(f"Cannot read {self.file.name}: {cause}.")

    def _numbered_rows(self, block: Block) -> Iterator[tuple[int, list[str]]]:
        """For a message. Lines are counted only now, so that a clean file does not pay for it."""
        earlier = (len(text.splitlines()) for _, text in islice(self._blocks(), block[0]))
        before = self._layout.header_lines + sum(earlier)
        rows = rows_of(block[1].decode(errors="replace"), self._layout.separator)
        return ((before + line, row) for line, row in rows)


def _empty_rows(columns: Iterable[pa.Array]) -> Flags:
    empty: Any = np.True_
    for column in columns:
        is_text = column.type == pa.string()
        empty = empty & (cells.blanks(cells.trimmed(column)) if is_text else ~validity_of(column))
        if not empty.any():
            break
    return empty
