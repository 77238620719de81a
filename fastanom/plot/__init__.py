"""Plots. Each draws on the matplotlib axes `ax`, or on new ones, and returns them."""

from fastanom.errors import needs_extra

with needs_extra("plot"):
    from fastanom.plot import style

__all__ = ["style"]
