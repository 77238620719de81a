"""Choosing the features: which input columns to skip, and how to transform the others."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastanom.errors import TooFewRowsError, listing
from fastanom.features.categories import MOST_INDICATORS, Category, LevelCounts
from fastanom.features.encoder import Encoder, Transform
from fastanom.features.identifiers import (
    find_identifiers,
    is_shared_key,
    names_a_calendar_part,
    spell_decimals,
    spell_periods,
)
from fastanom.features.inputs import NUMBER, TIME, Inputs
from fastanom.features.skew import choose_log_scales
from fastanom.features.times import Clock
from fastanom.kernels.arrays import Integers, Matrix
from fastanom.stats.sample import Sample

_MOSTLY_NEW = 0.5  # Text whose level is new in more rows than this is a key, or free text.


class Choice(NamedTuple):
    encoder: Encoder  # so far without its Gaussian
    columns: Integers  # the sample's columns that it reads
    skipped: dict[str, str]  # why, for each other input


def choose_features(
    inputs: Inputs, sample: Sample, levels: Mapping[int, LevelCounts], named: bool, prepare: bool
) -> Choice:
    """`named` says that the user chose the columns, so that none may be skipped."""
    values = sample.values[:, : inputs.width]
    blanks = np.isnan(values).sum(axis=0) if sample.has_blanks else np.zeros(len(inputs.names))
    reasons = dict.fromkeys(np.flatnonzero(blanks == len(values)).tolist(), "no values")
    transforms: dict[int, Transform] = {
        **{at: Category.of(at, counts) for at, counts in levels.items() if at not in reasons},
        **{at: Clock.of(at, values[:, at]) for at in inputs.places_of(TIME) if at not in reasons},
    }
    reasons |= {at: "too short a time" for at, found in transforms.items() if not found.width}
    if reasons and (named or len(reasons) == len(inputs.names)):
        raise _nothing_to_fit([inputs.names[at] for at in reasons], {*reasons.values()})
    if not named:
        judged = _unwanted(inputs, values, sample.positions, transforms) | reasons
        reasons = judged if len(judged) < len(inputs.names) else reasons  # Something must be left.
    places = [at for at in range(len(inputs.names)) if at not in reasons]
    if prepare:
        numbers = [at for at in places if inputs.kinds[at] == NUMBER]
        transforms |= {scale.column: scale for scale in choose_log_scales(values, numbers)}
    kept = [
        replace(transforms[at], column=new) for new, at in enumerate(places) if at in transforms
    ]
    chances = (blanks[places] + 1) / (len(values) + 1) if prepare else np.empty(0)
    encoder = replace(Encoder.plain(inputs.select(places)), transforms=kept, blank_chances=chances)
    skipped = {inputs.names[at]: reasons[at] for at in sorted(reasons)}
    return Choice(encoder, np.array(places, np.int64), skipped)


def _unwanted(
    inputs: Inputs, values: Matrix, positions: Integers, transforms: Mapping[int, Transform]
) -> dict[int, str]:
    """Why to skip the columns that name rows and do not describe them."""
    found = find_identifiers(inputs.names, values, positions)
    reasons = {at: why for at, why in found.items() if inputs.kinds[at] == NUMBER}
    for at, transform in transforms.items():
        if isinstance(transform, Category):
            name, levels = inputs.names[at], len(transform.codes)
            if levels > MOST_INDICATORS and spell_decimals(transform.names):
                reasons[at] = "numbers stored as text"
            elif transform.new_share > _MOSTLY_NEW:
                reasons[at] = "free text or unique key"
            elif names_a_calendar_part(name) or spell_periods(transform.names):
                reasons[at] = "calendar part"
            elif levels > 1 and is_shared_key(
                name, values[:, at], levels > MOST_INDICATORS, transform.rows / levels
            ):
                reasons[at] = "identifier"
    return reasons


def _nothing_to_fit(names: list[str], reasons: set[str]) -> TooFewRowsError:
    if "no values" in reasons:
        return TooFewRowsError(
            f"Every value is missing or infinite in {listing(names)}, so there is nothing to fit. "
            "Leave out the columns that are empty."
        )
    return TooFewRowsError(
        f"The times in {listing(names)} span under two days, or are dates that span under two "
        "weeks, so they show no daily or weekly pattern. Leave them out."
    )
