"""Words in a column of numbers. A few are wrong cells, and many make it a column of codes."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from fastanom.io.arrow import arrow_array, decoded, holds_text
from fastanom.io.csv import cells
from fastanom.io.source import Piece, Request, Source, View
from fastanom.kernels.arrays import Floats

_FEWEST_WORDS = 3  # Fewer are slips, even in a short column.
_MOST_WRONG, _FEWEST_CODES = 0.1, 0.001  # as shares of the cells
_FEW_LEVELS = 32
_SAMPLE = 200


class TakingWords(View):
    """A source whose numbers may be stored as text. A word among them is read as infinity."""

    def replayable(self, keep: Sequence[str] = ()) -> Source:
        return TakingWords(self.source.replayable(keep))

    def require_numeric(self, names: Sequence[str]) -> None:
        self.require(names)
        self.source.require_numeric([name for name in names if not self._is_text(name)])

    def pieces(self, request: Request) -> Iterator[Piece]:
        readers = {}
        for name in filter(self._is_text, request.numbers):
            # A stream cannot be read ahead, so its decimal mark is taken to be the point.
            mark = "." if self.is_stream else _mark_of(self.first_values([name])[name])
            readers[name] = partial(_numbers, mark=mark)
        return self.converted(request._replace(takes_words=True), readers)

    def _is_text(self, name: str) -> bool:
        return holds_text(self.schema.field(name).type)


def are_codes(text: pa.Array) -> bool:
    """Whether mostly numeric text has too many words for them to be slips.

    Fewer will do beside a few levels, as 5+ beside 1 to 4, or as C500020 among whole numbers.
    """
    values = _numbers(text, _mark_of(text))
    words, numbers = _plain(text).filter(arrow_array(values == np.inf)), values[np.isfinite(values)]
    if len(words) < _FEWEST_WORDS:
        return False
    if len(words) > _MOST_WRONG * len(text) or len(np.unique(numbers)) <= _FEW_LEVELS:
        return True
    with_digits = cells.matches(words.unique(), "[0-9]").sum()
    is_frequent = with_digits >= _FEWEST_WORDS and len(words) >= _FEWEST_CODES * len(text)
    return bool(is_frequent and not (numbers % 1).any())


def are_numbers(text: pa.Array) -> bool:
    """Whether a text column holds numbers. Few levels, or whole numbers alone, are labels."""
    mark, sample = _mark_of(text), _sample(text)
    if 2 * sum(cells.reads_with(cell, mark) for cell in sample) <= len(sample) or are_codes(text):
        return False
    values = _numbers(text, mark)
    numbers = values[np.isfinite(values)]
    is_measured = (numbers % 1).any() or np.isinf(values).any()
    return bool(is_measured and len(np.unique(numbers)) > _FEW_LEVELS)


def _numbers(text: pa.Array, mark: str) -> Floats:
    return cells.parse_numbers(_plain(text), mark, truths=False, word=np.inf)[0]


def _mark_of(text: pa.Array) -> str:
    return cells.marks_in(_sample(text), ";").decimal or "."


def _sample(text: pa.Array) -> list[str]:
    return cells.telling(map(str.strip, _plain(text).drop_null()[:_SAMPLE].to_pylist()))


def _plain(text: pa.Array) -> pa.Array:
    return decoded(text).cast(pa.string())
