"""What the two detectors that hold their training rows share."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from fastanom.errors import FastanomError, check_choice, check_integer
from fastanom.estimator import parameters
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Source
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.neighbours.nearest import Neighbours, add_gaps
from fastanom.kernels.neighbours.tree import Tree
from fastanom.kernels.tiles import LARGEST, Block
from fastanom.limits import memory_limit
from fastanom.methods.contract import Detector
from fastanom.methods.neighbours import indexing, search
from fastanom.methods.neighbours.space import Space, plain_space, standard_space
from fastanom.methods.records import M
from fastanom.methods.training import Training
from fastanom.stats.sample import EVERY_ROW, Sample
from fastanom.threads import thread_count

METRICS = ("euclidean", "manhattan")
MAX_NEIGHBOURS = 5_000
_FEWEST_QUERIES = 512  # that are worth a thread
_MEMORY_SHARE = 0.8  # of the limit, that a fit may plan to fill


class Found(NamedTuple):
    """The finite rows of a block and their nearest training rows, in an order of their own."""

    places: Integers  # of those rows in the block
    rows: Matrix  # in the search's coordinates
    nearest: Neighbours
    values: Matrix  # the whole block

    def write_scores(self, scores: Floats, out: Floats) -> None:
        if len(self.places) < len(out):
            out[:] = np.where(np.isnan(self.values).any(axis=1), np.nan, np.inf)
        out[self.places] = np.fmin(scores, LARGEST)

    def write_parts(self, tree: Tree, scores: Floats, out: Matrix) -> None:
        """Share each score out by the columns' parts in the reduced distances to the neighbours."""
        if len(self.places) < len(out):
            out[:] = np.where(np.isinf(self.values), np.inf, 0)
            out[np.isnan(self.values).any(axis=1)] = np.nan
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
    return Found(places[order], queries.rows, search.find_nearest(tree, queries, k), values)


class Held(NamedTuple):
    """The training rows, ready to be searched."""

    space: Space
    tree: Tree
    places: Integers  # of each training row, or of the row that it copies, in the tree


class Own(NamedTuple):
    """What a fit found for the rows that it held. A model file leaves it out."""

    positions: Integers  # in the input, rising
    scores: Floats
    labels: Integers = np.empty(0, np.int64)  # for DBSCAN

    def split(self, chunk: Chunk) -> tuple[slice, Integers, Integers, Block]:
        """Which of these rows the chunk has, their places in it, and its other places and rows."""
        ends = [chunk.start, chunk.start + chunk.block.rows]
        part = slice(*np.searchsorted(self.positions, ends))
        held = self.positions[part] - chunk.start
        others = np.delete(np.arange(chunk.block.rows), held)
        return part, held, others, matrix_block(take_rows(chunk.block, others))


@dataclass
class _Tally:
    """Counts rows as they are read, to refuse an input of unknown length once it is too long."""

    rows: int
    width: int
    most: int

    def merge(self, other: "_Tally") -> "_Tally":
        return replace(self, rows=self.rows + other.rows).checked()

    def checked(self) -> "_Tally":
        if self.rows > self.most:
            raise FastanomError(
                f"This method holds its training rows, and the memory here has room for "
                f"{self.most:,} rows of {self.width:,} columns, not for {self.rows:,} or more. Set "
                f"max_samples (--param max_samples={min(self.most, 200_000)}) to fit on a sample "
                "and score every row against it."
            )
        return self


def probe_rows(sample: Sample, count: int) -> Integers:
    """The places of a uniform sample of about `count` rows, or of all."""
    return np.flatnonzero(sample.lots <= sample.lots.max() * min(count / len(sample.lots), 1))


@parameters
class NeighbourDetector(Detector[M]):
    max_columns = 10_000

    _: KW_ONLY
    metric: str = "euclidean"
    standardize: bool = False
    max_samples: int | None = None

    _own: Own | None = field(default=None, init=False)

    def learn(self, training: Training, rows: Rows | None = None) -> Self:
        before = self._own
        try:
            return super().learn(training, rows)
        except BaseException:
            self._own = before  # The earlier model stays, so its rows' scores must too.
            raise

    def bind(self, source: Source) -> Rows:
        """A search is slow enough for the threads to share even one chunk."""
        rows = super().bind(source)
        share = max(-(-(source.rows or EVERY_ROW) // rows.jobs), _FEWEST_QUERIES)
        return rows._replace(task_rows=min(share, rows.task_rows or share))

    @abstractmethod
    def _list_length(self) -> int:
        """The neighbours that a fit stores for each row."""

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("metric", self.metric, METRICS)
        if not isinstance(self.standardize, bool | np.bool_):
            raise FastanomError(f"standardize must be true or false, not {self.standardize!r}.")
        if self.max_samples is not None:
            check_integer("max_samples", self.max_samples, 1, indexing.MAX_ROWS)

    def _sample_size(self, width: int, rows: int | None) -> int:
        capacity = self.max_samples or EVERY_ROW
        self._tally(min(rows or 0, capacity), width).checked()
        return capacity

    def _summarise(self, block: Block) -> _Tally | None:
        tally = self._tally(block.rows, block.address.size)
        return tally if (self.max_samples or EVERY_ROW) > tally.most else None

    def _tally(self, rows: int, width: int) -> _Tally:
        # At the peak, a row stands as it was read, in a tree or two, and as a query.
        row_bytes = 36 * width + 12 * self._list_length() + 150
        most = min(int(_MEMORY_SHARE * memory_limit() / row_bytes), indexing.MAX_ROWS)
        return _Tally(rows, width, most)

    def _hold(self, sample: Sample) -> Held:
        space = (standard_space if self.standardize else plain_space)(sample.values)
        rows = space.place(sample.values)
        originals = indexing.find_originals(rows)
        copies = np.bincount(originals)
        manhattan, jobs = self.metric == "manhattan", thread_count(self.n_jobs)
        tree = indexing.build_tree(rows, np.flatnonzero(copies), copies, manhattan, jobs)
        place_of = np.empty(len(rows), np.int64)
        place_of[tree.rank] = np.arange(len(tree.rank))
        return Held(space, tree, place_of.take(originals))
