"""The cause of each flagged row: the column of its first reason, and what is wrong there."""

from typing import NamedTuple

import numpy as np

from fastanom.features.categories import RARE, Category
from fastanom.features.inputs import NUMBER
from fastanom.job.reasons.evidence import Evidence
from fastanom.job.reasons.expected import Expectations
from fastanom.job.reasons.explainer import Explainer
from fastanom.kernels.arrays import Integers

# Each completes "The column is ...". The first few are measured against the row's group.
KINDS = ("high", "low", "negative", "zero", "blank", "infinite", "new", "rare", "unusual")
HIGH, LOW, NEGATIVE, ZERO, BLANK, INFINITE, NEW, RARE_LEVEL, UNUSUAL = range(len(KINDS))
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
    is_number = (np.array(encoder.inputs.kinds) == NUMBER)[columns]
    low, high = expectations.usual(columns)
    is_low = values < low
    if (inside := np.flatnonzero(is_number & ~is_low & (values <= high))).size:
        rest = Expectations(explainer.model, evidence.values[inside])
        is_low[inside] = values[inside] < rest.numbers(columns[inside])
    kinds = np.where(is_number, np.where(is_low, LOW, HIGH), UNUSUAL)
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
    kinds[np.isinf(values)], kinds[np.isnan(values)] = INFINITE, BLANK
    return Causes(columns, kinds)
