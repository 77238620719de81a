"""A cell of any Arrow type as a plain JSON value."""

import re
from contextlib import suppress
from typing import Any

import pyarrow as pa

from fastanom.io.arrow import decoded


def json_value(array: pa.Array, row: int) -> Any:
    """A JSON value. What has no text form is shown as its type."""
    value = decoded(array[row : row + 1])[0]
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    if not value.is_valid or any(test(value.type) for test in tests):
        return value.as_py()
    with suppress(pa.ArrowException):
        text = value.cast(pa.string()).as_py()
        return re.sub(r"\.0+(?!\d)", "", text) if pa.types.is_temporal(value.type) else text
    return f"<{value.type}>"
