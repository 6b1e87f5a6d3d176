"""The smooth part of a model's error on a table. Bins that are alike err alike, so they can pool their noise."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

TRAITS = 4  # of a column
_STRENGTHS = np.geomspace(1e-6, 10, 15)[:, None]


def traits(pairs: np.ndarray, sizes: Sequence[int], column: int, is_range: bool) -> np.ndarray:
    """A few numbers for each bin of `column`, the first being 1. `pairs` is a model's `pair_shares`.

    Bins are close if the model relates them to other columns in the same way or, in a range, if they are neighbours.
    """
    size, start = sizes[column], sum(sizes[:column])
    shares = pairs.sum(axis=1) / (len(sizes) - 1) + 1e-12
    own = shares[start : start + size, None]
    profiles = (pairs[start : start + size] / own / shares - 1) * np.sqrt(shares)
    profiles[:, start : start + size] = 0
    parts = [profiles / np.sqrt((own * profiles**2).sum() + 1e-6)]
    if is_range:
        waves = np.arange(1, TRAITS + 1)
        parts.append(np.cos(np.pi * (np.arange(size)[:, None] + 0.5) / size * waves) / waves)
    both = np.hstack(parts) / np.sqrt(len(parts))
    directions = np.linalg.svd(np.sqrt(own) * both, full_matrices=False)[2][: min(TRAITS, size - 1)]
    return np.hstack([np.ones((size, 1)), both @ directions.T])


def trend(noisy: np.ndarray, expected: np.ndarray, variances: np.ndarray, traits: Sequence[np.ndarray]) -> np.ndarray:
    """A factor for each expected count: a ridge regression on products of traits, at the likeliest strength."""
    terms = reduce(np.kron, traits)
    scaled = terms * (expected / np.sqrt(variances))[:, None]
    sizes, axes = np.linalg.eigh(scaled.T @ scaled)
    evidence = axes.T @ (scaled.T @ ((noisy - expected) / np.sqrt(variances)))
    damping = 1 + _STRENGTHS * np.maximum(sizes, 0)
    best = (np.log(damping) - _STRENGTHS * evidence**2 / damping).sum(axis=1).argmin()
    return np.clip(1 + terms @ (axes @ (_STRENGTHS[best] * evidence / damping[best])), 0.2, 5)
