"""The thin end of a distribution, where a cell holds fewer people than its noise.

Noise there must not become people, for a few with huge costs would move the mean. So the cells past a threshold are
fitted together by one falling curve: the generalised Pareto distribution, which is the limit of any usual tail
(Pickands 1975). Its shape runs from the sharp end of dates, over an exponential decay, to the power law of costs.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

SHAPES = np.array([-1, -0.75, -0.55, -0.4, -0.25, -0.12, 0.01, 0.12, 0.25, 0.35, 0.45, 0.55, 0.65])[:, None, None]
USUAL_SHAPE, SHAPE_SPREAD = 0.0, 0.5  # the prior, which decides where the counts cannot
MEDIANS = np.geomspace(1 / 5, 5, 49)[None, :, None]  # tried, as multiples of a first guess
MISFIT = 0.15  # the share by which a true count may differ from any such curve
OUTLIER_SIGMAS = 4.0  # a cell that is farther than this from a curve counts against it no more
LAST_PERSON = 0.5  # the curve ends where it leaves fewer people than this, so a generous range adds nobody


@dataclass(frozen=True)
class Tail:
    people: float
    shape: float
    median: float  # of the distance from the threshold

    @classmethod
    def fitted(cls, distances: np.ndarray, noisy: np.ndarray, variances: np.ndarray, median: float) -> Self:
        """The likeliest tail. Cell i starts at `distances[i]` from the threshold, and `median` is a first guess."""
        shares = -np.diff(_beyond(distances, SHAPES, MEDIANS * median), append=0.0)
        weights = shares / (variances + (MISFIT * noisy) ** 2)
        people = np.maximum((weights * noisy).sum(axis=2) / (weights * shares).sum(axis=2), 0)
        expected = people[..., None] * shares
        errors = (noisy - expected) ** 2 / (variances + (MISFIT * (noisy + expected) / 2) ** 2)
        misfit = np.minimum(errors, OUTLIER_SIGMAS**2).sum(axis=2)
        misfit += ((SHAPES[..., 0] - USUAL_SHAPE) / SHAPE_SPREAD) ** 2
        shape, scale = np.unravel_index(misfit.argmin(), misfit.shape)
        return cls(float(people[shape, scale]), float(SHAPES.flat[shape]), float(MEDIANS.flat[scale] * median))

    def counts(self, distances: np.ndarray) -> np.ndarray:
        """The people in each cell. The last cell also gets those beyond it, as values are clamped to the range."""
        beyond = self.people * _beyond(distances, np.array(self.shape), np.array(self.median))
        return -np.diff(np.where(beyond >= LAST_PERSON, beyond, 0), append=0.0)


def _beyond(distances: np.ndarray, shape: np.ndarray, median: np.ndarray) -> np.ndarray:
    """The share of a tail that lies beyond each distance."""
    return np.maximum(1 + (2.0**shape - 1) * distances / median, 1e-12) ** (-1 / shape)
