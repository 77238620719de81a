"""Which groups hold a job's flags."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastanom.features.codes import CodeTable, as_text, codes_in
from fastanom.io.arrow import take
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Flags, Floats

_SHOWN = 10


class GroupRows(NamedTuple):
    """A chunk's rows by group."""

    codes: Floats
    flags: Flags
    keys: dict[float, tuple[str | None, ...]]  # of the first row's group, and those with a flag

    @classmethod
    def of(cls, chunk: Chunk, by: Sequence[str], flags: Flags) -> "GroupRows":
        codes, rows = codes_in(chunk, by), np.flatnonzero(flags | (np.arange(len(flags)) == 0))
        rows = rows[np.unique(codes[rows], return_index=True)[1]]
        texts = [as_text(take(chunk.kept[name], rows)).to_pylist() for name in by]
        keys = dict(zip(codes[rows].tolist(), zip(*texts, strict=True), strict=True))
        return cls(codes, flags, keys | {0.0: (None,) * len(by)})


class FlagsByGroup:
    def __init__(self) -> None:
        self._table, self._counts = CodeTable(), np.zeros((2, 0), np.int64)  # rows, and flags
        self._keys: dict[float, tuple[str | None, ...]] = {}

    def add(self, members: GroupRows) -> None:
        numbers = self._table.add(members.codes)
        if (room := self._counts.shape[1]) < len(self._table):
            self._counts = np.pad(self._counts, [(0, 0), (0, 2 * len(self._table) - room)])
        np.add.at(self._counts[0], numbers, 1)
        np.add.at(self._counts[1], numbers[members.flags], 1)
        self._keys |= members.keys

    def figures(self) -> dict[str, Any]:
        rows, flags = self._counts
        most = np.argsort(-flags, kind="stable")[: min(_SHOWN, np.count_nonzero(flags))]
        keys = [self._keys[code] for code in self._table.codes[most].tolist()]
        return {
            "first": self._keys[self._table.codes[0]],
            "count": len(self._table),
            "with_flags": int(np.count_nonzero(flags)),
            "most": [*zip(keys, rows[most].tolist(), flags[most].tolist(), strict=True)],
        }
