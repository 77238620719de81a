"""From paths, folders, globs and URIs to files, and from a failed read to a message."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from fastanom.errors import FastanomError
from fastanom.io.atomic import PathLike

_LOCAL = fs.LocalFileSystem()
_URI = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]+://)(?:[^/:]*:[^?@]*@)?(?P<place>[^?]*)(?P<query>.*)", re.S
)
_WILDCARD = re.compile(r"[*?[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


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
        """Not a memory map: that would kill the process if the file were cut short meanwhile."""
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
        # Object stores round the time differently in a listing.
        if now.size != self.info.size or (self.is_local and now.mtime_ns != self.info.mtime_ns):
            raise FastanomError(
                f"{self.name} was changed or removed while it was being read. "
                "Run again when it is complete."
            )


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a library's failure to read into an error that names the input."""
    try:
        yield
    except FastanomError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else str(error).strip().rstrip(".")
        raise FastanomError(f"Cannot read {name}: {cause}.") from error


def find_files(locations: Sequence[PathLike]) -> list[File]:
    if not locations:
        raise FastanomError("The list of files is empty. Name at least one.")
    files = [file for location in locations for file in _files_at(location)]
    # A shell turns a glob into a list, whose partitions lie below the folder that all share.
    shared = len(posixpath.commonpath([file.info.path.lstrip("/") for file in files]))
    return [
        f._replace(partition=_partition(f.info.path.lstrip("/")[shared:]) | f.partition)
        for f in files
    ]


def _files_at(location: PathLike) -> list[File]:
    """The data files at one path, folder, glob or URI, in the order of their names."""
    if not (text := os.fspath(location)):  # It would stand for the whole working folder.
        raise FastanomError("The input's path is empty. Name a file, or . for this folder.")
    uri = _URI.fullmatch(text)
    name = uri["scheme"] + uri["place"] if uri else text
    with reading(name):
        system, path = _connect(text, name) if uri else (_LOCAL, os.path.expanduser(text))
        info = system.get_file_info(path if uri else _absolute(path))
        if info.type == fs.FileType.File:
            return [File(name, system, info, {})]
        if info.type == fs.FileType.Directory:
            root, found = info.path, _walk(system, info.path)
        elif _WILDCARD.search(path):
            root, found = _match(system, path) if uri else _match_local(path)
        elif info.type == fs.FileType.NotFound:
            raise FastanomError(f"There is no file or folder {name}.")
        else:
            raise FastanomError(f"{name} is a pipe or a device. Save its data to a file first.")
    if not found:
        raise FastanomError(f"There are no data files in {name}.")
    shown = name if info.type == fs.FileType.Directory else _fixed_part(name)
    below = {entry.path[len(root) :].lstrip("/"): entry for entry in found}
    return [
        File(os.path.join(shown, rest), system, below[rest], _partition(rest))
        for rest in sorted(below, key=_natural_order)
    ]


def _absolute(path: str) -> str:
    return Path(path).absolute().as_posix()


def _connect(uri: str, name: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(uri)
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = str(error).replace(uri, name)
        raise FastanomError(f"Cannot open {name}: {cause}.") from None


def _walk(system: fs.FileSystem, folder: str) -> list[fs.FileInfo]:
    entries = system.get_file_info(fs.FileSelector(folder, recursive=True))
    if isinstance(system, fs.LocalFileSystem):
        _refuse_broken_links(folder)
    return [entry for entry in entries if entry.is_file and not _hidden(entry.path[len(folder) :])]


def _refuse_broken_links(folder: str) -> None:
    """Arrow's listing leaves them out, and the rows that they stand for would be lost."""
    for parent, _, names in os.walk(folder, followlinks=True):
        for path in (f"{parent}/{name}" for name in names):
            if not os.path.exists(path) and not _hidden(path[len(folder) :]):
                raise FastanomError(f"{path} is a link that leads nowhere. Mend it or remove it.")


def _match_local(pattern: str) -> tuple[str, list[fs.FileInfo]]:
    root, found = _absolute(_fixed_part(pattern)), []
    matches = [_absolute(path) for path in glob.glob(pattern, recursive=True)]
    for entry in _LOCAL.get_file_info(matches):
        if not _hidden(entry.path[len(root) :]):
            found += _walk(_LOCAL, entry.path) if entry.type == fs.FileType.Directory else [entry]
    return root, found


def _match(system: fs.FileSystem, pattern: str) -> tuple[str, list[fs.FileInfo]]:
    root, steps = _fixed_part(pattern), pattern.rstrip("/").split("/")
    return root, [entry for entry in _walk(system, root) if _fits(entry.path.split("/"), steps)]


def _fits(path: list[str], steps: list[str]) -> bool:
    """Whether a path, or a folder above it, fits a glob."""
    if not steps or not path:
        return not steps
    if steps[0] == "**":
        return _fits(path, steps[1:]) or _fits(path[1:], steps)
    return fnmatchcase(path[0], steps[0]) and _fits(path[1:], steps[1:])


def _fixed_part(pattern: str) -> str:
    return os.path.dirname(_WILDCARD.split(pattern)[0])


def _hidden(path: str) -> bool:
    """Markers, checksums and unfinished work, such as _SUCCESS, .x.crc and _temporary/."""
    steps = path.split("/")
    return any(step[:1] == "." or (step[:1] == "_" and "=" not in step) for step in steps)


def _natural_order(path: str) -> list[str | int]:
    """So that part-2 comes before part-10."""
    return [int(run) if odd % 2 else run for odd, run in enumerate(re.split("([0-9]+)", path))]


def _partition(path: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}
