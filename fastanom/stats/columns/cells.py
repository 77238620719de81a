"""The later passes of an exact quantile search.

A cell is a range of values with its count. Each pass replaces the cells that hold an answer by
finer ones. A window is a run of such cells, whose values the pass collects.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastanom.errors import FastanomError
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.columns import bins, ranks
from fastanom.kernels.columns.bins import Windows
from fastanom.kernels.columns.ranks import Cells, Question
from fastanom.threads import run_all

MOST_VALUES = 2**23  # the most values to hold over all columns; further ones are only counted
PARTS = 2**11  # the finer cells of each column


class WantedCells(NamedTuple):
    """A column's cells, and which of them must be read before its answers are exact."""

    cells: Cells
    wanted: Flags


class _ChunkValues(NamedTuple):
    """One chunk's values in the windows. Those of column c are values[first[c] : first[c + 1]]."""

    values: Floats
    first: Integers
    tie_columns: Integers
    ties: Floats
    copies: Integers  # of each tie


class _ValuesByColumn:
    """The values that several chunks had in the windows, to be taken a column at a time."""

    def __init__(self, parts: Sequence[_ChunkValues]) -> None:
        self._values, firsts, *others = zip(*parts, strict=True)
        self._first = np.column_stack(firsts)
        columns, ties, copies = map(np.concatenate, others)
        order = np.lexsort((ties, columns))
        self._ties = subset(Cells(ties, ties, copies), order)
        self._first_tie = np.searchsorted(columns[order], np.arange(len(self._first))).tolist()

    def cells(self, column: int) -> Cells:
        spans = zip(self._values, *self._first[column : column + 2].tolist(), strict=True)
        cells = exact_cells(np.concatenate([part[start:stop] for part, start, stop in spans]))
        start, stop = self._first_tie[column : column + 2]
        return merged(cells, subset(self._ties, slice(start, stop))) if start < stop else cells


class CellRefiner:
    """Reads the values in the wanted cells of every column of `rows`."""

    def __init__(self, rows: Rows, rough: Sequence[WantedCells]) -> None:
        self._names, self._rough = rows.names, rough
        self._windows = _windows(rough)
        self._earlier: list[Cells] = []  # for each column, what was condensed to make room
        parts: list[_ChunkValues] = []
        held = 0
        for part in rows.map(self._copy_wanted, "Ranking"):
            if held > MOST_VALUES:
                self._condense(_ValuesByColumn(parts), rows.jobs)
                parts, held = [], 0
            parts.append(part)
            held += sum(map(len, part))
        self._values = _ValuesByColumn(parts or [self._copy_wanted(rows.empty_chunk(()))])

    def cells(self, column: int) -> Cells:
        """The column's cells, with finer ones in the place of those that were wanted."""
        cells, wanted = self._rough[column]
        caught = self._caught(self._values, column, most=None)
        if caught.mass.sum() != cells.mass[wanted].sum():
            raise FastanomError(
                f"Column {self._names[column]!r} changed while it was read. "
                "Run again when nothing is writing to the input."
            )
        return merged(cells, caught, dropped=wanted)

    def _copy_wanted(self, chunk: Chunk) -> _ChunkValues:
        block, windows = chunk.block, self._windows
        tie, tied = np.zeros(len(windows.low)), np.zeros(len(windows.low), np.int64)
        room, first = np.empty(len(self._names) * block.rows), np.empty_like(windows.first)
        bins.copy_windows(block, windows, tie, tied, first, room)
        crowded = tied.nonzero()[0]
        columns = windows.first.searchsorted(crowded, "right") - 1
        return _ChunkValues(room[: first[-1]].copy(), first, columns, tie[crowded], tied[crowded])

    def _condense(self, values: _ValuesByColumn, jobs: int) -> None:
        condensed = partial(self._caught, values, most=PARTS)
        self._earlier = run_all(condensed, range(len(self._names)), jobs)

    def _caught(self, values: _ValuesByColumn, column: int, most: int | None) -> Cells:
        """Return the column's values so far as cells.

        The cells are exact, unless there would be more than `most` or earlier ones were joined.
        """
        cells, coarse = values.cells(column), False
        if self._earlier:
            earlier = self._earlier[column]
            cells, coarse = merged(cells, earlier), bool((earlier.low < earlier.high).any())
        if coarse or (most is not None and len(cells.low) > most):
            return _joined_in_parts(cells, subset(*self._rough[column]))
        return cells


