"""One input file, and how a failure to read it becomes a message."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
from pyarrow import fs

from fastanom.errors import FastanomError


class File(NamedTuple):
    name: str  # for messages, so without a URI's password or query
    system: fs.FileSystem
    info: fs.FileInfo  # as it was when the input was opened
    partition: dict[str, str | None]  # from folders called key=value

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, fs.LocalFileSystem)

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Open for plain reads. A memory map would kill the process if the file were cut short."""
        with reading(self.name):
            try:
                with self.system.open_input_file(self.info.path) as handle:
                    yield handle
            except Exception:
                self.require_unchanged()
                raise
            self.require_unchanged()

    def require_unchanged(self) -> None:
        now = self.system.get_file_info(self.info.path)
        # Only local times are compared, because object stores round them differently in a listing.
        if now.size != self.info.size or (self.is_local and now.mtime_ns != self.info.mtime_ns):
            raise FastanomError(
                f"{self.name} was changed or removed while it was being read. "
                "Run again when it is complete."
            )


@contextmanager
def reading(name: str, failure: type[Exception] = OSError) -> Iterator[None]:
    """Turn Arrow's failure to read, or another library's, into an error that names the input."""
    try:
        yield
    except (FastanomError, MemoryError):
        raise
    except UnicodeDecodeError as error:
        raise FastanomError(
            f"Cannot read {name}: {bytes(error.object[:80])!r} is not valid UTF-8. "
            "Write it again with text in UTF-8."
        ) from error
    except (OSError, ValueError, pa.ArrowException, failure) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else str(error).strip().rstrip(".")
        raise FastanomError(f"Cannot read {name}: {cause}.") from error
