"""Text columns as features: an indicator for each common level, and the rarity of the others."""

from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from fastanom.features.codes import CodeTable, as_text
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.codes import UNKNOWN
from fastanom.records import record

MOST_LEVELS = 2**20  # Levels that first appear after so many others count as new.
MOST_INDICATORS = 64
RARE = 0.01  # A level or a blank with a higher chance than this is ordinary.
_FEWEST_FOR_A_SURPRISE = 20  # If every level repeats in so many rows, a new one is rare.
_COMMON = 0.01  # Beyond MOST_INDICATORS levels, only those with this share get an indicator.
_MOST_NAMES = 256  # the most level names to remember while counting


class LevelCounts:
    """How often each level of a column occurs, and the names of the common ones. Mergeable."""

    def __init__(self) -> None:
        self.table, self.counts = CodeTable(), np.empty(0, np.int64)
        self.rows = 0  # the number of rows that have a value
        self.names: dict[float, str] = {}

    @classmethod
    def of(cls, codes: Floats, texts: pa.Array) -> Self:
        part = cls()
        numbers = part.table.add(codes)
        part.counts = np.bincount(numbers[numbers >= 0])
        part.rows = int(part.counts.sum())
        # Numbers are given in order, so the running maximum rises at each level's first row.
        common = np.argsort(-part.counts, kind="stable")[:MOST_INDICATORS]
        firsts = np.maximum.accumulate(numbers).searchsorted(common).tolist()
        part.names = {codes[row]: as_text(texts[row : row + 1])[0].as_py() for row in firsts}
        return part

    def merge(self, other: "LevelCounts") -> Self:
        numbers = self.table.add(other.table.codes, MOST_LEVELS)
        if len(self.counts) < len(self.table):
            self.counts = np.pad(self.counts, (0, 2 * len(self.table) - len(self.counts)))
        known = numbers != UNKNOWN
        self.counts[numbers[known]] += other.counts[: len(numbers)][known]
        self.rows += other.rows
        self.names |= other.names
        if len(self.names) > _MOST_NAMES:
            codes = np.array(list(self.names))
            counts = np.append(self.counts, 0)[self.table.find(codes)]
            common = codes[np.argsort(-counts, kind="stable")[: _MOST_NAMES // 2]]
            self.names = {code: self.names[code] for code in common}
        return self


@record
class Category:
    """A text column's levels, the most common first."""

    column: int
    codes: Floats
    counts: Integers
    names: list[str]  # of the first MOST_INDICATORS levels
    rows: int  # the number of rows that had a value, even of a level beyond MOST_LEVELS

    @classmethod
    def of(cls, column: int, levels: LevelCounts) -> "Category":
        codes = levels.table.codes
        order = np.lexsort((codes, -levels.counts[: len(codes)]))
        names = [levels.names.get(code, "") for code in codes[order[:MOST_INDICATORS]]]
        return cls(column, codes[order], levels.counts[order], names, levels.rows)

    @property
    def new_share(self) -> float:
        """The share of rows with a new level, estimated by the levels seen once (Good, 1953)."""
        return 1 - float(self.counts[self.counts > 1].sum()) / self.rows

    @property
    def width(self) -> int:
        return self._indicators + self._has_rarity

    def numbers(self, codes: Floats) -> Integers:
        """Each code's place among the levels, or else UNKNOWN or BLANK."""
        return self._table.find(codes)

    def encode(self, codes: Floats, training: bool) -> tuple[Matrix, Floats]:
        numbers, features = self.numbers(codes), np.empty((self.width, len(codes)))
        np.equal(numbers, np.arange(self._indicators)[:, None], out=features[: self._indicators])
        chances, rarities = self._lookup(training) if training else self._lookup_for_new_rows
        if self._has_rarity:
            rarities.take(numbers, out=features[-1], mode="wrap")
        if (blank := np.isnan(codes)).any():
            features[:, blank] = np.nan
        return features, chances.take(numbers, mode="wrap")

    def likeliest(self, features: Matrix) -> Integers:
        """The level that each row of expected features points to."""
        if len(self.codes) == 2:
            return (features[:, 0] < 0.5).astype(np.int64)
        return features[:, : max(self._indicators, 1)].argmax(axis=1)

    def check(self) -> None:
        expect(0 < len(self.codes) == len(self.counts) == len(self._table), "a category is amiss")
        falling = (np.diff(self.counts) <= 0).all() and self.counts[-1] > 0
        expect(falling and self.counts.sum(dtype=float) <= self.rows, "a level's count is wrong")

    @cached_property
    def _indicators(self) -> int:
        """The number of indicator features. A column of two levels needs only one."""
        if self._has_rarity:
            return int(np.count_nonzero(self.counts[:MOST_INDICATORS] >= _COMMON * self.rows))
        return 1 if len(self.codes) == 2 else len(self.codes)

    @property
    def _has_rarity(self) -> bool:
        return len(self.codes) > MOST_INDICATORS

    @cached_property
    def _table(self) -> CodeTable:
        return CodeTable(self.codes)

    @cached_property
    def _lookup_for_new_rows(self) -> tuple[Floats, Floats]:
        return self._lookup(training=False)

    def _lookup(self, training: bool) -> tuple[Floats, Floats]:
        """Each level's chance and its rarity, followed by those of a blank and of a new level."""
        chances = np.insert(chances_of(self.counts, self.rows, training), -1, 1.0)
        if self.rows >= _FEWEST_FOR_A_SURPRISE and not self.new_share:
            chances[-1] = min(chances[-1], RARE / 2)  # A small table alone would make it ordinary.
        return chances, -np.log(chances)


def chances_of(counts: Integers, rows: int, training: bool) -> Floats:
    """For each level, and then for a new one: the chance that a row's level is at least as rare.

    A training row is in its level's count already, and a new row is not.
    """
    rising = np.sort(counts)
    up_to = np.append(0, rising.cumsum()) + rows - rising.sum()
    with_own_row = np.append(counts, 0) + (not training)
    return (up_to[rising.searchsorted(with_own_row, "right")] + 1) / (rows + 1)
