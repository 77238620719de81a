"""Progress goes to a callback that the caller sets. The library itself prints nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Callback = Callable[[str, int, int | None], None]

_callback: ContextVar[Callback | None] = ContextVar("fastanom_progress", default=None)


@contextmanager
def on_progress(callback: Callback | None) -> Iterator[None]:
    """Report progress to a function, for the work that is done inside the `with` block.

    Parameters:
        callback: Called as `callback(stage, done, total)` on the thread that entered the block.
            `total` is None where it is not known. Pass None for no reports.

    Example:
        >>> stages = set()
        >>> with fa.on_progress(lambda stage, done, total: stages.add(stage)):
        ...     detector = fa.ZScore().fit([40, 50, 60])
        >>> "Fitting" in stages
        True
    """
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def report(stage: str, done: int, total: int | None) -> None:
    if callback := _callback.get():
        callback(stage, done, total)
