"""Means from a noised release: the ratio of two unbiased sums, with Fieller's interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from anonlib.estimation.counts import Estimates
from anonlib.estimation.model import shrink
from anonlib.estimation.query import Dimension
from anonlib.estimation.scores import Z, best_ramps, error_inflation, score
from anonlib.policy import Column, Grid
from anonlib.privacy.mechanisms import Mechanism, mechanism_for

BETWEEN_GROUP_VARIANCES = np.geomspace(1e-5, 1 / 12, 12)  # variances of groups' means, as shares of the squared range


class Moments:
    """The six terms that a row adds to the totals of a mean.

    With x the true value minus `centre`, the first three are unbiased estimates of 1, x and x², and estimate 0 where
    the value is missing. Call the first two p and v. The last three are p², p·v and v², which give the variances of the
    totals. Measuring from `centre` keeps the squares small.
    """

    def __init__(self, column: Column, levels: int) -> None:
        grid = column.domain
        self.low, self.high, self.centre, self.least_variance = math.inf, -math.inf, 0.0, 0.0
        self._observed = not isinstance(grid, Grid)
        if isinstance(grid, Grid):
            self.low, self.high = grid.numbers(np.array([0, grid.size - 1])).tolist()
            self.centre = (self.low + self.high) / 2
        if isinstance(grid, Grid) and column.epsilons:
            values = np.append(grid.numbers(np.arange(grid.size)), [np.nan] * column.blank)
            mechanisms = [mechanism_for(column, level) for level in range(levels)]
            self._scores = np.stack([mechanism.unbiased(self._powers(values)) for mechanism in mechanisms], axis=1)
            end_and_middle = np.array([0, grid.size // 2])
            self.least_variance = min(noise_variances(m, grid, end_and_middle).min() for m in mechanisms)

    def of_codes(self, codes: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The terms of a noised column, as [term, row]."""
        places = levels.astype(np.intp) * self._scores.shape[2] + codes
        return _with_products(self._scores.reshape(3, -1).take(places, axis=1))

    def of_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """The terms of a column without noise, as [term, row]."""
        return _with_products(self._powers(numbers))

    def observe(self, terms: np.ndarray) -> None:
        """Track the least and greatest value released, which bound the mean of a column with no public range."""
        if self._observed:
            self.low = terms[1].min(initial=self.low, where=terms[0] > 0)
            self.high = terms[1].max(initial=self.high, where=terms[0] > 0)

    def _powers(self, numbers: np.ndarray) -> np.ndarray:
        present = ~np.isnan(numbers)
        values = np.where(present, numbers - self.centre, 0)
        return np.stack([present, values, values * values])


def _with_products(terms: np.ndarray) -> np.ndarray:
    present, value, _ = terms
    return np.concatenate([terms, [present * present, present * value, value * value]])


def noise_variances(mechanism: Mechanism, grid: Grid, true: np.ndarray) -> np.ndarray:
    """The variance that a row with each of the codes `true` adds to the total of a mean, in the column's units."""
    steps = np.append(np.arange(grid.size) - (grid.size - 1) / 2, [0] * mechanism.blank)
    errors = mechanism.unbiased(steps) - steps[true, None]
    chances = mechanism.likelihood(true[:, None], np.arange(mechanism.outcomes))
    return (chances * errors**2).sum(axis=1) * float(grid.step) ** 2


@dataclass
class Sums:
    """For each group: how many rows have a value, the total of those values, and the variances of the two."""

    count: np.ndarray
    total: np.ndarray
    count_variance: np.ndarray
    covariance: np.ndarray
    total_variance: np.ndarray
    own_square: np.ndarray  # see `Scored`

    @classmethod
    def of(cls, axes: Sequence[Dimension], terms: np.ndarray, ramps: Sequence[Sequence[int]]) -> Self:
        """From a tally's sums for one mean: [term, level, code...]. `ramps` has an entry for each level."""
        parts = [score(axes, level, terms[:3, level], terms[3:, level], its) for level, its in enumerate(ramps)]
        plain = np.sum([part.plain for part in parts], axis=0)
        variances = np.sum([part.squared for part in parts], axis=0) - plain
        own_square = np.max([part.own_square for part in parts], axis=0)
        return cls(plain[0], plain[1], variances[0].clip(0), variances[1], variances[2], own_square)

    def variance_at(self, mean: np.ndarray) -> np.ndarray:
        """Var(total - mean * count)."""
        return (self.total_variance - 2 * mean * self.covariance + mean**2 * self.count_variance).clip(0)


