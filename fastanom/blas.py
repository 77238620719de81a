"""Keeps NumPy's linear algebra on one thread, since its last bits depend on the thread count."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Limit:
    """The setting is the whole process's, so the first user lowers it and the last restores it."""

    def __init__(self) -> None:
        import numpy  # noqa: F401  (Only a library that is loaded can be limited.)
        from threadpoolctl import ThreadpoolController

        self._blas = ThreadpoolController().select(user_api="blas")
        self._lock, self._users = threading.Lock(), 0
        self._lowered: Any = None

    def enter(self) -> None:
        with self._lock:
            if not self._users:
                self._lowered = self._blas.limit(limits=1)
            self._users += 1

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._lowered.restore_original_limits()


_limits: dict[int, _Limit] = {}  # by process, because a forked child may inherit a held lock


@contextmanager
def one_blas_thread() -> Iterator[None]:
    limit = _limits.get(os.getpid()) or _limits.setdefault(os.getpid(), _Limit())
    limit.enter()
    try:
        yield
    finally:
        limit.leave()
