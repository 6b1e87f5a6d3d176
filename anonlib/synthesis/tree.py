"""Junction trees: cliques of columns that hold every measured table, and sums over a clique's array."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from itertools import groupby
from typing import NamedTuple

import numpy as np

from anonlib.synthesis.curator import Columns


class Clique(NamedTuple):
    columns: Columns
    parent: int  # an earlier clique; -1 for the first
    shared: Columns  # with the parent


def cliques_of(sizes: Sequence[int], tables: Iterable[Columns]) -> list[Columns]:
    """The largest cliques after eliminating columns one by one, each time that with the smallest clique."""
    near = [{column} for column in range(len(sizes))]
    for table in tables:
        for column in table:
            near[column].update(table)
    cells = {column: math.prod([sizes[one] for one in others]) for column, others in enumerate(near)}
    queue = sorted((count, column) for column, count in cells.items())
    found: list[set[int]] = []
    holding: list[list[set[int]]] = [[] for _ in sizes]  # the cliques so far that hold each column
    while cells:
        count, column = heappop(queue)
        if cells.get(column) != count:  # the column is gone, or has a newer entry
            continue
        del cells[column]
        clique = near[column]
        is_new = not any(map(clique.issubset, holding[column]))
        found += [clique] * is_new
        for other in clique - {column}:
            holding[other] += [clique] * is_new
            near[other] |= clique
            near[other].remove(column)
            cells[other] = math.prod([sizes[one] for one in near[other]])
            heappush(queue, (cells[other], other))
    return [tuple(sorted(clique)) for clique in found]


def cells_in(sizes: Sequence[int], cliques: Iterable[Columns]) -> int:
    return sum(math.prod([sizes[column] for column in clique]) for clique in cliques)


def joined(cliques: Sequence[Columns]) -> list[Clique]:
    """The spanning tree whose links share the most columns, which is a junction tree. Parents come first."""
    best: dict[Columns, tuple[int, Columns]] = dict.fromkeys(reversed(cliques), (-1, ()))
    tree: list[Clique] = []
    while best:
        columns = max(best, key=lambda clique: len(best[clique][1]))
        tree.append(Clique(columns, *best.pop(columns)))
        held = set(columns)
        for other, (_, before) in best.items():
            if len(shared := held.intersection(other)) >= len(before):
                best[other] = len(tree) - 1, tuple(sorted(shared))
    return tree


def summed(table: np.ndarray, columns: Columns, kept: Columns) -> np.ndarray:
    """`table` summed over its `columns` that are not `kept`, whose axes stay with length 1."""
    folds, shape = _folds(table.shape, columns, kept)
    for before, ones, after in folds:  # products with ones are several times faster than `sum` over short axes
        table = table.reshape(before, -1) @ ones if after == 1 else ones @ table.reshape(before, -1, after)
    return table.reshape(shape) if folds else table.copy()


@lru_cache(maxsize=4096)
def _folds(
    shape: tuple[int, ...], columns: Columns, kept: Columns
) -> tuple[list[tuple[int, np.ndarray, int]], list[int]]:
    folds, before, after = [], 1, math.prod(shape)
    for is_kept, run in groupby(zip(columns, shape, strict=True), lambda axis: axis[0] in kept):
        length = math.prod(size for _, size in run)
        after //= length
        if is_kept:
            before *= length
        else:
            folds.append((before, np.ones(length), after))
    return folds, [size if column in kept else 1 for column, size in zip(columns, shape, strict=True)]
