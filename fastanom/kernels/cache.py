"""The disk cache of object code: one file for each kernel, under a key that covers its source.

Numba's own cache needs Numba to read it. It also misses a changed callee, ignores a read-only
folder, fails on a full disk, and can mix up its index when two processes start cold.
"""

import os
import re
import stat
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fastanom.kernels import target

_SOURCE = Path(__file__).parent
_IMPORT = re.compile(rb"from (fastanom[\w.]*) import (\([^)]*|.*)")


class Entry(NamedTuple):
    """The file names of one kernel."""

    native: str  # in a cache folder
    prebuilt: str | None  # in a wheel, if this processor can run a wheel's kernels


def entry_for(name: str, module: str) -> Entry | None:
    """None where no key can cover the source: outside this package, or in a zip file."""
    if not module.startswith("fastanom.") or not os.path.exists(_file(module)):
        return None

    def file_name(processor: str) -> str:
        return f"{name}-{_checksum(_sources(module) + processor.encode()).hex()}.kernel"

    return Entry(file_name(target.NATIVE), target.PREBUILT and file_name(target.PREBUILT))


def find(entry: Entry) -> Path | None:
    """The first trusted file that holds the kernel undamaged."""
    return _search(entry)[0]


def read(entry: Entry) -> bytes | None:
    return _search(entry)[1]


def write(entry: Entry, code: bytes) -> None:
    """Save to the first folder that takes the file. A job runs even if none does."""
    for folder in _folders():
        draft = folder / f"{os.urandom(16).hex()}.tmp"
        try:
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
            if _is_private(folder):
                draft.touch(mode=0o644)
                draft.write_bytes(zlib.compress(code, level=0))  # This adds a checksum.
                draft.replace(folder / entry.native)
                return
        except OSError:
            with suppress(OSError):
                draft.unlink()


def _search(entry: Entry) -> tuple[Path, bytes] | tuple[None, None]:
    # A wheel's files are trusted like the Python source that they came with.
    shipped = [_SOURCE / "prebuilt" / entry.prebuilt] if entry.prebuilt else []
    for path in (*shipped, *(folder / entry.native for folder in _folders())):
        with suppress(OSError, zlib.error):
            if path in shipped or (_is_private(path.parent) and _is_private(path)):
                return path, zlib.decompress(path.read_bytes())
    return None, None


def _folders() -> list[Path]:
    if chosen := os.environ.get("FASTANOM_CACHE_DIR"):
        return [Path(chosen)]
    personal = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return [_SOURCE / "__pycache__", *([personal / "fastanom"] if personal.is_absolute() else [])]


def _is_private(path: Path) -> bool:
    """Whoever can write a cache file can run code in this process."""
    status = path.stat()
    if os.name != "posix":
        return True
    trusted = (0, os.geteuid(), _SOURCE.stat().st_uid)
    return status.st_uid in trusted and not status.st_mode & stat.S_IWOTH


@cache
def _sources(module: str) -> bytes:
    """The checksums of a module and of all the package's modules that it imports."""
    modules = [module]
    for reached in modules:  # The list grows as it is read.
        modules += [name for name in _scan(reached)[1] if name not in modules]
    return b"".join(_scan(name)[0] for name in modules)


@cache
def _scan(module: str) -> tuple[bytes, list[str]]:
    """A module's checksum, and the modules that it imports."""
    with open(_file(module), "rb") as file:
        source = file.read()
    imported = []
    for parent, names in _IMPORT.findall(source):
        parent = parent.decode()
        if _file(parent).endswith("__init__.py"):  # Then a name may be a module's.
            inner = (f"{parent}.{name}" for name in re.findall(r"\w+", names.decode()))
            imported += [name if os.path.exists(_file(name)) else parent for name in inner]
        else:
            imported.append(parent)
    return _checksum(source), list(dict.fromkeys(imported))


@cache
def _file(module: str) -> str:
    path = os.path.join(_SOURCE.parent.parent, *module.split("."))
    return os.path.join(path, "__init__.py") if os.path.isdir(path) else f"{path}.py"


def _checksum(data: bytes) -> bytes:
    """64 bits tell one version of our source from another, and hashlib is slow to import."""
    return (zlib.crc32(data) << 32 | zlib.adler32(data)).to_bytes(8)
