"""A chunk's label column, which is text if it holds verdicts or comes from a CSV file."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import decoded, is_numeric, is_text, numbers_of
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Floats
from fastanom.stats.confusion import LABEL_RULE, not_binary

_RULE = f'{LABEL_RULE} The words "anomaly" and "fine" also serve.'
# The last is for a decimal comma.
_SPELLINGS = {r"(?i)^\s*anomaly\s*$": "1", r"(?i)^\s*fine\s*$": "0", ",": "."}


def labels_in(
    chunk: Chunk, label: str, name_row: Callable[[int], str] = "row {:,}".format
) -> Floats:
    """1, 0 or NaN for each row. The chunk must keep the column."""
    column = decoded(chunk.kept[label])
    if is_numeric(column.type) or column.type == pa.null():
        labels, stray = numbers_of(column), None
    elif is_text(column.type):
        import pyarrow.compute as pc

        from fastanom.io.csv.cells import parse_numbers

        texts = column.cast(pa.string()).dictionary_encode(null_encoding="encode")
        words = texts.dictionary
        for pattern, spelling in _SPELLINGS.items():
            words = pc.replace_substring_regex(words, pattern, spelling)
        labels, stray = parse_numbers(words.take(texts.indices), ".")
    else:
        raise FastanomError(f"The label {label!r} holds {column.type}. {_RULE}")
    if stray is not None:
        value = repr(column[stray].as_py()[:80])
    elif (odd := not_binary(labels)).size:
        value, stray = f"{odd[0]:g}", int(np.argmax(labels == odd[0]))
    else:
        return labels
    row = name_row(chunk.start + stray)
    raise FastanomError(f"The label {label!r} is {value} in {row}. {_RULE}")
