"""A CSV file's bytes as UTF-8, in blocks of whole rows that threads can parse side by side."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

from fastanom.errors import FastanomError
from fastanom.io.formats import format_of
from fastanom.io.sources.files import File

Text = bytes | bytearray

MAX_ROW_BYTES = 2**26
_BLOCK_BYTES = 2**22


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[pa.NativeFile]:
    with file.open() as handle:
        stream = pa.input_stream(handle, format_of(file.info.path).compression)
        try:
            yield pa.transcoding_input_stream(stream, encoding, "utf-8")
        except UnicodeError as error:
            raise wrong_encoding(file, encoding) from error


def wrong_encoding(file: File, encoding: str) -> FastanomError:
    return FastanomError(
        f"{file.name} is not {encoding} text. Give its encoding, such as --encoding cp1252 "
        "or --encoding utf-16."
    )


def blocks(file: File, encoding: str, separator: str, skip: int) -> Iterator[Text]:
    """The text after the first `skip` bytes."""
    with open_text(file, encoding) as stream:
        stream.read(skip)
        packed = format_of(file.info.path).compression
        rest, size = bytearray(), min(_BLOCK_BYTES, (64 if packed else 1) * file.info.size)
        while len(rest) <= MAX_ROW_BYTES:
            text = rest.ljust(len(rest) + size)  # Read in place, so that only the rest is copied.
            if not (count := stream.readinto(memoryview(text)[len(rest) :])):
                break
            del text[len(rest) + count :]
            end = _last_row_end(text, separator)
            rest = text[end:]
            del text[end:]
            if end:
                yield text
        if len(rest) > MAX_ROW_BYTES or _open_quote(rest, len(rest), separator) >= 0:
            raise FastanomError(
                f"{file.name} has a quote that is never closed, or a row of over "
                f"{MAX_ROW_BYTES >> 20} MB. Mend the row that starts with "
                f"{rest[:60].decode(errors='replace')!r}."
            )
        if rest:
            yield rest + b"\n"


def rows_of(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The trimmed cells of each row that holds any, after the number of its last line."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):  # It stops at a very long cell, and that limit is global.
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells):
                yield reader.line_num, cells


def unpadded(text: Text) -> Text:
    """Arrow takes a quote for one only at the very start of a cell."""
    return re.sub(rb'(?<! ) *("[^"]*+(?:""[^"]*+)*+") *', rb"\1", text) if b'"' in text else text


def _last_row_end(text: Text, separator: str) -> int:
    """Where the last line ends that is not inside quotes."""
    end = len(text)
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
