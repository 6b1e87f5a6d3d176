"""Choosing each column's banding: wider bands lose more in every cell, and narrower ones need more stars.

A table of n rows has at most n / k classes, so its cells can show about log2(n / k) bits before classes need stars.
Each column therefore buys precision at one common price for a bit, and the price is set so that the bits about suffice.
That takes time in proportion to the columns. A narrow table's choice is then refined, by trying its neighbours.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from anonlib.anonymity.bands import Banded, Banding, ValueOrStar, bandings_for, codes_of, singles
from anonlib.anonymity.layout import Layout
from anonlib.anonymity.quasi import FreeText, Quasi
from anonlib.anonymity.sampling import Findings
from anonlib.util.arrays import packed_sort
from anonlib.util.ragged import examples, firsts, tuple_numbers

SAMPLE_ROWS = 1 << 16
# A banding is worth the precision that it keeps, times 2 ** -(price * its bits). Above a price of 1, columns would give
# up bands that the search can often show without a star.
PRICES = (0, *np.geomspace(0.01, 1, 25))
SPARE_BITS = 2  # columns are related, so together they show fewer bits than the sum of their own
MOST_REFINED_COLUMNS = 10  # the time for refining grows with the cube of the columns
REFINING_ROUNDS = 3
REFINING_REACH = 2  # in each round, a column tries this many finer bandings, and as many coarser ones
STAR_PATTERNS = 12  # sets of columns that are tried for each number of stars

Choice = tuple[int, ...]  # for each column, its banding's place among those on offer


def banded(layout: Layout, found: Findings, k: int) -> dict[int, Quasi]:
    """The quasi-identifiers in bands that suit classes of `k`."""
    fields, sample = list(layout.quasi.values()), found.sample
    row_codes = [codes_of(quasi, sample.cells[index]).astype(np.int64) for index, quasi in layout.quasi.items()]
    point = tuple_numbers(row_codes)  # equal rows become one point, which stands for `rows` of the table
    codes, rows = [column[examples(point)] for column in row_codes], np.bincount(point, found.weights)
    offered = [
        [singles(int(column.max()) + 1)] if isinstance(quasi, FreeText) else bandings_for(quasi, column, rows)
        for quasi, column in zip(fields, codes, strict=True)
    ]
    weights = np.array([quasi.column.weight for quasi in fields])
    costs_and_bits = [_costs_and_bits(ways, column, rows) for ways, column in zip(offered, codes, strict=True)]
    best = _by_price(costs_and_bits, weights, np.log2(max(rows.sum() / k, 1)) + SPARE_BITS)
    if len(fields) <= MOST_REFINED_COLUMNS:
        # The sample can show that a class exists only if it holds two of its rows.
        two_sampled_rows = 2 * rows.sum() / max(np.count_nonzero(found.weights), 1)
        least_rows = (max(k, two_sampled_rows) if k > 1 else k) - 1e-6
        best = _refined(best, offered, _estimator(offered, codes, rows, weights, least_rows))

    chosen: dict[int, Quasi] = {}
    for (index, quasi), ways, (costs, _), way in zip(layout.quasi.items(), offered, costs_and_bits, best, strict=True):
        if isinstance(quasi, FreeText):
            chosen[index] = ValueOrStar(quasi)
        else:
            chosen[index] = Banded(quasi, ways[way], sample.cells[index], float(quasi.column.weight * costs[way]))
    return chosen


def _costs_and_bits(ways: Sequence[Banding], codes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each banding of a column: what its average cell loses, from 0 to 1, and the entropy of its bands."""
    values, of_point = np.unique(codes, return_inverse=True)
    shares = np.bincount(of_point, rows) / max(rows.sum(), 1)
    costs, bits = np.zeros((2, len(ways)))
    for way, banding in enumerate(ways):
        of_band = np.bincount(banding.of(values), shares, len(banding.costs))
        filled = of_band[of_band > 0]
        costs[way], bits[way] = of_band @ banding.costs, -filled @ np.log2(filled)
    return costs, bits


