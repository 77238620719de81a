"""Class labels of any kind, as the numbers 0, 1, 2 and so on."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom.errors import FastanomError
from fastanom.io.arrow import is_numeric
from fastanom.io.blocks import take_rows
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Source

MAX_CLASSES = 4096


def read_labels(source: Source, y: Any) -> NDArray[Any]:
    """`y` as a flat array. Text names a column of the source."""
    if y is None:
        raise FastanomError("The classifier requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        y = _read_column(source, y)
    elif isinstance(y, pa.Array | pa.ChunkedArray):
        y = y.to_pylist()
    try:
        labels = np.asarray(y)
    except ValueError as error:
        raise FastanomError("y holds lists of labels. Give one label for each row.") from error
    if labels.dtype.kind == "U" and not isinstance(y, np.ndarray):
        labels = np.asarray(y, dtype=object)  # NumPy would turn a NaN among text into "nan".
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise FastanomError(f"y has the shape {labels.shape}. Give one label for each row.")
    return labels


def number_classes(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The distinct labels in order, and each row's place among them."""
    try:
        missing = (labels != labels) | (labels == None)  # noqa: E711 (elementwise)
        classes, numbers = np.unique(labels[~missing], return_inverse=True)
    except TypeError as error:
        raise FastanomError(
            f"The labels cannot be put in order ({error}). "
            "Give each row one, all of one type and none missing."
        ) from error
    if classes.dtype.kind == "f":
        missing |= np.isinf(labels)
    if missing.any():
        raise FastanomError(
            f"Row {missing.argmax():,} has no label (null, NaN or infinity). Leave out such rows."
        )
    if (
        classes.dtype.kind == "f"
        and len(classes) > max(len(labels) / 2, 10)
        and (classes % 1).any()
    ):
        raise FastanomError("Unknown label type: y is continuous. Give classes, not measurements.")
    if len(classes) > MAX_CLASSES:
        raise FastanomError(
            f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Merge rare ones."
        )
    return classes, numbers.astype(np.int32)


def _read_column(source: Source, name: str) -> list[Any]:
    source.require([name])
    numbers = [name] if is_numeric(source.schema.field(name).type) else []

    def read(chunk: Chunk) -> list[Any]:
        if numbers and pa.types.is_string(chunk.kept[name].type):  # CSV keeps cells as text.
            return take_rows(chunk.block)[:, 0].tolist()
        return chunk.kept[name].to_pylist()

    parts = Rows(source, numbers, 1).map(read, "Reading labels", [name])
    return [label for part in parts for label in part]
