"""Build the search tree of a table's distinct rows, in a fit or from a model file."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastanom import progress
from fastanom.io.aligned import aligned_zeros
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Integers, Matrix
from fastanom.kernels.neighbours import distinct
from fastanom.kernels.neighbours import tree as trees
from fastanom.kernels.neighbours.tree import LEAF, Nodes, Quantizer, Sketches, Tree, TreeInput
from fastanom.methods.neighbours.space import EDGE, VALUES_PER_RUN, short_runs
from fastanom.threads import run_all, spans

MAX_ROWS = 2**31 - 1
_FEWEST_LEAVES = 32  # that are worth a thread


class HeldRows(NamedTuple):
    """What a model file holds of a search tree: its rows, in the order of their first appearance.

    Of two rows at the same distance from a query, the earlier one counts as the nearer.
    """

    rows: Matrix  # all distinct
    copies: Integers  # how many training rows each stands for
    metric: str  # "euclidean" or "manhattan"


def held_order(tree: Tree) -> Integers:
    """Return the index that takes a value for each of the tree's rows into `held_rows` order."""
    return tree.rank.argsort()


def held_rows(tree: Tree) -> HeldRows:
    order, metric = held_order(tree), "manhattan" if tree.manhattan else "euclidean"
    return HeldRows(tree.rows[order], tree.copies[order], metric)


def tree_of(held: HeldRows, width: int, jobs: int) -> Tree:
    """Build the tree again. `values[tree.rank]` takes values for the held rows into its order."""
    rows, copies, metric = held
    expect(rows.shape == (len(copies), width) and len(rows) <= MAX_ROWS, "its rows are misshapen")
    in_range = rows.min(initial=0) >= -EDGE and rows.max(initial=0) <= EDGE
    expect(in_range and (copies > 0).all(), "its rows are not valid")
    expect(metric in ("euclidean", "manhattan"), "its metric is unknown")
    return build_tree(rows, np.arange(len(rows)), copies, metric == "manhattan", jobs)


def find_originals(rows: Matrix) -> Integers:
    """For each row, the first that equals it. Bits are compared, so no value may be -0.0."""
    table = np.full(2 << len(rows).bit_length(), -1, np.int32)
    first = np.empty(len(rows), np.int64)
    for part in short_runs(*rows.shape):
        distinct.find_originals(rows.view(np.int64), part.start, part.stop, table, first)
    return first


def index_rows(rows: Matrix, manhattan: bool, jobs: int) -> tuple[Tree, Integers]:
    """Build a tree of the distinct rows. Also return the place of each row, or its original."""
    originals = find_originals(rows)
    copies = np.bincount(originals)
    tree = build_tree(rows, np.flatnonzero(copies), copies, manhattan, jobs)
    place_of = np.empty(len(rows), np.int64)
    place_of[tree.rank] = np.arange(len(tree.rank))
    return tree, place_of.take(originals)


def build_tree(
    rows: Matrix,
    chosen: Integers,
    copies: Integers,
    manhattan: bool,
    jobs: int,
    grid: Quantizer | None = None,
) -> Tree:
    """Build a tree of the chosen rows, which are distinct. A row's rank is its place in `rows`."""
    count, width = len(chosen), rows.shape[1]
    leaves, pairs = -(-count // LEAF), (width + 1) // 2
    size = max(2 * leaves - 1, 0)
    tree = Tree(
        np.empty((count, width)),
        np.empty(count, np.int64),
        np.empty(count, np.int32),
        Nodes(np.zeros(size, np.int64), np.zeros(size), *np.empty((2, size, width))),
        Quantizer(np.zeros(width), np.zeros(width), 0.0),
        Sketches(
            aligned_zeros((leaves, pairs + 1, LEAF), np.int32),
            *np.zeros((2, size, pairs), np.int32),
        ),
        manhattan,
    )
    given = TreeInput(rows, copies, chosen.copy(), np.empty_like(chosen))
    most = min(VALUES_PER_RUN // (LEAF * width) + 1, max(-(-leaves // jobs), _FEWEST_LEAVES))
    rounds = list(_rounds(leaves, most))
    for done, runs in enumerate(rounds):
        progress.report("Indexing", done, len(rounds))
        run_all(lambda run: trees.grow_nodes(tree, given, *run), runs, jobs)
    trees.enclose_nodes(tree.rows, tree.nodes)
    if count and width >= trees.SKETCHED_COLUMNS:
        tree = tree._replace(grid=grid or _grid(tree.rows, tree.nodes))
        run_all(lambda run: trees.sketch_nodes(tree, *run), spans(size, 2 * most), jobs)
    return tree


def subtree(tree: Tree, chosen: Integers, jobs: int) -> tuple[Tree, Integers]:
    """Build a tree of the rows at these rising places. Also return its rows' places in `tree`."""
    if len(chosen) == len(tree.rows):
        return tree, chosen
    # The whole tree's quantizer also suits the rows left out, which are searched for later.
    fewer = build_tree(tree.rows, chosen, tree.copies, tree.manhattan, jobs, tree.grid)
    return fewer._replace(rank=tree.rank[fewer.rank]), fewer.rank.astype(np.int64)


def _rounds(leaves: int, most: int) -> Iterator[list[tuple[int, int]]]:
    """Yield, level by level, the ranges of nodes that threads can build at the same time.

    A range is a whole branch of up to `most` leaves, or just the top node of a larger branch.
    """
    level = [(0, leaves)] if leaves else []
    while level:
        yield [(node, node + (1 if size > most else 2 * size - 1)) for node, size in level]
        level = [
            child
            for node, size in level
            if size > most
            for child in ((node + 1, size // 2), (node + size // 2 * 2, size - size // 2))
        ]


def _grid(rows: Matrix, nodes: Nodes) -> Quantizer:
    """Choose the finest steps that cover all but far outliers, and let no sum overflow int32."""
    count = 3 * min(-(-len(rows) // 3), 128)
    thirds = rows.take(np.arange(count) * len(rows) // count, axis=0).reshape(-1, 3, rows.shape[1])
    low = thirds.min(axis=0).max(axis=0)  # An outlier spoils only the third that it is in.
    high = np.maximum(thirds.max(axis=0).min(axis=0), low)
    # A column that is mostly constant has no range of its own to go by.
    margin = 4 * np.maximum(high - low, np.sort(high - low)[len(low) // 2] or np.inf)
    low, high = np.maximum(low - margin, nodes.low[0]), np.minimum(high + margin, nodes.high[0])
    step = max(np.linalg.norm(high - low) / 46_000, (high - low).max() / 32_000, 1e-150)
    return Quantizer(low, high, float(1 / step))
