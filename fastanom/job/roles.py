"""The columns that a job is told about, and does not score."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

from fastanom.errors import FastanomError
from fastanom.io.rows import Columns, one_or_many
from fastanom.io.source import Source


class Roles(NamedTuple):
    label: str | None
    exclude: list[str]
    keep: list[str]  # with the label
    unique: list[str]  # These may be scored too.

    @classmethod
    def checked(
        cls,
        source: Source,
        label: str | None,
        exclude: Columns,
        keep: Columns = None,
        unique: Columns = None,
    ) -> "Roles":
        labels = [] if label is None else [_name("label", label)]
        kept = list(dict.fromkeys(_names("keep", keep) + labels))
        roles = cls(
            labels[0] if labels else None,
            _names("exclude", exclude),
            kept,
            [*dict.fromkeys(_names("unique", unique))],
        )
        source.require([*roles.keep, *roles.exclude, *roles.unique])
        return roles

    @property
    def left_out(self) -> list[str]:
        """The columns that are scored only if the detector's `columns` names them."""
        return [*self.exclude, *self.keep]

    @property
    def shown(self) -> list[str]:
        """The columns that a reviewer sees, whether or not they are scored."""
        return [*self.keep, *(name for name in self.unique if name not in self.exclude)]

    def with_all(self, source: Source) -> list[str]:
        """The columns that `keep_all` copies."""
        dropped = {*self.exclude} - {*self.keep}
        source.require(names := [name for name in source.names if name not in dropped])
        return names

    def require_allowed(self, scored: Sequence[str]) -> None:
        if self.label in scored:
            raise FastanomError(
                f"{self.label!r} is the label, so it cannot be one of the scored columns."
            )
        if both := [name for name in self.exclude if name in scored]:
            raise FastanomError(f"{both[0]!r} is excluded, but the detector's columns include it.")

    def role_of(self, name: str) -> str | None:
        if name == self.label:
            return "label"
        return "kept" if name in self.keep else "excluded" if name in self.exclude else None


def _names(what: str, names: Any) -> list[str]:
    return [] if names is None else [_name(what, name) for name in one_or_many(names)]


def _name(what: str, name: Any) -> str:
    if not isinstance(name, str | Integral):  # pandas numbers its columns by default
        raise FastanomError(f"{what} takes a column's name, not a {type(name).__name__}.")
    return str(name)
