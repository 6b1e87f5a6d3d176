"""The quantiles of discrete Laplace noise that intervals and thresholds need.

`samplers.discrete_laplace` draws z with P(z) proportional to exp(-|z| / scale) exactly. Moving the true value by d
changes the probability of any output by at most exp(|d| / scale): a vector of totals with L1 sensitivity Δ, noised at
scale Δ / ε, is ε-differentially private. Floats appear below only in functions of public parameters.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

MISS = 0.05  # how often an interval may miss


def tail_start(scale: Fraction, log_chance: float) -> int:
    """The least k >= 1 with P(z >= k) <= exp(`log_chance`), for a draw z."""
    # P(z >= k) = a^k / (1 + a), where a = exp(-1 / scale). The last factor outweighs the rounding of these floats.
    bound = float(scale) * (-log_chance - math.log1p(math.exp(-1 / scale))) * (1 + 1e-12)
    return max(1, math.ceil(bound))


def reach(scale: Fraction) -> int:
    """The half-width of a draw's 95% interval: the least r with P(|z| > r) <= MISS."""
    return tail_start(scale, math.log(MISS / 2)) - 1


def reach_of_sum(scales: Sequence[float]) -> float:
    """`reach` for a sum of independent draws, on a grid far finer than their `scales`.

    Inverts the characteristic function: P(|x| < r) = 2/π ∫ sin(rt)/t Π 1/(1 + s²t²) dt.
    """
    spread = math.hypot(*scales)
    step = 0.05
    points = np.arange(step / 2, 100, step)
    weights = 2 / math.pi * step / points * np.prod(1 / (1 + np.outer(scales, points / spread) ** 2), axis=0)
    low, high = 0.0, 8.0
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if (np.sin(middle * points) * weights).sum() < 1 - MISS else (low, middle)
    return high * spread
