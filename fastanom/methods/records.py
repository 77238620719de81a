"""What a fit gives, and what a model file holds."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.tiles import Block
from fastanom.stats.thresholds import Threshold


class Model(Protocol):
    """A named tuple of arrays and numbers. It is all that scoring needs, and all that is saved."""

    def score(self, block: Block, out: Floats) -> None:
        """Higher is stranger. NaN for a missing value, inf for an infinite one, else finite."""

    def explain(self, block: Block, out: Matrix) -> None:
        """Each column's part in each row's score. NaN throughout a row with a missing value."""

    def check(self, width: int) -> None:
        """`expect` every shape and index that the kernels rely on."""


M = TypeVar("M", bound=Model)


class Fit(NamedTuple, Generic[M]):
    model: M
    held_out: Floats  # scores of sampled rows as if they were new: left out, or held out
    own: Floats  # scores of sampled rows as `fit_score` gives them; if of all, in their order
    notes: Sequence[str] = ()  # what the user should know, in sentences


class Fitted(NamedTuple):
    """What every fitted detector holds beside its model."""

    names: list[str]
    array_width: int
    rows: int
    threshold: Threshold
    notes: list[str]

    def check(self, max_columns: int) -> None:
        expect(0 < len(self.names) <= max_columns, "its columns are too few or too many")
        if self.array_width:
            places = [int(name.removeprefix("x")) for name in self.names]
            expect(0 <= min(places) <= max(places) < self.array_width, "its columns are wrong")
        self.threshold.check()
