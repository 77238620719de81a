"""The disk cache of compiled kernels: one file for each, under a key that covers all its source.

Numba's own cache misses a changed callee, ignores a read-only folder, fails on a full disk,
and can mix up its index when two processes start cold.
"""

import hashlib
import logging
import os
import pickle
import re
import stat
import sys
import uuid
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

_log = logging.getLogger(__name__)
_SOURCE = Path(__file__).parent
_IMPORT = re.compile(r"from fastanom\.kernels([\w.]*) import (\([^)]*|.*)")


class KernelCache(caching.NullCache):
    def __init__(self, name: str) -> None:
        self._name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        if folder := folder_holding(self._name):
            with suppress(OSError, zlib.error):  # A damaged file fails its checksum, and is a miss.
                payload = pickle.loads(
                    zlib.decompress((folder / _file_name(self._name)).read_bytes())
                )
                rtsys.initialize(context)
                return compiler.CompileResult._rebuild(context, *payload)
        _log.info("Compiling %s", self._name)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        payload = zlib.compress(serialize.dumps(compiled._reduce()), level=0)
        for folder in folders():
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            try:
                folder.mkdir(mode=0o755, parents=True, exist_ok=True)
                if _is_private(folder):
                    draft.touch(mode=0o644)
                    draft.write_bytes(payload)
                    draft.replace(folder / _file_name(self._name))
                    return
            except OSError as error:
                _log.info("Cannot cache %s in %s: %s", self._name, folder, error)
                with suppress(OSError):
                    draft.unlink()


def folder_holding(name: str) -> Path | None:
    for folder in folders():
        with suppress(OSError):
            if _is_private(folder) and _is_private(folder / _file_name(name)):
                return folder
    return None


def folders() -> list[Path]:
    """Where kernels are looked for. They are written to the first folder that takes them."""
    if chosen := os.environ.get("FASTANOM_CACHE_DIR"):
        return [Path(chosen)]
    personal = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return [_SOURCE / "__pycache__", *([personal / "fastanom"] if personal.is_absolute() else [])]


def _is_private(path: Path) -> bool:
    """Cache files are pickles, so whoever can write one can run code in this process."""
    status = path.stat()
    if os.name != "posix":
        return True
    trusted = (0, os.geteuid(), _SOURCE.stat().st_uid)
    return status.st_uid in trusted and not status.st_mode & stat.S_IWOTH


def _file_name(name: str) -> str:
    return f"{name}-{_key(name.rpartition('.')[0])}.kernel"


@cache
def _key(module: str) -> str:
    target = cpu_target.target_context.codegen().magic_tuple()
    versions = (sys.version, numba.__version__, llvmlite.__version__)
    digest = hashlib.sha256(repr((target, versions, numba.config.BOUNDSCHECK)).encode())
    modules = [module]
    for reached in modules:  # The list grows until it holds every module that is imported.
        source, imported = _source(reached)
        digest.update(source)
        modules += [name for name in imported if name not in modules]
    return digest.hexdigest()[:20]


@cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """A kernel module's source, and the names that it imports that may be kernel modules."""
    path = _SOURCE.joinpath(*module.split("."))
    for file in (path.with_suffix(".py"), path / "__init__.py"):
        if file.is_file():
            source = file.read_bytes()
            imported = []
            for parent, names in _IMPORT.findall(source.decode()):
                for name in ["", *re.findall(r"\w+", names)]:
                    imported.append(f"{parent}.{name}".strip("."))
            return source, [name for name in imported if name]
    return b"", []
