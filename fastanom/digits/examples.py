"""Read the numbers that `train` learns from, draw random ones like them, and hold some out."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom.digits.values import NumberColumn
from fastanom.errors import FastanomError, TooFewRowsError, listing
from fastanom.io.column import number_groups
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Flags, Integers
from fastanom.kernels.digits.spelling import Digits

HELD_OUT = 0.2
_NO_GROUP = -1


class Examples(NamedTuple):
    digits: Digits  # of all rows
    usable: Flags  # the rows with a number and a label, which the other fields describe
    labels: NDArray[Any] | None
    groups: Integers


def read_examples(numbers: NumberColumn, names: dict[str, str], width: int | None) -> Examples:
    """Read all the numbers into memory. `names` may give the columns "label" and "group"."""
    keep = [numbers.name, *names.values()]
    if len(set(keep)) < len(keep):
        raise FastanomError("The numbers, the labels and the groups must be different columns.")
    chunks = list(Rows(numbers.source, [], numbers.jobs).map(lambda c: c.kept, "Reading", keep))
    if not chunks:
        raise TooFewRowsError("The input has no rows.")
    whole = {name: pa.concat_arrays([chunk[name] for chunk in chunks]) for name in keep}
    extracted = numbers.extract(whole[numbers.name], 0)
    digits = extracted.spelled(width)
    usable, labels = extracted.present(np.diff(digits.offsets)), None
    if not usable.any():
        raise TooFewRowsError(f"Column {numbers.name!r} holds no numbers.")
    if "label" in names:
        classes, places = _number_known(whole[names["label"]])
        usable &= places != _NO_GROUP
        present, places = np.unique(places[usable], return_inverse=True)
        classes = [classes[place] for place in present]
        if len(classes) != 2:
            raise FastanomError(
                f"The labels must have two classes, not {len(classes):,} ({listing(classes)}). "
                "For people's numbers alone, leave the labels out."
            )
        labels = np.array(classes)[places]
    groups = np.full(len(usable), _NO_GROUP)
    if "group" in names:
        _, groups = _number_known(whole[names["group"]])
    return Examples(digits, usable, labels, groups[usable])


def random_twins(digits: Digits, usable: Flags, rng: np.random.Generator) -> Digits:
    """Uniform digits from the same alphabet, in numbers of the same lengths and decimal places.

    No integer begins with 0, and no float's fraction ends with it. A twin that did so would give
    itself away, so where the numbers never have a 0 at one end, neither do the twins.
    """
    values, offsets, exponents = digits
    lengths = np.diff(offsets)
    used = values[offsets[0] : offsets[-1]][np.repeat(usable, lengths)]
    alphabet = np.flatnonzero(np.bincount(used)).astype(np.uint8)
    twins = rng.choice(alphabet, len(values))
    for ends in (offsets[:-1], offsets[1:] - 1):
        for alike in (exponents == 0, exponents != 0):
            places = ends[usable & alike & (lengths > 1)]
            if values[places].all():
                twins[places] = rng.choice(alphabet[alphabet > 0], len(places))
    return digits._replace(values=twins)


def hold_out(in_first_class: Flags, groups: Integers, rng: np.random.Generator) -> Flags:
    """Choose a fifth of each class's groups. A row without a group is a group of its own."""
    classes = [rows for rows in (in_first_class, ~in_first_class) if rows.any()]
    alone = groups == _NO_GROUP
    single_groups = [rows for rows in classes if np.ptp(groups[rows]) == 0]
    # A class that is all one group, such as "the computer" beside many people, is split by row.
    if len(single_groups) < len(classes):
        for rows in single_groups:
            alone |= rows & ~np.isin(groups, groups[~rows])
    units = np.where(alone, groups.max() + 1 + np.arange(len(groups)), groups)
    first, second = (np.bincount(units, rows) > 0 for rows in (in_first_class, ~in_first_class))
    chosen = np.zeros(len(first), np.bool_)
    for kind in (first & second, first & ~second, second & ~first):
        if len(candidates := np.flatnonzero(kind)) > 1:
            count = max(round(HELD_OUT * len(candidates)), 1)
            chosen[rng.choice(candidates, count, replace=False)] = True
    held = chosen[units]
    if not all(held[rows].any() for rows in classes):
        raise TooFewRowsError(
            "Too few numbers or groups to hold some out. Give at least two of each class."
        )
    return held


def _number_known(array: pa.Array) -> tuple[list[Any], Integers]:
    """The distinct entries, and each row's place among them, or _NO_GROUP if it is missing."""
    distinct, places = number_groups(array)
    entries = distinct.to_pylist()
    missing = np.array([entry in (None, "") for entry in entries])
    return entries, np.where(missing[places], _NO_GROUP, places)
