"""A fitted model, and the way of a chunk through it: encoder, scorer, calibration, limit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom.errors import FastanomError, listing
from fastanom.features.cells import SUSPECT, CellCheck, Rules
from fastanom.features.encoder import Encoder
from fastanom.features.marginal import Population
from fastanom.io.arrow import arrow_array
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Source
from fastanom.kernels.arrays import Array2D, Flags, Floats, Integers, Matrix
from fastanom.kernels.blanks import INFINITE, UNSCORED, is_finite
from fastanom.kernels.tiles import Block
from fastanom.model.calibration import Calibration
from fastanom.model.drift import NO_PROFILE, Profile
from fastanom.model.protocols import ScoreByLevel, Scorer
from fastanom.records import record
from fastanom.stats.thresholds import Threshold
from fastanom.text import number, percent

Result = TypeVar("Result")
Explain = Callable[[Block, Matrix], None]
NO_CLUSTER = -1


class Context(NamedTuple):
    """What a scorer that goes by earlier rows says of some rows. Tables are rows × inputs."""

    values: Matrix  # to show in the reasons
    expected: Matrix  # NaN if it is not known
    sentences: Array2D[np.int64]  # a place in the scorer's `sentences`, or -1 for the usual wording
    details: NDArray[np.object_]  # the text for that sentence's slot {detail}
    blames: Flags  # for each row; false if no column is at fault, as for a gap in time


class Scored(NamedTuple):
    """One chunk's results."""

    chunk: Chunk  # Its block holds the model's input columns.
    scores: Floats
    threshold: Threshold
    clusters: Integers | None
    is_complete: bool  # False if any row may have a blank or an infinite value
    parts: Callable[[Integers], Matrix]  # gives each input's part in the scores of these rows
    context: Callable[[Integers], Context] | None = None  # gives that of these rows
    # gives the parts from rows' inputs alone, where they do not depend on the chunk
    parts_of: Callable[[Matrix], Matrix] | None = None

    def columns(self, rows: Integers | slice) -> dict[str, pa.Array]:
        """The results of these rows, without their reasons."""
        columns = score_columns(scores := self.scores[rows], self.threshold.limit)
        if self.clusters is not None:
            columns["cluster"] = arrow_array(self.clusters[rows], ~np.isnan(scores))
        return columns


def score_columns(scores: Floats, limit: float) -> dict[str, pa.Array]:
    scored = ~np.isnan(scores)
    return {"score": arrow_array(scores, scored), "is_anomaly": arrow_array(scores > limit, scored)}


class IncidentTally(Protocol):
    """Joins a job's flags into incidents: `find` on any thread, then `add` in input order."""

    def find(self, scored: Scored) -> Sequence[Any]: ...

    def add(self, found: Sequence[Any]) -> Sequence[tuple[Integers, int]]:
        """Returns runs of flagged rows, each with the number of the incident that it joined."""

    def figures(self) -> dict[str, Any]: ...


class KnownScores(NamedTuple):
    """What a fit has already found for the rows that it sampled."""

    positions: Integers  # in the input, rising
    scores: Floats
    clusters: Integers | None
    is_complete: bool
    # for a method that scores these rows differently from new rows
    explain: Callable[[Block, Floats], Matrix] | None

    def within(self, chunk: Chunk) -> tuple[slice, Integers]:
        """Which of these rows the chunk has, and their places in it."""
        span = slice(*self.positions.searchsorted([chunk.start, chunk.start + chunk.block.rows]))
        return span, self.positions[span] - chunk.start


