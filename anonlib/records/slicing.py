"""Slicing: each group of columns is permuted within small buckets of rows, so the counts of each group stay exact.

A bucket is a run of rows in order of digest. Every runner must form the same buckets, however it divides the digests
among its reducers. So the digests are cut into `DIGEST_RANGES` fixed ranges, and no bucket crosses a border. Each range
hands a few rows to one last reducer, which slices those together. No bucket then has fewer than `size` rows, unless the
whole table does.
"""

from collections.abc import Sequence

import numpy as np

from anonlib.engine.packets import take
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.records.fields import Field, Rows

DIGEST_RANGES = 4096


def leftovers(digests: np.ndarray, size: int) -> np.ndarray:
    """Which rows, sorted by digest, go to the last reducer. Each range keeps a multiple of `size` rows."""
    ranges = people.buckets_of(digests, DIGEST_RANGES)
    counts = np.bincount(ranges)
    ends = np.cumsum(counts) - counts + size + counts % size
    return np.arange(len(digests)) < ends[ranges]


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
