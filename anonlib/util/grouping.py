"""Group rows by a key, and sum within each group: SQL's GROUP BY for numpy arrays.

There are three ways to find the groups, because each is the fastest for one kind of key:

    group_in_order    any integers; the groups come in ascending order of their keys
    group_by_hash     64-bit words, such as digests; the groups come in no useful order
    sum_by_number     keys that are already small numbers, so that nothing needs sorting

The checker has its own code for this, in `anonlib.checking.tally`, so that a fault here cannot hide itself.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from anonlib.util.arrays import packed_sort
from anonlib.util.ragged import firsts, order_of

Sums = tuple[np.ndarray, ...]  # arrays of one length: the uint64 words of a key, and last an amount for each key
LEAST_ROWS_TO_MERGE = 1 << 18
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio


class Groups(NamedTuple):
    order: np.ndarray  # the rows, group after group
    starts: np.ndarray  # where in `order` each group begins

    @property
    def examples(self) -> np.ndarray:
        """One row of each group."""
        return self.order[self.starts]

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.order))

    def sum(self, amounts: np.ndarray) -> np.ndarray:
        """The total of each group, from an amount for each row."""
        return np.add.reduceat(amounts[self.order], self.starts)

    def are_among_first(self, count: int) -> np.ndarray:
        """For each entry of `order`, whether it is one of the first `count` of its group."""
        return np.arange(len(self.order)) - np.repeat(self.starts, self.sizes) < count


def group_in_order(*keys: np.ndarray) -> Groups:
    """Groups of rows that agree in all `keys`, sorted by the first, then the second, and so on. None is negative."""
    order = order_of(keys[0]) if len(keys) == 1 else np.lexsort(keys[::-1])
    is_first = firsts(keys[0][order])
    for key in keys[1:]:
        is_first |= firsts(key[order])
    return Groups(order, np.flatnonzero(is_first))


def group_by_hash(*words: np.ndarray) -> Groups:
    """Groups of rows that agree in all the uint64 `words`. It is exact: a collision of hashes only slows it down."""
    hashes = hash_words(words)
    bits = len(hashes).bit_length()
    order, _ = packed_sort(hashes >> np.uint64(bits) << np.uint64(bits), bits)
    hashes = hashes[order]
    if (hashes[1:] < hashes[:-1]).any():  # only their high bits were sorted, and some hashes share those
        mended = np.argsort(hashes, kind="stable")
        order, hashes = order[mended], hashes[mended]
    is_first = firsts(hashes)
    repeats = np.flatnonzero(~is_first)
    rows, previous_rows = order[repeats], order[repeats - 1]
    if any((word[rows] != word[previous_rows]).any() for word in words):
        return group_in_order(*words)
    return Groups(order, np.flatnonzero(is_first))


def hash_words(words: Sequence[np.ndarray]) -> np.ndarray:
    """A 64-bit hash of each row's uint64 words. It has no key, so it hides nothing."""
    hashes = words[0] * _ODD_MULTIPLIER
    for word in words[1:]:
        hashes ^= hashes >> np.uint64(29)
        hashes += word
        hashes *= _ODD_MULTIPLIER
    return hashes


def sum_by_key(sums: Sums) -> Sums:
    """The same totals, with each key once."""
    *words, amounts = sums
    groups = group_by_hash(*words)
    if len(groups.starts) == len(amounts):
        return sums
    examples = groups.examples
    return *(word[examples] for word in words), groups.sum(amounts)


def sum_by_number(numbers: np.ndarray, size: int, amounts: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """For each number below `size` that occurs: a row that has it, and its exact int64 total of each of `amounts`."""
    example = np.full(size, -1)
    example[numbers] = np.arange(len(numbers))
    occurring = np.flatnonzero(example >= 0)
    sums = []
    for amount in amounts:
        total = np.zeros(size, np.int64)
        if amount.any():
            np.add.at(total, numbers, amount.astype(np.int64, copy=False))
        sums.append(total[occurring])
    return example[occurring], sums


class RunningSums:
    """Adds up many `Sums`, in memory that grows with the number of distinct keys and not with the input."""

    def __init__(self, merge: Callable[[Sums], Sums] = sum_by_key) -> None:
        self._merge = merge
        self._parts: list[Sums] = []
        self._rows = 0
        self._merge_above = LEAST_ROWS_TO_MERGE

    def add(self, sums: Sums) -> None:
        self._parts.append(sums)
        self._rows += len(sums[0])
        if self._rows > self._merge_above:
            self.total()

    def total(self) -> Sums:
        total = self._merge(tuple(map(np.concatenate, zip(*self._parts, strict=True))))
        self._parts, self._rows = [total], len(total[0])
        self._merge_above = max(LEAST_ROWS_TO_MERGE, 2 * self._rows)
        return total
