"""Learn a guide from the gathered rows, and set its limit from their held-out scores."""

import math
from dataclasses import replace

import numpy as np

from fastanom.errors import TooFewRowsError
from fastanom.features.row_codes import ByCode, row_codes
from fastanom.io.blocks import matrix_block, slice_block, take_rows
from fastanom.kernels.arrays import Flags, Floats
from fastanom.methods.guided.gathering import Gathered
from fastanom.methods.guided.likeness import Lesson, fit_likeness
from fastanom.methods.guided.model import Excuses, Floor, Guide, GuidedModel, Terms, with_last
from fastanom.model.fitting import Fitted
from fastanom.model.limit import choose_threshold
from fastanom.model.model import Model
from fastanom.model.protocols import Settings
from fastanom.stats.apart import Gap, apart_limit
from fastanom.stats.thresholds import DEFAULT_ALPHA, empirical

_FEWEST_SAMPLED, _SAMPLED_PER_ANOMALY = 4096, 4  # the sampled rows that the trees learn from
_TREES, _TREES_FOR_EXCUSES = 100, 24
_BALANCE = 0.75  # At 1, the rows with one verdict would together weigh as much as the sampled ones.
_LEAST_CLEARED_WEIGHT = 4
_ORDINARY = 0.95  # This share of the rows is not strange, and needs no excuse.
_SUSPECT = 0.35  # A score so far above the median is flagged, however many rows have one.
_STRANGEST = 0.002  # This share of the ordinary rows is flagged for strangeness alone.
_FLOOR_SLOPE, _MOST_STRANGENESS = 0.1, 710.0
_GAP = Gap(offset=0.25)


def learn_guide(auto: Model, rows: Gathered, settings: Settings) -> Fitted:
    block = matrix_block(np.concatenate(groups := rows[:3]))
    group = np.arange(3).repeat([*map(len, groups)])
    is_anomaly, is_cleared, is_sampled = group == 0, group == 1, group == 2
    codes, features = row_codes(block), auto.encoder.encode(block).features
    # The rows with a verdict may come from another batch, and are scored as new ones.
    own_auto, auto_scores = replace(auto, profile=None, is_own=True), np.empty(block.rows)
    judged = block.rows - len(rows.sampled)
    auto.score_block(slice_block(block, 0, judged), auto_scores[:judged])
    own_auto.score_block(slice_block(block, judged, block.rows), auto_scores[judged:])
    strangeness, width = np.log1p(auto_scores), features.address.size
    sets_limit = is_sampled & np.isfinite(strangeness) & ~np.isin(codes, codes[is_anomaly])
    if not sets_limit.any():
        raise TooFewRowsError("Every row is a known anomaly. Guided needs other rows too.")
    most = max(_FEWEST_SAMPLED, _SAMPLED_PER_ANOMALY * len(rows.anomalies))
    is_taught = is_sampled & (is_sampled.cumsum() <= most)

    def weights(cleared: Flags) -> Floats:
        def boost(group: Flags) -> float:
            return (is_taught.sum() / max(group.sum(), 1)) ** _BALANCE

        return (
            is_taught
            + boost(is_anomaly) * is_anomaly
            + max(boost(cleared), _LEAST_CLEARED_WEIGHT) * cleared
        )

    anomalies, excuses, likeness = None, None, np.zeros(block.rows)
    if is_anomaly.any():
        values, targets = take_rows(with_last(features, strangeness)), 1.0 * is_anomaly[None]
        columns = int(1.5 * math.sqrt(width + 1))
        lesson = Lesson(values, codes, weights(is_cleared), targets, _TREES, columns)
        ((anomalies, likeness),) = fit_likeness(lesson, settings)
    ordinary = float(np.quantile(strangeness[sets_limit], _ORDINARY))
    excess = np.where(is_cleared & np.isfinite(strangeness), strangeness - ordinary, 0).clip(0)
    if excess.any():
        # With every column to choose from, the trees cut those that made the cleared rows strange.
        values, targets = take_rows(features), np.array([np.sign(excess), excess])
        lesson = Lesson(values, codes, weights(excess > 0), targets, _TREES_FOR_EXCUSES, width)
        (first, alike), (second, theirs) = fit_likeness(lesson, settings)
        excuses = Excuses(ordinary, first, second)
        strangeness = excuses.lowered(strangeness, alike, theirs)

    floor = _floor(Terms(likeness[sets_limit], strangeness[sets_limit]), auto)
    held_out = floor.applied(Terms(likeness, strangeness))
    scores = held_out[sets_limit]
    apart = scores >= floor.scores[1]
    threshold = choose_threshold(settings, _GAP, scores, scores, wrong=apart, own_wrong=apart)
    if threshold.rule == "empirical" and not settings.asks_for_rate:
        threshold = threshold._replace(limit=floor.limit, own_limit=floor.limit)

    # A cleared row scores 0, unless an equal one is an anomaly. In the training input, that holds
    # only for the examples: a row that has a label is rated against it, so it is scored held out.
    cleared = np.setdiff1d(np.append(rows.reviewed, codes[is_cleared]), codes[is_anomaly])
    reviewed, seen = np.intersect1d(cleared, rows.reviewed), is_taught | ~is_sampled
    own = ByCode.of(np.append(reviewed, codes[seen]), np.append(0 * reviewed, held_out[seen]))
    counts = {"known_anomalies": len(rows.anomalies), "cleared_rows": rows.cleared_count}
    guide = Guide(anomalies, excuses, floor, ByCode(cleared, 0 * cleared), counts)
    own_model = replace(own_auto, threshold=threshold.for_own_rows())
    return Fitted(
        GuidedModel.of(replace(auto, threshold=threshold), guide),
        GuidedModel.of(own_model, replace(guide, fixed=own)),
    )


def _floor(usual: Terms, auto: Model) -> Floor:
    """Lift the strangest rows above the limit, and those that stand apart among the suspects."""
    suspect = np.median(sums := usual.sum) + _SUSPECT
    sums, strangeness = sums[sums < suspect], usual.strangeness[sums < suspect]
    gap = apart_limit(np.expm1(strangeness), auto.scorer.gap)
    apart = np.log1p(min(gap, auto.threshold.own_apart))
    shares = np.array([0.1, 0.05, DEFAULT_ALPHA, _STRANGEST])
    inner, outer, *bounds = np.quantile(strangeness[strangeness < apart], 1 - shares)
    # A new kind of anomaly may fill the tail. Each halving of the share further in shows where an
    # ordinary tail would have reached.
    strangest = np.clip(outer + (outer - inner) * np.log2(shares[1] / _STRANGEST), *bounds)
    limit = empirical(sums, sums, None).limit
    return Floor(
        np.array([strangest, apart, apart + _MOST_STRANGENESS]),
        np.array([limit, suspect, suspect + _FLOOR_SLOPE * _MOST_STRANGENESS]),
    )
