"""A random cut forest while it streams: each row is scored, and then learned.

The rows go by in runs. Between two runs the model may change in more than its trees, and only the
rows so far decide where a run ends. So no result depends on the chunks.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from fastanom import progress
from fastanom.errors import FastanomError
from fastanom.features.gaussian import Gaussian
from fastanom.io.blocks import matrix_block, select_columns, slice_block, take_rows
from fastanom.io.source import Chunk, Request, Source
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.blanks import UNSCORED
from fastanom.kernels.tiles import LARGEST, Block
from fastanom.methods.random_cut import revisions
from fastanom.methods.random_cut.opening import regrown
from fastanom.methods.random_cut.scorer import CutScorer
from fastanom.methods.random_cut.shingles import (
    by_column,
    of_series,
    of_shingles,
    shingle,
    shingle_columns,
)
from fastanom.methods.random_cut.trees import pack
from fastanom.model.model import Model, Result, Scored, blame_nonfinite
from fastanom.model.protocols import Settings
from fastanom.records import record
from fastanom.stats.thresholds import DEFAULT_ALPHA

_ROWS_PER_ESTIMATE = 512  # After so many, a blank is no longer filled from the old estimate.
_TREES_PER_ESTIMATE = 8


class _Run(NamedTuple):
    """The features of some consecutive rows."""

    unfilled: Matrix
    values: Matrix  # with the blanks filled
    blanks: Integers  # the counts that `Gaussian.fill` gives
    inputs: Block


class Stream:
    """Its results speak of the columns that it began with, even if it skips some on the way."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._settings = of_shingles(model), settings
        self._inputs = self._inputs_left = model.encoder.inputs
        self._profile = model.profile
        self._before = self._scorer.trees.before
        self._used: list[int] = []  # the places of the columns that are left, once some are skipped

    @property
    def model(self) -> Model:
        """The model, with all that has been read so far."""
        note = (
            f"The stream has too few rows so far to set a limit for alpha "
            f"{self._settings.alpha or DEFAULT_ALPHA:g}, so it has flagged infinite values only."
        )
        has_limit = revisions.is_as_asked(self._model.threshold, self._settings)
        model = of_series(self._model, self._inputs_left)
        return replace(model, notes=[] if has_limit else [note], profile=self._profile)

    def read(
        self, source: Source, keep: Sequence[str], explain: bool, every_limit: bool = True
    ) -> Iterator[Scored]:
        """Score and learn the rows, in runs of one limit, which lags unless `every_limit`."""
        rows = self._inputs.rows(source, self._settings.jobs)
        trees, first = self._scorer.trees, self._model.rows
        size = min(trees.task_rows, max(2**17 // trees.width, 16)) if explain else trees.task_rows
        for whole in chain.from_iterable(rows.source.pieces(Request(rows.names, keep, rows.jobs))):
            for chunk in whole.split(size):
                while chunk.block.rows:
                    yield (scored := self._next_run(chunk, explain, every_limit))
                    chunk = chunk.slice(len(scored.scores), chunk.block.rows)
                progress.report("Streaming", self._model.rows - first, source.rows)

    @property
    def _scorer(self) -> CutScorer:
        return cast(CutScorer, self._model.scorer)

    def _next_run(self, chunk: Chunk, explain: bool, every_limit: bool) -> Scored:
        """Score and learn the chunk's first rows, up to the next change of the model."""
        model, scorer, used = self._model, self._scorer, self._used
        block = shingle(self._before, chunk.block)[0]
        size = scorer.trees.shingle_size
        columns = shingle_columns(used, self._inputs.width, size)
        inputs = select_columns(block, columns) if used else block
        features = model.encoder.encode(inputs).features
        unfilled, (values, blanks) = (
            take_rows(features),
            model.encoder.filled(features, None, inputs),
        )
        blanks[: max(size - 1 - model.rows, 0)] = UNSCORED
        if not (
            stop := self._run_length(blanks >= 0, np.any(np.isnan(unfilled), axis=1), every_limit)
        ):
            self._estimate_again()
            return self._next_run(chunk, explain, every_limit)
        run = _Run(unfilled[:stop], values[:stop], blanks[:stop], slice_block(inputs, 0, stop))
        scores, parts = self._learn(run, explain)
        if used:  # A skipped column has no part.
            narrow, parts = parts, np.zeros((len(parts), size * self._inputs.width))
            parts[:, columns], parts[np.isnan(narrow[:, 0])] = narrow, np.nan
        self._before = shingle(self._before, slice_block(chunk.block, 0, stop))[1]
        self._change_trees(before=self._before.take(used, axis=1) if used else self._before)
        self._model = replace(self._model, rows=model.rows + stop)
        if (usable := run.blanks >= 0).any():
            self._revise(run.unfilled[usable], scores[usable])
        has_limit = revisions.is_as_asked(model.threshold, self._settings)
        threshold = model.threshold if has_limit else revisions.pending(scorer.trees)
        wide, complete = chunk._replace(block=block), bool(np.isfinite(run.unfilled).all())
        explained = partial(np.take, parts, axis=0)
        scored = Scored(wide.slice(0, stop), scores, threshold, None, complete, explained)
        return by_column(scored, chunk.slice(0, stop), model.encoder) if size > 1 else scored

    def _learn(self, run: _Run, explain: bool) -> tuple[Floats, Matrix]:
        """The scores and parts, corrected as `Model` corrects them. The trees change in place."""
        model, scorer, usable = self._model, self._scorer, run.blanks >= 0
        rows = pack(matrix_block(run.values[usable]), scorer.scale)[0]
        scores, parts = np.zeros(len(usable)), np.zeros((len(usable) * explain, len(scorer.scale)))
        scores[usable], found = scorer.trees.advance(rows, explain, self._settings.jobs)
        model.calibration.make_comparable(scores, run.blanks)
        if not model.cells.is_idle:
            model.cells.fill(run.inputs, surprises := np.empty(len(scores)))
            model.calibration.raise_to_floors(surprises, scores)
        if explain:
            parts[usable] = found
            blame_nonfinite(run.unfilled, run.blanks, scorer.signed_parts, parts)
            parts = model.encoder.parts_by_input(parts)
            model.blame_cells(run.inputs, scores.take, parts)
        return scores, parts

    def _run_length(self, usable: Flags, has_blank: Flags, every_limit: bool) -> int:
        """End after a row that revises the limit, or before a blank that needs a new estimate."""
        scorer, places = self._scorer, np.flatnonzero(usable)
        seen, capacity = scorer.trees.seen, scorer.trees.capacity
        stops, count = [len(usable)], revisions.revision_after(seen, capacity, self._settings)
        while count <= seen + len(places):
            after = revisions.revision_after(count, capacity, self._settings)
            is_last = count == capacity or after > seen + len(places)
            if every_limit or is_last or (scorer.is_opening and count.bit_count() == 1):
                stops.append(int(places[count - seen - 1]) + 1)
                break
            count = after
        stale = places[max(scorer.estimated_at + _ROWS_PER_ESTIMATE - seen, 0) :]
        return min([*stops, *stale[has_blank[stale]][:1].tolist()])

    def _revise(self, rows: Matrix, scores: Floats) -> None:
        """Take note of the rows that the trees have just learned, and of their scores."""
        scorer, settings = self._scorer, self._settings
        seen, capacity = scorer.trees.seen, scorer.trees.capacity
        if len(scorer.opening) + len(rows) == seen <= capacity:
            scorer = replace(scorer, opening=np.concatenate([scorer.opening, rows]))
            self._model = replace(self._model, scorer=scorer)
            if seen == capacity or seen.bit_count() == 1:
                self._model, self._inputs_left = regrown(self._model, self._inputs_left, settings)
                names, left = self._inputs.names, {*self._inputs_left.names}
                if len(left) < len(names):
                    self._used = [place for place, name in enumerate(names) if name in left]
        is_due = seen == revisions.revision_after(seen - 1, capacity, settings)
        # Trees that are still filling give lower scores than they will, so those are not recorded.
        if seen > capacity:
            record = np.append(scorer.trees.record, scores)
            self._change_trees(record=record[-revisions.record_size(settings) :])
        elif is_due:
            self._change_trees(record=self._scorer.trees.score_all_seen(settings.jobs))
        if is_due:
            threshold = revisions.threshold_of(self._scorer.trees, settings)
            self._model = self._model.with_threshold(threshold)

    def _estimate_again(self) -> None:
        """A stream moves on, so blanks are filled with what suits the rows that the trees hold."""
        scorer, trees = self._scorer, self._scorer.trees
        with np.errstate(over="ignore"):
            rows = trees.held_rows(_TREES_PER_ESTIMATE)[:, : trees.width] / scorer.scale
        gaussian = Gaussian.estimate(rows.clip(-LARGEST, LARGEST), False, self._settings.seed)
        encoder = replace(self._model.encoder, gaussian=gaussian)
        scorer = replace(scorer, estimated_at=trees.seen)
        self._model = replace(self._model, encoder=encoder, scorer=scorer)

    def _change_trees(self, **fields: Any) -> None:
        scorer = replace(self._scorer, trees=self._scorer.trees._replace(**fields))
        self._model = replace(self._model, scorer=scorer)


@record
class StreamingModel(Model):
    """What a job scores with when it streams. It learns as it goes, so it is good for one pass."""

    stream: Any = None
    explains: bool = False
    adopt: Any = None  # hands the stream's last model to its detector

    @property
    def warm_up(self) -> int:
        return max(cast(CutScorer, self.scorer).trees.shingle_size - 1 - self.rows, 0)

    def map(
        self, source: Source, jobs: int, work: Callable[[Scored], Result], keep: Sequence[str] = ()
    ) -> Iterator[Result]:
        yield from map(work, self.stream.read(source, keep, self.explains))
        if self.stream.model.rows == self.rows:
            raise FastanomError("The input has no rows to stream.")

    def finish(self) -> Model:
        self.adopt(model := self.stream.model)
        return model
