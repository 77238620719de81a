"""What separates a CSV file's cells, as its first lines show."""

import re
from itertools import dropwhile, product

import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.csv.amounts import bare_amount
from fastanom.io.csv.cells import looks_numeric, type_of
from fastanom.io.csv.header import find_header, width_of
from fastanom.io.csv.text import Row, rows_of, squeezed

SEPARATORS = "\t;|,"  # Where several fit, the first wins: 1,5;2,5 has decimal commas.
_TITLE_LINES, _AGREEING_LINES = 30, 10


def split_rows(text: str, given: str | None, hint: str, file: str) -> tuple[str, list[Row], bool]:
    """The separator, the rows that it gives, and whether runs of spaces line up the columns."""
    separator, rows = _separate(text, given, hint)
    if separator != " " and (given or hint or len(rows) < 2 or width_of(rows) > 1):
        return separator, rows, False
    single = list(rows_of(text, " "))
    has_blanks = _has_blanks(single)
    if separator != " " and not (has_blanks or _is_split_by_spaces(rows, file)):
        return separator, rows, False
    if has_blanks and len({len(" ".join(cells)) for _, cells in single[-_AGREEING_LINES:]}) > 1:
        return " ", single, False  # Padding would have made the lines equally long.
    aligned = list(rows_of(squeezed(text.encode() + b"\n").decode(), " "))
    # pandas writes nothing between two spaces for a missing value.
    is_aligned = _unevenness(aligned) <= _unevenness(single)
    return " ", aligned if is_aligned else single, is_aligned


def _unevenness(rows: list[Row]) -> int:
    return len({len(cells) for _, cells in rows})


def _separate(text: str, given: str | None, hint: str = "") -> tuple[str, list[Row]]:
    """The separator, and the rows that it gives. A hint comes first, but may be wrong."""
    found = given or _even_separator(text, hint + SEPARATORS)
    if not (found or hint) and _has_only_decimal_commas(text):
        found = ","  # Whole numbers make the commas uneven, but they need the same check.
    separator = found or hint or ","
    rows = list(rows_of(text, separator))
    if rows and found not in (None, given, hint) and not _is_table(rows, text, separator):
        # The file is one column, and its cells contain that character.
        return _separate(text, ";" if found == "," else ",")
    return separator, rows


def _even_separator(text: str, choices: str) -> str | None:
    """The first separator that several consecutive lines hold equally often, below any title."""
    unquoted = re.sub(r'"[^"]*"', "x", text).replace("\r", "\n")
    lines = [line for line in unquoted.split("\n") if line.strip(choices)]
    for first, separator in product(range(min(len(lines), _TITLE_LINES)), choices):
        counts = {line.count(separator) for line in lines[first : first + _AGREEING_LINES]}
        if len(counts) == 1 and 0 not in counts:
            return separator
    return None


def _has_blanks(rows: list[Row]) -> bool:
    """Whether single spaces give an even table with numbers, in which some cells are empty."""
    width = len(rows[-1][1])
    header, *body = dropwhile(lambda cells: len(cells) != width, (cells for _, cells in rows))
    if 2 * len(body) + 2 <= len(rows) or not all(header[1:]) or {*map(len, body)} != {width}:
        return False
    types = [type_of(column) for column in zip(*body, strict=True)]
    is_table = pa.float64() in types and width - types.count(pa.null()) > 1
    return is_table and not all(map(all, body))


def _is_split_by_spaces(rows: list[Row], file: str) -> bool:
    """Whether what seems one column has several words on each line, and numbers among them."""
    lines = [cells[0] for _, cells in rows]
    counts = [len(line.split(" ")) - line.split(" ").count("") for line in lines]
    start = next(place for place in range(len(lines)) if len(set(counts[place:])) == 1)
    body = lines[start + 1 :] or lines[-1:]
    if not all(map(looks_numeric, lower := lines[len(lines) // 2 :])):
        if all("  " in line and any(map(looks_numeric, line.split())) for line in lower):
            return True
        columns = zip(*(line.split() for line in body), strict=False)
        return start <= len(lines) // 2 and counts[-1] > 1 and pa.float64() in map(type_of, columns)
    # 301 452 610 is one number under a name of one word, and may be three under a name of three.
    top = start - 1 if start and looks_numeric(lines[start]) else start
    named = not looks_numeric(lines[top])
    if 1 < counts[-1] <= counts[top] and (named or not start) and body[0] == bare_amount(body[0]):
        raise FastanomError(
            f"In {file}, {body[0]!r} may be one number or several. Give --separator ' ' if "
            "spaces separate the columns, or else --separator ';'."
        )
    return False


def _is_table(rows: list[Row], text: str, separator: str) -> bool:
    if (width := width_of(rows)) == 1 or len(rows[0][1]) > 1:
        return width > 1
    only_decimal_commas = separator == "," and _has_only_decimal_commas(text)
    return not only_decimal_commas and find_header(rows, width) is not None


def _has_only_decimal_commas(text: str) -> bool:
    return "," in text and not re.search("[^0-9],|,[^0-9]", text)
