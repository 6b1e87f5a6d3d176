"""The interface of a mechanism, sampling from integer weights, and exact arithmetic between ε and likelihood ratios."""

import math
from abc import ABC, abstractmethod
from decimal import ROUND_CEILING, Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np

_PRECISE = Context(prec=60)
_UPWARDS = Context(prec=9, rounding=ROUND_CEILING)

DRAWS = 2**64


class Mechanism(ABC):
    """Maps a true code and a uniform 64-bit draw to a released code, both from 0 to `outcomes` - 1.

    Neighbours are any two true codes x, x' of one person's cell. `ratio` = max P(y | x) / P(y | x') over released codes
    y, counted exactly in draws, so the mechanism is ln(ratio)-locally-differentially-private.
    """

    name: str
    ratio: Fraction

    def __init__(self, size: int, blank: bool, epsilon: float) -> None:
        self.size, self.blank, self.declared = size, blank, epsilon
        self.outcomes = size + blank

    @abstractmethod
    def apply(self, codes: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The released codes, in the dtype of `codes`."""

    @abstractmethod
    def weights(self, true: np.ndarray, released: np.ndarray) -> np.ndarray:
        """How many of the 2**64 draws turn `true` into `released` (int64 arrays, broadcast), as uint64."""

    @abstractmethod
    def below(self, true: np.ndarray, edge: np.ndarray) -> np.ndarray:
        """The chance that the value `true` is released as a code below `edge`, from 1 to `size` - 1; broadcast."""

    @abstractmethod
    def unbiased(self, figures: np.ndarray) -> np.ndarray:
        """A score for each released code y, with E[score(y) | true code x] = figures[x]. Codes are the last axis."""

    @abstractmethod
    def _parameters(self) -> dict[str, Any]:
        """What `describe` says about this kind of mechanism alone."""

    @property
    def epsilon(self) -> float:
        """The realised ε, rounded up to nine digits."""
        loss = _PRECISE.ln(_PRECISE.divide(self.ratio.numerator, self.ratio.denominator))
        rounded = float(_UPWARDS.plus(loss))
        if rounded < loss:
            rounded = math.nextafter(rounded, math.inf)
        return min(rounded, self.declared) if self.ratio <= ratio_bound(self.declared) else rounded

    def likelihood(self, true: np.ndarray, released: np.ndarray) -> np.ndarray:
        """P(released | true), broadcast."""
        if self.outcomes == 1:
            return np.ones(np.broadcast(true, released).shape)
        return self.weights(np.asarray(true, np.int64), np.asarray(released, np.int64)) / float(DRAWS)

    def matrix(self) -> np.ndarray:
        """P[true, released]. It has `outcomes` squared entries, so it suits small domains only."""
        codes = np.arange(self.outcomes)
        return self.likelihood(codes[:, None], codes)

    def describe(self) -> dict[str, Any]:
        """The entry for a manifest: `epsilon` is what holds, whatever was declared."""
        common = {"epsilon": self.epsilon, "declared_epsilon": self.declared, "outcomes": self.outcomes}
        return {"mechanism": self.name, **common, **self._parameters()}


def ratio_bound(epsilon: float) -> Fraction:
    """A fraction just below e**epsilon, also where the float is a little above the decimal that the user typed.

    No quotient of two counts of draws exceeds 2**64, which is below e**45, so a larger ε binds nothing.
    """
    return Fraction(_PRECISE.exp(Decimal(math.nextafter(min(epsilon, 45.0), 0))).next_minus(_PRECISE))


class Thresholds:
    """Samples from integer weights, with no floating point between the draw and the result.

    Entry i gets exactly `weights[i]` of the 2**64 draws: those from `starts[i]` up to the next start.
    """

    def __init__(self, weights: np.ndarray) -> None:
        ends = np.cumsum(weights, dtype=np.uint64)
        if ends[-1] != 0 or not weights.all() or (ends[1:-1] <= ends[:-2]).any():
            raise ValueError("Weights must be positive and add up to 2**64.")
        self.starts = ends - weights
        self._last = ends - np.uint64(1)
        bits = len(weights).bit_length()
        self._shift = np.uint64(64 - np.clip(bits + 6, 12, np.clip(bits + 2, 22, 24)))
        self._guide = self._build_guide()

    def pick(self, draws: np.ndarray) -> np.ndarray:
        """The entry of each draw, in a signed type with room for twice the number of entries."""
        entries = self._guide.take((draws >> self._shift).view(np.int64))
        unsure = np.flatnonzero(entries < 0)
        entries[unsure] = self._search(~entries.take(unsure), draws.take(unsure))
        return entries

    def _search(self, entries: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Finish from the first entry that each draw's top bits allow. A few steps settle nearly all."""
        further = np.flatnonzero(draws > self._last.take(entries))
        for _ in range(3):
            entries[further] = stepped = entries.take(further) + 1
            further = further.compress(draws.take(further) > self._last.take(stepped))
        entries[further] = np.searchsorted(self._last, draws[further])
        return entries

    def _build_guide(self) -> np.ndarray:
        """A look-up table from a draw's top bits to the first entry that they allow, or to ~entry if they allow
        several.
        """
        last_bucket = (self._last >> self._shift).view(np.int64)
        entries = np.arange(len(last_bucket), dtype=np.int16 if len(last_bucket) < 2**14 else np.int32)
        guide = np.repeat(entries, np.diff(last_bucket, prepend=-1))
        shared = last_bucket[:-1][last_bucket[:-1] == (self.starts[1:] >> self._shift).view(np.int64)]
        guide[shared] = ~guide[shared]
        return guide
