"""Re-identification risk, from the sizes of the classes (El Emam's three attackers)."""

from typing import Any

import numpy as np

from anonlib.errors import PolicyError

ROUNDING = 1.0102  # regulators read 1/11 as 0.09, and 1/3 as 0.33


def least_crowd(max_risk: float) -> int:
    """How many people each person must hide among."""
    nearest = round(1 / max_risk)
    return nearest if nearest * max_risk * ROUNDING >= 1 else nearest + 1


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
    chances = 1 / sizes if population is None else _match_chances(sizes, sampled / population)
    return {
        "prosecutor_risk": float(1 / sizes.min()),
        "journalist_risk": float(chances.max()),
        "marketer_risk": float(members @ chances / members.sum()),
    }


def _match_chances(sizes: np.ndarray, fraction: float) -> np.ndarray:
    """E[1 / F] for a class of f people in a uniform sample, where F is its size in the population.

    With F - f negative binomial (Benedetti and Franconi's model) and sampling fraction p, E[1 / F] = ∫₀¹ y**(f-1) p /
    (p + (1-p) y) dy. It is computed by Gauss-Legendre quadrature over s = -f ln y.
    """
    nodes, weights = np.polynomial.legendre.leggauss(256)
    end = 40 - np.log(fraction)
    s = (nodes + 1) * end / 2
    curves = np.exp(-s) * fraction / (fraction + (1 - fraction) * np.exp(-s / sizes[:, None]))
    return np.minimum(curves @ weights * end / 2, 1) / sizes
