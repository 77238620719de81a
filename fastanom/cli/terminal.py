"""All that the command line prints. Users' text stays text: no markup, no control characters."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fastanom.progress import on_progress
from fastanom.text import printable

if TYPE_CHECKING:
    from rich.console import Console


def show(text: str = "", style: str | None = None) -> None:
    _console().print(printable(text), style=style)


def show_error(text: str) -> None:
    print(f"Error: {printable(text)}", file=sys.stderr)


def show_json(value: Any) -> None:
    """JSON has no NaN or infinity, so they become null."""
    _stop_bars()
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2))


def show_facts(facts: Iterable[tuple[str, str]]) -> None:
    from rich.table import Table

    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in facts:
        grid.add_row(printable(name), printable(value))
    _console().print(grid)


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Iterable[int] = ()
) -> None:
    """Cells are aligned right, but in the columns at the places `left`."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for place, name in enumerate(header):
        table.add_column(
            printable(name), justify="left" if place in left else "right", overflow="fold"
        )
    table.padding = (0, 0, 0, 1) if len(header) < 8 else 0
    for row in rows:
        table.add_row(*map(printable, row))
    _console().print(table)


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the library's progress on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.progress import Progress

    with Progress(console=_console(stderr=True), transient=True, redirect_stdout=False) as bar:
        bar.add_task("Starting", total=None)
        _bars.append(bar)

        def advance(stage: str, done: int, total: int | None) -> None:
            if (task := bar.tasks[0]).description != stage:  # Its total and its pace are past.
                bar.remove_task(task.id)
                bar.add_task(stage, total=total)
            bar.update(bar.tasks[0].id, completed=done, total=total)

        with on_progress(advance):
            yield


_bars: list[Any] = []


def _stop_bars() -> None:
    """Results replace the bar."""
    while _bars:
        _bars.pop().stop()


def _console(stderr: bool = False) -> "Console":
    from rich.console import Console

    _stop_bars()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
