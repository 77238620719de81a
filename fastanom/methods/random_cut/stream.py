"""A random cut forest while it streams: its shingles, its learning and its limit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import cast

import numpy as np

from fastanom import progress
from fastanom.errors import FastanomError, TooFewRowsError
from fastanom.features.encoder import Encoder
from fastanom.features.inputs import choose_inputs
from fastanom.features.shingles import no_rows_before, shingle
from fastanom.io.blocks import slice_block
from fastanom.io.source import Chunk, Request, Source
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.methods.random_cut.scorer import CutScorer
from fastanom.methods.random_cut.trees import CutTrees, pack
from fastanom.model.calibration import Calibration
from fastanom.model.limit import choose_threshold
from fastanom.model.model import Model, Scored
from fastanom.model.protocols import Plan, Settings
from fastanom.stats import thresholds
from fastanom.stats.thresholds import DEFAULT_ALPHA, Threshold


def empty_model(
    plan: Plan, source: Source, left_out: Iterable[str], empty_trees: Callable[[Matrix], CutTrees]
) -> Model:
    """The model of a stream that starts without a fit."""
    settings, size = plan.settings, plan.method.shingle_size
    inputs, _ = choose_inputs(source, settings.columns, left_out, settings.prepare, size)
    if settings.prepare or settings.by is not None or inputs.numeric != inputs.names:
        raise FastanomError("Text, times and groups need a fit. Fit on some rows, then stream.")
    trees = empty_trees(no_rows_before(size, len(inputs.names)))
    scorer, threshold = CutScorer(trees, np.ones(inputs.width)), _threshold(trees, settings)
    return Model(Encoder.plain(inputs), scorer, Calibration.none(), threshold, 0, {}, [])


class Stream:
    """The limit is revised at fixed counts of rows, so that nothing depends on the chunks."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self._start, self._settings = model, settings
        self._scorer = cast(CutScorer, model.scorer)
        self._trees, self._threshold, self._rows = self._scorer.trees, model.threshold, model.rows

    @property
    def model(self) -> Model:
        """The model, with all that has been read so far."""
        scorer = replace(self._scorer, trees=self._trees)
        note = (
            f"The stream has too few complete rows so far to set a limit for alpha "
            f"{self._settings.alpha or DEFAULT_ALPHA:g}, so it has flagged infinite values only."
        )
        notes = [] if self._has_limit() else [note]
        return replace(
            self._start, scorer=scorer, threshold=self._threshold, rows=self._rows, notes=notes
        )

    def read(
        self, source: Source, keep: Sequence[str], explain: bool, every_limit: bool = True
    ) -> Iterator[Scored]:
        """Score and learn the rows, in runs of one limit, which lags unless `every_limit`."""
        rows = replace(self._start.encoder.inputs, shingle_size=1).rows(source, self._settings.jobs)
        size = self._trees.task_rows
        size = min(size, max(2**17 // self._trees.width, 16)) if explain else size
        for whole in chain.from_iterable(rows.source.pieces(Request(rows.names, keep, rows.jobs))):
            for chunk in whole.split(size):
                yield from self._feed(chunk, explain, every_limit)
                self._rows += chunk.block.rows
                progress.report("Streaming", self._rows - self._start.rows, source.rows)

    def _feed(self, chunk: Chunk, explain: bool, every_limit: bool) -> Iterator[Scored]:
        block, before = shingle(self._trees.before, chunk.block)
        self._trees, chunk = self._trees._replace(before=before), chunk._replace(block=block)
        features = self._scorer.scaled(self._start.encoder.encode(block).features)
        rows = pack(features, scores := np.empty(block.rows))
        places = np.flatnonzero(scores == 0)
        revisions = self._revisions(len(rows), every_limit)
        pauses = [(count, int(places[count - 1]) + 1) for count in revisions]
        done = start = 0
        for count, stop in [*pauses, (len(rows), block.rows)]:
            if start == stop:
                break
            threshold = self._threshold_for_flags()
            scores[places[done:count]], packed = self._learn(rows[done:count], explain)
            run, own = slice_block(features, start, stop), scores[start:stop]
            parts = self._trees.parts_of_all(run, own, packed) if explain else packed
            explained, is_complete = partial(np.take, parts, axis=0), count - done == stop - start
            yield Scored(chunk.slice(start, stop), own, threshold, None, is_complete, explained)
            done, start = count, stop

    def _learn(self, rows: Matrix, explain: bool) -> tuple[Floats, Matrix]:
        trees, jobs = self._trees, self._settings.jobs
        due = self._revision_after(trees.seen + len(rows) - 1) if len(rows) else None
        scores, parts = trees.advance(rows, explain, jobs)
        # Trees that are still filling give lower scores than they will, so those are not recorded.
        if trees.seen > trees.capacity:
            record = np.append(trees.record, scores)[-self._record_size() :]
        else:
            record = trees.score_all_seen(jobs) if trees.seen == due else trees.record
        self._trees = trees._replace(record=record)
        if trees.seen == due:
            self._threshold = _threshold(self._trees, self._settings)
        return scores, parts

    def _revisions(self, rows: int, every: bool) -> list[int]:
        """After how many of the next rows to revise the limit: `every` time, or as it must be."""
        seen, due = self._trees.seen, []
        count = self._revision_after(seen)
        while count <= seen + rows:
            due.append(count)
            count = self._revision_after(count)
        return [count - seen for count in due if every or count in (self._trees.capacity, due[-1])]

    def _revision_after(self, seen: int) -> int:
        """Revise four times as the rows double, at least 8 times a record, and when trees fill."""
        step = 1 << max(min(seen // 4, self._record_size() // 8).bit_length() - 1, 0)
        due = (seen // step + 1) * step
        return min(due, self._trees.capacity) if seen < self._trees.capacity else due

    def _record_size(self) -> int:
        return thresholds.sample_size(self._settings.alpha, 1)

    def _has_limit(self) -> bool:
        """Whether there have been rows enough for the limit that was asked for."""
        rule, alpha = self._threshold[:2]
        return rule != "pending" and not alpha > (self._settings.alpha or DEFAULT_ALPHA)

    def _threshold_for_flags(self) -> Threshold:
        return self._threshold if self._has_limit() else _pending(self._trees)


def _threshold(trees: CutTrees, settings: Settings) -> Threshold:
    try:
        if len(trees.record) or settings.fixed_limit is not None:
            return choose_threshold(settings, CutScorer.gap, trees.record, trees.record)
    except TooFewRowsError:  # Unlike a fit, a stream may yet bring enough.
        pass
    return _pending(trees)


def _pending(trees: CutTrees) -> Threshold:
    """A limit that no finite row reaches, as none can displace more rows than a tree holds."""
    return thresholds.fixed(trees.capacity + 1.0, trees.record, "pending")
