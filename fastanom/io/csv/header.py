"""Which of a CSV file's first rows holds the column names. A row of data must never pass for it."""

from collections import Counter
from itertools import dropwhile

import pyarrow as pa

from fastanom.io.csv.cells import looks_numeric, telling, type_of
from fastanom.io.csv.text import Row
from fastanom.io.missing import is_missing


def width_of(rows: list[Row]) -> int:
    """The usual number of cells in a row, ignoring one-cell titles. Later rows decide a tie."""
    counts = [len(cells) for _, cells in rows]
    table = list(dropwhile(lambda count: count == 1, counts)) or counts
    return Counter(reversed(table)).most_common(1)[0][0]


def find_header(rows: list[Row], width: int) -> int | None:
    """The place of the fullest row above the first numbers, or None if there is no header."""
    lower = [cells for _, cells in rows[len(rows) // 2 :] if len(cells) == width][:8]
    types = [type_of(column) for column in zip(*lower, strict=True)]
    numeric = [place for place, kind in enumerate(types) if kind == pa.float64()]

    def is_data(cells: list[str]) -> bool:
        values = (cells[place] for place in numeric if cells[place])
        return 2 * sum(map(_is_value, values)) > len(numeric)

    full = (place for place, (_, cells) in enumerate(rows) if len(cells) == width)
    first_data = next((place for place in full if is_data(rows[place][1])), len(rows))
    if not first_data:
        return 0 if _is_numbered(rows) else None
    if first_data == len(rows) and len(rows[0][1]) == width and all(rows[0][1][1:]):
        return 0  # No numbers mark the data, so a first row that is full is the header.
    # The first cell always counts, as an index has no name.
    filled = [min(1 + sum(map(bool, cells[1:])), width) for _, cells in rows[:first_data]]
    first, *others = (place for place, count in enumerate(filled) if count == max(filled))
    if first_data < len(rows) and (last := first_data - 1) in others:  # A title may be as full.
        # Under a header with an unnamed numeric index, a row of words can only be more names.
        indexed = not rows[first][1][0] and len(numeric) > 1 and 0 in numeric
        if (indexed and _names(rows[last][1], numeric)) or _is_set_apart(rows, last):
            return last
    cells = rows[first][1]
    if numeric and cells[0] and all(_is_value(cells[p]) for p in numeric if p < len(cells)):
        return None  # It names no column of numbers, and so may be a row with blanks.
    one_name_will_do = width == 1 or (len(cells) > 1 and 0 in numeric and _names(cells, [0]))
    return first if filled[first] > 1 or one_name_will_do else None


def _is_value(cell: str) -> bool:
    return looks_numeric(cell) or is_missing(cell)


def _is_set_apart(rows: list[Row], place: int) -> bool:
    """Whether an empty line lies above that row, and none below it."""
    above, line, below = (number for number, _ in rows[place - 1 : place + 2])
    return above + 1 < line == below - 1


def _names(cells: list[str], places: list[int]) -> bool:
    """Whether a row gives each of these columns a word of its own."""
    words = set(telling(cells[place] for place in places if place < len(cells)))
    return len(words) == len(places) and not any(map(looks_numeric, words))


def _is_numbered(rows: list[Row]) -> bool:
    """Whether the first row is pandas' default header 0, 1, 2. A lone 0 over integers is data."""
    top = rows[0][1]
    if top == ["0"]:
        return not all(cell.lstrip("-+").isdigit() for cell in telling(c[0] for _, c in rows))
    names = [cell for cell in top if cell]
    return names == [str(place) for place in range(len(names))] and any(top[1:])