def try_answers(cells: Cells, question: Question, out: Matrix) -> WantedCells:
    """Put the answers in `out`. They are exact if no cell is wanted."""
    wanted = np.zeros(len(cells.low), np.bool_)
    ranks.answer(cells, question, out, wanted)
    return WantedCells(cells, wanted)


def exact_cells(values: Floats) -> Cells:
    """Sort the values in place, and make a cell of each."""
    values.sort()
    return Cells(values, values, np.ones(len(values), np.int64))


def empty_cells(size: int) -> Cells:
    return Cells(np.empty(size), np.empty(size), np.empty(size, np.int64))


def _windows(rough: Sequence[WantedCells]) -> Windows:
    """Make a window for each run of wanted cells. A crowded cell, often a tie, has its own."""
    lows, highs = [], []
    for cells, wanted in rough:
        places = wanted.nonzero()[0]
        crowded = cells.mass[places] > cells.mass.sum() // bins.WORD
        apart = np.ones(len(places) + 1, np.bool_)
        apart[1:-1] = (places[1:] > places[:-1] + 1) | crowded[1:] | crowded[:-1]
        lows.append(cells.low[places[apart[:-1]]])
        highs.append(cells.high[places[apart[1:]]])
    return Windows(np.concatenate(lows), np.concatenate(highs), np.cumsum([0, *map(len, lows)]))


def _joined_in_parts(cells: Cells, parents: Cells) -> Cells:
    """Cut each parent cell into parts, and join the cells that lie in the same part.

    A parent is cut in two ways at once. Evenly spaced values suit most data. Evenly spaced bit
    patterns make sure that any other data needs only a few passes too.
    """
    parts = max(PARTS // (2 * len(parents.low)), 2)
    parent = np.searchsorted(parents.low, cells.low, "right") - 1
    start, stop = _float_rank(parents.low), _float_rank(parents.high)
    size = (stop - start) // np.uint64(parts) + np.uint64(1)
    by_rank = (_float_rank(cells.low) - start[parent]) // size[parent]
    grain = np.spacing(np.minimum(np.abs(parents.low), np.abs(parents.high)))
    width = np.maximum(parents.high / parts - parents.low / parts, grain)
    by_value = np.floor(cells.low / width[parent])
    turns = (np.diff(parent) != 0) | (np.diff(by_rank) != 0) | (np.diff(by_value) != 0)
    first = np.flatnonzero(np.append(True, turns))
    high, mass = np.maximum.reduceat(cells.high, first), np.add.reduceat(cells.mass, first)
    return Cells(cells.low[first], high, mass)


def _float_rank(values: Floats) -> np.typing.NDArray[np.uint64]:
    """Each value's place among all floats."""
    bits, middle = np.abs(values).view(np.uint64), np.uint64(2**63)
    return np.where(values < 0, middle - bits, middle + bits)


def merged(cells: Cells, added: Cells, dropped: Flags | None = None) -> Cells:
    dropped = np.zeros(len(cells.low), np.bool_) if dropped is None else dropped
    out = empty_cells(len(dropped) - int(np.count_nonzero(dropped)) + len(added.low))
    ranks.merge(cells, dropped, added, out)
    return out


def subset(cells: Cells, which: Flags | Integers | slice) -> Cells:
    return Cells(cells.low[which], cells.high[which], cells.mass[which])
