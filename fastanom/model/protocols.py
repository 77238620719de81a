"""What a method is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from fastanom.features.encoder import LevelTable
from fastanom.features.gaussian import Gaussian
from fastanom.io.rows import Columns, Rows
from fastanom.kernels.arrays import Array2D, Floats, Integers, Matrix
from fastanom.kernels.tiles import Block
from fastanom.stats import thresholds
from fastanom.stats.apart import Gap, apart_limit
from fastanom.stats.thresholds import Threshold

# Takes the features without those in tables, and the rows' levels for each table.
ScoreByLevel = Callable[[Block, Sequence[Integers], Floats], None]


class BaseScorer(ABC):
    """What a method has learned, as a `record` of plain arrays."""

    state_type: ClassVar[Any] = None  # what `state` returns, if that is not the scorer itself
    gap: ClassVar[Gap] = Gap()  # what counts as a clear gap between its scores
    # If true, a part's sign is a direction and only its size counts.
    signed_parts: ClassVar[bool] = False
    # For a scorer that gives its rows a `Context`: the templates of its reasons.
    sentences: ClassVar[Sequence[str]] = ()

    def state(self) -> Any:
        """The record that a model file holds: statistics, and never a kernel's layout."""
        return self

    @classmethod
    @abstractmethod
    def from_state(cls, state: Any, width: int) -> Self:
        """Kernels check no bounds, so this must `expect` every shape and index that they use."""

    def details(self, names: Sequence[str], limit: float) -> dict[str, Any]:
        """Fitted figures for the summary, as plain JSON values."""
        return {}

    def task_rows(self, rows: int | None, jobs: int) -> int | None:
        """The most rows to score in one call. A slow scorer sets it, so that Ctrl-C works soon."""
        return None

    def count_flags(self, block: Block, limit: float) -> Integers | None:
        """For a scorer that judges each feature alone: how many rows each feature flags."""
        return None


class Scorer(BaseScorer):
    """A scorer that judges each row alone, and sees only its features."""

    @abstractmethod
    def score(self, block: Block, out: Floats) -> Integers | None:
        """Fill in the scores, of which higher is stranger. Return the rows' clusters, if any.

        A row with a value that is not finite must get a score that is not finite. The model then
        fills its blanks, and asks again.
        """

    def by_level(self, tables: Sequence[LevelTable]) -> ScoreByLevel | None:
        """A quicker `score`, if the scorer can look up a level's part. Its last bits may differ."""
        return None

    @abstractmethod
    def explain(self, block: Block, out: Matrix) -> None:
        """Fill in each feature's part in each row's score. The rows are finite."""

    def explain_filled(self, block: Block, out: Matrix, blank: Array2D[np.bool_]) -> None:
        """`explain`, for a scorer that gains from knowing which values were blank."""
        self.explain(block, out)


class Mergeable(Protocol):
    """A summary of some rows, which can be merged with the summary of the rows after them."""

    def merge(self, other: Any) -> Self: ...

    def select(self, columns: Integers) -> Self: ...


class Settings(NamedTuple):
    """The parameters that every detector shares, checked."""

    columns: Columns = None
    alpha: float | None = None
    rule: str | None = None  # `threshold`, if that names a rule
    fixed_limit: float | None = None  # `threshold`, if that is a number
    prepare: bool = False
    seed: int = 0
    jobs: int = 1
    by: Columns = None
    batch: str | None = None

    @property
    def asks_for_rate(self) -> bool:
        """Whether the user asked for a share of flags, which replaces a conventional limit."""
        return self.alpha is not None or self.rule not in (None, "apart")


