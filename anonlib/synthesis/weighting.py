"""Survey weights: one noisy histogram of them gives the number of people, and the weight that counts as one person.

A person counts as their weight over a cap, and as 1 at most. So the higher the cap, the smaller the counts are beside
their noise. A lower cap trims the largest weights, which is a bias. The cap is where the two errors balance.

Each person adds 1 to one cell of the histogram, so it is measured and charged as any other table of counts is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction

import numpy as np

from anonlib.errors import PolicyError
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy.keys import Keys
from anonlib.privacy.zcdp import scale_for
from anonlib.synthesis.counting import FULL_MASS
from anonlib.synthesis.curator import Curator, Step

SHARE = Fraction(3, 100)  # of ρ
CAPS = 2 ** (np.arange(-27, 1) / 2)  # to choose from, as fractions of the top of the weight's range
# A cell of the histogram with fewer people is taken to be empty. Noise that passed for a few huge weights would set
# the cap far too high, so the bar is higher for a cell whose neighbours seem empty.
CLEAR_SIGMAS, LONE_SIGMAS = 3.5, 6
MOST_TRIMMED = 0.1  # of the total weight, however small ε is
TABLE_CELLS = 25  # in a typical table of counts, over which its noise adds up
TRIMMING_ERROR = 0.5  # the typical L1 distance between the people whose weights are trimmed and everyone else


class WeightCounts:
    """The number of people whose weight is at most each of `CAPS`, and above the one before."""

    name = "counting weights"
    length = len(CAPS)

    def of(self, codes: Sequence[np.ndarray], masses: np.ndarray | None) -> np.ndarray:
        assert masses is not None
        return np.bincount(np.searchsorted(CAPS * FULL_MASS, masses), minlength=self.length)


@dataclass(frozen=True)
class Weighting:
    """All of it follows from noisy counts."""

    column: Column  # with the cap as the top of its range
    cap: float
    people: int
    trimmed: float  # the share of the total weight that lies above the cap
    steps: list[Step]

    def applied_to(self, policy: Policy) -> Policy:
        columns = (self.column if column.name == self.column.name else column for column in policy.columns)
        return replace(policy, columns=tuple(columns))

    def sentence(self) -> str:
        said = f'People count by their survey weight "{self.column.name}", so the rows stand for the population.'
        if self.trimmed < 0.005:
            return said
        return (
            f"{said} A cap of {self.cap:,g} lessens the noise, and trims about {self.trimmed:.0%} of the total weight."
        )

    def too_small(self) -> str:
        return f' Here a person counts as their "{self.column.name}" over {self.cap:,g}, and so most as less than one.'


def check(policy: Policy, outcomes: Sequence[Column]) -> None:
    """Refuse settings that name the weight, since synthetic rows do not have it."""
    if (weight := policy.survey_weight) is None:
        return
    if weight in outcomes:
        raise PolicyError(f'The outcome cannot be "{weight.name}": synthetic rows have no survey weight.')
    if any(name == weight.name for rule in policy.never for name, _ in rule.spans):
        raise PolicyError(f'A rule of [synth] never names "{weight.name}", and synthetic rows have no survey weight.')
    if any(weight.name in chain for chain in policy.order):
        raise PolicyError(f'[synth] order names "{weight.name}", and synthetic rows have no survey weight.')


def choose(weight: Column, exact: np.ndarray, keys: Keys, rho: Fraction, table_sigma: float) -> Weighting:
    """Spend `rho` on the `exact` `WeightCounts`. `table_sigma` is the noise that each later table will get."""
    curator, sigma = Curator(keys.within("weights"), rho), scale_for(rho)
    curator.hold([()], [len(CAPS)], exact)
    noisy = curator.measure(0, sigma)
    is_clear = noisy > CLEAR_SIGMAS * float(sigma)
    has_neighbour = np.convolve(is_clear, [1, 0, 1], "same") > 0
    people = np.where(is_clear & has_neighbour | (noisy > LONE_SIGMAS * float(sigma)), noisy, 0)
    fraction, trimmed = _best_cap(people, table_sigma) if people.any() else (1.0, 0.0)
    assert isinstance(weight.domain, Grid)
    cap = Decimal(f"{fraction * float(weight.domain.high):.3g}")
    capped = replace(weight, domain=replace(weight.domain, low=Decimal(0), high=cap))
    return Weighting(capped, float(cap), max(int(noisy.sum()), 1), trimmed, curator.steps)


def _best_cap(people: np.ndarray, table_sigma: float) -> tuple[float, float]:
    """The one of `CAPS` with the least error in a typical table, and the share of the total weight that it trims."""
    middles = CAPS * 2**-0.25
    trimmed = np.maximum(middles - CAPS[:, None], 0) @ people
    errors = TABLE_CELLS * table_sigma * CAPS + TRIMMING_ERROR * trimmed
    shares = trimmed / (middles @ people)
    best = np.where(shares <= MOST_TRIMMED, errors, np.inf).argmin()
    return float(CAPS[best]), float(shares[best])
