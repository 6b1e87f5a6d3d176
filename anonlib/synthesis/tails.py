"""The thin end of a distribution, where a cell holds fewer people than its noise.

Noise there must not become people, for a few with huge costs would move the mean. So the cells past a threshold are
fitted together by one falling curve: the generalised Pareto distribution, which is the limit of any usual tail
(Pickands 1975). Its shape runs from the sharp end of dates, over an exponential decay, to the power law of costs.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

SHAPES = np.array([-1, -0.75, -0.55, -0.4, -0.25, -0.1, 0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 1, 1.2, 1.4, 1.7, 2])
TEMPERING = 0.1  # how fast a power law steepens on the way out. At this rate it stays close to a log-normal tail
# The prior on the shape decides where the counts cannot. Its middle is a parabola in the log of the column's skew,
# through the shapes of normal, exponential and log-normal tails. It favours lighter tails over heavier ones.
SHAPE_BY_SKEW = np.polynomial.Polynomial([-0.3, 0.2, 0.18])
SPREAD_BELOW, SPREAD_ABOVE = 0.35, 0.25
MEDIANS = np.geomspace(1 / 5, 5, 49)[:, None]  # tried, as multiples of a first guess
MISFIT = 0.15  # the share by which a true count may differ from any such curve
OUTLIER_SIGMAS = 4.0  # a cell that is farther than this from a curve counts against it no more
LAST_PERSON = 0.5  # the curve ends where it leaves fewer people than this, so a generous range adds nobody


@dataclass(frozen=True)
class Tail:
    people: float
    shape: float
    median: float  # of the distance from the threshold

    @classmethod
    def fitted(
        cls, distances: np.ndarray, noisy: np.ndarray, variances: np.ndarray, median: float, usual: float
    ) -> Self:
        """Cell i starts at `distances[i]` from the threshold. `median` and the `usual` shape are first guesses."""
        medians = MEDIANS * median
        _, misfits = _fit(_beyond(distances, SHAPES[:, None, None], medians), noisy, variances)
        apart = SHAPES - usual
        misfits += (apart / np.where(apart < 0, SPREAD_BELOW, SPREAD_ABOVE))[:, None] ** 2
        chances = np.exp((misfits.min() - misfits) / 2).sum(axis=1) * np.gradient(SHAPES)
        shape = np.array(chances @ SHAPES / chances.sum() or 0.01)  # the posterior mean. The formula has a hole at 0
        people, misfits = _fit(_beyond(distances, shape, medians), noisy, variances)
        best = misfits.argmin()
        return cls(float(people[best]), float(shape), float(medians.flat[best]))

    def counts(self, distances: np.ndarray) -> np.ndarray:
        """The people in each cell. The last cell also gets those beyond it, as values are clamped to the range."""
        beyond = self.people * _beyond(distances, np.array(self.shape), np.array(self.median))
        return -np.diff(np.where(beyond >= LAST_PERSON, beyond, 0), append=0.0)


def usual_shape(skew: float, share: float) -> float:
    """The shape to expect of a tail that holds this `share` of a column's people.

    `skew` is how many times farther the column's last decile on this side is from its median than that on the other.
    """
    shape = min(float(SHAPE_BY_SKEW(np.log(max(skew, 1)))), SHAPES[-1])
    return shape / (1 + 2 * TEMPERING * max(shape, 0) * np.log(max(0.5 / share, 1)))


def _fit(beyond: np.ndarray, noisy: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each curve, the number of people that fits the counts best, and the χ² that is left."""
    shares = -np.diff(beyond, append=0.0)
    weights = shares / (variances + (MISFIT * noisy) ** 2)
    people = np.maximum((weights * noisy).sum(axis=-1) / (weights * shares).sum(axis=-1), 0)
    expected = people[..., None] * shares
    errors = (noisy - expected) ** 2 / (variances + (MISFIT * (noisy + expected) / 2) ** 2)
    return people, np.minimum(errors, OUTLIER_SIGMAS**2).sum(axis=-1)


def _beyond(distances: np.ndarray, shape: np.ndarray, median: np.ndarray) -> np.ndarray:
    """The share of a tail that lies beyond each distance."""
    depth = np.log(np.maximum(1 + (2.0**shape - 1) * distances / median, 1e-12)) / shape
    return np.exp(-depth * (1 + TEMPERING * np.maximum(shape, 0) * depth))
