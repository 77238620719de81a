"""Durations and times of day, as seconds."""

import re

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.features.codes import level_codes
from fastanom.io.arrow import decoded, holds_text, is_span, numbers_of, validity_of
from fastanom.kernels.arrays import Floats
from fastanom.text import MISSING

# As spreadsheets write them, or pandas with its days in front.
_SPAN = (
    r"^\s*(?:(?P<days>-?\d+) days?,? \+?)?(?P<minus>-?)"
    r"(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?\s*$"
)
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def spells_spans(text: pa.Array) -> bool:
    """Whether nearly all of a text column's first values are like 8:15 or 245:05:00."""
    words = [word for word in decoded(text[:100]).to_pylist() if word and word not in MISSING]
    return 10 * sum(bool(re.match(_SPAN, word)) for word in words) > 9 * len(words)


def seconds_of_spans(name: str, array: pa.Array) -> Floats:
    """NaN for a blank. Any other word is a wrong cell, as in a column of numbers: infinity."""
    array = decoded(array)
    if is_span(kind := array.type):
        whole = pa.int32() if kind.bit_width == 32 else pa.int64()
        return numbers_of(array.view(whole)) / _PER_SECOND[kind.unit]
    if not holds_text(kind) and array.null_count < len(array):
        raise FastanomError(f"Column {name!r} holds {kind}, where the fit had durations.")
    import pyarrow.compute as pc

    parts = pc.extract_regex(array.cast(pa.large_string()), _SPAN)
    days, hours, minutes, seconds = (
        numbers_of(pc.utf8_lpad(parts.field(unit), 1, "0").cast(pa.float64()))
        for unit in ("days", "hours", "minutes", "seconds")
    )
    signs = 1 - 2 * numbers_of(pc.binary_length(parts.field("minus")))
    found = 86_400 * days + signs * (3600 * hours + 60 * minutes + seconds)
    others = np.where(np.isnan(level_codes(array)), np.nan, np.inf)
    return np.where(validity_of(parts), found, others)
