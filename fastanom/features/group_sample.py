"""A bounded, mergeable sample of each group's rows."""

import copy
from typing import NamedTuple, Self

import numpy as np

from fastanom.features.categories import LevelCounts
from fastanom.features.codes import CodeTable
from fastanom.io.blocks import column_values, slice_columns, take_rows
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.chance import draw_priorities
from fastanom.kernels.groups import count_and_draw, place_by_group
from fastanom.kernels.tiles import Block

# The rows of one group are halved down to a good size while all groups hold over _VALUES values,
# and down to the least size while they hold over _ROWS rows.
_MOST_SIZE, _GOOD_SIZE, _LEAST_SIZE = 4096, 32, 8
_VALUES, _ROWS = 2**23, 2**22


class _Rows(NamedTuple):
    groups: Integers
    priorities: Floats
    values: Matrix


class GroupSample:
    """Each row's position draws a priority in [0, 1). A group of n rows keeps those below size / n.

    That bound only falls as rows arrive, so the sample depends on neither chunks nor threads.
    """

    def __init__(self, width: int, seed: int, shard: int = 0) -> None:
        self.table, self._counts = CodeTable(), np.empty(0, np.int64)
        self._width, self._stream, self._size = width, (seed, shard), _MOST_SIZE
        self._parts: list[_Rows] = []  # Copies share them, so none is ever changed.
        self._held, self._room = 0, 0

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.table, twin._counts = copy.deepcopy(self.table), self._counts.copy()
        twin._parts = [*self._parts]
        return twin

    def add(self, start: int, block: Block, used: Flags | None) -> None:
        """Take in the `used` rows from position `start`. The last column has the groups' codes."""
        codes = column_values(block, self._width)
        groups = self._numbers(codes if used is None else np.where(used, codes, np.nan))
        rows, priorities = np.empty(block.rows, np.int64), np.empty(block.rows)
        draw_priorities(*self._stream, start, 1.0, rows, priorities)
        rows = rows[: count_and_draw(groups, priorities, self._size, self._counts, rows)]
        values = take_rows(slice_columns(block, 0, self._width), rows)
        self._hold([_Rows(groups[rows], priorities[rows], values)])

    def merge(self, other: "GroupSample") -> None:
        numbers = self._numbers(other.table.codes)
        self._counts[numbers] += other._counts[: len(numbers)]
        self._hold([part._replace(groups=numbers[part.groups]) for part in other._parts])

    def level_counts(self) -> LevelCounts:
        """The rows of each group, sampled or not."""
        levels = LevelCounts()
        levels.table, levels.counts, levels.rows = self.table, self._counts, int(self._counts.sum())
        return levels

    def by_size(self) -> tuple[Floats, Integers, Matrix]:
        """The groups' codes, from the smallest sample to the largest; the sizes; and the rows."""
        self._thin()
        sizes, codes = np.zeros(len(self.table), np.int64), self.table.codes
        for part in self._parts:
            np.add.at(sizes, part.groups, 1)
        order, ends = np.lexsort((codes, sizes)), np.empty_like(sizes)
        ends[order] = sizes[order].cumsum() - sizes[order]
        values = np.empty((self._held, self._width))
        for part in self._parts:
            place_by_group(part.groups, part.values, ends, values)
        return codes[order], sizes[order], values

    def _numbers(self, codes: Floats) -> Integers:
        numbers = self.table.add(codes)
        if len(self._counts) < len(self.table):
            self._counts = np.pad(self._counts, (0, 2 * len(self.table) - len(self._counts)))
        return numbers

    def _hold(self, parts: list[_Rows]) -> None:
        self._parts += parts
        self._held += sum(len(part.groups) for part in parts)
        if self._held > self._room:
            self._thin()

    def _thin(self) -> None:
        """Drop the rows whose group has outgrown them."""
        most = min(_VALUES // self._width, _ROWS)
        for size, total in ((_GOOD_SIZE, most), (_LEAST_SIZE, _ROWS)):
            while self._size > size and self._counts.clip(max=self._size).sum() > total:
                self._size //= 2
        for place, part in enumerate(self._parts):
            rows = np.flatnonzero(part.priorities * self._counts[part.groups] < self._size)
            if len(rows) < len(part.groups):
                self._parts[place] = _Rows._make(array.take(rows, axis=0) for array in part)
        self._held = sum(len(part.groups) for part in self._parts)
        self._room = max(3 * self._held // 2, most)
