"""Which format a file's ending names, in any letter case."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from fastanom.io.atomic import PathLike

_KINDS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather", ".ipc", ".arrows"), "arrow"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm"), "excel"),
}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class Format(NamedTuple):
    kind: str | None  # Its reader. The writers have a table of their own.
    ending: str  # in lower case, and without that of the compression
    compression: str | None


def format_of(path: PathLike) -> Format:
    stem, ending = os.path.splitext(os.fspath(path).lower())
    if compression := _COMPRESSIONS.get(ending):
        ending = os.path.splitext(stem)[1]
    kind = _KINDS.get(ending)
    return Format(None if compression and kind != "csv" else kind, ending, compression)


def names_data(path: PathLike, inputs: Iterable[PathLike]) -> bool:
    """Whether a name ends like a data file. The inputs may have any ending, or none."""
    form = format_of(path)
    return bool(form.kind) or form in map(format_of, inputs)
