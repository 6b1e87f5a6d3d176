"""A column's cells in a few bins, chosen from its noisy counts. Columns are crossed by bin, which keeps cells full."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from anonlib.synthesis.axes import Axis

LEAST_SIGMAS = 5  # people in a bin, in units of the noise on a pair of columns
RANGE_BINS = 0.9  # times the cube root of people / σ
MAX_RANGE_BINS, MAX_CATEGORY_BINS = 64, 200
MAX_BINS = 4000  # of all columns together: the rounds hold a square of them


@dataclass(frozen=True)
class Bins:
    of_cell: np.ndarray
    counts: np.ndarray  # estimated, of each bin
    weights: np.ndarray  # of each cell, as a value to be drawn
    stand_in: int | None  # a bin of empty cells in a column without `blank`: its rows draw from all other cells

    @classmethod
    def of(cls, axis: Axis, counts: np.ndarray, sigma: float, columns: int = 1) -> Self:
        """`counts` are estimates for the axis's cells, and `sigma` is the noise that a table of bins will get."""
        least, most = LEAST_SIGMAS * sigma, min(MAX_CATEGORY_BINS, MAX_BINS // columns)
        if axis.is_range:
            wanted = int(np.clip(RANGE_BINS * (counts.sum() / sigma) ** (1 / 3), 2, min(MAX_RANGE_BINS, most)))
            labels = _runs(counts[:-1], wanted, least)
        else:
            ranks = np.argsort(np.argsort(-counts[:-1], kind="stable"))
            labels = np.where((counts[:-1] >= least) & (ranks < most), np.arange(len(ranks)), -1)
        marks = np.column_stack([np.append(labels, -2), *axis.banned.values()])  # no bin straddles a rule
        weights = counts.copy()
        stands_in = not axis.field.column.blank and counts[-1] >= least and not axis.banned
        if not axis.field.column.blank:
            weights[-1] = 0
        is_never_drawn = weights == 0  # such cells join the commonest one's bin, so that no bin is empty
        is_never_drawn[-1] &= not stands_in
        marks[is_never_drawn] = marks[counts[:-1].argmax()]
        of_cell = np.unique(marks, axis=0, return_inverse=True)[1].reshape(-1)
        return cls(of_cell, np.bincount(of_cell, counts), weights, int(of_cell[-1]) if stands_in else None)

    def __len__(self) -> int:
        return len(self.counts)

    def marked(self, cells: np.ndarray) -> np.ndarray:
        """Which bins hold any of the cells where `cells` is true."""
        return np.bincount(self.of_cell, cells & (self.weights > 0)) > 0

    def choices(self) -> list[np.ndarray]:
        """For each bin, the cells that its rows may get."""
        drawn = self.weights > 0
        return [np.flatnonzero(drawn & ((self.of_cell == one) | (one == self.stand_in))) for one in range(len(self))]


def _runs(counts: np.ndarray, wanted: int, least: float) -> np.ndarray:
    """A label for each cell, in about `wanted` runs of at least `least` people. A heap is a run by itself.

    Runs have equal sums of √count, between equal mass and equal width, so that a long tail is not lumped together.
    """
    roots, total = np.sqrt(counts), counts.sum()
    share = roots.sum() / wanted if len(counts) > wanted else 0.0
    labels, label, mass, weight = np.empty(len(counts), np.int64), 0, 0.0, 0.0
    is_heap = counts >= max(total / wanted, least)
    for cell, (count, root) in enumerate(zip(counts.tolist(), roots.tolist(), strict=True)):
        is_full = mass >= least and weight + root / 2 >= share
        if cell and (is_full or is_heap[cell - 1] or (is_heap[cell] and mass >= least / 2)):
            label, mass, weight = label + 1, 0.0, 0.0
        labels[cell], mass, weight = label, mass + count, weight + root
    if label and mass < least / 2:
        labels[labels == label] = label - 1
    return labels
