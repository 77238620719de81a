"""Amounts as banks write them, such as £12.50, 12.50 EUR, 40.00-, (40.00) or 12%."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastanom.errors import FastanomError
from fastanom.io.arrow import arrow_array
from fastanom.kernels.arrays import Floats

# Only known currency codes count, or the invoice number INV1001 would be an amount.
_CODES = (
    "AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|"
    "KES|KRW|KWD|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|QAR|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|"
    "VND|ZAR"
)
_UNIT = rf"(?:[A-Z]{{0,2}}\$|[%£¥฿₠-₿]|{_CODES}|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?)"
_GAP = "[ \u00a0\u202f]*"
# Patterns and their replacements, for both Python and Arrow.
_STEPS = (
    (f"^{_UNIT}{_GAP}-$|^-{_GAP}{_UNIT}$", "0"),  # Excel's accounting format writes zero as $ -.
    (f"^([-+−(]?){_GAP}{_UNIT}{_GAP}", r"\1"),
    (f"{_GAP}{_UNIT}([-)]?)$", r"\1"),
    ("([0-9])[.,][-–]$", r"\1"),  # The dash in 12,- stands for no cents, and is no minus.
    (rf"^\({_GAP}(.*?){_GAP}\)$|^([0-9.,].*?){_GAP}[-−]$|^[-−] +(.*)$", r"-\1\2\3"),
)
_NOT_A_UNIT = "[0-9][eE]|[-+−–()0-9.,'’ \u00a0\u202f]+"
_MAY_HAVE_UNIT = re.compile(r"[^-+0-9.,/: ]|-$|^- ")
_WORD = re.compile(r"[^\W\d]+")
_WORDS = frozenset(_WORD.findall(_UNIT))


def bare_amount(cell: str) -> str:
    """A trimmed cell without its unit, and with its minus in front."""
    # Most text stops at these checks, so its file does not wait for the steps to compile.
    if _MAY_HAVE_UNIT.search(cell) and ("$" in cell or _WORDS.issuperset(_WORD.findall(cell))):
        for pattern, replacement in _STEPS:
            cell = re.sub(pattern, replacement, cell)
    return cell


def bare_amounts(text: pa.Array) -> pa.Array:
    """The same for a column of trimmed cells."""
    for pattern, replacement in _STEPS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


class Units(NamedTuple):
    """Checks that a column has one unit. A bare number fits any currency, but not a percentage."""

    column: str
    file: str
    seen: dict[str, str]  # a cell with each unit, from all blocks and files

    def add(self, text: pa.Array, values: Floats) -> None:
        """Take in some cells and their values. Zero is the same in any unit."""
        text = text.filter(arrow_array((values != 0) & np.isfinite(values)))
        units = pc.replace_substring_regex(text, _NOT_A_UNIT, "")
        for unit in units.unique()[:3]:
            self._add(unit.as_py(), text[pc.index(units, unit).as_py()].as_py())

    def add_bare(self, values: Floats) -> None:
        if "" not in self.seen and (nonzero := np.abs(values) > 0).any():
            self._add("", f"{values[nonzero.argmax()]:g}")

    def _add(self, unit: str, cell: str) -> None:
        self.seen.setdefault(unit, f"{cell!r} in {self.file}")
        clashing = {
            name: cell for name, cell in self.seen.copy().items() if name or "%" in self.seen
        }
        if len(clashing) > 1:
            first, second, *_ = clashing.values()
            column = f"Column {self.column!r}" if self.column else "The column"
            raise FastanomError(
                f"{column} mixes units, such as {first} and {second}. Convert them "
                "to one, move the unit to a column of its own, or leave the column out."
            )
