"""Estimates from noisy counts: the number of people, one column's distribution, and how far to trust a cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anonlib.synthesis.curator import Step

FLOOR = 1e-6  # the share of people that is spread over all categories, so that none is impossible
OFF_SIGMAS = 4.75  # a noisy count that is this far from what was expected stands as it is
AGREEMENT = 2.0  # standard errors within which wider and narrower averages must agree
SMALL_SIGMAS, POOLING_STEPS = 6, 6
MAX_PRIOR_CELLS = 2048
_LINEAR = np.geomspace(0.25, 4**8, 10)[:, None, None]
_SQUARE = np.geomspace(4.0**-7, 4, 9)[None, :, None]


@dataclass(frozen=True)
class Noisy:
    counts: np.ndarray
    sigma: float

    def averaged(self, again: np.ndarray, sigma: float) -> "Noisy":
        """With a second measurement of the same cells. Each is weighted by its precision."""
        weight = self.sigma**2 / (self.sigma**2 + sigma**2)
        return Noisy(self.counts + weight * (again - self.counts), sigma * weight**0.5)

    def perturbed(self, random: np.random.Generator) -> "Noisy":
        """Counts that the noise could as well have given. This is no part of the privacy, so floats will do."""
        return Noisy(self.counts + random.normal(0, self.sigma, len(self.counts)), self.sigma)


class Estimate(NamedTuple):
    """One column's distribution. The last cell is the empty value."""

    counts: np.ndarray
    variances: np.ndarray
    noise_share: float  # of the filled cells


def people(steps: Sequence[Step]) -> float:
    """The mean of the noisy totals, each weighted by its precision; at least 1."""
    totals = [(step.noisy.sum(), 1 / step.cells / float(step.scale) ** 2) for step in steps if step.noisy is not None]
    return max(float(sum(total * weight for total, weight in totals) / sum(weight for _, weight in totals)), 1.0)


def spread(noisy: np.ndarray, expected: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    """a + t·m for each expected count m, where true counts vary about m by a·m + t·m², for the likeliest a and t."""
    some = slice(None, None, len(noisy) // MAX_PRIOR_CELLS + 1)
    total = (_LINEAR + _SQUARE * expected[some]) * (expected[some] + 0.5)
    total += np.broadcast_to(variance, noisy.shape)[some]
    misfit = (np.log(total) + (noisy[some] - expected[some]) ** 2 / total).sum(axis=2)
    linear, square = np.unravel_index(misfit.argmin(), misfit.shape)
    return _LINEAR.flat[linear] + _SQUARE.flat[square] * expected


def categories(noisy: Noisy, people: float) -> np.ndarray:
    """Positive counts that add up to `people`. The last cell is the empty value."""
    counts = noisy.counts.astype(float)
    counts[:-1] = _pooled(counts[:-1], noisy.sigma)
    falling = np.sort(counts)[::-1]
    excess = ((np.cumsum(falling) - people) / np.arange(1, len(counts) + 1)).max()
    counts = np.maximum(counts - max(excess, 0), 0) + FLOOR * people / len(counts)
    return counts * people / counts.sum()


def noise_share(counts: np.ndarray, sigma: np.ndarray | float) -> float:
    """About what share of these estimated counts is noise. A count below σ is nothing else."""
    return float(np.minimum(counts, sigma).sum() / counts.sum())


def _pooled(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """Each small count as its posterior mean, under a prior that a few steps of EM fit to all the small counts."""
    is_small = noisy < SMALL_SIGMAS * sigma
    if not is_small.any():
        return noisy
    grid = np.linspace(0, np.sqrt(SMALL_SIGMAS + 4), 40) ** 2  # in units of σ
    likelihood = np.exp(-((np.maximum(noisy[is_small, None] / sigma, -10) - grid) ** 2) / 2)
    prior = np.ones(len(grid))
    for _ in range(POOLING_STEPS):
        posterior = likelihood * prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        prior = posterior.sum(axis=0) + 1 / len(grid)
    pooled = noisy.copy()
    pooled[is_small] = posterior @ grid * sigma
    return pooled


def local_means(noisy: np.ndarray, variances: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Each count at the density of the widest window around it that agrees with all narrower ones (Lepski's rule)."""
    sums = np.cumsum(np.pad([noisy, variances, widths], ((0, 0), (1, 0))), axis=1)
    density, margin, places = noisy / widths, AGREEMENT * np.sqrt(variances) / widths, np.arange(len(noisy))
    low, high = density - margin, density + margin
    for reach in 2 ** np.arange(len(noisy).bit_length() - 1):
        first, end = np.maximum(places - reach, 0), np.minimum(places + reach + 1, len(noisy))
        count, variance, width = sums[:, end] - sums[:, first]
        mean, margin = count / width, AGREEMENT * np.sqrt(variance) / width
        agrees = (low <= mean) & (mean <= high)
        density = np.where(agrees, mean, density)
        low, high = np.where(agrees, np.maximum(low, mean - margin), np.inf), np.minimum(high, mean + margin)
    return np.maximum(density, 0) * widths
