"""Where in its bin a number falls, given the number in the row before. This sees no data.

Tables of moves count bins, yet a blood pressure that stays in its bin also stays near its last value. So each bin is
cut into parts, and the parts of two rows are related as by a Gaussian copula, with the correlation that best explains
the moves between bins. Scaling then restores those moves, and an equal share for every part of a bin.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from anonlib.synthesis.histories.records import Binned
from anonlib.synthesis.model import TINY

PARTS, CHOICES = 16, 64  # of a bin; and the equally likely entries of a table from which a part is drawn
CORRELATIONS = 1 - np.geomspace(1, 0.002, 32)
LEAST_CORRELATION = 0.2  # a weaker one shows within a bin too little to be worth its time
TAIL = 0.02  # the share of rows that are taken to be unrelated to the row before
SCALINGS = 10


@dataclass(frozen=True)
class Nearness:
    binned: Binned
    part_of_cell: np.ndarray  # numbered across all bins
    parts: np.ndarray  # for each part in the row before and each new bin, so many CHOICES of a part of that bin

    @classmethod
    def of(cls, binned: Binned, moves: np.ndarray) -> Self | None:
        """`moves` counts the rows whose value changed, by the bin before and the new bin."""
        bins, size = binned.bins, len(binned)
        masses = np.bincount(bins.of_cell[:-1], bins.weights[:-1], size)
        moves = moves * np.outer(masses > 0, masses > 0)  # an empty value is near to nothing
        if not binned.axis.is_range or np.count_nonzero(masses) < 2 or not moves.any():
            return None
        moves /= moves.sum()
        shares = np.repeat((moves.sum(axis=0) + moves.sum(axis=1)) / 2 / PARTS, PARTS)
        scores = np.array([*map(NormalDist().inv_cdf, (np.cumsum(shares) - shares / 2).clip(1e-9, 1 - 1e-9))])

        def joint(correlation: float) -> np.ndarray:
            squares = (scores - correlation * scores[:, None]) ** 2 / (1 - correlation**2)
            near = np.exp((scores**2 - squares) / 2) / np.sqrt(1 - correlation**2)
            return (np.outer(shares, shares) * (near + TAIL)).reshape(size, PARTS, size, PARTS)

        def misfit(correlation: float) -> float:
            implied = joint(correlation).sum(axis=(1, 3))
            return float(np.abs(implied / implied.sum() - moves).sum())

        if (correlation := min(CORRELATIONS, key=misfit)) < LEAST_CORRELATION:
            return None
        pairs = joint(correlation)
        for _ in range(SCALINGS):
            pairs *= (moves[:, None, :, None] + 1e-12) / pairs.sum(axis=(1, 3), keepdims=True).clip(TINY)
            for others in ((2, 3), (0, 1)):
                sums = pairs.sum(axis=others, keepdims=True) + TINY
                pairs *= sums.mean(axis=4 - others[1], keepdims=True) / sums
        ends = np.cumsum(pairs.reshape(-1, size, PARTS) + TINY, axis=2)
        points = (np.arange(CHOICES)[:, None] + 0.5) / CHOICES
        parts = ((ends / ends[..., -1:])[:, :, None] < points).sum(axis=3, dtype=np.uint8)
        return cls(binned, _part_of_cell(binned, masses), parts.reshape(-1))

    def points(self, before: np.ndarray, bins: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """For the codes `before` and the new `bins`, points below 2³² in those bins, from `uniform` ones."""
        last_parts = self.part_of_cell.take(self.binned.axis.cells_of(before))
        parts = self.parts.take((last_parts * len(self.binned) + bins) * CHOICES + uniform % CHOICES)
        return (parts * np.int64(2**32) + uniform) // PARTS


def _part_of_cell(binned: Binned, masses: np.ndarray) -> np.ndarray:
    of_cell, weights = binned.bins.of_cell, binned.bins.weights
    below = np.cumsum(weights) - weights / 2 - (np.cumsum(masses) - masses).take(of_cell)
    within = below / masses.take(of_cell).clip(1e-9)
    return of_cell * PARTS + (within * PARTS).clip(0, PARTS - 1).astype(np.int64)
