"""Sentences for `notes_` that several methods share."""

from collections.abc import Iterable, Sequence

from fastanom.errors import listing


def named(names: Sequence[str], places: Iterable[int]) -> str:
    """List the columns of the features at these places. Pieces of a column have no name."""
    return listing([*dict.fromkeys(names[place] for place in places if names[place])])


def constant_columns(names: Sequence[str], places: Iterable[int]) -> list[str]:
    """One note on the features at these places, or none if there are none."""
    found = named(names, places)
    return [f"Constant in training: {found}. A row with another value is flagged."] if found else []
