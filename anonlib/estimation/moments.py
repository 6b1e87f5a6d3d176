"""What each row adds to the running totals of a mean."""

import math

import numpy as np

from anonlib.policy import Column, Grid
from anonlib.privacy.mechanisms import Mechanism, mechanism_for


class Moments:
    """The terms that a row adds to the totals of a mean.

    The first three are unbiased for 1, the value and its square (all 0 where it is missing). The last three are the
    products of the first two, for their variances. Values are measured from `centre`, which keeps the squares small.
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
        places = levels.astype(np.intp) * self._scores.shape[2] + codes
        return _with_products(self._scores.reshape(3, -1).take(places, axis=1))

    def of_numbers(self, numbers: np.ndarray) -> np.ndarray:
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
