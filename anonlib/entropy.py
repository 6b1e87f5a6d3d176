"""Normalised Shannon entropy: -Σ p ln p / ln m, where p is a value's share of a class and m the number of values.

0 means that a class holds one value, and so gives it away. 1 is an even mix of all m values.
"""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from anonlib.errors import InputError


def normalised(values: Iterable[Hashable], distinct: int | None = None) -> float:
    """The entropy of one class: `normalised(["flu", "flu", "cold"])` is 0.918.

    `distinct` is m, the number of different values in the whole table. By default it is the number in `values`.
    """
    counts = np.array(list(Counter(values).values()), float)
    if distinct is None:
        distinct = len(counts)
    if distinct < len(counts):
        raise InputError(f"distinct must be at least {len(counts):,}, the number of different values given.")
    return float(of_shares(np.zeros(len(counts), int), counts / counts.sum(), 1, distinct)[0])


def by_class(classes: np.ndarray, values: np.ndarray, filled: np.ndarray | None = None) -> np.ndarray:
    """The entropy of each class, given each row's class (numbered from 0) and value.

    If `filled` is given, only the rows where it is true count. m is the number of different values in those rows.
    """
    count = classes.max(initial=-1) + 1
    if filled is not None:
        classes, values = classes[filled], values[filled]
    distinct = np.unique(values)
    pairs = classes.astype(np.int64, copy=False) * len(distinct) + np.searchsorted(distinct, values)
    pairs, counts = np.unique(pairs, return_counts=True)
    owners = pairs // max(len(distinct), 1)
    return of_shares(owners, counts / np.bincount(classes)[owners], count, len(distinct))


def of_shares(classes: np.ndarray, shares: np.ndarray, count: int, distinct: int) -> np.ndarray:
    """The entropy of `count` classes, from an entry for each class and value that occur together.

    An entry has its class, and the value's share of that class, which is above 0. `distinct` is m.
    """
    return np.bincount(classes, -shares * np.log(shares), count) / np.log(max(distinct, 2))
