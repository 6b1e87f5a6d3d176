"""The noise on totals, and the quantiles of it that intervals and thresholds need.

`samplers.discrete_laplace` draws z with P(z) proportional to exp(-|z| / scale) exactly. Moving the true value by d
changes the probability of any output by at most exp(|d| / scale): a vector of totals with L1 sensitivity Δ, noised at
scale Δ / ε, is ε-differentially private. For the discrete Gaussian, see `anonlib.privacy.zcdp`. Floats appear below
only in functions of public parameters.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist

import numpy as np

from anonlib.privacy import samplers, zcdp
from anonlib.reports.manifests import AggregateNoise

MISS_RATE = 0.05  # the chance that an interval misses the true value
FALSE_POSITIVE_RATE = 0.002  # the chance that noise alone is taken for people


@dataclass(frozen=True)
class Share:
    """A share of ε, spent on totals whose L1 sensitivity to one person is `sensitivity`.

    With a `rho`, the noise is Gaussian. One person then moves at most `groups` totals, each by at most sensitivity /
    groups, so the L2 sensitivity is sensitivity / √groups.
    """

    epsilon: Fraction
    sensitivity: int
    rho: Fraction | None = None
    groups: int = 1

    @property
    def scale(self) -> Fraction:
        if self.rho is None:
            return samplers.usable(self.sensitivity / self.epsilon)
        return zcdp.scale_for(self.rho * self.groups / self.sensitivity**2)

    def draw(self, stream: samplers.Stream, count: int) -> np.ndarray:
        return (samplers.discrete_gaussian if self.rho else samplers.discrete_laplace)(stream, self.scale, count)

    def tail_start(self, log_chance: float) -> int:
        """A k >= 1 with P(z >= k) <= exp(`log_chance`) for a draw z; the least one, for Laplace noise."""
        if self.rho:  # the discrete tail from k is no heavier than the continuous one from k - 1
            bound = 1 - NormalDist().inv_cdf(math.exp(log_chance)) * float(self.scale)
            bound = min(bound, float(self.scale) * math.sqrt(-2 * log_chance))  # P(z >= k) <= exp(-k² / 2σ²) holds too
        else:  # P(z >= k) = a^k / (1 + a), where a = exp(-1 / scale)
            bound = float(self.scale) * (-log_chance - math.log1p(math.exp(-1 / self.scale)))
        return max(1, math.ceil(bound * (1 + 1e-12)))  # the last factor outweighs the rounding of these floats

    def count_half_width(self, cells: np.ndarray) -> np.ndarray:
        """The half-width of the 95% interval of a count, in whole numbers. `cells` is the number of draws in each
        count.
        """
        one = self.tail_start(math.log(MISS_RATE / 2)) - 1
        return np.where(cells == 1, one, np.floor(self.half_width([float(self.scale)], cells) + 0.5))

    def half_width(self, scales: Sequence[float], cells: np.ndarray, miss: float = MISS_RATE) -> np.ndarray:
        """The r with P(|x| > r) = `miss`, where x adds up `cells` draws at each of `scales`, taken as continuous."""
        if self.rho:
            return -NormalDist().inv_cdf(miss / 2) * math.hypot(*scales) * np.sqrt(cells)
        if cells.max(initial=1) == 1:
            return np.full(len(cells), laplace_sum_half_width(scales, 1, miss))
        sizes, places = np.unique(cells, return_inverse=True)
        return np.array([laplace_sum_half_width(scales, size, miss) for size in sizes.tolist()])[places]

    def is_significant(self, noisy: np.ndarray) -> bool:
        """Whether these noisy totals cannot all be noise on 0, by a test of the largest and a test of their sum."""
        if np.abs(noisy).max() >= self.tail_start(math.log(FALSE_POSITIVE_RATE / 4 / len(noisy))):
            return True
        [half_width] = self.half_width([float(self.scale)], np.array([len(noisy)]), FALSE_POSITIVE_RATE / 2)
        return len(noisy) > 1 and bool(abs(noisy.sum()) > half_width + 0.5)

    def describe(self, of: str, unit: float = 1) -> AggregateNoise:
        """The manifest's entry for this noise, on totals that are counted in multiples of `unit`."""
        entry: AggregateNoise = {
            "of": of,
            "mechanism": "discrete Gaussian" if self.rho else "discrete Laplace",
            "epsilon": float(self.epsilon),
            "sensitivity": self.sensitivity * unit / math.sqrt(self.groups if self.rho else 1),
            "scale": float(self.scale) * unit,
            "unit": unit,
        }
        if self.rho:
            entry["rho"] = float(self.rho)
        return entry


def laplace_sum_half_width(scales: Sequence[float], repeats: int = 1, miss: float = MISS_RATE) -> float:
    """The r with P(|x| > r) = `miss`, where x adds up `repeats` Laplace draws at each of `scales`.

    Inverts the characteristic function: P(|x| < r) = 2/π ∫ sin(rt)/t Π 1/(1 + s²t²) dt.
    """
    spread = math.hypot(*scales) * math.sqrt(repeats)
    step = 0.05
    points = np.arange(step / 2, 100, step)
    function = np.prod(1 / (1 + np.outer(scales, points / spread) ** 2), axis=0) ** repeats
    weights = 2 / math.pi * step / points * function
    low, high = 0.0, 8.0
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if (np.sin(middle * points) * weights).sum() < 1 - miss else (low, middle)
    return high * spread
