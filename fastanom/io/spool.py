"""Temporary files, and what to say when one cannot be written."""

import mmap
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from fastanom.errors import FastanomError


class Spool:
    """A file that threads share. It has no name, so it goes away however the process ends."""

    def __init__(self, what: str, in_memory_bytes: int = 1) -> None:
        self._what, self._lock, self._size = what, threading.Lock(), 0
        self._file = tempfile.SpooledTemporaryFile(in_memory_bytes)  # noqa: SIM115
        self.close = weakref.finalize(self, _discard, self._file)

    def write(self, data: Any, offset: int | None = None) -> int:
        """At the end, unless `offset` is given. Returns where the data begins."""
        with self._lock, spooling(self._what):
            offset = self._file.seek(self._size if offset is None else offset)
            self._size = max(self._size, offset + self._file.write(data))
            self._file.flush()
        return offset

    def read(self, offset: int, out: Any) -> None:
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(out)

    def view(self, offset: int, size: int) -> memoryview:
        """The part is mapped only as long as the result lives, so memory stays bounded."""
        if not size:
            return memoryview(b"")
        skip, file = offset % mmap.ALLOCATIONGRANULARITY, self._file.fileno()
        mapped = mmap.mmap(file, skip + size, access=mmap.ACCESS_READ, offset=offset - skip)
        return memoryview(mapped)[skip:]


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Only a write that has already failed can be pending.
        file.close()


@contextmanager
def spooling(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FastanomError(
            f"Cannot copy {what} to {tempfile.gettempdir()}: {error.strerror or error}. "
            "Set TMPDIR to a folder with more room."
        ) from error
