"""Keeps NumPy's linear algebra on one thread, since its last bits depend on the thread count."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class _Limit:
    """The setting is the whole process's, so the first user lowers it and the last restores it."""

    def __init__(self) -> None:
        import numpy  # noqa: F401  (Only a library that is loaded can be limited.)
        from threadpoolctl import ThreadpoolController

        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._lock, self._users = threading.Lock(), 0
        self._threads: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._threads = [library.get_num_threads() for library in self._libraries]
                for library in self._libraries:
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for library, threads in zip(self._libraries, self._threads, strict=True):
                    library.set_num_threads(threads)


_limits: dict[int, _Limit] = {}  # by process, because a forked child may inherit a held lock


def on_one_blas_thread(function: Function) -> Function:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with _limits.get(process := os.getpid()) or _limits.setdefault(process, _Limit()):
            return function(*arguments, **keywords)

    return cast(Function, call)
