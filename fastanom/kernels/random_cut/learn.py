"""Grow the trees on samples, and keep them on a time-decayed sample of a stream."""

import math

import numpy as np

from fastanom.kernels.arrays import Array3D, Floats, Integers, Matrix
from fastanom.kernels.chance import random_bits, random_fraction
from fastanom.kernels.compile import helper, inline, lean_kernel
from fastanom.kernels.random_cut.tree import (
    CutForest,
    displacement,
    fit_box,
    forget,
    insert,
    top_of,
)
from fastanom.kernels.words import signed


@lean_kernel
def grow(forest: CutForest, tree: int, rows: Matrix, members: Integers) -> None:
    """Fill an empty tree. Insertion draws from the same distribution as cutting from the top."""
    top = top_of(forest, tree)
    for place, member in enumerate(members):
        seed = random_bits(forest.seeds[tree], place)
        forest.leaves[tree, place] = insert(forest, top, rows[member], seed, top + 2 * place)


@lean_kernel
def stream(
    forest: CutForest,
    decay: float,
    rows: Matrix,
    first: int,
    stop: int,
    scores: Matrix,
    parts: Array3D[np.float64],
) -> None:
    """Score each row and then offer it to the tree, for the groups of trees `first` to `stop`.

    Each group adds to its own `scores[group, row]` and `parts[group, row]`, which may be empty.
    """
    for group in range(first, stop):
        for tree in range(group, len(forest.priorities), len(scores)):
            top = top_of(forest, tree)
            for i in range(len(rows)):
                row = rows[i]
                scores[group, i] += displacement(forest, top, row, parts[group, i])
                seed = random_bits(forest.seeds[tree], forest.seen[tree])
                # The logarithm of Efraimidis and Spirakis' key, for the weight exp(decay × time).
                priority = math.log(-math.log(random_fraction(seed, 0))) - decay * forest.seen[tree]
                forest.seen[tree] += 1
                if (
                    forest.mass[top] < forest.priorities.shape[1]
                    or priority < forest.priorities[tree, 0]
                ):
                    _admit(forest, tree, row, priority, seed)


@lean_kernel
def fit_boxes(forest: CutForest, nodes: Integers) -> None:
    """Work out these inner nodes' boxes and masses. Children must come before their parents."""
    for node in nodes:
        fit_box(forest, node)
        left, right = forest.children[node, 0], forest.children[node, 1]
        forest.mass[node] = forest.mass[left] + forest.mass[right]


@helper
def _admit(forest: CutForest, tree: int, row: Floats, priority: float, seed: np.uint64) -> None:
    """Take the row in. In a full tree, it replaces the row with the highest priority."""
    top = top_of(forest, tree)
    held = signed(forest.mass[top])
    if held < forest.priorities.shape[1]:
        place, near = _sift_up(forest, tree, held, priority), top + 2 * held
    else:
        near = signed(forest.leaves[tree, 0])
        forget(forest, top, near)
        place = _sift_down(forest, tree, priority)
    forest.priorities[tree, place], forest.leaves[tree, place] = (
        priority,
        insert(forest, top, row, seed, near),
    )


@inline
def _sift_up(forest: CutForest, tree: int, place: int, priority: float) -> int:
    while place and forest.priorities[tree, (place - 1) // 2] < priority:
        place = _move(forest, tree, (place - 1) // 2, place)
    return place


@inline
def _sift_down(forest: CutForest, tree: int, priority: float) -> int:
    place, size = 0, forest.priorities.shape[1]
    while 2 * place + 1 < size:
        left, right = 2 * place + 1, min(2 * place + 2, size - 1)
        child = right if forest.priorities[tree, right] > forest.priorities[tree, left] else left
        if forest.priorities[tree, child] <= priority:
            break
        place = _move(forest, tree, child, place)
    return place


@inline
def _move(forest: CutForest, tree: int, source: int, hole: int) -> int:
    forest.priorities[tree, hole] = forest.priorities[tree, source]
    forest.leaves[tree, hole] = forest.leaves[tree, source]
    return source
