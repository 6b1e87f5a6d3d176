"""From a curator's noisy answers to a model: single columns, their bins, then rounds of select, measure and fit."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce

import numpy as np

from anonlib.errors import PolicyError
from anonlib.policy import Categories
from anonlib.synthesis import denoising, tree, trends
from anonlib.synthesis.accounting import Scales
from anonlib.synthesis.axes import Axis
from anonlib.synthesis.bins import Bins
from anonlib.synthesis.candidates import Expectations, worth_counting
from anonlib.synthesis.curator import Columns, Curator
from anonlib.synthesis.model import MAX_CELLS, Model
from anonlib.synthesis.pairs import pair_shares

MODEL_CELLS = 400_000  # what the rounds may add to the model. Each frees an equal part, so that none is starved
NOISE_LEFT = 0.5  # of σ: about a cell's error after it is measured and shrunk, if it was σ before
COLUMNS_PER_PAUSE = 8  # for so many columns, figures of growth are kept for one more round
OTHER_SIGMAS = 3.7  # noise alone passes this once in 10,000 times
SWEEPS, LAST_SWEEPS = 2, 30

# It has the curator hold the counts of these tables, of so many cells each, given each column's bin for each cell.
CountTables = Callable[[Sequence[np.ndarray], Sequence[Columns], Sequence[int]], None]


def learn(
    curator: Curator, axes: Sequence[Axis], scales: Scales, outcome: int | None, count: CountTables
) -> tuple[Model, list[Bins]]:
    """`curator` must hold the counts of the single columns."""
    model, bins = _independent(curator, axes, scales)
    others = [column for column in range(len(axes)) if column != outcome]
    required = [] if outcome is None else [(min(one, outcome), max(one, outcome)) for one in others]
    if candidates := worth_counting([one.counts for one in bins], float(scales.measure), required):
        rounds, independent = _Rounds(curator, model, axes, candidates), pair_shares(model)
        count([one.of_cell for one in bins], candidates, rounds.expectations.cells)
        for table in range(len(required)):
            assert scales.outcome is not None
            rounds.measure(table, scales.outcome, independent)
        rounds.run(scales)
    model.fit(LAST_SWEEPS)
    return model, bins


def _independent(curator: Curator, axes: Sequence[Axis], scales: Scales) -> tuple[Model, list[Bins]]:
    noisy = [curator.measure(column, sigma) for column, sigma in enumerate(scales.singles)]
    people, sigmas = denoising.people(curator.steps), [*map(float, scales.singles)]
    bins = [
        Bins.of(axis, _estimated(axis, counts, sigma, people), float(scales.measure), len(axes))
        for axis, counts, sigma in zip(axes, noisy, sigmas, strict=True)
    ]
    possible = []
    for rule in sorted({rule for axis in axes for rule in axis.banned}):
        columns = tuple(column for column, axis in enumerate(axes) if rule in axis.banned)
        if tree.cells_in([*map(len, bins)], [columns]) > MAX_CELLS:
            raise PolicyError(f"Rule {rule + 1} of [synth] never names too many columns. Shorten it.")
        marks = [bins[column].marked(axes[column].banned[rule]) for column in columns]
        possible.append((columns, ~reduce(np.logical_and.outer, marks)))
    model = Model([one.counts for one in bins], possible)
    for column, (one, sigma) in enumerate(zip(bins, sigmas, strict=True)):
        model.anchor(column, one.counts, np.bincount(one.of_cell) * sigma**2)
    return model, bins


def _estimated(axis: Axis, noisy: np.ndarray, sigma: float, people: float) -> np.ndarray:
    """A column's counts. Nobody gets the category `other` unless its noisy count shows that people are in it."""
    counts, domain = denoising.distribution(noisy, sigma, people, axis.is_range), axis.field.domain
    if isinstance(domain, Categories) and domain.other and domain.size > 1:
        other = domain.values.index(domain.other)
        if noisy[other] <= OTHER_SIGMAS * sigma:
            counts[other] = 0
    return counts * people / counts.sum()


class _Rounds:
    def __init__(self, curator: Curator, model: Model, axes: Sequence[Axis], candidates: Sequence[Columns]) -> None:
        self.curator, self.model, self.axes, self.candidates = curator, model, axes, candidates
        self.expectations = Expectations(model.sizes, candidates)

    def run(self, scales: Scales) -> None:
        first, period = self.model.cells, max(len(self.axes) // COLUMNS_PER_PAUSE, 1)
        for done in range(scales.rounds):
            self._room = first + MODEL_CELLS * (done + 1) // scales.rounds - self.model.cells
            self._growth = self.model.growth()
            if done % period == 0:
                self._earlier_growth = self._growth
            if not any(map(self._fits, range(len(self.candidates)))):
                continue
            pairs = pair_shares(self.model)
            expected = self.expectations.of(self.model, pairs)
            # The L1 error that measuring would leave. Noise in a nearly empty cell is mostly fitted away.
            noise = np.minimum(NOISE_LEFT * float(scales.measure), expected + 0.5)
            penalties = np.add.reduceat(noise, self.expectations.starts[:-1])
            self.measure(self.curator.select(expected, penalties, scales.select, self._fits), scales.measure, pairs)

    def measure(self, table: int, sigma: Fraction, pairs: np.ndarray) -> None:
        noisy, columns = self.curator.measure(table, sigma), self.candidates[table]
        traits = [trends.traits(pairs, self.model.sizes, column, self.axes[column].is_range) for column in columns]
        self.model.people = denoising.people(self.curator.steps)
        self.model.add(columns, noisy.astype(float), float(sigma) ** 2, traits)
        self.model.fit(SWEEPS)

    def _fits(self, table: int) -> bool:
        """Working out the growth is slow on a wide table, so figures from a few rounds ago rule most tables out."""
        columns = self.candidates[table]
        growths = self._earlier_growth, self._growth
        return self.model.holds(columns) or all(growth(columns) <= self._room for growth in growths)
