"""`Guided`'s score, which joins the likeness to known anomalies and `Auto`'s score."""

from dataclasses import field, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastanom.features.row_codes import ByCode, row_codes
from fastanom.io.blocks import matrix_block, take_rows, with_columns
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.tiles import Block
from fastanom.methods.guided.likeness import Likeness
from fastanom.model.model import Explain, Model
from fastanom.records import record

STRANGENESS_WEIGHT = 0.1
# Maps a likeness to the share of the excess that is excused. A close match gets over 100%.
_EXCUSED = [0, 0.4], [0, 1.2]


class Terms(NamedTuple):
    """The two terms of the scores of some rows."""

    likeness: Floats  # to the known anomalies, from 0 to 1
    strangeness: Floats  # log(1 + Auto's score), less the part that cleared rows account for

    @property
    def sum(self) -> Floats:
        return self.likeness + STRANGENESS_WEIGHT * self.strangeness


class Floor(NamedTuple):
    """A least score, piecewise linear in strangeness, so that new kinds of anomaly show."""

    strangeness: Floats
    scores: Floats

    @property
    def limit(self) -> float:
        """The default limit. The floor lifts every row that it applies to above this."""
        return float(self.scores[0])

    def applied(self, terms: Terms) -> Floats:
        return np.maximum(terms.sum, np.interp(terms.strangeness, *self, left=0))


class Excuses(NamedTuple):
    """Lowers the strange rows that are like cleared ones, unless they are far stranger still."""

    ordinary: float  # Strangeness above this is a row's excess.
    likeness: Likeness  # to the cleared rows that have an excess
    excess: Likeness  # the same, times that excess

    def lowered(self, strangeness: Floats, likeness: Floats, excess: Floats) -> Floats:
        """A row is excused its excess, but only as much as the cleared rows like it had."""
        excused = np.clip(strangeness - self.ordinary, 0, excess / np.fmax(likeness, 1e-9))
        return np.maximum(strangeness - np.interp(likeness, *_EXCUSED) * excused, 0)

    def applied(self, features: Block, strangeness: Floats) -> Floats:
        rows, out = np.flatnonzero(strangeness > self.ordinary), strangeness.copy()
        block = matrix_block(take_rows(features, rows))
        out[rows] = self.lowered(
            out[rows], self.likeness.predict(block), self.excess.predict(block)
        )
        return out


@record
class Guide:
    """All that was learned from the verdicts."""

    anomalies: Likeness | None  # on the features, and then the log of Auto's score
    excuses: Excuses | None
    floor: Floor
    fixed: ByCode  # the scores of rows that the fit has seen
    counts: dict[str, int]  # of the verdicts

    def terms(self, features: Block, auto_scores: Floats) -> Terms:
        strangeness, likeness = np.log1p(auto_scores), np.zeros(features.rows)
        if self.anomalies:
            likeness = self.anomalies.predict(with_last(features, strangeness))
        if self.excuses:
            strangeness = self.excuses.applied(features, strangeness)
        return Terms(likeness, strangeness)

    def check(self, width: int) -> None:
        if self.anomalies:
            self.anomalies.check(width + 1)
        if self.excuses:
            self.excuses.likeness.check(width)
            self.excuses.excess.check(width)
        expect(len(self.floor.strangeness) == len(self.floor.scores) > 0, "its floor is misshapen")
        self.fixed.check()


@record
class GuidedModel(Model):
    """A model of `Auto`, whose scores a guide then changes."""

    guide: Guide = field(kw_only=True)

    @classmethod
    def of(cls, auto: Model, guide: Guide) -> Self:
        return cls(**_model_fields(auto), guide=guide)

    def details(self) -> dict[str, Any]:
        return super().details() | self.guide.counts

    def cleared(self, block: Block) -> Flags:
        self.guide.fixed.replaced(row_codes(block), scores := np.ones(block.rows))
        return scores == 0

    def score_block(self, block: Block, out: Floats) -> tuple[Integers | None, bool]:
        found, guide = self._auto.score_block(block, out), self.guide
        out[:] = guide.floor.applied(guide.terms(self.encoder.encode(block).features, out))
        if len(guide.fixed.codes):
            guide.fixed.replaced(row_codes(block), out)
        return found

    def parts(self, block: Block, explain: Explain | None, out: Matrix) -> None:
        """Share out the likeness by the trees' credits, and the rest of the score as Auto does."""
        self._auto.parts(block, explain, out)
        features, auto_scores, terms = self._terms(block)
        rows, scores = np.isfinite(auto_scores), self.guide.floor.applied(terms)
        shares = _shares(out[rows])
        out[rows] = scores[rows, None] * shares
        if anomalies := self.guide.anomalies:
            # The last credit is for Auto's score. Where the floor set the score, trees earn none.
            credits = _shares(anomalies.credits(with_last(features, np.log1p(auto_scores))))
            earned = self.encoder.parts_by_input(credits[rows, :-1])
            earned *= np.where(scores == terms.sum, terms.likeness, 0)[rows, None]
            out[rows] += earned - earned.sum(axis=1, keepdims=True) * shares

    def is_like_anomalies(self, block: Block) -> Flags:
        terms = self._terms(block)[2]
        return terms.likeness > self.guide.floor.applied(terms) / 2

    def _terms(self, block: Block) -> tuple[Block, Floats, Terms]:
        """The features, Auto's scores, and what the guide makes of them."""
        self._auto.score_block(block, scores := np.empty(block.rows))
        features = self.encoder.encode(block).features
        return features, scores, self.guide.terms(features, scores)

    @cached_property
    def _auto(self) -> Model:
        return Model(**_model_fields(self))


def with_last(block: Block, column: Floats) -> Block:
    return with_columns(block, {block.address.size: column})


def _model_fields(model: Model) -> dict[str, Any]:
    return {own.name: getattr(model, own.name) for own in fields(Model)}


def _shares(parts: Matrix) -> Matrix:
    parts = parts.clip(0, 1e300)
    return parts / np.fmax(parts.sum(axis=1, keepdims=True), 1e-300)
