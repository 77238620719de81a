"""What to say when a temporary file cannot be written."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from fastanom.errors import FastanomError


@contextmanager
def spooling(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FastanomError(
            f"Cannot copy {what} to {tempfile.gettempdir()}: {error.strerror or error}. "
            "Set TMPDIR to a folder with more room."
        ) from error
