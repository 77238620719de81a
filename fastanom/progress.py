"""Progress goes to a callback that the caller sets. The library itself prints nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Callback = Callable[[str, int, int | None], None]

_callback: ContextVar[Callback | None] = ContextVar("fastanom_progress", default=None)


@contextmanager
def on_progress(callback: Callback | None) -> Iterator[None]:
    """Call `callback(stage, done, total)` as work advances inside the `with` block.

    It runs on the thread that entered the block. `total` is None where it is not known.
    """
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def report(stage: str, done: int, total: int | None) -> None:
    if callback := _callback.get():
        callback(stage, done, total)
