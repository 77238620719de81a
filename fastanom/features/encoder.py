"""The encoder: a block of input columns becomes a block of features, and parts come back."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastanom.features.categories import RARE, Category
from fastanom.features.gaussian import Gaussian
from fastanom.features.groups import Baselines
from fastanom.features.inputs import NUMBER, Inputs
from fastanom.features.skew import LogScale
from fastanom.features.times import Clock
from fastanom.io.blocks import column_values, select_columns, take_rows, with_columns
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.tiles import Block
from fastanom.records import record

# Each turns the values of one input `column` into `width` features, and says how rare each is.
Transform = LogScale | Category | Clock
_TASK_VALUES = 2**22


class Encoded(NamedTuple):
    features: Block  # NaN where the input is blank
    chances: dict[int, Floats]  # for some inputs: each row's chance of a value at least as rare


@record
class Encoder:
    inputs: Inputs
    transforms: list[Transform]  # Any other column is a feature as it is.
    blank_chances: Floats  # for each input; empty unless rare blanks count
    gaussian: Gaussian  # of the features
    most_blanks: int  # A row with more blank features than this gets no score.
    baselines: Baselines | None = None  # With `by`, these apply after the transforms.

    @classmethod
    def plain(cls, inputs: Inputs) -> "Encoder":
        """An encoder that passes the columns through, and leaves rows with blanks unscored."""
        nothing = Gaussian.independent(np.zeros(inputs.width), np.zeros(inputs.width))
        return cls(inputs, [], np.empty(0), nothing, most_blanks=0)

    @property
    def is_plain(self) -> bool:
        """Whether the features are just the input columns."""
        return not (self.transforms or self.inputs.keys)

    @cached_property
    def owners(self) -> Integers:
        """For each feature, the place of the input that it comes from."""
        widths = np.ones(self.inputs.width, np.int64)
        for transform in self.transforms:
            widths[transform.column] = transform.width
        return np.arange(self.inputs.width).repeat(widths)

    @property
    def task_rows(self) -> int | None:
        """The most rows to encode at once, where text turns each column into many features."""
        if len(self.owners) <= 4 * self.inputs.width:
            return None
        return max(_TASK_VALUES // len(self.owners), 2**10)

    def encode(self, block: Block, training: bool = False) -> Encoded:
        """Return the features and the chances of a block of inputs.

        Set `training` for rows that the fit has counted, so that they get the chances of new rows.
        """
        if self.is_plain:
            return Encoded(block, {})
        made: dict[int, Floats] = {}
        chances = {}
        for transform in self.transforms:
            column = transform.column
            features, chance = transform.encode(column_values(block, column), training)
            made |= enumerate(features, int(self.owners.searchsorted(column)))
            if chance is not None:
                chances[column] = chance
        encoded = with_columns(select_columns(block, self._unchanged), made)
        if baselines := self.baselines:
            places = self.owners.searchsorted(baselines.columns)
            residuals = baselines.encode(select_columns(encoded, places), self._codes(block))
            others = select_columns(encoded, np.delete(np.arange(len(self.owners)), places))
            encoded = with_columns(others, dict(zip(places.tolist(), residuals, strict=True)))
        return Encoded(encoded, chances)

    def decode(self, block: Block, column: int, features: Floats) -> Floats:
        """Convert one feature value for each row of `block` back to the units of its column."""
        if self.baselines and column in self.baselines.columns:
            features = self.baselines.decode(self._codes(block), column, features)
        scale = next((t for t in self.transforms if t.column == column), None)
        return scale.decode(features) if isinstance(scale, LogScale) else features

    def with_rare_blanks(self, block: Block, chances: dict[int, Floats]) -> dict[int, Floats]:
        """Return `chances` with those of blanks added, in the columns that rarely have one."""
        chances = chances.copy()
        for column in self._rarely_blank:
            if (blank := np.isnan(column_values(block, column))).any():
                others = chances.get(column, 1.0)
                chances[column] = np.where(blank, self.blank_chances[column], others)
        return chances

    def filled(self, features: Block, rows: Integers | None = None) -> tuple[Matrix, Integers]:
        """A finite copy of some rows of features, and the counts that `Gaussian.fill` gives."""
        values = take_rows(features, rows)
        return values, self.gaussian.fill(values, self.most_blanks)

    def parts_by_input(self, parts: Matrix) -> Matrix:
        """Add up the parts of each input column's features."""
        count = len(self.inputs.names)
        if len(self.owners) == count:
            return parts
        with np.errstate(over="ignore"):
            return np.add.reduceat(parts, self.owners.searchsorted(np.arange(count)), axis=1)

    def feature_names(self) -> list[str]:
        """For messages. A feature that is only a piece of its column has no name."""
        pieces = {t.column for t in self.transforms if not isinstance(t, LogScale)}
        return ["" if at in pieces else self.inputs.names[at] for at in self.owners.tolist()]

    def check(self) -> None:
        self.inputs.check()
        count, columns = len(self.inputs.names), [t.column for t in self.transforms]
        expect(columns == sorted({*columns} & {*range(count)}), "a transform has no column")
        for transform in self.transforms:
            transform.check()
        expect(len(self.blank_chances) in (0, count), "its shares of blanks are misshapen")
        self.gaussian.check(len(self.owners))
        expect(bool(self.inputs.keys) == bool(self.baselines), "its groups lack keys or baselines")
        if self.baselines:
            self.baselines.check(self.inputs.places_of(NUMBER))

    def _codes(self, block: Block) -> Floats:
        return column_values(block, self.inputs.width)

    @cached_property
    def _unchanged(self) -> Integers:
        return np.delete(np.arange(self.inputs.width), [t.column for t in self.transforms])

    @cached_property
    def _rarely_blank(self) -> Sequence[int]:
        return np.flatnonzero(self.blank_chances < RARE).tolist()
