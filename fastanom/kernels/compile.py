"""The decorators that turn Python into machine code.

Numba is imported only when a kernel is in no cache, because that takes longer than most jobs.
"""

import functools
import inspect
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

from fastanom.kernels import cache, loader

Function = TypeVar("Function", bound=Callable[..., Any])

# Plain Numba runs the kernels, without our loader and its cache. The results are the same.
STOCK_NUMBA = os.environ.get("FASTANOM_STOCK_NUMBA") == "1"

_log = logging.getLogger(__name__)
_lock = threading.Lock()
# A fork waits for a compilation to end, or the child would inherit locks that nobody releases.
# `logging` is imported first, so that its own hook runs later and cannot block the compiler.
if os.name == "posix":
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Kernel:
    """A kernel's Python source, and its way to object code."""

    def __init__(self, function: Callable[..., Any], lean: bool) -> None:
        self.function, self.lean = function, lean
        self.name = f"{function.__module__.removeprefix('fastanom.kernels.')}.{function.__name__}"
        # The source is read now, since an upgrade may replace it while this process runs.
        self.entry = cache.entry_for(self.name, function.__module__)

    def compile(self) -> bytes:
        """Make the object code in this process, and cache it."""
        _log.info("Compiling %s", self.name)
        code = _codegen().compile_kernel(self.name, self.function, self.lean)
        if self.entry:
            cache.write(self.entry, code)
        return code

    def file(self) -> Path | None:
        return cache.find(self.entry) if self.entry else None

    def code(self) -> bytes:
        """The object code, from the cache if it is there."""
        if self.entry is None:
            return self.compile()
        return cache.read(self.entry) or compiler(self)

    def load(self) -> Callable[..., Any]:
        if STOCK_NUMBA:  # Numba's dispatcher would refuse a writable array in a read-only field.
            return _jit().compiled(self.function, nogil=True).entry_point
        return loader.load(self.code())


# The package's kernels whose modules have been imported, by name.
KERNELS: dict[str, Kernel] = {}
# The command line puts a pool of processes here.
compiler: Callable[[Kernel], bytes] = Kernel.compile


class Deferred:
    """Stands for a Numba function, which is made when a kernel that calls it is compiled."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.resolve = functools.cache(make)


def kernel(function: Function) -> Function:
    """An entry point from Python, compiled on first use and cached on disk. It frees the GIL.

    Its annotations are its one signature: other argument types raise TypeError.
    It returns nothing, a number, or a plain tuple of numbers.
    """
    return _kernel(function, lean=False)


def lean_kernel(function: Function) -> Function:
    """A kernel that makes no array, and so counts no references, in itself or in its helpers.

    That halves the time of code that passes tuples of arrays around in its inner loops.
    """
    return _kernel(function, lean=True)


def helper(function: Function) -> Function:
    """A function that only kernels and other helpers call."""
    return _helper(function, inline=False)


def inline(function: Function) -> Function:
    """A helper that is always inlined, for inner loops."""
    return _helper(function, inline=True)


def nested(kernel: Function) -> Function:
    """A kernel's code, for other kernels to call."""
    return helper(inspect.unwrap(kernel))


def _helper(function: Function, inline: bool) -> Function:
    if STOCK_NUMBA:
        return _jit().dispatcher(function, forceinline=inline)
    return cast(Function, Deferred(lambda: _codegen().helper(function, inline)))


def _kernel(function: Function, lean: bool) -> Function:
    source = Kernel(function, lean)
    if source.entry and not STOCK_NUMBA:
        KERNELS[source.name] = source
    loaded: Callable[..., Any] | None = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal loaded
        if loaded is None:
            with _lock:
                loaded = loaded or source.load()
        return loaded(*arguments)

    return cast(Function, call)


def _jit() -> ModuleType:
    from fastanom.kernels import jit

    return jit


def _codegen() -> ModuleType:
    from fastanom.kernels import codegen

    return codegen
