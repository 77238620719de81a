"""The encoder: a block of input columns becomes a block of features, and parts come back."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastanom.features.categories import Category
from fastanom.features.gaussian import Gaussian
from fastanom.features.groups import Baselines
from fastanom.features.inputs import Inputs
from fastanom.features.marginal import Marginal
from fastanom.features.quantities import Quantity
from fastanom.features.running import Running
from fastanom.features.times import Clock
from fastanom.io.blocks import column_values, select_columns, take_rows, with_columns
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.blanks import UNSCORED
from fastanom.kernels.codes import BLANK
from fastanom.kernels.tiles import Block
from fastanom.records import record

# The description of one input `column`: its `role`, and how it becomes `width` features.
Column = Quantity | Category | Running | Clock
_TASK_VALUES = 2**22
# A level's part in a score is quicker to look up than so many features are to work through.
_FEWEST_IN_A_TABLE, _FEWEST_IN_ALL_TABLES = 3, 10
_MOST_LEVELS, _MOST_TABLE_VALUES = 2**11, 2**20  # Larger tables are slow to make and to read.


class LevelTable(NamedTuple):
    """The features of an input whose level decides them."""

    first: int  # the place of its first feature
    features: Matrix  # for each level from BLANK on


class Encoded(NamedTuple):
    features: Block  # NaN where the input is blank
    levels: dict[int, Integers]  # for each input that has levels: that of each row


@record
class Encoder:
    inputs: Inputs
    columns: list[Column]  # one for each input
    blank_chances: Floats  # for each input; empty unless rare blanks count
    gaussian: Gaussian  # of the features
    most_blanks: int  # A row with more blank features than this gets no score.
    baselines: Baselines | None = None  # With `by`, these apply to the features of quantities.

    @classmethod
    def plain(cls, inputs: Inputs) -> "Encoder":
        """An encoder that passes the columns through, and leaves rows with blanks unscored."""
        columns: list[Column] = [Quantity(at, Marginal.unknown()) for at in range(inputs.width)]
        return cls.of(inputs, columns, np.empty(0))

    @classmethod
    def of(cls, inputs: Inputs, columns: list[Column], blank_chances: Floats) -> "Encoder":
        """An encoder that cannot fill blanks yet."""
        nothing = Gaussian.independent(np.zeros(inputs.width), np.zeros(inputs.width))
        return cls(inputs, columns, blank_chances, nothing, most_blanks=0)

    @cached_property
    def transforms(self) -> list[Column]:
        """The columns that are not features as they are."""
        return [column for column in self.columns if not column.is_plain]

    @cached_property
    def running(self) -> list[int]:
        """The places of the inputs in which later rows will leave the training rows behind."""
        return [column.column for column in self.transforms if column.role == "running"]

    @property
    def quantities(self) -> list[Quantity]:
        return [column for column in self.columns if isinstance(column, Quantity)]

    @property
    def residuals(self) -> dict[int, Marginal]:
        """With `by`: how each quantity's feature is distributed, by the quantity's place."""
        own = self.baselines
        return dict(zip(own.columns.tolist(), own.residuals, strict=False)) if own else {}

    @cached_property
    def is_plain(self) -> bool:
        """Whether the features are just the input columns."""
        return not (self.transforms or self.inputs.keys)

    @cached_property
    def owners(self) -> Integers:
        """For each feature, the place of the input that it comes from."""
        return np.arange(self.inputs.width).repeat([column.width for column in self.columns])

    @property
    def has_one_feature_each(self) -> bool:
        return all(column.width == 1 for column in self.transforms)

    @property
    def task_rows(self) -> int | None:
        """The most rows to encode at once, where text turns each column into many features."""
        if len(self.owners) <= 4 * self.inputs.width:
            return None
        return max(_TASK_VALUES // len(self.owners), 2**10)

    @cached_property
    def tables(self) -> dict[int, LevelTable]:
        """For each input that has many features for its levels, if there are enough to gain."""
        labels = [own for own in self.transforms if isinstance(own, Category | Clock)]
        found, room = {}, _MOST_TABLE_VALUES // len(self.owners)
        for own in sorted(labels, key=lambda own: own.levels):
            if own.width >= _FEWEST_IN_A_TABLE and own.levels <= min(room, _MOST_LEVELS):
                room -= own.levels
                first = int(self.owners.searchsorted(own.column))
                found[own.column] = LevelTable(
                    first, own.features_of(np.arange(BLANK, own.levels)).T
                )
        is_enough = np.isin(self.owners, [*found]).sum() >= _FEWEST_IN_ALL_TABLES
        return found if is_enough and not self.baselines else {}

    def encode(self, block: Block, training: bool = False, by_level: bool = False) -> Encoded:
        """Encode a block of inputs. Set `training` for rows that the fit has counted.

        With `by_level`, the features that are in `tables` are left out.
        """
        if self.is_plain:
            return Encoded(block, {})
        made: dict[int, Floats] = {}
        levels, owners = {}, self._untabled_owners if by_level else self.owners
        for transform in self.transforms:
            values = column_values(block, column := transform.column)
            if by_level and column in self.tables and isinstance(transform, Category | Clock):
                levels[column] = transform.numbers(values)
                continue
            features, own = transform.encode(values, training)
            made |= enumerate(features, int(owners.searchsorted(column)))
            if own is not None:
                levels[column] = own
        encoded = with_columns(select_columns(block, self._unchanged), made)
        if baselines := self.baselines:
            places = self.owners.searchsorted(baselines.columns)
            residuals = baselines.encode(select_columns(encoded, places), self._codes(block))
            others = select_columns(encoded, np.delete(np.arange(len(self.owners)), places))
            encoded = with_columns(others, dict(zip(places.tolist(), residuals, strict=True)))
        return Encoded(encoded, levels)

    def gross(self, block: Block, features: Block) -> dict[int, Integers]:
        """The rows in which each feature is gross. The features are those of the inputs `block`."""
        found, residuals = {}, self.residuals
        for quantity in self.quantities:
            at = quantity.column
            feature = int(self.owners.searchsorted(at))
            own = column_values(features, feature) if residuals else column_values(block, at)
            if (rows := np.flatnonzero(residuals.get(at, quantity.marginal).is_gross(own))).size:
                found[feature] = rows
        return found

    def decode(self, block: Block, column: int, features: Floats) -> Floats:
        """Convert one feature value for each row of `block` back to the units of its column."""
        if self.baselines and column in self.baselines.columns:
            features = self.baselines.decode(self._codes(block), column, features)
        own = self.columns[column]
        return own.decode(features) if isinstance(own, Quantity) else features

    def filled(
        self, features: Block, rows: Integers | None = None, inputs: Block | None = None
    ) -> tuple[Matrix, Integers]:
        """A finite copy of some rows of features, and the counts that `Gaussian.fill` gives."""
        values = take_rows(features, rows)
        maybe_empty = np.flatnonzero(np.isnan(values[:, 0]))
        blanks = self.gaussian.fill(values, self.most_blanks)
        if inputs is not None and self.most_blanks == len(self.owners):
            # A point mass has a blank feature, so only the inputs tell that a row is empty.
            own = take_rows(inputs, maybe_empty if rows is None else rows[maybe_empty])
            blanks[maybe_empty[np.isnan(own[:, self.owners]).all(axis=1)]] = UNSCORED
        return values, blanks

    def parts_by_input(self, parts: Matrix) -> Matrix:
        """Add up the parts of each input column's features."""
        if self.has_one_feature_each:
            return parts
        owners, firsts = np.unique(self.owners, return_index=True)
        by_input = np.zeros((len(parts), self.inputs.width))
        with np.errstate(over="ignore"):
            by_input[:, owners] = np.add.reduceat(parts, firsts, axis=1)
        by_input[np.isnan(parts[:, 0])] = np.nan  # The row has no score.
        return by_input

    def feature_names(self) -> list[str]:
        """For messages. A feature that is only a piece of its column has no name."""
        whole = {column.column for column in self.quantities}
        return [self.inputs.names[at] if at in whole else "" for at in self.owners.tolist()]

    def check(self) -> None:
        self.inputs.check()
        count, places = self.inputs.width, [column.column for column in self.columns]
        expect(places == [*range(count)], "its columns are not all described")
        for column in self.columns:
            column.check()
        expect(len(self.blank_chances) in (0, count), "its shares of blanks are misshapen")
        self.gaussian.check(len(self.owners))
        expect(bool(self.inputs.keys) == bool(self.baselines), "its groups lack keys or baselines")
        if self.baselines:
            self.baselines.check([column.column for column in self.quantities])

    def _codes(self, block: Block) -> Floats:
        return column_values(block, self.inputs.width)

    @cached_property
    def _untabled_owners(self) -> Integers:
        return self.owners[~np.isin(self.owners, [*self.tables])]

    @cached_property
    def _unchanged(self) -> Integers:
        return np.delete(np.arange(self.inputs.width), [t.column for t in self.transforms])
