"""Dates and times as seconds, from Arrow's own types or from text.

A cell of text says all about itself but one thing: the order of day, month and year in 01/02/03.
That is settled once for a column, so no result depends on where the chunks begin.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, reduce
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastanom.errors import AmbiguousDatesError, FastanomError
from fastanom.io.arrow import UTC, arrow_array, cast_text, decoded, for_each_level, numbers_of
from fastanom.io.missing import is_missing
from fastanom.kernels.arrays import Flags, Floats

_DAY, _YEAR = "(?:0?[1-9]|[12][0-9]|3[01])", "(?:[0-9]{4}|[0-9]{2})"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATES = (
    f"[0-9]{{4}}[-/.](?:{_DAY}|{_MONTH})[-/.]{_DAY}",
    f"[0-9]{{1,2}}[-/]{_DAY}[-/]{_YEAR}",
    f"{_DAY}[.]{_DAY}[.][0-9]{{4}}|[0-9]{{2}}[.][0-9]{{2}}[.][0-9]{{2}}",  # not version 1.2.10
    f"{_DAY}[-/. ]*{_MONTH}[-/., ]*{_YEAR}",
    f"{_MONTH}[-/. ]+{_DAY}[-/., ]+{_YEAR}",
    f"(?:19|20)[0-9]{{2}}[-/](?:0[1-9]|1[0-2])|{_MONTH}[- ](?:19|20)[0-9]{{2}}",  # a whole month
)
_OFFSET = "(?P<sign>[-+])(?P<zone_hours>[0-9]{1,2}?):?(?P<zone_minutes>[0-9]{2})?"
# For both Python and Arrow.
_TIME = (
    f"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{'|'.join(_DATES)})"
    "(?:[T, ]+(?P<hour>[01]?[0-9]|2[0-4])(?::(?P<minute>[0-5][0-9]))?"
    "(?::(?P<second>(?:[0-5][0-9]|60)(?:[.,][0-9]+)?))?"
    f"[ \u202f]?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)?(?:{_OFFSET})?)?$"
)
_HAS_OFFSET = "(?i):[0-9]{2}.*(Z|UTC|GMT|[-+][0-9:]+)$"
_THREE_NUMBERS = r"^\s*(?P<date>[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]+)"
# Each date is brought to the form 31-jan-2024 first. Short years come first, as %Y takes 24 too.
_BY_NAME = ("%d-%b-%y", "%d-%b-%Y", "%b-%d-%y", "%b-%d-%Y")
_BY_ORDER = {
    None: (),
    "DMY": ("%d-%m-%y", "%d-%m-%Y"),
    "MDY": ("%m-%d-%y", "%m-%d-%Y"),
    "YMD": ("%y-%m-%d",),
}
PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SAMPLE = 100


class TimeFormat(NamedTuple):
    """How to read one column's text. `Source.time_format` gives it."""

    column: str = ""  # for messages
    order: str | None = None  # DMY, MDY or YMD; None where no date needs it
    zone: str = ""  # If given, times that have a zone or an offset are read on this zone's clock.

    @property
    def title(self) -> str:
        return f"Column {self.column!r}" if self.column else "A column"


def seconds_of(array: pa.Array, form: TimeFormat | None = None, *, strict: bool = True) -> Floats:
    """Seconds since 1970 on the clock of the column's own zone, and NaN for a missing value.

    The array holds timestamps, dates, or text that spells them. Other text is an error, or NaN if
    not `strict`.
    """
    return _by_level(partial(_clock_seconds, form=form or TimeFormat()), array, strict)


def instants_of(array: pa.Array, form: TimeFormat | None = None, *, strict: bool = True) -> Floats:
    """As `seconds_of`, but in UTC. A time without a zone is taken to be in UTC."""
    return _by_level(partial(_seconds, form=form or TimeFormat(), utc=True), array, strict)


def _by_level(convert: Callable[..., Floats], array: pa.Array, strict: bool) -> Floats:
    with suppress(FastanomError):  # A dictionary may hold a faulty text that no row uses.
        if pa.types.is_dictionary(array.type):
            return for_each_level(array, partial(convert, strict=strict))
    return convert(array, strict=strict)


