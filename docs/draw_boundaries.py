"""Draws boundaries.png: `python docs/draw_boundaries.py`. It needs the `test` extra."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.datasets import make_blobs, make_moons

import fastanom as fa
from fastanom.catalog import METHODS, detector_class

ROWS, NOISE_SHARE = 300, 0.15
PARAMS = {"robust-hotelling": {"trim": NOISE_SHARE}, "lof": {"n_neighbors": 35}}


def toy_sets() -> dict[str, NDArray[np.float64]]:
    """The five sets of scikit-learn's comparison of outlier detectors."""
    rng, noisy = np.random.default_rng(42), round(ROWS * NOISE_SHARE)
    clean, apart = ROWS - noisy, [[2, 2], [-2, -2]]
    shapes = {
        "one blob": make_blobs(clean, centers=[[0, 0]], cluster_std=0.5, random_state=0)[0],
        "two blobs": make_blobs(clean, centers=apart, cluster_std=0.5, random_state=0)[0],
        "unequal blobs": make_blobs(clean, centers=apart, cluster_std=[1.5, 0.3], random_state=0)[
            0
        ],
        "moons": 4 * (make_moons(clean, noise=0.05, random_state=0)[0] - [0.5, 0.25]),
        "uniform": rng.uniform(-7, 7, (clean, 2)),
    }
    return {name: np.vstack([x, rng.uniform(-6, 6, (noisy, 2))]) for name, x in shapes.items()}


def main() -> None:
    sets = toy_sets()
    figure = Figure(figsize=(1.9 * len(sets), 1.75 * len(METHODS)), layout="constrained")
    for row, method in zip(figure.subplots(len(METHODS), len(sets)), METHODS, strict=True):
        for axes, (name, values) in zip(row, sets.items(), strict=True):
            detector = detector_class(method)(alpha=NOISE_SHARE, **PARAMS.get(method, {}))
            fa.plot.boundary(detector.fit(values), values, ax=axes).get_legend().remove()
            axes.set(xticks=[], yticks=[], xlabel="", ylabel=method if axes is row[0] else "")
            axes.set_title(name if axes.get_subplotspec().is_first_row() else "", loc="left")
    figure.savefig(Path(__file__).with_name("boundaries.png"), dpi=90)


if __name__ == "__main__":
    main()
