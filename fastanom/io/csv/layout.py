"""From the first lines of a CSV file: its separator, its header and the types of its columns."""

import codecs
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.csv.cells import marks_in, type_of
from fastanom.io.csv.header import find_header, width_of
from fastanom.io.csv.options import SEPARATOR_PATTERN, CsvOptions
from fastanom.io.csv.separator import SEPARATORS, split_rows
from fastanom.io.csv.settling import in_doubt
from fastanom.io.csv.text import MAX_ROW_BYTES, Row, TextFile

_HINT_FOR_EXCEL = re.compile(f"sep=({SEPARATOR_PATTERN}?)".encode())
_BLANK = codecs.BOM_UTF8 + f" \r\n{SEPARATORS}".encode()
_SAMPLE_LINES = 100
_MOST_EMPTY_ROWS = 100_000  # above the header


class Layout(NamedTuple):
    separator: str
    width: int  # cells in a row: more than the names where lines end in a separator
    names: list[str]
    types: list[pa.DataType]  # null where the first lines hold no value
    unsettled: set[int]  # the named columns whose type the first lines leave in doubt
    has_index: bool  # pandas and R write theirs as a first column without a name
    header_line: int
    skipped_lines: int  # all those above the data
    skipped_bytes: int
    footer_rows: int
    padded: bool  # cells have spaces around them
    aligned: bool  # runs of spaces separate the cells
    decimal_mark: str | None


def find_layout(file: TextFile, options: CsvOptions) -> tuple[Layout, list[Sequence[str]]]:
    """The layout, and each column's first cells."""
    bom, lines = _first_lines(file, options)
    top = options.data_row if options.header_row == 0 else options.header_row
    skipped, hint = (top or 1) - 1, ""
    if not top and lines and (match := _HINT_FOR_EXCEL.match(lines[0])):
        skipped, hint = 1, match[1].decode()
    text = b"".join(lines[skipped:]).decode()
    separator, rows, aligned = split_rows(text, options.separator, hint, file.name)
    rows = [(line + skipped, cells) for line, cells in rows]
    if not rows:
        raise FastanomError(f"{file.name} is empty{' from that line on' if skipped else ''}.")
    header_line, names, body = _split(file, rows, options)
    skipped = max(skipped, header_line, (options.data_row or 0) - 1)
    full = [cells for cells in body if len(cells) == len(names)]
    width = len(names)
    while not names[-1] and not any(cells[len(names) - 1] for cells in full):
        names = names[:-1]
    samples: list[Sequence[str]] = list(zip(*full, strict=True))
    samples = samples[: len(names)] or [()] * len(names)
    types = [type_of(sample) for sample in samples]
    numeric = [place for place, kind in enumerate(types) if kind == pa.float64()]
    layout = Layout(
        separator,
        width,
        [name or f"column_{place + 1}" for place, name in enumerate(names)],
        types,
        {p for p, name in enumerate(names) if name and in_doubt(samples[p], types[p])},
        names[0] in ("", "Unnamed: 0"),
        header_line,
        skipped,
        bom + sum(map(len, lines[:skipped])),
        options.footer_rows or 0,
        separator != " " and _is_padded(b"".join(lines[skipped:]).decode(), separator),
        aligned,
        marks_in((cells[place] for cells in full for place in numeric), separator).decimal,
    )
    return layout, samples


def _split(
    file: TextFile, rows: list[Row], options: CsvOptions
) -> tuple[int, list[str], list[list[str]]]:
    """The header's last line, its names, and the rows of data below it."""
    written, marks = rows, dict.fromkeys(filter(None, options.missing), "NA")
    if marks:
        rows = [(line, [marks.get(cell, cell) for cell in cells]) for line, cells in rows]
    width = width_of(rows)
    place = find_header(rows, width) if options.header_row is None else 0
    if place is None:
        raise FastanomError(
            f"Cannot find the column names above the numbers in {file.name}. "
            "Give their line as --header-row N, or --header-row 0 if there are none."
        )
    line, names = written[place]
    if options.header_row == 0:
        line, names = 0, [f"x{place}" for place in range(width)]
    body = [cells for last, cells in rows if last > line and last >= (options.data_row or 0)]
    # A trailing separator may be only on the header, or only on the rows.
    if body and not any(any(cells[min(len(names), width) :]) for cells in [names, *body]):
        names = (names + [""] * width)[:width]
    return line, names, body


def _is_padded(text: str, separator: str) -> bool:
    """Whether any number has spaces around it."""
    edge = f"[\r\n{re.escape(separator)}]"
    unquoted = "\n" + re.sub(r'"[^"]*"', "", text)
    before, after = rf"{edge} +-?\d[\d.,]{{0,30}} *{edge}", rf"{edge}-?\d[\d.,]{{0,30}} +{edge}"
    return " " in unquoted and bool(re.search(f"{before}|{after}", unquoted))


def _first_lines(file: TextFile, options: CsvOptions) -> tuple[int, list[bytes]]:
    """The length of the byte order mark, and the lines after it. None of them is a footer's."""
    footer = options.footer_rows or 0
    with file.open() as stream:
        text, wanted = b"", 0
        while more := stream.read(max(len(text), 2**15)):
            text += more
            blank = text[: len(text) - len(text.lstrip(_BLANK))]
            empty_rows = min(len(blank.splitlines()) - 1, _MOST_EMPTY_ROWS)
            above = max(options.header_row or 0, options.data_row or 0, empty_rows)
            wanted = above + _SAMPLE_LINES + footer
            if len(text.splitlines()) > wanted or len(text) > MAX_ROW_BYTES:
                break
        lines = text.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        lines = (lines[:-1] if more else lines)[:wanted]
        if "\0" in b"".join(lines).decode()[:8]:  # UTF-16 without its mark is valid UTF-8.
            raise UnicodeError
    if more and not lines:
        raise FastanomError(f"{file.name} has a line of over {MAX_ROW_BYTES >> 20} MB.")
    if footer:
        filled = [place for place, line in enumerate(lines) if line.strip(_BLANK)]
        lines = lines[: filled[-footer] if len(filled) > footer else None]
    return len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8), lines
