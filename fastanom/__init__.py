"""A compiled anomaly-scoring engine for millions of rows.

The examples in its docstrings assume `import fastanom as fa` and `import numpy as np`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastanom.catalog import SAVED_KINDS, load, resolve
from fastanom.errors import CheckFailed, FastanomError, NotFittedError
from fastanom.progress import on_progress

if TYPE_CHECKING:
    from fastanom import digits as digits
    from fastanom import metrics as metrics
    from fastanom import plot as plot
    from fastanom import spark as spark
    from fastanom.digits.forest.classifier import RandomForestClassifier as RandomForestClassifier
    from fastanom.io.sources.inputs import open_csv as open_csv
    from fastanom.io.sources.inputs import open_excel as open_excel
    from fastanom.job import fit as fit
    from fastanom.job import score as score
    from fastanom.methods.auto.detector import Auto as Auto
    from fastanom.methods.ecod import ECOD as ECOD
    from fastanom.methods.guided.detector import Guided as Guided
    from fastanom.methods.hotelling.plain import Hotelling as Hotelling
    from fastanom.methods.hotelling.robust import RobustHotelling as RobustHotelling
    from fastanom.methods.isolation.forest import IsolationForest as IsolationForest
    from fastanom.methods.knn import KNN as KNN
    from fastanom.methods.monitor.detector import Monitor as Monitor
    from fastanom.methods.neighbours.dbscan import DBSCAN as DBSCAN
    from fastanom.methods.neighbours.local_outlier_factor import (
        LocalOutlierFactor as LocalOutlierFactor,
    )
    from fastanom.methods.random_cut.forest import RandomCutForest as RandomCutForest
    from fastanom.methods.univariate import ModifiedZScore as ModifiedZScore
    from fastanom.methods.univariate import Tukey as Tukey
    from fastanom.methods.univariate import ZScore as ZScore
    from fastanom.model.detector import Detector as Detector
    from fastanom.stats.columns.table import column_stats as column_stats
    from fastanom.stats.moments import Moments as Moments

__version__ = "0.4.0"

# Names are imported on first use, so that a job imports only what it needs.
_SUBMODULES = ("digits", "metrics", "plot", "spark")
_PATHS = (
    *SAVED_KINDS.values(),
    "io.sources.inputs.open_csv",
    "io.sources.inputs.open_excel",
    "job.fitting.fit",
    "job.scoring.score",
    "model.detector.Detector",
    "stats.columns.table.column_stats",
    "stats.moments.Moments",
)
_HOMES = {path.rpartition(".")[2]: path for path in _PATHS}

# Without `plot` and `spark`, which need their extras.
__all__ = ["CheckFailed", "FastanomError", "NotFittedError"]
__all__ += ["digits", "load", "metrics", "on_progress", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"fastanom.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastanom' has no attribute {name!r}")
    globals()[name] = resolve(_HOMES[name])
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
