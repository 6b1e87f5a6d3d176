"""Estimates from noisy counts: the number of people, one column's distribution, and how far to trust a cell."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from anonlib.synthesis.curator import Step

HEAP_SIGMAS = 3.5  # above its neighbours, for a cell to count as a heap
AGREEMENT = 2.0  # standard errors within which wider and narrower averages must agree
SMALL_SIGMAS, POOLING_STEPS = 6, 6
MAX_PRIOR_CELLS = 2048
_LINEAR = np.geomspace(0.25, 4**8, 10)[:, None, None]
_SQUARE = np.geomspace(4.0**-7, 4, 9)[None, :, None]


def people(steps: Sequence[Step]) -> float:
    """The mean of the noisy totals, each weighted by its precision; at least 1."""
    totals = [(step.noisy.sum(), 1 / step.cells / float(step.scale) ** 2) for step in steps if step.noisy is not None]
    return max(float(sum(total * weight for total, weight in totals) / sum(weight for _, weight in totals)), 1.0)


def spread(noisy: np.ndarray, expected: np.ndarray, variance: float) -> np.ndarray:
    """a + t·m for each expected count m, where true counts vary about m by a·m + t·m², for the likeliest a and t."""
    some = slice(None, None, len(noisy) // MAX_PRIOR_CELLS + 1)
    total = (_LINEAR + _SQUARE * expected[some]) * (expected[some] + 0.5) + variance
    misfit = (np.log(total) + (noisy[some] - expected[some]) ** 2 / total).sum(axis=2)
    linear, square = np.unravel_index(misfit.argmin(), misfit.shape)
    return _LINEAR.flat[linear] + _SQUARE.flat[square] * expected


def distribution(noisy: np.ndarray, sigma: float, total: float, is_range: bool) -> np.ndarray:
    """Positive counts that add up to about `total`. The last cell, the empty value, is nobody's neighbour."""
    counts = noisy.astype(float)
    counts[:-1] = (_smoothed if is_range else _pooled)(counts[:-1], sigma)
    falling = np.sort(counts)[::-1]
    excess = ((np.cumsum(falling) - total) / np.arange(1, len(counts) + 1)).max()
    counts = np.maximum(counts - max(excess, 0), 0) + 1e-6 * total / len(counts)
    return counts * total / counts.sum()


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


def _smoothed(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """Average each cell over the widest window that agrees with all narrower ones (Lepski's rule), but keep heaps."""
    typical = np.median(sliding_window_view(np.pad(noisy, 2, "reflect"), 5), axis=1)
    is_heap = noisy - np.maximum(typical, 0) > HEAP_SIGMAS * sigma
    smooth = np.where(is_heap, typical, noisy)
    sums, places = np.append(0, np.cumsum(smooth)), np.arange(len(noisy))
    low, high = smooth - AGREEMENT * sigma, smooth + AGREEMENT * sigma
    for reach in 2 ** np.arange(len(noisy).bit_length() - 1):
        first, end = np.maximum(places - reach, 0), np.minimum(places + reach + 1, len(noisy))
        mean, margin = (sums[end] - sums[first]) / (end - first), AGREEMENT * sigma / np.sqrt(end - first)
        agrees = (low <= mean) & (mean <= high)
        smooth = np.where(agrees, mean, smooth)
        low, high = np.where(agrees, np.maximum(low, mean - margin), np.inf), np.minimum(high, mean + margin)
    expected = np.maximum(smooth, 0)
    variance = expected * spread(np.where(is_heap, expected, noisy), expected, sigma**2)
    return np.where(is_heap, noisy, smooth + (noisy - smooth) * variance / (variance + sigma**2))
