"""Find misspellings. A model sees text only as codes, so every possible slip is listed."""

from collections.abc import Iterator, Sequence
from string import ascii_lowercase

import numpy as np
import pyarrow as pa

from fastanom.features.codes import CodeTable, codes_of
from fastanom.io.arrow import arrow_array, text_array
from fastanom.kernels.arrays import Floats, Integers

_MOST_LETTERS = 2000  # of all the names together, which bounds the time
_LARGEST_ALPHABET = 96
_CROWDED = 0.2  # Names count as codes if over this share are one slip away from another.


class Misspellings:
    """The texts that are one slip away from one of some names, or differ from it only in case.

    A slip adds, drops or changes a letter, or swaps two. Another digit makes another name.
    """

    def __init__(self, names: Sequence[str]) -> None:
        names = names[: int(np.cumsum([*map(len, names)]).searchsorted(_MOST_LETTERS, "right"))]
        own = {letter for name in names for letter in name if not letter.isdigit()}
        digits = sum(letter.isdigit() for name in names for letter in name)
        if not (are_codes := 2 * digits >= sum(map(len, names))):
            codes, owners = _variants(names, own | {*ascii_lowercase}, rearranged=True)
            neighbours = CodeTable(codes_of(text_array(names))).find(codes)
            crowded = np.unique(owners[(neighbours >= 0) & (neighbours != owners)])
            are_codes = len(crowded) > _CROWDED * len(names)
        if are_codes:  # Then only a foreign letter shows a slip.
            codes, owners = _variants(names, {*ascii_lowercase} - own, rearranged=False)
        self._table = CodeTable()
        numbers = self._table.add(codes)
        self._owners = np.full(len(self._table) + 2, -1)  # A lookup that fails gives -1 or -2.
        self._owners[numbers[::-1]] = owners[::-1]  # The most common name wins.
        self._owners[-2:] = -1

    def meant(self, codes: Floats) -> Integers:
        """The place of the name that each text misspells, or -1."""
        return self._owners[self._table.find(codes)]


def _variants(names: Sequence[str], letters: set[str], rearranged: bool) -> tuple[Floats, Integers]:
    """The codes of the misspellings, and the place of each one's name, the first name first."""
    import pyarrow.compute as pc

    alphabet = sorted(letters)[:_LARGEST_ALPHABET]
    pieces = [(at, *own) for at, name in enumerate(names) for own in _pieces(name, rearranged)]
    if not (pieces and alphabet):
        return np.empty(0), np.empty(0, np.int64)
    owners, heads, tails, is_open = zip(*pieces, strict=True)
    counts = np.where(is_open, len(alphabet), 1)
    each = np.arange(len(pieces)).repeat(counts)
    places = (np.arange(len(each)) - (counts.cumsum() - counts)[each] + 1) * np.array(is_open)[each]
    parts = ((heads, each), (["", *alphabet], places), (tails, each))
    columns = [text_array(texts).take(arrow_array(at)) for texts, at in parts]
    joined: pa.Array = pc.binary_join_element_wise(*columns, text_array([""])[0])
    return codes_of(joined), np.array(owners)[each]


def _pieces(name: str, rearranged: bool) -> Iterator[tuple[str, str, bool]]:
    """For each slip: the text before it, the text after it, and whether to insert a letter."""
    for other in (name.lower(), name.upper(), name.title()):
        yield other, "", False
    for at in range(len(name) + 1 if name else 0):
        head, letter, tail = name[:at], name[at : at + 1], name[at + 1 :]
        yield head, letter + tail, True
        if tail + head and letter and not letter.isdigit():
            yield head, tail, True
            if rearranged:
                yield from ((head, tail, False), (head + tail[:1] + letter, tail[1:], False))
