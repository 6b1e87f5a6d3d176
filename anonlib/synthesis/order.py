"""Pairs of numbers or dates in which one is never above the other: finding them, and keeping their difference.

The noisy distributions of single columns give a short list. For each pair on it, one small table says how many people
have the two in either order. Where a pair's difference is much better known than one of its columns, as the length of
a stay is better known than its last day, the model holds the difference in place of that column.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

import numpy as np

from anonlib.policy import Grid
from anonlib.privacy.zcdp import scale_for
from anonlib.synthesis.axes import Axis, Difference
from anonlib.synthesis.curator import Curator
from anonlib.synthesis.denoising import Estimate

BELOW, EQUAL, ABOVE, EMPTY = range(4)  # the cells of a pair's table
MAX_PAIRS, MAX_DIFFERENCES = 2000, 300
LEAST_BROKEN = 0.004  # the share of rows that unrelated columns would have out of order, for a pair to be worth a test
BROKEN_SIGMAS = 5  # the same in people, in units of the noise of the first test
SCREENING_SIGMAS, CONFIRMING_SIGMAS = 2, 5  # by which the two tests must rule out that a pair is unrelated
ZERO_SIGMAS = 3  # a noisy count of people out of order that is below this may be 0
SLIPS = 0.02  # of the people that unrelated columns would have out of order: so many are taken for slips in the data
MARGIN = 0.03  # of all people, beside the noise, by which estimated distributions may contradict an order
LEAST_ZEROS = 0.01  # of all people: a smaller heap at 0 may give way to a difference
LEAST_GAIN = math.log(2)  # in entropy: a difference must be half as spread out as the column that it replaces
LOW_HANDICAP = 0.25  # in entropy. Other things being equal, the later date follows from the earlier one


class Pair(NamedTuple):
    low: int  # a place in the table
    high: int


@dataclass(frozen=True)
class Candidate:
    first: int
    second: int
    directions: dict[Pair, float]  # each order that may hold, and the share of rows that unrelated columns would break
    people: float  # at most so many have both values
    likeness: float  # the narrower column's spread over the other's. Columns in different units seldom come near 1

    @property
    def stake(self) -> float:
        return self.people * max(self.directions.values())

    @property
    def ample_sigma(self) -> Fraction:
        """Less noise than this would not make the test any surer."""
        return Fraction(max(round(SLIPS * self.stake / ZERO_SIGMAS), 1))

    def shown(self, noisy: np.ndarray, sigma: float, sure_sigmas: float) -> Pair | None:
        """An order that the noisy table allows, with `sure_sigmas` fewer people out of order than if unrelated."""
        for pair, share in self.directions.items():
            unrelated, broken = share * noisy[:EMPTY].sum(), noisy[ABOVE if pair.low == self.first else BELOW]
            if broken <= ZERO_SIGMAS * sigma + SLIPS * unrelated and unrelated - max(broken, 0) >= sure_sigmas * sigma:
                return pair
        return None


def tested(curator: Curator, candidates: Mapping[int, Candidate], rho: Fraction) -> dict[Pair, float]:
    """The orders that hold, with their likeness, given the curator's table of each candidate. The weightiest is first.

    Half of `rho` screens them all. The other half goes to the few that pass, so it tests them far more sharply.
    """
    passed: dict[int, tuple[float, Pair, float]] = {}
    for sure_sigmas in (SCREENING_SIGMAS, CONFIRMING_SIGMAS):
        passed = {}
        for table, candidate in candidates.items():
            sigma = max(candidate.ample_sigma, scale_for(rho / 2 / len(candidates)))
            noisy = curator.measure(table, sigma)
            if pair := candidate.shown(noisy, float(sigma), sure_sigmas):
                passed[table] = (
                    candidate.directions[pair] * candidate.likeness * noisy[:EMPTY].sum(),
                    pair,
                    candidate.likeness,
                )
        candidates = {table: candidates[table] for table in passed}
    return {pair: likeness for _, pair, likeness in sorted(passed.values(), reverse=True)}


def difference_of(axes: Sequence[Axis], low: int, high: int) -> Difference:
    low_grid, high_grid = axes[low].field.domain, axes[high].field.domain
    assert isinstance(low_grid, Grid) and isinstance(high_grid, Grid)
    return Difference(low, high, low_grid, high_grid)


def comparison(difference: Difference, codes: Sequence[np.ndarray]) -> np.ndarray:
    """Each row's cell in a pair's table: how the value at `difference.low` compares with the other."""
    gaps, has_both = difference.gaps(codes)
    return np.where(has_both, EQUAL - np.sign(gaps).astype(np.int64), EMPTY)


def stated_pairs(chains: Sequence[Sequence[int]]) -> list[Pair]:
    """All pairs of each chain, since a value between two may be empty. Neighbours come first."""
    spans = sorted((j - i, chain[i], chain[j]) for chain in chains for i, j in combinations(range(len(chain)), 2))
    return list(dict.fromkeys(Pair(low, high) for _, low, high in spans))


def short_list(
    axes: Sequence[Axis], estimates: Sequence[Estimate], known: Sequence[Pair], rho: Fraction
) -> list[Candidate]:
    """The pairs with most at stake, as many as `rho` can test in equal parts."""
    ranked = {place: _Ranked(axis, estimates[place]) for place, axis in enumerate(axes) if axis.field.column.is_ordered}
    candidates = []
    for first, second in combinations(ranked, 2):
        if ranked[first].is_date != ranked[second].is_date or {(first, second), (second, first)} & {*known}:
            continue
        pairs = Pair(first, second), Pair(second, first)
        shares = {pair: ranked[pair.low].share_above(ranked[pair.high]) for pair in pairs}
        if directions := {pair: share for pair, share in shares.items() if share >= LEAST_BROKEN}:
            narrow, wide = sorted(ranked[one].spread for one in (first, second))
            people = min(ranked[first].filled, ranked[second].filled)
            candidates.append(Candidate(first, second, directions, people, narrow / wide))
    candidates.sort(key=lambda candidate: -candidate.stake)
    for count, candidate in enumerate(candidates[:MAX_PAIRS]):
        if candidate.stake < BROKEN_SIGMAS * scale_for(rho / 2 / (count + 1)):
            return candidates[:count]
    return candidates[:MAX_PAIRS]


class _Ranked:
    """A column's estimated distribution, at up to 128 values."""

    def __init__(self, axis: Axis, estimate: Estimate) -> None:
        assert isinstance(grid := axis.domain, Grid)
        sums = np.cumsum(estimate.counts[:-1])
        self.is_date, self.filled, self.empty = grid.is_date, float(sums[-1]), float(estimate.counts[-1])
        cells = np.searchsorted(sums, (np.arange(128) + 0.5) / 128 * self.filled)
        self.values = grid.numbers((axis.edges[cells] + axis.edges[cells + 1] - 1) // 2)
        self.spread = float(self.values.std()) + float(grid.step)
        self.margin = MARGIN * self.filled + math.sqrt(estimate.variances.sum())

    def share_above(self, high: "_Ranked") -> float:
        """The share of rows in which this would be above `high` if the two were unrelated; 0 if they have no order.

        Under an order, whoever has a value above x here has one above x there too, or none; and the reverse below x.
        """
        points, steps = np.append(self.values, high.values), len(self.values)
        here, there = (np.searchsorted(one.values, points, "right") / steps * one.filled for one in (self, high))
        too_many_above = (self.filled - here) - (high.filled - there) - high.empty
        too_many_below = there - here - self.empty
        if max(too_many_above.max(), too_many_below.max()) > self.margin + high.margin:
            return 0.0
        return float(np.searchsorted(high.values, self.values).mean() / steps)


def replaceable(axes: Sequence[Axis], estimates: Sequence[Estimate], pair: Pair) -> list[int]:
    """Those of the pair that could follow from the other one and their difference.

    Such a column is empty wherever the other is, so the other must not be empty more often. It has no bins of its own,
    so no `never` rule can name it. It would also lose any heap at 0 that the other lacks, as repaid loans are.
    """

    def zeros(column: int) -> tuple[float, float]:
        """How many more people have 0 than the next value, and the variance of that."""
        axis, estimate = axes[column], estimates[column]
        if axis.zero is None:
            return 0.0, 0.0
        [cell] = axis.cells_of(np.array([axis.zero]))
        return max(estimate.counts[cell] - estimate.counts[:-1].take(cell + 1, mode="clip"), 0), estimate.variances[
            cell
        ]

    def keeps_zeros(column: int, base: int) -> bool:
        (own, variance), (shared, base_variance) = zeros(column), zeros(base)
        margin = ZERO_SIGMAS * math.sqrt(variance + base_variance)
        return own - shared <= max(margin, LEAST_ZEROS * estimates[column].counts.sum())

    def can_follow(column: int, base: int) -> bool:
        empty, base_empty = (estimates[one].counts[-1] * axes[one].field.column.blank for one in (column, base))
        margin = ZERO_SIGMAS * math.sqrt(estimates[column].variances[-1] + estimates[base].variances[-1])
        may_be_empty = axes[column].field.column.blank or not axes[base].field.column.blank
        return may_be_empty and not axes[column].banned and base_empty <= empty + margin

    return [column for column, base in (pair, pair[::-1]) if can_follow(column, base) and keeps_zeros(column, base)]


def replacements(
    axes: Sequence[Axis],
    estimates: Sequence[Estimate],
    differences: dict[Pair, tuple[Axis, Estimate]],
    kept: Sequence[int],
) -> dict[int, Pair]:
    """The columns that give way to a difference, with the pair of each. They form a forest, with the best gains first.

    A column in `kept` gives way only if no other can.
    """
    offers = []
    for pair, (axis, estimate) in differences.items():
        for column in replaceable(axes, estimates, pair):
            gain = _entropy(axes[column], estimates[column]) - _entropy(axis, estimate)
            lost = estimate.counts[-1] - estimates[column].counts[-1]  # people who have this value but not the other
            margin = ZERO_SIGMAS * math.sqrt(estimate.variances[-1] + estimates[column].variances[-1])
            if gain >= LEAST_GAIN and lost <= margin + SLIPS * estimate.counts[:-1].sum():
                offers.append((column in kept, LOW_HANDICAP * (column == pair.low) - gain, column, pair))
    chosen: dict[int, Pair] = {}
    for _, _, column, pair in sorted(offers):
        root = pair.low + pair.high - column
        while root in chosen and root != column:
            root = sum(chosen[root]) - root
        if column not in chosen and root != column:
            chosen[column] = pair
    return chosen


def _entropy(axis: Axis, estimate: Estimate) -> float:
    """Of the filled values, in the column's own units, so that columns with different steps compare."""
    assert isinstance(axis.domain, Grid)
    shares = estimate.counts[:-1] / estimate.counts[:-1].sum()
    return float(-(shares * np.log(shares / np.diff(axis.edges[:-1]))).sum()) + math.log(axis.domain.step)
