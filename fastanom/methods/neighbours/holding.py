"""What the methods that hold their training rows share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import NamedTuple

import numpy as np

from fastanom.errors import FastanomError, check_choice, check_flag, check_integer
from fastanom.estimator import parameters
from fastanom.io.blocks import take_rows
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.neighbours.nearest import Neighbours, add_gaps
from fastanom.kernels.neighbours.tree import Tree
from fastanom.kernels.tiles import LARGEST, Block
from fastanom.limits import memory_limit
from fastanom.methods.neighbours import indexing, search
from fastanom.methods.neighbours.space import Space, plain_space, robust_space
from fastanom.model.detector import Detector
from fastanom.model.protocols import Fit, Method, Scorer, Settings, Training
from fastanom.records import record
from fastanom.stats.apart import Gap, apart_limit
from fastanom.stats.sample import EVERY_ROW
from fastanom.text import number

MAX_NEIGHBOURS, MAX_COLUMNS = 5_000, 10_000

_FEWEST_QUERIES = 512  # that are worth a thread
_MEMORY_SHARE = 0.8  # of the limit, that a fit may plan to fill
_ROWS_FOR_FAR_CLUSTERS = 4096


class Found(NamedTuple):
    """The finite rows of a block and their nearest training rows, in an order of their own."""

    places: Integers  # of those rows in the block
    rows: Matrix  # in the search's coordinates
    nearest: Neighbours

    def write_scores(self, scores: Floats, out: Floats) -> None:
        out[:] = np.nan
        out[self.places] = np.fmin(scores, LARGEST)

    def write_parts(self, tree: Tree, scores: Floats, out: Matrix) -> None:
        """Share each score out by the columns' parts in the reduced distances to the neighbours."""
        parts = np.zeros_like(self.rows)
        if len(tree.rows):
            add_gaps(tree, self.rows, self.nearest.rows, parts)
        totals = np.einsum("ij->i", parts)
        parts[totals == 0], totals[totals == 0] = 1, parts.shape[1]
        parts /= totals[:, None]
        parts *= np.fmin(scores, LARGEST)[:, None]
        out[self.places] = parts


def look_up(space: Space, tree: Tree, block: Block, k: int) -> Found:
    values = take_rows(block)
    finite = np.isfinite(values)
    places = np.arange(len(values)) if finite.all() else np.flatnonzero(finite.all(axis=1))
    queries, order = search.new_queries(tree, space.place(values.take(places, axis=0)))
    return Found(places[order], queries.rows, search.find_nearest(tree, queries, k))


def task_rows(tree: Tree, k: int, rows: int | None, jobs: int) -> int:
    """The rows to score in one call. A search is so slow that threads share even one chunk."""
    return min(max(-(-(rows or EVERY_ROW) // jobs), _FEWEST_QUERIES), search.task_rows(tree, k))


@record
class NeighbourScorer(Scorer):
    """Scores a row by its `k` nearest in a tree of training rows."""

    space: Space
    tree: Tree
    k: int

    @abstractmethod
    def scores_of(self, nearest: Neighbours) -> Floats:
        """It may overwrite the distances."""

    def score(self, block: Block, out: Floats) -> Integers | None:
        found = look_up(self.space, self.tree, block, self.k)
        found.write_scores(self.scores_of(found.nearest), out)
        return None

    def explain(self, block: Block, out: Matrix) -> None:
        found = look_up(self.space, self.tree, block, self.k)
        found.write_parts(self.tree, self.scores_of(found.nearest), out)

    def explain_own(self, block: Block, scores: Floats) -> Matrix:
        """Share out training rows' own scores. Each row finds itself too, which adds no gap."""
        found = look_up(self.space, self.tree, block, self.k + 1)
        found.write_parts(self.tree, scores[found.places], out := np.empty_like(found.rows))
        return out

    def task_rows(self, rows: int | None, jobs: int) -> int:
        return task_rows(self.tree, self.k, rows, jobs)


class Held(NamedTuple):
    """The training rows, ready to be searched."""

    space: Space
    tree: Tree
    places: Integers  # of each training row, or of the row that it copies, in the tree


class Holding(NamedTuple):
    """How to hold the training rows."""

    manhattan: bool
    standardize: bool
    most_rows: int
    neighbours: int  # that a fit stores for each row

    def method(self, fit: Callable[[Training], Fit]) -> Method:
        return Method(
            fit, self.sample_size, None, MAX_COLUMNS, refits_for_lone_rows=self.standardize
        )

    def sample_size(self, width: int, rows: int | None, settings: Settings) -> int:
        # At the peak, a row stands as it was read, in a tree or two, and as a query.
        row_bytes = 36 * width + 12 * self.neighbours + 150
        most = min(int(_MEMORY_SHARE * memory_limit() / row_bytes), indexing.MAX_ROWS)
        if (held := min(rows or 0, self.most_rows)) > most:
            raise FastanomError(
                f"This method holds its training rows, and the memory here has room for "
                f"{most:,} rows of {width:,} columns, not for {held:,} or more. Set "
                f"max_samples (--param max_samples={min(most, 200_000)}) to fit on a sample "
                "and score every row against it."
            )
        return self.most_rows

    def hold(self, training: Training) -> Held:
        self.sample_size(training.values.shape[1], len(training.values), training.settings)
        space = robust_space(training)[0] if self.standardize else plain_space(training.values)
        rows, jobs = space.place(training.values), training.settings.jobs
        return Held(space, *indexing.index_rows(rows, self.manhattan, jobs))


@parameters
class NeighbourDetector(Detector):
    """The parameters of the methods that hold their training rows."""

    _: KW_ONLY
    metric: str = "euclidean"
    standardize: bool | None = None
    max_samples: int | None = None

    def _holding(self, neighbours: int, has_distance: bool = False) -> Holding:
        """A user who gives a distance means the columns' own units, so they are not scaled."""
        manhattan = check_choice("metric", self.metric, ("euclidean", "manhattan")) == "manhattan"
        scale = not has_distance if self.standardize is None else self.standardize
        most = EVERY_ROW
        if self.max_samples is not None:
            most = check_integer("max_samples", self.max_samples, 1, indexing.MAX_ROWS)
        return Holding(manhattan, check_flag("standardize", scale), most, neighbours)


def far_cluster_notes(training: Training, held: Held, scores: Floats) -> list[str]:
    """Many like rows are a cluster, however far out they lie. Say so if they score as normal."""
    affordable = 2**18 // len(training.names) + 500  # A wide table gets fewer rows, to save time.
    rows = training.subsample(min(_ROWS_FOR_FAR_CLUSTERS, affordable))
    values = training.values[rows]
    placed = held.space.place(values)
    gaps = np.abs(placed - np.median(placed, axis=0))
    distances = np.sqrt(np.einsum("ij,ij->i", gaps, gaps))
    far = distances > apart_limit(distances, Gap())
    hidden = far & (scores[rows] <= np.quantile(scores[rows][~far], 0.99))
    column = int(gaps[hidden].sum(axis=0).argmax())
    if hidden.sum() < 3 or not training.names[column]:
        return []
    count, value = hidden.sum() * training.rows_read / len(rows), np.median(values[hidden, column])
    return [
        f"{'' if len(rows) == training.rows_read else 'About '}{count:,.0f} rows with "
        f"{training.names[column]!r} near {number(value)} form a far cluster, which this method "
        "counts as normal. If they are errors, use another method."
    ]
