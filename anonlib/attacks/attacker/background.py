"""What the attacker knows of the population: a synthetic table, which fills in a release's ranges, sets and stars."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from anonlib.attacks import generators
from anonlib.attacks.attacker import stand_ins
from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.codes import missing_code, recode
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.published import read_published
from anonlib.attacks.tables.release import ParsedRelease, read_column
from anonlib.attacks.utility.metrics import binning, by_frequency
from anonlib.errors import PolicyError
from anonlib.policy import Column, Grid
from anonlib.util.threads import in_parallel

LEAST_ROWS, MOST_ROWS = 5_000, 100_000
MOST_CELLS = 1_000_000  # of the synthetic table
CART_CELLS = 300_000  # that CART learns from, unless it is to be saved
MOST_STAND_INS = 400_000
MOST_CLASSES = 24
CANDIDATES = 2, 6  # the fewest and most values drawn for a cell, of which the one that suits its row is kept
MOST_DRAWS = 10_000_000
CHUNK_ROWS = 500_000
MOST_CLUES = 16  # columns tried as the help in filling in another
Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Knowledge:
    """Where the attacker's table comes from: one that the user brings, a saved generator, or a new one."""

    generator: str = "cart"
    epochs: int = generators.EPOCHS
    synthetic: Any = None
    load_generator: Path | None = None
    save_generator: Path | None = None

    def __post_init__(self) -> None:
        brought = [source for source in (self.synthetic, self.load_generator) if source is not None]
        if len(brought) + (self.generator != "cart" or self.save_generator is not None) > 1:
            raise PolicyError("Give a synthetic table, or a generator to load, or one to train; not two of these.")


