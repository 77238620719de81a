"""A CSV file's bytes as UTF-8, in blocks of whole rows that threads can parse side by side."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate

import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.formats import format_of
from fastanom.io.sources.files import File

Text = bytes | bytearray
Row = tuple[int, list[str]]  # the number of its last line, and its cells

MAX_ROW_BYTES = 2**26
_BLOCK_BYTES = 2**22


class TextFile:
    """A file's text, or the `content` that stands in for it."""

    def __init__(self, file: File, encoding: str, content: pa.Buffer | None) -> None:
        self.name, self._file, self._encoding, self._content = file.name, file, encoding, content
        self._compression = format_of(file.info.path).compression

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        content = self._content
        with self._file.open() if content is None else pa.BufferReader(content) as handle:
            stream = pa.input_stream(handle, self._compression)
            try:
                yield pa.transcoding_input_stream(stream, self._encoding, "utf-8")
            except UnicodeError as error:
                raise self.wrong_encoding() from error

    def wrong_encoding(self) -> FastanomError:
        return FastanomError(
            f"{self.name} is not {self._encoding} text. Give its encoding, such as --encoding "
            "cp1252 or --encoding utf-16."
        )

    def blocks(self, separator: str, skip: int) -> Iterator[tuple[Text, bool]]:
        """The text after the first `skip` bytes, and whether each block is the last.

        A short or blank block joins the one before it, so that the last holds any footer whole.
        """
        blank, held = re.compile(rb"[\s%b]*" % re.escape(separator.encode())), bytearray()
        for text in self._whole_rows(separator, skip):
            if not held:
                held = text
            elif len(text) < _BLOCK_BYTES // 8 or blank.fullmatch(text):
                held += text
            else:
                yield held, False
                held = text
        if held:
            yield held, True

    def _whole_rows(self, separator: str, skip: int) -> Iterator[bytearray]:
        size = self._file.info.size if self._content is None else self._content.size
        rest, size = bytearray(), min(_BLOCK_BYTES, (64 if self._compression else 1) * size)
        with self.open() as stream:
            stream.read(skip)
            while len(rest) <= MAX_ROW_BYTES:
                text = rest.ljust(len(rest) + size)  # Read in place, so only the rest is copied.
                if not (count := stream.readinto(memoryview(text)[len(rest) :])):
                    break
                del text[len(rest) + count :]
                end = _last_row_end(text, separator, len(text))
                rest = text[end:]
                del text[end:]
                if end:
                    yield text
        if len(rest) > MAX_ROW_BYTES or _open_quote(rest, len(rest), separator) >= 0:
            raise FastanomError(
                f"{self.name} has a quote that is never closed, or a row of over "
                f"{MAX_ROW_BYTES >> 20} MB. Mend the row that starts with "
                f"{rest[:60].decode(errors='replace')!r}."
            )
        if rest:
            yield rest + b"\n"


def rows_of(text: str, separator: str) -> Iterator[Row]:
    """The trimmed cells of each row that holds any, after the number of its last line."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):  # `csv` stops at a very long cell, and its limit is global.
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells):
                yield reader.line_num, cells


def last_rows(text: Text, separator: str, count: int) -> list[tuple[int, list[str]]]:
    """The last `count` rows that hold anything, each after the place where it starts."""
    size = (len(text) - text.rfind(b"\n", 0, -1)) * (count + 2)
    while count:
        start = text.rfind(b"\n", 0, max(len(text) - size, 0)) + 1
        if not start or text.count(b'"', start) % 2:  # That line break may be inside quotes.
            start = _last_row_end(text, separator, max(len(text) - size, 0))
        lines = text[start:].splitlines(keepends=True)
        reader = csv.reader((line.decode(errors="replace") for line in lines), delimiter=separator)
        starts, found, line = list(accumulate(map(len, lines), initial=start)), [], 0
        try:
            for row in reader:
                if any(cells := list(map(str.strip, row))):
                    found.append((starts[line], cells))
                line = reader.line_num
        except csv.Error:  # A very long cell is in no footer, and neither is what lies above it.
            found = last_rows(text[starts[reader.line_num] :], separator, count)
            return [(starts[reader.line_num] + place, cells) for place, cells in found]
        if len(found) >= count or not start:
            return found[-count:]
        size *= 4
    return []


def squeezed(text: Text) -> Text:
    """With one space between the cells, and none at either end of a line."""
    parts = (b"\n" + text).split(b'"')
    for place in range(0, len(parts), 2):  # The others are inside quotes.
        part = parts[place]
        while b"  " in part:
            part = part.replace(b"  ", b" ")
        for end in (b"\n", b"\r"):
            part = part.replace(b" " + end, end).replace(end + b" ", end)
        parts[place] = part
    return b'"'.join(parts)[1:]


def unpadded(text: Text) -> Text:
    """Strip the spaces around quoted cells, as Arrow sees a quote only at a cell's start."""
    return re.sub(rb'(?<! ) *("[^"]*+(?:""[^"]*+)*+") *', rb"\1", text) if b'"' in text else text


def _last_row_end(text: Text, separator: str, end: int) -> int:
    """Where the last line before `end` ends that is not inside quotes."""
    while True:
        newline = text.rfind(b"\n", 0, end)
        end = 1 + (newline if newline >= 0 else text.rfind(b"\r", 0, max(end - 1, 0)))
        quote = _open_quote(text, end, separator)
        if quote < 0:
            return end
        end = quote


def _open_quote(text: Text, end: int, separator: str) -> int:
    """The place of a quote that is still open at `end`, or -1. One inside a cell is just text.

    Quotes around several lines must end their cell. Otherwise two strays would swallow rows.
    """
    if text.find(b'"', 0, end) < 0:
        return -1
    inside = rb"[^\r\n" + re.escape(separator.encode()) + rb"]"
    whole_cell = rb'"[^"]*+(?:""[^"]*+)*+" *(?!' + inside + rb")"
    one_line = rb'"[^"\r\n]*+(?:""[^"\r\n]*+)*+"'
    closed = rb'(?:[^"]*+(?:(?<=%b)"|%b|%b))*+' % (inside, whole_cell, one_line)
    match = re.compile(closed).match(text, 0, end)
    return text.find(b'"', match.end() if match else 0, end)
