"""The cell check: how surprising each cell is, alone and given the columns that predict it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastanom.features.categories import RARE, Category
from fastanom.features.encoder import Encoded, Encoder
from fastanom.features.inputs import TIME
from fastanom.features.marginal import GROSS, Marginal
from fastanom.features.quantities import Quantity
from fastanom.features.relations import (
    Pairing,
    Predictor,
    Relation,
    find_relations,
    logarithms,
    padded,
)
from fastanom.features.running import Running
from fastanom.features.times import Clock
from fastanom.io.blocks import column_values, copy_columns, select_columns, take_rows, with_columns
from fastanom.io.model_file import expect
from fastanom.kernels import cells as kernels
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.cells import NONE
from fastanom.kernels.tiles import Block
from fastanom.stats.trees import offsets

LEAST_SURPRISE = 6.0  # nats. A number that is less surprising needs no closer look.
WRONG = 10.0  # A cell that is so surprising is taken to be wrong, whatever the rate of flags.
SUSPECT = 8.0  # A cell that is so surprising leads its row's reasons.
_FAR_OUT = 9.5  # nats before chance is taken off. One value in 13,000 is so far out.
_MOST_VALUES = 2**19  # of the sample, to learn the relations from
_VALUE, _LOGARITHM, _LEVEL, _RESIDUAL = range(4)  # the forms in which a check reads a column


class Rules(NamedTuple):
    """What a model checks beyond rare levels, rare blanks and the reach of running columns."""

    tails: bool = False  # of each quantity
    relations: list[Relation] = []  # noqa: RUF012
    pairings: list[Pairing] = []  # noqa: RUF012

    @classmethod
    def of(cls, encoder: Encoder, sample: Matrix) -> "Rules":
        """All the rules that a sample of inputs supports."""
        values, columns = sample[:, : encoder.inputs.width], encoder.columns
        if len(columns) == 1:
            return cls(tails=True)
        values = values[:: values.size // _MOST_VALUES + 1].copy()
        for at, marginal in marginals(encoder, training=True).items():
            values[marginal.is_gross(values[:, at]), at] = np.nan
        running = {*encoder.running}
        # No sum holds across midnight for times of day that start again there.
        numbers = [own.column for own in encoder.quantities if not own.dawn]
        labels = [own for own in columns if isinstance(own, Category)]
        levels = {own.column: own.numbers(values[:, own.column].copy()) for own in labels}
        predicted = [at for at in levels if at not in running]
        return cls(
            True,
            *find_relations(values, numbers, encoder.inputs.places_of(TIME), predicted, levels),
        )

    @property
    def all(self) -> list[Relation | Pairing]:
        return [*self.relations, *self.pairings]

    def check(self, encoder: Encoder) -> None:
        inputs = range(encoder.inputs.width)
        labels = {own.column for own in encoder.columns if isinstance(own, Category)}
        for relation in self.relations:
            relation.check()
        for rule in self.all:
            known = all(at in inputs for at in (rule.column, *rule.partners))
            has_levels = rule.by.column in {NONE, *labels} or len(rule.by.edges)
            expect(known and has_levels, "a relation has unknown columns")
        for pairing in self.pairings:
            label = encoder.columns[pairing.column]
            fits = isinstance(label, Category) and (pairing.expected < len(label.codes)).all()
            expect(fits, "a relation has unknown levels")


class _Figure(NamedTuple):
    """A check of numbers. Each source is an input's place and the form in which it is read."""

    column: int
    marginal: Marginal
    sources: Sequence[tuple[int, int]]
    relation: Relation | None = None
    cap: tuple[int, int] | None = None  # The surprise is at most the square of this.


