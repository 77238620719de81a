"""From a CSV file's text to Arrow columns. A clean block takes one call of Arrow's parser."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array, single, validity_of
from fastanom.io.csv import cells
from fastanom.io.csv.layout import Layout
from fastanom.io.csv.text import Row, Text, TextFile, rows_of, squeezed, unpadded
from fastanom.kernels.arrays import Flags
from fastanom.text import MISSING

Columns = dict[int, pa.Array]  # by their place in the file

# Arrow is faster on pieces that stay in the cache, but pays for each column of each piece.
_PARSER_BYTES, _COLUMN_BYTES = 2**19, 2**13
_NEAR = 10  # rows


class TextBlock(NamedTuple):
    """Whole rows, which one thread parses."""

    place: int  # among the file's blocks
    text: Text
    is_last: bool
    cut_rows: int = 0  # of a footer, taken off its end


class Parser:
    def __init__(self, file: TextFile, layout: Layout, missing: Sequence[str]) -> None:
        self._file, self._layout, self._missing = file, layout, [*MISSING, *missing]
        self._surplus = range(len(layout.names), layout.width)  # These must stay empty.

    def blocks(self) -> Iterator[TextBlock]:
        layout = self._layout
        tidy = squeezed if layout.aligned else unpadded if layout.padded else None
        texts = self._file.blocks(layout.separator, layout.skipped_bytes)
        for place, (text, is_last) in enumerate(texts):
            yield TextBlock(place, tidy(text) if tidy else text, is_last)

    def typed(self, block: TextBlock, types: dict[int, pa.DataType], mark: str) -> Columns:
        """The wanted columns, or none if the block needs a closer look."""
        checked_types = types | dict.fromkeys(self._surplus, pa.null())
        convert = pyarrow.csv.ConvertOptions(
            column_types={str(place): kind for place, kind in checked_types.items()},
            include_columns=[str(place) for place in checked_types],
            null_values=self._missing,
            decimal_point=mark,
        )
        piece_bytes = max(_PARSER_BYTES, _COLUMN_BYTES * len(types))
        with suppress(pa.ArrowInvalid):
            columns = self._parse(block.text, convert, piece_bytes) if types else {}
            if columns and not _empty_rows(columns.values()).any():
                return columns
        return {}

    def as_text(self, block: TextBlock) -> Columns:
        """Every column as text, without the rows whose cells are all empty."""
        text, separator = block.text or b"\n", self._layout.separator

        def on_uneven(row: Any) -> str:
            return "error" if row.text.strip(f'{separator} \t"') else "skip"

        convert = pyarrow.csv.ConvertOptions(default_column_type=pa.string())
        try:
            text.decode()
            columns = self._parse(text, convert, len(text) + 1, on_uneven)
        except UnicodeError as error:
            raise self._file.wrong_encoding() from error
        except pa.ArrowInvalid as error:
            raise self._uneven(block, str(error)) from error
        if self._surplus and not _empty_rows(columns[place] for place in self._surplus).all():
            raise self._uneven(block, "a row has a value under no name")
        empty = _empty_rows(columns.values())
        if self._layout.width == 1:  # Arrow skips empty lines, so this cell was written as "".
            empty &= ~cells.blanks(columns[0])
        filled = arrow_array(~empty)
        return {p: c.filter(filled) for p, c in columns.items()} if empty.any() else columns

    def numbered_rows(self, block: TextBlock) -> Iterator[Row]:
        """The block's rows with their line numbers, which are counted only for an error message."""
        before, text = self.lines_before(block), block.text.decode(errors="replace")
        if self._layout.width == 1:
            text = re.sub(r'(?<![^\r\n])""(?=[\r\n])', "NA", text)
        return ((before + line, row) for line, row in rows_of(text, self._layout.separator))

    def lines_before(self, block: TextBlock) -> int:
        earlier = (len(other.text.splitlines()) for other in islice(self.blocks(), block.place))
        return self._layout.skipped_lines + sum(earlier)

    def _parse(self, text: Text, convert: Any, piece_bytes: int, on_uneven: Any = None) -> Columns:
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

    def _uneven(self, block: TextBlock, cause: str) -> FastanomError:
        layout, rows = self._layout, list(self.numbered_rows(block))
        for place, (line, row) in enumerate(rows):
            if len(row) != layout.width or any(row[len(layout.names) :]):
                expected = layout.width if len(row) != layout.width else len(layout.names)
                return FastanomError(
                    f"Line {line:,} of {self._file.name} has {len(row)} cells, but the header has "
                    f"{expected}. Mend that line, or give --separator (taken to be "
                    f"{layout.separator!r}) or --header-row (taken to be {layout.header_line})."
                    + self.advice(block, rows, place)
                )
        return FastanomError(f"Cannot read {self._file.name}: {cause}.")

    def is_remark(self, block: TextBlock, place: int, column: pa.Array) -> bool:
        """Whether a row near either end of the file has no number, as units or a footer do."""
        if (not block.place and place < _NEAR) or (block.is_last and len(column) - place <= _NEAR):
            rows = islice(rows_of(block.text.decode(), self._layout.separator), place, place + 1)
            return not any(cells.looks_numeric(cell) for _, row in rows for cell in row)
        return False

    def advice(self, block: TextBlock, rows: list[Row], place: int) -> str:
        """The options that leave out a faulty row, if it is near the top or the end of the file."""
        if not block.place and place < _NEAR:
            numeric = [p for p, kind in enumerate(self._layout.types) if kind == pa.float64()]

            def has_numbers(row: list[str]) -> bool:
                return any(cells.looks_numeric(row[p]) for p in numeric if p < len(row))

            first = next((p for p, (_, row) in enumerate(rows) if has_numbers(row)), 0)
            if place < first <= _NEAR:
                line, row = rows[place]
                units = f" If that line holds units or remarks, give --data-row {rows[first][0]}."
                names = f" If it holds the column names, give --header-row {line}."
                return units + (names if len(set(row)) == len(row) else "")
        if block.is_last and len(rows) - place <= _NEAR:
            count = len(rows) - place + block.cut_rows
            return f" If the table ends above that line, give --footer-rows {count}."
        return ""


def _empty_rows(columns: Iterable[pa.Array]) -> Flags:
    empty: Any = np.True_
    for column in sorted(columns, key=lambda column: column.type == pa.string()):  # text is slower
        is_text = column.type == pa.string()
        empty = empty & (cells.blanks(cells.trimmed(column)) if is_text else ~validity_of(column))
        if not empty.any():
            break
    return empty
