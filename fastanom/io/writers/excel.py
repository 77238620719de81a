"""A workbook with real numbers and dates, in which text stays text."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastanom.errors import AmbiguousDatesError, FastanomError, needs_extra
from fastanom.io.arrow import decoded, is_numeric, is_text, numbers_of, text_array
from fastanom.io.csv.cells import matches, nulled, parse_numbers
from fastanom.io.source import Source
from fastanom.io.timestamps import PER_SECOND, TimeFormat, is_time, seconds_of
from fastanom.io.writers.csv import as_spelled
from fastanom.kernels.arrays import Flags, Floats
from fastanom.text import IDENTIFIER

with needs_extra("excel"):
    import xlsxwriter

MOST_ROWS, MOST_COLUMNS, _MOST_LETTERS = 2**20 - 1, 2**14, 2**15 - 1
_DAY_OF_1970, _FIRST_DAY, _LAST_DAY = 25_569, 61, 2_958_465  # Excel's dates are wrong before 61.
_TRUTH, _DATE, _TIME = "truth", "yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"
_SPAN, _CLOCK = "[h]:mm:ss", "hh:mm:ss"
_HEADING = {"bold": True, "bottom": 1}
_TWO_UNITS = "[\U00010000-\U0010ffff]"  # Excel counts in UTF-16, where an emoji takes two.
_ROWS_AT_ONCE, _ROWS_MEASURED = 1024, 200


class SheetColumn(NamedTuple):
    """A cell is its number where that is finite, and otherwise its text."""

    texts: pa.Array
    numbers: Floats
    style: str = "General"
    marked: Flags | None = None
    choices: Sequence[str] = ()  # of a drop-down

    @classmethod
    def of(cls, array: pa.Array, source: Source | None = None, name: str = "") -> "SheetColumn":
        """Convert a column. One kept from a CSV file is text, so its `source` gives its type."""
        array = array if isinstance(array, pa.UuidArray) else decoded(array)
        if pa.types.is_duration(array.type) or pa.types.is_time(array.type):
            return cls._of_spans(array)
        texts, numbers = as_spelled(array), np.full(len(array), np.nan)
        reader = source if is_text(array.type) else None
        kind = reader.schema.field(name).type if reader else array.type
        if is_time(kind):
            with suppress(AmbiguousDatesError):
                form = reader.time_format(name) if reader else TimeFormat()
                numbers = seconds_of(array, form, strict=False) / 86_400 + _DAY_OF_1970
            days = np.where((numbers >= _FIRST_DAY) & (numbers < _LAST_DAY + 1), numbers, np.nan)
            return cls(texts, days, _TIME if (days % 1 > 0).any() else _DATE)
        if is_numeric(kind) and not matches(texts, IDENTIFIER).any():
            numbers = parse_numbers(texts, reader.decimal_mark if reader else ".")[0]
            texts = texts if reader else nulled(texts, np.isnan(numbers))
        return cls(texts, numbers, _TRUTH if kind == pa.bool_() else _number_style(numbers))

    @classmethod
    def _of_spans(cls, array: pa.Array) -> "SheetColumn":
        """Durations or times of day. Excel shows a negative one as ####, so that is text."""
        ticks = numbers_of(array.view(f"int{array.type.bit_width}"))
        seconds = ticks / PER_SECOND[array.type.unit]
        decimals = 3 * bool((seconds % 1 > 0).any())
        style = (_CLOCK if pa.types.is_time(array.type) else _SPAN) + ".000" * bool(decimals)
        days = np.where((seconds >= 0) & (seconds < _LAST_DAY * 86_400), seconds / 86_400, np.nan)
        texts = [None if math.isnan(each) else _span(each, decimals) for each in seconds.tolist()]
        return cls(text_array(texts), days, style)


def _number_style(numbers: Floats) -> str:
    """Amounts show their cents. Whole numbers may be years or ids, so they stay as they are."""
    numbers = numbers[np.abs(numbers) < 1e13]
    has_cents = (numbers % 1 > 0).any() and (numbers.round(2) == numbers).all()
    return "#,##0.00" if has_cents else "General"


def _span(seconds: float, decimals: int) -> str:
    minutes, rest = divmod(round(abs(seconds), decimals), 60)
    sign, width = "-" * (seconds < 0), 2 + decimals + bool(decimals)
    return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{rest:0{width}.{decimals}f}"


class Line(NamedTuple):
    """A row of the sheet of findings."""

    cells: Sequence[str | float | None]
    is_heading: bool = False


