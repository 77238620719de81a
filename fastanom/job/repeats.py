"""`unique`: the rows that repeat an earlier row in some columns.

A hash of each row proposes its earlier row, and a comparison of their values confirms it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.features.codes import CodeTable, codes_of
from fastanom.io.arrow import (
    arrow_array,
    decoded,
    is_numeric,
    is_text,
    numbers_of,
    stored_values,
    text_array,
    validity_of,
)
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Source
from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.repeats import mix_words
from fastanom.model.model import Model, Scored
from fastanom.text import IDENTIFIER


class Repeats(NamedTuple):
    columns: Sequence[str]
    rows: Integers  # rising
    earlier: Integers  # for each: the first row that has its values

    @classmethod
    def find(cls, source: Source, columns: Sequence[str], jobs: int) -> "Repeats":
        """Read the columns once, and hold them until the repeats are confirmed."""

        def work(chunk: Chunk) -> tuple[pa.RecordBatch, Floats]:
            keys = [key for name in columns for key in _keys(source, name, chunk.kept[name])]
            return pa.record_batch(keys, [""] * len(keys)), _hashes(keys)

        if not (read := [*Rows(source, (), jobs).map(work, "Finding repeats", columns)]):
            return cls(columns, *np.empty((2, 0), np.int64))
        batches, hashes = zip(*read, strict=True)
        numbers = CodeTable().add(np.concatenate(hashes))
        is_new = np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0
        rows = np.flatnonzero(~is_new)
        earlier = np.flatnonzero(is_new)[numbers[rows]]
        earlier = _confirmed(pa.Table.from_batches(batches), rows, earlier)
        return cls(columns, rows[earlier < rows], earlier[earlier < rows])

    def earlier_rows(self, rows: Integers) -> Integers:
        """The row that each of these repeats, or -1."""
        if not len(self.rows):
            return np.full(len(rows), -1)
        places = self.rows.searchsorted(rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[places] == rows, self.earlier[places], -1)

    def flag(self, scored: Scored, model: Model) -> Scored:
        """Raise the repeats that no review has cleared to just below the rows that stand apart."""
        limit, apart = scored.threshold.limit, scored.threshold.apart
        floor = max(math.nextafter(limit, math.inf), apart if apart < math.inf else limit)
        scores, start = scored.scores.copy(), scored.chunk.start
        places = self.rows[slice(*self.rows.searchsorted([start, start + len(scores)]))] - start
        places = places[~model.cleared(matrix_block(take_rows(scored.chunk.block, places)))]
        scores[places] = np.fmax(scores[places], floor)
        return scored._replace(scores=scores)

    def sentences(self, rows: Integers, others: pa.Array) -> pa.Array:
        """The sentences `others` of these rows, but with each repeat naming its earlier row."""
        import pyarrow.compute as pc

        earlier = self.earlier_rows(rows)
        before, after, nothing = text_array(["Repeats row ", f" in {', '.join(self.columns)}.", ""])
        numbers = arrow_array(earlier, earlier >= 0).cast(pa.string())
        return pc.coalesce(pc.binary_join_element_wise(before, numbers, after, nothing), others)


def _keys(source: Source, name: str, array: pa.Array) -> Iterator[pa.Array]:
    """Arrays without nulls, of bytes or of 64-bit words, that are equal where the values are."""
    array, kind = decoded(array), source.schema.field(name).type
    if pa.types.is_nested(array.type):
        raise FastanomError(f"unique cannot compare {name!r}, which holds {kind}. Leave it out.")
    if is_text(array.type) and is_numeric(kind):  # A text file may spell one number in two ways.
        from fastanom.io.csv.cells import matches, nulled, parse_numbers

        numbers = parse_numbers(array, source.decimal_mark)[0]
        is_number = np.isfinite(numbers) & ~matches(array, IDENTIFIER)
        yield _words(np.where(is_number, numbers, np.nan))
        array = nulled(array, is_number)
    if pa.types.is_floating(array.type) or pa.types.is_boolean(array.type):
        yield _words(numbers_of(array))
    elif pa.types.is_integer(array.type) or pa.types.is_temporal(array.type):
        stored, valid = stored_values(array, f"u{array.type.byte_width}"), validity_of(array)
        yield from (arrow_array((stored * valid).astype("u8", copy=False)), arrow_array(valid))
    else:
        is_bytes = is_text(array.type) or "binary" in str(array.type)
        array = (array if is_bytes else array.cast(pa.string())).cast(pa.large_binary())
        yield array.fill_null(text_array([""]).cast(array.type)[0]) if array.null_count else array


def _words(numbers: Floats) -> pa.Array:
    return arrow_array(np.where(np.isnan(numbers), np.nan, numbers + 0.0).view("u8"))  # -0 is 0.


def _hashes(keys: Sequence[pa.Array]) -> Floats:
    codes = np.zeros(len(keys[0]))
    for key in keys:
        if key.type == pa.uint64():
            mix_words(stored_values(key, "u8"), codes)
        elif key.type == pa.large_binary():
            mix_words(codes_of(key).view("u8"), codes)
    return codes


def _confirmed(table: pa.Table, rows: Integers, earlier: Integers) -> Integers:
    """Correct `earlier` where a row has only the hash of that row, and not its values."""
    import pyarrow.compute as pc

    differs = np.zeros(len(rows), np.bool_)
    for column in table.columns if len(rows) else ():
        values = column.combine_chunks()
        own, theirs = (values.take(arrow_array(places)) for places in (rows, earlier))
        differs |= numbers_of(pc.not_equal(own, theirs)) == 1
    if differs.any():
        firsts: dict[tuple[object, ...], int] = {}
        columns = table.take(arrow_array(rows[differs])).columns
        keys = zip(*(column.to_pylist() for column in columns), strict=True)
        earlier[differs] = [*map(firsts.setdefault, keys, rows[differs].tolist())]
    return earlier
