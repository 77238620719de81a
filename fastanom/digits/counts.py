"""How often each digit code occurs in each group. Only the pairs that occur take memory."""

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


class CodeCounts(NamedTuple):
    labels: pa.Array | None  # of the groups; without them, all values are in group 0
    keys: Integers  # group × CODES + code, each once
    counts: Integers
    fractional: bool


EMPTY = CodeCounts(None, np.empty(0, np.int64), np.empty(0, np.int64), False)

# Groups take less room when the pairs that a test does not tell apart share one code.
_SLOTS = np.arange(SLOTS)
_COARSER = {
    "first": np.where(_SLOTS < ZERO, _SLOTS // 10 * 10, _SLOTS),
    "second": np.where(_SLOTS < ZERO, _SLOTS % 10 + 10, _SLOTS),
}


def count_values(values: Extracted, rows: int, test: str, groups: pa.Array | None) -> CodeCounts:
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
        return CodeCounts(None, keys, counts[keys], values.fractional)
    labels, places = number_groups(groups)
    if test in _COARSER:
        codes = _COARSER[test].take(codes)
    totals = total_by_key(places * CODES + codes, np.ones(rows, np.int64), len(labels))
    return CodeCounts(labels, *totals, values.fractional)


def add_up(batches: Iterable[CodeCounts]) -> CodeCounts:
    """Merge counts. They wait until they outweigh the sum so far, which keeps the time linear."""
    waiting, size = [EMPTY], 0
    for counted in batches:
        waiting.append(counted)
        size += len(counted.keys)
        if size > 4 * len(waiting[0].keys) + 2**18:
            waiting, size = [_merge(waiting)], 0
    return _merge(waiting)


def total_by_key(keys: Integers, counts: Integers, groups: int) -> tuple[Integers, Integers]:
    """Return each key once, with the sum of its counts. This overwrites both arguments."""
    size = kernels.total_by_key(keys, counts, groups)
    return keys[:size].copy(), counts[:size].copy()


def _merge(batches: Sequence[CodeCounts]) -> CodeCounts:
    parts = [counted for counted in batches if len(counted.keys)]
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
    return CodeCounts(labels, *totals, any(part.fractional for part in parts))
