"""Narrowing what is known of a column: one pass trades its wanted cells for finer ones."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastanom.errors import FastanomError
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels import census, ranks
from fastanom.kernels.arrays import Flags, Floats, Integers
from fastanom.kernels.census import Windows
from fastanom.kernels.ranks import Cells
from fastanom.kernels.sorting import sort
from fastanom.threads import run_all

MOST_VALUES = 2**23  # held at once, over all columns. Beyond that, they are counted in parts.
PARTS = 2**11  # that a column's wanted cells are then cut into


class Outline(NamedTuple):
    """A column's cells, and those that an answer is waiting for."""

    cells: Cells
    wanted: Flags


class _Catch(NamedTuple):
    """One chunk's values in the windows, as `census.mark` and `census.take_marked` give them."""

    values: Floats
    first: list[int]
    tie: Floats
    tied: Integers


class _Haul:
    """The catches of many chunks, by column."""

    def __init__(self, catches: Sequence[_Catch], windows: Windows) -> None:
        self._catches, self._first = catches, windows.first.tolist()
        shape = (len(catches), len(windows.low))
        self._tie = np.array([catch.tie for catch in catches]).reshape(shape)
        self._tied = np.array([catch.tied for catch in catches]).reshape(shape)

    def cells(self, column: int) -> Cells:
        parts = (c.values[c.first[column] : c.first[column + 1]] for c in self._catches)
        cells = _exact_cells(np.concatenate([np.empty(0), *parts]))
        own = slice(self._first[column], self._first[column + 1])
        tie, tied = self._tie[:, own], self._tied[:, own]
        if not tied.any():
            return cells
        ties = _subset(Cells(tie, tie, tied), tied > 0)
        return _merged(cells, _subset(ties, ties.low.argsort()))


class Sieve:
    """Reads the values in the wanted cells of every column of `rows`."""

    def __init__(self, rows: Rows, outlines: Sequence[Outline]) -> None:
        self._names, self._outlines = rows.names, outlines
        self._windows = _windows(outlines)
        self._coarse: list[Cells] = []
        catches, held = [], 0
        for catch in rows.map(self._sift, "Ranking"):
            catches.append(catch)
            held += len(catch.values) + 4 * (len(catch.tie) + len(catch.first))
            if held > MOST_VALUES:
                self._coarsen(_Haul(catches, self._windows), rows.jobs)
                catches, held = [], 0
        self._haul = _Haul(catches, self._windows)

    def cells(self, column: int) -> Cells:
        """The column's cells, with finer ones in the place of those that were wanted."""
        cells, wanted = self._outlines[column]
        caught = self._coarsened(self._haul, column) if self._coarse else self._haul.cells(column)
        if caught.mass.sum() != cells.mass[wanted].sum():
            raise FastanomError(
                f"Column {self._names[column]!r} changed while it was read. "
                "Run again when nothing is writing to the input."
            )
        return _merged(cells, caught, dropped=wanted)

    def _sift(self, chunk: Chunk) -> _Catch:
        block, windows = chunk.block, self._windows
        tie, tied = np.zeros(len(windows.low)), np.zeros(len(windows.low), np.int64)
        marks = np.empty((len(self._names), -(-block.rows // census.WORD)), np.uint64)
        values = np.empty(census.mark(block, windows, tie, tied, marks))
        first = np.empty_like(windows.first)
        census.take_marked(block, marks, first, values)
        return _Catch(values, first.tolist(), tie, tied)

    def _coarsen(self, haul: _Haul, jobs: int) -> None:
        self._coarse = run_all(partial(self._coarsened, haul), range(len(self._names)), jobs)

    def _coarsened(self, haul: _Haul, column: int) -> Cells:
        cells = haul.cells(column)
        so_far = _merged(cells, self._coarse[column]) if self._coarse else cells
        return _joined_in_parts(so_far, _subset(*self._outlines[column]))


def empty_cells(size: int) -> Cells:
    return Cells(np.empty(size), np.empty(size), np.empty(size, np.int64))


def _exact_cells(values: Floats) -> Cells:
    """A cell for each value. They are sorted in place."""
    sort(values)
    return Cells(values, values, np.ones(len(values), np.int64))


def _windows(outlines: Sequence[Outline]) -> Windows:
    """A window for each run of wanted cells. A crowded cell has its own, for it may hold a tie."""
    lows, highs = [], []
    for cells, wanted in outlines:
        places = wanted.nonzero()[0]
        crowded = cells.mass[places] > cells.mass.sum() // census.WORD
        apart = np.ones(len(places) + 1, np.bool_)
        apart[1:-1] = (places[1:] > places[:-1] + 1) | crowded[1:] | crowded[:-1]
        lows.append(cells.low[places[apart[:-1]]])
        highs.append(cells.high[places[apart[1:]]])
    return Windows(np.concatenate(lows), np.concatenate(highs), np.cumsum([0, *map(len, lows)]))


def _joined_in_parts(cells: Cells, parents: Cells) -> Cells:
    """Join the cells that lie in one part of one parent.

    A parent is cut evenly in the order of the floats, so 64 bits bound the number of passes.
    """
    if not len(cells.low):
        return cells
    parent = np.searchsorted(parents.low, cells.low, "right") - 1
    start, stop = _float_rank(parents.low), _float_rank(parents.high)
    size = (stop - start) // np.uint64(max(PARTS // len(start), 2)) + np.uint64(1)
    part = (_float_rank(cells.low) - start[parent]) // size[parent]
    first = np.flatnonzero(np.append(True, (np.diff(parent) != 0) | (np.diff(part) != 0)))
    high, count = np.maximum.reduceat(cells.high, first), np.add.reduceat(cells.mass, first)
    return Cells(cells.low[first], high, count)


def _float_rank(values: Floats) -> np.typing.NDArray[np.uint64]:
    """Each value's place among all floats."""
    bits, middle = np.abs(values).view(np.uint64), np.uint64(2**63)
    return np.where(values < 0, middle - bits, middle + bits)


def _merged(cells: Cells, added: Cells, dropped: Flags | None = None) -> Cells:
    dropped = np.zeros(len(cells.low), np.bool_) if dropped is None else dropped
    out = empty_cells(len(dropped) - int(np.count_nonzero(dropped)) + len(added.low))
    ranks.merge(cells, dropped, added, out)
    return out


def _subset(cells: Cells, which: Flags | Integers) -> Cells:
    return Cells(cells.low[which], cells.high[which], cells.mass[which])
