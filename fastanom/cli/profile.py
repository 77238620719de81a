"""`fastanom profile`."""

import math
import shutil
import sys
from itertools import accumulate, groupby
from typing import Annotated, Any

from fastanom.cli.command import AsJson, Jobs, Output, command, names_option, split_names
from fastanom.cli.options import Option
from fastanom.cli.terminal import show, show_facts, show_json, show_table
from fastanom.errors import FastanomError
from fastanom.text import counted, number

Record = dict[str, Any]

_FIGURES = ("mean", "std", "min", "q1", "median", "q3", "max", "mad")
_OUTLIERS = {
    "outliers_zscore": "z>3",
    "outliers_modified_zscore": "mod.z>3.5",
    "outliers_tukey": "Tukey",
}
_NAME_WIDTH, _GROUPS_SHOWN = 20, 100
_BARS, _PLAIN_BARS = " ▁▂▃▄▅▆▇█", " .:-=+*#@"


@command
def profile(
    source: Any,
    output: Output = None,
    columns: Annotated[
        list[str] | None, names_option("Columns to describe. By default, every numeric one.")
    ] = None,
    exclude: Annotated[list[str] | None, names_option("Columns to leave out.")] = None,
    by: Annotated[
        str | None, Option(metavar="COL", help="Describe each value of COL by itself.")
    ] = None,
    quantiles: Annotated[
        list[str] | None,
        Option(metavar="Q,Q", help="Further quantiles, such as 0.01,0.99."),
    ] = None,
    quantile_method: Annotated[
        str, Option(metavar="NAME", help="NumPy's rule for quantiles: linear or weibull.")
    ] = "linear",
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Show each column's statistics, outliers and histogram."""
    from fastanom.io.rows import Rows, choose_columns
    from fastanom.io.writers.output import check_output, open_writer
    from fastanom.stats.columns.profile import profile, summarise
    from fastanom.stats.columns.table import ask, percentile_names
    from fastanom.threads import thread_count

    if output:
        check_output(output, source, ["median", "mad"])
    question = ask(_levels(quantiles), quantile_method)
    left_out = [*split_names(exclude, source.names), *([] if by is None else [by])]
    source.require(left_out)
    chosen = None if columns is None else split_names(columns, source.names)
    if chosen and set(chosen) <= set(left_out):
        raise FastanomError("--exclude and --by leave none of the --columns to describe.")
    names = choose_columns(source, chosen and [c for c in chosen if c not in left_out], left_out)
    rows = Rows(source.replayable(), names, thread_count(jobs))
    if by is None:
        table = profile(rows, question)
    else:
        from fastanom.features.group_profile import profile_groups

        table = profile_groups(rows, question, by)
    if output:
        with open_writer(output) as write:
            for batch in table.to_batches():
                write(batch)
    if as_json:
        show_json(summarise(table, rows, by))
    else:
        _show(summarise(table, rows, by, _GROUPS_SHOWN), percentile_names(question))
        if (groups := len(table) // len(names)) > _GROUPS_SHOWN:
            show(f"These are the first {_GROUPS_SHOWN} of {groups:,} groups. -o writes them all.")


def _levels(quantiles: list[str] | None) -> list[float]:
    try:
        return [float(text) for text in split_names(quantiles, [])]
    except ValueError as error:
        raise FastanomError("--quantiles takes numbers from 0 to 1, such as 0.01,0.99.") from error


def _show(summary: Record, percentiles: list[str]) -> None:
    facts = {"Rows": number(summary["rows"]), "Skipped": ", ".join(summary["skipped"])}
    show_facts((name, text) for name, text in facts.items() if text)
    for label, group in groupby(summary["columns"], lambda record: record.get("group")):
        records = list(group)
        if summary["by"] is not None:
            show()
            which = "is missing" if label is None else f"= {label}"
            rows = records[0]["count"] + records[0]["missing"]
            show(f"{summary['by']} {which}: {counted(rows, 'row')}", style="bold")
        _show_tables(records, percentiles)
    show()
    show("z, mod.z and Tukey count the outliers under each rule. A histogram spans Tukey's")
    show("fences, and its outer bars include the values beyond them.")


def _show_tables(records: list[Record], percentiles: list[str]) -> None:
    """As many tables as it takes to show every figure whole. Only long names are folded."""
    titles = {name: name for name in (*_FIGURES, *percentiles, "count", "missing")} | _OUTLIERS
    columns = [[title, *(number(r[name]) for r in records)] for name, title in titles.items()]
    columns.append(["histogram", *(_bars(record["histogram"]) for record in records)])
    names = ["column", *(record["column"] for record in records)]
    room = shutil.get_terminal_size().columns - min(max(map(len, names)), _NAME_WIDTH)
    while columns:
        ends = accumulate(2 + max(map(len, cells)) for cells in columns)
        fitting = max(sum(end <= room for end in ends), 1)
        header, *rows = zip(names, *columns[:fitting], strict=True)
        columns = columns[fitting:]
        show()
        show_table(header, rows, left=[0] if columns else [0, fitting])


def _bars(counts: list[int]) -> str:
    """Only an empty bin is blank."""
    bars = _BARS if (sys.stdout.encoding or "").lower().startswith("utf") else _PLAIN_BARS
    return "".join(bars[math.ceil((len(bars) - 1) * n / max(*counts, 1))] for n in counts)
