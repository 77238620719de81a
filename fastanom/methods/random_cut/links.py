"""The check that a file's links form trees, which the kernels then follow without looking."""

import numpy as np

from fastanom.io.model_file import expect
from fastanom.kernels.random_cut.tree import Forest


def check_links(forest: Forest, held: int) -> None:
    """Mass falls strictly from parent to child, so links that agree both ways form trees."""
    parent, children, mass = forest.parent, forest.children, forest.mass.astype(np.int64)
    nodes, size = np.arange(parent.size), 2 * forest.lots.shape[1]
    top = nodes - nodes % size
    expect(
        (parent - parent % size == top).all()
        and (children - children % size == top[:, None]).all()
        and not (parent % 2).any(),
        "a link leaves its tree",
    )
    tops, below = nodes[::size], nodes[(mass != 0) & (nodes != top)]
    forks, roots = below[below % 2 == 0], children[tops, 0]
    expect(
        (mass >= 0).all()
        and (mass[tops] == held).all()
        and (mass[roots] == held).all()
        and (mass[children[forks]] > 0).all()
        and (mass[children[forks]].sum(axis=1) == mass[forks]).all()
        and (mass[parent[below]] > 0).all(),
        "the masses in a tree do not add up",
    )
    expect(
        (children[tops, 1] == tops).all()
        and (parent[roots] == tops).all()
        and (children[forks, 0] != children[forks, 1]).all()
        and (parent[children[forks]] == forks[:, None]).all()
        and (children[parent[below]] == below[:, None]).any(axis=1).all()
        and (not held or (roots != tops).all()),
        "the links in a tree disagree",
    )
    leaves = forest.leaves[:, :held]
    expect(
        (leaves // size == tops[:, None] // size).all()
        and (np.bincount(leaves.ravel(), minlength=mass.size) == mass * (nodes % 2)).all(),
        "a tree's leaves are not its sample",
    )
