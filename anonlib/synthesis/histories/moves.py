"""How one row follows from the one before: noisy tables of each column's move, as targets for the chain.

Each column's move is measured against its own last value. Then the exponential mechanism picks a few further tables,
among those in which the chain's own histories are farthest from the real ones.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from anonlib.privacy.zcdp import scale_for
from anonlib.synthesis import denoising
from anonlib.synthesis.accounting import SELECTING
from anonlib.synthesis.candidates import CELLS_PER_SIGMA, MAX_TABLE_CELLS
from anonlib.synthesis.curator import Columns, Curator
from anonlib.synthesis.histories.fitting import Fitter, Target
from anonlib.synthesis.histories.records import Binned, Layout
from anonlib.synthesis.learning import NOISE_LEFT
from anonlib.synthesis.model import TINY

MAX_CANDIDATES = 300
FIRST_SIMULATIONS, LAST_SIMULATIONS = 3, 3
POOLINGS = 3


@dataclass(frozen=True)
class MoveScales:
    picks: int  # tables that are selected
    select: Fraction
    measure: Fraction

    @classmethod
    def of(cls, rho: Fraction, columns: int) -> Self:
        """For so many `columns` that change."""
        picks = (columns + 1) // 2
        each = rho / (columns + picks * (1 + SELECTING))
        return cls(picks, scale_for(each * SELECTING), scale_for(each))


def move_tables(layout: Layout, people: float, sigma: float) -> list[Columns]:
    """Each changing column's move with its last value, and then the candidates: a move with anything known before."""
    columns = layout.columns
    own = [(layout.move(column), layout.before(column)) for column in columns.changing]
    candidates = []
    for rank, column in enumerate(columns.changing):
        known = [*range(layout.given), *map(layout.value, columns.order[: columns.order.index(column)])]
        known += [layout.move(other) for other in columns.changing[:rank] if other in columns.rising]
        known += [layout.before(other) for other in columns.changing if other != column]
        candidates += [(layout.move(column), slot) for slot in known if layout.sizes[slot] > 1]
    most = min(CELLS_PER_SIGMA * people / sigma, MAX_TABLE_CELLS)
    worth_it = sorted((table for table in candidates if layout.size(table) <= most), key=layout.size)
    return [*own, *worth_it[:MAX_CANDIDATES]]


def learn_moves(curator: Curator, tables: list[Columns], scales: MoveScales, fitter: Fitter) -> None:
    """Fit the chain's later rows. `curator` must hold the counts of the `move_tables`."""
    layout, sigma = fitter.layout, float(scales.measure)
    changing = layout.columns.changing
    measured = [curator.measure(table, scales.measure) for table in range(len(changing))]
    people = denoising.people(curator.steps)
    fitter.add_moves([_own_target(layout, *one, people, sigma) for one in zip(changing, measured, strict=True)])
    fitter.fit_later(FIRST_SIMULATIONS, is_first_fit=True)

    _, _, records, weights = fitter.simulated()
    expected = layout.counts(records, weights, tables) * (people / max(weights.sum(), TINY))
    starts = np.cumsum([0, *map(layout.size, tables)])
    penalties = np.add.reduceat(np.minimum(NOISE_LEFT * sigma, expected + 0.5), starts[:-1])
    taken = set(range(len(changing)))
    for _ in range(min(scales.picks, len(tables) - len(taken))):
        taken.add(table := curator.select(expected, penalties, scales.select, lambda table: table not in taken))
        (move, given), noisy = tables[table], curator.measure(table, scales.measure)
        counts = _shrunk(noisy, expected[starts[table] : starts[table + 1]], sigma).reshape(layout.sizes[move], -1)
        fitter.add_moves([Target(move - layout.move(0), (given,), move, counts)])
    fitter.fit_later(LAST_SIMULATIONS)


def _own_target(layout: Layout, column: int, noisy: np.ndarray, people: float, sigma: float) -> Target:
    """A column's moves by its last value. Cells that are alike pool their noise, and then each has its own say."""
    binned = layout.values[column]
    shares = binned.bins.counts / binned.bins.counts.sum()
    moves, lasts = np.indices((layout.sizes[layout.move(column)], len(binned)))
    groupings = [moves, lasts]
    if column in layout.steps:
        prior = np.outer(layout.steps[column].bins.counts, shares)
    else:
        repeats = shares * _chance_of_a_repeat(binned)
        prior = np.vstack([np.outer(shares, shares) - np.diag(shares * repeats), shares * repeats]).clip(TINY)
        is_kept = moves == len(binned)
        distances = np.abs(moves - lasts) if binned.axis.is_range else moves != lasts
        groupings = [is_kept, np.where(is_kept, 0, distances + 1), *groupings]
    expected = prior.reshape(-1) * people / prior.sum()
    for groups in groupings * POOLINGS:
        expected = _pooled(noisy, expected, groups.reshape(-1).astype(np.intp), sigma)
    counts = _shrunk(noisy, expected, sigma).reshape(moves.shape)
    return Target(column, (layout.before(column),), layout.move(column), counts)


def _chance_of_a_repeat(binned: Binned) -> np.ndarray:
    """For each bin, the chance that two values drawn in it are the same."""
    bins = binned.bins
    squares = np.bincount(bins.of_cell, bins.weights**2 / np.diff(binned.axis.edges))
    return squares / np.bincount(bins.of_cell, bins.weights).clip(1e-9) ** 2


def _pooled(noisy: np.ndarray, expected: np.ndarray, groups: np.ndarray, sigma: float) -> np.ndarray:
    """`expected`, with each group's total moved towards its noisy total, as far as that stands out of the noise."""
    totals, seen = np.bincount(groups, expected), np.bincount(groups, noisy)
    doubt, noise = totals**2, np.bincount(groups) * sigma**2
    estimates = np.maximum(totals + (seen - totals) * doubt / (doubt + noise).clip(TINY), totals / 10)
    return expected * (estimates / totals.clip(TINY)).take(groups)


def _shrunk(noisy: np.ndarray, expected: np.ndarray, sigma: float) -> np.ndarray:
    """Each count between its noisy and its expected value, by how far the table strays beyond its noise."""
    doubt = denoising.spread(noisy, expected, sigma**2) * (expected + 0.5)
    return np.maximum(expected + (noisy - expected) * doubt / (doubt + sigma**2), 0)
