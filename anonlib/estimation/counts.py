"""Counts: a smooth model where noise dominates, the unbiased sums where it does not, raked to consistent totals."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from anonlib.estimation.model import Coarse, likely_shares, likely_table, shrink
from anonlib.estimation.query import Dimension
from anonlib.estimation.scores import UnbiasedSums, Z, error_inflation, noised_places

MISFITS = np.geomspace(1e-5, 10, 13)  # variances of a model's relative error
ROUNDS = 50


class Estimates(NamedTuple):
    """One figure for each group, and its 95% interval."""

    point: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate_counts(axes: Sequence[Dimension], counts: np.ndarray) -> Estimates:
    """Each group's estimated true count, in whole numbers, from the released `counts` by privacy level and code."""
    noised = noised_places(axes)
    if not noised or not counts.any():
        exact = as_released(axes, counts).astype(np.int64)
        return Estimates(exact, exact, exact)
    parts = [_at_level(axes, level, some) for level, some in enumerate(counts) if some.any()]
    evidence = reduce(add, (evidence for _, evidence in parts))
    point = _whole(reduce(add, (point for point, _ in parts)), noised)
    low, high = (np.rint(bound).clip(0, evidence.rows).astype(np.int64) for bound in evidence.bounds())
    return Estimates(point, np.minimum(low, point), np.maximum(high, point))


def as_released(axes: Sequence[Dimension], counts: np.ndarray) -> np.ndarray:
    """The groups' counts as released, with no correction for noise."""
    counts = counts.sum(axis=0)
    for place in noised_places(axes):
        counts = np.add.reduceat(counts, axes[place].edges[:-1], place)
    return counts


def _at_level(axes: Sequence[Dimension], level: int, counts: np.ndarray) -> tuple[np.ndarray, UnbiasedSums]:
    rows, evidence = counts.sum(), UnbiasedSums.of(axes, level, counts)
    margins = [_margin(counts, place) for place in range(len(axes))]
    columns = [Coarse.of(axis, level, margin) for axis, margin in zip(axes, margins, strict=True)]
    shares, targets = [], {}
    for place, (axis, column, margin) in enumerate(zip(axes, columns, margins, strict=True)):
        by_cell = column.gather(margin, 0)
        shares.append(likely_shares(column, by_cell) if axis.noised else by_cell / rows)
        if axis.noised:
            alone = evidence if len(axes) == 1 else UnbiasedSums.of([axis], level, margin)
            target = _blend(column.spread(rows * shares[-1], 0), alone, error_inflation([axis], level))
            targets[place] = target * rows / target.sum()
    if len(axes) == 1:
        return targets[0], evidence

    for place, column in enumerate(columns):
        counts = column.gather(counts, place)
    model = likely_table(columns, shares, counts)
    for place in sorted(range(len(axes)), key=lambda place: axes[place].groups / model.shape[place]):
        model = columns[place].spread(model, place)
    model = _rake(model + 1e-9, targets, evidence.rows)
    return _rake(_blend(model, evidence, error_inflation(axes, level)), targets, evidence.rows), evidence


def _blend(model: np.ndarray, evidence: UnbiasedSums, caution: float) -> np.ndarray:
    """Move each count from the model towards its unbiased sum, as far as that is the more precise of the two.

    This is the Fay-Herriot estimator. A true count n differs from the model by about sqrt(n) through sampling, plus a
    relative error whose variance is learnt from all the groups. The result never lies far outside its own interval.
    """
    low, high = evidence.bounds()
    gap, scale = evidence.sums.mean(axis=0) - model, model + 1
    noise = (caution * (high - low) / (2 * Z)) ** 2 + 1e-12
    misfit = scale * shrink(gap / scale, (noise + scale) / scale**2, MISFITS)
    blended = model + misfit + (gap - misfit) * scale / (noise + scale)
    margin = (high - low) / 2
    return np.maximum(blended.clip(low - margin, high + margin), 1e-9 + model * noise / (noise + scale) / 10)


def _rake(table: np.ndarray, targets: dict[int, np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Scale `table` until each noised column's margin is its target, and the columns without noise are exact."""
    for _ in range(ROUNDS):
        furthest = 0.0
        for place, target in targets.items():
            margin = _margin(table, place)
            furthest = max(furthest, np.abs(margin - target).max())
            table = table * (target / np.maximum(margin, 1e-300)).reshape(-1, *[1] * (table.ndim - 1 - place))
        table = table * (rows / np.maximum(table.sum(axis=tuple(targets), keepdims=True), 1e-300))
        if furthest < 0.05:
            break
    return table


def _margin(table: np.ndarray, place: int) -> np.ndarray:
    return table.sum(axis=tuple(other for other in range(table.ndim) if other != place))


def _whole(table: np.ndarray, noised: tuple[int, ...]) -> np.ndarray:
    """Round by largest remainder, which keeps every total over the `noised` dimensions."""
    last = tuple(range(-len(noised), 0))
    moved = np.moveaxis(table, noised, last)
    flat = moved.reshape(-1, np.prod(moved.shape[-len(noised) :]))
    floors = np.floor(flat)
    short = np.rint((flat - floors).sum(axis=1, keepdims=True))
    ranks = np.argsort(np.argsort(floors - flat, axis=1, kind="stable"), axis=1)
    return np.moveaxis((floors + (ranks < short)).astype(np.int64).reshape(moved.shape), last, noised)
