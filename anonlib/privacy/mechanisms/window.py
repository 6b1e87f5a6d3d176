"""The `optimal` mechanism: a boosted window for numbers, which at width 1 is randomised response."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from anonlib.privacy.mechanisms.base import DRAWS, Mechanism, Thresholds, ratio_bound


class Window(Mechanism):
    """Picks one of a row of slots, and releases the code that owns it.

    Code x boosts the `width` slots from x on; missing boosts `width` slots of its own at the end. A released value
    must lie in the range, so the `width` - 1 spare slots go to the lowest and the highest code.

    Proof of `ratio`. Each slot has a base weight that ignores the true code, and gains `boost` inside the window. A
    released code therefore weighs at least the base of its slots, and at most that plus `boost` for each. Some true
    code boosts all of those slots and another none, so the largest such quotient is exact.
    """

    name = "optimal"

    def __init__(self, size: int, blank: bool, epsilon: float, width: int) -> None:
        super().__init__(size, blank, epsilon)
        self.width = width
        self._owners = _owners(size, blank, width)
        slots = len(self._owners)
        least = math.ceil(DRAWS / (slots + width * (ratio_bound(epsilon) - 1)))
        self._boost = (DRAWS - slots * least) // width
        base, left_over = divmod(DRAWS - width * self._boost, slots)
        weights = np.full(width + slots, base, np.uint64)
        weights[:width] = self._boost
        weights[width : width + left_over] += np.uint64(1)
        self._table = Thresholds(weights)

        changes = np.flatnonzero(np.diff(self._owners, prepend=-1))
        self._first = np.empty(self.outcomes, np.int32)
        self._first[self._owners[changes]] = changes
        self._slots = np.bincount(self._owners).astype(np.int32)
        extra = np.bincount(self._owners[:left_over], minlength=self.outcomes)
        self._base = self._slots.astype(np.uint64) * np.uint64(base) + extra.astype(np.uint64)
        lightest = np.argmin(extra / self._slots)
        gain = Fraction(self._boost * int(self._slots[lightest]), int(self._base[lightest]))
        self.ratio = 1 + gain if self.outcomes > 1 else Fraction(1)

    def apply(self, codes: np.ndarray, draws: np.ndarray) -> np.ndarray:
        slots = self._table.pick(draws)
        slots -= self.width  # negative inside the window
        slots += (slots < 0) * (self._start(codes.astype(slots.dtype)) + self.width)
        return (self._owners.take(slots) if self.width > 1 else slots).astype(codes.dtype)

    def weights(self, true: np.ndarray, released: np.ndarray) -> np.ndarray:
        boosted = self._boosted(true, self._first[released], self._first[released] + self._slots[released])
        return self._base[released] + boosted.astype(np.uint64) * np.uint64(self._boost)

    def below(self, true: np.ndarray, edge: np.ndarray) -> np.ndarray:
        skew = self._first[0]
        boosted = self._boosted(true, 0, np.minimum(edge - 1, skew))
        boosted += self._boosted(true, skew, np.maximum(self._first[edge], skew + self._slots[0]))
        return (np.cumsum(self._base, dtype=float)[edge - 1] + boosted * float(self._boost)) / float(DRAWS)

    def unbiased(self, figures: np.ndarray) -> np.ndarray:
        scores = figures.astype(float)
        if self.width > 1:
            scores[..., : self.size] = self._summing_to(scores[..., : self.size])
            scores[..., self.size :] /= self.width
        scores /= self.lift
        return scores - (scores @ (self._base / float(DRAWS)))[..., None]

    @property
    def lift(self) -> float:
        """The chance that a slot gains inside the window."""
        return self._boost / DRAWS

    def _summing_to(self, figures: np.ndarray) -> np.ndarray:
        """A score for each value, such that the slots of each code's window add up to its figure.

        Along a chain (see `_owners`) scores change as the figures do. The shared slots of each end score alike,
        which ties the chains together, and the first window fixes the level of them all.
        """
        width, size, batch = self.width, self.size, figures.shape[:-1]
        links = -(-(size + width - 1) // width)
        slots = np.zeros((*batch, links * width))
        slots[..., width : width + size - 1] = np.diff(figures)
        chains = slots.reshape(*batch, links, width)
        np.cumsum(chains, axis=-2, out=chains)
        lowest, highest = (self._first[code] + np.arange(self._slots[code]) for code in (0, size - 1))
        offsets = np.empty((*batch, width))
        offsets[..., lowest % width] = -slots[..., lowest]
        top = slots[..., highest[:1]] + offsets[..., highest[:1] % width]
        offsets[..., highest % width] = top - slots[..., highest]
        offsets += (figures[..., :1] - offsets.sum(axis=-1, keepdims=True)) / width
        chains += offsets[..., None, :]
        return slots.take(self._first[:size], axis=-1)

    def _boosted(self, true: np.ndarray, first: Any, end: np.ndarray) -> np.ndarray:
        """How many of the slots from `first` up to `end` lie in the window of `true`."""
        start = self._start(true)
        return (np.minimum(start + self.width, end) - np.maximum(start, first)).clip(0)

    def _start(self, codes: np.ndarray) -> np.ndarray:
        """The first slot of each code's window."""
        if not self.blank or self.width == 1:
            return codes
        return np.where(codes == self.size, self.size + self.width - 1, codes)

    def _parameters(self) -> dict[str, Any]:
        return {"method": "boosted window" if self.width > 1 else "randomised response", "window": self.width}


def best_width(size: int, epsilon: float) -> int:
    """The window, in codes, for a grid of `size` values.

    The variance of the count in a range is least when the window is e**-ε of the domain, and that of a mean when it
    is about twice as wide. This lies between the two, rounded to a whole fraction of the domain.
    """
    return max(1, (size - 1) // math.ceil(0.75 * math.exp(min(epsilon, 45.0))))


def _owners(size: int, blank: bool, width: int) -> np.ndarray:
    """The code that each slot releases.

    Moving the true code up by one trades a slot for the one `width` further on, so the slots form `width` chains.
    Every distribution can be told from its release only if the two ends' shared slots join those chains without a
    loop. That is why the lowest code's slots start a few places in, where `width` does not divide the range.
    """
    below, skew = (width - 1) // 2, (size - 1) % width
    owners = (np.arange(size + width - 1 + blank * width, dtype=np.int32) - below).clip(0, size - 1)
    owners[:skew] = np.arange(1, skew + 1)
    owners[skew : skew + below + 1] = 0
    owners[size + width - 1 :] = size
    return owners
