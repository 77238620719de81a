"""From the first lines of a CSV file: its separator, its header and the types of its columns."""

import codecs
import csv
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from fastanom.errors import FastanomError, check_integer
from fastanom.io.csv.cells import Marks, is_missing, looks_numeric, marks_in, type_of
from fastanom.io.csv.text import MAX_ROW_BYTES, open_text, rows_of
from fastanom.io.csv_options import CsvOptions
from fastanom.io.files import File

Row = tuple[int, list[str]]  # the number of its last line, and its cells

_SEPARATORS = "\t;|,"  # Where several fit, the first wins: 1,5;2,5 has decimal commas.
_SAMPLE_LINES, _TITLE_LINES = 100, 30


class Layout(NamedTuple):
    separator: str
    names: list[str]
    types: list[pa.DataType]  # null where the first lines hold no value
    unnamed: list[int]  # the columns whose header cell is empty
    header_lines: int
    header_bytes: int
    padded: bool  # cells are lined up with spaces
    marks: Marks


def checked(options: CsvOptions) -> CsvOptions:
    try:
        "".encode(options.encoding)
    except (LookupError, TypeError) as error:
        raise FastanomError(
            f"There is no encoding {options.encoding!r}. Common ones are utf-8, cp1252 and utf-16."
        ) from error
    separator = "\t" if options.separator in ("tab", "\\t") else options.separator
    if separator is not None and not re.fullmatch(r"[\t !#-~]", str(separator)):
        raise FastanomError(f"The separator must be one ASCII character or tab, not {separator!r}.")
    if options.decimal not in (None, ".", ","):
        raise FastanomError(f"The decimal mark must be . or , and not {options.decimal!r}.")
    if options.header_row is not None:
        check_integer("The header row", options.header_row, 0, 10**6)
    return options._replace(separator=separator)


def find_layout(file: File, options: CsvOptions) -> Layout:
    bom, lines = _first_lines(file, options)
    skipped = max((options.header_row or 0) - 1, 0)
    text = b"".join(lines[skipped:]).decode()
    separator = options.separator or _sniff(text)
    rows = [(line + skipped, cells) for line, cells in rows_of(text, separator)]
    if not rows:
        raise FastanomError(f"{file.name} is empty{' from that line on' if skipped else ''}.")
    width = _width(rows)
    if options.header_row is None:
        place = _find_header(rows, width)
        if place is None:
            raise FastanomError(
                f"Cannot find the column names of {file.name}: line {rows[0][0]} and those after "
                "it hold numbers. Give the names' line as --header-row N, or 0 if there is none."
            )
        (header_lines, names), body = rows[place], rows[place + 1 :]
    elif options.header_row:
        (header_lines, names), body = rows[0], rows[1:]
    else:
        header_lines, names, body = 0, [f"x{place}" for place in range(width)], rows
    # A separator at the end of each line may be on the header or on the rows alone.
    if body and not any(any(cells[min(len(names), width) :]) for _, cells in [(0, names), *body]):
        names = (names + [""] * width)[:width]
    columns = _columns(body, len(names))
    types = [type_of(column) for column in columns]
    numbers = [
        c for cells, kind in zip(columns, types, strict=True) if kind == pa.float64() for c in cells
    ]
    padding = rf"(?m)(^|{re.escape(separator)}) +[-\d]|\d +({re.escape(separator)}|\r?$)"
    unquoted = re.sub(r'"[^"]*"', "", b"".join(lines[header_lines:]).decode())
    return Layout(
        separator,
        [name or f"column_{place + 1}" for place, name in enumerate(names)],
        types,
        [place for place, name in enumerate(names) if name in ("", f"Unnamed: {place}")],
        header_lines,
        bom + sum(map(len, lines[:header_lines])),
        bool(re.search(padding, unquoted)),
        marks_in(numbers, separator),
    )


def _first_lines(file: File, options: CsvOptions) -> tuple[int, list[bytes]]:
    """The length of the byte order mark, and the lines after it."""
    wanted = _SAMPLE_LINES + (options.header_row or 0)
    with open_text(file, options.encoding) as stream:
        text = b""
        while more := stream.read(max(len(text), 2**15)):
            text += more
            if len(text.splitlines()) > wanted or len(text) > MAX_ROW_BYTES:
                break
        lines = text.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        lines = (lines[:-1] if more else lines)[:wanted]
        if "\0" in b"".join(lines).decode():
            raise UnicodeError
    if more and not lines:
        raise FastanomError(f"{file.name} has a line of over {MAX_ROW_BYTES >> 20} MB.")
    return len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8), lines


def _sniff(text: str) -> str:
    """The sniffer needs lines that agree, so those of a title are dropped one by one."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    # It is misled by quotes, and slow on all else but the separators.
    bare = re.sub(f"[^\r\n{_SEPARATORS}]+", "x", re.sub(r'"[^"]*"', "x", text))
    lines = [line for line in bare.splitlines() if "x" in line]
    for first in range(min(len(lines), _TITLE_LINES) if re.search(f"[{_SEPARATORS}]", bare) else 0):
        with suppress(csv.Error):
            found = sniffer.sniff("\n".join(lines[first : first + 10]), _SEPARATORS).delimiter
            rows = list(rows_of(text, found))
            width = _width(rows)
            if width > 1 and (len(rows[0][1]) > 1 or _find_header(rows, width) is not None):
                return found
            return ";" if found == "," else ","  # One column, with that character in its cells.
    return ","


def _width(rows: list[Row]) -> int:
    """The commonest count of cells. Later rows decide a tie, as titles come first."""
    return Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]


def _columns(rows: list[Row], width: int) -> list[list[str]]:
    full = [cells for _, cells in rows if len(cells) == width]
    return [[cells[place] for cells in full] for place in range(width)]


def _find_header(rows: list[Row], width: int) -> int | None:
    """The fullest row above the first numbers, or None if they are under no names."""
    columns = _columns(rows[len(rows) // 2 :], width)
    numeric = [place for place, cells in enumerate(columns) if type_of(cells[:8]) == pa.float64()]

    def is_data(cells: list[str]) -> bool:
        numbers = sum(looks_numeric(cells[place]) for place in numeric)
        absent = sum(bool(cells[place]) and is_missing(cells[place]) for place in numeric)
        return numbers > 0 and 2 * (numbers + absent) > len(numeric)

    full = (place for place, (_, cells) in enumerate(rows) if len(cells) == width)
    first_data = next((place for place in full if is_data(rows[place][1])), len(rows))
    if not first_data:
        names = [cell for cell in rows[0][1] if cell]
        return 0 if names == [str(place) for place in range(len(names))] else None  # as by pandas
    filled = [min(sum(map(bool, cells)), width) for _, cells in rows[:first_data]]
    fullest = [place for place, count in enumerate(filled) if count == max(filled)]
    last = fullest[-1]
    # A title may be as full as the header. An empty line then sets it apart.
    if numeric and last and rows[last][0] > rows[last - 1][0] + 1:
        return last
    return fullest[0] if len(rows[fullest[0]][1]) > 1 or width == 1 else None
