"""The summary of a job, for a person at a terminal: what was found, and then how."""

from collections.abc import Mapping
from typing import Any

from fastanom.cli.terminal import show, show_facts, show_table
from fastanom.job.facts import facts, finding_cells, headline, leading, left_over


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
    show_facts([*facts(summary), *written])
