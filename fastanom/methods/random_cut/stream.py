"""A random cut forest while it streams: its shingles, its learning and its limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastanom.errors import TooFewRowsError
from fastanom.io.blocks import slice_block
from fastanom.io.shingles import shingle
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.methods.random_cut.trees import CutTrees, pack
from fastanom.stats import thresholds
from fastanom.stats.thresholds import DEFAULT_ALPHA, Threshold


class Streamed(NamedTuple):
    chunk: Chunk
    scores: Floats
    limit: float  # set from earlier rows only
    parts: Matrix | None


@dataclass
class Stream:
    """The limit is revised at fixed counts of rows, so that nothing depends on the chunks."""

    model: CutTrees
    threshold: Threshold
    alpha: float | None
    fixed_limit: float | None
    jobs: int

    def feed(self, chunk: Chunk, explain: bool, every_limit: bool) -> Iterator[Streamed]:
        """Results in parts of one limit each. Limits may be stale without `every_limit`."""
        block, before = shingle(self.model.before, chunk.block)
        self.model = self.model._replace(before=before)
        scores = np.empty(block.rows)
        rows = pack(block, scores)
        places = np.flatnonzero(scores == 0)
        pauses = [
            (count, int(places[count - 1]) + 1) for count in self._revisions(len(rows), every_limit)
        ]
        done = start = 0
        for count, stop in [*pauses, (len(rows), block.rows)]:
            if start == stop:
                break
            limit = self._limit_for_flags()
            scores[places[done:count]], packed = self._learn(rows[done:count], explain)
            shingles = slice_block(block, start, stop)
            parts = (
                self.model.parts_by_column(shingles, scores[start:stop], packed)
                if explain
                else None
            )
            yield Streamed(chunk.slice(start, stop), scores[start:stop], limit, parts)
            done, start = count, stop

    def notes(self) -> list[str]:
        if self._resolved():
            return []
        return [
            f"The stream has too few complete rows so far to set a limit for alpha "
            f"{self.alpha or DEFAULT_ALPHA:g}, so it has flagged infinite values only."
        ]

    def _learn(self, rows: Matrix, explain: bool) -> tuple[Floats, Matrix]:
        due = self._revision_after(self.model.seen + len(rows) - 1) if len(rows) else None
        scores, parts = self.model.advance(rows, explain, self.jobs)
        model = self.model
        # Trees that are still filling give lower scores than they will, so those are not recorded.
        if model.seen > model.capacity:
            record = np.append(model.record, scores)[-self._record_size() :]
        else:
            record = model.score_all_seen(self.jobs) if model.seen == due else model.record
        self.model = model._replace(record=record)
        if model.seen == due:
            self.threshold = stream_threshold(self.model, self.alpha, self.fixed_limit)
        return scores, parts

    def _revisions(self, rows: int, every: bool) -> list[int]:
        """After how many of the next rows to revise the limit: `every` time, or as it must be."""
        seen, due = self.model.seen, []
        count = self._revision_after(seen)
        while count <= seen + rows:
            due.append(count)
            count = self._revision_after(count)
        return [count - seen for count in due if every or count in (self.model.capacity, due[-1])]

    def _revision_after(self, seen: int) -> int:
        """Four to each doubling of the rows, then 8 or more to a record; and as the trees fill."""
        step = 1 << max(min(seen // 4, self._record_size() // 8).bit_length() - 1, 0)
        due = (seen // step + 1) * step
        return min(due, self.model.capacity) if seen < self.model.capacity else due

    def _record_size(self) -> int:
        return thresholds.sample_size(self.alpha, 1)

    def _resolved(self) -> bool:
        return self.fixed_limit is not None or self.threshold.alpha <= (self.alpha or DEFAULT_ALPHA)

    def _limit_for_flags(self) -> float:
        return self.threshold.limit if self._resolved() else _beyond_reach(self.model)


def stream_threshold(model: CutTrees, alpha: float | None, fixed_limit: float | None) -> Threshold:
    if fixed_limit is not None:
        return thresholds.fixed(fixed_limit, model.record)
    try:
        return thresholds.empirical(model.record, model.record, alpha)
    except TooFewRowsError:  # Unlike a fit, a stream may yet bring enough.
        return thresholds.fixed(_beyond_reach(model), model.record, "pending")


def _beyond_reach(model: CutTrees) -> float:
    """A row cannot displace more rows than a tree holds."""
    return model.capacity + 1.0
