"""What the attacker knows of the population: a synthetic table, which fills in a release's ranges, sets and stars.

This module also supplies the outsiders with whom the members of a release are compared.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from anonlib.attacks import generators
from anonlib.attacks.attacker import stand_ins
from anonlib.attacks.options import AttackOptions
from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.codes import missing_code, recode
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.published import read_published
from anonlib.attacks.tables.release import ParsedRelease, read_column
from anonlib.attacks.utility.metrics import binning, by_frequency
from anonlib.policy import Column, Grid
from anonlib.typed import FilePath
from anonlib.util.threads import in_parallel

MIN_ROWS, MAX_ROWS = 5_000, 100_000  # of the synthetic table
MAX_CELLS = 1_000_000  # of the synthetic table
MAX_TRAINING_CELLS = 300_000  # that CART learns from, unless it is to be saved
MAX_STAND_INS = 400_000
MAX_BINS = 24  # into which a column is put, to measure how it depends on another
# To fill in a cell, several values are drawn, and one is kept according to how well it suits the rest of the row.
MIN_DRAWS_PER_CELL, MAX_DRAWS_PER_CELL = 2, 6
MAX_DRAWS = 10_000_000  # over all cells
MAX_PREDICTORS = 16  # columns that are tried as the guide for filling in another
CHUNK_ROWS = 500_000


@dataclass(frozen=True, eq=False)
class Background:
    population: Population
    table: np.ndarray
    source: dict[str, Any]  # for the report

    @classmethod
    def blank(cls, population: Population, rng: np.random.Generator) -> "Background":
        """An attacker with no synthetic knowledge, to whom all values are equally likely."""
        sizes = [missing_code(column) for column in population.columns]
        return cls(population, rng.integers(sizes, size=(MAX_ROWS // 4, len(sizes))), {"kind": "none"})

    @cached_property
    def priors(self) -> list[np.ndarray]:
        """Each column's codes, sorted. They are the attacker's belief about a person before seeing the release."""
        return [np.sort(codes) for codes in self.table.T]

    def bins(self, position: int, codes: np.ndarray) -> np.ndarray:
        """A column's codes in a few bins: quantiles of numbers, and the commonest categories."""
        return self._binnings[position](codes)

    @cached_property
    def _binnings(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        def binning_of(position: int) -> Callable[[np.ndarray], np.ndarray]:
            own = self.table[:, position]
            classify = binning(own, self.population.columns[position], 10)
            seen = classify(own)
            return lambda codes: by_frequency(seen, classify(codes), MAX_BINS)

        return [binning_of(position) for position in range(self.table.shape[1])]


def learn(
    population: Population,
    options: AttackOptions,
    rng: np.random.Generator,
    progress: Callable[[str], None],
    generator_population: Population | None = None,
) -> Background:
    """The attacker's table: the one that the user brings, or a sample from a saved generator or from a new one.

    With `generator_population`, the generator works in that population's domains, and its sample is recoded.
    """
    listed = population.listed
    if options.synthetic is not None:
        published = read_published(options.synthetic, population.policy, "synthetic table")
        table = _independent_rows(population, published.rows, rng)
        for i in listed:
            if population.columns[i] in published:
                table[:, i] = read_column(published[population.columns[i]], population, i)[0].guess(rng)
        return Background(
            population, table[rng.permutation(len(table))[:MAX_ROWS]], {"kind": "table", "rows": len(table)}
        )
    source = generator_population or population
    if options.load_generator is not None:
        model, columns = _load(options.load_generator, source.pick(source.listed), population.pick(listed))
    else:
        progress("training the attacker's generator")
        model, columns = _train(source, options, rng, progress), source.pick(source.listed)
    rows = int(np.clip(min(population.original.people, MAX_CELLS // len(listed)), MIN_ROWS, MAX_ROWS))
    table = _independent_rows(population, rows, rng)
    sampled = {column.name: (codes, column) for column, codes in zip(columns, model.sample(rows, rng).T, strict=True)}
    for i in listed:
        if population.columns[i].name in sampled:
            table[:, i] = recode(*sampled[population.columns[i].name], population.columns[i])
    return Background(population, table, model.describe())


def _train(
    population: Population, options: AttackOptions, rng: np.random.Generator, progress: Callable[[str], None]
) -> generators.Model:
    listed, records = population.listed, population.original.records
    most = max(MIN_ROWS, MAX_TRAINING_CELLS // len(listed))
    if options.generator == "cart" and options.save_generator is None and len(records) > most:
        records = records[rng.choice(len(records), most, replace=False)]
    columns = population.pick(listed)
    model = generators.train(
        options.generator, records[:, listed], columns, rng, epochs=options.epochs, progress=progress
    )
    if options.save_generator is not None:
        generators.save(model, options.save_generator)
    return model


def _load(path: FilePath, stated: Sequence[Column], audited: Sequence[Column]) -> tuple[generators.Model, list[Column]]:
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
    unique_people = int(np.sum(population.twins == 0))
    enough = (
        2 * min(wanted, 4 * unique_people) * len(records) // max(unique_people, 1)
    )  # so that plenty of them are unique
    table = _independent_rows(population, int(np.clip(enough, min(wanted, 4 * len(records)), MAX_STAND_INS)), rng)
    table[:, modelled] = stand_ins.invent(records[:, modelled], population.pick(modelled), len(table), rng)
    return table


def _independent_rows(population: Population, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Random rows, with each cell drawn independently from its column of the original."""
    return np.array([rng.choice(codes, rows) for codes in population.original.records.T], np.int64).T


def rebuild(release: ParsedRelease, background: Background, rng: np.random.Generator) -> np.ndarray:
    """A record for each released row, with its ranges, sets and stars filled in.

    The most precise column goes first. Each later one is guided by the one earlier column with which it has the most
    mutual information. Whole synthetic rows are not used: they copy some real people, which would count against any
    release.
    """
    columns = release.literal
    generalised = [np.count_nonzero(cells.is_generalised[cells.of_rows]) for cells in columns]
    if background.source["kind"] == "none" or not any(generalised):
        return release.filled
    table, order = release.filled.copy(order="F"), np.argsort(generalised, kind="stable").tolist()
    draws = int(np.clip(MAX_DRAWS // sum(generalised), MIN_DRAWS_PER_CELL, MAX_DRAWS_PER_CELL))
    for done, i in enumerate(order):
        if not generalised[i]:
            continue
        joints = {predictor: _joint(background, predictor, i) for predictor in order[:done][:MAX_PREDICTORS]}
        predictor = max(
            joints, key=lambda predictor: np.sum(joints[predictor] * np.log(_lift(joints[predictor]))), default=None
        )
        chunks = np.array_split(
            np.flatnonzero(columns[i].is_generalised[columns[i].of_rows]), 1 + generalised[i] // CHUNK_ROWS
        )
        lift = None if predictor is None else _lift(joints[predictor])
        fill = partial(_fill, table, columns[i], background, i, predictor, lift, draws)
        list(in_parallel(fill, zip(chunks, rng.spawn(len(chunks)), strict=True)))
    return table


def _fill(
    table: np.ndarray,
    cells: ReleasedCells,
    background: Background,
    position: int,
    predictor: int | None,
    lift: np.ndarray | None,
    draws: int,
    chunk: tuple[np.ndarray, np.random.Generator],
) -> None:
    """Fill in one column of some rows. A drawn value is kept with a chance in proportion to its `lift`."""
    rows, rng = chunk
    drawn = cells.draw(np.repeat(cells.of_rows[rows], draws), background.priors[position], rng)
    candidates = drawn.reshape(-1, draws)
    races = rng.exponential(size=candidates.shape)  # argmin(Exp(1) / weight) is a draw in proportion to weight
    if predictor is not None and lift is not None:
        races /= lift[
            background.bins(predictor, table[rows, predictor])[:, None], background.bins(position, candidates)
        ]
    table[rows, position] = candidates[np.arange(len(rows)), races.argmin(axis=1)]


def _joint(background: Background, first: int, second: int) -> np.ndarray:
    """P(a, b) in the synthetic table, for bin a of one column and bin b of the other. No pair has a chance of 0."""
    rows, columns = (background.bins(i, background.table[:, i]) for i in (first, second))
    counts = np.bincount(rows * MAX_BINS + columns, minlength=MAX_BINS**2) + 0.05
    return counts.reshape(MAX_BINS, MAX_BINS) / counts.sum()


def _lift(joint: np.ndarray) -> np.ndarray:
    """P(a, b) / (P(a) P(b))."""
    return joint / joint.sum(axis=0) / joint.sum(axis=1, keepdims=True)
