"""Plots. Each draws on the matplotlib axes `ax`, or on new ones, and returns them."""

from fastanom.errors import needs_extra

with needs_extra("plot"):
    from fastanom.plot.columns import box_plots, correlation, histograms
    from fastanom.plot.digits import benford, importances
    from fastanom.plot.evaluation import cost, cumulative_scores, precision_recall, roc
    from fastanom.plot.plane import boundary
    from fastanom.plot.scores import score_histogram, score_sequence

__all__ = [
    "benford",
    "boundary",
    "box_plots",
    "correlation",
    "cost",
    "cumulative_scores",
    "histograms",
    "importances",
    "precision_recall",
    "roc",
    "score_histogram",
    "score_sequence",
]
