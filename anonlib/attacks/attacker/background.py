"""What the attacker knows of the population: a synthetic table. It also supplies outsiders when there is no control."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from anonlib.attacks import generators
from anonlib.attacks.attacker import stand_ins
from anonlib.attacks.published import read_published
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.records import missing_code
from anonlib.attacks.tables.release import read_column
from anonlib.attacks.utility.metrics import binning, by_frequency
from anonlib.errors import PolicyError

LEAST_ROWS, MOST_ROWS = 5_000, 100_000
MOST_CELLS = 1_000_000  # of the synthetic table
CART_CELLS = 300_000  # that CART learns from, unless it is to be saved
MOST_STAND_INS = 400_000
MOST_CLASSES = 24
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
    population: Population, knowledge: Knowledge, rng: np.random.Generator, tell: Callable[[str], None]
) -> Background:
    listed, records = population.listed, population.original.records
    if knowledge.synthetic is not None:
        published = read_published(knowledge.synthetic, population.policy, "synthetic table")
        published.require(population.policy, "synthetic table")
        table = _unrelated(population, published.rows, rng)
        for i in listed:
            if population.columns[i] in published:
                table[:, i] = read_column(published[population.columns[i]], population, i)[0].guess(rng)
        return Background(
            population, table[rng.permutation(len(table))[:MOST_ROWS]], {"kind": "table", "rows": len(table)}
        )
    columns = population.pick(listed)
    if knowledge.load_generator is not None:
        model = generators.load(knowledge.load_generator, columns)
    else:
        tell("training the attacker's generator")
        learnt, most = records, max(LEAST_ROWS, CART_CELLS // len(listed))
        if knowledge.generator == "cart" and knowledge.save_generator is None and len(records) > most:
            learnt = records[rng.choice(len(records), most, replace=False)]
        model = generators.train(
            knowledge.generator, learnt[:, listed], columns, rng, epochs=knowledge.epochs, progress=tell
        )
    if knowledge.save_generator is not None:
        generators.save(model, knowledge.save_generator)
    table = _unrelated(
        population, int(np.clip(min(len(records), MOST_CELLS // len(listed)), LEAST_ROWS, MOST_ROWS)), rng
    )
    table[:, listed] = model.sample(len(table), rng)
    return Background(population, table, model.describe())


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
    return np.array([rng.choice(codes, rows) for codes in population.original.records.T]).T