@dataclass(frozen=True, eq=False)
class Background:
    population: Population
    table: np.ndarray
    source: dict[str, Any]  # for the report

    @classmethod
    def blank(cls, population: Population, rng: np.random.Generator) -> "Background":
        """An attacker with no synthetic knowledge, to whom all values are equally likely."""
        sizes = [missing_code(column) for column in population.columns]
        return cls(population, rng.integers(sizes, size=(MOST_ROWS // 4, len(sizes))), {"kind": "none"})

    @cached_property
    def priors(self) -> list[np.ndarray]:
        return [np.sort(codes) for codes in self.table.T]

    def classes(self, position: int, codes: np.ndarray) -> np.ndarray:
        """A column's codes in few classes: quantiles of numbers, and the commonest categories."""
        return self._classifiers[position](codes)

    @cached_property
    def _classifiers(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        def classifier(position: int) -> Callable[[np.ndarray], np.ndarray]:
            own = self.table[:, position]
            classify = binning(own, self.population.columns[position], 10)
            seen = classify(own)
            return lambda codes: by_frequency(seen, classify(codes), MOST_CLASSES)

        return [classifier(position) for position in range(self.table.shape[1])]


def learn(
    population: Population,
    knowledge: Knowledge,
    rng: np.random.Generator,
    tell: Callable[[str], None],
    stated: Population | None = None,
) -> Background:
    """`stated` is the population under the policy's own domains, in which generators are saved and loaded.

    A private release has domains of its own, so a generator in those would suit no other release.
    """
    listed = population.listed
    if knowledge.synthetic is not None:
        published = read_published(knowledge.synthetic, population.policy, "synthetic table")
        table = _unrelated(population, published.rows, rng)
        for i in listed:
            if population.columns[i] in published:
                table[:, i] = read_column(published[population.columns[i]], population, i)[0].guess(rng)
        return Background(
            population, table[rng.permutation(len(table))[:MOST_ROWS]], {"kind": "table", "rows": len(table)}
        )
    source = stated or population
    if knowledge.load_generator is not None:
        model, columns = _load(knowledge.load_generator, source.pick(source.listed), population.pick(listed))
    else:
        tell("training the attacker's generator")
        model, columns = _train(source, knowledge, rng, tell), source.pick(source.listed)
    rows = int(np.clip(min(population.original.people, MOST_CELLS // len(listed)), LEAST_ROWS, MOST_ROWS))
    table = _unrelated(population, rows, rng)
    sampled = {column.name: (codes, column) for column, codes in zip(columns, model.sample(rows, rng).T, strict=True)}
    for i in listed:
        if population.columns[i].name in sampled:
            table[:, i] = recode(*sampled[population.columns[i].name], population.columns[i])
    return Background(population, table, model.describe())


def _train(
    population: Population, knowledge: Knowledge, rng: np.random.Generator, tell: Callable[[str], None]
) -> generators.Model:
    listed, records = population.listed, population.original.records
    most = max(LEAST_ROWS, CART_CELLS // len(listed))
    if knowledge.generator == "cart" and knowledge.save_generator is None and len(records) > most:
        records = records[rng.choice(len(records), most, replace=False)]
    columns = population.pick(listed)
    model = generators.train(
        knowledge.generator, records[:, listed], columns, rng, epochs=knowledge.epochs, progress=tell
    )
    if knowledge.save_generator is not None:
        generators.save(model, knowledge.save_generator)
    return model


def _load(path: Path, stated: Sequence[Column], audited: Sequence[Column]) -> tuple[generators.Model, list[Column]]:
    """A saved generator, and the audited columns with the domains in which it learnt them.

    Earlier versions saved a generator in the audit's own domains, and the first gave a shifted date no margin.
    """
    learnt, by_name, columns = generators.domains_in(path), {column.name: column for column in stated}, []
    for column in audited:
        choices = [by_name.get(column.name, column), column]
        choices += [_without_margin(choice) for choice in choices]
        columns.append(next((one for one in choices if generators.fingerprint(one) == learnt.get(one.name)), column))
    return generators.load(path, columns), columns


def _without_margin(column: Column) -> Column:
    """A shifted column with the range of its true dates, which `codes.with_domain` widens by the shift."""
    if column.treat != "shift" or not isinstance(grid := column.domain, Grid) or column.days is None:
        return column
    return replace(column, domain=replace(grid, low=grid.low + column.days, high=grid.high - column.days))


def outsiders(population: Population, wanted: int, rng: np.random.Generator) -> np.ndarray:
    """Records of people who are not in the release: the control or, without one, invented stand-ins."""
    if population.control:
        return population.control.records
    records = population.original.records
    modelled = [i for i in range(len(population.columns)) if i not in population.identifiers]
    alone = int(np.sum(population.twins == 0))
    enough = 2 * min(wanted, 4 * alone) * len(records) // max(alone, 1)  # so that plenty of them are unique
    table = _unrelated(population, int(np.clip(enough, min(wanted, 4 * len(records)), MOST_STAND_INS)), rng)
    table[:, modelled] = stand_ins.invent(records[:, modelled], population.pick(modelled), len(table), rng)
    return table


def _unrelated(population: Population, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Random rows, with each cell drawn independently from its column of the original."""
    return np.array([rng.choice(codes, rows) for codes in population.original.records.T], np.int64).T


def rebuild(release: ParsedRelease, background: Background, rng: np.random.Generator) -> np.ndarray:
    """A record for each released row.

    Columns are filled in from the most precise on, each with the help of the one earlier column that says most about
    it. Whole synthetic rows are not used: they copy some real people, which would count against any release.
    """
    columns = release.literal
    vague = [np.count_nonzero(cells.is_vague[cells.of_rows]) for cells in columns]
    if background.source["kind"] == "none" or not any(vague):
        return release.filled
    table, order = release.filled.copy(order="F"), np.argsort(vague, kind="stable").tolist()
    candidates = int(np.clip(MOST_DRAWS // sum(vague), *CANDIDATES))
    for done, i in enumerate(order):
        if not vague[i]:
            continue
        joints = {clue: _joint(background, clue, i) for clue in order[:done][:MOST_CLUES]}
        clue = max(joints, key=lambda clue: np.sum(joints[clue] * np.log(_lift(joints[clue]))), default=None)
        chunks = np.array_split(np.flatnonzero(columns[i].is_vague[columns[i].of_rows]), 1 + vague[i] // CHUNK_ROWS)
        fill = partial(
            _fill, table, columns[i], background, i, clue, None if clue is None else _lift(joints[clue]), candidates
        )
        list(in_parallel(fill, zip(chunks, rng.spawn(len(chunks)), strict=True)))
    return table


def _fill(
    table: np.ndarray,
    cells: ReleasedCells,
    background: Background,
    position: int,
    clue: int | None,
    lift: np.ndarray | None,
    draws: int,
    chunk: tuple[np.ndarray, np.random.Generator],
) -> None:
    """Fill in one column of some rows. lift[a, b] = P(a, b) / (P(a) P(b)), for class a of `clue` and b of it."""
    rows, rng = chunk
    drawn = cells.draw(np.repeat(cells.of_rows[rows], draws), background.priors[position], rng)
    candidates = drawn.reshape(-1, draws)
    races = rng.exponential(size=candidates.shape)  # argmin(Exp(1) / weight) is a draw in proportion to weight
    if clue is not None and lift is not None:
        races /= lift[background.classes(clue, table[rows, clue])[:, None], background.classes(position, candidates)]
    table[rows, position] = candidates[np.arange(len(rows)), races.argmin(axis=1)]


def _joint(background: Background, first: int, second: int) -> np.ndarray:
    rows, columns = (background.classes(i, background.table[:, i]) for i in (first, second))
    counts = np.bincount(rows * MOST_CLASSES + columns, minlength=MOST_CLASSES**2) + 0.05
    return counts.reshape(MOST_CLASSES, MOST_CLASSES) / counts.sum()


def _lift(joint: np.ndarray) -> np.ndarray:
    return joint / joint.sum(axis=0) / joint.sum(axis=1, keepdims=True)
