"""The cause of each flagged row: the column of its first reason, and what is wrong there."""

from typing import NamedTuple

import numpy as np

from fastanom.features.categories import RARE, Category
from fastanom.features.inputs import TIME
from fastanom.kernels.arrays import Integers
from fastanom.model.reasons.evidence import Evidence
from fastanom.model.reasons.expected import Expectations
from fastanom.model.reasons.explainer import Explainer

# Each completes "The column is ...". The first few are measured against the row's group.
KINDS: tuple[str, ...] = (
    "high",
    "low",
    "negative",
    "zero",
    "blank",
    "infinite",
    "new",
    "rare",
    "unusual",
)
KINDS += ("misspelt", "early", "late")
HIGH, LOW, NEGATIVE, ZERO, BLANK, INFINITE, NEW, RARE_LEVEL, UNUSUAL = range(9)
MISSPELT, EARLY, LATE = range(9, len(KINDS))
LAST_BY_GROUP = ZERO


class Causes(NamedTuple):
    columns: Integers  # places among the model's inputs
    kinds: Integers  # places in KINDS


def causes_of(explainer: Explainer, evidence: Evidence) -> Causes:
    encoder, each = explainer.model.encoder, np.arange(len(evidence.values))
    columns, _ = next(explainer.ranked(evidence.parts, evidence.values, 1))
    values, expectations = (
        evidence.values[each, columns],
        Expectations(explainer.model, evidence.values),
    )
    is_level = np.array([isinstance(own, Category) for own in encoder.columns])[columns]
    is_time = (np.array(encoder.inputs.kinds) == TIME)[columns]
    is_number, (low, high) = ~(is_level | is_time), expectations.usual(columns)
    is_low, is_high = values < low, values > high
    if (inside := np.flatnonzero(~(is_level | is_low | is_high))).size:
        expected = Expectations(explainer.model, evidence.values[inside]).of(columns[inside]).values
        is_low[inside], is_high[inside] = values[inside] < expected, values[inside] >= expected
    kinds = np.select([is_low, is_high], [LOW, HIGH], UNUSUAL)
    kinds[is_time & is_low], kinds[is_time & is_high] = EARLY, LATE
    kinds[is_number & (values < 0) & (low >= 0)] = NEGATIVE
    kinds[is_number & (values == 0) & (low > 0)] = ZERO
    for category in encoder.transforms:
        if (
            isinstance(category, Category)
            and (at := np.flatnonzero(columns == category.column)).size
        ):
            levels = category.numbers(values[at])
            kinds[at[category.counts.take(levels, mode="clip") < RARE * category.rows]] = RARE_LEVEL
            kinds[at[levels < 0]] = NEW
            kinds[at[category.meant(values[at]) >= 0]] = MISSPELT
    kinds[np.isinf(values)], kinds[np.isnan(values)] = INFINITE, BLANK
    return Causes(columns, kinds)
