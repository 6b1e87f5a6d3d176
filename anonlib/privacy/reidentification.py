"""Re-identification risk, from the sizes of the classes (El Emam's three attackers)."""

from numbers import Integral
from typing import Any

import numpy as np

from anonlib.errors import PolicyError

ROUNDING = 1.0102  # regulators read 1/11 as 0.09, and 1/3 as 0.33
SERIES_FROM_SIZE, SERIES_TERMS = 20, 50  # with these, the last term of the series is below 1e-15 of the first


def least_crowd(max_risk: float) -> int:
    """How many people each person must hide among."""
    nearest = round(1 / max_risk)
    return nearest if nearest * max_risk * ROUNDING >= 1 else nearest + 1


def check_population(population: int | None) -> None:
    if population is not None and (not isinstance(population, Integral) or population < 1):
        raise PolicyError("The population must be a whole number of people, 1 or above.")


def risks(sizes: np.ndarray, classes: np.ndarray, population: int | None, suppressed: int) -> dict[str, Any]:
    """Each attacker's chance of naming the right person, where `classes[i]` classes hold `sizes[i]` people.

    The prosecutor knows that the target is in the table, and the figure is that of the smallest class. The journalist
    picks the same class but must match it to the whole population. The marketer matches everybody, and the figure is
    the share of right matches. Without a population the table is taken for all of it, which is the worst case.
    """
    members = sizes * classes
    sampled = int(members.sum()) + suppressed
    if population is not None and population < sampled:
        raise PolicyError(f"The population ({population:,}) is smaller than the table ({sampled:,}). Correct it.")
    chances = 1 / sizes if population is None else match_chances(sizes, sampled / population)
    return {
        "prosecutor_risk": float(1 / sizes.min()),
        "journalist_risk": float(chances.max()),
        "marketer_risk": float(members @ chances / members.sum()),
    }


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
