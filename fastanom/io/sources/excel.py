"""A workbook's sheet, turned into CSV text so that both formats follow the same rules."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastanom.errors import FastanomError, check_choice, listing, needs_extra
from fastanom.io.arrow import arrow_array, numbers_of, validity_of
from fastanom.io.csv import cells
from fastanom.io.csv.options import CsvOptions, SeenUnits
from fastanom.io.csv.reader import CsvReader
from fastanom.io.sources.files import File

Sheet = Callable[[str], pa.RecordBatch]  # all of a sheet's cells, as the type that is named

_SAMPLE = 200


def open_sheet(file: File, options: CsvOptions, units: SeenUnits) -> CsvReader:
    with needs_extra("excel"):
        import fastexcel

    with file.open() as handle:
        content = handle.read()
    try:
        book = fastexcel.read_excel(content)
        name, sheet = _choose(book, options.sheet, file)
        columns = [_column(sheet, place) for place in range(sheet("string").num_columns)]
        if options.decimal == "," or (not options.decimal and any(map(_has_commas, columns))):
            options = options._replace(decimal=",")
            columns = list(map(_with_commas, columns, sheet("boolean").columns))
    except fastexcel.FastExcelError as error:
        raise FastanomError(
            f"Cannot read {file.name} as a workbook: {str(error).splitlines()[0]}. If it has a "
            "password or is damaged, save it again as .xlsx or .csv."
        ) from error
    sink = pa.BufferOutputStream()
    table = pa.record_batch(columns, sheet("string").schema.names)
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
    options = options._replace(encoding="utf-8", separator=",")
    reader = CsvReader(file, options, units, sink.getvalue())
    if options.sheet is None and (others := [other for other in book.sheet_names if other != name]):
        reader.notes = [
            f"Only sheet {name!r} of {file.name} was read, and not {listing(others)}. "
            "--sheet chooses another."
        ]
    return reader


def _choose(book: Any, wanted: str | int | None, file: File) -> tuple[str, Sheet]:
    """The wanted sheet, or else the first visible one with numbers, which skips a cover sheet."""
    names, first = book.sheet_names, None
    if wanted is not None:
        numbered = {str(number): name for number, name in enumerate(names, 1)}
        by_name = isinstance(wanted, str) and wanted in names  # A sheet may be called 2024.
        name = wanted if by_name else numbered.get(str(wanted), wanted)
        names = [check_choice("sheet", name, names)]
    for name in names:
        sheet, visible = _load(book, name)
        if sheet("string").num_columns and (visible or wanted is not None):
            first = first or (name, sheet)
            if len(names) == 1 or any(map(_has_numbers, sheet("string").columns)):
                return name, sheet
    if not first:
        raise FastanomError(f"{file.name} has no data in {listing(names)}. Choose another --sheet.")
    return first


def _load(book: Any, name: str) -> tuple[Sheet, bool]:
    """The sheet, and whether it is visible."""
    load = partial(book.load_sheet, name, header_row=None, skip_rows=0)
    text = load(dtypes="string")
    sheet = cache(lambda kind: pa.record_batch(text if kind == "string" else load(dtypes=kind)))
    return sheet, text.visible == "visible"


def _has_numbers(text: pa.Array) -> bool:
    return cells.type_of(cells.trimmed(text.drop_null()[:_SAMPLE]).to_pylist()) == pa.float64()


def _column(sheet: Sheet, place: int) -> pa.Array:
    """A column as text without line breaks, so that line numbers match the sheet's rows."""
    text = pc.replace_substring_regex(sheet("string").column(place), "[\r\n]+", " ")
    number = cells.matches(text, r"^-?[0-9]+(\.[0-9]+)?$")
    if number.any():  # As text, fastexcel rounds a number to nine decimals.
        exact = sheet("float").column(place)
        rounded = numbers_of(cells.nulled(text, ~number).cast(pa.float64()))
        differs = np.abs(rounded - numbers_of(exact)) > 0
        text = pc.if_else(arrow_array(differs), exact.cast(text.type), text)
    if not cells.matches(text, "^[-0-9]{10} (00:00:00.|.*[1-9].*)$").any():  # days, without times
        text = pc.replace_substring_regex(text, "^([-0-9]{10}) 00:00:00$", r"\1")
    return cells.nulled(text, cells.blanks(text))


def _has_commas(text: pa.Array) -> bool:
    """Whether it holds numbers that were typed as text, with decimal commas."""
    sample = text.filter(pc.match_substring(text, ","))[:_SAMPLE].to_pylist()
    return cells.marks_in(map(str.strip, sample), ";").decimal == "," and _has_numbers(text)


def _with_commas(text: pa.Array, truths: pa.Array) -> pa.Array:
    """Give number cells a decimal comma too. Only they have a value in `truths`, unlike text."""
    return pc.if_else(arrow_array(validity_of(truths)), pc.replace_substring(text, ".", ","), text)
