"""Exact discrete Laplace noise, and the quantiles that intervals and thresholds need.

The sampler is Algorithm 2 of Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential Privacy" (2020), on
arrays. It compares integers only, so P(z) is proportional to exp(-|z| / scale) exactly. Moving the true value by d
changes the probability of any output by at most exp(|d| / scale): a vector of totals with L1 sensitivity Δ, noised at
scale Δ / ε, is ε-differentially private. Floats appear below only in functions of public parameters.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from anonlib.privacy.keys import Prf

MAX_SCALE = 2**50  # a draw then leaves int64 with probability below exp(-4000)
MISS = 0.05  # how often an interval may miss
CHUNK = 2**16  # draws made at once, so that the work stays in the processor's cache


class Stream:
    """Uniform integers from AES in counter mode."""

    def __init__(self, prf: Prf) -> None:
        self._prf = prf
        self._used = 0

    def below(self, bound: int, count: int) -> np.ndarray:
        """Draws from 0 to `bound` - 1, by rejection, so that none is likelier than another."""
        if bound == 1:
            return np.zeros(count, np.int64)
        share = np.uint64((2**64 - 1) // bound)
        draws = self._words(count) // share
        while len(rejected := np.flatnonzero(draws >= bound)):
            draws[rejected] = self._words(len(rejected)) // share
        return draws.view(np.int64)

    def _words(self, count: int) -> np.ndarray:
        counters = np.zeros(((count + 1) // 2, 2), np.uint64)
        counters[:, 0] = np.arange(self._used, self._used + len(counters), dtype=np.uint64)
        self._used += len(counters)
        return self._prf.blocks(counters).reshape(-1)[:count]


def usable(scale: Fraction) -> Fraction:
    """`scale`, rounded up where its terms would be too long for 64-bit arithmetic."""
    if scale.numerator <= MAX_SCALE and scale.denominator <= MAX_SCALE:
        return scale
    denominator = MAX_SCALE // math.ceil(scale)
    return Fraction(math.ceil(scale * denominator), denominator)


def discrete_laplace(stream: Stream, scale: Fraction, count: int) -> np.ndarray:
    """`count` independent draws, as int64. `scale` must be `usable`."""
    draws = np.empty(count, np.int64)
    done = 0
    while done < count:
        sizes = _geometric(stream, scale.numerator, min(2 * (count - done), CHUNK)) // scale.denominator
        negative = stream.below(2, len(sizes)) == 1
        signed = np.where(negative, -sizes, sizes)[~negative | (sizes > 0)][: count - done]  # zero has one sign
        draws[done : done + len(signed)] = signed
        done += len(signed)
    return draws


def _geometric(stream: Stream, scale: int, attempts: int) -> np.ndarray:
    """Up to `attempts` draws x from 0 up, with P(x) proportional to exp(-x / scale)."""
    draws = stream.below(scale, attempts)
    draws = draws[_bernoulli_exp(stream, draws, scale)]
    rising = np.arange(len(draws))
    while len(rising := rising[_bernoulli_exp(stream, np.ones(len(rising), np.int64), 1)]):
        draws[rising] += scale
    return draws


def _bernoulli_exp(stream: Stream, numerators: np.ndarray, denominator: int) -> np.ndarray:
    """True with probability exp(-r), for ratios r of at most 1: toss coins of r, r/2, r/3... and count to the first
    that fails. The count is odd with probability 1 - r + r²/2! - ..."""
    odd = np.ones(len(numerators), bool)
    tossing = np.arange(len(numerators))
    toss = 1
    while len(tossing):
        tossing = tossing[stream.below(denominator * toss, len(tossing)) < numerators[tossing]]
        toss += 1
        odd[tossing] = toss % 2
    return odd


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