def _clock_seconds(array: pa.Array, form: TimeFormat, strict: bool) -> Floats:
    array = decoded(array)
    if form.zone and getattr(array.type, "tz", None):
        array = array.cast(pa.timestamp(array.type.unit, form.zone))
    seconds = _seconds(array, form, strict, utc=False)
    if form.zone and not is_time(array.type):
        has_offset = _matches(_text(array), _HAS_OFFSET) & ~np.isnan(seconds)
        instants = np.rint(instants_of(array, form, strict=strict)[has_offset] * 1e6)
        zoned = arrow_array(instants.astype(np.int64)).view(pa.timestamp("us", form.zone))
        seconds[has_offset] = seconds_of(zoned)
    return seconds


def is_time(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def spells_times(text: pa.Array | Iterable[str]) -> bool:
    """Whether most of the first cells of some text are dates or timestamps."""
    if isinstance(text, pa.Array):
        text = _text(decoded(text)).drop_null()[:_SAMPLE].to_pylist()
    cells = list(filter(None, text))
    return 2 * sum(bool(re.match(_TIME, cell)) for cell in cells) > len(cells)


def settle_format(column: str, chunks: Iterable[pa.Array], default: str | None) -> TimeFormat:
    """Read a column until its dates fit one order only. 31/01/2024 does, but not 31/01/24."""
    orders, example, needed = ["DMY", "MDY", "YMD"], None, False
    for chunk in map(decoded, chunks):
        if is_time(chunk.type):
            break
        text = _text(chunk).drop_null().unique()
        dates = pc.extract_regex(text, _THREE_NUMBERS).flatten()[0].drop_null().unique()
        if not len(dates):
            if not needed and spells_times(text):
                break
            continue
        needed, days = True, _days_by_order(dates)
        while True:
            readings = np.array([days[order] for order in orders])
            fits = ~np.isnan(readings)
            if not (telling := fits.any(axis=0) & ~fits.all(axis=0)).any():
                break
            orders = list(compress(orders, fits[:, telling.argmax()]))
        orders = [o for o in orders if not _are_days(days[o] // 10_000)] or orders
        if len(orders) == 1:
            return TimeFormat(column, orders[0])
        if (doubtful := np.ptp(readings, axis=0) > 0).any():
            example = example or dates[int(doubtful.argmax())].as_py()
    if default in orders or not needed:
        return TimeFormat(column, default)
    if example:
        raise AmbiguousDatesError(
            f"Cannot tell the order of day, month and year in {example!r} in column {column!r}. "
            f"Give --date-format {' or '.join(orders)} (in Python, date_format in open_csv), or "
            "convert the column to timestamps."
        )
    return TimeFormat(column, orders[0])  # 01/01/2024 reads alike in all that are left.


def _are_days(years: Floats) -> bool:
    """Whether these years are days of the month instead: many, and ending at 30 or 31."""
    return len(found := np.unique(years[years > 0])) >= 20 and found[-1] in (30, 31)


def _days_by_order(dates: pa.Array) -> dict[str, Floats]:
    """Each date as YYYYMMDD, or NaN. 30 February fits, so that a slip cannot settle the order."""
    parts = pc.extract_regex(dates, "(?P<a>[0-9]+).(?P<b>[0-9]+).(?P<c>[0-9]+)").flatten()
    first, second, third = map(_numbers, parts)

    def packed(year: Floats, month: Floats, day: Floats) -> Floats:
        fits = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
        return np.where(fits, 10_000 * year + 100 * month + day, np.nan)

    year = np.where(_matches(dates, "^[0-9]{2}"), first, np.nan)
    return {
        "DMY": packed(third, second, first),
        "MDY": packed(third, first, second),
        "YMD": packed(year, second, third),
    }


def _seconds(array: pa.Array, form: TimeFormat, strict: bool, *, utc: bool) -> Floats:
    array = decoded(array)
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("s"), safe=False)
    if pa.types.is_timestamp(array.type):
        # Arrow would look UTC up too, and not every machine has the time zone database.
        clock = array if utc or array.type.tz in (None, *UTC) else _wall_clock(array, form)
        return numbers_of(clock.view(pa.int64())) / PER_SECOND[array.type.unit]
    text = _text(array)
    with suppress(pa.ArrowInvalid):  # Arrow's cast reads ISO 8601, and is many times faster.
        return _seconds(cast_text(text, pa.timestamp("us")), form, strict, utc=utc)
    with suppress(pa.ArrowInvalid):
        times = cast_text(text, pa.timestamp("us", "UTC"))
        if not utc:  # Each ends in a Z, or in a sign and an offset.
            clock = pc.ascii_rtrim(pc.ascii_rtrim(text, "0123456789:"), "Z+-")
            times = clock.cast(pa.timestamp("us"))
        return _seconds(times, form, strict, utc=True)
    encoded = text.dictionary_encode(null_encoding="encode")
    seconds = _parse(encoded.dictionary, form.order, utc)
    if strict:
        _require_times(encoded.dictionary, seconds, form)
    return seconds[numbers_of(encoded.indices).astype(np.int64)]


def _wall_clock(array: pa.Array, form: TimeFormat) -> pa.Array:
    try:
        return pc.local_timestamp(array)
    except pa.ArrowInvalid as error:
        raise FastanomError(
            f"{form.title} has the time zone {array.type.tz!r}, which this machine does not know. "
            "Install the time zone database, or convert the column to UTC."
        ) from error


def _parse(text: pa.Array, order: str | None, utc: bool) -> Floats:
    found = pc.extract_regex(text, _TIME)
    parts = dict(zip(found.type.names, found.flatten(), strict=True))
    hour, minute, second, zone_hours, zone_minutes = (
        np.nan_to_num(_numbers(parts[name]))
        for name in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    morning, afternoon = (_matches(parts["half"], f"(?i){half}") for half in "ap")
    hour = np.where(morning | afternoon, hour % 12 + 12 * afternoon, hour)
    minutes = 60 * hour + minute
    if utc:
        minutes -= np.where(_matches(parts["sign"], "-"), -1, 1) * (60 * zone_hours + zone_minutes)
    # In microseconds, so that the result is that of Arrow's cast to the bit.
    return ((_midnights(parts["date"], order) + 60 * minutes) * 1e6 + np.rint(second * 1e6)) / 1e6


def _midnights(dates: pa.Array, order: str | None) -> Floats:
    encoded = dates.dictionary_encode(null_encoding="encode")
    plain = pc.replace_substring_regex(encoded.dictionary, "(?i)([a-z]{3})[a-z]*", r"-\1-")
    plain = pc.utf8_trim(pc.replace_substring_regex(plain, "[-/., ]+", "-"), "-")
    # A month stands for its first day.
    plain = pc.replace_substring_regex(plain, "^([0-9]{4}-[0-9]{2})$", r"\1-1")
    plain = pc.replace_substring_regex(plain, "(?i)^([a-z]{3}-[0-9]{4})$", r"1-\1")

    def parse(pattern: str) -> Floats:
        """The day is checked, because before release 27 Arrow reads 30 February as 1 March."""
        found = pc.strptime(plain, pattern, "s", error_is_null=True)
        before = pattern.split("-").index("%d")
        (day,) = pc.extract_regex(plain, f"^(?:[^-]*-){{{before}}}(?P<day>[0-9]+)").flatten()
        seconds = numbers_of(found.view(pa.int64()))
        return np.where(numbers_of(pc.day(found)) == _numbers(day), seconds, np.nan)

    def read(*patterns: str) -> Floats:
        return reduce(lambda a, b: np.where(np.isnan(a), b, a), map(parse, patterns))

    year_first = _matches(plain, "^[0-9]{4}")
    seconds = np.where(year_first, read("%Y-%m-%d", "%Y-%b-%d"), read(*_BY_NAME, *_BY_ORDER[order]))
    return seconds[numbers_of(encoded.indices).astype(np.int64)]


def _require_times(text: pa.Array, seconds: Floats, form: TimeFormat) -> None:
    for place in np.flatnonzero(np.isnan(seconds)).tolist():
        if not is_missing(cell := text[place].as_py() or ""):
            remedy = "Mend that cell, or give --missing if it marks a missing value."
            if re.match(_THREE_NUMBERS, cell):
                taken = f" (taken to be {form.order})" if form.order else ""
                remedy = f"Mend that cell, or give --date-format{taken}."
            raise FastanomError(f"{form.title} holds {cell[:80]!r}, which is not a date. {remedy}")


def _text(array: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(array.cast(pa.large_string()))


def _matches(text: pa.Array, pattern: str) -> Flags:
    return numbers_of(pc.match_substring_regex(text, pattern)) == 1


def _numbers(digits: pa.Array) -> Floats:
    """A part that a pattern left empty is 0."""
    padded = pc.utf8_lpad(pc.replace_substring(digits, ",", "."), 1, "0")
    return numbers_of(padded.cast(pa.float64()))
