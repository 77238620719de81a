"""Detectors by their method names, and saved models by their files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastanom.errors import check_choice

if TYPE_CHECKING:
    from fastanom.io.atomic import PathLike
    from fastanom.model.detector import Detector

GUIDED = "guided"
# Where each method's detector is. `fastanom` exports it, and the contract tests cover it.
METHODS = {
    "auto": "methods.auto.detector.Auto",
    "guided": "methods.guided.detector.Guided",
    "robust-hotelling": "methods.hotelling.robust.RobustHotelling",
    "hotelling": "methods.hotelling.plain.Hotelling",
    "zscore": "methods.univariate.ZScore",
    "modified-zscore": "methods.univariate.ModifiedZScore",
    "tukey": "methods.univariate.Tukey",
    "isolation-forest": "methods.isolation.forest.IsolationForest",
    "random-cut-forest": "methods.random_cut.forest.RandomCutForest",
    "ecod": "methods.ecod.ECOD",
    "knn": "methods.knn.KNN",
    "lof": "methods.neighbours.local_outlier_factor.LocalOutlierFactor",
    "dbscan": "methods.neighbours.dbscan.DBSCAN",
}
# Monitor is listed apart, because it needs a time column and rows in order.
DETECTORS = METHODS | {"monitor": "methods.monitor.detector.Monitor"}
SAVED_KINDS = {
    **DETECTORS,
    "random-forest-classifier": "digits.forest.classifier.RandomForestClassifier",
}


def default_method(time: Any = None, examples: Any = None) -> str:
    """The method that these options imply."""
    return "monitor" if time else "auto" if examples is None else GUIDED


def detector_class(method: str) -> "type[Detector]":
    return resolve(DETECTORS[check_choice("method", method, DETECTORS)])


def resolve(path: str) -> Any:
    """Import the object at a dotted path within the package."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"fastanom.{module}"), name)


def load(path: "PathLike") -> Any:
    """Open a model that `save` wrote, in this or any earlier release.

    The file holds data only, and all of it is checked.

    Parameters:
        path: The model file.

    Example:
        >>> fa.ZScore().fit([40, 50, 60]).save("amounts.model")
        >>> fa.load("amounts.model").predict([55, 9000]).tolist()
        [1, -1]
    """
    from fastanom.io.model_file import FORMAT_VERSION, open_model

    with open_model(path) as file:
        kind = resolve(SAVED_KINDS[check_choice("kind of model", file.kind, SAVED_KINDS)])
        if file.version < FORMAT_VERSION:
            from fastanom.migrations import migrated

            file = migrated(file)
        return kind.from_file(file)
