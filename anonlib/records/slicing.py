"""Slicing: each group of columns is permuted within small buckets of rows, so its counts stay exact.

Buckets are runs of rows in order of digest. So that every runner forms the same ones, they never cross the border
between two of `CELLS` fixed ranges of digests. Each range hands a few rows to one last reducer, which slices those
together; no bucket is then short of `size` rows unless the whole table is.
"""

from collections.abc import Sequence

import numpy as np

from anonlib.engine.packets import take
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.records.fields import Field, Rows

CELLS = 4096


def leftovers(digests: np.ndarray, size: int) -> np.ndarray:
    """Which rows, sorted by digest, go to the last reducer. Each range keeps a multiple of `size` rows."""
    cells = people.buckets_of(digests, CELLS)
    counts = np.bincount(cells)
    ends = np.cumsum(counts) - counts + size + counts % size
    return np.arange(len(digests)) < ends[cells]


def permute(rows: Rows, fields: Sequence[Field], size: int, keys: Keys) -> Rows:
    """Permute each group within runs of `size` rows; the last run takes the remainder too."""
    whole = max(len(rows) // size - 1, 0) * size
    cells = list(rows.cells)
    for group in {field.column.group for field in fields} - {None}:
        draws = keys.prf("slice", group, size).draws(rows.digests)
        within = draws[:whole].reshape(-1, size).argsort(axis=1) + np.arange(0, whole, size)[:, None]
        order = np.append(within, whole + draws[whole:].argsort())
        for place, field in enumerate(fields):
            if field.column.group == group:
                cells[place] = take(cells[place], order)
    return Rows(rows.digests, cells)
