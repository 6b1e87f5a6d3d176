"""Sampling from integer weights, with no floating point between the draw and the result."""

import numpy as np

DRAWS = 2**64


class Thresholds:
    """Gives entry i to exactly `weights[i]` of the 2**64 draws: those from `starts[i]` up to the next start."""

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
        """The first entry for each value of a draw's top bits; complemented where those bits leave a choice."""
        last_bucket = (self._last >> self._shift).view(np.int64)
        entries = np.arange(len(last_bucket), dtype=np.int16 if len(last_bucket) < 2**14 else np.int32)
        guide = np.repeat(entries, np.diff(last_bucket, prepend=-1))
        shared = last_bucket[:-1][last_bucket[:-1] == (self.starts[1:] >> self._shift).view(np.int64)]
        guide[shared] = ~guide[shared]
        return guide
