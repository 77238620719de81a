"""The errors that a user can cause, and the checks that many callers share."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from numbers import Integral, Real
from typing import Any


class FastanomError(ValueError):
    """Base of every error that a user can cause. Its message names the cause and the remedy."""


class NotFittedError(FastanomError, AttributeError):
    """A model was used before it was fitted."""


class TooFewRowsError(FastanomError):
    """The rows so far cannot support the fit, though more rows could."""


class AmbiguousDatesError(FastanomError):
    """A column's dates fit more than one order of day, month and year."""


class CheckFailed(FastanomError):
    """A job failed one of the checks in `fail_on`, after it had written all its files.

    Parameters:
        message: Which checks failed.
        summary: The summary that the job would have returned.

    Example:
        >>> try:
        ...     fa.score([50] * 30 + [9000], detector=fa.ZScore(), fail_on=["flagged>0"])
        ... except fa.CheckFailed as failure:
        ...     print(failure.summary.flagged)
        1
    """

    def __init__(self, message: str, summary: Any = None) -> None:
        super().__init__(message)
        self.summary = summary


def listing(names: Collection[Any], most: int = 8) -> str:
    """Quote the first few names, for a message."""
    shown = ", ".join(repr(name) for name in islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def unknown(what: str, name: Any, known: Iterable[str]) -> FastanomError:
    """The error for a name that is not among the known ones, with the nearest suggested."""
    by_folded = {option.casefold(): option for option in known}
    close = get_close_matches(str(name).casefold(), by_folded, n=1)
    hint = f" Did you mean {by_folded[close[0]]!r}?" if close else ""
    choices = listing(by_folded.values(), most=12)
    return FastanomError(f"There is no {what} {name!r}.{hint} Choose from {choices}.")


def check_choice(what: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise unknown(what, value, choices)
    return value


def check_flag(name: str, value: Any) -> bool:
    if type(value).__name__ != "bool":  # NumPy's has that name too.
        raise FastanomError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def check_integer(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise FastanomError(
            f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}."
        )
    return int(value)


def check_number(name: str, value: Any, low: float, high: float, *, closed: bool = False) -> float:
    """A real number between `low` and `high`, which themselves count only if `closed`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if low < number < high or (closed and number in (low, high)):
            return number
    span = f"from {low:g} to {high:g}" if closed else f"above {low:g} and below {high:g}"
    raise FastanomError(f"{name} must be a number {span}, not {value!r}.")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional library into a message that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise FastanomError(
            f"This needs {error.name}, which comes with fastanom's {extra!r} extra. "
            f'In a clone of fastanom, run: pip install ".[{extra}]"'
        ) from error