def estimate_mean(axes: Sequence[Dimension], terms: np.ndarray, moments: Moments, counts: Estimates) -> Estimates:
    """Each group's mean; NaN where it surely has no value. `counts` are the groups' estimated sizes."""
    if moments.low > moments.high or not counts.high.any():
        return Estimates(*[np.full(counts.point.shape, np.nan)] * 3)
    ends = moments.low - moments.centre, moments.high - moments.centre
    # `overall` holds the average of each of the six terms over all rows; see `Moments`.
    overall = terms.reshape(len(terms), -1).sum(axis=1) / counts.point.sum()
    sharp = Sums.of(axes, terms, [()] * terms.shape[1])
    ramps = [best_ramps(axes, level, counts.point.sum()) for level in range(terms.shape[1])]
    soft = Sums.of(axes, terms, ramps) if np.any(ramps) else sharp  # less noisy, but mixes in neighbouring bins
    low, high = _interval(sharp, ends, overall, moments.least_variance)
    point = _point(soft, ends, overall, counts.point, moments.least_variance, error_inflation(axes, 0))
    point = point.clip(low - (high - low) / 2, high + (high - low) / 2).clip(*ends)
    empty = (counts.high == 0) | ((np.abs(sharp.count) < 1e-3) & (sharp.count_variance < 1e-6))
    figures = (point, np.minimum(low, point), np.maximum(high, point))
    return Estimates(*(np.where(empty, np.nan, figure + moments.centre) for figure in figures))


def _interval(
    sums: Sums, ends: tuple[float, float], overall: np.ndarray, least_variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fieller's interval: each mean for which total - mean · count could be 0. It is the whole range if count could be
    0.

    A variance that is estimated from a few rows is unreliable. So it is raised to at least what the noise must cause,
    and doubled where a handful of rows could account for it.
    """
    count = np.maximum(sums.count, 1e-9)
    ratio = (sums.total / count).clip(*ends)
    variance = np.maximum(sums.variance_at(ratio), count * least_variance)
    one_row = sums.own_square * (overall[5] - 2 * ratio * overall[4] + ratio**2 * overall[3])
    critical = Z**2 * (1 + (2 * one_row / (variance + 1e-100)).clip(0, 1))
    rest = sums.total - ratio * count
    # The ends are ratio + d, for the two roots d of a·d² - 2b·d + (rest² - critical·variance) = 0.
    a = count**2 - critical * sums.count_variance
    b = rest * count - critical * (sums.covariance - ratio * sums.count_variance)
    root = np.sqrt((b**2 - a * (rest**2 - critical * variance)).clip(0))
    bounded = (a > 0) & (count > 1e-3)
    low, high = (ratio + (b + side) / np.where(bounded, a, 1) for side in (-root, root))
    return np.where(bounded, low, ends[0]).clip(*ends), np.where(bounded, high, ends[1]).clip(*ends)


def _point(
    sums: Sums,
    ends: tuple[float, float],
    overall: np.ndarray,
    rows: np.ndarray,
    least_variance: float,
    inflation: float,
) -> np.ndarray:
    """Point estimates: each group's total / count, shrunk towards the mean of all rows as far as it is imprecise."""
    common = np.clip(overall[1] / max(overall[0], 1e-9), *ends)
    if sums.count.size == 1:
        return np.full(sums.count.shape, common)
    known = sums.count > 5 * np.sqrt(sums.count_variance) + 1e-3
    count = np.where(known, sums.count, np.maximum(rows * np.clip(overall[0], 0, 1), 1))
    ratio = np.where(known, sums.total / count, common).clip(*ends)
    variance = np.maximum(sums.variance_at(ratio), count * least_variance)
    spread = max(ends[1] - ends[0], 1e-100) ** 2
    variance = np.where(known, variance, np.maximum(variance, sums.own_square * spread / 4))
    gap = (sums.total - common * sums.count) / count
    return common + shrink(gap, variance / count**2, spread * BETWEEN_GROUP_VARIANCES, inflation)
