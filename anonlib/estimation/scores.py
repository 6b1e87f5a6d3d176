"""Unbiased counts and their 95% intervals. They rest on the known noise alone, and assume nothing about the data.

A score is a number for each released code, whose expectation is 1 if the true value lies in the group and 0 if not. So
the sum of the scores over a release estimates the group's count without bias. Columns are noised independently, so a
row's score for a cell of a cross-tab is the product of its columns' scores. Rows are noised independently too, so the
sum of squared scores gives the variance.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from anonlib.errors import PolicyError
from anonlib.estimation.query import Dimension
from anonlib.privacy.mechanisms import Laplace, Mechanism, Window, mechanism_for
from anonlib.util.arguments import Argument

Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations
MAX_SCORES = 250_000_000  # groups times codes, of one column
SCORES_AT_ONCE = 1 << 20


class Scored(NamedTuple):
    """Totals for each group."""

    plain: np.ndarray  # weighted by the scores
    squared: np.ndarray  # weighted by their squares
    own_square: np.ndarray  # E[score²] of one row that truly is in the group
    max_score: np.ndarray  # the most that one row can add


def score(
    axes: Sequence[Dimension], level: int, plain: np.ndarray, squared: np.ndarray, ramps: Sequence[int] | None = None
) -> Scored:
    """Turn totals by released code into totals by group. The last dimensions of each array are the `axes`."""
    own_square = max_score = np.ones([1] * len(axes))
    for place in sorted(range(len(axes)), key=lambda place: axes[place].groups / axes[place].codes):
        axis, dimension = axes[place], place - len(axes)
        if axis.noised:
            mechanism = mechanism_for(axis.column, level)
            along = (np.moveaxis(totals, dimension, -1) for totals in (plain, squared))
            scored = _score_axis(axis, mechanism, ramps[place] if ramps else 0, *along)
            plain, squared = (np.moveaxis(totals, -1, dimension) for totals in scored[:2])
            along_axis = (-1, *[1] * (-1 - dimension))
            own_square, max_score = (
                own_square * scored.own_square.reshape(along_axis),
                max_score * scored.max_score.reshape(along_axis),
            )
    return Scored(plain, squared, own_square, max_score)


def check_size(axis: Dimension) -> None:
    """Refuse, before the release is read, an axis whose scores would take too long."""
    for level in range(len(axis.column.epsilons)):
        if is_too_large(axis, level):
            remedy = (
                f"Give it wider bins with {Argument('bins')}"
                if axis.ordered
                else 'Release it with mechanism = "optimal"'
            )
            raise PolicyError(
                f'"{axis.column.name}" has {axis.groups:,} groups of {axis.codes:,} values; the product of the two '
                f"may be {MAX_SCORES:,} at most. {remedy}."
            )


def is_too_large(axis: Dimension, level: int) -> bool:
    """Whether the axis needs a table of over `MAX_SCORES` scores. Randomised response needs no table."""
    return not is_randomised_response(mechanism_for(axis.column, level)) and axis.groups * axis.codes > MAX_SCORES


def is_randomised_response(mechanism: Mechanism) -> bool:
    """Whether a value that changes is as likely to become any other: randomised response."""
    return isinstance(mechanism, Window) and mechanism.width == 1


def error_inflation(axes: Sequence[Dimension], level: int) -> int:
    """The factor by which a sum's standard error is inflated when patterns are sought among the groups.

    Except under randomised response, neighbouring groups err together, which would pass for a pattern in the data.
    """
    return 1 if all(is_randomised_response(mechanism_for(axis.column, level)) for axis in axes if axis.noised) else 3


def even_release(mechanism: Mechanism) -> np.ndarray:
    """The share of each released code when the true values are spread evenly."""
    if is_randomised_response(mechanism):
        return np.full(mechanism.outcomes, 1 / mechanism.outcomes)
    return mechanism.likelihood(even_sample(mechanism)[:, None], np.arange(mechanism.outcomes)).mean(axis=0)


def even_sample(mechanism: Mechanism) -> np.ndarray:
    """Evenly spaced true codes, few enough that their rows of the mechanism's table fit in memory."""
    samples = min(mechanism.size, max(4, SCORES_AT_ONCE // mechanism.outcomes))
    return ((np.arange(samples) + 0.5) * mechanism.size / samples).astype(int)


def best_ramps(axes: Sequence[Dimension], level: int, rows: float) -> list[int]:
    """The `_best_ramp` of each axis, supposing that the other axes share the `rows` evenly."""
    groups = math.prod(axis.groups for axis in axes)
    return [_best_ramp(axis, level, rows * axis.groups / groups) for axis in axes]


def _best_ramp(axis: Dimension, level: int, rows: float) -> int:
    """The ramp that gives the narrowest interval: the number of codes over which a bin's edges fade from 1 to 0.

    On a long range, a sharp edge needs enormous scores, and so has a huge variance. A soft bin that contains the real
    one, and another that lies inside it, need only small scores. Their counts bracket the true count, whatever the
    data. The choice looks at no released value.
    """
    if not (axis.noised and axis.ordered) or is_randomised_response(mechanism := mechanism_for(axis.column, level)):
        return 0
    shares, middle = even_release(mechanism), (axis.groups - 1 - mechanism.blank) // 2

    def half_width(ramp: int) -> float:
        scores = mechanism.unbiased(_membership(mechanism, axis.edges[middle : middle + 2], ramp))[0]
        return Z * math.sqrt(rows * max(0, shares @ (scores * (scores - 1)))) + rows * ramp / mechanism.size

    best, least, ramp = 0, math.inf, mechanism.size // 2
    while ramp > 1 and (width := half_width(ramp)) < least:
        best, least, ramp = ramp, width, ramp // 2
    return best if 1.5 * least < half_width(0) else 0  # a ramp's interval is conservative, so prefer none


def _score_axis(axis: Dimension, mechanism: Mechanism, ramp: int, plain: np.ndarray, squared: np.ndarray) -> Scored:
    if is_randomised_response(mechanism):
        assert isinstance(mechanism, Window)
        return _score_randomised_response(axis.edges, mechanism, plain, squared)
    parts = []
    for edges in _chunks(axis.edges, max(1, SCORES_AT_ONCE // axis.codes)):
        scores = mechanism.unbiased(_membership(mechanism, edges, ramp))
        squares, centres = scores * scores, (edges[:-1] + edges[1:]) // 2
        own_square = np.einsum("gy,gy->g", squares, mechanism.likelihood(centres[:, None], np.arange(axis.codes)))
        totals = np.tensordot(plain, scores, (-1, 1)), np.tensordot(squared, squares, (-1, 1))
        parts.append((*totals, own_square, np.sqrt(squares.max(axis=1))))
    return Scored(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))


def _score_randomised_response(edges: np.ndarray, mechanism: Window, plain: np.ndarray, squared: np.ndarray) -> Scored:
    """Scores for randomised response. A row has one score inside the group and one outside, so no table is needed."""
    stray = np.diff(edges) * (1 - mechanism.lift) / mechanism.outcomes
    inside, outside = (1 - stray) / mechanism.lift, -stray / mechanism.lift

    def weigh(totals: np.ndarray, power: int) -> np.ndarray:
        within = np.add.reduceat(totals, edges[:-1], axis=-1)
        return within * inside**power + (totals.sum(axis=-1, keepdims=True) - within) * outside**power

    stays = mechanism.lift + stray
    return Scored(weigh(plain, 1), weigh(squared, 2), stays * inside**2 + (1 - stays) * outside**2, inside)


def _chunks(edges: np.ndarray, groups: int) -> Iterator[np.ndarray]:
    return (edges[first : first + groups + 1] for first in range(0, len(edges) - 1, groups))


def _membership(mechanism: Mechanism, edges: np.ndarray, ramp: int) -> np.ndarray:
    """[group, true code]: 1 inside the group. It fades to 0 over abs(ramp) codes: outside, or inside if ramp < 0."""
    size, length = mechanism.size, abs(ramp)
    rise = np.arange(1, length + 1) / (length + 1)
    if isinstance(mechanism, Laplace):  # its scores follow the curvature, which a corner would make infinite
        rise = (1 - np.cos(np.pi * rise)) / 2
    figures = np.zeros((len(edges) - 1, mechanism.outcomes))
    for row, first, end in zip(figures, edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        if first == size:
            row[size] = 1
            continue
        start, stop = first - max(ramp, 0), end + max(ramp, 0)
        row[max(start, 0) : min(stop, size)] = 1
        if first > 0:
            _fade(row[:size], start, rise)
        if end < size:
            _fade(row[:size][::-1], size - stop, rise)
    return figures


def _fade(row: np.ndarray, start: int, rise: np.ndarray) -> None:
    part = row[max(start, 0) : start + len(rise)]
    part *= rise[max(-start, 0) :][: len(part)]


@dataclass
class UnbiasedSums:
    """What a release says about each group's count, before any smoothing."""

    sums: np.ndarray  # [lower or upper, group...]: unbiased for a lower, and an upper, bound on the count
    variances: np.ndarray  # of those sums
    slope: np.ndarray  # how much more variance there would be with one more row in the group
    rows: np.ndarray  # how many rows share the group's values in the columns without noise

    @classmethod
    def of(cls, axes: Sequence[Dimension], level: int, counts: np.ndarray) -> Self:
        """From the released `counts` of one privacy level."""
        ramps = best_ramps(axes, level, counts.sum())
        upper = score(axes, level, counts, counts, ramps)
        lower = score(axes, level, counts, counts, [-ramp for ramp in ramps]) if any(ramps) else upper
        sums = np.stack([lower.plain, upper.plain])
        variances = (np.stack([lower.squared, upper.squared]) - lower.plain).clip(0)
        rows = counts.sum(axis=noised_places(axes), keepdims=True)
        slope = (upper.own_square - 1 - variances[1] / np.maximum(rows, 1)).clip(0, upper.max_score) * (rows > 0)
        return cls(sums, variances, slope, rows)

    def __add__(self, other: Self) -> Self:
        sums, variances = self.sums + other.sums, self.variances + other.variances
        return type(self)(sums, variances, np.maximum(self.slope, other.slope), self.rows + other.rows)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The normal bound below, and Wilson's with a continuity correction above. Either may lie below 0.

        A rare group's sum comes from a few rows with large scores, so a release that has none of them shows no
        variance. The upper bound therefore tests each higher count with the variance that this count would itself
        cause.
        """
        slope = self.slope
        above = Z * np.sqrt(self.variances[1] + slope**2 / 2 + (Z * slope / 2) ** 2)
        return self.sums[0] - Z * np.sqrt(self.variances[0]), self.sums[1] + slope * (Z**2 + 1) / 2 + above


def noised_places(axes: Sequence[Dimension]) -> tuple[int, ...]:
    """The indices of the axes that have noise."""
    return tuple(place for place, axis in enumerate(axes) if axis.noised)
