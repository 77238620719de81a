"""Sentences for `notes_` that several detectors share."""

from collections.abc import Iterable, Sequence

from fastanom.errors import listing


def constant_columns(names: Sequence[str], places: Iterable[int]) -> list[str]:
    """One note on the columns at these places, or none if there are none."""
    found = listing([names[place] for place in places])
    return [f"Constant in training: {found}. A row with another value is flagged."] if found else []
