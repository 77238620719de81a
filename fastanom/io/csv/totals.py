"""Whether a file has a line of totals. Scored as a row, it would hide the real anomalies."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastanom.io.csv.cells import looks_numeric, telling, value_of
from fastanom.io.missing import is_missing
from fastanom.io.timestamps import spells_times
from fastanom.kernels.arrays import Floats

_LABEL = re.compile(
    r"(?i)\W*(grand |sub-?)?(total[ste]?|totaal|totaux|sum|summ[ae]|somme|suma|gesamt\w*|insgesamt"
    r"|razem|итого|合计|合計)\b\W*"
)
_FOOTER_ROWS = 5  # Averages or a signature may follow the totals.
_LEAST_TERMS = 3  # Two values add up to a third by chance too often.
_MANY_TERMS = 8  # With fewer, so do round values.
_ROUNDING = 1e-4  # A spreadsheet adds the exact values, but saves the rounded ones.

Rows = Sequence[list[str]]


class Totals(NamedTuple):
    rows: int  # from the line of totals to the end of the file
    certain: bool  # if not, it may be a row of data, and the user must say


def suspect_rows(rows: Rows, numeric: Sequence[int], mark: str) -> int:
    """How many of a file's last rows may be a footer, which only the columns' sums can tell.

    Most files have none, and are read only once.
    """
    above, count = rows[: -min(_FOOTER_ROWS, len(rows) // 2) or None], 0
    for back, row in enumerate(reversed(rows[len(above) :]), 1):
        if any(map(_LABEL.match, row)) or (back == count + 1 and _has_gap(row, above)):
            count = back
    return count or int(is_suspect(rows, numeric, mark))


def is_suspect(rows: Rows, numeric: Sequence[int], mark: str) -> bool:
    """Whether the last row is labelled as totals, or is large enough to hold the others' sums."""
    if len(rows) <= _LEAST_TERMS:
        return False
    *others, last = rows

    def is_large(place: int, times: int) -> bool:
        most, total = abs(value_of(last[place], mark)) / (1 - _ROUNDING), 0.0
        for value in filter(math.isfinite, (value_of(row[place], mark) for row in others)):
            if times * abs(value) >= most:
                return False
            total += value
        return most > abs(total)

    filled = [place for place in numeric if last[place]]
    return bool(filled) and (
        any(map(_LABEL.match, last))
        or all(is_large(place, 1) for place in filled)
        # The other columns may hold a year or an average.
        or (len(others) >= _MANY_TERMS and any(is_large(place, 3) for place in filled))
    )


def find_totals(
    rows: Rows, footer: Floats, body: Iterable[Floats], on_top: bool = False
) -> Totals | None:
    """Find a line of totals. `footer` has the suspect rows' numbers, and `body` all above them."""
    sums, above = _Sums(footer.shape[1]), rows[: -len(footer)]
    with np.errstate(all="ignore"):
        for values in body:
            sums.add(values)
        for back, values in zip(range(len(footer), 0, -1), footer, strict=True):
            certain = _judge(rows[-back], above, on_top, *sums.compare(values))
            if certain is not None:
                return Totals(back, certain and back == 1)
            sums.add(values[None])
    return None


def _judge(
    row: list[str], above: Rows, on_top: bool, equal: bool, rare: bool, very_rare: bool
) -> bool | None:
    """True for totals, None for a row of data, and False for a row that may be either."""
    words = [cell for cell in telling(row) if not looks_numeric(cell)]
    gap, usual = _has_gap(row, above), {cell for cells in above for cell in cells}
    if rare:
        if any(map(_LABEL.match, words)) or (gap and not words):
            return True
        # A sorted table starts with its largest row, and several words suggest a row of data.
        if gap or (len(words) < 2 and not on_top):
            return False
        new = (word not in usual and not spells_times([word]) for word in words)
        return False if very_rare and (len(words) < 2 or any(new)) else None
    # Total may also be a vendor, or one of a column's categories.
    labelled = any(_LABEL.fullmatch(word) and word not in usual for word in words)
    return equal if labelled and (gap or len(words) == 1) else None


def _has_gap(row: list[str], above: Rows) -> bool:
    """Whether it leaves a column empty that the rows above all fill."""
    empty = (place for place, cell in enumerate(row) if is_missing(cell))
    return any(not any(is_missing(cells[place]) for cells in above) for place in empty)


class _Sums:
    def __init__(self, columns: int) -> None:
        self._sum, self._largest, self._terms = np.zeros((3, columns))

    def add(self, values: Floats) -> None:
        values = np.where(np.isfinite(values), values, 0)
        self._sum += values.sum(axis=0)
        self._largest = np.maximum(self._largest, np.abs(values).max(axis=0, initial=0))
        self._terms += np.count_nonzero(values, axis=0)

    def compare(self, row: Floats) -> tuple[bool, bool, bool]:
        """Whether it holds a column's sum, and whether chance does so rarely, or very rarely."""
        error = np.abs(row - self._sum) / np.abs(self._sum)
        equal = (error <= _ROUNDING) & (self._terms > 1)
        # A small count can equal its column's sum by chance, so that alone proves nothing.
        rare = (np.abs(row) > self._largest) | ((error < 1e-9) & (self._largest >= 100))
        rare &= equal & (self._terms >= _LEAST_TERMS)
        is_round = np.array([float(f"{value:.2g}") == value for value in row])
        very_rare = rare & ((self._terms >= _MANY_TERMS) | ~is_round)
        return bool(equal.any()), bool(rare.any()), bool(very_rare.any())
