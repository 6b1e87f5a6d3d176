"""Counts: a smooth model where noise dominates, the unbiased sums where it does not, raked to consistent totals."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from anonlib.estimation.model import Coarse, fit_joint, fit_marginal, shrink
from anonlib.estimation.query import Dimension
from anonlib.estimation.scores import UnbiasedSums, Z, error_inflation, noised_places

MISFIT_VARIANCES = np.geomspace(1e-5, 10, 13)  # variances of a model's relative error
MAX_RAKING_ROUNDS = 50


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
    unbiased = reduce(add, (unbiased for _, unbiased in parts))
    point = _round_keeping_totals(reduce(add, (point for point, _ in parts)), noised)
    low, high = (np.rint(bound).clip(0, unbiased.rows).astype(np.int64) for bound in unbiased.bounds())
    return Estimates(point, np.minimum(low, point), np.maximum(high, point))


def as_released(axes: Sequence[Dimension], counts: np.ndarray) -> np.ndarray:
    """The groups' counts as released, with no correction for noise."""
    counts = counts.sum(axis=0)
    for place in noised_places(axes):
        counts = np.add.reduceat(counts, axes[place].edges[:-1], place)
    return counts


def _at_level(axes: Sequence[Dimension], level: int, counts: np.ndarray) -> tuple[np.ndarray, UnbiasedSums]:
    """The point estimates and the unbiased sums for the rows of one privacy level."""
    rows, unbiased = counts.sum(), UnbiasedSums.of(axes, level, counts)
    margins = [_margin(counts, place) for place in range(len(axes))]
    columns = [Coarse.of(axis, level, margin) for axis, margin in zip(axes, margins, strict=True)]
    # Each column is estimated alone first. Those estimates are the margins to which the cross-tab is raked.
    shares, targets = [], {}
    for place, (axis, column, margin) in enumerate(zip(axes, columns, margins, strict=True)):
        by_cell = column.gather(margin, 0)
        shares.append(fit_marginal(column, by_cell) if axis.noised else by_cell / rows)
        if axis.noised:
            alone = unbiased if len(axes) == 1 else UnbiasedSums.of([axis], level, margin)
            target = _blend(column.spread(rows * shares[-1], 0), alone, error_inflation([axis], level))
            targets[place] = target * rows / target.sum()
    if len(axes) == 1:
        return targets[0], unbiased

    for place, column in enumerate(columns):
        counts = column.gather(counts, place)
    model = fit_joint(columns, shares, counts)
    for place in sorted(range(len(axes)), key=lambda place: axes[place].groups / model.shape[place]):
        model = columns[place].spread(model, place)
    model = _rake(model + 1e-9, targets, unbiased.rows)
    return _rake(_blend(model, unbiased, error_inflation(axes, level)), targets, unbiased.rows), unbiased


def _blend(model: np.ndarray, unbiased: UnbiasedSums, inflation: float) -> np.ndarray:
    """Move each count from the model towards its unbiased sum, the further the more precise that sum is.

    This is the Fay-Herriot estimator. A true count n differs from the model by about √n through sampling, plus a
    relative error whose variance is learnt from all the groups. For `inflation`, see `error_inflation`.
    """
    low, high = unbiased.bounds()
    gap, scale = unbiased.sums.mean(axis=0) - model, model + 1
    noise = (inflation * (high - low) / (2 * Z)) ** 2 + 1e-12
    misfit = scale * shrink(gap / scale, (noise + scale) / scale**2, MISFIT_VARIANCES)
    blended = model + misfit + (gap - misfit) * scale / (noise + scale)

    # Keep the result near its interval. But one interval in twenty misses, and under heavy noise it can then lie above
    # the number of rows by many orders of magnitude. Raking could not bring such a count back, so it is not followed.
    half_width = (high - low) / 2
    lowest = np.where(low - half_width > unbiased.rows, 0, low - half_width)
    blended = blended.clip(lowest, high + half_width)
    return np.maximum(blended, 1e-9 + model * noise / (noise + scale) / 10)  # raking needs counts above 0


def _rake(table: np.ndarray, targets: dict[int, np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Iterative proportional fitting: give each noised column its target margin, and keep the other columns exact."""
    for _ in range(MAX_RAKING_ROUNDS):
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


def _round_keeping_totals(table: np.ndarray, noised: tuple[int, ...]) -> np.ndarray:
    """Whole counts with the same totals over the `noised` dimensions, since those totals are exact."""
    last = tuple(range(-len(noised), 0))
    moved = np.moveaxis(table, noised, last)
    flat = moved.reshape(-1, np.prod(moved.shape[-len(noised) :]))
    return np.moveaxis(round_by_largest_remainder(flat).reshape(moved.shape), last, noised)


def round_by_largest_remainder(counts: np.ndarray) -> np.ndarray:
    """Round each count up or down, so that each sum along the last axis becomes its nearest whole number."""
    floors = np.floor(counts)
    shortfall = np.rint(counts.sum(axis=-1, keepdims=True)) - floors.sum(axis=-1, keepdims=True)
    ranks = np.argsort(np.argsort(floors - counts, axis=-1, kind="stable"), axis=-1)
    return (floors + (ranks < shortfall)).astype(np.int64)
