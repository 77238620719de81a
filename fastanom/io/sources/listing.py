"""Which files the user's paths, folders, globs and URIs stand for."""

import os
import posixpath
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from fastanom.errors import FastanomError
from fastanom.io.atomic import PathLike
from fastanom.io.formats import format_of
from fastanom.io.sources.files import File, reading
from fastanom.threads import run_all

REMOTE_READS = 16  # A request to an object store mostly waits, so many are sent at a time.

_LOCAL = fs.LocalFileSystem()
_URI = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]+://)(?:[^/:]*:[^?@]*@)?(?P<place>[^?]*)(?P<query>.*)", re.S
)
_WILDCARD = re.compile(r"[*?[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_EMPTY_ARCHIVE_BYTES = 1024  # A compressed file that holds nothing is never longer.
# For each table format: the folder of its log, and how to read its live rows.
_TABLE_LOGS = {
    "_delta_log": ("a Delta Lake", "For its live rows, name it alone or pass a DeltaTable."),
    ".hoodie": ("a Hudi", "Export its live rows to Parquet, or pass them as an Arrow stream."),
    "metadata": ("an Iceberg", "Export its live rows, or pass polars.scan_iceberg(table)."),
}


def find_files(locations: Sequence[PathLike]) -> list[File]:
    """The data files at the locations, in order, and each one once."""
    if not locations:
        raise FastanomError("The list of files is empty. Name at least one.")
    files = [file for location in locations for file in _files_at(location)]
    listed = [file.name for file in files] == list(map(_name_of, locations))
    if len(files) > 1 or not listed:
        distinct = _distinct(files)
        _refuse_table_formats({file.info.path: file for file in files} | distinct, listed)
        files = list(distinct.values())
        files = [file for file in files if not _is_empty(file)] or files
    # Keys come from the folders below the one that all files share, and from key=value folders
    # right above it, as when one partition is the whole input.
    shared = posixpath.commonpath([posixpath.dirname(f.info.path).lstrip("/") for f in files])
    top = len(re.sub("(^|/)[^/]*=[^/]*(/[^/]*=[^/]*)*$", "", shared))
    return [
        f._replace(partition=_partition(f.info.path.lstrip("/")[top:]) | f.partition) for f in files
    ]


def is_delta_table(location: PathLike) -> bool:
    """Whether it is a Delta table's own folder. A URI with options is for Arrow alone."""
    if not (uri := _URI.fullmatch(text := os.fspath(location))):
        return os.path.isdir(os.path.expanduser(f"{text}/_delta_log"))
    return not uri["query"] and _table_log(*_connect(text, _name_of(text))) == "_delta_log"


def _files_at(location: PathLike) -> list[File]:
    """The data files at one path, folder, glob or URI, in the order of their names."""
    if not (text := os.fspath(location)):  # An empty path would stand for the working folder.
        raise FastanomError("The input's path is empty. Name a file, or . for this folder.")
    uri, name = _URI.fullmatch(text), _name_of(text)
    with reading(name):
        system, path = _connect(text, name) if uri else (_LOCAL, os.path.expanduser(text))
        if not uri and _WILDCARD.search(path) and not os.path.exists(path):
            info = fs.FileInfo(path, fs.FileType.NotFound)  # Windows would call the name invalid.
        else:
            info = system.get_file_info(path if uri else _absolute(path))
        if info.type == fs.FileType.File:
            return [File(name, system, info, {})]
        if info.type == fs.FileType.Directory:
            shown, root, found = name, info.path, _walk(system, info.path)
        elif _WILDCARD.search(path):
            shown, root = _fixed_part(name), _fixed_part(path)
            steps = PurePosixPath(path[len(root) :].replace(os.sep, "/").lstrip("/")).parts
            root = root if uri else _absolute(root)
            found = _walk(system, root, steps)
        elif info.type == fs.FileType.NotFound:
            raise FastanomError(f"There is no file or folder {name}.")
        else:
            raise FastanomError(f"{name} is a pipe or a device. Save its data to a file first.")
    if not found:
        raise FastanomError(f"There are no data files in {name}.")
    below = {entry.path[len(root) :].lstrip("/"): entry for entry in found}
    return [
        File(os.path.join(shown, rest), system, below[rest], _partition(rest))
        for rest in sorted(below, key=_natural_order)
    ]


def _name_of(location: PathLike) -> str:
    uri = _URI.fullmatch(text := os.fspath(location))
    return uri["scheme"] + uri["place"] if uri else text


def _absolute(path: str) -> str:
    return Path(path).absolute().as_posix()


def _connect(uri: str, name: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(uri)
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = str(error).replace(uri, name)
        raise FastanomError(f"Cannot open {name}: {cause}.") from None


def _walk(system: fs.FileSystem, root: str, steps: tuple[str, ...] = ()) -> list[fs.FileInfo]:
    """The files below a folder. With the `steps` of a glob, only those that fit it."""
    if isinstance(system, fs.LocalFileSystem):
        paths = list(_walk_local(root, steps)) if os.path.isdir(root) else []
        return [entry for entry in system.get_file_info(paths) if entry.is_file]
    entries = system.get_file_info(fs.FileSelector(root, recursive=True))
    below = ((entry, entry.path[len(root) :].lstrip("/").split("/")) for entry in entries)
    return [e for e, at in below if e.is_file and _fits(at, steps) and not any(map(_hidden, at))]


def _walk_local(root: str, glob: tuple[str, ...]) -> Iterator[str]:
    """List files ourselves, as Arrow and `glob` both follow loops of links and skip broken ones."""
    waiting, seen = deque([(root.rstrip("/"), glob)]), set()
    while waiting:
        folder, steps = waiting.popleft()
        if (visit := (real := Path(f"{folder}/").resolve(), steps)) in seen:
            continue
        seen.add(visit)
        if any_depth := steps[:1] == ("**",):
            waiting.appendleft((folder, steps[1:]))
        for entry in sorted(os.scandir(f"{folder}/"), key=lambda entry: entry.name):
            if _hidden(entry.name) or (steps and not fnmatchcase(entry.name, steps[0])):
                continue
            path, rest = f"{folder}/{entry.name}", steps if any_depth else steps[1:]
            if entry.is_symlink() and not os.path.exists(path):
                if not rest:
                    raise FastanomError(f"{path} is a link that leads nowhere. Mend or remove it.")
            elif not entry.is_dir():
                yield from () if rest else [path]
            elif not entry.is_symlink():
                waiting.appendleft((path, rest))
            elif not real.is_relative_to(os.path.realpath(path)):  # A link upwards is a loop.
                waiting.append((path, rest))  # Links wait, so that folders keep their own names.


def _fits(path: Sequence[str], steps: Sequence[str]) -> bool:
    """Whether a path, or a folder above it, fits a glob."""
    if not steps or not path:
        return not steps
    if steps[0] == "**":
        return _fits(path, steps[1:]) or _fits(path[1:], steps)
    return fnmatchcase(path[0], steps[0]) and _fits(path[1:], steps[1:])


def _fixed_part(pattern: str) -> str:
    return os.path.dirname(_WILDCARD.split(pattern)[0])


def _hidden(name: str) -> bool:
    """Whether a name marks no data, as _SUCCESS, .x.crc and _temporary do."""
    return name[:1] == "." or (name[:1] == "_" and "=" not in name)


def _distinct(files: list[File]) -> dict[str, File]:
    """Each file by its real path, under its own name if the input has that as well as a link."""
    resolve = cache(os.path.realpath)
    chosen: dict[str, File] = {}
    for file in files:
        key, path = file.name, file.info.path
        if file.is_local:
            folder, name = os.path.split(path)
            key = resolve(path) if os.path.islink(path) else os.path.join(resolve(folder), name)
        if key not in chosen or key == path != chosen[key].info.path:
            chosen.pop(key, None)
            chosen[key] = file
    return chosen


def _is_empty(file: File) -> bool:
    """Whether a file holds nothing. Spark and Hive leave one for a partition without rows."""
    compression = format_of(file.info.path).compression
    if not compression or not 0 < file.info.size < _EMPTY_ARCHIVE_BYTES:
        return not file.info.size
    with file.open() as handle:
        return not pa.input_stream(handle, compression).read(1)


def _refuse_table_formats(files: dict[str, File], listed: bool) -> None:
    """Delta Lake, Hudi and Iceberg keep the files of old versions beside the live ones.

    A Delta table gets here only as a part of the input, or if the input is a part of it.
    A list of files passes as a choice of the live ones, unless it names all in their folders.
    `files` has each under its given and its real path, as either may lie in a table.
    """
    given = {
        path if file.is_local else file.info.path: file
        for path, file in files.items()
        if path.endswith(".parquet")
    }
    folders = {posixpath.dirname(path): file.system for path, file in given.items()}
    above = {
        str(root): system
        for folder, system in folders.items()
        for root in PurePosixPath(posixpath.normpath(folder), "file").parents
        if root.name and "=" not in root.name
    }
    jobs = 1 if all(isinstance(s, fs.LocalFileSystem) for s in above.values()) else REMOTE_READS
    logs = run_all(lambda root: _table_log(above[root], root), above, jobs)
    for root, log in zip(above, logs, strict=True):
        inside = (name for name in folders if f"{name}/".startswith(f"{root}/"))
        stored = (entry.path for name in inside for entry in _walk(folders[name], name))
        if log and (not listed or all(p in given for p in stored if p.endswith(".parquet"))):
            kind, remedy = _TABLE_LOGS[log]
            raise FastanomError(
                f"{root} is {kind} table, whose files may also hold deleted and replaced rows. "
                + remedy
            )


def _table_log(system: fs.FileSystem, root: str) -> str | None:
    with suppress(OSError):  # The user may have no right to look into a folder above the input.
        found = system.get_file_info([f"{root}/{log}" for log in _TABLE_LOGS])
        for log in (entry for entry in found if entry.type == fs.FileType.Directory):
            if log.base_name != "metadata" or any(
                ".metadata.json" in entry.base_name
                for entry in system.get_file_info(fs.FileSelector(log.path))
            ):
                return log.base_name
    return None


def _natural_order(path: str) -> list[str | int]:
    """A sort key by which part-2 comes before part-10."""
    return [int(run) if odd % 2 else run for odd, run in enumerate(re.split("([0-9]+)", path))]


def _partition(path: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}
