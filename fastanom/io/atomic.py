"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fastanom.errors import FastanomError

PathLike = str | os.PathLike[str]


def check_target(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    if not isinstance(path, str | os.PathLike):
        raise FastanomError(f"Name the file to write: a {type(path).__name__} is not a path.")
    if "://" in str(path):
        raise FastanomError("The output must be a local file, not a URI. Copy it there afterwards.")
    target = Path(os.path.expanduser(path))
    with _writing(path):
        folder_exists, exists = target.parent.is_dir(), target.exists()
    if not folder_exists:
        raise FastanomError(f"Cannot write {target}: the folder {target.parent} does not exist.")
    if exists and not target.is_file():
        raise FastanomError(f"Cannot write {target}: it is not an ordinary file. Name a file.")
    if exists and any(target.samefile(source) for source in inputs):
        raise FastanomError(f"{target} is also an input, and would be lost. Name another output.")
    if not os.access(folder := real_path(path).parent, os.W_OK):
        raise FastanomError(f"Cannot write {target}: you may not write in {folder}.")


def check_distinct(**files: PathLike | None) -> None:
    """Refuse a file that is named for two roles, such as `model` and `output`."""
    roles: dict[Path, str] = {}
    for role, path in files.items():
        if path is not None and (first := roles.setdefault(real_path(path), role)) != role:
            raise FastanomError(
                f"{path} cannot be both the {first} and the {role}: one would be lost. "
                "Name two files."
            )


def real_path(path: PathLike) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # `resolve` fails on a loop of links.


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    check_target(path)
    target = real_path(path)
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with _writing(path):
            draft.touch()
            if target.exists():
                draft.chmod(target.stat().st_mode | 0o200)  # A private file stays private.
            yield draft
            draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FastanomError(f"Cannot write {path}: {error.strerror or error}.") from error
