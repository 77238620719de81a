"""Which text in a cell stands for a missing value."""

from fastanom.text import MISSING

_FOLDED = frozenset(word.lower() for word in MISSING)


def is_missing(cell: str) -> bool:
    """Whether it is a word such as NA, or a spreadsheet's error such as #DIV/0! or #NAME?."""
    is_error = cell.startswith("#") and cell.endswith(("!", "?")) and cell.isupper()
    return is_error or cell.lower() in _FOLDED