def _by_price(costs_and_bits: Sequence[tuple[np.ndarray, np.ndarray]], weights: np.ndarray, most_bits: float) -> Choice:
    """The bandings at the lowest price at which they show at most `most_bits`, or else at the highest price."""
    for price in PRICES:
        own_prices = np.minimum(price * weights.max() / weights, PRICES[-1])  # a column that weighs less pays more
        chosen = [
            int(np.argmax((1 - costs) * 2 ** (-own * bits)))
            for (costs, bits), own in zip(costs_and_bits, own_prices, strict=True)
        ]
        if sum(bits[way] for (_, bits), way in zip(costs_and_bits, chosen, strict=True)) <= most_bits:
            break
    return tuple(chosen)


def _refined(best: Choice, offered: Sequence[Sequence[Banding]], loss: Callable[[Choice], float]) -> Choice:
    """One column at a time gets finer or coarser bands, for as long as the loss falls."""
    for _ in range(REFINING_ROUNDS):
        for column, ways in enumerate(offered):
            near = (way for way in reversed(range(len(ways))) if abs(way - best[column]) <= REFINING_REACH)
            best = min([(*best[:column], way, *best[column + 1 :]) for way in near], key=loss)
    return best


def _estimator(
    offered: Sequence[Sequence[Banding]], codes: Sequence[np.ndarray], rows: np.ndarray, weights: np.ndarray, k: float
) -> Callable[[Choice], float]:
    """A function that estimates the loss of the sample under a choice, with its stars."""

    @cache
    def cells(column: int, way: int) -> tuple[np.ndarray, np.ndarray]:
        banding = offered[column][way]
        bands = banding.of(codes[column])
        words = np.random.default_rng(column).integers(2**64, size=len(banding.costs), dtype=np.uint64)
        return words[bands], weights[column] * banding.costs[bands]

    @cache
    def loss(chosen: Choice) -> float:
        words, costs = zip(*(cells(*one) for one in enumerate(chosen)), strict=True)
        return _greedy_loss(words, costs, weights, rows, k)

    return loss


def _greedy_loss(
    words: Sequence[np.ndarray], costs: Sequence[np.ndarray], weights: np.ndarray, rows: np.ndarray, k: float
) -> float:
    """The loss if each row took the first pattern of stars under which it has a class. The search does a bit better.

    `words` holds a random word for each cell's band, so the sum of the unstarred ones names a class.
    """
    loss = sum(float(rows @ column) for column in costs)  # of the bands alone
    _, one_row, class_of_row = np.unique(np.sum(words, axis=0), return_index=True, return_inverse=True)
    rows, class_words = np.bincount(class_of_row, rows), np.array([column[one_row] for column in words])
    star_costs = weights[:, None] - np.array([column[one_row] for column in costs])
    band_counts = [np.count_nonzero(firsts(np.sort(column))) for column in class_words]
    whole, free, bits = class_words.sum(axis=0), np.arange(len(rows)), len(rows).bit_length()
    # `free` holds the rows that have no class yet.
    for stars in _star_patterns(np.log(band_counts) / weights):
        keys = whole[free] - sum((class_words[column][free] for column in stars), np.uint64(0))
        order, keys = packed_sort(keys << np.uint64(bits), bits)
        starts = np.flatnonzero(firsts(keys))
        is_full = np.add.reduceat(rows[free[order]], starts) >= k
        if is_full.any():
            is_done = np.repeat(is_full, np.diff(starts, append=len(order)))
            done, free = free[order[is_done]], free[order[~is_done]]
            loss += sum(float(star_costs[column][done] @ rows[done]) for column in stars)
        if rows[free].sum() < k:
            break
    return loss + float(star_costs[:, free].sum(axis=0) @ rows[free])


def _star_patterns(worth: np.ndarray) -> Iterator[list[int]]:
    """Sets of columns to star, the smallest first. Of each size, those whose columns are `worth` most."""
    level, worths = [frozenset[int]()], worth.tolist()
    while level:
        yield from map(list, level)
        wider = dict.fromkeys(one | {column} for one in level for column in range(len(worths)) if column not in one)
        most = len(worths) if not level[0] else STAR_PATTERNS
        level = sorted(wider, key=lambda one: -sum(worths[column] for column in one))[:most]
