"""Re-identification risk, from the sizes of the classes (El Emam's three attackers)."""

from typing import NamedTuple

import numpy as np

from anonlib.errors import PolicyError

ROUNDING_ALLOWANCE = 1.0102  # a risk may exceed a limit by this factor: regulators read 1/11 as 0.09, and 1/3 as 0.33
SERIES_FROM_SIZE, SERIES_TERMS = 20, 50  # with these, the last term of the series is below 1e-15 of the first


class Risks(NamedTuple):
    prosecutor: float
    journalist: float
    marketer: float


def least_crowd(max_risk: float) -> int:
    """The smallest class size k at which the risk 1 / k is within `max_risk`, give or take its rounding."""
    nearest = round(1 / max_risk)
    return nearest if nearest * max_risk * ROUNDING_ALLOWANCE >= 1 else nearest + 1


def risks(sizes: np.ndarray, classes: np.ndarray, population: int | None = None, suppressed: int = 0) -> Risks:
    """Each attacker's chance of naming the right person, where `classes[i]` classes hold `sizes[i]` people.

    The prosecutor knows that the target is in the table, and the figure is that of the smallest class. The journalist
    picks the same class but must match it to the whole population. The marketer matches everybody, and the figure is
    the share of right matches. Without a population the table is taken for all of it, which is the worst case.
    The `suppressed` people are in no class, but were sampled too.
    """
    members = sizes * classes
    sampled = int(members.sum()) + suppressed
    if population is not None and population < sampled:
        raise PolicyError(f"The population ({population:,}) is smaller than the table ({sampled:,}). Correct it.")
    chances = 1 / sizes if population is None else match_chances(sizes, sampled / population)
    return Risks(float(1 / sizes.min()), float(chances.max()), float(members @ chances / members.sum()))


def match_chances(sizes: np.ndarray, fractions: np.ndarray | float) -> np.ndarray:
    """E[1 / F] for each class of f people in a sample, where F is its size in the population.

    `fractions` holds the share p of each class that was sampled. With F - f negative binomial (Benedetti and
    Franconi's model) and q = 1 - p, E[1 / F] = I(f) = ∫₀¹ y**(f-1) p / (p + q y) dy. Two exact forms cover all cases:

    - I(f) = p / f × the sum over j ≥ 0 of q**j / C(f + j, j), which converges quickly if f is large or q is small;
    - I(1) = -p ln(p) / q and I(f + 1) = p / q × (1 / f - I(f)), in which rounding errors shrink if p is below q.
    """
    p = np.broadcast_to(fractions, sizes.shape)
    chances, by_series = np.empty(len(sizes)), (sizes >= SERIES_FROM_SIZE) | (p >= 0.5)
    chances[by_series] = _by_series(sizes[by_series], p[by_series])
    chances[~by_series] = _by_recurrence(sizes[~by_series], p[~by_series])
    return chances


def _by_series(sizes: np.ndarray, p: np.ndarray) -> np.ndarray:
    term = p / sizes
    total = term.copy()
    for j in range(1, SERIES_TERMS):
        term *= (1 - p) * j / (sizes + j)
        total += term
    return total


def _by_recurrence(sizes: np.ndarray, p: np.ndarray) -> np.ndarray:
    odds = p / (1 - p)
    chances = -odds * np.log(p)
    for size in range(1, int(sizes.max(initial=1))):
        chances = np.where(sizes > size, odds * (1 / size - chances), chances)
    return chances