class CellCheck:
    """Its surprises are net: each is less what the many checks of a table would give by chance."""

    def __init__(self, encoder: Encoder, rules: Rules, training: bool) -> None:
        """Set `training` to check the rows that the fit has seen."""
        self._encoder, self._rules, self._training = encoder, rules, training
        self._figures = [*_alone(encoder, rules.tails, training), *map(_related, rules.relations)]
        self._rarely_blank = np.flatnonzero(encoder.blank_chances < RARE)
        self._of_blanks = -np.log(encoder.blank_chances[self._rarely_blank])
        self._predictors = {rule.by.column: rule.by for rule in rules.all}
        sources, self._checks = _compiled(self._figures)
        self._plain = np.array([at for at, form in sources if form == _VALUE], np.int64)
        self._made = [(place, *own) for place, own in enumerate(sources) if own[1] != _VALUE]

    @property
    def is_idle(self) -> bool:
        has_levels = any(isinstance(own, Category | Clock) for own in self._encoder.transforms)
        return not (self._figures or has_levels or self._rarely_blank.size)

    def worst(self, block: Block, encoded: Encoded, has_blanks: bool) -> Floats:
        """The surprise of each row's worst cell."""
        worst, levels = np.zeros(block.rows), self._levels(block, encoded)
        self._check_figures(block, encoded, levels, worst[:, None])
        for _, _, surprises in self._of_levels(block, levels):
            np.maximum(worst, surprises, out=worst)
        if has_blanks and self._rarely_blank.size:
            kernels.blank_surprises(
                select_columns(block, self._rarely_blank), self._of_blanks, worst
            )
        return worst

    def fill(self, block: Block, out: Floats) -> None:
        """Fill in the surprise of each row's worst cell."""
        out[:] = self.worst(block, self._encoder.encode(block, by_level=True), has_blanks=True)

    def by_cell(self, block: Block, encoded: Encoded) -> Matrix:
        """Rows × inputs: each cell's surprise, alone or as the one to blame for a broken relation.

        Any column of a broken relation may be the wrong one. The likeliest is the one whose other
        relations are broken too.
        """
        levels = self._levels(block, encoded)
        self._check_figures(
            block, encoded, levels, found := np.zeros((block.rows, len(self._figures)))
        )
        checks = [
            (own.column, own.relation, at) for own, at in zip(self._figures, found.T, strict=True)
        ]
        alone, blame = np.zeros((2, self._encoder.inputs.width, block.rows))
        blank = np.isnan(copy_columns(select_columns(block, self._rarely_blank)))
        alone[self._rarely_blank] = blank * self._of_blanks[:, None]
        total, counts = np.zeros_like(blame), np.zeros(len(blame))
        for column, rule, surprises in (*checks, *self._of_levels(block, levels)):
            table = blame if rule else alone
            np.maximum(table[column], surprises, out=table[column])
            for at in (column, *rule.partners) if rule else ():
                total[at] += surprises.clip(max=2 * GROSS) * (1 if at == column else 0.75)
                counts[at] += 1
        rows = np.flatnonzero(worst := blame.max(axis=0))
        shares = total[:, rows] / (counts[:, None] + 2)
        blame[:, rows] = shares / shares.max(axis=0) * worst[rows]
        # A cell that is far out by itself accounts for the relations that its row breaks.
        is_far = alone >= min(SUSPECT, max(_FAR_OUT - _by_chance(self._figures), 1))
        most, sizes = alone.max(axis=0), self._sizes(block) * is_far
        # Of several, the one that looks farthest out comes first. A short tail would mislead.
        alone = np.where(sizes > 0, most * sizes / sizes.max(axis=0).clip(1e-9), alone)
        return np.maximum(alone, np.where(is_far.any(axis=0), blame.clip(max=most / 2), blame)).T

    def _sizes(self, block: Block) -> Matrix:
        """Inputs × rows: about the log of the spreads from a quantity to its centre, or else 0."""
        values, sizes = take_rows(block), np.zeros((self._encoder.inputs.width, block.rows))
        for own in self._encoder.quantities if not self._encoder.baselines else ():
            main, at = own.marginal.main, own.column
            with np.errstate(over="ignore"):
                spreads = np.abs(values[:, at] - main.centre) / (main.spread or np.inf)
            sizes[at] = np.log1p(np.nan_to_num(spreads))
        return sizes

    def levels_of(self, by: Predictor, values: Matrix) -> Integers:
        """A predictor's level in each of these rows of inputs."""
        if by.column == NONE:
            return np.empty(0, np.int64)
        own, label = values[:, by.column].copy(), self._encoder.columns[by.column]
        return label.numbers(own) if isinstance(label, Category) else by.bins(own)

    def _levels(self, block: Block, encoded: Encoded) -> dict[int, Integers]:
        binned = (by for by in self._predictors.values() if len(by.edges))
        return encoded.levels | {
            by.column: by.bins(column_values(block, by.column)) for by in binned
        }

    def _check_figures(
        self, block: Block, encoded: Encoded, levels: Mapping[int, Integers], out: Matrix
    ) -> None:
        if not self._figures:
            return
        made: dict[int, Floats] = {}
        for place, at, form in self._made:
            if form == _LOGARITHM:
                made[place] = logarithms(column_values(block, at))
            elif form == _LEVEL:
                made[place] = levels[at].astype(float)
            else:
                feature = int(self._encoder.owners.searchsorted(at))
                made[place] = column_values(encoded.features, feature)
        kernels.surprises(with_columns(select_columns(block, self._plain), made), self._checks, out)

    def _of_levels(
        self, block: Block, levels: Mapping[int, Integers]
    ) -> Iterator[tuple[int, Pairing | None, Floats]]:
        for at, surprises in level_surprises(self._encoder, block, levels, self._training).items():
            yield at, None, surprises
        for pairing in self._rules.pairings:
            own, expected = (
                levels[pairing.column],
                pairing.expected_levels(levels[pairing.by.column]),
            )
            disagrees = (own != expected) & (expected != NONE) & (own >= 0)
            yield pairing.column, pairing, disagrees * pairing.surprise


