"""Counts, sums, means and variances with their 95% intervals, from noisy totals alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anonlib.aggregation.plan import MASS, SPLINE_SQUARES, Measure, NoisePlan, Output
from anonlib.privacy.noise import FALSE_SIGNAL, Share


class Figure(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass
class NoisyTotals:
    """An entry for each row of the result."""

    plan: NoisePlan
    cells: np.ndarray  # how many groups the row adds up: 1, unless it is a total
    people: np.ndarray | None
    rows: np.ndarray | None
    splits: list[list[np.ndarray]]  # by measure and part
    clamped: list[np.ndarray]  # by measure, but for the rates, which come last

    def all_totals(self) -> Iterator[tuple[list[np.ndarray], Share]]:
        """The totals that are pure noise in an empty group, with their noise."""
        for totals, share in ((self.people, self.plan.people), (self.rows, self.plan.rows)):
            if totals is not None and share:
                yield [totals], share
        yield from zip(self.splits, (measure.share for measure in self.plan.measures), strict=True)

    def has_values(self, source: int) -> np.ndarray:
        """Which groups clearly hold values of this measure, which must be one with a mean."""
        measure = self.plan.measures[source]
        parts = self.splits[source][: len(measure.parts)]
        reach = measure.share.reach([float(measure.share.scale)] * len(parts), self.cells, FALSE_SIGNAL)
        return np.sum(parts, axis=0) > np.maximum(reach, measure.width / (MASS if self.plan.weight else 2))

    def has_people(self) -> np.ndarray | None:
        """Which groups clearly hold someone; None if no noisy total says so."""
        if self.plan.is_thresholded:
            return np.ones(len(self.cells), bool)
        for totals, share in ((self.people, self.plan.people), (self.rows, self.plan.rows)):
            if totals is not None and share:
                return totals > share.reach([float(share.scale)], self.cells, FALSE_SIGNAL) + 0.5
        if (count := self.count()) is not None:
            return count.value > 2 * (count.value - count.low)  # twice the 95% reach
        return None

    def figure(self, output: Output) -> Figure:
        """Any figure but the count and the quantiles."""
        measure, split = self.plan.measures[output.source], self.splits[output.source]
        if output.kind == "sum":
            return _sum(measure, split, self.cells, self.plan.top_weight)
        return (_mean if output.kind == "mean" else _variance)(measure, split, self.cells)

    def count(self) -> Figure | None:
        """The count of rows where the plan has one, else of people, else None."""
        plan, splits = self.plan, self.splits
        if self.rows is not None and plan.rows:
            unit = plan.top_weight / MASS if plan.weight else 1
            return _whole(self.rows * unit, plan.rows.whole_reach(self.cells) * unit)
        if plan.measures and plan.measures[0].totals > len(plan.measures[0].parts):
            weights = [plan.top_weight / measure.width / len(splits) for measure in plan.measures]
            pairs = list(zip(plan.measures, weights, strict=True))
            scales = [float(measure.share.scale) * weight for measure, weight in pairs for _ in range(measure.totals)]
            counts = [np.sum(split, axis=0) * weight for split, weight in zip(splits, weights, strict=True)]
            return _whole(np.sum(counts, axis=0), plan.measures[0].share.reach(scales, self.cells))
        if self.people is not None and plan.people and not plan.weight:
            count = _whole(self.people, plan.people.whole_reach(self.cells))
            allow_for_luck(count, max(plan.threshold or 0, plan.min_count or 0))
            return count
        return None


def allow_for_luck(count: Figure, cut: int) -> None:
    """Widen the intervals of groups that barely made a cut: they may be small groups that drew high noise.

    For noise Z, P(Z > a + d | Z > a) <= P(Z > d | Z > 0), so extending these intervals down to 0 keeps coverage at 95%
    among the groups that are released.
    """
    near = count.low <= cut
    count.low[near] = np.minimum(count.low[near], 0)


def _whole(noisy: np.ndarray, reach: np.ndarray) -> Figure:
    value = np.rint(noisy)
    ends = np.minimum(np.ceil(noisy - reach), value), np.maximum(np.floor(noisy + reach), value)
    return Figure(value.astype(np.int64), ends[0].astype(np.int64), ends[1].astype(np.int64))


def _sum(measure: Measure, split: list[np.ndarray], cells: np.ndarray, top_weight: float) -> Figure:
    # Each value is origin + ticks, and the sum of the parts / width counts the values.
    per_tick = float(measure.origin) / measure.width
    weights = [(measure.tick * part + per_tick) * top_weight for part in measure.parts[: len(split)]]
    value = np.sum([weight * total for weight, total in zip(weights, split, strict=False)], axis=0)
    scales = [abs(weight) * float(measure.share.scale) for weight in weights]
    reach = measure.share.reach(scales, np.append(1, cells))
    places = max(0, min(measure.places, 2 - math.floor(math.log10(reach[0]))))
    return _rounded(Figure(value, value - reach[1:], value + reach[1:]), places)


def _mean(measure: Measure, split: list[np.ndarray], cells: np.ndarray) -> Figure:
    shares = _average(measure, split, np.array(measure.parts)[:, None], cells)
    means = Figure(*(float(measure.origin) + measure.width * measure.tick * share for share in shares))
    ends = float(measure.grid.low), float(measure.grid.high)
    return Figure(*(np.clip(values, *ends) for values in _rounded(means, max(0, measure.places - 2))))


def _variance(measure: Measure, split: list[np.ndarray], cells: np.ndarray) -> Figure:
    """The average of (u - the noisy mean)². That is the variance plus the square of the mean's error."""
    parts = np.array(measure.parts)[:, None]
    mean = _average(measure, split, parts, cells)
    squares = np.array(SPLINE_SQUARES)[:, None] - 2 * mean.value * parts + mean.value**2
    value, low, high = _average(measure, split, squares, cells)
    low = low - np.maximum(mean.high - mean.value, mean.value - mean.low) ** 2
    unit = (measure.width * measure.tick) ** 2
    variances = Figure(*(np.clip(values, 0, 0.25) * unit for values in (value, low, high)))
    return _rounded(variances, max(0, 7 - math.floor(math.log10(unit))))


