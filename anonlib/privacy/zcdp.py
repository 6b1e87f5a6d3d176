"""Zero-concentrated differential privacy: from ε and δ to a budget of ρ, and from ρ to the scale of Gaussian noise.

Discrete Gaussian noise of scale σ, on integer totals that one person moves by an L2 distance of Δ, is Δ²/2σ²-zCDP, and
the ρ of several steps add up (Canonne, Kamath and Steinke 2020).
"""

import math
from fractions import Fraction

import numpy as np


def rho_for(epsilon: float, delta: float) -> Fraction:
    """A ρ for which ρ-zCDP implies (ε, δ)-differential privacy. It is not above 0 if ε is too small for any.

    For any α > 1, δ = exp((α - 1)(αρ - ε)) (1 - 1/α)^α / (α - 1) holds. This solves that for ρ at many α and takes the
    best, less a millionth, which outweighs the rounding of the floats.
    """
    over = np.geomspace(1e-4, 1e8, 4000)  # α - 1
    rhos = (epsilon + (math.log(delta) + np.log(over) + (over + 1) * np.log1p(1 / over)) / over) / (over + 1)
    return Fraction(f"{rhos.max() * (1 - 1e-6):.8g}")


def cost(scale: Fraction) -> Fraction:
    """The ρ = 1 / 2σ² of Gaussian noise with σ = `scale`, on totals of sensitivity 1."""
    return 1 / (2 * scale**2)


def scale_for(rho: Fraction) -> Fraction:
    """The least σ that costs no more than `rho`, among fractions with about 16 significant bits."""
    denominator = 2 ** min(max(16 - math.floor(math.log2(1 / (2 * rho)) / 2), 0), 26)
    return Fraction(math.isqrt(math.ceil(denominator**2 / (2 * rho)) - 1) + 1, denominator)
