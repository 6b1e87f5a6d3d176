"""How one row follows from the one before: noisy tables of each column's move, as targets for the chain.

Each column's move is measured against its own last value. Then the exponential mechanism picks a few further tables,
among those in which the chain's own histories are farthest from the real ones. Those histories also say what to expect
of a table, and its noisy counts are shrunk towards that.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from anonlib.privacy.zcdp import scale_for
from anonlib.synthesis import denoising
from anonlib.synthesis.accounting import SELECTING
from anonlib.synthesis.candidates import CELLS_PER_SIGMA, MAX_TABLE_CELLS
from anonlib.synthesis.curator import Columns, Curator
from anonlib.synthesis.histories.fitting import Fitter, Target
from anonlib.synthesis.histories.nearness import Nearness
from anonlib.synthesis.histories.records import Layout
from anonlib.synthesis.learning import NOISE_LEFT
from anonlib.synthesis.model import TINY

OWN = Fraction(3, 4)  # of the ρ for moves, for the tables of each column's move with its own last value
AMPLE_SIGMAS, MOST_PICKS = 500, 3  # with so many people for each σ, a column gets up to so many further tables
MAX_CANDIDATES = 300
SIMULATIONS = 1, 2, 3  # to fit the chain: before any move is measured, after the own tables, and after the picked ones
POOLINGS = 3
SLACK = 0.2  # of σ: by how much the chain may miss a cell, for each unit of its factor's logarithm


def typical_sigma(rho: Fraction, columns: int) -> float:
    """The noise on a column's own table, if so many `columns` change."""
    return float(scale_for(rho * OWN / columns))


def move_tables(layout: Layout, people: float, sigma: float) -> list[Columns]:
    """Each changing column's move with its last value, and then the candidates.

    A candidate is a column's recall, or its move with anything that is known before it is drawn.
    """
    columns = layout.columns
    own = [(layout.move(column), layout.before(column)) for column in columns.changing]
    candidates: list[Columns] = [(layout.recall(one),) for one in columns.changing if one not in columns.rising]
    for rank, column in enumerate(columns.changing):
        known = [*range(layout.given), *map(layout.value, columns.order[: columns.order.index(column)])]
        known += [layout.move(other) for other in columns.changing[:rank] if other in columns.rising]
        known += [layout.before(other) for other in columns.changing if other != column]
        candidates += [(layout.move(column), slot) for slot in known if layout.sizes[slot] > 1]
    most = min(CELLS_PER_SIGMA * people / sigma, MAX_TABLE_CELLS)
    worth_it = sorted((table for table in candidates if layout.size(table) <= most), key=layout.size)
    return [*own, *worth_it[:MAX_CANDIDATES]]


def learn_moves(curator: Curator, tables: Sequence[Columns], fitter: Fitter) -> None:
    """Fit the chain's later rows. `curator` must hold the counts of the `move_tables`, and all its ρ is spent."""
    layout = fitter.layout
    own = tables[: len(layout.columns.changing)]
    steps = [Target(n, (), layout.move(n), one.bins.counts[:, None]) for n, one in layout.steps.items()]
    fitter.set_moves(steps)
    fitter.fit_later(SIMULATIONS[0])

    # The sum of all cells' errors is least if a table's ρ grows as its cells to the power of 2/3.
    weights = [round(100 * layout.size(table) ** (2 / 3)) for table in own]
    for_own = curator.left * (OWN if len(tables) > len(own) else 1)
    sigmas = [scale_for(for_own * weight / sum(weights)) for weight in weights]
    measured = [curator.measure(place, sigma) for place, sigma in enumerate(sigmas)]
    people = denoising.people(curator.steps)
    targets = []
    for table, noisy, sigma, shares in zip(own, measured, map(float, sigmas), fitter.expected(own), strict=True):
        expected = shares * people
        for groups in _alike_cells(layout, table) * POOLINGS:
            expected = _pooled(noisy, expected, groups, sigma)
        targets.append(_target(layout, table, noisy, expected, sigma))
    for target in targets:
        if target.column not in layout.steps:
            fitter.chain.nearness[target.column] = Nearness.of(layout.values[target.column], target.counts[:-1].T)
    fitter.set_moves(targets)
    fitter.fit_later(SIMULATIONS[1])

    affordable = int(curator.left * (people / AMPLE_SIGMAS) ** 2 * 2)  # tables, each with so many people to its σ
    if picks := min(max(len(own) // 2 + 1, min(affordable, MOST_PICKS * len(own))), len(tables) - len(own)):
        fitter.set_moves([*_picked(curator, tables, len(own), picks, fitter), *targets])
    fitter.fit_later(SIMULATIONS[2])


def _picked(curator: Curator, tables: Sequence[Columns], done: int, picks: int, fitter: Fitter) -> list[Target]:
    """Select and measure so many of the `tables`, apart from the first `done`."""
    people, each = denoising.people(curator.steps), curator.left / picks
    select, measure = scale_for(each * SELECTING), scale_for(each * (1 - SELECTING))
    expected = [shares * people for shares in fitter.expected(tables)]
    penalties = np.array([np.minimum(NOISE_LEFT * float(measure), counts + 0.5).sum() for counts in expected])
    taken, targets = set(range(done)), []
    for _ in range(picks):
        place = curator.select(np.concatenate(expected), penalties, select, lambda place: place not in taken)
        taken.add(place)
        noisy = curator.measure(place, measure)
        targets.append(_target(fitter.layout, tables[place], noisy, expected[place], float(measure)))
    return targets


def _alike_cells(layout: Layout, table: Columns) -> list[np.ndarray]:
    """Ways to group the cells of a column's own table, so that those of a group can pool their noise."""
    column = layout.column_of(table[0])
    moves, lasts = np.indices([layout.sizes[slot] for slot in table]).reshape(2, -1)
    if column in layout.steps:
        return [moves, lasts]
    is_kept = moves == len(layout.values[column])
    distances = np.abs(moves - lasts) if layout.values[column].axis.is_range else moves != lasts
    return [is_kept.astype(np.intp), np.where(is_kept, 0, distances + 1), moves, lasts]


def _pooled(noisy: np.ndarray, expected: np.ndarray, groups: np.ndarray, sigma: float) -> np.ndarray:
    """`expected`, with each group's total moved towards its noisy total, as far as that stands out of the noise."""
    totals, is_possible = np.bincount(groups, expected), expected > 0
    seen, noise = np.bincount(groups, noisy * is_possible), np.bincount(groups, is_possible) * sigma**2
    estimates = np.maximum(totals + (seen - totals) * totals**2 / (totals**2 + noise).clip(TINY), totals / 10)
    return expected * (estimates / totals.clip(TINY)).take(groups)


def _target(layout: Layout, table: Columns, noisy: np.ndarray, expected: np.ndarray, sigma: float) -> Target:
    """Each count lies between its noisy and its expected value, by how far the table strays beyond its noise."""
    doubt = denoising.spread(noisy, expected, sigma**2) * (expected + 0.5)
    counts = np.maximum(expected + (noisy - expected) * doubt / (doubt + sigma**2), 0)
    subject, *given = table
    slack = SLACK * sigma / max(counts.sum(), sigma)
    return Target(layout.column_of(subject), tuple(given), subject, counts.reshape(layout.sizes[subject], -1), slack)
