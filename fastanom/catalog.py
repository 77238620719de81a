"""Detectors by their method names, and saved models by their files."""

from typing import TYPE_CHECKING, Any

import fastanom
from fastanom.errors import check_choice

if TYPE_CHECKING:
    from fastanom.io.atomic import PathLike
    from fastanom.methods.contract import Detector

DEFAULT_METHOD = "robust-hotelling"
METHODS = {
    "robust-hotelling": "RobustHotelling",
    "hotelling": "Hotelling",
    "zscore": "ZScore",
    "modified-zscore": "ModifiedZScore",
    "tukey": "Tukey",
    "isolation-forest": "IsolationForest",
    "random-cut-forest": "RandomCutForest",
    "lof": "LocalOutlierFactor",
    "dbscan": "DBSCAN",
}
_SAVED_KINDS = {**METHODS, "random-forest-classifier": "RandomForestClassifier"}


def detector_class(method: str) -> "type[Detector[Any]]":
    return getattr(fastanom, METHODS[check_choice("method", method, METHODS)])


def load(path: "PathLike") -> Any:
    """Open a model that `save` wrote. The file holds data only, and all of it is checked."""
    from fastanom.io.model_file import open_model

    with open_model(path) as file:
        kind = check_choice("kind of model", file.kind, _SAVED_KINDS)
        return getattr(fastanom, _SAVED_KINDS[kind]).from_file(file)