class Training(NamedTuple):
    """The features of the training rows. Every member of an ensemble gets the same."""

    values: Matrix  # a uniform sample in input order, with each blank filled
    unfilled: Matrix  # the same with NaN for a blank; `values` itself if there is none
    priorities: Floats  # random; the rows with the lowest form a smaller uniform sample
    names: Sequence[str]  # for messages; empty for a feature that is only a piece of its column
    gaussian: Gaussian  # the one that filled the blanks in `values`
    rows_read: int  # the number of input rows, sampled or not
    rows: Rows  # reads all rows again, or only the sample if the input is gone
    summary: Callable[[], Any]  # gives the method's summary of all rows
    settings: Settings
    # The rows in which each feature is gross. With `prepare` those cells have been made blank.
    gross: dict[int, Integers]

    @property
    def masked_rows(self) -> Integers:
        """The rows that have lost a gross cell."""
        lost = (rows[np.isnan(self.unfilled[rows, at])] for at, rows in self.gross.items())
        return np.unique(np.concatenate([np.empty(0, np.int64), *lost]))

    @property
    def has_blanks(self) -> bool:
        return self.unfilled is not self.values

    def score(self, scorer: Scorer, values: Matrix | None = None) -> Floats:
        """The scores of the sample, or of other finite rows, on all threads."""
        values, jobs = self.values if values is None else values, self.settings.jobs
        rows = Rows.of(values, jobs)._replace(task_rows=scorer.task_rows(len(values), jobs))
        return rows.fill(scorer.score, "Setting the limit")

    def tamed(self) -> Matrix:
        """The sample for estimating scales: gross cells that would set one become their mean.

        Those stand apart, beyond 20 deviations, in a column whose deviation they would triple.
        """
        values, (mean, std) = self.values, (self.gaussian.mean, self.gaussian.std)

        def sizes(at: int, rows: Integers | slice) -> Floats:
            with np.errstate(over="ignore"):
                return np.abs((values[rows, at] - mean[at]) / (std[at] or np.inf)).clip(max=1e100)

        for at, rows in self.gross.items():
            is_spoilt = np.square(z := sizes(at, rows)).sum() > 8 * len(values)
            if is_spoilt:
                rows = rows[z > max(apart_limit(sizes(at, slice(None)), Gap()), 20)]
            if is_spoilt and rows.size:
                values = values.copy() if values is self.values else values
                values[rows, at] = mean[at]
        return values

    def with_sparse_columns_drawn(self) -> Matrix:
        """Return the sample with random draws for the blanks of columns that are mostly blank.

        Filled with expected values, such a column looks constant, and every real value looks odd.
        """
        if not self.has_blanks or not (sparse := np.isnan(self.unfilled).mean(axis=0) > 0.5).any():
            return self.values
        drawn = self.gaussian.completed(self.unfilled, np.random.default_rng(self.settings.seed))
        return np.where(sparse, drawn, self.values)

    def subsample(self, count: int) -> Integers:
        """The places of about `count` of the sampled rows, drawn uniformly, or of all."""
        share = min(count / len(self.priorities), 1)
        return np.flatnonzero(self.priorities <= self.priorities.max() * share)


class Fit(NamedTuple):
    """A method's result. Its arrays have an entry for each row of `Training.values`."""

    scorer: Scorer
    held_out: Floats  # the scores as if each row were new; NaN where that was not worked out
    own: Floats | None = None  # the scores as training rows, if the method has them at hand
    notes: Sequence[str] = ()  # what the user should know, in sentences
    # A method that holds its rows scores them in another way than new rows. It gives `own` and:
    explain_own: Callable[[Block, Floats], Matrix] | None = None  # the parts of such scores
    clusters: Integers | None = None
    # A method that is exact for blanks when they are filled from its own Gaussian gives:
    gaussian: Gaussian | None = None
    degrees: int = 0  # the degrees of freedom, if its scores are χ² for Gaussian rows
    # A method that sets its own threshold, from the held-out and the own scores, gives:
    rule: Callable[[Floats, Floats], Threshold] | None = None
    lone: Integers | None = None  # the rows that are held out as breaking a constant or a relation


def sample_for_limit(width: int, rows: int | None, settings: Settings) -> int:
    """As many rows as it takes to set the limit."""
    return thresholds.sample_size(settings.alpha, width)


class Method(NamedTuple):
    """A way to learn a scorer, with its parameters bound. It holds no state."""

    fit: Callable[[Training], Fit]
    # Gives the sample's size from the input's width and rows. It may refuse a large input.
    sample_size: Callable[[int, int | None, Settings], int] = sample_for_limit
    summarise: Callable[[Block], Mergeable] | None = None  # for statistics of all the rows
    most_columns: int = 100_000
    rules: tuple[str, ...] = ()  # the names of its own threshold rules
    conventional_limit: float | None = None  # applies without `alpha` or `threshold`
    # Its held-out scores keep the full fit's scales. So a row without which a column would be
    # constant must be scored by a second fit.
    refits_for_lone_rows: bool = False
    checks_cells: bool = False  # Each quantity's tails and the relations also set floors.
    is_clean: bool = False  # The training rows are known to be normal, so no cluster is gross.
    is_for_series: bool = False  # Trends, changes of level and spikes reach it as they are.


class Plan(NamedTuple):
    """All that a fit needs besides the rows."""

    name: str  # of the detector's class, for messages
    method: Method
    settings: Settings

    @property
    def conventional_limit(self) -> float | None:
        return None if self.settings.asks_for_rate else self.method.conventional_limit
