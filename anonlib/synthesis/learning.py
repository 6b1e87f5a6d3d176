"""From a curator's noisy answers to a model: single columns, their bins, then rounds of select, measure and fit."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce

import numpy as np

from anonlib.errors import PolicyError
from anonlib.synthesis import denoising, tree
from anonlib.synthesis.accounting import Scales
from anonlib.synthesis.axes import Axis
from anonlib.synthesis.bins import Bins
from anonlib.synthesis.candidates import Expectations, worth_counting
from anonlib.synthesis.curator import Columns, Curator
from anonlib.synthesis.model import MAX_CELLS, Model

MODEL_CELLS = 100_000  # what the rounds may add to the model. Each frees an equal part, so that none is starved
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
        expectations = Expectations(model.sizes, candidates)
        count([one.of_cell for one in bins], candidates, expectations.cells)
        for table in range(len(required)):
            assert scales.outcome is not None
            _measure(curator, model, candidates, table, scales.outcome)
        _run_rounds(curator, model, candidates, expectations, scales)
    model.fit(LAST_SWEEPS)
    return model, bins


def _independent(curator: Curator, axes: Sequence[Axis], scales: Scales) -> tuple[Model, list[Bins]]:
    noisy = [curator.measure(column, sigma) for column, sigma in enumerate(scales.singles)]
    people, sigmas = denoising.people(curator.steps), [*map(float, scales.singles)]
    bins = [
        Bins.of(axis, denoising.distribution(counts, sigma, people, axis.is_range), float(scales.measure))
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


def _run_rounds(
    curator: Curator, model: Model, candidates: Sequence[Columns], expectations: Expectations, scales: Scales
) -> None:
    first = tree.cells_in(model.sizes, (clique.columns for clique in model.cliques))
    room = 0

    def fits(table: int) -> bool:
        return model.cells_with(candidates[table]) <= room

    for done in range(scales.rounds):
        room = first + MODEL_CELLS * (done + 1) // scales.rounds
        if not any(map(fits, range(len(candidates)))):
            continue
        expected = expectations.of(model)
        # Half the L1 error that measuring would leave. Noise in a nearly empty cell is mostly fitted away.
        noise = np.minimum(0.8 * float(scales.measure), expected + 0.5)
        table = curator.select(expected, np.add.reduceat(noise, expectations.starts[:-1]), scales.select, fits)
        _measure(curator, model, candidates, table, scales.measure)


def _measure(curator: Curator, model: Model, candidates: Sequence[Columns], table: int, sigma: Fraction) -> None:
    noisy = curator.measure(table, sigma)
    model.people = denoising.people(curator.steps)
    model.add(candidates[table], noisy.astype(float), float(sigma) ** 2)
    model.fit(SWEEPS)
