"""The room that a rising column has for a person's other rows. This sees no data.

Real histories end where the records do, so a person with many rows starts early and takes short steps. Each value is
therefore weighted by the chance that the person's remaining steps fit between it and the end. Chernoff's bound gives
that chance: n steps add up to at most n·u with a chance of about exp(-n·I(u)), where I is the steps' rate function.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from anonlib.synthesis.histories.records import Binned
from anonlib.synthesis.model import TINY

POINTS = 2**14  # at which I is known, from 0 to the mean step
TILTS = np.geomspace(1e-3, 1e3, 100)  # over the mean step: the θ in I(u) = max(-θ·u - log E exp(-θ·step))


@dataclass(frozen=True)
class Room:
    lowest: int  # of the codes that more than a trace of people reach
    highest: int
    mean_step: float
    rates: np.ndarray

    @classmethod
    def of(cls, values: Binned, steps: Binned, sigma: float) -> Self:
        counts, edges = values.bins.weights[:-1], values.axis.edges
        trace = min(sigma, counts.sum() / 100)
        first = np.flatnonzero(np.cumsum(counts) >= trace)[0]
        last = np.flatnonzero(np.cumsum(counts[::-1])[::-1] >= trace)[-1]

        sizes, weights = (steps.axis.edges[:-2] + steps.axis.edges[1:-1] - 1) / 2, steps.bins.weights[:-1] + TINY
        mean = max(float(np.average(sizes, weights=weights)), 1 / POINTS)
        tilted = weights / weights.sum() * np.exp(-np.outer(TILTS, sizes / mean))
        means = tilted @ sizes / tilted.sum(axis=1) / mean
        rates = -TILTS * means - np.log(tilted.sum(axis=1))
        rates = np.interp(np.arange(POINTS + 1) / POINTS, [*means[::-1], 1], [*rates[::-1], 0])
        return cls(int(edges[first]), int(edges[last + 1]) - 1, mean, rates.astype(np.float32))

    def penalties(self, distances: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """-log of the chance that so many `steps` fit in these `distances`. Every machine rounds this alike."""
        points = distances * (POINTS / self.mean_step / np.maximum(steps, 1))
        return self.rates.take(points.astype(np.intp), mode="clip") * steps.astype(np.float32)
