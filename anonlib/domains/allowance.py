"""What the choice of domains may spend, and the noisy histograms that it buys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np

from anonlib.errors import PolicyError
from anonlib.policy import Categories, Column
from anonlib.policy.loading import DOMAIN_DELTA
from anonlib.privacy import samplers, zcdp
from anonlib.privacy.noise import Share

USUAL_CHANCE = 1e-6  # a typical chance that a threshold allows, at which Laplace and Gaussian noise are compared


@dataclass(frozen=True)
class Allowance:
    """A privacy budget for histograms. With a `rho` the noise is Gaussian, and otherwise it is Laplace noise."""

    epsilon: Fraction
    rho: Fraction | None
    threshold_delta: float  # the chance that any category of a single person is listed
    delta: float = 0.0  # all of the δ that it spends: that chance, and what turning ρ into ε costs
    replaces_person: bool = False  # whether neighbours differ in a replaced person, who leaves a cell and joins another

    @classmethod
    def of(cls, epsilon: Fraction, delta: float, columns: Sequence[Column], replaces_person: bool = False) -> Self:
        """The better use of (ε, δ) for these columns. Laplace noise suits few of them, and Gaussian noise many."""
        listed = [column.name for column in columns if isinstance(column.domain, Categories)]
        if listed and not delta:
            raise PolicyError(
                f'Choosing the values of "{listed[0]}" privately needs a delta above 0, such as {DOMAIN_DELTA:g}. '
                "If its values are public, delete its REPLACE line."
            )
        for_thresholds = delta if listed else 0.0
        options = [cls(epsilon, None, for_thresholds, for_thresholds, replaces_person)]
        if delta and (rho := zcdp.rho_for(float(epsilon), delta - for_thresholds / 2)) > 0:
            options.append(cls(epsilon, rho, for_thresholds / 2, delta, replaces_person))
        return min(options, key=lambda option: option.part(Fraction(1, 2 * len(columns))).clear(USUAL_CHANCE))

    def part(self, share: Fraction) -> Self:
        return replace(
            self,
            epsilon=self.epsilon * share,
            rho=self.rho and self.rho * share,
            threshold_delta=self.threshold_delta * float(share),
        )

    def noise(self, votes: int = 1) -> Share:
        """The noise of one histogram that spends all of this allowance, where each person has so many `votes`."""
        cells = 2 if self.replaces_person else 1
        return Share(self.epsilon, cells * votes, self.rho, cells)

    def measure(self, stream: samplers.Stream, counts: np.ndarray, votes: int = 1) -> np.ndarray:
        """The noisy counts of public cells."""
        return counts + self.noise(votes).draw(stream, len(counts))

    def clear(self, chance: float, votes: int = 1) -> int:
        """The noisy count that an empty cell reaches with at most this chance."""
        return self.noise(votes).tail_start(math.log(chance))

    @property
    def threshold(self) -> int:
        """The noisy count that a category needs. A category of one person reaches it with a chance of at most δ."""
        return 1 + self.clear(self.threshold_delta)
