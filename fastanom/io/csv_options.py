"""How to read a CSV file where the file itself cannot tell."""

from typing import NamedTuple


class CsvOptions(NamedTuple):
    """None means: find it out from the file."""

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None  # the line that holds the column names, from 1; 0 for none
