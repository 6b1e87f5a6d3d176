"""Counts by key, added up as they stream past.

A tally is a tuple of equally long arrays: the uint64 words of a key, then an int64 count.
"""

from collections.abc import Callable, Sequence

import numpy as np

from anonlib.util.arrays import packed_sort

Tally = tuple[np.ndarray, ...]
MERGE_ROWS = 1 << 18
EMPTY, HIDDEN = np.uint64(2**64 - 2), np.uint64(2**64 - 1)  # a sensitive cell that is empty, or `*`: neither is a value
_ODD = np.uint64(0x9E3779B97F4A7C15)


def mix(words: Sequence[np.ndarray]) -> np.ndarray:
    """A 64-bit hash of each key, whose order is unrelated to that of any single word of the key."""
    mixed = words[0] * _ODD
    for word in words[1:]:
        mixed ^= mixed >> np.uint64(29)
        mixed += word
        mixed *= _ODD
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

    def __init__(self, shrink: Callable[[Tally], Tally] = added) -> None:
        self._shrink = shrink
        self._parts: list[Tally] = []
        self._rows = 0
        self._limit = MERGE_ROWS

    def add(self, tally: Tally) -> None:
        self._parts.append(tally)
        self._rows += len(tally[0])
        if self._rows > self._limit:
            self.total()

    def total(self) -> Tally:
        total = self._shrink(tuple(map(np.concatenate, zip(*self._parts, strict=True))))
        self._parts, self._rows = [total], len(total[0])
        self._limit = max(MERGE_ROWS, 2 * self._rows)
        return total
