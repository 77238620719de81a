"""What a cell's text means: a number, a missing value or a word."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastanom.io.arrow import arrow_array, cast_text, numbers_of
from fastanom.io.csv.amounts import Units, bare_amount, bare_amounts
from fastanom.io.missing import is_missing
from fastanom.io.timestamps import spells_times
from fastanom.kernels.arrays import Flags, Floats

_TRUTHS = ("true", "false")
_GROUP_MARKS = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}


def _number_pattern(mark: str) -> str:
    """For both Python and Arrow. Digits may be grouped: 1,234,567, or 12,34,567 as in India."""
    grouped = f"[1-9][0-9]{{0,2}}({_GROUP_MARKS[mark]}[0-9]{{3}})+"
    indian = "|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}" if mark == "." else ""
    whole = f"([0-9]+|{grouped}{indian})"
    return f"(?i)^[-+−]?(({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"


_NUMBER = {mark: re.compile(_number_pattern(mark)) for mark in ".,"}
_PLAIN_NUMBERS = re.compile(r"(?:-?[0-9]++\.?[0-9]*+(?:e[-+]?[0-9]++)?\0)++")  # a quick way
_ALPHANUMERIC = re.compile(r"\w")
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_ADDRESS = re.compile(rf"{_OCTET}(\.{_OCTET}){{3}}")
_DIGIT_GROUPS = re.compile(r"[+(]?[0-9]+(\)?[-./ ]\(?[0-9]+)+")  # a version or a phone number
_ENOUGH_VOTES = 100


def looks_numeric(cell: str) -> bool:
    return _is_number(cell) or _is_number(bare_amount(cell))


def reads_with(cell: str, mark: str) -> bool:
    """Whether a cell without a unit is a number, given that decimal mark."""
    return bool(_NUMBER[mark].match(cell))


def value_of(cell: str, mark: str) -> float:
    """One cell's number, or NaN. Columns go through `parse_numbers`."""
    try:
        return float(cell if mark == "." else cell.replace(".", "").replace(",", "."))
    except ValueError:
        digits = re.sub(_GROUP_MARKS[mark], "", bare_amount(cell))
    with suppress(ValueError):
        return float(digits.replace(mark, ".").replace("−", "-"))
    return np.nan


def telling(cells: Iterable[str]) -> list[str]:
    """The trimmed cells that help to tell their column's type. A lone ? or - does not."""
    return [cell for cell in cells if _ALPHANUMERIC.search(cell) and not is_missing(cell)]


def type_of(column: Sequence[str]) -> pa.DataType:
    """A column's type from some trimmed cells. A few words do not make numbers text."""
    if _PLAIN_NUMBERS.fullmatch("\0".join(filter(None, column)) + "\0"):
        return pa.float64()
    if not (present := telling(column)):
        return pa.null()
    if 2 * sum(cell.lower() in _TRUTHS for cell in present) > len(present):
        return pa.bool_()
    distinct = set(present)
    words = {cell for cell in distinct if not looks_numeric(cell) or _ADDRESS.fullmatch(cell)}
    # Some of a column's codes pass for numbers, as 1.200.300 does beside 1.20.3.
    codes = (cell for cell in words if _DIGIT_GROUPS.fullmatch(cell) and not spells_times([cell]))
    mostly = 2 * sum(cell in words for cell in present) <= len(present)
    if (mostly or 2 * len(words) <= len(distinct)) and len([*codes]) <= 1 + len(distinct) // 20:
        return pa.float64()
    return pa.timestamp("us") if spells_times(present) else pa.string()


class Marks(NamedTuple):
    """What some cells say about the decimal mark."""

    decimal: str | None
    ambiguous: str | None  # a cell such as 1,234, which either mark can read


def marks_in(cells: Iterable[str], separator: str) -> Marks:
    votes, ambiguous = {".": 0, ",": 0}, None
    for cell in cells:
        if "." in cell or "," in cell:
            digits = bare_amount(cell)
            # Where commas separate the cells, nobody groups digits with points.
            marks = "." if separator == "," and "," not in digits else ".,"
            readers = [mark for mark in marks if _NUMBER[mark].match(digits)]
            if len(readers) == 1:
                votes[readers[0]] += 1
                if votes[readers[0]] == _ENOUGH_VOTES:
                    break
            elif readers:
                ambiguous = ambiguous or cell
    return Marks(max(votes, key=votes.__getitem__) if any(votes.values()) else None, ambiguous)


def trimmed(text: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(text)


def matches(text: pa.Array, pattern: str) -> Flags:
    return numbers_of(pc.match_substring_regex(text, pattern)) == 1


def blanks(text: pa.Array) -> Flags:
    return numbers_of(pc.binary_length(text)) == 0


def nulled(text: pa.Array, where: Flags) -> pa.Array:
    if not where.any():
        return text
    return pc.if_else(arrow_array(where), pa.nulls(len(text), text.type), text)


def parse_numbers(
    text: pa.Array,
    mark: str,
    truths: bool = True,
    units: Units | None = None,
    missing: Sequence[float] = (),
    word: float = np.nan,
) -> tuple[Floats, int | None]:
    """The cells as numbers, and the place of the first that is neither a number nor missing.

    `units` checks that the amounts have one unit. The values in `missing` become NaN.
    A word becomes `word`, but a lone ? or - is always NaN.
    """
    text = nulled(text, blanks(text))
    plain = text if mark == "." else pc.replace_substring(text, mark, ".")
    if mark == "." or not pc.match_substring(text, ".").true_count:
        with suppress(pa.ArrowInvalid):
            values = without(numbers_of(cast_text(plain, pa.float64())), missing)
            if units:
                units.add_bare(values)
            return values, None
    if not (unpadded := trimmed(text)).equals(text):
        return parse_numbers(unpadded, mark, truths, units, missing, word)
    # The general way, for grouped digits, amounts, truth values and words for a missing value.
    encoded = text.dictionary_encode(null_encoding="encode")
    cells, places = encoded.dictionary, numbers_of(encoded.indices).astype(np.int64)
    bare, number = cells, matches(cells, _NUMBER[mark].pattern)
    if dressed := matches(cells.filter(arrow_array(~number)), "[-0-9]").any():
        bare = bare_amounts(cells)
        number = matches(bare, _NUMBER[mark].pattern)
    digits = pc.replace_substring_regex(nulled(bare, ~number), _GROUP_MARKS[mark], "")
    digits = pc.replace_substring(pc.replace_substring(digits, "−", "-"), mark, ".")
    values = without(numbers_of(digits.cast(pa.float64())), missing).copy()
    if units and dressed:
        units.add(cells, values)
    elif units:
        units.add_bare(values)
    stray = np.zeros(len(cells), np.bool_)
    others = np.flatnonzero(~number)
    for place, cell in zip(others, cells.take(arrow_array(others)).to_pylist(), strict=True):
        if truths and cell is not None and cell.lower() in _TRUTHS:
            values[place] = cell.lower() == "true"
        elif cell is not None and not is_missing(cell):
            stray[place], values[place] = True, word if telling([cell]) else np.nan
    return values[places], int(stray[places].argmax()) if stray.any() else None


def without(values: Floats, missing: Sequence[float]) -> Floats:
    return np.where(np.isin(values, missing), np.nan, values) if missing else values


def _is_number(cell: str) -> bool:
    return reads_with(cell, ".") or reads_with(cell, ",")
