"""All that the command line prints. Control characters in users' text are escaped."""

import io
import json
import shutil
import sys
import textwrap
import time
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

from fastanom.errors import FastanomError
from fastanom.progress import on_progress
from fastanom.text import printable

_CLOSED_PIPE = 141  # what a shell reports for SIGPIPE
_GAP = "  "
_NARROWEST_COLUMN = 12
_BAR_WIDTH, _BAR_SECONDS = 30, 0.1


def show(text: str = "", style: str | None = None) -> None:
    """Print a line. The one style is "bold"."""
    _print(_bold(printable(text)) if style else printable(text))


def show_notice(text: str) -> None:
    _erase_bar()
    print(printable(text), file=sys.stderr)


def show_error(text: str) -> None:
    show_notice(f"Error: {text}")


def show_json(value: object) -> None:
    """JSON has no NaN or infinity, so they become null."""
    _print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2))


def show_facts(facts: Iterable[tuple[str, str]]) -> None:
    for lines in _lay_out(facts, left=(0, 1)):
        _print("\n".join(lines))


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Collection[int] = ()
) -> None:
    """Cells are aligned right, but in the columns at the places `left`."""
    head, *body = _lay_out([header, *rows], left)
    lines = [line for row in body for line in row]
    rule = "-" * max(map(_width, head + lines))
    _print("\n".join([*map(_bold, head), rule, *lines]))


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the library's progress on standard error, if that is a terminal."""
    drawn = time.monotonic()

    def draw(stage: str, done: int, total: int | None) -> None:
        nonlocal drawn
        if time.monotonic() - drawn >= _BAR_SECONDS:
            drawn, line = time.monotonic(), f"{printable(stage)} {done:,}"
            if total:
                bar = "#" * (_BAR_WIDTH * min(done, total) // total)
                line = f"{printable(stage)} [{bar:{_BAR_WIDTH}}] {min(done / total, 1):.0%}"
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)

    try:
        with on_progress(draw if sys.stderr.isatty() else None):
            yield
    finally:
        _erase_bar()


def _lay_out(rows: Iterable[Sequence[str]], left: Collection[int]) -> list[list[str]]:
    """The lines of each row. The widest column of text is folded if the terminal is too narrow."""
    table = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    excess = sum(widths) + len(_GAP) * (len(widths) - 1) - shutil.get_terminal_size().columns
    folded = max((p for p in left if p < len(widths)), key=widths.__getitem__, default=None)
    if folded is not None and excess > 0:
        widths[folded] = max(widths[folded] - excess, min(widths[folded], _NARROWEST_COLUMN))

    def fold(place: int, cell: str) -> list[str]:
        if _width(cell) <= widths[place]:
            return [cell]
        letters = max(widths[place] * len(cell) // _width(cell), 1)
        return textwrap.wrap(cell, letters, break_on_hyphens=False)

    def pad(place: int, cell: str) -> str:
        space = " " * (widths[place] - _width(cell))
        return cell + space if place in left else space + cell

    places = range(len(widths))
    return [
        [_GAP.join(map(pad, places, line)).rstrip() for line in lines]
        for lines in (zip_longest(*map(fold, places, row), fillvalue="") for row in table)
    ]


def _width(text: str) -> int:
    """Chinese letters and emoji take two cells of a terminal, and accents none."""
    if text.isascii():
        return len(text)
    spacing = [letter for letter in text if unicodedata.category(letter) != "Mn"]
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in spacing)


def _bold(text: str) -> str:
    return f"\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() else text


def _erase_bar() -> None:
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _print(text: str) -> None:
    _erase_bar()
    try:
        print(text, flush=True)
    except OSError as error:
        sys.stdout = io.StringIO()  # Otherwise Python would flush it at exit, and fail again.
        if isinstance(error, BrokenPipeError):  # As in `| head`, which wants no message.
            raise SystemExit(_CLOSED_PIPE) from error
        raise FastanomError(f"Cannot write to standard output: {error.strerror}.") from error
