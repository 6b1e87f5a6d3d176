"""A Markov random field over binned columns, fitted to noisy counts.

Each measured cell has a log-weight θ. Newton steps, one table at a time, solve y - μ = λ(θ - θ₀) for noisy counts y
and the model's counts μ. λ is large for a cell whose noise outweighs what it could tell: such a cell follows θ₀, the
trend of its table, and not its own noisy count.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from anonlib.errors import PolicyError
from anonlib.synthesis import denoising, tree, trends
from anonlib.synthesis.curator import Columns
from anonlib.synthesis.zeros import structural_zeros

TINY = 1e-300
MAX_STEP = 2.0
MAX_THETA = 25.0  # noisy tables that contradict each other would otherwise drive their weights apart without end
ZERO_THETA, ZERO_SLACK = -14.0, 1e12  # a structural zero keeps about a millionth of its people, whatever its count
OUTCOME_SLACK = 1 / 4  # of the usual λ. Shrinking a table would pull the coefficients of a study towards 0
MAX_CELLS = 20_000_000


@dataclass
class Measured:
    noisy: np.ndarray
    variance: float
    before: np.ndarray  # the model's counts before the table was first measured
    slack: np.ndarray  # λ
    theta: np.ndarray
    centre: np.ndarray | float = 0.0  # θ₀, the trend
    traits: Sequence[np.ndarray] = ()
    coded: Sequence[int] = ()  # the axes whose bins are codes in the order of their hierarchy
    has_outcome: bool = False

    def set_prior(self, shape: tuple[int, ...], random: np.random.Generator | None = None) -> None:
        """Choose θ₀ and λ for the noisy counts. With `random`, θ₀ is drawn from the prior, and is not its middle."""
        apart = denoising.spread(self.noisy, self.before, self.variance) * self.before
        factors = trends.trend(self.noisy, self.before, self.variance + apart / 2, self.traits)
        expected = self.before * factors
        spread = denoising.spread(self.noisy, expected, self.variance)
        centre = np.log(factors)
        if random:
            centre += random.normal(0, np.sqrt(np.minimum(spread / (expected + 0.5), 1)))
        noisy, expected, spreads = (cells.reshape(shape) for cells in (self.noisy, expected, spread * expected))
        is_zero = structural_zeros(noisy, expected, spreads, self.variance, self.coded, self.has_outcome).reshape(-1)
        self.centre = np.where(is_zero, ZERO_THETA, centre)
        slack = self.variance / spread * (OUTCOME_SLACK if self.has_outcome else 1)
        self.slack = np.where(is_zero, ZERO_SLACK, slack)


class Model:
    def __init__(self, singles: Sequence[np.ndarray], possible: Sequence[tuple[Columns, np.ndarray]]) -> None:
        """Independent columns with these counts, except in cells that are not `possible`."""
        self.sizes, self.people = [len(counts) for counts in singles], float(singles[0].sum())
        self.measured: dict[Columns, Measured] = {}
        self._fixed = [(columns, np.where(cells, 0.0, -np.inf)) for columns, cells in possible]
        self._fixed += [((column,), np.log(counts / counts.sum())) for column, counts in enumerate(singles)]
        self._links = [columns for columns, _ in possible]
        self._build()

    @property
    def cells(self) -> int:
        return sum(shares.size for shares in self.shares)

    def holds(self, columns: Columns) -> bool:
        return bool(self._holding(columns))

    def growth(self, planned: Sequence[Columns] = ()) -> Callable[[Columns], int]:
        """A function that gives the cells which a table and the `planned` ones would add to the model."""
        sizes, links, cells = self.sizes, [*self._links, *planned], self.cells
        return cache(lambda columns: tree.cells_in(sizes, tree.cliques_of(sizes, [*links, columns])) - cells)

    def counts(self, columns: Columns) -> np.ndarray:
        """The flat counts of columns that share a clique."""
        place = self._home(columns)
        return tree.summed(self.shares[place], self.cliques[place].columns, columns).reshape(-1) * self.people

    def anchor(self, column: int, counts: np.ndarray, variances: np.ndarray) -> None:
        """Hold a single column to its estimated counts, as firmly as their variances warrant."""
        self.measured[column,] = Measured(counts, 0.0, counts, variances / (counts + 1), np.zeros(len(counts)))
        self._homes[self._home((column,))].append((column,))

    def add(
        self,
        columns: Columns,
        noisy: np.ndarray,
        variance: float,
        traits: Sequence[np.ndarray],
        coded: Sequence[int] = (),
        has_outcome: bool = False,
    ) -> None:
        """Take in a measurement. One of a table that was measured before is averaged with that."""
        if (known := self.measured.get(columns)) is None:
            self.make_room([columns])
            nothing = np.zeros(len(noisy))
            known = self.measured[columns] = Measured(noisy, variance, nothing, nothing, nothing)
            self._homes[self._home(columns)].append(columns)
            known.before = self.counts(columns)
        else:
            weight = known.variance / (known.variance + variance)
            known.noisy, known.variance = known.noisy + weight * (noisy - known.noisy), weight * variance
        known.traits, known.coded, known.has_outcome = traits, coded, has_outcome
        known.set_prior(self._shape(columns))

    def make_room(self, tables: Sequence[Columns]) -> None:
        """Rebuild the tree, if need be, so that it holds these tables."""
        self._links += tables
        if not all(map(self.holds, tables)):
            self._build()

    def perturbed(self, singles: Sequence[np.ndarray], random: np.random.Generator) -> "Model":
        """A model that the noise allows as well as this one, with these counts of single columns. Fit it before use.

        Fitting to counts with fresh noise, under a prior whose middle is drawn anew, gives a draw from the posterior if
        the model is linear (Bardsley et al. 2014), and about that here.
        """
        other = copy(self)
        other.shares, other._passed = [shares.copy() for shares in self.shares], [*self._passed]
        other.measured = {}
        for columns, table in self.measured.items():
            if len(columns) == 1:
                other.measured[columns] = replace(table, noisy=singles[columns[0]])
            else:
                noisy = table.noisy + random.normal(0, np.sqrt(table.variance), len(table.noisy))
                other.measured[columns] = replace(table, noisy=noisy)
                other.measured[columns].set_prior(self._shape(columns), random)
        return other

    def _shape(self, columns: Columns) -> tuple[int, ...]:
        return tuple(self.sizes[column] for column in columns)

    def fit(self, sweeps: int) -> None:
        for _ in range(sweeps):
            self._visit(0)
        self._spread()

    def _visit(self, place: int) -> None:
        """Fit the tables of a clique and of all below it. The clique in hand is always up to date."""
        shares, held = self.shares[place], self.cliques[place].columns
        for columns in self._homes[place]:
            table, now = self.measured[columns], tree.summed(shares, held, columns)
            counts = now.reshape(-1) * self.people
            step = (table.noisy - counts - table.slack * (table.theta - table.centre)) / (counts + table.slack)
            step = np.where(step > 0, np.log1p(np.abs(step)), step).clip(-MAX_STEP, MAX_STEP)
            theta = (table.theta + step).clip(-MAX_THETA, MAX_THETA)
            factors, table.theta = np.exp(theta - table.theta), theta
            shares *= (factors * (self.people / (counts @ factors))).reshape(now.shape)
        for child in self._children[place]:
            self._pass(place, child, child)
            self._visit(child)
            self._pass(child, place, child)

    def _pass(self, source: int, target: int, link: int) -> None:
        shared = self.cliques[link].shared
        now = tree.summed(self.shares[source], self.cliques[source].columns, shared).reshape(-1)
        self.shares[target] *= self._along(now / np.maximum(self._passed[link], TINY), shared, target)
        self._passed[link] = now

    def _spread(self) -> None:
        for place, clique in enumerate(self.cliques[1:], 1):
            self._pass(clique.parent, place, place)

    def _build(self) -> None:
        """A tree for the tables so far, with each clique's shares of all people."""
        factors = [*self._fixed, *((columns, table.theta) for columns, table in self.measured.items())]
        cliques = tree.cliques_of(self.sizes, self._links)
        if tree.cells_in(self.sizes, cliques) > MAX_CELLS:
            raise PolicyError("The rules of [synth] never tie too many columns together. Use fewer or shorter ones.")
        self.cliques = tree.joined(cliques)
        places = range(len(cliques))
        self._children: list[list[int]] = [[] for _ in places]
        self._places: list[set[int]] = [set() for _ in self.sizes]  # the cliques that hold each column
        for place, clique in enumerate(self.cliques):
            if place:
                self._children[clique.parent].append(place)
            for column in clique.columns:
                self._places[column].add(place)
        self.shares = [np.zeros([self.sizes[column] for column in clique.columns]) for clique in self.cliques]
        self._homes: list[list[Columns]] = [[] for _ in places]
        for columns in self.measured:
            self._homes[self._home(columns)].append(columns)
        for columns, logs in factors:
            place = self._home(columns)
            self.shares[place] += self._along(logs, columns, place)
        self.shares = [np.exp(logs - max(logs.max(), -1e300)) for logs in self.shares]
        self._passed = [np.ones(1) for _ in places]
        for place in reversed(places):
            if not (total := self.shares[place].sum()) > 0:
                raise PolicyError("The rules of [synth] never leave no possible row. Remove some.")
            self.shares[place] /= total
            if place:
                self._pass(place, self.cliques[place].parent, place)
        self._spread()

    def _along(self, flat: np.ndarray, columns: Columns, place: int) -> np.ndarray:
        return flat.reshape([self.sizes[one] if one in columns else 1 for one in self.cliques[place].columns])

    def _home(self, columns: Columns) -> int:
        """The smallest clique that holds `columns`."""
        return min(sorted(self._holding(columns)), key=lambda place: self.shares[place].size)

    def _holding(self, columns: Columns) -> set[int]:
        return set.intersection(*(self._places[column] for column in columns))
