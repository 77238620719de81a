"""What all commands share: their input and its options, progress, signals and compiling."""

import functools
import inspect
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

from fastanom.cli.options import Argument, Option
from fastanom.cli.terminal import progress_bar, show_notice
from fastanom.errors import FastanomError
from fastanom.io.csv.options import CsvOptions

COMPILING = "Compiling for this processor. Later runs will use the cached code."

Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="Write to a .parquet, .arrow or .csv file."),
]
Jobs = Annotated[
    int | None,
    Option(metavar="N", help="Threads. By default, the cores that this process may use."),
]
AsJson = Annotated[bool, Option("--json", help="Print the summary as JSON, and nothing else.")]


def names_option(help: str) -> Option:
    """An option that takes column names, for `split_names`."""
    return Option(metavar="A,B", help=help)


def split_names(lists: list[str] | None, known: list[str]) -> list[str]:
    """Names from `--option A,B --option C`. A known name that holds a comma stays whole."""
    parts = (
        part for text in lists or () for part in ([text] if text in known else text.split(","))
    )
    return [part if part in known else part.strip() for part in parts if part.strip()]


def _csv_option(metavar: str, help: str) -> Option:
    return Option(metavar=metavar, help=f"CSV or Excel input: {help}")


def _open_input(
    inputs: Annotated[
        list[str] | None,
        Argument(
            metavar="INPUT",
            help="Parquet, Arrow, CSV, Excel or Delta: files, folders, globs or URIs.",
        ),
    ] = None,
    sql: Annotated[
        str | None, Option(metavar="QUERY", help="A DuckDB query, in place of INPUT.")
    ] = None,
    encoding: Annotated[str, _csv_option("NAME", "the text's encoding, such as cp1252.")] = "utf-8",
    separator: Annotated[str | None, _csv_option("CHAR", "what separates the cells.")] = None,
    decimal: Annotated[str | None, _csv_option("CHAR", "the decimal mark: . or ,")] = None,
    header_row: Annotated[
        int | None, _csv_option("N", "the line with the column names, or 0 for none.")
    ] = None,
    data_row: Annotated[
        int | None, _csv_option("N", "the first line of data, if units stand under the names.")
    ] = None,
    footer_rows: Annotated[
        int | None, _csv_option("N", "rows to leave out at the end. 0 keeps a line of totals.")
    ] = None,
    missing: Annotated[
        list[str] | None, _csv_option("MARK", "a mark for a missing value. May be repeated.")
    ] = None,
    date_format: Annotated[
        str | None, _csv_option("ORDER", "how to read 01/02/03: DMY, MDY or YMD.")
    ] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="Excel input: a sheet's name or number.")
    ] = None,
) -> Any:
    from fastanom.io.sources.engines import query_source
    from fastanom.io.sources.inputs import open_source

    marks = tuple(missing or ())
    options = CsvOptions(
        encoding, separator, decimal, header_row, data_row, footer_rows, marks, date_format, sheet
    )
    if sql is None and not inputs:
        raise FastanomError("One of these is required: INPUT or --sql QUERY.")
    if sql is not None and (inputs or options != CsvOptions()):
        raise FastanomError("With --sql, the query itself names the files and how to read them.")
    return open_source(inputs, options) if sql is None else query_source(sql)


@contextmanager
def _signals_as_exits() -> Iterator[None]:
    """Exit normally on SIGTERM and SIGHUP, so that temporary files are removed.

    A signal that is ignored, as under `nohup`, stays ignored.
    """
    stops = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    stops = [number for number in stops if signal.getsignal(number) == signal.SIG_DFL]
    for number in stops:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in stops:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _compiling_on_all_cores(jobs: int | None) -> Iterator[None]:
    """Compile missing kernels in worker processes, which the library itself never starts."""
    from fastanom.kernels import compile

    with ExitStack() as stack:

        def start(kernel: compile.Kernel) -> bytes:
            from fastanom.kernels.pool import CompilerPool
            from fastanom.threads import thread_count

            show_notice(COMPILING)
            pool = stack.enter_context(closing(CompilerPool(thread_count(jobs))))
            compile.compiler = pool.compile
            return pool.compile(kernel)

        stack.callback(setattr, compile, "compiler", compile.compiler)
        compile.compiler = start
        yield


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Make a command. A parameter called `source` becomes INPUT... and the CSV options."""
    own = dict(inspect.signature(function).parameters)
    reading = inspect.signature(_open_input).parameters if own.pop("source", None) else {}

    @functools.wraps(function)
    def run(**options: Any) -> None:
        with _signals_as_exits(), progress_bar(), _compiling_on_all_cores(options.get("jobs")):
            if reading:
                options["source"] = _open_input(**{name: options.pop(name) for name in reading})
            function(**options)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own.values(), *reading.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
