"""An exact profile of each group, for any number of groups and rows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fastanom.features.codes import CodeTable, as_text
from fastanom.features.inputs import Inputs
from fastanom.io.arrow import arrow_array, take, text_array
from fastanom.io.blocks import column_values
from fastanom.io.groups import split
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.columns.ranks import Question
from fastanom.stats.columns.profile import profile
from fastanom.threads import spans

_PART_VALUES = 2**21  # Groups with fewer values are read into memory together, up to so many.
_COLUMNS_AT_ONCE = 4096
_NO_GROUP = -1.0  # as a code


def profile_groups(rows: Rows, question: Question, by: str) -> pa.Table:
    """A profile of each group's rows by themselves, with its key as text in `group`."""
    width = len(rows.names)
    grouped = replace(Inputs.of_numbers(rows.names, 0), keys=[by]).rows(rows.source, rows.jobs)

    def codes_of(chunk: Chunk) -> Floats:
        return np.fmax(column_values(chunk.block, width), _NO_GROUP)

    table, sizes, labels = CodeTable(), np.empty(0, np.int64), list[str | None]()
    for codes, keys in grouped.map(lambda c: (codes_of(c), c.kept[by]), "Counting groups"):
        numbers = table.add(codes)
        # Numbers are given in order, so the running maximum rises at each group's first row.
        firsts = np.maximum.accumulate(numbers).searchsorted(np.arange(len(labels), len(table)))
        texts = zip(as_text(take(keys, firsts)).to_pylist(), codes[firsts], strict=True)
        labels += [None if code == _NO_GROUP else text for text, code in texts]
        sizes = np.bincount(numbers, minlength=len(table)) + np.pad(sizes, (0, len(firsts)))
    if not labels:
        return profile(rows, question).add_column(0, "group", text_array([None] * width))

    by_size = sizes.argsort(kind="stable")
    ranks, parts = by_size.argsort(), _parts(sizes[by_size] * (width + 1))
    names, found = [f"x{place}" for place in range(width + 1)], []
    with split(grouped, names, lambda c: parts[ranks[table.find(codes_of(c))]]) as own:
        for part, count in zip(own, np.unique_counts(parts).counts, strict=True):
            if count == 1:
                found.append(profile(Rows(part, names[:width], rows.jobs), question))
                continue
            values = part.read(0, part.rows)
            groups = ranks[table.find(np.fmax(values[:, width], _NO_GROUP))]
            wide = _side_by_side(values[groups.argsort(kind="stable"), :width], groups)
            found += [profile(Rows.of(matrix, rows.jobs), question) for matrix in wide]
    order = np.array(sorted(range(len(labels)), key=lambda group: _order(labels[group])))
    places = (ranks[order, None] * width + np.arange(width)).ravel()
    result = pa.concat_tables(found).take(arrow_array(places)).combine_chunks()
    result = result.set_column(0, "column", text_array([*rows.names] * len(labels)))
    return result.add_column(0, "group", text_array([labels[g] for g in order.repeat(width)]))


def _parts(values: Integers) -> Integers:
    """Each group's part, from the rising counts of their values. A large group is alone in one."""
    return np.minimum(values, _PART_VALUES).cumsum() // _PART_VALUES


def _side_by_side(values: Matrix, groups: Integers) -> Iterator[Matrix]:
    """Groups of one size as the columns of one table, since each profile has a fixed cost."""
    width, start = values.shape[1], 0
    for size, count in zip(*np.unique_counts(np.unique_counts(groups).counts), strict=True):
        for first, last in spans(int(count), max(_COLUMNS_AT_ONCE // width, 1)):
            own = values[start : (start := start + size * (last - first))]
            yield own.reshape(-1, size, width).transpose(1, 0, 2).reshape(size, -1)


def _order(label: str | None) -> tuple[int, float, str]:
    """Numbers by their size, then text, then None."""
    if label is None:
        return 2, 0, ""
    with suppress(ValueError):
        if not np.isnan(number := float(label)):
            return 0, number, label
    return 1, 0, label
