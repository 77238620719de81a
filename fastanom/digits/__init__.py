"""Digit features, Benford tests, and telling made-up numbers from random ones."""

from fastanom.digits.benford_law import Benford, benford
from fastanom.digits.describing import features, write_features
from fastanom.digits.made_up import TrainedClassifier, classify, train, write_classes

__all__ = [
    "Benford",
    "TrainedClassifier",
    "benford",
    "classify",
    "features",
    "train",
    "write_classes",
    "write_features",
]
