"""CSV output in which text stays text when a spreadsheet opens it."""

import csv
import io
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastanom.io.arrow import (
    arrow_array,
    decoded,
    is_numeric,
    spell_utc,
    text_array,
    text_layout,
    without_views,
)
from fastanom.io.csv.cells import matches
from fastanom.io.formats import Format
from fastanom.kernels.arrays import Flags
from fastanom.threads import ordered_map

# A signed number is no formula, so it stays as it is.
_FORMULA = r"^([\t\r]|\s*[-+=@])"
_SIGNED_NUMBER = r"^ *[-+][0-9.,]*([0-9][eE][-+]?[0-9]+)? *$"
_STARTS_A_FORMULA = np.isin(np.arange(256), [*b"-+=@ \t\n\f\r"])  # by the first byte
_TASK_ROWS, _FORMAT_ROWS = 2**15, 2**13


class CsvWriter:
    """Writes CSV. Threads format and compress the rows, as compressed pieces can be joined."""

    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, form: Format, jobs: int) -> None:
        self._sink, self._compression, self._jobs = sink, form.compression, jobs
        separator = "\t" if form.ending == ".tsv" else ","
        self._options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=separator, batch_size=_FORMAT_ROWS
        )
        header, names = io.StringIO(), _inert(text_array(schema.names)).to_pylist()
        csv.writer(header, delimiter=separator).writerow(names)
        with pa.output_stream(stored := pa.BufferOutputStream(), self._compression) as text:
            text.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        sink.write(stored.getvalue())

    def write(self, table: pa.Table) -> None:
        for text in ordered_map(self._format, table.to_batches(_TASK_ROWS), self._jobs):
            self._sink.write(text)

    def finish(self) -> None:
        """Nothing follows the last row."""

    close = finish

    def _format(self, batch: pa.RecordBatch) -> pa.Buffer:
        cells = pa.record_batch([_cells(column) for column in batch.columns], batch.schema.names)
        with pa.output_stream(stored := pa.BufferOutputStream(), self._compression) as text:
            pyarrow.csv.write_csv(cells, text, self._options)
        return stored.getvalue()


def _cells(column: pa.Array) -> pa.Array:
    if not isinstance(column, pa.UuidArray):
        column = decoded(column)
    kind = without_views(column.type)
    is_span = pa.types.is_duration(kind) or pa.types.is_interval(kind)
    if is_numeric(kind) or (pa.types.is_temporal(kind) and not is_span):
        return spell_utc(column)
    return as_spelled(column) if pa.types.is_duration(kind) else _inert(as_spelled(column))


def as_spelled(column: pa.Array) -> pa.Array:
    """Decoded values of any type, as text."""
    if pa.types.is_duration(column.type):
        return pc.replace_substring_regex(column.cast(pa.string()), "$", column.type.unit)
    try:
        text = None if isinstance(column, pa.UuidArray) else spell_utc(column).cast(pa.string())
    except pa.ArrowException:
        text = None
    return text_array([_spelled(value) for value in column.to_pylist()]) if text is None else text


def _spelled(value: Any) -> str | None:
    """Spell a value that Arrow cannot cast to text: nested ones as JSON, bytes with escapes."""
    if isinstance(value, list | dict | tuple):
        return json.dumps(value, ensure_ascii=False, default=_spelled)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)


def _inert(text: pa.Array) -> pa.Array:
    """The text with a ' before each formula. The patterns see only cells that may be one."""
    rows = np.flatnonzero(_may_be_formulas(text))
    if not len(rows):
        return text
    some, found = text.take(arrow_array(rows)), np.zeros(len(text), np.bool_)
    found[rows] = matches(some, _FORMULA) & ~matches(some, _SIGNED_NUMBER)
    return pc.if_else(arrow_array(found), pc.binary_replace_slice(text, 0, 0, "'"), text)


def _may_be_formulas(text: pa.Array) -> Flags:
    """The cells that start like a formula, but for a sign before nothing but digits."""
    starts, letters = text_layout(text)
    if not len(letters):
        return np.zeros(len(text), np.bool_)
    first = letters.take(starts[:-1], mode="clip")
    risky = _STARTS_A_FORMULA.take(first) & (starts[1:] > starts[:-1])
    if risky.any():
        rest = np.diff(text_layout(pc.ascii_rtrim(text, "0123456789.,"))[0])
        risky &= (rest > 1) | ((first != ord("-")) & (first != ord("+")))
    return risky
