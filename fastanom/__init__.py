"""A compiled anomaly-scoring engine for millions of rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastanom.errors import FastanomError, NotFittedError
from fastanom.progress import on_progress

if TYPE_CHECKING:
    from fastanom import digits, metrics
    from fastanom import plot as plot
    from fastanom import spark as spark
    from fastanom.catalog import load
    from fastanom.digits.forest.classifier import RandomForestClassifier
    from fastanom.io.sources.inputs import open_csv, open_excel
    from fastanom.job import fit, score
    from fastanom.methods.hotelling import Hotelling
    from fastanom.methods.isolation.forest import IsolationForest
    from fastanom.methods.neighbours.dbscan import DBSCAN
    from fastanom.methods.neighbours.local_outlier_factor import LocalOutlierFactor
    from fastanom.methods.random_cut.forest import RandomCutForest
    from fastanom.methods.robust_hotelling import RobustHotelling
    from fastanom.methods.univariate import ModifiedZScore, Tukey, ZScore
    from fastanom.stats.columns.table import column_stats
    from fastanom.stats.moments import Moments

__version__ = "0.2.0"

# Without `plot` and `spark`, which need their extras.
__all__ = [
    "DBSCAN",
    "FastanomError",
    "Hotelling",
    "IsolationForest",
    "LocalOutlierFactor",
    "ModifiedZScore",
    "Moments",
    "NotFittedError",
    "RandomCutForest",
    "RandomForestClassifier",
    "RobustHotelling",
    "Tukey",
    "ZScore",
    "column_stats",
    "digits",
    "fit",
    "load",
    "metrics",
    "on_progress",
    "open_csv",
    "open_excel",
    "score",
]

# Names are imported on first use, so that `fastanom --help` does not wait for Numba.
_SUBMODULES = ("digits", "metrics", "plot", "spark")
_HOMES = {
    "DBSCAN": "methods.neighbours.dbscan",
    "Hotelling": "methods.hotelling",
    "IsolationForest": "methods.isolation.forest",
    "LocalOutlierFactor": "methods.neighbours.local_outlier_factor",
    "ModifiedZScore": "methods.univariate",
    "Moments": "stats.moments",
    "RandomCutForest": "methods.random_cut.forest",
    "RandomForestClassifier": "digits.forest.classifier",
    "RobustHotelling": "methods.robust_hotelling",
    "Tukey": "methods.univariate",
    "ZScore": "methods.univariate",
    "column_stats": "stats.columns.table",
    "fit": "job",
    "load": "catalog",
    "open_csv": "io.sources.inputs",
    "open_excel": "io.sources.inputs",
    "score": "job",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"fastanom.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastanom' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fastanom.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
