"""A column's cells in a few bins, chosen from its noisy counts. Columns are crossed by bin, which keeps cells full."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from anonlib.synthesis.axes import Axis

LEAST_SIGMAS = 5  # people in a bin, in units of the noise on a pair of columns
CODE_SIGMAS = 3  # the same for codes, whose relatives lend them strength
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
    def of(cls, axis: Axis, counts: np.ndarray, sigma: float, most: int = MAX_CATEGORY_BINS, fewest: int = 2) -> Self:
        """`counts` are estimates for the axis's cells, and `sigma` is the noise that a table of bins will get."""
        least = LEAST_SIGMAS * sigma
        if axis.is_range:
            wanted = int(np.clip(RANGE_BINS * (counts.sum() / sigma) ** (1 / 3), fewest, min(MAX_RANGE_BINS, most)))
            labels = np.append(_runs(counts[:-1], wanted, least), -1)
        else:
            labels = np.append(_groups(axis, counts[:-1], CODE_SIGMAS * sigma if axis.hierarchy else least, most), -2)
        marks = np.column_stack([labels, *axis.banned.values()])  # no bin straddles a rule
        if axis.is_range:  # nor has it a gap
            marks[1:, 0] = np.cumsum((marks[1:] != marks[:-1]).any(axis=1))
        weights = counts.copy()
        stands_in = not axis.field.column.blank and counts[-1] >= least and not axis.banned
        if not axis.field.column.blank:
            weights[-1] = 0
        is_never_drawn = weights == 0  # such cells join the commonest one's bin, so that no bin is empty
        is_never_drawn[-1] &= not stands_in
        marks[is_never_drawn] = marks[counts[:-1].argmax()]
        of_cell = np.unique(marks, axis=0, return_inverse=True)[1].reshape(-1)
        return cls(of_cell, np.bincount(of_cell, counts), weights, int(of_cell[-1]) if stands_in else None)

    def with_counts(self, counts: np.ndarray) -> Self:
        """The same bins, for another estimate of the cells."""
        return replace(self, counts=np.bincount(self.of_cell, counts), weights=counts * (self.weights > 0))

    def __len__(self) -> int:
        return len(self.counts)

    def marked(self, cells: np.ndarray) -> np.ndarray:
        """Which bins hold any of the cells where `cells` is true."""
        return np.bincount(self.of_cell, cells & (self.weights > 0)) > 0

    def choices(self) -> list[np.ndarray]:
        """For each bin, the cells that its rows may get."""
        drawn = self.weights > 0
        return [np.flatnonzero(drawn & ((self.of_cell == one) | (one == self.stand_in))) for one in range(len(self))]

    def spans(self, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
        """For each bin of a range, the lowest and the highest code that its rows may get."""
        choices = self.choices()
        return axis.edges[[cells[0] for cells in choices]], axis.edges[[cells[-1] + 1 for cells in choices]] - 1


def most_bins(axes: Sequence[Axis], counts: Sequence[np.ndarray], sigma: float) -> int:
    """The most bins that one column may have. Columns with few values leave their share of MAX_BINS to the others."""
    needs = [
        min(len(one), one.sum() / (LEAST_SIGMAS * sigma), MAX_RANGE_BINS if axis.is_range else MAX_CATEGORY_BINS)
        for axis, one in zip(axes, counts, strict=True)
    ]
    limits = np.arange(1, MAX_CATEGORY_BINS + 1)
    return int(limits[np.minimum(needs, limits[:, None]).sum(axis=1) <= MAX_BINS][-1])


def _groups(axis: Axis, counts: np.ndarray, least: float, most: int) -> np.ndarray:
    """A label for each category. One with `least` people is a group by itself. The label -1 takes what is left.

    Rarer ones climb their hierarchy. At each level, the families under one parent are joined with their neighbours in
    the list, until each group has about `least` people.
    """
    paths = axis.hierarchy.paths if axis.hierarchy else ()
    while True:
        labels = np.where(counts >= least, np.arange(len(counts)), -1)
        for level in range(1, len(paths[0]) if paths else 0):
            under: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
            for cell in np.flatnonzero(labels < 0).tolist():
                under[paths[cell][level]][paths[cell][level - 1]].append(cell)
            for families in under.values():
                _join(list(families.values()), counts, least, labels)
        if len(np.unique(labels[labels >= 0])) <= most:
            return labels
        least *= 1.1


def _join(families: Sequence[list[int]], counts: np.ndarray, least: float, labels: np.ndarray) -> None:
    """Label the cells of the families in as many even groups as they can fill. A group's label is its first cell."""
    sizes = np.array([counts[cells].sum() for cells in families])
    if groups := int(sizes.sum() // least):
        ranks = np.minimum((np.cumsum(sizes) - sizes / 2) * groups // sizes.sum(), groups - 1)
        for cells, first in zip(families, np.searchsorted(ranks, ranks).tolist(), strict=True):
            labels[cells] = families[first][0]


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
