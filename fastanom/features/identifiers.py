"""Columns that name or count rows, and so measure nothing: keys, counters and dates."""

import re
from collections.abc import Sequence

import numpy as np

from fastanom.kernels.arrays import Floats, Integers, Matrix

# What the last word of a column's name may say.
_KEYS = {"id", "uid", "uuid", "key", "no", "nr", "num", "number", "code", "idx", "seq", "zip"}
_CLOCKS = {"timestamp", "datetime", "date", "epoch", "ts", "at", "time", "created", "updated"}
# Things that are numbered as they come, so that later rows bring new numbers.
_SERIALS = {"batch", "case", "event", "index", "invoice", "lot", "order", "receipt", "record"}
_SERIALS |= {"ref", "reference", "row", "run", "session", "ticket", "transaction", "txn"}
# Names such as orderid hide their last word. Any name that ends so would also match paid or acid.
_JOINED_KEY = re.compile(
    "(account|batch|case|client|cust|customer|event|invoice|item|order|product|record|row|session"
    f"|store|ticket|trans|transaction|txn|user|vendor)({'|'.join(sorted(_KEYS))})"
)
_PERIOD = re.compile(r"(19|20)\d\d([-/ ]?[QWM]|[-/])\d\d?|(Q\d|\d\d?)[-/ ](19|20)\d\d")
_DECIMAL = re.compile(r"[-+]?\d+(,\d{3})*[.,]\d+")
_CALENDAR = {
    **dict.fromkeys(("year", "yr"), (1900, 2200)),
    **dict.fromkeys(("weekday", "dayofweek", "dow"), (0, 7)),
    **dict.fromkeys(("dayofyear", "doy"), (0, 366)),
    "quarter": (1, 4),
    "month": (0, 12),
    "week": (0, 53),
    "day": (0, 31),
}
# Any of these words makes a column a measurement, however its values look, unless it is an id.
_MEASURES = {"amount", "price", "cost", "total", "value", "sum", "count", "qty", "quantity", "per"}

_FEWEST_ROWS = 10
_MOST_ROWS_OF_A_KEY = 20  # on average, as the lines of one order share its number
_EXPECTED_REPEATS = 15  # With so many repeats expected, seeing none is a one-in-a-million chance.


def find_identifiers(names: Sequence[str], values: Matrix, positions: Integers) -> dict[int, str]:
    """Why to skip each such column, by its place. `positions` are the rows' places in the input."""
    head = values[:: len(values) // 32 + 1]
    whole = ~np.any(np.abs(head - np.rint(head)) > 0, axis=0)
    found = {}
    for place, name in enumerate(names):
        words = _words(name)
        is_measure = words[-1] != "id" and not _MEASURES.isdisjoint(words)
        if is_measure or not (whole[place] or words[-1] in _CLOCKS):
            continue
        present = ~np.isnan(values[:, place])
        if present.any() and (why := _reason(words, values[present, place], positions[present])):
            found[place] = why
    return found


def names_a_calendar_part(name: str) -> bool:
    return _words(name)[-1] in _CALENDAR


def spell_periods(levels: Sequence[str]) -> bool:
    """Whether the levels are months, quarters or weeks of given years, such as 2024-05."""
    return all(_PERIOD.fullmatch(level) for level in levels if level) and any(levels)


def spell_decimals(levels: Sequence[str]) -> bool:
    """Whether most levels are numbers with a decimal mark. Whole ones could be codes."""
    fits = [bool(_DECIMAL.fullmatch(level)) for level in levels if level]
    return 2 * sum(fits) > len(fits)


def is_shared_key(name: str, codes: Floats, many_levels: bool, rows_per_level: float) -> bool:
    """Whether text is a key that some rows share, and that later rows will not.

    Its name may say so, and the rows of each level may come together. With many small levels,
    one of these signs is enough.
    """
    words = _words(name)
    is_serial = words[-1] in _SERIALS or (words[-1] in _KEYS and not _SERIALS.isdisjoint(words))
    is_fine = many_levels and rows_per_level <= _MOST_ROWS_OF_A_KEY
    if not (is_serial or is_fine):
        return False
    codes = codes[~np.isnan(codes)]
    repeats, adjacent = len(codes) - len(np.unique(codes)), np.sum(codes[1:] == codes[:-1])
    # One level in nearly all rows comes in long runs too, but then the others lie scattered.
    in_runs = adjacent >= max(0.9 * repeats, _FEWEST_ROWS) and (is_fine or adjacent == repeats)
    return bool(in_runs) or (is_fine and words[-1] in _KEYS)


def _words(name: str) -> list[str]:
    """The words of a name such as order_id, OrderID or 'Order No.', in lower case."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)
    *others, last = [word.lower() for word in words] or [""]
    return [*others, *(joined.groups() if (joined := _JOINED_KEY.fullmatch(last)) else [last])]


def _reason(words: list[str], values: Floats, positions: Integers) -> str | None:
    low, high, last = values.min(), values.max(), words[-1]
    if last in _CLOCKS and _is_clock(words, values):
        return "running clock"
    if (values != np.rint(values)).any():
        return None
    # "No" alone is more often a reading of nitric oxide than a key.
    if last in _KEYS and words != ["no"] and not _looks_like_a_count(last, low, high):
        return "identifier"
    last = "".join(words[-3:]) if words[-2:-1] == ["of"] else last
    if last in _CALENDAR and _CALENDAR[last][0] <= low <= high <= _CALENDAR[last][1]:
        return "calendar part"
    if last in ("period", "month", "week", "yyyymm") and 190_001 <= low <= high <= 220_053:
        return "calendar part"
    if len(values) < _FEWEST_ROWS:
        return None
    steps = np.diff(values) / np.diff(positions)
    if max(np.mean(steps == 1), np.mean(steps == -1)) >= 0.9:
        return "counter"
    is_serial = last in _SERIALS and low < high and steps.min() >= 0
    return "identifier" if is_serial or _never_repeats(values) else None


def _looks_like_a_count(word: str, low: float, high: float) -> bool:
    """Whether it is a small count such as `children_num`, though its name ends like a key's."""
    return word in ("num", "number", "no", "nr") and 0 <= low <= high <= 20


def _is_clock(words: list[str], values: Floats) -> bool:
    """Unix time, a date such as 20240131, or the time since the first row."""
    low, high = values.min(), values.max()
    # A duration in nanoseconds can be as large as a Unix time, but it varies far more.
    if high < 2 * low and any(5e8 * unit < low < 2.5e9 * unit for unit in (1, 1e3, 1e6, 1e9)):
        return True
    if 19_000_101 <= low <= high <= 22_001_231:
        return True
    # Rising values are no proof, as a table may be sorted by response_time, or by a temperature
    # called AT. So such a short word must be the whole name, with values that start near 0.
    is_elapsed = words[-1] not in ("time", "ts", "at") or (
        len(words) == 1 and 0 <= low <= high / 100
    )
    return is_elapsed and len(values) >= _FEWEST_ROWS and bool((np.diff(values) >= 0).all())


def _never_repeats(values: Floats) -> bool:
    """Whether whole numbers are all distinct, though they lie too close for that to be chance."""
    gaps = np.diff(np.sort(values))
    return bool(gaps.all() and len(gaps) / (2 * np.median(gaps)) > 2 * _EXPECTED_REPEATS)