def level_surprises(
    encoder: Encoder, block: Block, levels: Mapping[int, Integers], training: bool = False
) -> dict[int, Floats]:
    """How surprising each row's level is by itself, for each label and each time with a cycle."""
    return {
        own.column: own.surprises(column_values(block, own.column), levels[own.column], training)
        for own in encoder.transforms
        if isinstance(own, Category | Clock) and own.column in levels
    }


def marginals(encoder: Encoder, training: bool) -> dict[int, Marginal]:
    """The distribution of each quantity, running number and time, by its place."""
    found = {}
    for at, column in enumerate(encoder.columns):
        if isinstance(own := column.running if isinstance(column, Clock) else column, Running):
            found[at] = own.marginal(training)
        elif isinstance(column, Quantity):
            found[at] = column.marginal
    return found


def _alone(encoder: Encoder, tails: bool, training: bool) -> Iterator[_Figure]:
    residuals = encoder.residuals
    for at, marginal in marginals(encoder, training).items():
        if tails or not isinstance(encoder.columns[at], Quantity):
            # With `by`, a value that is far out in the table must also be so in its group.
            cap = (at, _RESIDUAL) if at in residuals else None
            yield _Figure(at, marginal, [(at, _VALUE)], cap=cap)
            if cap:
                yield _Figure(at, residuals[at], [cap])


def _related(relation: Relation) -> _Figure:
    pairs = zip(relation.columns, relation.logged, strict=True)
    sources = [(at, _LOGARITHM if logged else _VALUE) for at, logged in pairs]
    return _Figure(relation.column, relation.residual, sources, relation)


def _by_chance(figures: Sequence[_Figure]) -> float:
    """The surprise that so many tails give in an ordinary row. Real ones are longer than fitted."""
    return math.log(4 * len(figures) or 1)


def _compiled(figures: Sequence[_Figure]) -> tuple[list[tuple[int, int]], kernels.Checks]:
    """The columns of the kernel's block, and the checks in the kernel's form."""
    places: dict[tuple[int, int], int] = {}

    def place(source: tuple[int, int] | None) -> int:
        return NONE if source is None else places.setdefault(source, len(places))

    by_chance = _by_chance(figures)
    columns: list[int] = []
    weights, links, ordinary, populations = [], [], [], []
    levels = [np.empty((0, 2))]
    for _, marginal, sources, relation, cap in figures:
        columns += map(place, sources)
        weights += relation.weights if relation else [1.0]
        by = (relation.by.column, _LEVEL) if relation and len(relation.levels) else None
        links.append(
            [place(by), sum(map(len, levels)), len(relation.levels) if relation else 0, place(cap)]
        )
        levels += [padded(relation.levels, np.nan)] if relation and by else []
        ordinary.append(
            marginal.ordinary(min(LEAST_SURPRISE + by_chance, _FAR_OUT), LEAST_SURPRISE)
        )
        for own in marginal.populations:
            tails = (t._replace(surprise=t.surprise - by_chance) for t in (own.below, own.above))
            populations.append([own.least, own.most, *(figure for t in tails for figure in t)])
    centres, spreads = np.concatenate(levels).T.copy()
    return [*places], kernels.Checks(
        offsets(np.array([len(own.sources) for own in figures], np.int64)),
        np.array(columns, np.int64),
        np.array(weights),
        np.array(links, np.int64),
        centres,
        spreads,
        np.array(ordinary),
        np.array([own.marginal.signs for own in figures]),
        offsets(np.array([len(own.marginal.populations) for own in figures], np.int64)),
        np.array(populations),
    )
