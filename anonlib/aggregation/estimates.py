"""Counts, sums, means and variances with their 95% intervals, from noisy totals alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anonlib.aggregation.plan import MASS_PER_ROW, SPLINE_SQUARES, Measure, NoisePlan, Output
from anonlib.privacy.noise import FALSE_POSITIVE_RATE, Share


class Figure(NamedTuple):
    """A statistic and the ends of its 95% interval, with an entry for each row of the result."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass
class NoisyTotals:
    """The totals after noise. Each array has an entry for each row of the result."""

    plan: NoisePlan
    cells: np.ndarray  # how many groups are summed in the row: 1, unless it is a total
    people: np.ndarray | None
    rows: np.ndarray | None
    splits: list[list[np.ndarray]]  # by measure and part
    clamped: list[np.ndarray]  # by measure; the rates come last, and have none

    def all_totals(self) -> Iterator[tuple[list[np.ndarray], Share]]:
        """Each set of totals that is 0 in an empty group, with the noise that it got."""
        for totals, share in ((self.people, self.plan.people), (self.rows, self.plan.rows)):
            if totals is not None and share:
                yield [totals], share
        yield from zip(self.splits, (measure.share for measure in self.plan.measures), strict=True)

    def has_values(self, source: int) -> np.ndarray:
        """Which groups have more values of this measure than noise explains. The measure must have a mean."""
        measure = self.plan.measures[source]
        parts = self.splits[source][: len(measure.parts)]
        half_width = measure.share.half_width(
            [float(measure.share.scale)] * len(parts), self.cells, FALSE_POSITIVE_RATE
        )
        return np.sum(parts, axis=0) > np.maximum(half_width, measure.width / (MASS_PER_ROW if self.plan.weight else 2))

    def has_people(self) -> np.ndarray | None:
        """Which groups have more people than noise explains. None if no noisy total can tell."""
        if self.plan.is_thresholded:
            return np.ones(len(self.cells), bool)
        for totals, share in ((self.people, self.plan.people), (self.rows, self.plan.rows)):
            if totals is not None and share:
                return totals > share.half_width([float(share.scale)], self.cells, FALSE_POSITIVE_RATE) + 0.5
        if (count := self.count()) is not None:
            return count.value > 2 * (count.value - count.low)  # twice the 95% half_width
        return None

    def figure(self, output: Output) -> Figure:
        """A sum, mean or variance."""
        measure, split = self.plan.measures[output.source], self.splits[output.source]
        if output.kind == "sum":
            return _sum(measure, split, self.cells, self.plan.top_weight)
        return (_mean if output.kind == "mean" else _variance)(measure, split, self.cells)

    def count(self) -> Figure | None:
        """The count: from its own noisy total, else averaged over the measures' totals, else the number of people."""
        plan, splits = self.plan, self.splits
        if self.rows is not None and plan.rows:
            unit = plan.top_weight / MASS_PER_ROW if plan.weight else 1
            return _whole(self.rows * unit, plan.rows.count_half_width(self.cells) * unit)
        if plan.measures and plan.measures[0].totals > len(plan.measures[0].parts):
            weights = [plan.top_weight / measure.width / len(splits) for measure in plan.measures]
            pairs = list(zip(plan.measures, weights, strict=True))
            scales = [float(measure.share.scale) * weight for measure, weight in pairs for _ in range(measure.totals)]
            counts = [np.sum(split, axis=0) * weight for split, weight in zip(splits, weights, strict=True)]
            return _whole(np.sum(counts, axis=0), plan.measures[0].share.half_width(scales, self.cells))
        if self.people is not None and plan.people and not plan.weight:
            count = _whole(self.people, plan.people.count_half_width(self.cells))
            widen_near_cutoff(count, max(plan.threshold or 0, plan.min_count or 0))
            return count
        return None


def widen_near_cutoff(count: Figure, cutoff: int) -> None:
    """Widen, in place, the intervals of groups that barely passed a cutoff: they may be small groups with high noise.

    For noise Z, P(Z > a + d | Z > a) <= P(Z > d | Z > 0), so extending these intervals down to 0 keeps coverage at 95%
    among the groups that are released.
    """
    near = count.low <= cutoff
    count.low[near] = np.minimum(count.low[near], 0)


def _whole(noisy: np.ndarray, half_width: np.ndarray) -> Figure:
    """A count in whole numbers. Its interval holds the integers within `half_width` of the noisy total."""
    value = np.rint(noisy)
    ends = np.minimum(np.ceil(noisy - half_width), value), np.maximum(np.floor(noisy + half_width), value)
    return Figure(value.astype(np.int64), ends[0].astype(np.int64), ends[1].astype(np.int64))


def _sum(measure: Measure, split: list[np.ndarray], cells: np.ndarray, top_weight: float) -> Figure:
    # Each value is origin + ticks, and the sum of the parts / width counts the values.
    per_tick = float(measure.origin) / measure.width
    weights = [(measure.tick * part + per_tick) * top_weight for part in measure.parts[: len(split)]]
    value = np.sum([weight * total for weight, total in zip(weights, split, strict=False)], axis=0)
    scales = [abs(weight) * float(measure.share.scale) for weight in weights]
    half_width = measure.share.half_width(scales, np.append(1, cells))
    places = max(0, min(measure.places, 2 - math.floor(math.log10(half_width[0]))))
    return _rounded(Figure(value, value - half_width[1:], value + half_width[1:]), places)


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
    """The ratio Σ weight·part / Σ part, with Fieller's interval.

    With the weights centred on 0, the interval holds every u with |Σ (weight - u)·part| <= r(u). At the true u the left
    side is pure noise, and r(u) is its 95% bound. Here r(u)² = constant + quadratic·u², which is right to within half a
    percent for two parts, and a few percent too wide for four.
    """
    totals = np.array(split[: len(weights)]) / float(measure.share.scale)
    centre = weights.mean(axis=0)
    # The squared bounds of two half draws and of one whole draw fix r(u) at the middle and at the ends of the range.
    of_halves, of_one = ((1.005 * measure.share.half_width(scales, cells)) ** 2 for scales in ([0.5, 0.5], [1.0]))
    constant = 2 * of_halves * ((weights - centre) ** 2).sum(axis=0)
    quadratic = 2 * len(weights) * (of_one - of_halves)

    denominator, numerator = totals.sum(axis=0), ((weights - centre) * totals).sum(axis=0)
    is_bounded = denominator > np.sqrt(quadratic)  # otherwise the group may be empty, and its average anywhere
    leading = np.where(is_bounded, denominator**2 - quadratic, 1)
    root = np.sqrt(constant * leading + quadratic * numerator**2)
    low = np.where(is_bounded, centre + (numerator * denominator - root) / leading, weights.min(axis=0))
    high = np.where(is_bounded, centre + (numerator * denominator + root) / leading, weights.max(axis=0))

    # The value itself takes negative totals for 0, which keeps it inside the range.
    totals = np.maximum(totals, 0)
    denominator, numerator = totals.sum(axis=0), ((weights - centre) * totals).sum(axis=0)
    value = centre + np.divide(numerator, denominator, out=np.zeros(len(totals[0])), where=denominator > 0)
    return Figure(value, np.minimum(low, value), np.maximum(high, value))


def _rounded(figure: Figure, places: int) -> Figure:
    """`figure` rounded to `places`, to drop digits that are all noise. Ends round outwards; + 0.0 turns -0 into 0."""
    unit = 10.0**places
    ways = np.rint, np.floor, np.ceil
    return Figure(*(way(values * unit) / unit + 0.0 for way, values in zip(ways, figure, strict=True)))
