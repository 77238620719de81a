"""What the first lines of a CSV file leave open: some columns' types, and the decimal mark."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from fastanom.errors import FastanomError
from fastanom.io.arrow import is_numeric
from fastanom.io.csv.amounts import bare_amount
from fastanom.io.csv.cells import marks_in, reads_with, telling, trimmed, type_of

Blocks = Iterable[Mapping[int, pa.Array]]  # each with its columns as text, by place

_FEW_WORDS = 5
_TELLING_CELLS = 200
_THREE_DECIMALS = re.compile(r"[-+−]?[0-9]{1,3}\.[0-9]{3}")
_TWO_POINTS = re.compile(r"\.[0-9]+\.[0-9]+[^\n]*")


def in_doubt(sample: Sequence[str], kind: pa.DataType) -> bool:
    """Whether a column's type is still unsure, as when its first cells all say "pending"."""
    return kind in (pa.null(), pa.string()) and len(set(telling(sample))) < _FEW_WORDS


def is_dotted(sample: Sequence[str]) -> bool:
    """Whether the first cells are like 1.200.300, which is a number only beside decimal commas."""
    first = list(islice(filter(None, sample), _FEW_WORDS))
    dotted = len(_TWO_POINTS.findall("\n".join(first)))
    return dotted > 0 and dotted == len(telling(first))


def further_samples(blocks: Blocks, places: Iterable[int]) -> dict[int, list[str]]:
    """Follow each of these columns until its values tell its type."""
    samples: dict[int, list[str]] = {place: [] for place in places}
    open_places = list(samples)
    for columns in blocks if samples else ():
        for place in open_places:
            found = trimmed(columns[place]).drop_null().value_counts()[:_TELLING_CELLS].to_pylist()
            samples[place] += telling(
                f["values"] for f in found for _ in range(min(f["counts"], _FEW_WORDS))
            )
        # A word or two among blanks may still belong to a column of numbers.
        open_places = [
            place
            for place in open_places
            if len(samples[place]) < _FEW_WORDS and not is_numeric(type_of(samples[place]))
        ]
        if not open_places:
            break
    return samples


def settle_mark(blocks: Blocks, names: Mapping[int, str], separator: str, file: str) -> str | None:
    """The decimal mark of the columns in `names`, or None if no cell has one."""
    ambiguous = None
    for columns in blocks:
        for place, name in names.items():
            text = trimmed(columns[place])
            marked = text.filter(pc.match_substring_regex(text, "[.,]")).unique()
            marks = marks_in(marked[:_TELLING_CELLS].to_pylist(), separator)
            if marks.decimal:
                return marks.decimal
            if marks.ambiguous and not ambiguous:
                ambiguous = ambiguous_mark(marks.ambiguous, name, file)
    if ambiguous:
        raise ambiguous
    return None


def column_mark(sample: Sequence[str], mark: str) -> str | None:
    """The file's mark, unless most of a column's cells fit only the other. None if in doubt.

    Where the locale writes 0,25, a column of coordinates that was kept as text still has 50.600.
    """
    other = "," if mark == "." else "."
    if other not in "".join(sample):
        return mark
    values = [bare_amount(cell) for cell in telling(sample) if cell.strip("0.,")]
    marked = [cell for cell in values if "." in cell or "," in cell]
    if 2 * sum(reads_with(c, other) and not reads_with(c, mark) for c in marked) > len(marked):
        return other
    return None if mark == "," and values and all(map(_THREE_DECIMALS.fullmatch, values)) else mark


def ambiguous_mark(cell: str, column: str, file: str) -> FastanomError:
    return FastanomError(
        f"Cannot tell whether {cell!r} in column {column!r} of {file} has a decimal mark or "
        "grouped digits. Give --decimal . or --decimal ,"
    )
