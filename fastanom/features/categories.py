"""Labels: text, or whole numbers that stand for things. Each value is a level with a count."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from fastanom.features.codes import CodeTable, as_text, level_codes
from fastanom.features.marginal import GROSS
from fastanom.features.spelling import Misspellings
from fastanom.io.arrow import stored_values, take, validity_of
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.codes import BLANK, UNKNOWN
from fastanom.records import record

MOST_LEVELS = 2**20  # Levels that first appear after so many others count as new.
MOST_INDICATORS = 64
RARE = 0.01  # A level or a blank with a higher chance than this is ordinary.
_FEWEST_FOR_A_SURPRISE = 20  # If every level repeats in so many rows, a new one is unheard of.
_UNHEARD_OF = 1e-4  # as a chance
_COMMON = 0.01  # Beyond MOST_INDICATORS levels, only those with this share get an indicator.
_MOST_NAMES = 256
_MISSPELT = 8  # A misspelling is at least so many times as rare as the level that it stands for.


class LevelCounts:
    """How often each level of a column occurs, and the names of the common ones. Mergeable."""

    def __init__(self) -> None:
        self.table, self.counts = CodeTable(), np.empty(0, np.int64)
        self.rows = 0  # the number of rows that have a value
        self.names: dict[float, str] = {}

    @classmethod
    def of(cls, codes: Floats, texts: pa.Array) -> Self:
        part, weights = cls(), None
        if pa.types.is_dictionary(texts.type) and len(texts.dictionary) <= len(texts):
            places = stored_values(texts.indices, str(texts.type.index_type))
            rows = np.bincount(places[validity_of(texts)] if texts.null_count else places)
            texts = take(texts.dictionary, used := np.flatnonzero(rows))
            codes, weights = level_codes(texts), rows[used]
        numbers = part.table.add(codes)
        part.counts = np.bincount(numbers - BLANK, weights)[-BLANK:].astype(np.int64)
        part.rows = int(part.counts.sum())
        common = part._commonest(_MOST_NAMES)
        # Numbers are given in order, so the running maximum rises at each level's first row.
        firsts = np.maximum.accumulate(numbers).searchsorted(common)
        names = as_text(take(texts, firsts)).to_pylist()
        part.names = dict(zip(codes[firsts].tolist(), names, strict=True))
        return part

    def _commonest(self, count: int) -> Integers:
        """A tie goes by the code, so that the order of a dictionary cannot matter."""
        codes = self.table.codes
        rough = codes / 2**53 - self.counts  # It picks the few levels that are worth sorting.
        last = np.partition(rough, count)[count] if len(rough) > count else np.inf
        few = np.flatnonzero(rough <= last)
        return few[np.lexsort((codes[few], -self.counts[few]))[:count]]

    def merge(self, other: "LevelCounts") -> Self:
        numbers = self.table.add(other.table.codes, MOST_LEVELS)
        if len(self.counts) < len(self.table):
            self.counts = np.pad(self.counts, (0, 2 * len(self.table) - len(self.counts)))
        known = numbers != UNKNOWN
        self.counts[numbers[known]] += other.counts[: len(numbers)][known]
        self.rows += other.rows
        self.names |= other.names
        if len(self.names) > 4 * _MOST_NAMES:
            codes = np.array(list(self.names))
            counts = np.append(self.counts, 0)[self.table.find(codes)]
            common = codes[np.argsort(-counts, kind="stable")[: 2 * _MOST_NAMES]]
            self.names = {code: self.names[code] for code in common}
        return self


@record
class Category:
    """A label's levels, the most common first.

    Its features are an indicator for each common level, and the rarity of the others.
    """

    column: int
    codes: Floats  # the hashes of texts, or else the whole numbers themselves
    counts: Integers
    names: list[str]  # of the first levels
    rows: int  # the number of rows that had a value, even of a level beyond MOST_LEVELS
    new_chance: float = 1.0  # of a level that training did not have
    spelt: int = 0  # Misspellings of so many of the first levels are looked for.
    is_running: bool = False  # Later rows will bring other levels, so it has no features.

    is_plain: ClassVar[bool] = False

    @classmethod
    def of(cls, column: int, levels: LevelCounts) -> "Category":
        codes = levels.table.codes
        order = np.lexsort((codes, -levels.counts[: len(codes)]))
        names = [levels.names.get(code, "") for code in codes[order[:_MOST_NAMES]].tolist()]
        return cls(column, codes[order], levels.counts[order], names, levels.rows)

    @classmethod
    def of_codes(cls, column: int, ordered: Floats) -> "Category | None":
        """The label that rising numbers are, if they are codes.

        Codes are a few whole numbers with as many digits each, and with uneven gaps between them.
        """
        starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
        counts = np.diff(starts, append=len(ordered))
        repeated = ordered[starts[counts > max(len(ordered) // 500, 1)]]
        if not 2 < len(repeated) <= min(MOST_INDICATORS // 4, len(ordered) // 10):
            return None
        gaps = np.diff(repeated)
        is_even = 2 * np.count_nonzero(gaps == gaps.min()) > len(gaps)
        is_alike = repeated[0] > 0 and np.ptp(np.floor(np.log10(repeated))) == 0
        is_closed = len(starts) <= len(repeated) + len(ordered) // 400 + 2
        if is_even or (repeated % 1).any() or not (is_alike and is_closed):
            return None
        order = np.argsort(-counts, kind="stable")
        codes = ordered[starts[order]]
        return cls(column, codes, counts[order], [f"{code:.15g}" for code in codes], len(ordered))

    def with_checks(self, is_text: bool) -> Self:
        """Work out which levels can be misspelt, and how surprising a new level is."""
        spelt = int(np.count_nonzero(self.counts[: len(self.names)] >= _MISSPELT)) * is_text
        label = replace(self, spelt=spelt)
        # Misspellings do not show that the column brings new levels by its nature.
        alone = self.rows - int(self.counts[(self.counts > 1) | (label._meant >= 0)].sum())
        is_closed = not alone and self.rows >= _FEWEST_FOR_A_SURPRISE
        chance = min((alone + 1) / (self.rows + 1), _UNHEARD_OF if is_closed else 1)
        return replace(label, new_chance=chance)

    def with_turnover(self, codes: Floats) -> Self:
        """Allow for levels that come and go, as customers do. `codes` are a sample in order.

        Such a level brings several rows at once, so few are seen only once.
        """
        numbers = self.numbers(codes)
        numbers = numbers[numbers >= 0]

        def unseen(rows: slice) -> float:
            others = np.bincount(np.delete(numbers, rows), minlength=len(self.codes))
            return float(np.mean(others[numbers[rows]] == 0))

        if len(self.codes) <= MOST_INDICATORS or len(numbers) < 100:
            return self
        # Scattered rows show how many of the last rows' levels the sample has merely missed.
        turnover = unseen(slice(-len(numbers) // 5, None)) - unseen(slice(None, None, 5))
        return replace(self, new_chance=max(self.new_chance, turnover * (turnover > RARE)))

    @property
    def role(self) -> str:
        return "running" if self.is_running else "label"

    @property
    def new_share(self) -> float:
        """The share of rows with a new level, estimated by the levels seen once (Good, 1953)."""
        return 1 - float(self.counts[self.counts > 1].sum()) / self.rows

    @property
    def width(self) -> int:
        return 0 if self.is_running else self._indicators + self._has_rarity

    @property
    def levels(self) -> int:
        return len(self.codes)

    def numbers(self, codes: Floats) -> Integers:
        """Each code's place among the levels, or else UNKNOWN or BLANK."""
        return self._table.find(codes)

    def encode(self, codes: Floats, training: bool = False) -> tuple[Matrix, Integers]:
        """The features, and each row's level. Set `training` for rows that are in the counts."""
        return self.features_of(numbers := self.numbers(codes), training), numbers

    def features_of(self, numbers: Integers, training: bool = False) -> Matrix:
        features = np.empty((self.width, len(numbers)))
        if self.width:
            indicators = features[: self._indicators]
            np.equal(numbers, np.arange(len(indicators))[:, None], out=indicators)
            if self._has_rarity:
                self._rarities[training].take(numbers, out=features[-1], mode="wrap")
            features[:, np.flatnonzero(numbers == BLANK)] = np.nan
        return features

    def surprises(self, codes: Floats, numbers: Integers, training: bool) -> Floats:
        """How surprising each row's level is by itself: as a rare, a new or a misspelt one."""
        found = self._surprises[training].take(numbers, mode="wrap")
        # One month's name or file is often a slip away from another's.
        if (new := np.flatnonzero(numbers == UNKNOWN)).size and (self.width or self.spelt > 12):
            found[new[self.meant(codes[new]) >= 0]] = GROSS
        return found

    def meant(self, codes: Floats) -> Integers:
        """The level that each text is a misspelling of, or -1."""
        if not (self.spelt and len(codes)):
            return np.full(len(codes), -1)
        numbers, meant = self.numbers(codes), self._misspellings.meant(codes)
        counts = np.where(numbers < 0, 1, self.counts.take(numbers, mode="clip"))
        most = np.minimum(self.counts[meant] / _MISSPELT, max(self.rows * RARE / 2, 2))
        return np.where(counts <= most, meant, -1)

    def likeliest(self, features: Matrix) -> Integers:
        """The level that each row of expected features points to."""
        if len(self.codes) == 2:
            return (features[:, 0] < 0.5).astype(np.int64)
        return features[:, : max(self._indicators, 1)].argmax(axis=1)

    def check(self) -> None:
        expect(0 < len(self.codes) == len(self.counts) == len(self._table), "a category is amiss")
        falling = (np.diff(self.counts) <= 0).all() and self.counts[-1] > 0
        expect(falling and self.counts.sum(dtype=float) <= self.rows, "a level's count is wrong")
        expect(0 < self.new_chance <= 1, "a new level's chance is not valid")
        expect(0 <= self.spelt <= len(self.names) <= len(self.codes), "its names are amiss")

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
    def _misspellings(self) -> Misspellings:
        return Misspellings(self.names[: self.spelt])

    @cached_property
    def _meant(self) -> Integers:
        """For each level: the one that it is a misspelling of, or -1."""
        meant, rare = np.full(len(self.codes), -1), self.counts <= max(self.rows * RARE / 2, 2)
        meant[rare] = self.meant(self.codes[rare])
        return meant

    @cached_property
    def _rarities(self) -> list[Floats]:
        """For new rows, and for training rows: minus the log of each level's chance.

        Those of a blank and of a new level follow, where the numbers BLANK and UNKNOWN point.
        """
        chances = (chances_of(self.counts, self.rows, training) for training in (False, True))
        least = self.new_chance  # No level that was seen is rarer than a new one.
        return [-np.log(np.append(own.clip(least), [1.0, least])) for own in chances]

    @cached_property
    def _surprises(self) -> list[Floats]:
        tables = [own.copy() for own in self._rarities]
        tables[0] *= not self.is_running  # A later batch may be all of one new level.
        for table in tables:
            table[:-2][self._meant >= 0] = GROSS
        return tables


def chances_of(counts: Integers, rows: int, training: bool) -> Floats:
    """For each level: the chance that a row's level is at least as rare.

    A training row is in its level's count already, and a new row is not.
    """
    rising = np.sort(counts)
    up_to = np.append(0, rising.cumsum()) + rows - rising.sum()
    with_own_row = counts + (not training)
    return (up_to[rising.searchsorted(with_own_row, "right")] + 1) / (rows + 1)
