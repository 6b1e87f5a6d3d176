"""Ragged lists as flat arrays, and fast sorts and ranks of integers. The independent checker does not use them."""

from collections.abc import Sequence

import numpy as np

from anonlib.util.arrays import packed_sort


def firsts(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys begins, as a mask."""
    mask = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=mask[1:])
    return mask


def distinct(keys: np.ndarray) -> np.ndarray:
    """`np.unique` of integers. That one hashes, which takes ten times as long as sorting if most keys differ."""
    ordered = np.sort(keys)
    return ordered[firsts(ordered)]


def spans(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every position in the spans, one span after another, and the span that each belongs to."""
    span = np.repeat(np.arange(len(starts)), lengths)
    return np.arange(len(span)) + (starts - (np.cumsum(lengths) - lengths))[span], span


def order_of(keys: np.ndarray, stable: bool = True) -> np.ndarray:
    """An argsort of non-negative integers."""
    bits = len(keys).bit_length()
    if not len(keys) or int(keys.max()).bit_length() + bits > 63:
        return np.argsort(keys, stable=stable)
    return packed_sort(keys.astype(np.uint64) << np.uint64(bits), bits)[0]


def renumber(keys: np.ndarray) -> np.ndarray:
    """Non-negative integers replaced by their ranks, from 0 with no gaps."""
    if len(keys) and keys.max() <= 4 * len(keys):
        return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]
    order = order_of(keys, stable=False)
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.cumsum(firsts(keys[order])) - 1
    return ranks


def tuple_numbers(columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """A number for each distinct tuple of non-negative integers, from 0 in the tuples' order."""
    return renumber(tuple_keys(columns))


def tuple_keys(columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Like `tuple_numbers`, but the numbers may have gaps. They stay below 2**62."""
    keys, span = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        size = int(column.max(initial=0)) + 1
        if span * size >> 62:
            keys, column, span, size = renumber(keys), renumber(column), len(keys), len(keys)
        keys *= size
        keys += column
        span *= size
    return keys


def by_count(counts: np.ndarray, most: int) -> np.ndarray:
    """min(rank, most - 1) for each count, where the largest count has rank 0."""
    return np.minimum(np.argsort(np.argsort(-counts, kind="stable")), most - 1)


def disjoint(claims: np.ndarray, claimant: np.ndarray, rank: np.ndarray, items: int) -> np.ndarray:
    """Greedy set packing: the claimants that get all their items, choosing by distinct `rank`, lowest first."""
    won, taken = np.zeros(len(rank), bool), np.zeros(items, bool)
    best = np.empty(items, rank.dtype)
    while len(claims):
        ranks = rank[claimant]
        best[claims] = np.iinfo(rank.dtype).max
        np.minimum.at(best, claims, ranks)
        beaten = np.zeros(len(rank), bool)
        beaten[claimant[best[claims] != ranks]] = True
        winning = ~beaten[claimant]
        won[claimant[winning]] = True
        taken[claims[winning]] = True
        out = np.zeros(len(rank), bool)
        out[claimant[taken[claims]]] = True
        staying = ~out[claimant]
        claims, claimant = claims[staying], claimant[staying]
    return np.flatnonzero(won)


def ranks_of(costs: np.ndarray) -> np.ndarray:
    """Distinct ranks, cheapest first. Ties fall in a scrambled order, so that `disjoint` meets no long chains."""
    scrambled = (np.arange(len(costs), dtype=np.uint32) * np.uint32(2654435761)).astype(np.int64)
    return (costs - costs.min(initial=0)).astype(np.float32).view(np.int32).astype(np.int64) << 32 | scrambled


def place_in_run(begins: np.ndarray) -> np.ndarray:
    """How far each position is from the beginning of its run, given the mask of beginnings."""
    positions = np.arange(len(begins))
    return positions - np.maximum.accumulate(positions * begins)


def best_few(groups: np.ndarray, costs: np.ndarray, count: int | np.ndarray) -> np.ndarray:
    """The positions of the cheapest `count` in each group. `count` may be given for each position."""
    order = np.argsort(costs, kind="stable")  # or ties would fall differently on each kind of processor
    order = order[order_of(groups[order])]
    return order[place_in_run(firsts(groups[order])) < np.broadcast_to(count, len(order))[order]]


def examples(numbers: np.ndarray) -> np.ndarray:
    """For each i, one position p with numbers[p] == i. The numbers run from 0 with no gaps."""
    positions = np.empty(numbers.max(initial=-1) + 1, np.int64)
    positions[numbers] = np.arange(len(numbers))
    return positions
