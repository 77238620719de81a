"""A workbook's sheet. The library gives each cell's type, and the table is found as in CSV."""

import csv
import io
import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError, check_choice, listing, needs_extra
from fastanom.io.arrow import arrow_array, is_span, numbers_of
from fastanom.io.csv import cells
from fastanom.io.csv.options import CsvOptions, SeenUnits
from fastanom.io.csv.parser import TextBlock
from fastanom.io.csv.reader import CsvReader
from fastanom.io.sources.files import File

Cells = Sequence[Any]  # Python values, with "" for a cell that is empty or holds an error

_SAMPLE = 200
_DAY_ZERO = datetime(1899, 12, 31)  # A time without a date lies on this day.


class SheetReader(CsvReader):
    """Reads a sheet as lines that hold each value exactly, with durations in seconds."""

    def __init__(self, file: File, options: CsvOptions, units: SeenUnits) -> None:
        name, others, sheet = _choose(file, options.sheet)
        spans, columns = zip(*map(_with_uniform_times, sheet), strict=True)
        mark = options.decimal or ("," if any(map(_has_commas, columns)) else ".")
        texts = [[_spelled(cell, mark) for cell in column] for column in columns]
        csv.writer(lines := io.StringIO()).writerows(zip(*texts, strict=True))
        options = options._replace(encoding="utf-8", separator=",", decimal=mark)
        super().__init__(file, options, units, pa.py_buffer(lines.getvalue().encode()))
        fields = zip(self.schema, spans, strict=False)
        self.schema = pa.schema((field.name, span or field.type) for field, span in fields)
        if options.sheet is None and others:
            self.notes = [
                f"Only sheet {name!r} of {file.name} was read, and not {listing(others)}. "
                "--sheet chooses another."
            ]

    def _kept(self, block: TextBlock, place: int, column: pa.Array) -> pa.Array:
        if not is_span(kind := self.schema[place].type):
            return super()._kept(block, place, column)
        seconds = numbers_of(self._numbers(block, place, column))
        ticks = np.rint(np.nan_to_num(seconds) * 1e6).astype(np.int64)
        return arrow_array(ticks, ~np.isnan(seconds)).view(kind)


def _choose(file: File, wanted: str | int | None) -> tuple[str, list[str], list[Cells]]:
    """A sheet's name, the other sheets' names, and its columns.

    It is the wanted sheet, or else the first visible one with numbers, which skips a cover sheet.
    """
    with needs_extra("excel"):
        import python_calamine as calamine

    with file.open() as handle:
        content = io.BytesIO(handle.read())
    try:
        book, chosen = calamine.load_workbook(content), None
        visible = calamine.SheetVisibleEnum.Visible
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
        if wanted is not None:
            numbered = {str(number): name for number, name in enumerate(book.sheet_names, 1)}
            by_name = wanted in book.sheet_names  # A sheet may be called 2024.
            name = wanted if by_name else numbered.get(str(wanted), wanted)
            names = [check_choice("sheet", name, book.sheet_names)]
        for name in names:
            columns = _columns(book.get_sheet_by_name(name, load_merged_cells=True))
            found = name, [other for other in book.sheet_names if other != name], columns
            if any(map(_has_numbers, columns)):
                return found
            chosen = chosen or (found if columns else None)
    except calamine.CalamineError as error:
        raise FastanomError(
            f"Cannot read {file.name} as a workbook: {error}. If it has a password or is damaged, "
            "save it again as .xlsx or .csv."
        ) from error
    if not chosen:
        raise FastanomError(f"{file.name} has no data in {listing(names)}. Choose another --sheet.")
    return chosen


def _columns(sheet: Any) -> list[Cells]:
    """The columns from the first that is used. A merged cell counts in each row that it covers.

    It is not repeated sideways or in an empty row, where a title would pass for a row of names.
    """
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and row.count("") < len(row):
                row[left] = rows[top][left]
    return list(islice(zip(*rows, strict=True), sheet.start[1] if rows else 0, None))


def _with_uniform_times(column: Cells) -> tuple[pa.DataType | None, Cells]:
    """If most cells are durations or times of day: their type, and the column in seconds.

    Otherwise there is no such type, and beside any time of day all dates get one.
    """
    kinds = set(map(type, column))
    if kinds.isdisjoint((time, timedelta, datetime)):
        return None, column
    spans = sum(isinstance(cell, time | timedelta) for cell in column)
    if 2 * spans >= len(column) - column.count(""):
        kind = pa.time64("us") if kinds <= {time, str} else pa.duration("us")
        return kind, list(map(_in_seconds, column))
    return None, list(map(_as_moment, column)) if kinds & {date, datetime} else column


def _as_moment(cell: Any) -> Any:
    if isinstance(cell, time):
        return datetime.combine(_DAY_ZERO, cell)
    return datetime.combine(cell, time()) if type(cell) is date else cell


def _in_seconds(cell: Any) -> Any:
    """Under the format h:mm, 245 hours come as a date in 1900. A bare number counts days."""
    if isinstance(cell, date | time):
        cell = _as_moment(cell) - _DAY_ZERO
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return 86_400 * cell if isinstance(cell, float) else cell


def _spelled(cell: Any, mark: str) -> str:
    """A cell on one line, so that line numbers match the sheet's rows."""
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() else repr(cell).replace(".", mark)
    if isinstance(cell, str):
        return cell if cell.isprintable() else re.sub("[\r\n]+", " ", cell)
    return str(cell).lower()


def _has_numbers(column: Cells) -> bool:
    _, first = _with_uniform_times([cell for cell in column if cell != ""][:_SAMPLE])
    return cells.type_of([_spelled(cell, ".").strip() for cell in first]) == pa.float64()


def _has_commas(column: Cells) -> bool:
    """Whether it holds numbers that were typed as text, with decimal commas."""
    sample = [cell.strip() for cell in column if isinstance(cell, str) and "," in cell]
    return cells.marks_in(sample[:_SAMPLE], ";").decimal == "," and _has_numbers(column)
