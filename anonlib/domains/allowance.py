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

TYPICAL_CHANCE = 1e-6  # Laplace and Gaussian noise are compared by their thresholds at this chance


@dataclass(frozen=True)
class Allowance:
    """A privacy budget for histograms. With a `rho` the noise is Gaussian, and otherwise it is Laplace noise.

    Its repr keys the noise, so renaming a field changes the results under a fixed key.
    """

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
        # Laplace noise needs δ only for the thresholds of lists. Gaussian noise shares it with them, half and half.
        for_thresholds = delta if listed else 0.0
        options = [cls(epsilon, None, for_thresholds, for_thresholds, replaces_person)]
        if delta and (rho := zcdp.rho_for(float(epsilon), delta - for_thresholds / 2)) > 0:
            options.append(cls(epsilon, rho, for_thresholds / 2, delta, replaces_person))
        return min(options, key=lambda option: option.part(Fraction(1, 2 * len(columns))).noise_ceiling(TYPICAL_CHANCE))

    def part(self, share: Fraction) -> Self:
        """A fraction of this allowance. The parts of ε, of ρ and of the thresholds' δ each add up."""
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

    def noise_ceiling(self, chance: float, votes: int = 1) -> int:
        """The count that noise alone reaches with at most this chance. A cell that reaches it is clear of the noise."""
        return self.noise(votes).tail_start(math.log(chance))

    @property
    def threshold(self) -> int:
        """The noisy count that a category needs. A category of one person reaches it with a chance of at most δ."""
        return 1 + self.noise_ceiling(self.threshold_delta)
