"""The one temporary file for everything that may not fit in memory."""

import mmap
import tempfile
import threading
import weakref
from contextlib import suppress
from typing import IO, Any

import pyarrow as pa

from fastanom.errors import FastanomError


class Spool:
    """A file that threads share. It has no name, so it goes away however the process ends."""

    closed = False  # Arrow asks this of any file that it writes to.

    def __init__(self, what: str, in_memory_bytes: int = 1) -> None:
        self._what, self._lock, self._size = what, threading.Lock(), 0
        self._file = tempfile.SpooledTemporaryFile(in_memory_bytes)  # noqa: SIM115
        self.close = weakref.finalize(self, _discard, self._file)

    def write(self, data: Any, offset: int | None = None) -> int:
        """Write at `offset`, or else at the end, and return where the data begins."""
        try:
            with self._lock:
                offset = self._file.seek(self._size if offset is None else offset)
                self._size = max(self._size, offset + self._file.write(data))
                self._file.flush()
        except OSError as error:
            raise FastanomError(
                f"Cannot copy {self._what} to {tempfile.gettempdir()}: {error.strerror or error}. "
                "Set TMPDIR to a folder with more room."
            ) from error
        return offset

    def read(self, offset: int, out: Any) -> None:
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(out)

    def view(self, offset: int, size: int) -> memoryview:
        """Map some bytes for only as long as the result lives, so that memory stays bounded."""
        if not size:
            return memoryview(b"")
        skip, file = offset % mmap.ALLOCATIONGRANULARITY, self._file.fileno()
        mapped = mmap.mmap(file, skip + size, access=mmap.ACCESS_READ, offset=offset - skip)
        return memoryview(mapped)[skip:]

    def input_stream(self) -> pa.NativeFile:
        """All the bytes from the start, for Arrow to read."""
        return pa.PythonFile(self._file, "r").get_stream(0, self._size)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing fails only if a write has failed, which was reported then.
        file.close()
