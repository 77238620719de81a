"""From the first lines of a CSV file: its separator, its header and the types of its columns."""

import codecs
import re
from itertools import product
from typing import NamedTuple

import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.csv.cells import looks_numeric, marks_in, type_of
from fastanom.io.csv.header import Row, find_header, width_of
from fastanom.io.csv.options import SEPARATOR_PATTERN, CsvOptions
from fastanom.io.csv.settling import in_doubt
from fastanom.io.csv.text import MAX_ROW_BYTES, open_text, rows_of
from fastanom.io.sources.files import File

_SEPARATORS = "\t;|,"  # Where several fit, the first wins: 1,5;2,5 has decimal commas.
_HINT_FOR_EXCEL = re.compile(f"sep=({SEPARATOR_PATTERN}?)".encode())
_BLANK = codecs.BOM_UTF8 + f" \r\n{_SEPARATORS}".encode()
SAMPLE_LINES, _TITLE_LINES, _AGREEING_LINES = 100, 30, 10
_MOST_EMPTY_ROWS = 100_000  # above the header


class Layout(NamedTuple):
    separator: str
    width: int  # cells in a row: more than the names where lines end in a separator
    names: list[str]
    types: list[pa.DataType]  # null where the first lines hold no value
    unsettled: set[int]  # the named columns whose type the first lines leave in doubt
    has_index: bool  # pandas and R write theirs as a first column without a name
    header_lines: int
    header_bytes: int
    padded: bool  # cells are lined up with spaces
    decimal_mark: str | None


def find_layout(file: File, options: CsvOptions) -> Layout:
    bom, lines = _first_lines(file, options)
    skipped, hint = max((options.header_row or 0) - 1, 0), ""
    if options.header_row is None and lines and (match := _HINT_FOR_EXCEL.match(lines[0])):
        skipped, hint = 1, match[1].decode()
    text = b"".join(lines[skipped:]).decode()
    separator, rows = _separate(text, options.separator, hint)
    if not (options.separator or hint) and _is_split_by_spaces(file, rows):
        separator, rows = _separate(text, " ")
    rows = [(line + skipped, cells) for line, cells in rows]
    if not rows:
        raise FastanomError(f"{file.name} is empty{' from that line on' if skipped else ''}.")
    header_lines, names, body = _split(file, rows, options.header_row)
    full = [cells for cells in body if len(cells) == len(names)]
    width = len(names)
    while not names[-1] and not any(cells[len(names) - 1] for cells in full):
        names = names[:-1]
    samples = list(zip(*full, strict=True))[: len(names)] or [()] * len(names)
    types = [type_of(sample) for sample in samples]
    numeric = [place for place, kind in enumerate(types) if kind == pa.float64()]
    return Layout(
        separator,
        width,
        [name or f"column_{place + 1}" for place, name in enumerate(names)],
        types,
        {p for p, name in enumerate(names) if name and in_doubt(samples[p], types[p])},
        names[0] in ("", "Unnamed: 0"),
        header_lines,
        bom + sum(map(len, lines[:header_lines])),
        _is_padded(b"".join(lines[header_lines:]).decode(), separator),
        marks_in((cells[place] for cells in full for place in numeric), separator).decimal,
    )


def _split(
    file: File, rows: list[Row], given: int | None
) -> tuple[int, list[str], list[list[str]]]:
    """The header's last line, its names, and the rows below it."""
    width = width_of(rows)
    if given == 0:
        return 0, [f"x{place}" for place in range(width)], [cells for _, cells in rows]
    place = find_header(rows, width) if given is None else 0
    if place is None:
        raise FastanomError(
            f"Cannot find the column names above the numbers in {file.name}. "
            "Give their line as --header-row N, or --header-row 0 if there are none."
        )
    (line, names), body = rows[place], [cells for _, cells in rows[place + 1 :]]
    # A separator at the end of each line may be on the header or on the rows alone.
    if body and not any(any(cells[min(len(names), width) :]) for cells in [names, *body]):
        names = (names + [""] * width)[:width]
    return line, names, body


def _is_padded(text: str, separator: str) -> bool:
    """Whether any number has spaces around it."""
    edge = f"[\r\n{re.escape(separator)}]"
    unquoted = "\n" + re.sub(r'"[^"]*"', "", text)
    before, after = rf"{edge} +-?\d[\d.,]{{0,30}} *{edge}", rf"{edge}-?\d[\d.,]{{0,30}} +{edge}"
    return " " in unquoted and bool(re.search(f"{before}|{after}", unquoted))


def _first_lines(file: File, options: CsvOptions) -> tuple[int, list[bytes]]:
    """The length of the byte order mark, and the lines after it."""
    with open_text(file, options.encoding) as stream:
        text, wanted = b"", 0
        while more := stream.read(max(len(text), 2**15)):
            text += more
            blank = text[: len(text) - len(text.lstrip(_BLANK))]
            empty_rows = min(len(blank.splitlines()) - 1, _MOST_EMPTY_ROWS)
            wanted = SAMPLE_LINES + max(options.header_row or 0, empty_rows)
            if len(text.splitlines()) > wanted or len(text) > MAX_ROW_BYTES:
                break
        lines = text.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        lines = (lines[:-1] if more else lines)[:wanted]
        if "\0" in b"".join(lines).decode()[:8]:  # UTF-16 without its mark is valid UTF-8.
            raise UnicodeError
    if more and not lines:
        raise FastanomError(f"{file.name} has a line of over {MAX_ROW_BYTES >> 20} MB.")
    return len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8), lines


def _separate(text: str, given: str | None, hint: str = "") -> tuple[str, list[Row]]:
    """The separator, and the rows that it gives. A hint comes first, but may be wrong."""
    found = given or _even_separator(text, hint + _SEPARATORS)
    separator = found or hint or ","
    rows = list(rows_of(text, separator))
    if rows and found not in (None, given, hint) and not _is_table(rows):
        return _separate(text, ";" if found == "," else ",")  # One column, whose cells hold it.
    return separator, rows


def _even_separator(text: str, choices: str) -> str | None:
    """The first that some lines in a row all hold equally often. A title may come before them."""
    unquoted = re.sub(r'"[^"]*"', "x", text).replace("\r", "\n")
    lines = [line for line in unquoted.split("\n") if line.strip(choices)]
    for first, separator in product(range(min(len(lines), _TITLE_LINES)), choices):
        counts = {line.count(separator) for line in lines[first : first + _AGREEING_LINES]}
        if len(counts) == 1 and 0 not in counts:
            return separator
    return None


def _is_split_by_spaces(file: File, rows: list[Row]) -> bool:
    """Whether what seems one column has as many words on each line, and numbers among them."""
    shapes = {(len(cells), cells[0].count(" ")) for _, cells in rows}
    if len(rows) < 2 or len(shapes) > 1 or len(rows[0][1]) > 1 or " " not in rows[0][1][0]:
        return False
    top, *body = (cells[0] for _, cells in rows)
    if not all(map(looks_numeric, body)):
        columns = zip(*(line.split(" ") for line in body), strict=True)
        return pa.float64() in map(type_of, columns)
    if not looks_numeric(top):
        raise FastanomError(
            f"In {file.name}, {body[0]!r} may be one number or several. Give --separator ' ' if "
            "spaces separate the columns, or else --separator ';'."
        )
    return False


def _is_table(rows: list[Row]) -> bool:
    width = width_of(rows)
    return width > 1 and (len(rows[0][1]) > 1 or find_header(rows, width) is not None)
