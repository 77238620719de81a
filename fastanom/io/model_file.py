"""Model files: a zip of one JSON header and raw arrays. They hold data only, never code.

What is saved is records: named tuples or dataclasses of arrays, numbers, text and other records.
Their annotations say what loading must find. docs/model-format.md describes the format.
"""

import dataclasses
import json
import types
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from fastanom.errors import FastanomError
from fastanom.io.atomic import PathLike, check_target, real_path, replacing
from fastanom.io.formats import names_data
from fastanom.kernels.arrays import array_spec

Record = TypeVar("Record")

FORMAT_VERSION = 3
_HEADER = "fastanom.json"


class DamagedModelError(Exception):
    """What is wrong with a model's contents. `open_model` adds the file's name."""


def expect(condition: Any, problem: str) -> None:
    """Kernels check no bounds, so a loaded record states here all that they rely on."""
    if not condition:
        raise DamagedModelError(problem)


def check_model_target(path: PathLike, inputs: Sequence[PathLike] = ()) -> None:
    """Like `check_target`, but also refuse a data file, which `fit -o *.parquet` would replace."""
    check_target(path, inputs)
    target = real_path(path)
    if names_data(path, inputs) and target.exists() and target.stat().st_size:
        with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(target) as archive:
            if _HEADER in archive.namelist():
                return
        raise FastanomError(f"{path} is a data file, and would be lost. Name another model file.")


def write_model(path: PathLike, kind: str, params: dict[str, Any], **records: Any) -> None:
    check_model_target(path)
    with replacing(path) as draft:
        write_archive(draft, kind, params, records)


def write_archive(
    target: Path | IO[bytes], kind: str, params: dict[str, Any], records: dict[str, Any]
) -> None:
    with zipfile.ZipFile(target, "w") as archive:
        header = {
            "version": FORMAT_VERSION,
            "kind": kind,
            "params": params,
            "records": {name: _encode(value, name, archive) for name, value in records.items()},
        }
        text = json.dumps(header, default=_plain)
        archive.writestr(zipfile.ZipInfo(_HEADER), text)


class ModelFile:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        # Stored members cannot unpack to more than the file's size.
        expect(not any(member.compress_type for member in archive.infolist()), "it is compressed")
        header = json.loads(archive.read(_HEADER))
        if header["version"] > FORMAT_VERSION:
            raise FastanomError(
                f"{archive.filename} has model format {header['version']}, and this fastanom "
                f"reads up to {FORMAT_VERSION}. Upgrade fastanom."
            )
        expect(header["version"] >= 1, "its version is not valid")
        self.version: int = header["version"]
        self.kind: str = header["kind"]
        self.params: dict[str, Any] = header["params"]
        self._records = header["records"]

    def record(self, name: str, annotation: type[Record]) -> Record:
        return self._decode(self._records[name], annotation, name)

    def has_record(self, name: str, kind: type) -> bool:
        """Whether the record of this name was saved from that class."""
        return bool(self._records[name]["record"] == kind.__name__)

    def as_stored(self) -> dict[str, Any]:
        """All records as dicts, lists and arrays, for a migration to rearrange."""

        def plain(stored: Any, name: str) -> Any:
            if isinstance(stored, list):
                return [plain(item, f"{name}.{i}") for i, item in enumerate(stored)]
            if isinstance(stored, dict) and isinstance(stored.get("shape"), list):
                return self._array(np.dtype(stored["dtype"]), stored["shape"], name)
            if isinstance(stored, dict):
                return {key: plain(item, f"{name}.{key}") for key, item in stored.items()}
            return stored

        return {name: plain(stored, name) for name, stored in self._records.items()}

    def _array(self, dtype: np.dtype[Any], shape: list[int], name: str) -> Any:
        flat = np.frombuffer(self._archive.read(name), dtype.newbyteorder("<"))
        return flat.astype(dtype).reshape(shape)

    def _decode(self, stored: Any, annotation: Any, name: str) -> Any:
        if spec := array_spec(annotation):
            dtype, form = spec
            shape = stored["shape"]
            expect(stored["dtype"] == dtype.name and len(shape) == form.ndim, f"{name} is mistyped")
            return self._array(dtype, shape, name)
        if isinstance(annotation, types.UnionType):
            options = {option.__name__: option for option in get_args(annotation)}
            annotation = options["NoneType" if stored is None else stored["record"]]
        if known := _field_names(annotation):
            hints, found = _hints(annotation), {}
            for field in known:  # One that is not stored gets its default, if it has one.
                if field in stored:
                    found[field] = self._decode(stored[field], hints[field], f"{name}.{field}")
            return annotation(**found)
        if get_origin(annotation) is dict:
            hint = get_args(annotation)[1]
            return {key: self._decode(item, hint, f"{name}.{key}") for key, item in stored.items()}
        if get_origin(annotation) is list:
            expect(isinstance(stored, list), f"{name} is not a list")
            hint = get_args(annotation)[0]
            return [self._decode(item, hint, f"{name}.{i}") for i, item in enumerate(stored)]
        if annotation is float and type(stored) in (int, str):
            return float(stored)
        expect(annotation is Any or type(stored) is annotation, f"{name} is mistyped")
        expect(annotation is not int or abs(stored) < 2**63, f"{name} is out of range")
        return stored


@contextmanager
def open_model(path: PathLike) -> Iterator[ModelFile]:
    """Open a model file. Any fault in it, even one found inside the block, becomes one error."""
    try:
        with zipfile.ZipFile(real_path(path)) as archive:
            yield ModelFile(archive)
    except FastanomError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise FastanomError(f"Cannot read the model {path}: {error.strerror}.") from error
    except Exception as error:
        raise FastanomError(
            f"{path} is damaged or is not a fastanom model ({error}). Fit and save it again."
        ) from error


@cache
def _hints(record: Any) -> dict[str, Any]:
    return get_type_hints(record, include_extras=True)


def _field_names(record: Any) -> Sequence[str]:
    """The fields of a named tuple or a dataclass, or of such a class. Anything else has none."""
    if dataclasses.is_dataclass(record):
        return [field.name for field in dataclasses.fields(record)]
    return getattr(record, "_fields", ())


def _plain(parameter: Any) -> Any:
    """Convert a NumPy value, or a collection that JSON does not know, to a JSON value."""
    if hasattr(parameter, "tolist"):
        return parameter.tolist()
    return list(parameter) if isinstance(parameter, Iterable) else str(parameter)


def _encode(value: Any, name: str, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, np.ndarray):
        little_endian = value.astype(value.dtype.newbyteorder("<"), copy=False)
        archive.writestr(zipfile.ZipInfo(name), little_endian.tobytes())
        return {"dtype": value.dtype.name, "shape": value.shape}
    if known := _field_names(value):
        fields = {key: _encode(getattr(value, key), f"{name}.{key}", archive) for key in known}
        return {"record": type(value).__name__, **fields}
    if isinstance(value, dict):
        return {key: _encode(item, f"{name}.{key}", archive) for key, item in value.items()}
    if isinstance(value, list):
        return [_encode(item, f"{name}.{i}", archive) for i, item in enumerate(value)]
    # JSON has no infinity or NaN.
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value
