"""How to read a CSV file where the file itself cannot tell."""

import re
from typing import NamedTuple

from fastanom.errors import FastanomError, check_integer

SeenUnits = dict[str, dict[str, str]]  # by column: a cell for each currency or other unit

SEPARATOR_PATTERN = r"[\t !#-~]"  # a tab, or printable ASCII but the quote
_PLAIN_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"


class CsvOptions(NamedTuple):
    """None means: find it out from the file."""

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None  # the line that holds the column names, from 1; 0 for none
    data_row: int | None = None  # the first line of data, where units stand under the names
    footer_rows: int | None = None  # rows to leave out at the end
    missing: tuple[str, ...] = ()  # the file's own marks for a missing value
    date_format: str | None = None
    sheet: str | int | None = None  # of a workbook, by name or from 1

    @property
    def missing_values(self) -> list[float]:
        """The marks that are numbers, so that -200 also stands for -200.0 and -200,00."""
        marks = (mark.replace(",", ".") for mark in self.missing)
        return [float(mark) for mark in marks if re.fullmatch(_PLAIN_NUMBER, mark)]

    @property
    def date_order(self) -> str | None:
        """DMY, MDY or YMD, from itself or from a pattern such as DD/MM/YYYY or %d.%m.%Y."""
        if self.date_format is None:
            return None
        order = "".join(dict.fromkeys(re.findall("[DMY]", str(self.date_format).upper())))
        if order not in ("DMY", "MDY", "YMD"):
            raise FastanomError(
                "The date format must be DMY, MDY or YMD, or a pattern such as %d/%m/%Y, "
                f"not {self.date_format!r}."
            )
        return order


def checked(options: CsvOptions) -> CsvOptions:
    try:
        "".encode(options.encoding)
    except (LookupError, TypeError) as error:
        raise FastanomError(
            f"There is no encoding {options.encoding!r}. Common ones are utf-8, cp1252 and utf-16."
        ) from error
    separator = "\t" if options.separator in ("tab", "\\t") else options.separator
    if separator is not None and not re.fullmatch(SEPARATOR_PATTERN, str(separator)):
        raise FastanomError(f"The separator must be one ASCII character or tab, not {separator!r}.")
    if options.decimal not in (None, ".", ","):
        raise FastanomError(f"The decimal mark must be . or , and not {options.decimal!r}.")
    if options.header_row is not None:
        check_integer("The header row", options.header_row, 0, 10**6)
    if options.data_row is not None:
        check_integer("The data row", options.data_row, (options.header_row or 0) + 1, 10**6)
    if options.footer_rows is not None:
        check_integer("The number of footer rows", options.footer_rows, 0, 100)
    missing = tuple(mark.strip() for mark in options.missing)
    return options._replace(separator=separator, missing=missing)
