"""A released column as an attacker reads it: how likely each cell is, given a person's true value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from anonlib.attacks.tables.codes import CODE, column_hashes, count_between, missing_code
from anonlib.policy import Column, Grid
from anonlib.privacy.mechanisms import Mechanism
from anonlib.records.notation import Coverage, merged
from anonlib.util.ragged import examples, renumber

CELL_ERROR_RATE = 0.01  # the attacker's prior chance that a cell is wrong about its person, as in a synthetic table
MIN_FITTING_LIKELIHOOD = 0.05  # a true value fits a noised cell if its likelihood is this share of the shown value's
MAX_SUPPORT = 256  # points of a prior over which noise is summed


def points(codes: np.ndarray, column: Column) -> Coverage:
    """Cells that each cover one code."""
    return Coverage(len(codes), missing_code(column) + 1, np.arange(len(codes)), codes, codes)


@dataclass(frozen=True, eq=False)
class ReleasedCells:
    """A column whose cells each cover their person's true value: as that value, a range, a set or `*`.

    Each distinct cell is kept once. In the methods, `cells` are the numbers of distinct cells, and are broadcast
    against `codes`. A `prior` is a sorted sample of the column's codes.
    """

    column: Column
    of_rows: np.ndarray  # the cell of each row
    coverage: Coverage  # the runs of codes that each cell covers

    @classmethod
    def exact(cls, column: Column, codes: np.ndarray) -> "ReleasedCells":
        of_rows = renumber(codes)
        return cls(column, of_rows.astype(CODE), points(codes[examples(of_rows)].astype(np.int64), column))

    @classmethod
    def blank(cls, column: Column, rows: int) -> "ReleasedCells":
        """A column that is `*` in every row."""
        zero, missing = np.zeros(1, np.int64), missing_code(column)
        return cls(column, np.zeros(rows, CODE), Coverage(1, missing + 1, zero, zero, zero + missing))

    @cached_property
    def first(self) -> np.ndarray:
        """The lowest code that each cell covers."""
        return self.coverage.first[np.searchsorted(self.coverage.cell, np.arange(self.coverage.cells))]

    @cached_property
    def last(self) -> np.ndarray:
        """The highest code that each cell covers."""
        return self.coverage.last[np.searchsorted(self.coverage.cell, np.arange(self.coverage.cells), "right") - 1]

    @cached_property
    def is_generalised(self) -> np.ndarray:
        """For each cell, whether it covers several codes."""
        return self.first < self.last

    @cached_property
    def is_suppressed(self) -> np.ndarray:
        """For each row, whether its cell is `*`."""
        return (self.coverage.sizes() == self.coverage.codes)[self.of_rows]

    def first_of_rows(self) -> np.ndarray:
        """For each row, the lowest code that its cell covers. For an exact cell, that is its value."""
        return self.first[self.of_rows]

    def bands(self) -> Coverage | None:
        """The runs of all cells but `*`, in the order of their codes; None if any two overlap."""
        runs = self.coverage
        kept = np.flatnonzero((runs.sizes() < runs.codes)[runs.cell])
        kept = kept[np.argsort(runs.first[kept])]
        bands = replace(runs, cell=runs.cell[kept], first=runs.first[kept], last=runs.last[kept])
        return bands if (bands.first[1:] > bands.last[:-1]).all() else None

    def has_own_ranges(self, rows: int) -> bool:
        """Whether the ranges or sets overlap, and most rows that have one share it with fewer than `rows` rows.

        Such a cell may have been drawn around its row's value, and then says much more than which values it covers.
        """
        counts = np.bincount(self.of_rows, minlength=self.coverage.cells)
        counts = counts[self.is_generalised & (self.coverage.sizes() < self.coverage.codes)]
        return 2 * counts[counts < rows].sum() > counts.sum() and self.bands() is None

    def widened(self, steps: int) -> "ReleasedCells":
        """These cells of numbers or dates, reaching `steps` further each way."""
        domain, runs = self.column.domain, self.coverage
        if not steps or not isinstance(domain, Grid):
            return self
        first = np.where(runs.first < domain.size, np.maximum(runs.first - steps, 0), runs.first)
        last = np.where(runs.last < domain.size, np.minimum(runs.last + steps, domain.size - 1), runs.last)
        return replace(self, coverage=merged(runs.cells, runs.codes, runs.cell, first, last))

    def likelihood(self, cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """P(cell | true code), up to a factor for each cell. Without noise it is whether the cell covers the code."""
        if not self.is_generalised.any():
            return self.first[cells].astype(np.int32) == codes.astype(np.int32)
        if len(self.coverage.cell) == self.coverage.cells:
            return (self.first[cells] <= codes) & (codes <= self.last[cells])
        return self.coverage.covers(cells, codes)

    def fits(self, cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Whether each cell could be that of a person with the code beside it."""
        return self.likelihood(cells, codes)

    def chance(self, prior: np.ndarray) -> np.ndarray:
        """For each cell, its likelihood for a person drawn from `prior`."""
        return np.maximum(self.count_covered(prior), 0.5) / len(prior)

    def count_covered(self, prior: np.ndarray) -> np.ndarray:
        """How many of the prior's codes each cell covers."""
        return self.coverage.total(count_between(prior, self.coverage.first, self.coverage.last))

    def bits(self, prior: np.ndarray, rng: np.random.Generator) -> float:
        """A cell's mean information about its person, -log2(chance). One bit halves the people whom it could fit."""
        return float(np.log2(1 / self.chance(prior))[self.of_rows].mean())

    def draw(self, cells: np.ndarray, prior: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random code for each of `cells`: from the prior's codes that it covers or, if none, from all it covers."""
        start = np.searchsorted(prior, self.coverage.first, "left")
        stop = np.searchsorted(prior, self.coverage.last, "right")
        runs = start < stop
        places = Coverage(self.coverage.cells, len(prior), self.coverage.cell[runs], start[runs], stop[runs] - 1)
        covers_prior = places.known[cells]
        codes = np.empty(len(cells), np.int64)
        codes[covers_prior] = prior[places.draw(cells[covers_prior], rng)]
        codes[~covers_prior] = self.coverage.draw(cells[~covers_prior], rng)
        return codes

    def guess(self, rng: np.random.Generator) -> np.ndarray:
        """A code for each row, as an analyst with nothing but the release would fill it in."""
        codes = self.first[self.of_rows]
        generalised = np.flatnonzero(self.is_generalised[self.of_rows])
        codes[generalised] = self.coverage.draw(self.of_rows[generalised], rng)
        return codes


@dataclass(frozen=True, eq=False)
class NoisedCells(ReleasedCells):
    """Cells that each show one noised code."""

    mechanisms: Sequence[Mechanism]  # one for each privacy level
    levels: np.ndarray  # of each cell

    def likelihood(self, cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
        shown, outcomes = self.first[cells], self.mechanisms[0].outcomes
        chances, *others = (one.likelihood(np.minimum(codes, outcomes - 1), shown) for one in self.mechanisms)
        for level, other in enumerate(others, 1):
            chances = np.where(self.levels[cells] == level, other, chances)
        if (codes < outcomes).all():
            return chances
        return np.where(codes < outcomes, chances, 1 / outcomes)  # a missing value was replaced by any value

    def fits(self, cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self.likelihood(cells, codes) >= MIN_FITTING_LIKELIHOOD * self.likelihood(cells, self.first[cells])

    def chance(self, prior: np.ndarray) -> np.ndarray:
        return self._chance(np.arange(self.coverage.cells), prior)

    def bits(self, prior: np.ndarray, rng: np.random.Generator) -> float:
        """The mutual information between true and released value."""
        cells, (support, weights) = rng.choice(self.of_rows, 2000), _support(prior)
        ratios = self.likelihood(cells[:, None], support) / self._chance(cells, prior)[:, None]
        return max(0.0, float((ratios * np.log2(np.maximum(ratios, 1e-12)) @ weights).mean()))

    def loss(self, prior: np.ndarray, rng: np.random.Generator) -> float:
        """The mean error of a cell, as a share of the error of a value picked at random."""
        outcomes = self.mechanisms[0].outcomes
        true = np.minimum(rng.choice(prior, 20_000), outcomes - 1)
        levels = self.levels[rng.choice(self.of_rows, len(true))]
        draws = rng.integers(2**64, size=len(true), dtype=np.uint64)
        noised = np.array([mechanism.apply(true, draws) for mechanism in self.mechanisms])[levels, np.arange(len(true))]
        most = outcomes if isinstance(self.column.domain, Grid) else 1
        error, blind = (np.abs(c - true).clip(0, most).mean() for c in (noised, rng.integers(outcomes, size=len(true))))
        return float(min(1, error / blind)) if blind else 0.0

    def _chance(self, cells: np.ndarray, prior: np.ndarray) -> np.ndarray:
        support, weights = _support(prior)
        parts = np.array_split(cells, 1 + len(cells) // 4096)
        chances = np.concatenate([self.likelihood(part[:, None], support) @ weights for part in parts])
        return np.maximum(chances, self.likelihood(cells, self.first[cells]) * 0.5 / len(prior))


def _support(prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The prior as at most `MAX_SUPPORT` codes, and the probability of each."""
    values, counts = np.unique(prior, return_counts=True)
    if len(values) > MAX_SUPPORT:
        values, counts = np.unique(
            prior[(np.arange(MAX_SUPPORT) * 2 + 1) * len(prior) // (2 * MAX_SUPPORT)], return_counts=True
        )
    return values, counts / counts.sum()


@dataclass(frozen=True)
class ReleasedClasses:
    """Equivalence classes: the groups of rows that look the same in some columns."""

    of_rows: np.ndarray
    example: np.ndarray  # one row of each class
    sizes: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[ReleasedCells], rows: int) -> "ReleasedClasses":
        of_rows = renumber(column_hashes([cells.of_rows for cells in columns], rows) >> np.uint64(1))
        return cls(of_rows, examples(of_rows), np.bincount(of_rows))


class Likelihoods:
    """A column's likelihood ratios: the evidence in each cell that its row belongs to a person with a given code."""

    def __init__(self, cells: ReleasedCells, prior: np.ndarray) -> None:
        self._cells, self._prior = cells, prior
        self._is_ordered = isinstance(cells.column.domain, Grid) and not isinstance(cells, NoisedCells)
        self._ratio_if_true = ((1 - CELL_ERROR_RATE) / cells.chance(prior)).astype(np.float32)
        self._below, self._above = self._rank(cells.first), self._rank(cells.last + 1) + np.float32(1 / len(prior))
        self.cells = cells.coverage.cells

    def of(self, cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """[cell, code]: the likelihood ratio.

        A cell that does not cover the code may be an error. For a number, an error is likelier the fewer people lie
        between the cell and the code.
        """
        cells = cells[:, None]
        ratios = np.multiply(self._cells.likelihood(cells, codes), self._ratio_if_true[cells], dtype=np.float32)
        if not self._is_ordered:
            ratios += np.float32(CELL_ERROR_RATE)
            return ratios
        between = np.maximum(self._above[cells], self._rank(codes + 1) + np.float32(1 / len(self._prior)))
        between -= np.minimum(self._below[cells], self._rank(codes))
        ratios += np.divide(np.float32(CELL_ERROR_RATE), between, out=between)
        return ratios

    def _rank(self, codes: np.ndarray) -> np.ndarray:
        """The share of the prior below each code."""
        return (np.searchsorted(self._prior, codes) / len(self._prior)).astype(np.float32)