@record
class Model:
    encoder: Encoder
    scorer: Scorer
    calibration: Calibration
    threshold: Threshold
    rows: int  # the number of rows that the fit read
    skipped: dict[str, str]  # the reason, for each column that the fit read and left out
    notes: list[str]
    profile: Profile | None = None  # Models of format 1, and streams without a fit, have none.
    rules: Rules = Rules()
    # The last two are set only in the model that scores the training input itself.
    is_own: bool = False
    known: KnownScores | None = None

    @cached_property
    def cells(self) -> CellCheck:
        return CellCheck(self.encoder, self.rules, self.is_own)

    @cached_property
    def by_level(self) -> ScoreByLevel | None:
        """A model from before the cell check keeps its last bits, as rows may tie at its limit."""
        tables = self.rules.tails and self.encoder.tables
        return self.scorer.by_level([*tables.values()]) if tables else None

    @cached_property
    def _has_floors(self) -> bool:
        return bool(self.calibration.surprises[0] < np.inf) and not self.cells.is_idle

    @property
    def names(self) -> list[str]:
        """The input columns."""
        return self.encoder.inputs.names

    def details(self) -> dict[str, Any]:
        return self.scorer.details(self.encoder.feature_names(), self.threshold.limit)

    def populations(self) -> list[dict[str, Any]]:
        """The far parts of the table that are too large to flag. One in many columns comes once."""
        found: dict[float, dict[str, Any]] = {}
        for quantity in self.encoder.quantities:
            (*others, main), name = quantity.marginal.populations, self.names[quantity.column]
            for own in others:
                why = (
                    f"{name} is {_span(own)} in {percent(own.share, 2)} of the training rows, "
                    f"and otherwise mostly {_span(main)}."
                )
                entry: dict[str, Any] = {"why": why, "column": name, "share": own.share, "also": []}
                entry["bounds"] = own.least, own.most
                if (first := found.setdefault(own.share, entry)) is not entry:
                    first["also"].append(name)
        for entry in found.values():
            if also := entry.pop("also"):
                entry["why"] += f" As many rows lie apart in {listing(also)}."
        return [*found.values()]

    def is_like_anomalies(self, block: Block) -> Flags:
        """Which rows owe their score mainly to known anomalies. Only `Guided` knows any."""
        return np.zeros(block.rows, np.bool_)

    def with_threshold(self, threshold: Threshold) -> Self:
        return replace(self, threshold=threshold)

    def bound_to(self, source: Source) -> Self:
        """The same model, with its columns called as this source calls them."""
        names = [*self.encoder.inputs.names_in(source)]
        keys = [*self.encoder.inputs.keys_in(source)]
        inputs = self.encoder.inputs
        inputs = replace(inputs, takes_words=inputs.reads_words(source))
        inputs = replace(inputs, names=names, numeric=names, array_width=0, keys=keys)
        return replace(self, encoder=replace(self.encoder, inputs=inputs))

    def keys_in(self, source: Source) -> Sequence[str]:
        """The columns that say which group or series a row belongs to."""
        return self.encoder.inputs.keys_in(source)

    def incidents(self, names: Sequence[str]) -> IncidentTally | None:
        """The object that joins a job's flags into incidents. Only `Monitor` has one."""
        return None

    @property
    def warm_up(self) -> int:
        """A job of at most so many rows may rightly give none of them a score."""
        return 0

    def finish(self) -> "Model":
        """The model as a job has left it. One that learns as it scores now keeps what it has."""
        return self

    def cleared(self, block: Block) -> Flags:
        """Which of these rows a review found to be fine. Only `Guided` knows of any."""
        return np.zeros(block.rows, np.bool_)

    def rows_of(self, source: Source, jobs: int) -> Rows:
        """The source's rows, in blocks of the input columns."""
        rows = self.encoder.inputs.rows(source, jobs)
        size = self.task_rows(source.rows, jobs)
        return rows._replace(task_rows=size) if size else rows

    def task_rows(self, rows: int | None, jobs: int) -> int | None:
        """The most rows to score in one call: few for a slow scorer, or for many features."""
        sizes = [self.scorer.task_rows(rows, jobs), self.encoder.task_rows]
        return min(filter(None, sizes), default=None)

    def map(
        self, source: Source, jobs: int, work: Callable[[Scored], Result], keep: Sequence[str] = ()
    ) -> Iterator[Result]:
        """Score the chunks on all threads, and yield `work(scored)` for each, in input order.

        An input without rows still yields one result, so that a writer learns the columns.
        """
        rows, empty = self.rows_of(source, jobs), True
        for result in rows.map(lambda chunk: work(self.score_chunk(chunk)), "Scoring", keep):
            empty = False
            yield result
        if empty:
            keys = self.encoder.inputs.keys_in(source)
            chunk = rows.empty_chunk([*keep, *keys])
            block = matrix_block(np.empty((0, len(rows.names) + bool(keys))))
            yield work(self.score_chunk(chunk._replace(block=block)))

    def scores(self, source: Source, jobs: int) -> Floats:
        return self.rows_of(source, jobs).collect(self._score_into, "Scoring")

    def explain(self, source: Source, jobs: int, explain: Explain | None = None) -> Matrix:
        """Each input column's part in each row's score. `explain` replaces the scorer's own."""

        def fill(chunk: Chunk, out: Matrix) -> None:
            self.parts(chunk.block, explain, out)

        return self.rows_of(source, jobs).collect(fill, "Explaining", len(self.names))

    def required_profile(self) -> Profile:
        if self.profile is None:
            raise FastanomError(NO_PROFILE)
        return self.profile

    def score_chunk(self, chunk: Chunk) -> Scored:
        scores = np.empty(chunk.block.rows)
        clusters, is_complete = self._score_into(chunk, scores)
        parts = partial(self._parts, chunk)
        parts_of = None if self.known and self.known.explain else self._parts_of
        return Scored(chunk, scores, self.threshold, clusters, is_complete, parts, None, parts_of)

    def score_block(self, block: Block, out: Floats) -> tuple[Integers | None, bool]:
        """Fill in the scores. Returns the clusters, and whether every row is complete.

        All rows are first scored as they are. Those with blanks get NaN, and are then filled and
        scored a second time, so complete rows pay nothing for blanks.
        """
        encoder, rows, clusters = self.encoder, None, None
        encoded = encoder.encode(block, by_level=bool(self.by_level))
        if self.by_level:
            self.by_level(encoded.features, [encoded.levels[at] for at in encoder.tables], out)
        else:
            clusters = self.scorer.score(encoded.features, out)
        if not np.isfinite(out).all():
            rows = np.flatnonzero(~np.isfinite(out))
            if self.by_level:
                own = matrix_block(take_rows(block, rows))
                values, blanks = encoder.filled(encoder.encode(own).features, None, own)
            else:
                values, blanks = encoder.filled(encoded.features, rows, block)
            found = self.scorer.score(matrix_block(values), scores := np.empty(len(rows)))
            self.calibration.make_comparable(scores, blanks)
            out[rows] = scores
            if clusters is not None and found is not None:
                clusters[rows] = np.where(blanks >= 0, found, NO_CLUSTER)
        if self._has_floors:
            self.calibration.raise_to_floors(
                self.cells.worst(block, encoded, rows is not None), out
            )
        return clusters, rows is None and not encoder.running

    def parts(self, block: Block, explain: Explain | None, out: Matrix) -> None:
        """Fill in each input's part in each row's score. `explain` replaces the scorer's own."""
        if self.encoder.has_one_feature_each:
            self._explain(block, explain, out)
        else:
            self._explain(block, explain, parts := np.empty((len(out), len(self.encoder.owners))))
            out[:] = self.encoder.parts_by_input(parts)
        self.blame_cells(block, partial(self._scores_of, block), out)

    def blame_cells(
        self, block: Block, scores_of: Callable[[Integers], Floats], parts: Matrix
    ) -> None:
        """Where a cell is wrong, or its floor sets the score, give its input the largest part."""
        if not self._has_floors:
            return
        self.cells.fill(block, worst := np.empty(block.rows))
        rows = np.flatnonzero(worst >= self.calibration.surprises[0])
        scores = scores_of(rows)
        blamed = (worst[rows] >= SUSPECT) | (self.calibration.floors_of(worst[rows]) >= scores)
        blamed &= np.isfinite(scores)
        if (rows := rows[blamed]).size:
            own = matrix_block(take_rows(block, rows))
            cells, sizes = self.cells.by_cell(own, self.encoder.encode(own)), np.abs(parts[rows])
            # The scorer's own parts decide between cells that are about as surprising.
            shares = (cells / cells.max(axis=1)[:, None]) ** 4
            shares += 0.3 * np.nan_to_num(sizes / (sizes.max(axis=1)[:, None] + 1e-300), nan=1)
            shares *= (scores[blamed] / shares.sum(axis=1))[:, None]
            parts[rows] = np.copysign(shares, parts[rows]) if self.scorer.signed_parts else shares

    def _score_into(self, chunk: Chunk, out: Floats) -> tuple[Integers | None, bool]:
        if self.known is None:
            return self.score_block(chunk.block, out)
        return self._recall(self.known, chunk, out)

    def _recall(
        self, known: KnownScores, chunk: Chunk, out: Floats
    ) -> tuple[Integers | None, bool]:
        """Copy the known scores, and score the other rows."""
        span, places = known.within(chunk)
        clusters = None if known.clusters is None else known.clusters[span]
        if len(places) == len(out):
            out[:] = known.scores[span]
            return clusters, known.is_complete
        others = np.delete(np.arange(len(out)), places)
        scores = np.empty(len(others))
        found, complete = self.score_block(matrix_block(take_rows(chunk.block, others)), scores)
        out[places], out[others] = known.scores[span], scores
        if clusters is not None and found is not None:
            clusters = np.append(clusters, found)[np.append(places, others).argsort()]
        return clusters, complete and known.is_complete

    def _parts_of(self, values: Matrix) -> Matrix:
        self.parts(matrix_block(values), None, parts := np.empty((len(values), len(self.names))))
        return parts

    def _parts(self, chunk: Chunk, rows: Integers) -> Matrix:
        parts = self._parts_of(values := take_rows(chunk.block, rows))
        if (known := self.known) and (explain_own := known.explain):
            span, places = known.within(chunk)
            held = np.isin(rows, places)
            scores = known.scores[span][places.searchsorted(rows[held])]
            own = parts[held]
            self.parts(
                matrix_block(values[held]),
                lambda block, out: np.copyto(out, explain_own(block, scores)),
                own,
            )
            parts[held] = own
        return parts

    def _explain(self, block: Block, explain: Explain | None, out: Matrix) -> None:
        """Fill in each feature's part."""
        features = self.encoder.encode(block).features
        if is_finite(features):
            (explain or self.scorer.explain)(features, out)
        else:
            values = take_rows(features)
            blank, rows = np.isnan(values), _nonfinite_rows(values)
            unfilled = values[rows]
            values[rows], blanks = self.encoder.filled(features, rows, block)
            explain = explain or partial(self.scorer.explain_filled, blank=blank)
            explain(matrix_block(values), out)
            parts = out[rows]
            blame_nonfinite(unfilled, blanks, self.scorer.signed_parts, parts)
            out[rows] = parts

    def _scores_of(self, block: Block, rows: Integers) -> Floats:
        self.score_block(matrix_block(take_rows(block, rows)), scores := np.empty(len(rows)))
        return scores


def _span(population: Population) -> str:
    low, high = (
        number(end, 4 if population.spread else 7) for end in (population.low, population.high)
    )
    return f"{low} to {high}" if population.spread else low


def _nonfinite_rows(values: Matrix) -> Integers:
    marked = np.zeros(len(values), np.bool_)  # `any` along short rows is several times slower.
    marked[np.flatnonzero(~np.isfinite(values)) // values.shape[1]] = True
    return np.flatnonzero(marked)


def blame_nonfinite(unfilled: Matrix, blanks: Integers, signed: bool, parts: Matrix) -> None:
    """Correct the parts of filled rows: a blank has none, and an infinite value takes all."""
    parts[np.isnan(unfilled)] = 0
    infinite = unfilled[blanks == INFINITE]
    parts[blanks == INFINITE] = np.where(np.isinf(infinite), infinite if signed else np.inf, 0)
    parts[blanks == UNSCORED] = np.nan
