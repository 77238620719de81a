"""The summary of a job, for a person at a terminal: what was found, and then how."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from fastanom.cli.terminal import show, show_facts, show_table
from fastanom.job.facts import facts, finding_cells, headline, leading, left_over
from fastanom.text import counted

_FAILURES_SHOWN = 10


def show_summary(summary: Mapping[str, Any]) -> None:
    if "flagged" in summary:
        show(headline(summary), style="bold")
        show()
    if shown := leading(findings := summary.get("findings", [])):
        show_table(["rows", "example", "score", "finding"], map(finding_cells, shown), left=[3])
        if rest := left_over(findings):
            show(f"{rest} --json lists them.")
        show()
    written = [("Written", summary["output"])] if summary["output"] else []
    show_facts([*facts(summary), *_batches(summary.get("batches")), *written])


def _batches(batches: Mapping[str, Any] | None) -> Iterator[tuple[str, str]]:
    """How the gate would have judged the batches of a fit."""
    if batches:
        failed, count = batches["failed"], counted(batches["count"], batches["unit"])
        yield (
            "Batches",
            f"{count}. Judged by the others, {len(failed) or 'none'} would have failed.",
        )
        for label, why in islice(failed.items(), _FAILURES_SHOWN):
            yield "", f"{label}: {why}"
