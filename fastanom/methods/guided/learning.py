"""Learn a guide from the gathered rows, and set its limit from their held-out scores."""

import math
from dataclasses import replace

import numpy as np

from fastanom.errors import TooFewRowsError
from fastanom.features.row_codes import ByCode, row_codes
from fastanom.io.blocks import matrix_block, slice_block, take_rows
from fastanom.kernels.arrays import Flags, Floats
from fastanom.methods.guided.gathering import Gathered
from fastanom.methods.guided.likeness import Lesson, Likeness, fit_likeness
from fastanom.methods.guided.model import (
    STRANGENESS_WEIGHT,
    Excuses,
    Floor,
    Guide,
    GuidedModel,
    Terms,
    with_last,
)
from fastanom.model.fitting import Fitted
from fastanom.model.limit import choose_threshold
from fastanom.model.model import Model
from fastanom.model.protocols import Settings
from fastanom.stats.apart import apart_limit
from fastanom.stats.thresholds import DEFAULT_ALPHA, empirical

_FEWEST_TAUGHT = 4096  # The trees learn from this many sampled rows, or one for each anomaly.
_TREES, _TREES_FOR_EXCUSES = 100, 24
_BALANCE = 0.75  # At 1, the rows with one verdict would together weigh as much as the sampled ones.
_ORDINARY = 0.95  # This share of the rows is not strange, and needs no excuse.
_SUSPECT = 0.35  # A score this far above the median is flagged, however many rows reach it.
_STRANGEST = 0.005  # This share of the ordinary rows is flagged for strangeness alone.
_MOST_STRANGENESS = 710.0  # the log of the largest float


class _Rows:
    """The gathered rows in one block, with what `Auto` makes of them."""

    def __init__(self, auto: Model, gathered: Gathered) -> None:
        block = matrix_block(np.concatenate(groups := gathered[:3]))
        group = np.arange(3).repeat([*map(len, groups)])
        self.is_anomaly, self.is_cleared, is_sampled = group == 0, group == 1, group == 2
        self.codes, self.features = row_codes(block), auto.encoder.encode(block).features
        # The rows with a verdict may come from another batch, so they are scored as new ones.
        judged, scores = block.rows - len(gathered.sampled), np.empty(block.rows)
        auto.score_block(slice_block(block, 0, judged), scores[:judged])
        own = replace(auto, is_own=True)
        own.score_block(slice_block(block, judged, block.rows), scores[judged:])
        self.strangeness = np.log1p(scores)
        self.sets_limit = is_sampled & np.isfinite(scores)
        taught = max(_FEWEST_TAUGHT, len(gathered.anomalies))
        self.is_taught = is_sampled & (is_sampled.cumsum() <= taught)
        if not self.sets_limit.any():
            raise TooFewRowsError("Every row is a known anomaly. Guided needs other rows too.")

    def learn_likeness(self, settings: Settings) -> tuple[Likeness | None, Floats]:
        """Also returns each row's held-out likeness to the known anomalies."""
        if not self.is_anomaly.any():
            return None, np.zeros(self.features.rows)
        values = take_rows(with_last(self.features, self.strangeness))
        weights, targets = self._weights(self.is_cleared), 1.0 * self.is_anomaly[None]
        columns = int(1.5 * math.sqrt(values.shape[1]))
        lesson = Lesson(values, self.codes, weights, targets, _TREES, columns)
        return next(fit_likeness(lesson, settings))

    def learn_excuses(self, settings: Settings) -> tuple[Excuses | None, Floats]:
        """Also returns each row's strangeness, less its held-out excuse."""
        strangeness = self.strangeness
        ordinary = float(np.quantile(strangeness[self.sets_limit], _ORDINARY))
        marked = self.is_cleared & np.isfinite(strangeness) & (strangeness > ordinary)
        if not marked.any():
            return None, strangeness
        values, weights = take_rows(self.features), self._weights(marked)
        targets = np.array([marked, np.where(marked, strangeness - ordinary, 0)])
        # With every column to choose from, the trees cut those that made the cleared rows strange.
        lesson = Lesson(values, self.codes, weights, targets, _TREES_FOR_EXCUSES, values.shape[1])
        forests, held_out = zip(*fit_likeness(lesson, settings), strict=True)
        return (excuses := Excuses(ordinary, *forests)), excuses.lowered(strangeness, *held_out)

    def _weights(self, cleared: Flags) -> Floats:
        """A sampled row that is taught weighs 1. The rarer a verdict, the more its rows weigh."""
        groups = self.is_taught, self.is_anomaly, cleared
        boosts = [(self.is_taught.sum() / max(group.sum(), 1)) ** _BALANCE for group in groups]
        return np.select(groups, boosts)


