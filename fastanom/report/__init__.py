"""One self-contained HTML page about a file job."""

from fastanom.errors import needs_extra

with needs_extra("plot"):
    from fastanom.report.page import Report

__all__ = ["Report"]
