"""Compiles kernels on several cores. Numba compiles on one thread, so this takes processes."""

import os
import pickle
import pkgutil
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

import fastanom.kernels
from fastanom.kernels import cache
from fastanom.kernels.compile import KERNELS, Kernel

_MOST_WORKERS = 15  # Each takes about 200 MB, and more would only repeat the shared helpers.


def all_kernels() -> list[Kernel]:
    for module in pkgutil.walk_packages(fastanom.kernels.__path__, "fastanom.kernels."):
        import_module(module.name)
    return list(KERNELS.values())


class CompilerPool:
    """Compiles what the caller asks for, while workers compile what it is likely to ask for next.

    That is every kernel that has been imported. The caller is one of the `jobs`.
    """

    def __init__(self, jobs: int) -> None:
        self._size = min(jobs - 1, _MOST_WORKERS)
        self._threads = ThreadPoolExecutor(max(self._size, 1))
        self._workers: dict[int, subprocess.Popen[bytes]] = {}
        self._futures: dict[str, Future[bytes | None]] = {}
        self._lock, self._closed = threading.Lock(), False

    def compile(self, kernel: Kernel) -> bytes:
        future = self._futures.get(kernel.name)
        for other in list(KERNELS.values()) if self._size else ():
            if other is not kernel and other.name not in self._futures:
                self._futures[other.name] = self._threads.submit(self._delegate, other)
        if future and not future.cancel() and (code := future.result()):
            return code
        return kernel.compile()  # If a worker failed, the cause shows here.

    def close(self) -> None:
        """Stop the workers without waiting for kernels that nobody has asked for."""
        with self._lock:
            self._closed = True
        for worker in self._workers.values():
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers.values():
            with suppress(BrokenPipeError), worker:  # This closes its pipes and reaps it.
                pass

    def _delegate(self, kernel: Kernel) -> bytes | None:
        assert kernel.entry
        if code := cache.read(kernel.entry):
            return code
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            with self._lock:
                if self._closed:
                    return None
                thread = threading.get_ident()
                worker = self._workers[thread] = self._workers.get(thread) or _start_worker()
            assert worker.stdin and worker.stdout
            worker.stdin.write(f"{kernel.function.__module__} {kernel.name}\n".encode())
            worker.stdin.flush()
            code = pickle.load(worker.stdout)
            cache.write(kernel.entry, code)  # A worker may be killed, so it writes no file.
            return code
        return None


def _start_worker() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _serve() -> None:
    """Answer each line that names a kernel with its object code."""
    from fastanom.kernels.codegen import compile_kernel

    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    for line in sys.stdin:
        module, name = line.split()
        import_module(module)
        pickle.dump(compile_kernel(name, KERNELS[name].function, KERNELS[name].lean), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
