"""Exact samplers on arrays: discrete Laplace and Gaussian noise, the exponential mechanism, permute-and-flip.

The noise is Algorithms 2 and 3 of Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential Privacy" (2020).
Every sampler compares integers only, so its distribution is exactly the stated one.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from anonlib.privacy.keys import Prf

MAX_SCALE = 2**50  # a draw then leaves int64 with probability below exp(-4000)
DRAWS_AT_ONCE = 2**16  # so that the work stays in the processor's cache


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
        draws = self.words(count) // share
        while len(rejected := np.flatnonzero(draws >= bound)):
            draws[rejected] = self.words(len(rejected)) // share
        return draws.view(np.int64)

    def words(self, count: int) -> np.ndarray:
        counters = np.zeros(((count + 1) // 2, 2), np.uint64)
        counters[:, 0] = np.arange(self._used, self._used + len(counters), dtype=np.uint64)
        self._used += len(counters)
        return self._prf.blocks(counters).reshape(-1)[:count]


def usable(scale: Fraction) -> Fraction:
    """`scale`, rounded up if its numerator or denominator is too large for 64-bit arithmetic. More noise is safe."""
    if scale.numerator <= MAX_SCALE and scale.denominator <= MAX_SCALE:
        return scale
    denominator = MAX_SCALE // math.ceil(scale)
    return Fraction(math.ceil(scale * denominator), denominator)


def discrete_laplace(stream: Stream, scale: Fraction, count: int) -> np.ndarray:
    """`count` independent draws, as int64. `scale` must be `usable`."""
    draws = np.empty(count, np.int64)
    done = 0
    while done < count:
        sizes = _geometric(stream, scale.numerator, min(2 * (count - done), DRAWS_AT_ONCE)) // scale.denominator
        negative = stream.below(2, len(sizes)) == 1
        signed = np.where(negative, -sizes, sizes)[~negative | (sizes > 0)][: count - done]  # zero has one sign
        draws[done : done + len(signed)] = signed
        done += len(signed)
    return draws


def discrete_gaussian(stream: Stream, sigma: Fraction, count: int) -> np.ndarray:
    """`count` independent draws z, with P(z) proportional to exp(-z² / 2σ²).

    A Laplace draw of scale σ is kept with probability exp(-(|z| - σ)² / 2σ²). The product of the two is the Gaussian.
    """
    kept = np.empty(0, np.int64)
    while len(kept) < count:
        draws = discrete_laplace(stream, sigma, 3 * (count - len(kept)) // 2 + 8)
        # With ||z| - σ| / σ = a + b, for a whole a, the exponent is a²/2 + ab + b²/2. No term then outgrows int64.
        unit = sigma.numerator
        wholes, parts = np.divmod(np.abs(np.abs(draws) * sigma.denominator - unit), unit)
        passes = _bernoulli_exp_unbounded(stream, wholes * wholes, 2) & _bernoulli_exp_unbounded(
            stream, wholes * parts, unit
        )
        kept = np.append(kept, draws[passes & _bernoulli_exp(stream, (parts, unit), (parts, 2 * unit))])
    return kept[:count]


def exponential_choice(stream: Stream, scores: np.ndarray, scale: Fraction, allowed: Callable[[int], bool]) -> int:
    """The exponential mechanism: an `allowed` index i, with P(i) proportional to exp(scores[i] / scale). One must
    exist.

    This is rejection sampling: a uniform index is kept with probability exp((its score - the best) / scale). `allowed`
    may be slow, so it is called only until the best index is found, and then on indices that were kept. That gives the
    same distribution as calling it on all.
    """
    order = np.argsort(-scores, kind="stable")
    order = order[next(rank for rank, place in enumerate(order.tolist()) if allowed(place)) :]
    gaps = (scores[order[0]] - scores[order]).astype(object) * scale.denominator
    while True:
        ranks = stream.below(len(order), 2 * len(order))
        for place in order[ranks[_bernoulli_exp_unbounded(stream, gaps[ranks], scale.numerator)]].tolist():
            if allowed(place):
                return place


def permute_and_flip(stream: Stream, losses: np.ndarray, scale: int) -> np.ndarray:
    """Pick an index in each row of integer `losses`, by permute-and-flip (McKenna and Sheldon, 2020).

    Each index passes with probability exp((the least loss - its loss) / scale), and one of those that passed is picked
    uniformly. If a person moves each loss by at most Δ, that is ε-differentially private at scale 2Δ / ε. If all losses
    move the same way, scale Δ / ε is enough.
    """
    gaps = losses - losses.min(axis=1, keepdims=True)
    rows, places = np.divmod(np.flatnonzero(_bernoulli_exp_unbounded(stream, gaps.reshape(-1), scale)), losses.shape[1])
    passed = np.bincount(rows)
    picks = np.cumsum(passed) - passed
    for size in np.unique(passed).tolist():
        picks[passed == size] += stream.below(size, int(np.count_nonzero(passed == size)))
    return places[picks]


def _bernoulli_exp_unbounded(stream: Stream, numerators: np.ndarray, denominator: int) -> np.ndarray:
    """True with probability exp(-r), for any ratios r >= 0: a coin for the fraction, and one for each whole unit."""
    wholes = numerators // denominator
    alive = np.ones(len(numerators), bool)
    tossing, tossed = np.arange(len(numerators)), 0
    while len(tossing := tossing[wholes[tossing] > tossed]):
        alive[tossing] = survived = _bernoulli_exp(stream, (np.ones(len(tossing), np.int64), 1))
        tossing, tossed = tossing[survived], tossed + 1
    alive[alive] = _bernoulli_exp(stream, ((numerators[alive] % denominator).astype(np.int64), denominator))
    return alive


def _geometric(stream: Stream, scale: int, attempts: int) -> np.ndarray:
    """Up to `attempts` draws x from 0 up, with P(x) proportional to exp(-x / scale)."""
    draws = stream.below(scale, attempts)
    draws = draws[_bernoulli_exp(stream, (draws, scale))]
    rising = np.arange(len(draws))
    while len(rising := rising[_bernoulli_exp(stream, (np.ones(len(rising), np.int64), 1))]):
        draws[rising] += scale
    return draws


def _bernoulli_exp(stream: Stream, *factors: tuple[np.ndarray, int]) -> np.ndarray:
    """True with probability exp(-r), where r is the product of `factors`. Each is (numerators, denominator), at most 1.

    Toss coins with chances r, r/2, r/3... and count up to the first that fails. The count is odd with probability 1 - r
    + r²/2! - ... = exp(-r).
    """
    odd = np.ones(len(factors[0][0]), bool)
    tossing = np.arange(len(odd))
    toss = 1
    while len(tossing):
        for place, (numerators, denominator) in enumerate(factors):
            tossing = tossing[stream.below(denominator * (1 if place else toss), len(tossing)) < numerators[tossing]]
        toss += 1
        odd[tossing] = toss % 2
    return odd
