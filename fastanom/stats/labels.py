"""A chunk's label column, which is text if it is, or once was, in a CSV file."""

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.arrow import decoded, is_numeric, is_text, numbers_of
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Floats
from fastanom.stats.confusion import LABEL_RULE, not_binary


def labels_in(chunk: Chunk, label: str) -> Floats:
    """1, 0 or NaN for each row. The chunk must keep the column."""
    column = decoded(chunk.kept[label])
    if is_numeric(column.type) or column.type == pa.null():
        labels, stray = numbers_of(column), None
    elif is_text(column.type):
        import pyarrow.compute as pc

        from fastanom.io.csv.cells import parse_numbers

        labels, stray = parse_numbers(pc.replace_substring(column.cast(pa.string()), ",", "."), ".")
    else:
        raise wrong_type(label, column.type)
    if stray is not None:
        raise _wrong_value(label, repr(column[stray].as_py()[:80]), chunk.start + stray)
    if (odd := not_binary(labels)).size:
        raise _wrong_value(label, f"{odd[0]:g}", chunk.start + int(np.argmax(labels == odd[0])))
    return labels


def wrong_type(label: str, kind: pa.DataType) -> FastanomError:
    return FastanomError(f"The label {label!r} holds {kind}. {LABEL_RULE}")


def _wrong_value(label: str, value: str, row: int) -> FastanomError:
    return FastanomError(f"The label {label!r} is {value} in row {row:,}. {LABEL_RULE}")