def write_workbook(path: Path, columns: dict[str, SheetColumn], findings: Iterable[Line]) -> None:
    _require_room(columns)
    with tempfile.TemporaryDirectory() as spare:
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": spare})
        book.use_zip64()
        _write_list(book, columns)
        _write_findings(book, findings)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def _write_list(book: Any, columns: dict[str, SheetColumn]) -> None:
    """A table under a frozen header row that has filters."""
    sheet, heading, styles = book.add_worksheet("Scores"), book.add_format(_HEADING), []
    last = len(next(iter(columns.values())).numbers)
    for place, (name, column) in enumerate(columns.items()):
        plain = {} if column.style == _TRUTH else {"num_format": column.style}
        marked = plain | {"bg_color": "#FFD7D2", "bold": True}
        styles.append((book.add_format(plain), book.add_format(marked)))
        sheet.set_column(place, place, max(len(name) + 4, _width(column)))
        _write_text(sheet, 0, place, name, heading)
        if column.choices and last:
            drop_down = {"validate": "list", "source": [*column.choices]}
            sheet.data_validation(1, place, last, place, drop_down)
    writes = [
        sheet.write_boolean if column.style == _TRUTH else sheet.write_number
        for column in columns.values()
    ]
    for row, cells in enumerate(_rows([*columns.values()]), 1):
        for place, (text, number, is_number, is_marked) in enumerate(cells):
            if is_number:
                writes[place](row, place, number, styles[place][is_marked])
            elif text or is_marked:
                _write_text(sheet, row, place, text, styles[place][is_marked])
    sheet.freeze_panes(1, 1)
    sheet.autofilter(0, 0, last, len(columns) - 1)


def _write_findings(book: Any, lines: Iterable[Line]) -> None:
    sheet, heading = book.add_worksheet("Findings"), book.add_format(_HEADING)
    plain = book.add_format({"text_wrap": True, "valign": "top"})
    sheet.set_column("A:E", 16)
    sheet.set_column("B:B", 110)
    for row, (cells, is_heading) in enumerate(lines):
        for place, value in enumerate(cells):
            if isinstance(value, int | float) and math.isfinite(value):
                sheet.write_number(row, place, round(value, 3), plain)
            elif value is not None:
                _write_text(sheet, row, place, str(value), heading if is_heading else plain)


def _rows(columns: Sequence[SheetColumn]) -> Iterator[tuple[Any, ...]]:
    def cells(column: SheetColumn, rows: slice) -> Iterator[tuple[Any, ...]]:
        numbers = column.numbers[rows]
        marked = [False] * len(numbers) if column.marked is None else column.marked[rows].tolist()
        texts = column.texts[rows].to_pylist()
        return zip(texts, numbers.tolist(), np.isfinite(numbers).tolist(), marked, strict=True)

    for start in range(0, len(columns[0].numbers), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        yield from zip(*(cells(column, rows) for column in columns), strict=True)


def _write_text(sheet: Any, row: int, place: int, text: str | None, style: Any) -> None:
    if not text:
        sheet.write_blank(row, place, None, style)
    elif text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take this for XML.
        sheet.write_rich_string(row, place, text[0], text[1], text[2:], style)
    else:
        sheet.write_string(row, place, text, style)


def _width(column: SheetColumn) -> int:
    if column.style in (_DATE, _TIME):
        return len(column.style) + 2
    lengths = np.nan_to_num(numbers_of(pc.utf8_length(column.texts[:_ROWS_MEASURED])))
    most = np.where(np.isfinite(column.numbers[:_ROWS_MEASURED]), 13, 80)
    return int(np.minimum(lengths, most).max(initial=0)) + 5  # Commas and cents take room too.


def _require_room(columns: dict[str, SheetColumn]) -> None:
    if len(columns) > MOST_COLUMNS:
        raise FastanomError(
            f"A sheet holds {MOST_COLUMNS:,} columns, and the output has {len(columns):,}. "
            "Keep fewer, or write .parquet or .csv."
        )
    for name, column in columns.items():
        extra = numbers_of(pc.count_substring_regex(column.texts, _TWO_UNITS))
        if (numbers_of(pc.utf8_length(column.texts)) + extra > _MOST_LETTERS).any():
            raise FastanomError(
                f"Column {name!r} has a text of over {_MOST_LETTERS:,} characters, which is more "
                "than a cell holds. Leave it out, or write .parquet or .csv."
            )
