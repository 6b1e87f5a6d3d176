"""95% intervals for counts. They rest on the noise's known tables alone, and assume nothing about the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from anonlib.estimation.query import Dimension
from anonlib.estimation.scores import Z, best_ramps, score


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
        slope = (upper.own - 1 - variances[1] / np.maximum(rows, 1)).clip(0, upper.jump) * (rows > 0)
        return cls(sums, variances, slope, rows)

    def __add__(self, other: Self) -> Self:
        sums, variances = self.sums + other.sums, self.variances + other.variances
        return type(self)(sums, variances, np.maximum(self.slope, other.slope), self.rows + other.rows)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The normal bound below, and Wilson's with a continuity correction above. Either may lie below 0.

        A rare group's sum is a few large jumps, and a release in which none happened shows no variance. So each
        higher count is tested with the variance that it would itself cause.
        """
        slope = self.slope
        above = Z * np.sqrt(self.variances[1] + slope**2 / 2 + (Z * slope / 2) ** 2)
        return self.sums[0] - Z * np.sqrt(self.variances[0]), self.sums[1] + slope * (Z**2 + 1) / 2 + above


def noised_places(axes: Sequence[Dimension]) -> tuple[int, ...]:
    return tuple(place for place, axis in enumerate(axes) if axis.noised)
