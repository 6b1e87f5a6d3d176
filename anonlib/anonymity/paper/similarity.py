"""Cosine similarity between rows, without building their vectors.

A category is one-hot at each level of its hierarchy, so siblings are closer than strangers. A number is scaled to an
angle of 0 to 90 degrees and becomes its cosine and sine, so that size does not pass for direction. Each column is thus
a unit vector, scaled by the root of its weight; the cosine of two rows is the weighted mean of the columns' cosines.
"""

from collections.abc import Sequence

import numpy as np

from anonlib.anonymity.paper.cleaning import is_number, is_plain
from anonlib.policy import Column, Grid
from anonlib.util.ragged import tuple_numbers

ORDER_BITS = 10  # of each number, in the order of rows


class Similarity:
    def __init__(self, codes: np.ndarray, columns: Sequence[Column], weights: np.ndarray) -> None:
        self._labels: list[tuple[np.float32, np.ndarray]] = []
        self._angles: list[tuple[np.float32, np.ndarray]] = []
        keys: list[tuple[float, np.ndarray]] = []  # how fine a distinction it makes within its column, and the key
        for column, cells, weight in zip(columns, codes.T, weights / weights.sum(), strict=True):
            if is_number(column):
                assert isinstance(column.domain, Grid)
                scaled = cells / max(column.domain.size - 1, cells.max(initial=0))
                self._angles.append((np.float32(weight), (scaled * np.pi / 2).astype(np.float32)))
                bits = (scaled * (2**ORDER_BITS - 1)).astype(np.uint16)
                keys += [(bit / 2, (bits >> (ORDER_BITS - 1 - bit)) & 1) for bit in range(ORDER_BITS)]
                keys.append((np.inf, cells))
            else:
                levels = _levels(cells, column)
                self._labels += [(np.float32(weight / len(levels)), labels) for labels in levels]
                keys += list(enumerate(levels))
        keys.sort(key=lambda key: (key[0], int(key[1].max(initial=0))))
        self.ranks = tuple_numbers([key for _, key in keys])  # equal for equal rows, and mostly close for similar ones

    def between(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The cosine of each of `rows` with each of `others`; the two are broadcast."""
        total = np.zeros(np.broadcast_shapes(rows.shape, others.shape), np.float32)
        for weight, labels in self._labels:
            total += weight * (labels.take(rows) == labels.take(others))
        for weight, angles in self._angles:
            total += weight * np.cos(angles.take(rows) - angles.take(others))
        return total


def _levels(codes: np.ndarray, column: Column) -> list[np.ndarray]:
    """Each row's label at each level below the root, coarsest first. Missing has a label of its own throughout."""
    levels = []
    if not (column.domain and is_plain(column)):
        codes = np.unique(codes, return_inverse=True)[1]
    elif column.hierarchy:
        for level in range(column.hierarchy.height - 1, 0, -1):
            labels = np.unique([*column.hierarchy.labels(level), ""], return_inverse=True)[1]
            levels.append(labels.take(codes, mode="clip"))
    return [labels.astype(np.min_scalar_type(labels.max(initial=0))) for labels in (*levels, codes)]
