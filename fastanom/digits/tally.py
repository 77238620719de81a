"""How often each digit code occurs in each group. It is sparse, so many small groups are cheap."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.digits.extraction import Binary, Extracted, Scaled
from fastanom.errors import FastanomError
from fastanom.io.column import number_groups
from fastanom.kernels.arrays import Integers
from fastanom.kernels.digits import benford as kernels
from fastanom.kernels.digits.benford import CODES, MISSING, SLOTS, ZERO


class Tally(NamedTuple):
    labels: pa.Array | None  # of the groups; without them, all values are in group 0
    keys: Integers  # group × CODES + code, each once
    counts: Integers
    fractional: bool


EMPTY = Tally(None, np.empty(0, np.int64), np.empty(0, np.int64), False)

# Groups take less room when the pairs that a test does not tell apart share one code.
_SLOTS = np.arange(SLOTS)
_COARSER = {
    "first": np.where(_SLOTS < ZERO, _SLOTS // 10 * 10, _SLOTS),
    "second": np.where(_SLOTS < ZERO, _SLOTS % 10 + 10, _SLOTS),
}


def tally_values(values: Extracted, rows: int, test: str, groups: pa.Array | None) -> Tally:
    codes, last = np.empty(rows, np.uint16), test == "last-two"
    match values.numbers:
        case Scaled(magnitudes, exponent):
            kernels.code_integers(magnitudes, exponent, last, codes)
        case Binary(floats, form):
            (kernels.code_float_ends if last else kernels.code_float_starts)(floats, form, codes)
        case digits:
            kernels.code_digits(digits, last, codes)
    if values.valid is not None:
        codes = np.where(values.valid, codes, np.uint16(MISSING))
    if groups is None:
        counts = np.zeros(CODES, np.int64)
        kernels.count_codes(codes, counts)
        keys = np.flatnonzero(counts)
        return Tally(None, keys, counts[keys], values.fractional)
    labels, places = number_groups(groups)
    if test in _COARSER:
        codes = _COARSER[test].take(codes)
    totals = total_by_key(places * CODES + codes, np.ones(rows, np.int64), len(labels))
    return Tally(labels, *totals, values.fractional)


def add_up(tallies: Iterable[Tally]) -> Tally:
    """Tallies wait until they outweigh the sum so far, so the time is linear in their size."""
    waiting, size = [EMPTY], 0
    for tally in tallies:
        waiting.append(tally)
        size += len(tally.keys)
        if size > 4 * len(waiting[0].keys) + 2**18:
            waiting, size = [_merge(waiting)], 0
    return _merge(waiting)


def total_by_key(keys: Integers, counts: Integers, groups: int) -> tuple[Integers, Integers]:
    """Each key once, with the sum of its counts. It uses up both arrays."""
    size = kernels.total_by_key(keys, counts, groups)
    return keys[:size].copy(), counts[:size].copy()


def _merge(tallies: Sequence[Tally]) -> Tally:
    parts = [tally for tally in tallies if len(tally.keys)]
    if len(parts) < 2:
        return parts[0] if parts else EMPTY
    kinds = {"nothing" if part.labels is None else str(part.labels.type) for part in parts}
    if len(kinds) > 1:
        raise FastanomError(
            f"Cannot merge counts that are grouped by {' and by '.join(sorted(kinds))}. "
            "Give every part groups of the same type."
        )
    labels, keys = None, [part.keys for part in parts]
    if own_labels := [part.labels for part in parts if part.labels is not None]:
        labels, places = number_groups(pa.concat_arrays(own_labels))
        moves = np.split(places, np.cumsum([len(own) for own in own_labels[:-1]]))
        keys = [to[old // CODES] * CODES + old % CODES for old, to in zip(keys, moves, strict=True)]
    counts = np.concatenate([part.counts for part in parts])
    totals = total_by_key(np.concatenate(keys), counts, 1 if labels is None else len(labels))
    return Tally(labels, *totals, any(part.fractional for part in parts))