def _average(measure: Measure, split: list[np.ndarray], weights: np.ndarray, cells: np.ndarray) -> Figure:
    """Σ weight·part / Σ part, and its interval.

    The interval is Fieller's: with the weights centred on 0, all u with |Σ (weight - u)·part| <= r(u). At the true u
    the left side is pure noise. Its 95% bound r(u) is sqrt(middle + rise·u²): to within half a percent for two parts,
    and with a few percent to spare for four.
    """
    totals = np.array(split[: len(weights)]) / float(measure.share.scale)
    centre = weights.mean(axis=0)
    even, single = ((1.005 * measure.share.reach(scales, cells)) ** 2 for scales in ([0.5, 0.5], [1.0]))
    middle, rise = 2 * even * ((weights - centre) ** 2).sum(axis=0), 2 * len(weights) * (single - even)
    size, lean = totals.sum(axis=0), ((weights - centre) * totals).sum(axis=0)
    known = size > np.sqrt(rise)  # otherwise the group may hold no values, and the average could be anywhere
    curve = np.where(known, size**2 - rise, 1)
    root = np.sqrt(middle * curve + rise * lean**2)
    totals = np.maximum(totals, 0)
    size_held, lean_held = totals.sum(axis=0), ((weights - centre) * totals).sum(axis=0)
    value = centre + np.divide(lean_held, size_held, out=np.zeros(len(size)), where=size_held > 0)
    low = np.where(known, centre + (lean * size - root) / curve, weights.min(axis=0))
    high = np.where(known, centre + (lean * size + root) / curve, weights.max(axis=0))
    return Figure(value, np.minimum(low, value), np.maximum(high, value))


def _rounded(figure: Figure, places: int) -> Figure:
    """`figure` rounded to `places`, to drop digits that are all noise. Ends round outwards; + 0.0 turns -0 into 0."""
    unit = 10.0**places
    ways = np.rint, np.floor, np.ceil
    return Figure(*(way(values * unit) / unit + 0.0 for way, values in zip(ways, figure, strict=True)))
