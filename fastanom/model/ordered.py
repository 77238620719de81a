"""Scorers that judge a row by the rows before it, and the model that reads its input in order."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastanom.io.source import Source
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.model.model import Explain, Model, Result, Scored
from fastanom.model.protocols import BaseScorer
from fastanom.records import record
from fastanom.threads import ordered_map


class OrderedScorer(BaseScorer):
    """A scorer that makes its own pass over the input, and carries state from chunk to chunk."""

    @abstractmethod
    def follow(
        self, model: Model, source: Source, jobs: int, keep: Sequence[str], explain: bool
    ) -> Iterator[Scored]:
        """Yield the scored chunks in input order. Without `explain`, nobody asks for parts."""


@record
class OrderedModel(Model):
    scorer: Any  # an `OrderedScorer`

    def map(
        self, source: Source, jobs: int, work: Callable[[Scored], Result], keep: Sequence[str] = ()
    ) -> Iterator[Result]:
        return ordered_map(work, self.scorer.follow(self, source, jobs, keep, True), jobs)

    def scores(self, source: Source, jobs: int) -> Floats:
        chunks = self.scorer.follow(self, source, jobs, (), False)
        return np.concatenate([scored.scores for scored in chunks])

    def explain(self, source: Source, jobs: int, explain: Explain | None = None) -> Matrix:
        def parts(scored: Scored) -> Matrix:
            return scored.parts(np.arange(len(scored.scores)))

        return np.concatenate([*self.map(source, jobs, parts)])
