"""Names of output columns."""

from collections.abc import Sequence


def kept_names(kept: Sequence[str], results: Sequence[str]) -> dict[str, str]:
    """A kept column named like a result gets the prefix `input_`. Case is ignored, as in SQL."""
    reserved = {name.casefold() for name in results}
    taken = reserved | {name.casefold() for name in kept}
    renamed = {}
    for name in kept:
        free = name
        while name.casefold() in reserved and free.casefold() in taken:
            free = f"input_{free}"
        renamed[name] = free
        taken.add(free.casefold())
    return renamed