def learn_guide(auto: Model, gathered: Gathered, settings: Settings) -> Fitted:
    rows = _Rows(auto, gathered)
    anomalies, likeness = rows.learn_likeness(settings)
    excuses, strangeness = rows.learn_excuses(settings)
    codes, sets_limit = rows.codes, rows.sets_limit
    floor = _floor(Terms(likeness[sets_limit], strangeness[sets_limit]), auto)
    held_out = floor.applied(Terms(likeness, strangeness))
    scores = held_out[sets_limit]
    apart = scores >= floor.scores[1]
    threshold = choose_threshold(
        settings, auto.scorer.gap, scores, scores, wrong=apart, own_wrong=apart
    )
    if threshold.rule == "empirical" and not settings.asks_for_rate:
        threshold = threshold._replace(limit=floor.limit, own_limit=floor.limit)

    # A cleared row scores 0, unless an equal row is a known anomaly. A labelled row of the training
    # input gets its held-out score instead, since that score will be rated against the label.
    reviewed = np.setdiff1d(gathered.reviewed, codes[rows.is_anomaly])
    cleared = np.union1d(reviewed, np.setdiff1d(codes[rows.is_cleared], codes[rows.is_anomaly]))
    seen = rows.is_taught | rows.is_anomaly | rows.is_cleared
    own = ByCode.of(np.append(reviewed, codes[seen]), np.append(0 * reviewed, held_out[seen]))
    counts = {"known_anomalies": len(gathered.anomalies), "cleared_rows": gathered.cleared_count}
    guide = Guide(anomalies, excuses, floor, ByCode(cleared, 0 * cleared), counts)
    own_model = replace(auto, threshold=threshold.for_own_rows(), profile=None, is_own=True)
    return Fitted(
        GuidedModel.of(replace(auto, threshold=threshold), guide),
        GuidedModel.of(own_model, replace(guide, fixed=own)),
    )


def _floor(usual: Terms, auto: Model) -> Floor:
    """Make a floor that flags the strangest rows, and makes suspects of those far apart."""
    suspect = np.median(sums := usual.sum) + _SUSPECT
    sums, strangeness = sums[sums < suspect], usual.strangeness[sums < suspect]
    gap = apart_limit(np.expm1(strangeness), auto.scorer.gap)
    apart = np.log1p(min(gap, auto.threshold.own_apart))
    apart = max(apart, np.nextafter(np.median(strangeness), np.inf))  # Most rows are never apart.
    shares = np.array([0.1, 0.05, DEFAULT_ALPHA, _STRANGEST])
    inner, outer, *bounds = np.quantile(strangeness[strangeness < apart], 1 - shares)
    # A new kind of anomaly may fill the tail and raise its quantiles. So extrapolate from the 90%
    # and 95% quantiles, by the same step for each halving of the share.
    strangest = np.clip(outer + (outer - inner) * np.log2(shares[1] / _STRANGEST), *bounds)
    limit = empirical(sums, sums, None).limit
    return Floor(
        np.array([strangest, apart, apart + _MOST_STRANGENESS]),
        np.array([limit, suspect, suspect + STRANGENESS_WEIGHT * _MOST_STRANGENESS]),
    )
