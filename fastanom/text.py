"""Users' text and our figures, as the terminal, the plots and the report show them."""

import math
import re
from collections.abc import Iterable

# How programs spell a missing value.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "\\N")
# Digits that must stay text: a number would lose the zeros of 007, and those after the fifteenth.
IDENTIFIER = r"^\s*(0[0-9]+|-?[0-9]{16,})\s*$"


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shortened(text: str, most: int) -> str:
    """Cut the middle out, since names often differ only at the end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def cell(value: object, most: int = 80) -> str:
    """A value of the user's, on one line. Ids and amounts keep their digits."""
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else shortened(printable(str(value)), most)


def number(value: float | None, digits: int = 4) -> str:
    """A figure as people write it: 26,763,476 or 0.01234."""
    if value is None or math.isnan(value):
        return "-"
    if isinstance(value, int) or 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def compact(value: float) -> str:
    """Three digits, with k, M or G where that is shorter: for ticks and legends."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if 0.9995 <= abs(value) / size < 999.5:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def percent(share: float, digits: int = 3) -> str:
    """A share as a percentage. It gets more than `digits` digits if it would round to 100%."""
    if math.isnan(share):
        return "-"
    digits = 1 - math.floor(math.log10(1 - share)) if 0.99 < share < 1 else digits + (share >= 1)
    return f"{100 * share:.{digits}g}%"


def between(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def moment(time: str | float) -> str:
    """An incident's start or end, by the wall clock and without seconds that are 0."""
    if isinstance(time, str):
        return re.sub(r"(?<=\d\d:\d\d)(:00)?([+-]\d\d:\d\d)?$", "", time, count=1)
    return cell(time)


def html_table(title: str, rows: Iterable[Iterable[str]]) -> str:
    """A table for a notebook. Its classes stop MathJax from reading dollar signs as a formula."""
    from html import escape

    cells = ("".join(f'<td style="text-align:left">{escape(c)}</td>' for c in row) for row in rows)
    table = "".join(f"<tr>{row}</tr>" for row in cells)
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><b>{escape(title)}</b><table>{table}</table></div>'
