"""Choosing each column's banding: wider bands lose more in every cell, and narrower ones need more stars."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from anonlib.anonymity.bands.field import Banded, Starred
from anonlib.anonymity.bands.options import Banding, codes_of, options, singles
from anonlib.anonymity.layout import Layout
from anonlib.anonymity.quasi import OpenSets, Quasi
from anonlib.anonymity.survey import Findings
from anonlib.util.ragged import examples, firsts, tuple_numbers

SAMPLE_ROWS = 1 << 16
_PATTERNS = 12  # of stars, tried for each number of them
_ROUNDS = 3


def banded(layout: Layout, found: Findings, k: int) -> dict[int, Quasi]:
    """The quasi-identifiers in bands that suit classes of `k`. One column changes at a time, while the loss falls."""
    fields, sample = list(layout.quasi.values()), found.sample
    every = [codes_of(quasi, sample.cells[place]).astype(np.int64) for place, quasi in layout.quasi.items()]
    point = tuple_numbers(every)
    codes, rows = [column[examples(point)] for column in every], np.bincount(point, found.weights)
    offered = [
        [singles(int(column.max()) + 1)] if isinstance(quasi, OpenSets) else options(quasi, column, rows)
        for quasi, column in zip(fields, codes, strict=True)
    ]
    # A sample shows a class of k only where it holds two of its rows.
    least = max(k, 2 * rows.sum() / max(np.count_nonzero(found.weights), 1) * (k > 1)) - 1e-6
    weights = np.array([quasi.column.weight for quasi in fields])

    @cache
    def cells(column: int, option: int) -> tuple[np.ndarray, np.ndarray]:
        banding: Banding = offered[column][option]
        bands = banding.of(codes[column])
        words = np.random.default_rng(column).integers(2**64, size=len(banding.costs), dtype=np.uint64)
        return words[bands], weights[column] * banding.costs[bands]

    @cache
    def loss(chosen: tuple[int, ...]) -> float:
        words, costs = zip(*(cells(*one) for one in enumerate(chosen)), strict=True)
        return _greedy_loss(words, costs, weights, rows, least)

    # Long ranges begin in a few bands, or no change of one column would make any class.
    best = tuple(
        min(len(ways) - 1, 3) if quasi.column.is_ordered else len(ways) - 1
        for quasi, ways in zip(fields, offered, strict=True)
    )
    for reach in (max(map(len, offered)), *[2] * (_ROUNDS - 1)):
        for column, ways in enumerate(offered):
            near = (way for way in reversed(range(len(ways))) if abs(way - best[column]) <= reach)
            best = min([(*best[:column], way, *best[column + 1 :]) for way in near], key=loss)
    return {
        place: Starred(quasi)
        if isinstance(quasi, OpenSets)
        else Banded(quasi, ways[way], sample.cells[place], float(rows @ cells(column, way)[1] / rows.sum()))
        for column, ((place, quasi), ways, way) in enumerate(zip(layout.quasi.items(), offered, best, strict=True))
    }


def _greedy_loss(
    words: Sequence[np.ndarray], costs: Sequence[np.ndarray], weights: np.ndarray, rows: np.ndarray, k: float
) -> float:
    """The loss if each row took the first pattern of stars under which it has a class. The search does a bit better.

    `words` holds a random word for each cell's band, so the sum of the unstarred ones names a class.
    """
    loss = sum(float(rows @ column) for column in costs)
    _, some, same = np.unique(np.sum(words, axis=0), return_index=True, return_inverse=True)
    rows, left = np.bincount(same, rows), np.array([column[some] for column in words])
    extra = weights[:, None] - np.array([column[some] for column in costs])
    variety = [len(np.unique(column)) for column in left]
    whole = left.sum(axis=0)
    for stars in _patterns(np.log(variety) / weights):
        keys = whole - left[stars].sum(axis=0)
        order = np.argsort(keys)
        group = np.cumsum(firsts(keys[order])) - 1
        is_full = (np.bincount(group, rows[order]) >= k)[group]
        if is_full.any():
            done, rest = order[is_full], order[~is_full]
            loss += float(extra[stars].sum(axis=0)[done] @ rows[done])
            whole, rows, left, extra = whole[rest], rows[rest], left.take(rest, axis=1), extra.take(rest, axis=1)
        if rows.sum() < k:
            break
    return loss + float(extra.sum(axis=0) @ rows)


def _patterns(worth: np.ndarray) -> Iterator[list[int]]:
    """Sets of columns to star, the smallest first. Of each size, those whose columns are `worth` most."""
    level, worths = [frozenset[int]()], worth.tolist()
    while level:
        yield from map(list, level)
        wider = dict.fromkeys(one | {column} for one in level for column in range(len(worths)) if column not in one)
        most = len(worths) if not level[0] else _PATTERNS
        level = sorted(wider, key=lambda one: -sum(worths[column] for column in one))[:most]
