"""The checker's own group-and-sum. The rest of the library uses `anonlib.util.grouping`, and a fault there must not
be able to hide itself here.

A tally is a tuple of arrays of one length: the uint64 words of a key, and last an int64 count for each key.
"""

from collections.abc import Callable, Sequence

import numpy as np

from anonlib.util.arrays import packed_sort

Tally = tuple[np.ndarray, ...]
LEAST_ROWS_TO_MERGE = 1 << 18
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def mix(words: Sequence[np.ndarray]) -> np.ndarray:
    """A 64-bit hash of each key, whose order is unrelated to that of any single word of the key."""
    mixed = words[0] * _ODD_MULTIPLIER
    for word in words[1:]:
        mixed ^= mixed >> np.uint64(29)
        mixed += word
        mixed *= _ODD_MULTIPLIER
    return mixed


def runs(words: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """An order of rows that brings equal keys together, and whether each row in that order is its key's first."""
    order, mixed = _sorted(mix(words))
    is_first = changes([mixed])
    tied = np.flatnonzero(~is_first)
    rows, before = order[tied], order[tied - 1]
    if any((word[rows] != word[before]).any() for word in words):  # two keys have the same hash
        order = np.lexsort(words)
        is_first = changes([word[order] for word in words])
    return order, is_first


def _sorted(mixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The argsort of some hashes, and the sorted hashes. Sorting their top bits is faster than `np.argsort`."""
    bits = len(mixed).bit_length()
    order, _ = packed_sort(mixed & ~np.uint64((1 << bits) - 1), bits)
    mixed = mixed[order]
    if (mixed[1:] < mixed[:-1]).any():
        mended = np.argsort(mixed, kind="stable")
        return order[mended], mixed[mended]
    return order, mixed


def changes(words: Sequence[np.ndarray]) -> np.ndarray:
    """Whether each row differs from the one before it."""
    differs = np.zeros(len(words[0]), bool)
    differs[:1] = True
    for word in words:
        differs[1:] |= word[1:] != word[:-1]
    return differs


def numbered(words: Sequence[np.ndarray]) -> np.ndarray:
    """A number from 0 up for each distinct key."""
    order, is_first = runs(words)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_first) - 1
    return numbers


def added(tally: Tally) -> Tally:
    """The same counts, with each key once."""
    *words, counts = tally
    order, is_first = runs(words)
    if is_first.all():
        return tally
    starts = np.flatnonzero(is_first)
    examples = order[starts]
    return *(word[examples] for word in words), np.add.reduceat(counts[order], starts)


def select(tally: Tally, rows: np.ndarray) -> Tally:
    return tuple(array[rows] for array in tally)


class RunningTally:
    """The sum of many tallies, in memory that grows with the distinct keys and not with the rows behind them."""

    def __init__(self, merge: Callable[[Tally], Tally] = added) -> None:
        self._merge = merge
        self._parts: list[Tally] = []
        self._rows = 0
        self._merge_above = LEAST_ROWS_TO_MERGE

    def add(self, tally: Tally) -> None:
        self._parts.append(tally)
        self._rows += len(tally[0])
        if self._rows > self._merge_above:
            self.total()

    def total(self) -> Tally:
        total = self._merge(tuple(map(np.concatenate, zip(*self._parts, strict=True))))
        self._parts, self._rows = [total], len(total[0])
        self._merge_above = max(LEAST_ROWS_TO_MERGE, 2 * self._rows)
        return total
