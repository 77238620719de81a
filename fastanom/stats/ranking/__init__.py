"""Exact metrics of scores against labels."""

from fastanom.stats.ranking.ranking import Ranking

__all__ = ["Ranking"]
