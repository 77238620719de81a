"""One schema for files whose columns may differ in order and in type."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from fastanom.io.arrow import is_numeric, without_views

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def decode_names(fields: Iterable[pa.Field]) -> list[str]:
    """The names at every depth. Arrow decodes a name only when asked, so a bad one fails here."""
    names = []
    for field in fields:
        names += [field.name, *decode_names(map(field.type.field, range(field.type.num_fields)))]
    return names


def partition_types(partitions: Iterable[Mapping[str, str | None]]) -> dict[str, pa.DataType]:
    """A key holds integers only if that loses nothing, so 007 stays text."""
    types: dict[str, pa.DataType] = {}
    for partition in partitions:
        for key, value in partition.items():
            types.setdefault(key, pa.int64())
            if value is not None and not _PLAIN_INTEGER.fullmatch(value):
                types[key] = pa.string()
    return types


def common_schema(
    schemas: Sequence[pa.Schema], keys: dict[str, pa.DataType], *, several: bool
) -> pa.Schema:
    """All the files' columns. One that is numeric in any file is numeric, so it is not skipped."""
    if not several and not keys:
        return schemas[0]
    found: dict[tuple[str, int], list[pa.DataType]] = {}
    for schema in schemas:
        repeats: Counter[str] = Counter()
        for field in schema:
            repeats[field.name] += 1
            found.setdefault((field.name, repeats[field.name]), []).append(field.type)
    for key, kind in keys.items():
        found.setdefault((key, 1), [kind])
    fields = []
    for (name, _), types in found.items():
        kind = common_type(types)
        if kind is None:
            kind = pa.float64() if any(map(is_numeric, types)) else pa.string()
        elif several and pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:
            # Together, the files may have more values than one file's indices can count.
            kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
        fields.append((name, kind))
    return pa.schema(fields)


def common_type(types: Sequence[pa.DataType]) -> pa.DataType | None:
    if all(kind == types[0] for kind in types):
        return types[0]
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types]
    schemas = [pa.schema([("", without_views(kind))]) for kind in plain]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None
